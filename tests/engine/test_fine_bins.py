"""Features of more than 255 values: one model on all kernel sets, and a right one."""

import array_api_strict
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as sklearn_ensembles
from sklearn import tree as sklearn_trees

import gpuforest
from gpuforest.data import fine
from tests.engine.cases import C, Case, R, forest, friedman, messy, newton, table, tree
from tests.engine.equality import assert_same_model
from tests.engine.test_sparse import counts

FINE = {"max_bins": 65_535}
STOPPING = {"n_iter_no_change": 9, "validation_fraction": 0.2}
THREE = {"features": 3}
TWO_TREES = {"n_estimators": 2} | FINE
LEAFY = gpuforest.DecisionTreeRegressor(max_depth=6, min_samples_leaf=6)
CASES = {
    "tree": tree(R, messy(450, **THREE), min_samples_leaf=9, **FINE),
    "forest": forest(
        C,
        table(400, features=1, classes=3, levels=(5,)),
        n_estimators=2,
        min_samples_leaf=9,
        **FINE,
    ),
    "extra": forest(R, messy(450, **THREE), "ExtraTrees", max_depth=4, **FINE),
    "absolute": tree(
        R, table(400, features=1), criterion="absolute_error", max_depth=5, **FINE
    ),
    "best-first": tree(
        R, table(600, **THREE), max_leaf_nodes=19, monotonic_cst=[0, 0, 1], **FINE
    ),
    "bagging": Case(
        "BaggingRegressor",
        {"estimator": LEAFY, "max_features": 2, "random_state": 2} | TWO_TREES,
        table(600, **THREE),
    ),
    "friedman": friedman(
        R, messy(600, **THREE), max_depth=4, subsample=0.7, **STOPPING, **FINE
    ),
    "newton": newton(
        C,
        table(500, features=3, classes=3),
        max_iter=2,
        max_depth=5,
        interaction_cst=[[0, 1], [2]],
        max_bins=400,
    ),
    "adaboost": Case(
        "AdaBoostRegressor", {"estimator": LEAFY} | TWO_TREES, table(600, features=1)
    ),
}


@pytest.fixture
def always_zooms(monkeypatch):
    """Shallow trees zoom only on features of many thousands of values."""
    monkeypatch.setattr(fine, "_MOST_DEALT_COLUMNS", 0)


def thresholds_of(fitted, feature=0):
    binning = fitted._fitted.model.binning
    columns = np.flatnonzero(binning.sources == feature)
    return np.unique(np.concatenate([[], *map(binning.edges_of, columns)]))


def rippled(own):
    """Give the case's data, with a target that changes quickly along feature 0."""
    data = own.data()
    ripple = np.sin(60 * np.nan_to_num(data.X[:, 0], posinf=0, neginf=0))
    if own.table.get("classes"):
        return data._replace(y=np.where(ripple > 0, 0, data.y))
    return data._replace(y=0.2 * data.y + ripple)


def check_portable(own):
    def move(array):
        device = array_api_strict.Device("device1")
        return array_api_strict.asarray(array, device=device)

    data = rippled(own)
    fitted = own.fit(data, move, device="cpu", kernels="array_api")
    assert_same_model(fitted, own.fit(data, device="cpu"), data.unseen, move)
    coarse = own.fit(data, device="cpu", max_bins=255)
    assert not np.array_equal(thresholds_of(fitted), thresholds_of(coarse))


def check_gpu(gpu, own):
    data = rippled(own)
    fitted = own.fit(data, gpu.upload, device="cuda")
    assert_same_model(fitted, own.fit(data, device="cpu"), data.unseen, gpu.upload)


@pytest.mark.parametrize("name", CASES)
def test_the_portable_kernels_zoom_alike(name, always_zooms):
    check_portable(CASES[name])


@pytest.mark.parametrize("name", ["tree", "forest", "best-first", "friedman"])
def test_the_gpu_zooms_alike(gpu, name, always_zooms):
    check_gpu(gpu, CASES[name])


def test_every_cut_is_tried_alike(gpu):
    check_portable(CASES["friedman"])
    check_gpu(gpu, CASES["friedman"])


