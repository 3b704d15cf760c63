"""Error against the number of trees."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpuforest.arrays import Array
from gpuforest.estimators.base import pinned
from gpuforest.estimators.boosted import Boosted
from gpuforest.estimators.ensemble import Ensemble
from gpuforest.plot.canvas import add_to_legend, as_targets, axes


def _staged_errors(model: Ensemble, X: Any, y: Any) -> Array:
    fitted = model._fitted
    truth, errors = as_targets(fitted, X, y), []
    for stage in model.staged_predict(X):
        guesses = as_targets(fitted, X, stage)
        errors.append(
            np.mean(guesses != truth if fitted.classes else (guesses - truth) ** 2)
        )
    return np.array(errors)


def _recorded(model: Ensemble) -> tuple[str | None, dict[str, Array]]:
    """Give the curves that the fit kept, and their measure unless it is the error."""
    kept, rounds = model._fitted.attributes, model._fitted.model.n_rounds
    if "oob_curve_" in kept:
        return None, {"out of bag": kept["oob_curve_"]}
    if not len(kept.get("train_score_", ())):
        raise ValueError(
            f"This {type(model).__name__} kept no error curve. Pass X and y, or fit a "
            "forest with oob_score=True or a booster with early_stopping=True."
        )
    measure, sign, other = "Loss", 1.0, ("out of bag", "oob_scores_")
    if "validation_score_" in kept:  # Newton boosting keeps scores, which rise.
        other = ("validation", "validation_score_")
        measure, sign = ("Loss", -1.0) if model.scoring == "loss" else ("Score", 1.0)
    return measure, {
        name: sign * kept[attribute][-rounds:]
        for name, attribute in [("training", "train_score_"), other]
        if len(kept.get(attribute, ()))
    }


def error_curve(
    model: Ensemble,
    X: Any = None,
    y: Any = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot an ensemble's error after each tree, or each round of boosting.

    With X and y, that is their mean squared error or misclassification rate. Without,
    it is what the fit kept: a forest's `oob_curve_`, or a booster's losses. To compare
    models, draw each on the same `ax` with its own `label`.
    """
    model, fitted = pinned(model)
    if not isinstance(model, Ensemble):
        raise TypeError(
            f"An error curve needs an ensemble, not a {type(model).__name__}."
        )
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither.")
    measure, curves = (
        _recorded(model) if X is None else (None, {"": _staged_errors(model, X, y)})
    )
    ax, rounds = axes(ax), fitted.model.n_rounds
    for name, errors in curves.items():
        if label is not None:
            name = label if len(curves) == 1 else f"{label}, {name}"
        counts = np.arange(rounds - len(errors), rounds) + 1
        (line,) = ax.plot(counts, errors, marker="o" if len(errors) == 1 else "")
        if name != "":
            add_to_legend(ax, line, name)
    error = "Misclassification rate" if fitted.classes else "Mean squared error"
    has_rounds = isinstance(model, Boosted) and fitted.model.trees_per_round > 1
    ax.set(xlabel="Rounds" if has_rounds else "Trees", ylabel=measure or error)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax
