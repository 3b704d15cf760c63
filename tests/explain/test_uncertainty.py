"""Quantiles against their definition, and intervals against new rows."""

import pickle

import numpy as np
import pytest

from gpuforest.explain import quantiles
from gpuforest.explain.state import CALIBRATION, LEAF_TARGETS, check_state
from gpuforest.kernels.cpu.kernels import CpuKernels
from tests.engine.tables import make_data
from tests.estimators.common import make, table
from tests.explain.common import assert_same, other_kernel_sets, settings_for

LEVELS = [0.5, 0.0, 0.07, 0.2, 0.25, 0.9, 1.0, 0.5]


@pytest.fixture(params=["sort", "quickselect"])
def either_search(request, monkeypatch):
    limit = 1 << 30 if request.param == "sort" else 0
    monkeypatch.setattr(quantiles, "SORTED_PER_GOAL", limit)


def forest(trees=10, name="RandomForestRegressor", **parameters):
    return make(name, trees, **{"store_leaf_targets": True} | parameters)


def row_weights(model, X, unseen, weights=1.0):
    """Give Meinshausen's weight of each training row, for each unseen one."""
    drawn = [np.bincount(rows, minlength=len(X)) for rows in model.estimators_samples_]
    is_mate = model.apply(unseen).T[:, :, None] == model.apply(X).T[:, None, :]
    shares = is_mate * (np.array(drawn) * weights)[:, None, :]
    return (shares / shares.sum(axis=2, keepdims=True)).mean(axis=0)


def naive_quantiles(y, weights):
    order = np.argsort(y)
    running = np.cumsum(weights[:, order], axis=1)[:, None, :]
    goals = np.maximum(np.array(LEVELS) - 1e-12, 1e-15)[:, None]
    return y[order][np.argmax(running >= goals, axis=2)]


@pytest.mark.parametrize(
    ("parameters", "data", "is_grouped"),
    [
        ({}, {"missing": True}, False),
        ({"min_samples_leaf": 7}, {"weighted": True}, False),
        ({"max_depth": 2, "max_samples": 0.5}, {}, False),
        ({"max_depth": 4}, {"weighted": True}, True),
        ({"name": "ExtraTreesRegressor", "max_depth": 5}, {"weighted": True}, False),
        ({"max_depth": 5, "categorical_features": [6]}, {"levels": (9,)}, False),
    ],
)
@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.usefixtures("either_search")
def test_quantiles_equal_their_definition(parameters, data, is_grouped, decimals):
    X, y, weights, unseen = make_data(200, **data)
    y, groups = y.round(decimals), np.arange(200) // 3 if is_grouped else None
    model = forest(**parameters).fit(X, y, weights, groups=groups)
    multiplies = weights is not None and (is_grouped or not model.bootstrap)
    if is_grouped:  # The draw stands for a group's mean weight.
        means = np.bincount(groups, weights) / np.bincount(groups, weights > 0).clip(1)
        weights = weights / np.where(means > 0, means, 1.0)[groups]
    shares = row_weights(model, X, unseen, weights if multiplies else 1.0)
    np.testing.assert_allclose(shares @ y, model.predict(unseen), atol=1e-9)
    found = model.predict_quantiles(unseen, LEVELS)
    np.testing.assert_array_equal(found, naive_quantiles(y, shares))


@pytest.mark.usefixtures("either_search")
def test_each_output_has_its_own_quantiles(monkeypatch):
    X, y, _, unseen = make_data(100, outputs=2)
    y[:, 1] = y[:, 1].round()
    monkeypatch.setattr(CpuKernels, "block_cells", 400)
    monkeypatch.setattr(CpuKernels, "batch_rows", 600)
    model = forest(min_samples_leaf=3).fit(X, y)
    shares = row_weights(model, X, unseen)
    expected = np.stack([naive_quantiles(column, shares) for column in y.T], axis=1)
    assert_same(model.predict_quantiles(unseen, LEVELS), expected, X)
    assert_same(model.predict_quantiles(unseen, 0.5), expected[:, :, 0], X)


@pytest.mark.parametrize("rows", [1, 30])
def test_a_constant_target_has_no_spread(rows):
    X, y = table("Regressor", rows=rows)[0], np.full(rows, 2.5)
    model = forest(30, oob_score=rows > 1).fit(X, y)
    assert_same(model.predict_quantiles(X, 0.3), y, X)
    if rows > 1:
        assert_same(model.predict_interval(X), np.full((rows, 2), 2.5), X)


