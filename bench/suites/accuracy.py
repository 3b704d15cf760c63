"""Test error and log loss within 1% of the peers', on real tables."""

from dataclasses import replace

from bench.accuracy import LOG_LOSS, compare_errors
from bench.cases import Case, Goal, Model
from bench.data import FINE_TABLES, TABLES, UNTUNED_TABLES, Real
from bench.verdicts import ERROR_TOLERANCE, ERROR_UNIT

# The same for every table and model, and set by the time that the suite may take, not
# by a result: adding splits until a miss goes away would bias the figures.
SPLITS, MOST_ROWS = 5, 20_000
# Any other table is the same whether or not its text is coded.
WITH_TEXT = (
    *("ames", "diamonds", "flights", "credit_data", "grants_other", "complete"),
    *("InstEval", "madrid_2017", "california", "adult"),
    *("mlc_churn", "lending_club"),
)


def _model(family: str, table: Real) -> Model:
    if family == "tree":
        return Model("DecisionTree")
    if family == "friedman":
        return Model("GradientBoosting")
    if family == "forest":
        # A regressor tries every feature, so its trees are slower and more alike.
        trees = 100 if table.is_classification else 50
        return Model("RandomForest", {"n_estimators": trees})
    # Each library would hold out other rows.
    return Model("HistGradientBoosting", {"early_stopping": False})


def _case(family: str, table: Real, text: str, prefix: str = "") -> Case:
    table, is_native = replace(table, rows=MOST_ROWS, text=text), text == "as is"
    # A full tree's probabilities are 0 and 1, so its log loss repeats its error.
    has_log_loss = table.is_classification and family != "tree"
    return Case(
        prefix + (family if is_native else f"{family}-coded"),
        str(table),
        compare_errors,
        table,
        _model(family, table),
        ("sklearn", "lightgbm") if is_native and family == "boosting" else ("sklearn",),
        Goal(ratio=1 / ERROR_TOLERANCE),
        unit=LOG_LOSS if has_log_loss else ERROR_UNIT,
        seeds=SPLITS,
        limit_seconds=3600,
    )


_ENSEMBLES = ("forest", "boosting")
CASES = [
    *(_case(kind, table, "as is") for kind in _ENSEMBLES for table in TABLES.values()),
    *(_case(kind, TABLES[name], "codes") for kind in _ENSEMBLES for name in WITH_TEXT),
    *(_case("tree", table, "codes") for table in TABLES.values()),
    *(
        _case(kind, table, "codes", "fine-")
        for kind in ("tree", "forest", "friedman")
        for table in FINE_TABLES.values()
    ),
    *(
        _case(kind, table, "as is", "untuned-")
        for kind in _ENSEMBLES
        for table in UNTUNED_TABLES.values()
    ),
]
