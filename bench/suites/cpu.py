"""The CPU targets. Large tables get fewer trees, to keep the slowest peer bearable."""

from dataclasses import replace
from functools import partial

from bench import serving, startup
from bench.cases import Case, Goal, Model
from bench.data import TABLES, Generated, Real
from bench.memory import host_memory
from bench.suites import explain
from bench.suites.models import BOOSTERS, FORESTS, booster, forest
from bench.timing import time_fit, time_one_row, time_predict

QUANTISED, CONVERTED = "lightgbm-quantised", "onedal-converted"
DEPTHS = {"depth8": 8, "31-leaves": None}
TASKS = {"classes": 2, "regression": 0}


def _with_categories(name: str) -> Real:
    return replace(TABLES[name], text="few categories")


# Each table, with its rounds.
BOOSTING_TABLES = {
    "10k": (Generated(10_000), 100),
    "1M": (Generated(1_000_000), 40),
    "wide": (Generated(50_000, 1_000, test_rows=20_000), 12),
    "26-classes": (Generated(20_000, 16, classes=26, test_rows=20_000), 12),
    "categorical": (Generated(200_000, 16, categories=8), 50),
    "diamonds": (_with_categories("diamonds"), 100),
    "flights": (_with_categories("flights"), 50),
    "covertype": (TABLES["covertype_50k"], 20),
    "grants": (TABLES["grants_other"], 100),
}
BOOSTING = [
    Case(
        "boosting",
        f"{growth}-{name}",
        time_fit,
        table,
        booster(rounds, depth),
        BOOSTERS,
        Goal(2, ahead_of=QUANTISED, mean_ratio=3),
        extras=(QUANTISED,),
    )
    for name, (table, rounds) in BOOSTING_TABLES.items()
    for growth, depth in DEPTHS.items()
]

FOREST_WORK = {
    **{
        f"{size}-{task}": (Generated(rows, classes=classes), forest(trees))
        for size, rows, trees in (
            ("1k", 1_000, 100),
            ("10k", 10_000, 100),
            ("500k", 500_000, 6),
        )
        for task, classes in TASKS.items()
    },
    **{
        f"wide-{task}": (
            Generated(10_000, 1_000, classes, test_rows=10_000),
            forest(30),
        )
        for task, classes in TASKS.items()
    },
    "26-classes": (Generated(20_000, 16, classes=26, test_rows=20_000), forest(50)),
}
REAL_FOREST_WORK = {
    "ames": (TABLES["ames"], forest(100, max_features=1.0)),
    "diamonds": (TABLES["diamonds"], forest(30, max_features=1.0)),
    "letter": (TABLES["letter"], forest(100)),
    "covertype": (TABLES["covertype_50k"], forest(50)),
}
_forest = partial(Case, "forest", peers=FORESTS, goal=Goal(2, mean_ratio=3))
FOREST = [
    *(
        _forest(name + ending, time_fit, table, model.having(oob_score=bool(ending)))
        for name, (table, model) in FOREST_WORK.items()
        for ending in ("", "-oob")
    ),
    *(_forest(name, time_fit, *work) for name, work in REAL_FOREST_WORK.items()),
]

# No kernel was tuned on these. Keep it so.
UNTUNED = [
    Case(
        "untuned",
        name,
        time_fit,
        table,
        model,
        BOOSTERS if model.is_booster else FORESTS,
        Goal(2),
    )
    for name, (table, model) in {
        "boosting-adult": (_with_categories("adult"), booster(100)),
        "boosting-barcelona": (TABLES["barcelona_2018"], booster(100)),
        "boosting-60k-100": (Generated(60_000, 100, classes=0), booster(50, 6)),
        "forest-adult": (TABLES["adult"], forest(100)),
        "forest-california": (TABLES["california"], forest(50, max_features=1.0)),
        "forest-grants": (TABLES["grants_other"], forest(100)),
        "forest-60k-100": (Generated(60_000, 100, classes=4), forest(30)),
    }.items()
]

