"""Launches and host reads, counted in the emulator. An array operation is a launch."""

from typing import NamedTuple

import numpy as np
import pytest

from tests.engine.cases import forest, friedman, newton, table

pytestmark = pytest.mark.usefixtures("needs_emulator")


class Cost(NamedTuple):
    launches: float
    reads: float
    uploads: float
    graphs: float


def fit(gpu, case, **changes):
    data = case.data()
    X, y = gpu.upload(data.X), gpu.upload(data.y)
    gpu.counters.reset()
    fitted, counters = case.make(**changes).fit(X, y), gpu.counters
    costs = (counters.launches, counters.host_reads, counters.uploads, counters.graphs)
    return fitted, np.array(costs)


def cost_of_one_more(gpu, case, name, low, high):
    """Give the mean cost of a unit of a parameter, between two of its values."""
    costs = [fit(gpu, case, **{name: value})[1] for value in (low, high)]
    return Cost(*(costs[1] - costs[0]) / (high - low))


def cost_of_a_round(gpu, case):
    name = "max_iter" if "max_iter" in case.parameters else "n_estimators"
    return cost_of_one_more(gpu, case, name, 2, 3)


def test_a_round_costs_the_same_whatever_its_rows_nodes_and_classes(gpu):
    def cost(rows=4200, classes=3, **parameters):
        shape = table(rows, features=2, classes=classes)
        return cost_of_a_round(gpu, newton("Classifier", shape, **parameters))

    usual = cost()
    assert usual.reads == usual.uploads == 0
    assert cost(rows=9000) == usual
    assert cost(min_samples_leaf=1700) == usual  # One split, where there were seven.
    assert cost(classes=7) == usual
    assert 0 < cost(classes=2).launches <= usual.launches


@pytest.mark.parametrize(
    "options",
    [{}, {"subsample": 0.5}, {"max_features": 0.5}, {"monotonic_cst": [1, 0]}],
    ids=str,
)
def test_a_deep_round_reads_nothing_and_launches_little(gpu, options):
    case = newton("Regressor", table(200, features=2), max_depth=8, **options)
    cost = cost_of_a_round(gpu, case)
    assert cost.reads == cost.uploads == 0
    assert 0 < cost.launches <= 40
    assert cost.graphs == 1


@pytest.mark.parametrize(
    "case",
    [
        newton("Regressor", table(200, features=1, levels=(9,))),
        friedman("Regressor", table(200, features=2)),
        friedman("Classifier", table(200, features=2, classes=3)),
    ],
    ids=["categories", "friedman", "friedman with a line search"],
)
def test_other_rounds_read_their_losses_at_most(gpu, case):
    assert cost_of_a_round(gpu, case).reads == 0


@pytest.mark.parametrize("classes", [0, 5])
def test_a_forest_reads_at_most_twice_a_level(gpu, classes):
    task = "Classifier" if classes else "Regressor"
    case = forest(task, table(500, features=2, classes=classes), max_features=1)

    def cost(trees, depth):
        fitted, counts = fit(gpu, case, n_estimators=trees, max_depth=depth)
        return max(tree.get_depth() for tree in fitted.estimators_), counts

    (few, shallow), (levels, deep), (_, more) = cost(3, 11), cost(3, None), cost(9, 11)
    extra = levels - few
    assert extra > 0
    # The deeper trees also search their last level, and find no split in it.
    assert Cost(*deep - shallow).reads <= 2 * (extra + 1)
    assert Cost(*deep - shallow).launches <= 60 * (extra + 1)
    assert Cost(*deep).reads <= 2 * levels + 30  # The rest check and bin the input.
    assert Cost(*more).launches < 1.25 * Cost(*shallow).launches  # They share a batch.


def test_leaf_wise_growth_takes_far_fewer_steps_than_leaves(gpu):
    def cost(leaves):
        shape = table(700, features=1)
        case = newton("Regressor", shape, max_depth=None, max_leaf_nodes=leaves)
        (first, before), (_, after) = (fit(gpu, case, max_iter=n) for n in (1, 2))
        assert first._fitted.model.trees.offsets[1] == 2 * leaves - 1
        return Cost(*after - before)

    one_step = cost(2).launches
    for leaves, most_steps in ((31, 12), (127, 24)):
        launches, reads, *_ = cost(leaves)
        assert launches < most_steps * one_step
        assert reads < most_steps + 3


@pytest.mark.parametrize("family", [newton, friedman])
def test_early_stopping_reads_once_in_several_rounds_and_then_trims(gpu, family):
    name = "max_iter" if family is newton else "n_estimators"
    options = {"early_stopping": True} if family is newton else {}
    case = family("Regressor", table(200, features=2), max_depth=1, **options)
    case.parameters["n_iter_no_change"] = 100
    assert cost_of_one_more(gpu, case, name, 8, 72).reads <= 1 / 4

    case.parameters.update({name: 100, "n_iter_no_change": 2, "tol": 0.01})
    rounds = fit(gpu, case)[0]._fitted.model.n_rounds
    assert rounds == case.fit(case.data(), device="cpu")._fitted.model.n_rounds < 100
