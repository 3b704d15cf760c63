"""Estimators, options and tables drawn at random, from a seed."""

import numpy as np

from tests.engine.cases import STOPPING, Case

_FAMILIES = ("DecisionTree", "RandomForest", "ExtraTrees", "Bagging", "AdaBoost")
_FAMILIES += ("GradientBoosting", "HistGradientBoosting", "HistGradientBoosting")
_LOSSES = {
    "GradientBoosting": ("squared_error", "absolute_error", "huber", "quantile"),
    "HistGradientBoosting": ("squared_error", "huber", "poisson", "gamma", "tweedie"),
}


class _Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return bool(self.random.random() < share)

    def some(self, share, **options):
        """Keep each option with this chance, and pick one of its values."""
        return {
            name: self.pick(*values)
            for name, values in options.items()
            if self.chance(share)
        }


def _table(dice, is_classifier, most_rows):
    # Sizes just off a power of two leave the last block nearly empty or nearly full.
    powers = [2**power for power in range(6, 17) if 2**power <= most_rows]
    rows = dice.pick(*powers) + dice.pick(-1, 0, 1, 37)
    widths = [width for width in (1, 2, 7, 9, 33, 70) if width * rows <= 8 * most_rows]
    return {
        "rows": rows,
        "features": dice.pick(*widths),
        "classes": dice.pick(2, 2, 3, 5) if is_classifier else 0,
        "positive": not is_classifier,
        "missing": dice.chance(0.5),
        "weighted": dice.chance(0.5),
        "levels": dice.pick((), (), (3,), (9, 300)),
        "dtype": dice.pick(np.float32, np.float64),
        "seed": int(dice.random.integers(2**31)),
    }


def _growth(dice, family, table):
    options = dice.some(
        0.35,
        max_depth=(1, 3, 7, 12),
        max_leaf_nodes=(2, 10, 31, 300),
        min_samples_leaf=(1, 2, 9, 40),
        max_features=(0.2, 0.6),
    )
    if family != "HistGradientBoosting":
        options |= dice.some(
            0.15,
            min_samples_split=(5, 50),
            min_weight_fraction_leaf=(0.001, 0.05),
            min_impurity_decrease=(1e-5, 1e-3),
            ccp_alpha=(1e-4, 1e-2),
        )
    is_single = table["classes"] <= 2 and "outputs" not in table
    if family != "GradientBoosting" and is_single and dice.chance(0.2):
        directions = dice.random.integers(-1, 2, table["features"]).tolist()
        options["monotonic_cst"] = directions + [0] * len(table["levels"])
    return options


def _cart(dice, family, table):
    if dice.chance(0.15):
        table["outputs"] = 2
    if table["classes"]:
        options = dice.some(0.3, criterion=("entropy",), class_weight=("balanced",))
    else:
        options = dice.some(0.4, criterion=("poisson", "absolute_error"))
    options |= _growth(dice, family, table)
    if family == "DecisionTree":
        return options | dice.some(0.2, splitter=("random",))
    bags = {"n_estimators": dice.pick(1, 2, 5), "bootstrap": dice.chance(0.7)}
    if bags["bootstrap"]:
        bags |= dice.some(0.4, max_samples=(40,), oob_score=(True,))
    return options | bags


def _boosting(dice, family, table):
    options = {"learning_rate": 0.4} | _growth(dice, family, table)
    options |= dice.some(0.25, subsample=(0.5,))
    if not table["classes"]:
        options["loss"] = dice.pick("squared_error", dice.pick(*_LOSSES[family]))
    stops = dice.chance(0.2)
    options |= STOPPING if stops else {}
    if family == "GradientBoosting":
        return options | {"n_estimators": 3}
    if "max_depth" in options and dice.chance(0.7):
        options["max_leaf_nodes"] = None
    return (
        options
        | {"max_iter": 3, "early_stopping": stops}
        | dice.some(
            0.2,
            l2_regularization=(0.5, 30.0),
            min_child_weight=(0.0, 2.0),
            interaction_cst=("no_interactions", "pairwise"),
        )
    )


def random_case(seed, most_rows):
    dice = _Dice(seed)
    family, task = dice.pick(*_FAMILIES), dice.pick("Classifier", "Regressor")
    table = _table(dice, task == "Classifier", most_rows)
    if family == "AdaBoost":
        options = {"n_estimators": 3, "learning_rate": dice.pick(0.3, 1.0)}
        if task == "Regressor":
            options["loss"] = dice.pick("linear", "square", "exponential")
    elif family == "Bagging":
        options = {"n_estimators": 3} | dice.some(
            0.4, max_features=(0.6,), bootstrap_features=(True,), oob_score=(True,)
        )
    else:
        options = (_boosting if "Boosting" in family else _cart)(dice, family, table)
    options |= dice.some(0.2, max_bins=(2, 16, 200))
    return Case(family + task, options | {"random_state": seed}, table)
