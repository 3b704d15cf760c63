"""`shap_values` and `expected_value_` on the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import tree as sklearn_trees
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import gpuforest
from tests.estimators.common import NAMES, make, table
from tests.explain.common import assert_same, other_kernel_sets, settings_for

ADDITIVE = [name for name in NAMES if name != "AdaBoostRegressor"]


def raw(model, X):
    methods = ("decision_function", "predict_proba", "predict")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


def assert_adds_up(model, X, expected):
    values = model.shap_values(X)
    assert values.shape == (*X.shape, *expected.shape[1:])
    assert np.shape(model.expected_value_) == expected.shape[1:]
    totals = values.sum(axis=1) + model.expected_value_
    np.testing.assert_allclose(totals, expected, rtol=0, atol=1e-11)
    return values


def messy(X):
    frame = pd.DataFrame(X, columns=["size", "age", "area", "flat"]).assign(flat=1.0)
    frame["area"] = np.where(
        X[:, 2] > 0.5, "north", np.where(X[:, 2] > 0, "east", None)
    )
    frame.loc[::7, "size"] = np.nan
    return frame


@pytest.mark.parametrize("name", ADDITIVE)
def test_values_add_up_to_the_raw_prediction(name):
    for classes in (2, 3) if name.endswith("Classifier") else (0,):
        X, y = table(name, classes=classes)
        X = messy(X)
        model = make(name).fit(X, y)
        values = assert_adds_up(model, X, raw(model, X))
        assert np.argmax(np.abs(values).reshape(200, 4, -1).sum(axis=(0, 2))) == 0
        assert not values[:, 3].any()


@pytest.mark.parametrize(
    "name", [name for name in ADDITIVE if not name.startswith(("Bag", "Random"))]
)
def test_the_expected_value_is_the_mean_raw_prediction(name):
    X, y = table(name)
    weights = np.arange(200) % 3 if name.endswith("Regressor") else None
    model = make(name).fit(X, y, weights)
    mean = np.average(raw(model, X), axis=0, weights=weights)
    np.testing.assert_allclose(model.expected_value_, mean, rtol=0, atol=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
def test_hard_votes_are_explained(classes):
    X, y = table("Classifier", classes=classes)
    model = make("RandomForestClassifier", voting="hard", max_depth=3).fit(X, y)
    assert_adds_up(model, X, model.predict_proba(X))


def test_outputs_share_the_last_axis():
    X, y = table("Regressor")
    model = make("RandomForestRegressor").fit(X, np.column_stack([y, X[:, 1]]))
    assert_adds_up(model, X, model.predict(X))
    labels = np.column_stack([y > 0, np.digitize(X[:, 1], [-1, 1])])
    model = make("RandomForestClassifier").fit(X, labels)
    assert_adds_up(model, X, np.hstack(model.predict_proba(X)))


def test_a_log_link_is_explained_before_the_link():
    X, y = table("Regressor")
    model = make("HistGradientBoostingRegressor", loss="poisson").fit(X, np.exp(y / 3))
    assert_adds_up(model, X, np.log(model.predict(X)))


def test_a_warm_start_and_a_pickle_are_explained_afresh():
    X, y = table("Classifier")
    model = make("RandomForestClassifier", warm_start=True).fit(X, y)
    assert_adds_up(model, X, model.predict_proba(X))
    model.set_params(n_estimators=8).fit(2 * X[:150], y[:150])
    values = assert_adds_up(model, X, model.predict_proba(X))
    assert_same(pickle.loads(pickle.dumps(model)).shap_values(X), values, X)


@pytest.mark.parametrize(
    "model",
    [
        make("AdaBoostRegressor"),
        make("GradientBoostingRegressor", init=LinearRegression()),
    ],
)
def test_a_prediction_that_is_no_sum_of_trees_is_refused(model):
    X, y = table("Regressor")
    with pytest.raises(NotFittedError):
        model.shap_values(X)
    model.fit(X, y)
    with pytest.raises(ValueError, match="sum of trees"):
        model.shap_values(X)
    with pytest.raises(AttributeError, match="sum of trees"):
        model.expected_value_  # noqa: B018


@other_kernel_sets
@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "HistGradientBoostingRegressor"]
)
def test_kernel_sets_agree(name, place, request):
    settings, move = settings_for(place, request)
    X, y = table(name)
    X[::5, 0] = np.nan
    model = make(name, trees=2, max_depth=3).fit(X, y)
    expected = model.shap_values(X[:9])
    X = move(X[:9])
    assert_same(model.set_params(**settings).shap_values(X), expected, X)


@pytest.fixture
def shap():
    return pytest.importorskip("shap")


# The package's own use of what its dependencies have deprecated.
shap_is_noisy = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::PendingDeprecationWarning",
    "ignore::FutureWarning",
)


@shap_is_noisy
def test_values_equal_those_of_the_shap_package_for_the_same_tree(shap):
    random = np.random.default_rng(0)
    X = random.integers(4, size=(2000, 5)).astype(float)
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + random.normal(size=2000)
    weights = random.uniform(0.5, 2.0, 2000)
    ours = gpuforest.DecisionTreeRegressor(max_depth=5, device="cpu").fit(X, y, weights)
    theirs = sklearn_trees.DecisionTreeRegressor(max_depth=5).fit(X, y, weights)
    explainer = shap.TreeExplainer(theirs)
    np.testing.assert_allclose(ours.shap_values(X), explainer.shap_values(X), atol=1e-9)
    np.testing.assert_allclose(ours.expected_value_, explainer.expected_value[0])


@shap_is_noisy
def test_the_shap_package_plots_the_values(shap):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    X, y = table("Regressor", rows=60)
    X = messy(X)
    model = make("RandomForestRegressor").fit(X, y)
    values = model.shap_values(X)
    explanation = shap.Explanation(
        values, model.expected_value_, X.to_numpy(), feature_names=list(X.columns)
    )
    for draw in (
        lambda: shap.summary_plot(values, X, show=False),
        lambda: shap.plots.beeswarm(explanation, show=False),
        lambda: shap.plots.bar(explanation, show=False),
        lambda: shap.plots.waterfall(explanation[1], show=False),
    ):
        draw()
        labels = pyplot.gcf().axes[0].get_yticklabels()
        pyplot.close("all")
        assert any("size" in label.get_text() for label in labels)
