"""Batch prediction: few trees and many, on narrow tables and wide ones."""

from functools import partial

from bench.cases import Case, Goal
from bench.data import TABLES, Generated
from bench.suites.models import BOOSTERS, FORESTS, booster, forest
from bench.timing import time_predict

CONVERTED = "onedal-converted"

_served = partial(Generated, test_rows=200_000)
WORK = {
    "depth8": (_served(50_000), booster(100, 8)),
    "31-leaves": (_served(50_000), booster(100)),
    "7-classes": (_served(20_000, classes=7), booster(20, 8)),
    "narrow-20-trees": (_served(20_000, 10, classes=0), booster(20, 4)),
    "wide-shallow": (Generated(10_000, 400, test_rows=100_000), booster(50, 3)),
    "wide-depth8": (Generated(5_000, 1_000, 0, test_rows=20_000), booster(100, 8)),
    "forest-classes": (_served(20_000), forest(100)),
    "forest-regression": (_served(20_000, classes=0), forest(100)),
    # A quarter of a real table's rows are left to predict.
    "flights": (TABLES["flights"], booster(100)),
    "flights-20-trees": (TABLES["flights"], booster(20, 3)),
    "diamonds": (TABLES["diamonds"], booster(500, 8)),
    "adult": (TABLES["adult"], booster(500, 4)),
    "barcelona": (TABLES["barcelona_2018"], booster(100, 8)),
    "covertype": (TABLES["covertype_50k"], booster(30, 8)),
    "letter": (TABLES["letter"], booster(20, 6)),
    "grants": (TABLES["grants_other"], booster(100, 6)),
    "forest-diamonds": (TABLES["diamonds"], forest(100)),
}
CASES = [
    Case(
        "prediction",
        name,
        time_predict,
        table,
        model,
        (CONVERTED, *BOOSTERS) if model.is_booster else FORESTS,
        Goal(2),
    )
    for name, (table, model) in WORK.items()
]
