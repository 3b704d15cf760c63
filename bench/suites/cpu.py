"""The CPU targets. Large tables get fewer trees, to keep the slowest peer bearable."""

from dataclasses import replace
from functools import partial

from bench import serving, startup
from bench.cases import Case, Goal, Model
from bench.data import LONG_TABLES, TABLES, UNSEEN_TABLES, Generated, Real
from bench.memory import host_memory
from bench.sparse_data import OneLabel, Reviews
from bench.suites import explain, prediction
from bench.suites.models import BOOSTERS, FORESTS, booster, forest
from bench.timing import time_fit, time_one_row

QUANTISED = "lightgbm-quantised"
SPARSE = {"reviews": Reviews(), "bibtex": OneLabel()}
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
    "adult": (_with_categories("adult"), 100),
    "barcelona": (TABLES["barcelona_2018"], 100),
    **{name: (table, 30) for name, table in LONG_TABLES.items()},
    **{name: (table, 50) for name, table in SPARSE.items()},
}
BOOSTING = [
    Case(
        "boosting",
        f"{growth}-{name}",
        time_fit,
        table,
        booster(rounds, depth),
        BOOSTERS[:2] if name in SPARSE else BOOSTERS,  # scikit-learn's takes no sparse.
        Goal(2.5 if name in LONG_TABLES else 2, ahead_of=QUANTISED, mean_ratio=3),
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
    "adult": (TABLES["adult"], forest(100)),
    "california": (TABLES["california"], forest(50, max_features=1.0)),
    "grants": (TABLES["grants_other"], forest(100)),
}
_forest = partial(Case, "forest", peers=FORESTS, goal=Goal(2, mean_ratio=3))
FOREST = [
    *(_forest(name, time_fit, *work) for name, work in FOREST_WORK.items()),
    *(
        _forest(f"{name}-oob", time_fit, table, model.having(oob_score=True))
        for name, (table, model) in FOREST_WORK.items()
        if name.startswith("10k")
    ),
    *(
        _forest(name, time_fit, table, forest(100), peers=("sklearn",))
        for name, table in SPARSE.items()
    ),
    *(_forest(name, time_fit, *work) for name, work in REAL_FOREST_WORK.items()),
]

UNTUNED = [
    Case("untuned", f"{kind}-{name}", time_fit, table, model, peers, Goal(2))
    for name, table in UNSEEN_TABLES.items()
    for kind, model, peers in (
        ("boosting", booster(100), BOOSTERS),
        ("forest", forest(50), FORESTS),
    )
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
        Goal(4 if name == "extra-trees" else ratio),
    )
    for name, (model, classes, many, few) in CLASSICAL_MODELS.items()
    for size, rows, trees, ratio in (("2k", 2_000, many, 3), ("200k", 200_000, few, 20))
]

_small = partial(Generated, 10_000, test_rows=10_000)
_one_row = partial(Case, "one-row", measure=time_one_row, model=booster(100, 8))
ONE_ROW = [
    *(
        _one_row(
            f"array-{task}",
            data=_small(classes=classes),
            peers=(prediction.CONVERTED, "xgboost"),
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
MEMORY += [
    _memory(
        f"boosting-{name}",
        data=table,
        model=booster(20),
        peers=("lightgbm",),
        goal=LEAN,
    )
    for name, table in (SPARSE | {"grants": TABLES["grants_other"]}).items()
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
    *prediction.CASES,
    *ONE_ROW,
    *SERVING,
    *explain.CASES,
    *MEMORY,
    *STARTUP,
]
