"""The accuracy suite's scores, at a tiny scale."""

import json

import numpy as np
import pytest
import sklearn.metrics

from bench.accuracy import LEAST_PROBABILITY, LOG_LOSS, log_loss
from bench.cases import OURS, Options
from bench.data import TABLES, UNTUNED_TABLES
from bench.suites.accuracy import CASES


def test_log_loss_is_scikit_learns():
    random = np.random.default_rng(0)
    for classes in (4, 2):
        y, shares = (
            random.integers(classes, size=50),
            random.dirichlet([5] * classes, 50),
        )
        assert log_loss(y, shares) == pytest.approx(sklearn.metrics.log_loss(y, shares))
    assert log_loss(y, shares[:, 1]) == pytest.approx(log_loss(y, shares))
    assert log_loss(np.array([2]), shares[:1]) == -np.log(LEAST_PROBABILITY)


def test_every_case_has_the_same_splits_and_untuned_tables_stand_apart():
    assert len({case.seeds for case in CASES}) == 1
    untuned = {case.name for case in CASES if case.group.startswith("untuned")}
    assert untuned == UNTUNED_TABLES.keys() and not untuned & TABLES.keys()


def test_classifiers_get_both_scores_and_the_peers_are_kept(tmp_path):
    options, names = Options(threads=1, cache=tmp_path), [OURS, "sklearn"]
    cases = [case.scaled(0.05) for case in CASES if case.name == "credit_data"]
    assert [case.unit == LOG_LOSS for case in cases] == [True] * 4 + [False]
    for case in cases[:2]:
        entries = case.measure(case, names, options)
        assert all(
            0 < entries[name]["error"] < entries[name]["value"] for name in names
        )
        assert "standard error" in entries[OURS]["note"]
    for path in tmp_path.iterdir():
        path.write_text(json.dumps({"error": 0.25, LOG_LOSS: 0.75}))
    kept = case.measure(case, names, options)["sklearn"]
    assert (kept["error"], kept["value"]) == (0.25, 0.75)