@pytest.mark.parametrize("family", [forest, friedman])
def test_threads_and_kernel_sets_agree_on_two_levels(family, always_zooms):
    own = family(R, messy(17_001, features=1), n_estimators=1, max_depth=8, **FINE)
    data = own.data()
    expected = own.fit(data, device="cpu", kernels="array_api")
    for threads in (1, 3):
        fitted = own.fit(data, device="cpu", n_jobs=threads)
        assert_same_model(fitted, expected, data.unseen)


@pytest.mark.parametrize("features", [40, 160])
@pytest.mark.parametrize("name", ["extra", "friedman"])
def test_fine_and_sparse_columns_share_a_table(name, features):
    own, data = CASES[name], counts(600, features)
    data = data._replace(y=data.y + np.sin(40 * data.X[:, 5]))
    matrix = data._replace(X=scipy.sparse.csr_array(data.X))
    fitted = own.fit(matrix, device="cpu")
    assert_same_model(fitted, own.fit(data, kernels="array_api"), data.unseen)
    full = gpuforest.DecisionTreeRegressor(**FINE).fit(matrix.X, data.y)
    assert_allclose(full.predict(data.X), data.y, atol=1e-9)


def panel(ids, repeats, noise=0.3, seed=0):
    """Give shuffled rows of an id and a period, whose target is mostly the id's."""
    random = np.random.default_rng(seed)
    rows = random.permutation(ids * repeats)
    X = np.column_stack([rows // repeats, rows % repeats]).astype(float)
    effects = random.normal(size=ids)[rows // repeats]
    return X, effects + noise * random.normal(size=len(rows))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("DecisionTreeRegressor", {}),
        ("DecisionTreeRegressor", {"max_depth": 5}),
        ("RandomForestRegressor", {"n_estimators": 30}),
        ("BaggingRegressor", {"n_estimators": 30}),
        ("GradientBoostingRegressor", {"learning_rate": 0.5}),
    ],
    ids=str,
)
def test_ids_are_learned_as_by_an_exact_splitter(name, options):
    X, y = panel(1500, 6)
    X, peers = X[:, :1], sklearn_trees if "Tree" in name else sklearn_ensembles

    def score(module, **more):
        model = getattr(module, name)(random_state=0, **options, **more)
        return model.fit(X[:7000], y[:7000]).score(X[7000:], y[7000:])

    exact = score(peers)
    assert score(gpuforest) > exact - 0.01
    assert "max_depth" in options or score(gpuforest, max_bins=255) < exact - 0.1


def test_ids_that_the_sample_misses_are_told_apart():
    X, y = panel(50_000, 4, noise=0.0)
    X = X[:, :1].astype(np.float32)
    assert_allclose(
        gpuforest.DecisionTreeRegressor().fit(X, y).predict(X), y, atol=1e-6
    )


def test_a_split_on_the_month_lets_a_tree_tell_its_days_apart():
    days = np.arange(9000.0)
    months, random = days // 30, np.random.default_rng(1)
    y = 100 * random.normal(size=300)[months.astype(int)] + random.normal(size=9000)
    X = np.column_stack([months // 12, months % 12, days])
    fitted = gpuforest.DecisionTreeRegressor(random_state=0, **FINE).fit(X, y)
    assert_allclose(fitted.predict(X), y, atol=1e-6)


def test_one_bin_may_hold_most_of_the_values():
    random = np.random.default_rng(2)
    X = np.append(random.random(5000) * 1e-9, np.repeat(np.arange(1, 301), 3))[:, None]
    y, weights = random.normal(size=len(X)), np.where(X[:, 0] < 1, 1.0, 1e5)
    y[5000:] = X[5000:, 0]
    fitted = gpuforest.DecisionTreeRegressor(**FINE).fit(X, y, weights)
    assert_allclose(fitted.predict(X), y, atol=1e-4)


def test_missing_values_and_infinities_keep_their_own_leaves():
    x = np.concatenate([np.arange(700.0), [np.nan, np.inf, -np.inf] * 2])
    y = np.append(np.random.default_rng(3).normal(size=700), [0.1, 0.2, 0.3] * 2)
    fitted = gpuforest.DecisionTreeRegressor(**FINE).fit(x[:, None], y)
    assert_allclose(fitted.predict(x[:, None]), y, atol=1e-9)


def test_an_unseen_day_goes_with_the_nearest_day_in_the_bag():
    random = np.random.default_rng(4)
    days = np.flatnonzero(random.random(3000) < 0.75).astype(float)
    model = gpuforest.RandomForestRegressor(n_estimators=1, random_state=0, **FINE)
    model.fit(days[:, None], days)
    bag, every = np.unique(days[model.estimators_samples_[0]]), np.arange(3000.0)
    distances = np.abs(model.predict(every[:, None]) - every)
    nearest = np.abs(every[:, None] - bag).min(axis=1)
    # The few splits near the root are on the ordinary column, and so at its edges.
    assert np.mean(distances > nearest + 1e-6) < 0.02


@pytest.mark.parametrize("zooms", [False, True])
def test_held_out_rows_are_scored_as_the_finished_model_scores_them(zooms, request):
    if zooms:
        request.getfixturevalue("always_zooms")
    X, y = panel(12_000 if zooms else 1200, 2)
    X[::17, 0] = np.nan
    cut, options = len(X) // 2, {"max_iter": 5, "max_leaf_nodes": 200}
    model = gpuforest.HistGradientBoostingRegressor(
        early_stopping=True, min_samples_leaf=1, subsample=0.5, **options, **FINE
    ).fit(X[:cut], y[:cut], X_val=X[cut:], y_val=y[cut:])
    assert len(thresholds_of(model)) > 254
    loss = 0.5 * np.mean((model.predict(X[cut:]) - y[cut:]) ** 2)
    assert model.validation_score_[-1] == pytest.approx(-loss, rel=1e-9)


def test_rows_of_no_weight_leave_no_trace():
    X, y = panel(900, 3)
    is_kept = X[:, 0] % 5 > 0
    weighted, dropped = (
        gpuforest.DecisionTreeRegressor(random_state=0).fit(*data)
        for data in ((X, y, 1.0 * is_kept), (X[is_kept], y[is_kept]))
    )
    assert len(thresholds_of(dropped)) > 254
    assert_array_equal(weighted.predict(X), dropped.predict(X))


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
def test_monotonic_constraints_hold_between_fine_bins(family):
    X, y = panel(2000, 2)
    model = getattr(gpuforest, family + R)(n_estimators=5, monotonic_cst=[1, 0], **FINE)
    model.fit(X, y + X[:, 0] / 2)
    steps = np.diff(model.predict(np.arange(0, 2000, 0.5)[:, None] * [1, 0]))
    assert steps.min() >= 0 and np.count_nonzero(steps) > 500


def test_interaction_constraints_hold_for_zoom_columns(always_zooms):
    X, y = panel(600, 4)
    model = gpuforest.HistGradientBoostingRegressor(
        max_iter=20, min_samples_leaf=1, interaction_cst=[[0], [1]], **FINE
    ).fit(X, y * X[:, 1])
    grid = model.predict(X[np.lexsort(X.T[::-1])]).reshape(600, 4)
    assert np.ptp(grid[:, 3] - grid[:, 0]) < 1e-9 < np.ptp(grid[:, 0])


@pytest.mark.parametrize("max_bins", [256, 300, 1000])
@pytest.mark.parametrize("max_depth", [8, None])
def test_max_bins_is_the_most_that_a_feature_gets(max_bins, max_depth):
    x = np.random.default_rng(5).normal(size=(3000, 1))
    model = gpuforest.DecisionTreeRegressor(max_bins=max_bins, max_depth=max_depth)
    leaves = model.fit(x, x[:, 0]).get_n_leaves()
    assert leaves == max_bins if max_depth is None else leaves <= 256


def test_a_feature_of_more_values_gets_all_the_bins_and_saves_them(tmp_path):
    x = np.random.default_rng(6).lognormal(size=(90_000, 1))
    model = gpuforest.DecisionTreeRegressor(**FINE).fit(x, x[:, 0].argsort().argsort())
    assert model.get_n_leaves() == len(np.unique(model.apply(x))) == 65_535
    gpuforest.save(model, tmp_path / "model")
    assert_array_equal(gpuforest.load(tmp_path / "model").predict(x), model.predict(x))


def test_leaf_targets_and_explanations_follow_the_fine_splits():
    X, y = panel(800, 3, noise=0.0)
    model = gpuforest.RandomForestRegressor(
        n_estimators=1, bootstrap=False, store_leaf_targets=True
    ).fit(X, y)
    assert_allclose(model.predict_quantiles(X, [0.5])[:, 0], y, atol=1e-6)
    values = model.shap_values(X[:50])
    assert_allclose(values.sum(axis=1) + model.expected_value_, y[:50], atol=1e-6)
