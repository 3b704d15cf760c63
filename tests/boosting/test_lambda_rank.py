"""Gradients against a sum over all pairs, and NDCG against scikit-learn's."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import ndcg_score

from gpuforest.boosting.data import Rows
from gpuforest.boosting.lambda_rank import LambdaRank
from gpuforest.kernels.choice import choose_kernels

# More queries than a tile has lanes, and some of one, two and many pieces.
SIZES = [1, 2, 3, 7, 8, 9, 16, 17, 50, 131, *[4, 5, 11] * 12]


def queries(sizes=SIZES, seed=0):
    random = np.random.default_rng(seed)
    codes = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    grades = random.integers(0, 4, len(codes)) * (codes != 3) + 0.5 * (codes == 7)
    weights = random.uniform(0.5, 2.0, len(sizes))[codes]
    weights[random.random(len(codes)) < 0.1] = 0.0
    return codes, grades, weights, random.normal(size=len(codes))


def prepared(objective, codes, grades, weights, kernel_set="native"):
    kernels = choose_kernels("cpu", kernel_set, 2, codes)
    rows = Rows(grades[:, None], weights, groups=codes)
    return kernels, objective.prepare(kernels, rows)


def derivatives(objective, kernels, rows, scores):
    statistics = np.empty((1, len(scores), 2))
    objective.derivatives(kernels, rows, scores[:, None], statistics)
    return statistics[0]


def sum_over_pairs(gains, scores, depth):
    """Swap each pair, and see what becomes of NDCG."""
    discounts = (np.arange(len(gains)) < depth) / np.log2(np.arange(len(gains)) + 2)
    ideal, own = np.sort(gains)[::-1] @ discounts, np.empty(len(gains))
    own[np.argsort(-scores)] = discounts
    found, size = np.zeros((len(gains), 2)), 0.0
    for pair in map(list, itertools.permutations(range(len(gains)), 2)):
        if gains[pair[0]] > gains[pair[1]]:
            change = (
                abs(gains[pair] @ own[pair] - gains[pair] @ own[pair[::-1]]) / ideal
            )
            gap = scores[pair[0]] - scores[pair[1]]
            pull = change / (0.01 + abs(gap)) * expit(-gap)
            found[pair] += [[pull * expit(gap), pull], [pull * expit(gap), -pull]]
            size += 2 * pull
    return found * (np.log2(1 + size) / size if size else 0.0)


@pytest.mark.parametrize(
    ("kernel_set", "depth", "is_exponential"),
    [
        ("native", 1, True),
        ("native", 4, False),
        ("native", 30, True),
        ("native", 1000, True),
        ("array_api", 4, True),
    ],
)
def test_derivatives_are_a_sum_over_pairs(kernel_set, depth, is_exponential):
    codes, grades, weights, scores = queries()
    gains = 2**grades - 1 if is_exponential else grades
    objective = LambdaRank(1, depth, is_exponential)
    setup = (objective, *prepared(objective, codes, grades, weights, kernel_set))
    derivatives(*setup, -scores)  # An earlier round leaves no trace.
    expected = np.zeros((len(codes), 2))
    for code in range(len(SIZES)):
        if (own := (codes == code) & (weights > 0)).any():
            expected[own] = sum_over_pairs(gains[own], scores[own], depth)
    expected *= weights[:, None]
    assert_allclose(derivatives(*setup, scores), expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("kernel_set", ["native", "array_api"])
@pytest.mark.parametrize("spread", [0.0, 1.0, 1e6])
@pytest.mark.parametrize("depth", [1, 3, 6])
def test_the_loss_is_ndcg_with_ties_averaged(kernel_set, spread, depth):
    codes, grades, weights, scores = queries(SIZES[1:])
    weights = np.bincount(codes, weights)[codes]
    scores = np.round(scores * spread)
    objective = LambdaRank(depth, 6, True)
    kernels, rows = prepared(objective, codes, grades, weights, kernel_set)
    each = [
        (ndcg_score([2 ** grades[own] - 1], [scores[own]], k=depth), weights[own][0])
        for own in codes == np.unique(codes)[:, None]
    ]
    values, query_weights = np.transpose(each)
    losses = objective.losses(kernels, rows, scores[:, None])
    assert -np.average(losses, weights=weights) == pytest.approx(
        np.average(values, weights=query_weights), rel=1e-12
    )


def test_a_huge_query_finds_its_leaders():
    """Its 4e10 pairs would take minutes."""
    random = np.random.default_rng(1)
    grades, scores = random.integers(0, 3, 300_000) * 1.0, random.normal(size=300_000)
    objective = LambdaRank(5, 5, False)
    kernels, rows = prepared(objective, np.zeros(len(grades), int), grades, None)
    hessians, pulls = derivatives(objective, kernels, rows, scores).T
    assert set(np.argsort(hessians)[-5:]) == set(np.argsort(scores)[-5:])
    assert abs(pulls.sum()) < 1e-9 * abs(pulls).sum()
    loss = objective.losses(kernels, rows, scores[:, None]).mean()
    assert -loss == pytest.approx(ndcg_score([grades], [scores], k=5))


def test_scores_far_apart_give_finite_derivatives():
    codes, grades, weights, scores = queries()
    objective = LambdaRank(3, 3, True)
    setup = prepared(objective, codes, grades, weights)
    found = derivatives(objective, *setup, scores * 1e4)
    assert np.isfinite(found).all()
    assert (found[:, 0] >= 0).all()
    assert found[:, 1].any()
