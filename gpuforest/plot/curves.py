"""Error against the number of trees."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import xlogy
from sklearn.base import is_classifier, is_regressor

from gpuforest.arrays import Array
from gpuforest.estimators.base import pinned
from gpuforest.estimators.boosted import Boosted
from gpuforest.estimators.ensemble import Ensemble, WithMembers
from gpuforest.estimators.training import Given
from gpuforest.plot.canvas import LITERAL, add_to_legend, as_targets, axes, short

_PER_ROW = {"offset", "qid", "side_data"}
_ERRORS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "wrong": ("Misclassification rate", np.not_equal),
    "squared_error": ("Mean squared error", lambda y, guess: (y - guess) ** 2),
    "absolute_error": ("Mean absolute error", lambda y, guess: np.abs(y - guess)),
    "poisson": (
        "Mean Poisson deviance",
        lambda y, guess: 2 * (xlogy(y, y) - xlogy(y, guess) - y + guess),
    ),
}


def _usual_error(model: Ensemble) -> str:
    return "wrong" if model._fitted.classes else "squared_error"


def _staged(model: Ensemble, given: Given, measure: str) -> tuple[str, Array]:
    """Give a measure's name, and its value on some rows after each stage."""
    fitted, (X, y, _, extras), error = model._fitted, given, _usual_error(model)
    if measure == "loss" and isinstance(model, Boosted):
        name, losses = model._staged_losses(given)
        if name == "squared_error":  # In full, as any other model's is.
            return _ERRORS[name][0], 2.0 * losses
        return "Log loss" if name == "log_loss" else f"Loss ({name})", losses
    if measure == "loss" and isinstance(model, WithMembers) and not fitted.classes:
        error = model._template().criterion
    (label, errors_of), truth = _ERRORS[error], as_targets(fitted, X, y)
    stages = (as_targets(fitted, X, own) for own in model.staged_predict(X, **extras))
    return label, np.array([np.mean(errors_of(truth, stage)) for stage in stages])


def _recorded(model: Ensemble) -> tuple[str, dict[str, Array]]:
    """Give the measure of the curves that the fit kept, and those curves."""
    kept = model._fitted.attributes
    if "oob_curve_" in kept:
        return _ERRORS[_usual_error(model)][0], {"out of bag": kept["oob_curve_"]}
    measure, sign, other = "Loss", 1.0, ("out of bag", "oob_scores_")
    if "validation_score_" in kept:  # Newton boosting keeps scores, which rise.
        other = ("validation", "validation_score_")
        measure, sign = ("Loss", -1.0) if model.scoring == "loss" else ("Score", 1.0)
    curves = {
        name: sign * kept[attribute]
        for name, attribute in [("training", "train_score_"), other]
        if len(kept.get(attribute, ()))
    }
    if not curves and isinstance(model, Boosted):
        scores = model.eval_scores_.items()
        measure, curves = "Loss", {n: own["loss"] for n, own in scores if "loss" in own}
    if not curves:
        raise ValueError(
            f"This {type(model).__name__} kept no error curve. Pass X and y, or fit a "
            "forest with oob_score=True or a booster with early_stopping=True."
        )
    return measure, curves


def error_curve(
    model: Ensemble,
    X: Any = None,
    y: Any = None,
    *,
    measure: str = "loss",
    label: str | None = None,
    ax: Axes | None = None,
    **extras: Any,
) -> Axes:
    """Plot an ensemble's loss after each tree, or each round of boosting.

    With X and y, that is a gradient booster's loss, the criterion of other regressors,
    and the misclassification rate of other classifiers. `measure="error"` is the mean
    squared error or the misclassification rate for all. `extras` are what else `fit`
    took for each row, such as `side_data`.

    Without X and y, it is what the fit kept: a forest's `oob_curve_`, or a booster's
    losses. To compare models, draw each on the same `ax` with its own `label`.
    """
    model, fitted = pinned(model)
    if not isinstance(model, Ensemble):
        raise TypeError(
            f"An error curve needs an ensemble, not a {type(model).__name__}."
        )
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither.")
    if measure not in ("loss", "error"):
        raise ValueError(f"measure must be 'loss' or 'error'; got {measure!r}.")
    if measure == "error" and not (is_classifier(model) or is_regressor(model)):
        raise ValueError("measure='error' needs a classifier or a regressor.")
    known = inspect.signature(model.fit).parameters.keys() & _PER_ROW
    if unknown := extras.keys() - known:
        raise TypeError(f"error_curve takes no {min(unknown)!r} for this model.")
    if X is None and (extras or measure == "error"):
        raise ValueError(f"{next(iter(extras), 'measure')} needs X and y.")
    rounds = fitted.model.n_rounds
    if X is None:
        title, curves = _recorded(model)
        rounds = model._last_round(fitted) if isinstance(model, Boosted) else rounds
    else:
        title, errors = _staged(model, Given(X, y, None, extras), measure)
        curves = {"": errors}
    ax = axes(ax)
    for name, errors in curves.items():
        if label is not None:
            name = label if len(curves) == 1 else f"{label}, {name}"
        errors = errors[-rounds:]
        counts = np.arange(rounds - len(errors), rounds) + 1
        (line,) = ax.plot(counts, errors, marker="o" if len(errors) == 1 else "")
        if name != "":
            add_to_legend(ax, line, name)
    has_rounds = isinstance(model, Boosted) and fitted.model.trees_per_round > 1
    ax.set_xlabel("Rounds" if has_rounds else "Trees")
    ax.set_ylabel(short(title), **LITERAL)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax
