"""The estimators among scikit-learn's tools."""

import ast
import copy
import inspect
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)
from sklearn.utils.metadata_routing import get_routing_for_object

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
            assert own.kind == theirs.kind, own
            assert own.default == theirs.default or own.name == "categorical_features"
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
def test_routed_metadata_goes_where_it_would_in_scikit_learn(name):
    X, y = table(name)
    groups = np.arange(len(y)) % 7
    options = {"cv": GroupKFold(2), "error_score": "raise"}
    expected = cross_val_score(make(name), X, y, groups=groups, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_score(make(name), X, y, params={"groups": groups}, **options)
        offered = ["groups", "sample_weight", "X_val", "y_val", "sample_weight_val"]
        # scikit-learn's AdaBoost has no routing, and its Bagging routes to its tree.
        for method in () if name.startswith(("Ada", "Bag")) else ("fit", "score"):
            ours, theirs = (
                get_routing_for_object(model).consumes(method, offered)
                for model in (make(name), namesake(name)())
            )
            assert ours == theirs
    assert_array_equal(found, expected)


@every("BaggingRegressor")
def test_a_bagged_model_may_ask_for_routed_groups(name):
    X, y = table(name)
    groups = np.arange(len(y)) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(make(name).set_fit_request(groups=True))
        found = pipeline.fit(X, y, groups=groups).predict(X)
    assert_array_equal(found, make(name).fit(X, y, groups=groups).predict(X))


@every("Bagging", "AdaBoost")
def test_a_tree_may_name_the_categorical_features(name):
    X, y = table(name)
    X[:, 0] = np.round(X[:, 0])
    kind = "DecisionTree" + name.removeprefix("Bagging").removeprefix("AdaBoost")
    trees = [make(kind, max_depth=2)]
    if "categorical_features" in namesake(kind)().get_params():
        trees.append(namesake(kind)(max_depth=2))
    for tree in trees:
        expected = output(
            make(name, estimator=tree, categorical_features=[0]).fit(X, y), X
        )
        model = make(name, estimator=tree.set_params(categorical_features=[0]))
        assert_array_equal(output(model.fit(X, y), X), expected)
        assert model.is_categorical_.tolist() == [True, False, False, False]
        with pytest.raises(ValueError, match="Set categorical_features on the"):
            model.set_params(categorical_features=[1]).fit(X, y)


@every("ForestRegressor", "BaggingClassifier", "GradientBoostingClassifier")
def test_showing_a_model_builds_nothing(name):
    X, y = table(name, rows=2000)
    assert "feature_importances_" not in dir(make(name))
    estimator_html_repr(make(name).fit(X, y))  # It reads its templates once.
    model = make(name, 100).fit(X, y)
    tracemalloc.start()
    names, page = dir(model), estimator_html_repr(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 800_000 and not model._fitted.cache
    assert {"feature_importances_", "n_features_in_", "predict"} < set(names)
    assert "n_features_in_" in page


def test_one_module_imports_scikit_learns_private_names():
    users = set()
    for path in Path(gpuforest.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    if name.startswith("sklearn") and "._" in name:
                        users.add(path.name)
    assert users == {"sklearn_private.py"}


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
