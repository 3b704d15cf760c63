"""Offsets, several quantiles, and several targets or labels."""

from dataclasses import replace

from bench import objectives as tasks
from bench.cases import OURS, Case, Goal
from bench.data import TABLES, Generated
from bench.suites.models import booster
from bench.timing import time_fit

_CLAIMS = tasks.Claims("fremtpl2freq", "ClaimNb", dropped=("IDpol",))
_POISSON = booster(50).having(loss="poisson")
_QUANTILES = booster(100).having(loss="quantile", quantile=(0.1, 0.5, 0.9))
WORK = {
    "offset-fremtpl2": (_CLAIMS, _POISSON, tasks.WITH_OFFSETS),
    "quantiles-diamonds": (TABLES["diamonds"], _QUANTILES, tasks.FOR_QUANTILES),
    "quantiles-flights": (TABLES["flights"], _QUANTILES.sized(30), tasks.FOR_QUANTILES),
    "quantiles-200k": (
        Generated(200_000, classes=0),
        _QUANTILES.sized(30),
        tasks.FOR_QUANTILES,
    ),
    "labels-bibtex": (tasks.Bibtex(), booster(100), tasks.FOR_OUTPUTS),
    "targets-ours-with-1.5x-rounds": (
        tasks.SeveralTargets(30_000, test_rows=10_000),
        booster(100),
        tasks.FOR_OUTPUTS | {OURS: tasks.OursWithMoreRounds},
    ),
}
CASES = [
    *(
        Case(
            "objectives",
            name,
            time_fit,
            table,
            replace(model, contenders=contenders),
            ("xgboost", "lightgbm"),
            Goal(2),
        )
        for name, (table, model, contenders) in WORK.items()
    ),
    Case(
        "objectives",
        "offset-equals-rates",
        tasks.difference_from_rates,
        _CLAIMS,
        _POISSON,
        goal=Goal(at_most=1e-9),
        unit="relative difference",
    ),
]