def test_a_warm_start_equals_one_fit():
    X, y = table("Regressor")
    whole = forest(40, oob_score=True).fit(X, y)
    parts = forest(30, oob_score=True, warm_start=True).fit(X, y)
    parts = pickle.loads(pickle.dumps(parts.set_params(n_estimators=40).fit(X, y)))
    assert_same(parts.predict_interval(X), whole.predict_interval(X), X)
    expected = whole.predict_quantiles(X, LEVELS)
    assert_same(parts.predict_quantiles(X, LEVELS), expected, X)


def test_trees_of_a_warm_start_keep_their_own_targets():
    X, y = table("Regressor")
    model = forest(5, warm_start=True).fit(X, y)
    before = model.predict_quantiles(X, 1.0)
    model.set_params(n_estimators=10).fit(X[:80], y[:80] + 100)
    assert_same(model.predict_quantiles(X, 0.5), before, X)
    assert (model.predict_quantiles(X, 0.51) > 90).all()


def noisy(rows, seed):
    """The noise is five times as wide where the second column is positive."""
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 4))
    return X, 5 + X[:, 0] + np.where(X[:, 1] > 0, 1.0, 0.2) * random.normal(size=rows)


def covered(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"min_samples_leaf": 20},
        {"min_samples_leaf": 20, "criterion": "poisson"},
        {"min_samples_leaf": 20, "criterion": "absolute_error"},
        {"name": "ExtraTreesRegressor", "bootstrap": True},
    ],
)
def test_intervals_cover_new_rows_and_follow_the_noise(parameters):
    model = forest(60, oob_score=True, store_leaf_targets=False, **parameters)
    model.fit(*noisy(2000, 0))
    X, y = noisy(4000, 1)
    for coverage in (0.5, 0.9):
        bounds = model.predict_interval(X, coverage)
        assert -0.025 < covered(bounds, y).mean() - coverage < 0.035
    widths = np.diff(bounds)[:, 0]
    assert widths[X[:, 1] > 0].mean() > 1.5 * widths[X[:, 1] < 0].mean()
    targets = noisy(2000, 0)[1]
    is_whole = (bounds[:, 0] > targets.min()) & (bounds[:, 1] < targets.max())
    np.testing.assert_allclose(
        bounds[is_whole].mean(axis=1), model.predict(X[is_whole])
    )


def test_each_output_is_calibrated_on_its_own_scale():
    (X, y), (unseen, truth) = noisy(1500, 0), noisy(3000, 1)
    targets, truth = (np.column_stack([v, 1e9 + 1e-3 * v**2]) for v in (y, truth))
    model = forest(50, oob_score=True, min_samples_leaf=5).fit(X, targets)
    bounds = model.predict_interval(unseen)
    assert bounds.shape == (3000, 2, 2)
    np.testing.assert_allclose(covered(bounds, truth).mean(axis=0), 0.9, atol=0.03)


def test_grouped_draws_cover_new_groups():
    (X, y), (unseen, truth) = noisy(500, 0), noisy(2000, 1)
    people = np.arange(3000) // 6
    leaky, honest = (
        forest(200, oob_score=True).fit(X[people], y[people], groups=groups)
        for groups in (None, people)
    )
    assert covered(leaky.predict_interval(unseen), truth).mean() < 0.7
    assert 0.87 < covered(honest.predict_interval(unseen), truth).mean() < 0.94


def test_coverage_follows_the_weights():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 1))
    kinds = np.arange(3000) % 3  # Ignored, light and wild, heavy and calm.
    y = random.normal(size=3000) * np.array([1e6, 10.0, 1.0])[kinds]
    weights = np.array([0.0, 1.0, 9.0])[kinds]
    model = forest(200, oob_score=True, max_depth=1).fit(X, y, weights)
    is_covered = covered(model.predict_interval(X, 0.8), y)
    assert np.average(is_covered, weights=weights) == pytest.approx(0.8, abs=0.02)


def test_quantiles_do_not_pass_for_an_interval():
    X, y = table("Regressor")
    with pytest.raises(ValueError, match="bootstrap=True and oob_score=True"):
        forest().fit(X, y).predict_interval(X)


