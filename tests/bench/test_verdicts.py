"""A target counts as met only where the figures show it."""

import dataclasses

import pytest

from bench import results
from bench.cases import OURS, Goal
from bench.verdicts import Verdict, judge, mean_ratio


def record(goal, conditions="same", **entries):
    return {
        "goal": dataclasses.asdict(goal),
        "suite": "cpu",
        "unit": "s",
        "peers": ["slow", "fast"],
        "conditions": conditions,
        "entries": {name: entry | {"run": "a"} for name, entry in entries.items()},
    }


def timed(value, error=0.1):
    return {"value": value, "error": error}


@pytest.mark.parametrize(
    ("entries", "ratio", "word"),
    [
        ({OURS: timed(1), "slow": timed(9), "fast": timed(2)}, 2, "met"),
        ({OURS: timed(1), "slow": timed(9), "fast": timed(1.9)}, 1.9, "missed"),
        ({OURS: timed(1, error=0.102), "fast": timed(5)}, 5, "missed"),
        ({OURS: timed(1), "fast": timed(5), "extra": timed(0.9)}, 5, "missed"),
        ({OURS: timed(1), "fast": {"failure": ""}}, None, "not judged"),
        ({OURS: {"failure": ""}, "fast": timed(5)}, None, "missed"),
    ],
)
def test_against_the_fastest_peer_at_equal_error(entries, ratio, word):
    verdict = judge(record(Goal(2, ahead_of="extra"), **entries), {})
    assert (verdict.ratio, verdict.word) == (ratio, word)


def test_the_mean_is_geometric():
    verdicts = [Verdict(ratio, {}) for ratio in (1, 9, None)]
    assert mean_ratio(verdicts) == pytest.approx(3)


@pytest.mark.parametrize(("conditions", "kept"), [("same", ["fast"]), ("other", [])])
def test_only_comparable_results_are_merged(conditions, kept):
    old, new = (
        {"runs": {"a": {}}, "cases": {"case": each}}
        for each in (
            record(Goal(), fast=timed(2)),
            record(Goal(), conditions, **{OURS: timed(1)}),
        )
    )
    assert list(results.merge(old, new)["cases"]["case"]["entries"]) == [*kept, OURS]
