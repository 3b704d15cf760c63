"""Tree SHAP against Shapley's definition, closed forms and the model's own totals."""

import gc
import itertools
import math
import tracemalloc
import weakref

import numpy as np
import pytest

from gpuforest.arrays import to_host
from gpuforest.data.binning import bin_table
from gpuforest.data.edges import Binning, without_padding
from gpuforest.data.table import FloatTable
from gpuforest.ensembles.bagging import grow_forest
from gpuforest.ensembles.sampling import Bags
from gpuforest.explain import shap, shap_traversals
from gpuforest.explain.shap import expected_totals, shap_totals
from gpuforest.formulas.routing import NO_SPLIT, pack_category_split, pack_split
from gpuforest.kernels.array_api.kernels import PortableKernels
from gpuforest.kernels.choice import choose_kernels
from gpuforest.kernels.cpu.kernels import CpuKernels
from gpuforest.tree.cart import Cart
from gpuforest.tree.model import Model
from gpuforest.tree.plan import Plan
from gpuforest.tree.rules import Rules
from gpuforest.tree.trees import Trees, join

CPU = CpuKernels(1)
CODES = 8  # Values 0 to 7 take bins 1 to 8.


def binning_of(sources, is_category):
    edges = np.full((len(sources), 256), np.inf)
    edges[:, : CODES - 1] = np.arange(CODES - 1) + 0.5
    sources = np.array(sources, np.int32)
    return Binning(
        int(sources.max()) + 1, sources, np.array(is_category), *without_padding(edges)
    )


# Feature 1 is a category that spans two columns, and feature 4 is never split on.
BINNING = binning_of([0, 1, 1, 2, 3, 4], [False, True, True, False, False, False])


def tree_of(links, sets, counts, weights, values):
    return Trees(
        np.array([0, len(links)]),
        np.array(links, np.int32),
        np.array(sets, np.uint8).reshape(-1, 32),
        np.array(counts, np.int32),
        np.array(weights, float),
        np.zeros(len(links)),
        values,
    )


def random_tree(random, depth, width):
    """Make a ragged tree, in which some nodes have no weight."""
    depths, links, sets = [0], [], []
    for node, level in enumerate(depths):
        column = int(random.integers(5))
        if level == depth or (level > 1 and random.random() < 0.3):
            links.append((0, NO_SPLIT))
            continue
        split = pack_split(column, int(random.integers(1, CODES)), node % 2 == 0)
        if BINNING.is_category[column]:
            split = pack_category_split(column)
            sets.append(random.integers(256, size=32))
        links.append((len(depths) - node, split))
        depths += [level + 1] * 2
    counts = random.integers(1, 50, len(links))
    weights = random.random(len(links)) * (random.random(len(links)) < 0.8)
    for node, (child, _) in reversed(list(enumerate(links))):
        for cover in (counts, weights) if child else ():
            cover[node] = cover[node + child] + cover[node + child + 1]
    values = random.normal(size=(len(links), width))
    return tree_of(links, sets, counts, weights, values)


def random_model(depths, width=1, turns=1):
    random = np.random.default_rng(len(depths))
    trees = join([random_tree(random, depth, width) for depth in depths])
    return Model(BINNING, trees, random.normal(size=width * turns))


def random_rows(rows):
    random = np.random.default_rng(rows)
    X = random.integers(CODES, size=(rows, BINNING.n_features)).astype(float)
    X[random.random(X.shape) < 0.15] = np.nan
    return X


def coalition_totals(model, X, covers, known):
    """Follow the row at splits on known features, and average at the others."""
    trees = model.trees
    codes = np.nan_to_num(X + 1).astype(int)
    set_rows = np.cumsum(trees.links[:, 1] >> 9 & 1) - 1

    def mean(node):
        child, split = trees.links[node]
        if not child:
            return trees.values[node]
        left, feature = node + child, model.binning.sources[split >> 10]
        code = codes[:, feature, None]
        if feature not in known:
            share = covers[left] / covers[node] if covers[node] else 0.5
        elif split >> 9 & 1:
            share = np.unpackbits(trees.sets[set_rows[node]], bitorder="little")[code]
        else:
            share = np.where(code == 0, split >> 8 & 1, code <= split & 255)
        return share * mean(left) + (1.0 - share) * mean(left + 1)

    totals = np.tile(model.baseline, (len(X), 1))
    by_turn = totals.reshape(len(X), model.trees_per_round, -1)
    for tree, root in enumerate(trees.offsets[:-1]):
        by_turn[:, tree % model.trees_per_round] += mean(root)
    return totals


def brute_force(model, X, cover):
    players, covers = X.shape[1], getattr(model.trees, cover)
    worth = {
        frozenset(known): coalition_totals(model, X, covers, known)
        for size in range(players + 1)
        for known in itertools.combinations(range(players), size)
    }
    values = np.zeros((*X.shape, len(model.baseline)))
    for known, feature in itertools.product(worth, range(players)):
        if feature not in known:
            gain = worth[known | {feature}] - worth[known]
            values[:, feature] += gain / (players * math.comb(players - 1, len(known)))
    return values, worth[frozenset()][0]


def explain(kernels, model, X, cover="weights"):
    with kernels.activate():
        return to_host(shap_totals(kernels, model, FloatTable(X), cover))


def assert_adds_up(model, X, values):
    totals = model.totals(CPU, FloatTable(X))
    found = values.sum(axis=1) + expected_totals(model)
    np.testing.assert_allclose(found, totals, rtol=0, atol=1e-11 * np.abs(totals).max())


