"""The estimators among scikit-learn's tools."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import gpuforest
from tests.estimators.common import every, make, namesake, output, table, weighted_table


@every()
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(name):
    excused = _get_expected_failed_checks(namesake(name)())
    results = check_estimator(
        make(name), expected_failed_checks=excused, on_skip=None, on_fail=None
    )
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert len(results) > 45
    assert not failures
    check_dataframe_column_names_consistency(name, make(name))


@every()
def test_parameters_are_scikit_learns(name):
    ours = inspect.signature(getattr(gpuforest, name)).parameters
    for position, theirs in enumerate(
        inspect.signature(namesake(name)).parameters.values()
    ):
        if theirs.default != "deprecated":
            own = ours[theirs.name]
            assert (own.default, own.kind) == (theirs.default, theirs.kind), own
            assert own.kind == own.KEYWORD_ONLY or list(ours)[position] == own.name
    assert {"device", "kernels", "max_bins", "n_jobs"} < set(ours)
    assert ours["categorical_features"].default == "from_dtype"
    docstring = getattr(gpuforest, name).__doc__
    assert docstring.count("Parameters\n") == 1
    for own in ours.values():
        assert f"\n{own.name} : default={own.default!r}\n    " in docstring


@every()
def test_pickles_and_copies_predict_alike_and_hold_no_views(name):
    X, y = table(name, classes=3)
    model = make(name).fit(X, y)
    size = len(pickle.dumps(model))
    expected = output(model, X)
    list(getattr(model, "estimators_", []))
    getattr(model, "tree_", None)
    assert len(pickle.dumps(model)) == size
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_array_equal(output(twin, X), expected)
        assert vars(twin).keys() == vars(model).keys()


@every()
def test_search_over_a_pipeline(name):
    X, y = table(name)
    pipeline = make_pipeline(StandardScaler(), make(name, trees=20))
    key = f"{name.lower()}__max_bins"
    search = GridSearchCV(pipeline, {key: [2, 64]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.5
    assert len(set(search.cv_results_["mean_test_score"])) == 2


@every("Classifier")
def test_calibration(name):
    X, y = table(name, rows=300)
    calibrated = CalibratedClassifierCV(make(name), cv=2).fit(X[:200], y[:200])
    assert calibrated.score(X[200:], y[200:]) > 0.75


@every()
def test_inspection(name):
    X, y = table(name)
    X = pd.DataFrame(X, columns=list("abcd"))
    model = make(name, trees=10).fit(X, y)
    result = partial_dependence(model, X, ["a"], grid_resolution=3)
    at_first = output(model, X.assign(a=result["grid_values"][0][0])).mean(axis=0)
    assert_allclose(result["average"][0, 0], np.ravel(at_first)[-1])
    importances = permutation_importance(model, X, y, n_repeats=1, random_state=0)
    assert importances.importances_mean.argmax() == 0
    assert model.feature_importances_.argmax() == 0
    assert model.feature_importances_.sum() == pytest.approx(1.0)


@every()
def test_weights_are_routed_to_fit_and_score(name):
    X, y, weights = weighted_table(name)
    folds = [(np.arange(160), np.arange(160, 240))]
    with sklearn.config_context(enable_metadata_routing=True):
        model = make(name).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        scores = cross_val_score(
            model, X, y, cv=folds, params={"sample_weight": weights}
        )
    model.fit(X[:160], y[:160], weights[:160])
    assert scores == [model.score(X[160:], y[160:], weights[160:])]


@every()
def test_inside_other_estimators(name):
    X, y = table(name)
    model = make(name, trees=10)
    assert RFE(model, n_features_to_select=1).fit(X, y).support_[0]
    task = "Classifier" if is_classifier(model) else "Regressor"
    stack = getattr(sklearn.ensemble, f"Stacking{task}")([("ours", model)], cv=2)
    bag = getattr(sklearn.ensemble, f"Bagging{task}")(model, 3, random_state=0)
    assert min(outer.fit(X, y).score(X, y) for outer in (stack, bag)) > 0.6
    for shown in (make(name), model.fit(X, y)):
        assert name in estimator_html_repr(shown)


@every("ForestRegressor", "HistGradientBoostingRegressor")
def test_partial_dependence_on_a_text_column(name):
    X = pd.DataFrame({"town": np.tile(["b", "a", "c"], 50), "size": np.arange(150.0)})
    model = make(name, 60).fit(X, X["town"].map({"a": 5.0, "b": 1.0, "c": 9.0}))
    result = partial_dependence(model, X, ["town"], categorical_features=["town"])
    assert_allclose(result["average"][0], [5, 1, 9], atol=0.01)


def test_import_is_light():
    heavy = {"numba", "cupy", "pandas", "matplotlib", "sklearn"}
    code = f"import gpuforest, sys; assert not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(getattr(gpuforest, name) for name in gpuforest.__all__)
