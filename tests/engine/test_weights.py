"""Weights that span many orders of magnitude, and sums in any order."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.kernels.array_api import PortableKernels
from gpuforest.kernels.cpu import CpuKernels
from tests.engine.cases import C, R, case, forest, friedman, newton, table, tree
from tests.engine.equality import assert_same_model

SPREAD = {
    "tree": tree(R, table(200, levels=(6,)), min_samples_leaf=2, ccp_alpha=1e-30),
    "outputs": tree(R, table(200, outputs=2), max_leaf_nodes=30),
    "poisson": tree(R, table(150, positive=True), criterion="poisson", max_depth=5),
    "classes": forest(C, table(200, classes=3), "ExtraTrees", n_estimators=2),
    "adaboost": case("AdaBoostClassifier", table(150, classes=2), n_estimators=2),
    "friedman": friedman(C, table(200, classes=2), n_estimators=2),
    "quantile": newton(R, table(200), loss="quantile", quantile=0.3, max_iter=2),
    "monotonic": newton(R, table(200), monotonic_cst=[1, 0, 0, 0, 0, -1], max_iter=2),
}


def decaying(own, decades=18):
    """Weigh rows by their first feature, as decay over time would."""
    data = own.data()
    ranks = data.X[:, 0].argsort().argsort() / len(data.X)
    return data._replace(weights=10.0 ** (-decades * ranks))


@pytest.mark.parametrize("name", SPREAD)
def test_the_cpu_and_the_portable_kernels_agree(name):
    own, data = SPREAD[name], decaying(SPREAD[name])
    fits = [
        own.fit(data, device="cpu", kernels=each) for each in ("native", "array_api")
    ]
    assert_same_model(*fits, data.unseen)


@pytest.mark.parametrize("name", ["tree", "classes", "quantile"])
def test_the_gpu_agrees(gpu, name):
    own, data = SPREAD[name], decaying(SPREAD[name])
    assert_same_model(
        own.fit(data, gpu.upload), own.fit(data, device="cpu"), data.unseen
    )


@pytest.mark.parametrize("decades", [9, 18, 45])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_leaf_holds_its_rows_weighted_mean_and_variance(decades, outputs):
    own = tree(R, table(3000, outputs=outputs), min_samples_leaf=5)
    data = decaying(own, decades)
    fitted = own.fit(data)
    leaves, y = fitted.apply(data.X), data.y.reshape(len(data.y), -1)
    assert fitted.get_n_leaves() > 300
    for leaf in np.unique(leaves):
        rows, weights = y[leaves == leaf], data.weights[leaves == leaf]
        mean = np.average(rows, axis=0, weights=weights)
        assert_allclose(fitted.tree_.value[leaf, :, 0], mean, atol=1e-9, rtol=0)
        variance = np.average((rows - mean) ** 2, axis=0, weights=weights).mean()
        assert_allclose(fitted.tree_.impurity[leaf], variance, atol=1e-7)


@pytest.mark.parametrize("family", [newton, friedman])
def test_a_few_heavy_rows_leave_the_others_their_model(family):
    own = family(
        R, table(2000, features=3), max_depth=6, learning_rate=1.0, min_samples_leaf=1
    )
    data, weights = own.data(), np.ones(2000)
    data.X[:3, 0], data.y[:3], weights[:3] = 50.0, -20.0, 1e15
    fitted = own.fit(data._replace(weights=weights))
    assert fitted.score(data.X[3:], data.y[3:]) > 0.8


@pytest.mark.parametrize("fields", [1, 2, 5])
@pytest.mark.parametrize("is_signed", [False, True])
def test_totals_are_the_same_in_any_order_and_nearly_exact(fields, is_signed):
    random = np.random.default_rng(fields)
    values = random.normal(size=(2, 9001, fields)) * 10.0 ** random.integers(
        -8, 8, (9001, 1)
    )
    measures = CpuKernels(2).measure(values, is_signed)
    shuffled = np.ascontiguousarray(values[:, random.permutation(9001)])
    assert_array_equal(CpuKernels(1).measure(shuffled, is_signed), measures)
    assert_array_equal(
        PortableKernels(np, "cpu").measure(shuffled, is_signed), measures
    )
    for line, own in zip(
        values if is_signed else np.abs(values), measures, strict=True
    ):
        totals = [math.fsum(part.ravel()) for part in (line[:, :1], line[:, 1:])]
        assert_allclose(own[:2], totals, rtol=1e-14)
        assert_allclose(own[2], np.linalg.norm(line[:, 0]), rtol=1e-6)


@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_a_total_of_what_is_not_finite_is_infinite(wrong):
    values = np.append(np.ones(20), wrong).reshape(1, -1, 1)
    for kernels in (CpuKernels(1), PortableKernels(np, "cpu")):
        assert kernels.measure(values, True)[0, 0] == np.inf
