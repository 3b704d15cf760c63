"""The estimators among scikit-learn's tools."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import gpuforest
from tests.estimators.common import every, make, namesake, output, table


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


def test_import_is_light():
    heavy = {"numba", "cupy", "pandas", "matplotlib", "sklearn"}
    code = f"import gpuforest, sys; assert not {heavy} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert all(getattr(gpuforest, name) for name in gpuforest.__all__)
