"""A fitted estimator's size and work follow its splits, not its table."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier

import gpuforest as gf
from tests.io.models import NAMES, fitted
from tests.models.test_compaction import thresholds

FORMAT_1 = Path(__file__).parents[1] / "io" / "fixtures" / "format_1"


def assert_nothing_is_unused(estimator):
    model = estimator._fitted.model
    binning, used = model.binning, set(model.split_features()) - {-1}
    assert set(binning.sources) == used
    for feature in set(binning.sources[~binning.is_category]):
        (column,) = np.flatnonzero(binning.sources == feature)
        assert binning.edges_of(column).tolist() == thresholds(model, feature).tolist()


@pytest.mark.parametrize("name", NAMES)
def test_every_family_keeps_only_its_thresholds(name):
    assert_nothing_is_unused(fitted(name))


@pytest.mark.parametrize("name", ["forest_regressor", "newton_binary"])
def test_an_old_file_drops_its_unused_edges(name):
    assert_nothing_is_unused(gf.load(FORMAT_1 / f"{name}.gpuforest"))


def test_a_wide_forest_pickles_smaller_than_scikit_learns():
    random = np.random.default_rng(0)
    X, y = random.random((40, 5000), np.float32), random.integers(2, size=40)
    ours = gf.RandomForestClassifier(20, random_state=0, device="cpu").fit(X, y)
    theirs = RandomForestClassifier(20, random_state=0).fit(X, y)
    assert len(pickle.dumps(ours)) < len(pickle.dumps(theirs))


def test_warm_starts_on_new_rows_share_their_columns():
    model = gf.HistGradientBoostingRegressor(
        max_depth=2, categorical_features=[2], warm_start=True, device="cpu"
    )
    for rounds in range(1, 21):
        X = np.random.default_rng(rounds).normal(size=(300, 3))
        X[:, 2] = np.arange(300) % 4
        model.set_params(max_iter=rounds).fit(X, X[:, 0] + X[:, 1] + X[:, 2] % 2 * 2)
    assert model._fitted.model.binning.sources.tolist() == [0, 1, 2]
    assert_nothing_is_unused(model)


def test_memory_follows_the_stored_entries():
    random = np.random.default_rng(2)
    X = scipy.sparse.random(60, 5_000, density=0.02, random_state=0)
    model = gf.RandomForestRegressor(3, device="cpu").fit(X, random.random(60))
    cells = (np.arange(20_000), random.integers(5_000, size=20_000))
    new = scipy.sparse.csr_array((np.ones(20_000), cells), (20_000, 5_000))
    model.apply(new[:600])
    model.predict(new[:600])
    tracemalloc.start()
    model.predict(new)
    model.apply(new)
    list(model.staged_predict(new))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7  # A byte for each cell would be ten times that.


def test_the_text_of_a_lone_cut_has_the_digits_that_part_the_rows():
    X = 1000 + np.arange(100)[:, None] / 1e5
    model = gf.DecisionTreeRegressor(device="cpu").fit(X, np.arange(100) > 41)
    assert "x0 <= 1000.000415" in gf.export_text(model)