# Each model, with its classes, and its trees for 2,000 and for 200,000 rows.
CLASSICAL_MODELS = {
    "tree": (Model("DecisionTree"), 2, 1, 1),
    "tree-regression": (Model("DecisionTree"), 0, 1, 1),
    "bagging": (Model("Bagging"), 2, 10, 4),
    "extra-trees": (Model("ExtraTrees"), 2, 100, 20),
    "adaboost": (Model("AdaBoost"), 2, 50, 20),
    "huber": (Model("GradientBoosting", {"loss": "huber"}), 0, 100, 10),
    "quantile": (Model("GradientBoosting", {"loss": "quantile"}), 0, 100, 10),
}
CLASSICAL = [
    Case(
        "classical",
        f"{name}-{size}",
        time_fit,
        Generated(rows, classes=classes),
        model.sized(trees),
        ("sklearn",),
        Goal(ratio),
    )
    for name, (model, classes, many, few) in CLASSICAL_MODELS.items()
    for size, rows, trees, ratio in (("2k", 2_000, many, 3), ("200k", 200_000, few, 20))
]

_served = partial(Generated, test_rows=200_000)
PREDICTION_WORK = {
    "depth8": (_served(50_000), booster(100, 8)),
    "31-leaves": (_served(50_000), booster(100)),
    "7-classes": (_served(20_000, classes=7), booster(20, 8)),
    "forest-classes": (_served(20_000), forest(100)),
    "forest-regression": (_served(20_000, classes=0), forest(100)),
    # Under a third of the rows are left to predict, but they are real.
    "flights": (TABLES["flights"], booster(100)),
}
PREDICTION = [
    Case(
        "prediction",
        name,
        time_predict,
        table,
        model,
        (CONVERTED, *BOOSTERS) if model.is_booster else FORESTS,
        Goal(2),
    )
    for name, (table, model) in PREDICTION_WORK.items()
]

_small = partial(Generated, 10_000, test_rows=10_000)
_one_row = partial(Case, "one-row", measure=time_one_row, model=booster(100, 8))
ONE_ROW = [
    *(
        _one_row(
            f"array-{task}",
            data=_small(classes=classes),
            peers=(CONVERTED, "xgboost"),
            goal=Goal(at_most=50e-6),
        )
        for task, classes in TASKS.items()
    ),
    _one_row("frame", data=_small(16, categories=4), peers=("xgboost",), goal=Goal(10)),
]

LEAN = Goal(1 / 1.5)
_memory = partial(Case, "memory", measure=host_memory, unit="bytes")
MEMORY = [
    case
    for size, rows, growth in (
        ("1M", 1_000_000, None),
        ("10M", 10_000_000, ("boosting-1M", 12)),
    )
    for table in [Generated(rows, test_rows=400)]
    for case in (
        _memory(
            f"boosting-{size}",
            data=table,
            model=booster(5, 8),
            peers=("xgboost", "lightgbm"),
            goal=replace(LEAN, growth=growth),
        ),
        _memory(
            f"forest-{size}", data=table, model=forest(2), peers=("onedal",), goal=LEAN
        ),
    )
]

STARTUP = [
    Case("startup", name, measure, peers=("sklearn",), goal=Goal(excess=seconds))
    for name, measure, seconds in (
        ("first-run", startup.first_run, 15),
        ("later", startup.later_run, 1),
        ("later-read-only", startup.later_run_read_only, 1),
    )
]

SERVING = [
    *(
        Case(
            "files",
            name,
            serving.file_size,
            TABLES[name],
            forest(100),
            ("sklearn",),
            Goal(3),
            unit="bytes",
        )
        for name in ("ames", "credit_data")
    ),
    *(
        Case(
            "frames",
            library,
            partial(serving.frame_overhead, library=library),
            Generated(1_000_000, 16, categories=4, test_rows=400),
            booster(100),
            goal=Goal(at_most=1.2),
            unit="times an array's fit",
        )
        for library in ("pandas", "polars")
    ),
]

CASES = [
    *BOOSTING,
    *FOREST,
    *UNTUNED,
    *CLASSICAL,
    *PREDICTION,
    *ONE_ROW,
    *SERVING,
    *explain.CASES,
    *MEMORY,
    *STARTUP,
]
