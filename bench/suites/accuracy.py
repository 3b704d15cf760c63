"""Test error within 1% of the peers', on real tables."""

from dataclasses import replace

from bench.accuracy import compare_errors
from bench.cases import Case, Goal, Model
from bench.data import TABLES, Real
from bench.verdicts import ERROR_TOLERANCE, ERROR_UNIT

MOST_ROWS = 80_000
# Five splits cannot show 1% where a test set has a few hundred errors. A single tree
# varies more than an ensemble, and gets eight times as many.
SPLITS = dict.fromkeys(
    ("concrete", "ames", "credit_data", "Caravan", "grants_other", "letter"), 20
) | {"wine_book": 100, "madrid_2017": 20, "barcelona_2018": 10, "adult": 10}
# Any other table is the same whether or not its text is coded.
WITH_TEXT = (
    *("ames", "diamonds", "flights", "credit_data", "grants_other", "complete"),
    *("InstEval", "madrid_2017", "california", "adult"),
)


def _model(family: str, table: Real) -> Model:
    if family == "tree":
        return Model("DecisionTree")
    if family == "forest":
        # A regressor tries every feature, so its trees are slower and more alike.
        trees = 100 if table.is_classification else 50
        return Model("RandomForest", {"n_estimators": trees})
    # Each library would hold out other rows.
    return Model("HistGradientBoosting", {"early_stopping": False})


def _case(family: str, name: str, text: str) -> Case:
    table = replace(TABLES[name], rows=MOST_ROWS, text=text)
    is_native = text == "as is"
    return Case(
        family if is_native else f"{family}-coded",
        name,
        compare_errors,
        table,
        _model(family, table),
        ("sklearn", "lightgbm") if is_native and family == "boosting" else ("sklearn",),
        Goal(ratio=1 / ERROR_TOLERANCE),
        unit=ERROR_UNIT,
        seeds=SPLITS.get(name, 5) * (8 if family == "tree" else 1),
        limit_seconds=3600,
    )


CASES = [
    *(
        _case(family, name, "as is")
        for family in ("forest", "boosting")
        for name in TABLES
    ),
    *(
        _case(family, name, "codes")
        for family in ("forest", "boosting")
        for name in WITH_TEXT
    ),
    *(_case("tree", name, "codes") for name in TABLES),
]
