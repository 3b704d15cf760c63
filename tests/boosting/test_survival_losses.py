"""Cox's and the failure time losses, and concordance, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from gpuforest.boosting.cox import Cox
from gpuforest.boosting.data import Rows
from gpuforest.boosting.failure_time import FailureTime
from gpuforest.estimators.concordance import concordance
from gpuforest.formulas.lifetimes import DISTRIBUTIONS
from gpuforest.kernels.choice import choose_kernels

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
KERNELS = choose_kernels("cpu", "native", 2, np.empty(0))


def cohort(rows, distinct_times, seed=0):
    """Give events, tied times, weights of which some are zero, and risks."""
    random = np.random.default_rng(seed)
    events = random.random(rows) < 0.6
    times = random.integers(1, distinct_times + 1, rows) * 1.5
    weights = random.uniform(0.2, 3.0, rows) * (random.random(rows) < 0.9)
    events[0], weights[0] = True, 1.0
    return events, times, weights, random.normal(size=rows)


def prepared(objective, events, times, weights):
    return objective.prepare(KERNELS, Rows(np.c_[events, times], weights))


def derivatives(objective, rows, raw):
    statistics = np.empty((1, len(raw), 2))
    objective.derivatives(KERNELS, rows, raw[:, None], statistics)
    return statistics[0].T


# Running sums have one, two and three levels of blocks.
@pytest.mark.parametrize(
    ("size", "distinct_times"), [(1, 1), (32, 1), (33, 5), (1100, 12), (1100, 10**6)]
)
@pytest.mark.parametrize("spread", [1.0, 30.0])
def test_cox_sums_over_each_risk_set(size, distinct_times, spread):
    events, times, weights, raw = cohort(size, distinct_times)
    raw = spread * (raw - 3.0 * times / times.max())  # The last risk sets are tiny.
    expected, loss, jumps = np.zeros(size), 0.0, np.zeros(size)
    for row in np.flatnonzero(events * weights):
        at_risk = weights * np.exp(raw) * (times >= times[row])
        jumps[row] = weights[row] / at_risk.sum()
        expected += jumps[row] * at_risk
        loss += weights[row] * (np.log(at_risk.sum()) - raw[row])
    rows = prepared(Cox(), events, times, weights)
    hessians, pulls = derivatives(Cox(), rows, raw)
    assert_allclose(hessians, expected, rtol=1e-12)
    assert_allclose(pulls, events * weights - expected, atol=1e-11)
    assert weights @ Cox().losses(KERNELS, rows, raw[:, None]) == pytest.approx(loss)
    steps, hazards = Cox().baseline_hazard(KERNELS, rows, raw[:, None])
    assert_array_equal(steps, np.unique(times[events * weights > 0]))
    assert_allclose(hazards, (times <= steps[:, None]) @ jumps, rtol=1e-12)


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("event", [0.0, 1.0])
def test_a_distribution_is_scipys(name, event):
    z = np.linspace(-40, 5 if name == "extreme" else 40, 641)
    value, first, second = DISTRIBUTIONS[name](z, np.full_like(z, event))
    likelihood = NOISES[name].logpdf if event else NOISES[name].logsf
    assert_allclose(value, -likelihood(z), rtol=1e-11, atol=1e-12)
    up, down = (DISTRIBUTIONS[name](z + h, z * 0 + event) for h in (1e-4, -1e-4))
    assert_allclose(first, (up[0] - down[0]) / 2e-4, rtol=1e-6, atol=1e-7)
    assert_allclose(second, (up[1] - down[1]) / 2e-4, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("power", [0.02, 1.0, 20.0])
def test_failure_time_starts_at_the_greatest_likelihood(name, power):
    events, times, weights, raw = cohort(300, 40)
    events &= times < 25  # Most are censored, so that shift and scale pull together.
    times = times**power

    def loss(shift, scale):
        z = (np.log(times) + shift) / scale
        density = NOISES[name].logpdf(z) - np.log(scale)
        return -np.where(events, density, NOISES[name].logsf(z))

    best = optimize.minimize(
        lambda x: weights @ loss(power * x[0], power * np.exp(x[1])), [-3.0, 0.0]
    ).x
    shift, scale = power * best[0], power * np.exp(best[1])
    objective = FailureTime(KERNELS, name)
    rows = prepared(objective, events, times, weights)
    assert objective.start(KERNELS, rows) == pytest.approx(shift, rel=1e-5)
    raw = shift + 0.3 * power * raw
    found = objective.losses(KERNELS, rows, raw[:, None])
    assert_allclose(found, loss(raw, scale), rtol=1e-3, atol=1e-4)
    slopes = (loss(raw + 1e-6, scale) - loss(raw - 1e-6, scale)) / 2e-6
    pulls = derivatives(objective, rows, raw)[1]
    assert_allclose(pulls / scale, -weights * slopes * scale, rtol=1e-3, atol=1e-4)
    best = optimize.minimize_scalar(lambda x: weights @ loss(raw, scale * np.exp(x))).x
    found = objective.best_scale(KERNELS, rows, raw[:, None])
    assert found == pytest.approx(scale * np.exp(best), rel=1e-5)


@pytest.mark.parametrize("spread", [0.0, 1.0, 1e6])
@pytest.mark.parametrize("distinct_times", [1, 7, 10**6])
def test_concordance_counts_every_comparable_pair(spread, distinct_times):
    events, times, weights, risks = cohort(300, distinct_times)
    risks = np.round(spread * (risks - times / times.max()))
    outlasts = (times > times[:, None]) | ((times == times[:, None]) & ~events)
    pairs = np.outer(weights * events, weights) * outlasts
    expected = np.average((1 + np.sign(risks[:, None] - risks)) / 2, weights=pairs)
    assert concordance(events, times, risks, weights) == pytest.approx(expected)
