"""What fine bins add to launches and host reads, counted in the emulator."""

import pytest

from gpuforest.data import fine
from tests.cuda.test_counts import Cost, cost_of_a_round, fit
from tests.engine.cases import R, forest, newton, table

pytestmark = pytest.mark.usefixtures("needs_emulator")


def deep_round(gpu, features):
    case = newton(R, table(300, features=features), max_depth=8, max_bins=1000)
    cost = cost_of_a_round(gpu, case)
    assert (cost.reads, cost.uploads, cost.graphs) == (0, 0, 1)
    return cost.launches


def test_a_round_that_tries_every_cut_launches_no_more(gpu):
    assert 0 < deep_round(gpu, 1) <= 40


def test_a_round_that_zooms_is_one_graph_whatever_its_features(gpu, monkeypatch):
    monkeypatch.setattr(fine, "_MOST_DEALT_COLUMNS", 0)
    launches = deep_round(gpu, 1)
    assert 0 < deep_round(gpu, 3) == launches <= 48


def test_zooming_adds_three_launches_to_a_forests_level_and_no_read(gpu):
    case = forest(R, table(300, features=1), n_estimators=1)

    def level(max_bins):
        costs = [fit(gpu, case, max_depth=d, max_bins=max_bins)[1] for d in (11, 12)]
        return Cost(*costs[1] - costs[0])

    coarse, zoomed = level(255), level(1000)
    assert zoomed.reads == coarse.reads > 0
    assert coarse.launches < zoomed.launches <= coarse.launches + 3