@pytest.fixture
def short_legs(monkeypatch):
    """Cut small models into several traversals, legs and calls, as large ones are."""
    monkeypatch.setattr(shap_traversals, "TRAVERSAL_NODES", 60)
    monkeypatch.setattr(shap_traversals, "_STOPS_PER_CELL", 0.25)
    monkeypatch.setattr(shap, "_LANE_UPDATES", 30)


@pytest.mark.parametrize("cover", ["weights", "counts"])
@pytest.mark.parametrize(("width", "turns"), [(1, 1), (3, 1), (11, 1), (1, 3)])
def test_values_are_shapleys(width, turns, cover):
    model, X = random_model([7, 0, 1, 4, 0, 6], width, turns), random_rows(150)
    values, expected = brute_force(model, X, cover)
    found = explain(CPU, model, X, cover)
    np.testing.assert_allclose(found, values, rtol=0, atol=1e-12)
    np.testing.assert_allclose(expected_totals(model, cover), expected, atol=1e-12)
    assert not found[:, 4].any()


def test_rows_give_the_same_bits_however_the_work_is_cut(short_legs):
    model, X = random_model([5, 2, 0, 6, 3, 4, 1, 5], width=2), random_rows(300)
    whole = explain(CPU, model, X)
    np.testing.assert_allclose(whole, brute_force(model, X, "weights")[0], atol=1e-12)
    np.testing.assert_array_equal(explain(CPU, model, X[7:8]), whole[7:8])
    np.testing.assert_array_equal(explain(CpuKernels(3), model, X), whole)
    for cells in (20, 1000):
        cramped = CpuKernels(1)
        cramped.block_cells = cells
        np.testing.assert_array_equal(explain(cramped, model, X[:40]), whole[:40])


@pytest.mark.parametrize("library", ["numpy", "array_api_strict"])
def test_portable_kernels_give_the_same_bits(short_legs, library):
    xp = pytest.importorskip(library)
    kernels = PortableKernels(xp, xp.empty(0).device)
    model, X = random_model([3, 1, 0, 2, 3], width=2), random_rows(5)
    np.testing.assert_array_equal(explain(kernels, model, X), explain(CPU, model, X))


def test_cuda_kernels_give_the_same_bits(short_legs, gpu):
    kernels = choose_kernels("cuda", "native", None, np.empty(0))
    model, X = random_model([5, 2, 0, 6, 3, 4], width=2, turns=2), random_rows(140)
    np.testing.assert_array_equal(explain(kernels, model, X), explain(CPU, model, X))


def chain(features, go_on, values):
    """Make a tree whose splits all have a leaf on the left, for values up to 3."""
    links, weights = [], [1.0]
    for feature, share in zip(features, go_on, strict=True):
        links += [(1, pack_split(feature, 4, True)), (0, NO_SPLIT)]
        weights += [weights[-1] * (1.0 - share), weights[-1] * share]
    links.append((0, NO_SPLIT))
    tree = tree_of(links, [], np.ones(len(links)), weights, values[:, None])
    players = max(features) + 1
    return Model(binning_of(range(players), [False] * players), tree, np.zeros(1))


@pytest.mark.parametrize("share", [0.02, 0.5, 0.999])
def test_a_conjunction_of_150_features_is_shared_equally(share):
    values = np.zeros(301)
    values[-1] = 1.0
    model = chain(range(150), [share] * 150, values)
    found = explain(CPU, model, np.full((1, 150), 7.0))
    np.testing.assert_allclose(found, (1.0 - share**150) / 150, rtol=1e-9)


def test_values_add_up_in_a_tree_of_depth_400():
    random = np.random.default_rng(0)
    features = random.integers(200, size=400).tolist()
    model = chain(features, random.uniform(0.3, 1.0, 400), random.normal(size=801))
    X = 7.0 * (random.random((16, max(features) + 1)) < 0.995)
    assert_adds_up(model, X, explain(CPU, model, X))


def test_values_add_up_in_a_grown_forest():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 20))
    X[:, 0] = random.integers(600, size=len(X))
    y = np.sin(X[:, :1]) + X[:, 1:2] * X[:, 2:3] + random.normal(size=(len(X), 1))
    X[random.random(X.shape) < 0.05] = np.nan
    data = bin_table(CPU, FloatTable(X), np.array([600] + [0] * 19))
    assert data.binning.n_columns > data.binning.n_features
    cart = Cart(CPU, data, Plan(Rules(data.n_rows), data.binning, 0, 1, ()), y, None)
    model = grow_forest(CPU, cart, range(3), None, Bags(0, len(X), len(X)))
    assert_adds_up(model, X[:200], explain(CPU, model, X[:200]))


def test_a_model_with_no_split_credits_no_feature():
    model, X = random_model([0, 0], width=2), random_rows(3)
    np.testing.assert_array_equal(explain(CPU, model, X), np.zeros((3, 5, 2)))
    np.testing.assert_allclose(
        expected_totals(model), model.baseline + model.trees.values.sum(axis=0)
    )


def test_scratch_does_not_grow_with_the_rows():
    model, X, kernels = random_model([7, 7]), random_rows(20_000), CpuKernels(1)
    kernels.block_cells = 1 << 14
    explain(kernels, model, X[:1])
    tracemalloc.start()
    try:
        values = explain(kernels, model, X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes + (2 << 20)


def test_a_result_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(CpuKernels, "free_bytes", lambda self: 1 << 17)
    with pytest.raises(MemoryError, match="SHAP values of 9,000 rows"):
        explain(CPU, random_model([2]), random_rows(9000))


def test_an_unknown_cover_is_refused():
    with pytest.raises(ValueError, match="not 'impurity'"):
        explain(CPU, random_model([2]), random_rows(1), "impurity")


def test_explaining_a_model_does_not_keep_it_alive():
    model = random_model([3])
    explain(CPU, model, random_rows(1))
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
