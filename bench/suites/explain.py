"""The targets for SHAP values, permutation importance, quantiles and intervals."""

import functools
import statistics
from dataclasses import replace

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_pinball_loss

from bench.cases import OURS, Case, Entries, Entry, Goal, Model, Options, one_by_one
from bench.contenders import create
from bench.data import TABLES, Generated, Real
from bench.suites.models import booster, forest
from bench.timing import Work, fitted, load, race, time_shap

COVERAGE = 0.9


def time_importance(case: Case, names: list[str], options: Options) -> Entries:
    """Both sides get the training rows, and permute each feature once."""
    X, y, *_ = load(case.data, options)

    def prepare(name: str) -> Work:
        model = fitted(case, name, options).fitted
        if not name.startswith(OURS):
            return lambda: permutation_importance(model, X, y, n_repeats=1)
        model.oob_permutation_importance(X, y)
        return lambda: model.oob_permutation_importance(X, y)

    return race(names, prepare, options)


def time_quantiles(
    levels: list[float], case: Case, names: list[str], options: Options
) -> Entries:
    split, answers = load(case.data, options), {}
    X, y = split.X_test[: case.rows], split.y_test[: case.rows]

    def prepare(name: str) -> Work:
        if name.startswith(OURS):
            storing = replace(case, model=case.model.having(store_leaf_targets=True))
            predict = fitted(storing, name, options).fitted.predict_quantiles
        elif "min_samples_leaf" in case.model.parameters:
            # By default it keeps one target of each leaf, which is another model.
            whole = replace(case, model=case.model.having(max_samples_leaf=None))
            predict = fitted(whole, name, options).fitted.predict
        else:
            predict = fitted(case, name, options).fitted.predict
        answers[name] = predict(X, levels)
        return lambda: predict(X, levels)

    def describe(name: str) -> Entry:
        pairs = zip(levels, answers[name].T, strict=True)
        losses = (mean_pinball_loss(y, found, alpha=level) for level, found in pairs)
        return {"error": statistics.fmean(losses)}

    return race(names, prepare, options, describe)


def measure_coverage(case: Case, names: list[str], options: Options) -> Entries:
    """Give the share of test targets inside their intervals, over several splits."""

    def share(name: str, seed: int) -> float:
        split = case.data.load(folder=options.folder, seed=seed)
        contender = create(name, case.model.having(random_state=seed), 0, options)
        contender.fit(split.X, split.y)
        low, high = contender.fitted.predict_interval(split.X_test, COVERAGE).T
        return float(np.mean((low <= split.y_test) & (split.y_test <= high)))

    def measure(name: str) -> Entry:
        shares = [share(name, seed) for seed in range(case.seeds)]
        return {"value": statistics.fmean(shares), "samples": shares}

    return one_by_one(names, measure)


_case = functools.partial(Case, "explain")
CLASSES, VALUES = Generated(20_000), Generated(20_000, classes=0)
QUANTILES = {
    "quantiles-3": ([0.05, 0.5, 0.95], forest(100)),
    "quantiles-19": ([level / 20 for level in range(1, 20)], forest(100)),
    "quantiles-3-leaves-of-10": ([0.05, 0.5, 0.95], forest(100, min_samples_leaf=10)),
}

CASES = [
    _case(
        "shap-depth8",
        time_shap,
        Generated(100_000),
        booster(100, depth=8),
        ("xgboost", "shap"),
        Goal(3),
        rows=500,
    ),
    *(
        case
        for task, data in (("classes", CLASSES), ("regression", VALUES))
        for case in (
            _case(
                f"shap-forest-{task}",
                time_shap,
                data,
                forest(30),
                ("shap",),
                Goal(3),
                rows=64,
            ),
            _case(
                f"importance-{task}",
                time_importance,
                data,
                forest(30),
                ("sklearn",),
                Goal(10),
            ),
        )
    ),
    *(
        _case(
            name,
            functools.partial(time_quantiles, levels),
            Generated(10_000, classes=0),
            model,
            ("quantile-forest",),
            Goal(3),
            rows=10_000,
        )
        for name, (levels, model) in QUANTILES.items()
    ),
]

_REGRESSIONS = [
    *(table for table in TABLES.values() if not table.is_classification),
    Real("wine_book", "quality", dropped=("taste", "split")),
]
COVERAGE_CASES = [
    Case(
        "coverage",
        str(table),
        measure_coverage,
        replace(table, rows=80_000, text="as is"),
        Model("RandomForest", {"oob_score": True}),
        goal=Goal(at_least=0.88, at_most=0.93),
        unit="share covered",
        seeds=5,
    )
    for table in _REGRESSIONS
]