def test_intervals_stay_in_each_outputs_range_and_still_cover():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 2))
    y = np.column_stack(
        [
            random.poisson(np.exp(X[:, 0])),
            np.clip(X[:, 1] + random.normal(size=3000), -1, 1),
        ]
    )
    weights = np.r_[0.0, np.ones(999)]
    y[0] = -50
    model = forest(50, oob_score=True).fit(X[:1000], y[:1000], weights)
    bounds = model.predict_interval(X[1000:])
    assert bounds.min(axis=(0, 2)).tolist() == [0, -1]
    assert (bounds.max(axis=(0, 2)) <= y[:1000].max(axis=0)).all()
    np.testing.assert_allclose(covered(bounds, y[1000:]).mean(axis=0), 0.9, atol=0.03)


def test_what_a_fit_did_not_keep_is_named():
    X, y = table("Regressor")
    model = forest(store_leaf_targets=False, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="store_leaf_targets=True"):
        model.predict_quantiles(X, 0.5)
    with pytest.raises(ValueError, match="oob_score=True"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(store_leaf_targets=True, n_estimators=11).fit(X, y)
    assert len(model) == 10


@pytest.fixture(scope="module")
def complete():
    X, y = table("Regressor", rows=60)
    model = forest(30, oob_score=True, max_depth=3)
    return model.fit(X, y, np.ones(60), groups=np.arange(60)), X


@pytest.mark.parametrize("bad", [[], [[0.5]], 50, -0.1, np.nan, "mean", None, True])
def test_bad_levels_are_refused(complete, bad):
    model, X = complete
    with pytest.raises(ValueError, match="quantiles must"):
        model.predict_quantiles(X, bad)
    with pytest.raises(ValueError, match="coverage must"):
        model.predict_interval(X, bad)


def test_a_coverage_that_too_few_rows_vouch_for_is_refused(complete):
    """A new row may have the highest score, or the lowest or highest target."""
    model, X = complete
    assert np.isfinite(model.predict_interval(X, 58 / 61)).all()
    with pytest.raises(ValueError, match=r"at most 0\.9508"):
        model.predict_interval(X, 0.96)


@pytest.mark.parametrize("name", [*LEAF_TARGETS, *CALIBRATION, "_sample_weight"])
def test_damaged_state_is_refused(complete, name):
    fitted = complete[0]._fitted
    check_state(fitted.attributes, fitted.model, fitted.bags)
    array = np.array(fitted.attributes[name])
    damaged = [None, "text", array.astype(np.float32), array[None], -1 - array, 7]
    if array.ndim:
        wild = array.copy()
        wild.flat[array.size // 2] = np.nan if array.dtype == float else 2**31 - 1
        damaged += [array[..., :-1], wild]
    if name.startswith("_leaf") or array.ndim == 2:
        damaged.append(array[..., ::-1])
    for value in damaged:
        with pytest.raises(ValueError, match="The model's"):
            check_state(fitted.attributes | {name: value}, fitted.model, fitted.bags)


@other_kernel_sets
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("outputs", [1, 2])
def test_kernel_sets_agree(outputs, place, request, monkeypatch):
    settings, move = settings_for(place, request)
    X, y, weights, unseen = make_data(50, 3, outputs=outputs, weighted=outputs > 1)
    groups = None if weights is None else np.arange(50)
    settings |= (shared := {"max_depth": 3, "oob_score": True, "max_samples": 15})
    expected = forest(6, n_jobs=1, **shared).fit(X, y, weights, groups=groups)
    model = forest(6, **settings).fit(move(X), y, weights, groups=groups)
    for name in (*LEAF_TARGETS, *CALIBRATION):
        np.testing.assert_array_equal(getattr(model, name), getattr(expected, name))
    moved = move(unseen)
    answers = expected.predict_quantiles(unseen, LEVELS[:3])
    for limit in (0, 1 << 30):
        monkeypatch.setattr(quantiles, "SORTED_PER_GOAL", limit)
        assert_same(model.predict_quantiles(moved, LEVELS[:3]), answers, moved)
    assert_same(
        model.predict_interval(moved, 0.6),
        expected.predict_interval(unseen, 0.6),
        moved,
    )
