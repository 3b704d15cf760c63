"""A compacted model asks what the original did, with the least columns and edges."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.data.edges import Binning, starts_of
from gpuforest.data.table import FloatTable
from gpuforest.formulas.routing import CATEGORY_SPLIT, NO_SPLIT
from gpuforest.kernels.cpu import CpuKernels
from gpuforest.tree import trees as trees_module
from gpuforest.tree.model import Model
from gpuforest.tree.trees import Trees

CPU = CpuKernels(1)
LEVELS = 9


def binning_of(columns, n_features, categorical=()):
    sources = np.array([source for source, _ in columns], np.int32)
    starts = starts_of([len(edges) for _, edges in columns])
    edges = np.concatenate([edges for _, edges in columns], dtype=float)
    return Binning(n_features, sources, np.isin(sources, categorical), starts, edges)


def full_trees(binning, count, depth, columns, seed=0):
    """Make complete trees that ask anything of some columns, even what is missing."""
    random, size = np.random.default_rng(seed), 2 ** (depth + 1) - 1
    places = np.tile(np.arange(size), count)
    is_split = places < size // 2
    chosen = random.choice(columns, len(places))
    splits = chosen << 10 | random.integers(2, size=len(places)) << 8
    splits |= random.integers(binning.bin_counts[chosen])
    by_set = is_split & binning.is_category[chosen]
    splits[by_set] = chosen[by_set] << 10 | CATEGORY_SPLIT
    links = np.stack([(places + 1) * is_split, np.where(is_split, splits, NO_SPLIT)], 1)
    ones = np.ones(len(places))
    trees = Trees(
        np.arange(count + 1) * size,
        links.astype(np.int32),
        random.integers(256, size=(by_set.sum(), 32), dtype=np.uint8),
        ones.astype(np.int32),
        ones,
        ones,
        random.normal(size=(len(places), 1)),
    )
    return Model(binning, trees, np.zeros(1))


# Feature 1 has overlapping columns, 2 is categorical, and 3 is never split on.
BINNING = binning_of(
    [
        (0, [-np.inf, -1.0, 0.0, 5.0]),
        (1, np.arange(254.0) * 4),
        (2, np.arange(LEVELS - 1) + 0.5),
        (3, [1.0]),
        (4, []),
        *((1, np.arange(254.0) + first) for first in (0, 254, 400, 700)),
        (2, np.arange(LEVELS - 1) + 0.5),
    ],
    n_features=5,
    categorical=[2],
)
USED = [0, 1, 2, 4, 5, 6, 7, 8, 9]


def hard_rows(rows=1500):
    random = np.random.default_rng(rows)
    X = random.integers(-4, 2100, (rows, 5)) / 2
    X[:, 0] = random.choice([-np.inf, -1.0, -0.0, 2.0, 5.0, np.inf], rows)
    X[:, 2] = random.integers(LEVELS, size=rows)
    X[random.random(X.shape) < 0.1] = np.nan
    return FloatTable(X)


def thresholds(model, feature):
    splits = model.trees.links[model.split_features() == feature, 1]
    limits = model.binning.upper_limits(splits >> 10, splits & 255)
    return np.unique(limits[(splits & 255 > 0) & (limits < np.inf)])


@pytest.mark.parametrize(("count", "depth"), [(1, 0), (1, 1), (3, 3), (40, 7)])
def test_only_used_thresholds_stay_and_rows_reach_the_same_leaves(count, depth):
    model, table = full_trees(BINNING, count, depth, USED), hard_rows()
    small = model.compacted()
    assert_array_equal(small.leaves(CPU, table), model.leaves(CPU, table))
    assert_array_equal(small.split_features(), model.split_features())
    binning = small.binning
    for feature in (0, 1, 3, 4):
        own = np.flatnonzero(binning.sources == feature)
        kept = np.concatenate([[], *map(binning.edges_of, own)])
        assert_array_equal(kept, thresholds(model, feature))
        assert len(own) <= max(1, -(-len(kept) // 254))
    assert 3 not in binning.sources
    assert np.count_nonzero(binning.sources == 2) <= 1
    assert count < 40 or len(thresholds(model, 1)) > 3 * 254


def test_joined_models_are_the_same_as_one():
    whole = full_trees(BINNING, 30, 5, USED)
    joined = whole.section(0, 1)
    for tree in range(1, 30):
        joined = joined.extended(whole.section(tree, tree + 1))
    whole = whole.compacted()
    for name in ("sources", "is_category", "starts", "edges", "gaps"):
        assert_array_equal(getattr(joined.binning, name), getattr(whole.binning, name))
    np.testing.assert_equal(joined.trees, whole.trees)


def test_a_kept_edge_remembers_how_near_its_neighbours_were():
    binning = binning_of([(0, [1.0, 1.25, 3.0, 7.0])], 1)
    model = full_trees(binning, 2, 1, [0])
    model.trees.links[[0, 3], 1] = [2, 4]
    assert model.compacted().compacted().binning.gaps.tolist() == [0.25, 4.0]


def test_a_large_forest_is_rewritten_in_place():
    model = full_trees(BINNING, 250, 11, [0, 1, 4, 5])
    tracemalloc.start()
    small = model.compacted(in_place=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert small.trees.links is model.trees.links
    assert peak < model.trees.links.nbytes / 8


def test_taking_each_tree_looks_at_each_node_once(monkeypatch):
    looked = []

    class Counted(int):
        __array_ufunc__ = None

        def __rand__(self, splits):
            looked.append(len(splits))
            return splits & int(self)

    model, table = full_trees(BINNING, 50, 3, USED), hard_rows(100)
    leaves = model.leaves(CPU, table)
    monkeypatch.setattr(trees_module, "CATEGORY_SPLIT", Counted(CATEGORY_SPLIT))
    members = [model.section(tree, tree + 1) for tree in range(50)]
    assert 0 < sum(looked) <= 2 * len(model.trees.links)
    assert_array_equal([member.leaves(CPU, table)[0] for member in members], leaves)
