"""Predictions and their intervals, beside what was observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gpuforest.arrays import Array
from gpuforest.data.libraries import on_host
from gpuforest.estimators.base import pinned
from gpuforest.estimators.tasks import Regressor
from gpuforest.plot.canvas import (
    LITERAL,
    add_to_legend,
    as_targets,
    axes,
    chosen_output,
    dots,
    name_rows,
    short,
)

_MOST_CLASSES = 200
_MOST_NUMBERED = 15  # With more classes, the cells are too small for their counts.


def _draw_pairs(ax: Axes, truth: Array, guesses: Array) -> None:
    ax.scatter(truth, guesses, **dots(len(truth)))
    ends = [min(truth.min(), guesses.min()), max(truth.max(), guesses.max())]
    ax.plot(ends, ends, color="0.3", linewidth=1)
    ax.set(xlabel="Observed", ylabel="Predicted", aspect="equal")
    ax.locator_params(nbins=5)
    if len(truth) > 1:
        ax.set_title(f"R² = {Regressor._metric(truth, guesses):.3f}")


def _draw_confusions(ax: Axes, classes: Array, truth: Array, guesses: Array) -> None:
    names, size = list(map(short, classes)), len(classes)
    rows = [*names, "(other)"] if truth.max() == size else names
    cells = np.bincount(truth * size + guesses, minlength=len(rows) * size)
    counts = cells.reshape(len(rows), size)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = ax.imshow(shares, cmap="Blues", vmin=0.0, vmax=1.0)
    if size <= _MOST_NUMBERED:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    else:
        ax.figure.colorbar(
            image, ax=ax, shrink=0.7, label="Share of the observed class"
        )
    name_rows(ax, rows)
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    is_long = size * max(map(len, names)) > 50
    ax.set_xticks(range(size), names, **(slant if is_long else {}), **LITERAL)
    ax.set(xlabel="Predicted", ylabel="Observed", ylim=(len(rows) - 0.5, -0.5))
    ax.set_title(f"Accuracy = {np.mean(truth == guesses):.3f}")


def predictions(
    model: Any, X: Any, y: Any, *, output: int | None = None, ax: Axes | None = None
) -> Axes:
    """Plot predicted against observed: marks for values, and counts for classes.

    `output` chooses among several outputs.
    """
    model, fitted = pinned(model)
    output = chosen_output(output, fitted.n_outputs)
    size = fitted.class_counts[output] if fitted.classes else 0
    if size > _MOST_CLASSES:
        raise ValueError(
            f"The plot holds {_MOST_CLASSES} classes, and there are {size:,}."
        )
    truth, guesses = (
        as_targets(fitted, X, own)[:, output] for own in (y, model.predict(X))
    )
    side = max(5.0, 2.0 + 0.2 * size)
    ax = axes(ax, side + 0.6, side)
    if fitted.classes is None:
        _draw_pairs(ax, truth, guesses)
    else:
        _draw_confusions(ax, fitted.classes[output], truth, guesses)
    return ax


def intervals(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    coverage: float = 0.9,
    output: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each row's prediction interval, in order of prediction.

    With y, also mark the observed values, and give the share that the intervals hold.
    `output` chooses among several outputs.
    """
    model, fitted = pinned(model)
    if not hasattr(model, "predict_interval"):
        raise TypeError(
            f"Intervals need a forest regressor, not a {type(model).__name__}."
        )
    output = chosen_output(output, fitted.n_outputs)
    truth = None if y is None else as_targets(fitted, X, y)[:, output]
    bounds = on_host(model.predict_interval(X, coverage))
    guesses = as_targets(fitted, X, model.predict(X))[:, output]
    order, places = np.argsort(guesses, kind="stable"), np.arange(1, len(guesses) + 1)
    lower, upper = bounds.reshape(len(guesses), -1, 2)[order, output].T
    ax, style = axes(ax, 7.5), dots(len(order))
    band = ax.stairs(
        upper,
        np.arange(len(order) + 1) + 0.5,
        baseline=lower,
        fill=True,
        color="C0",
        alpha=0.3,
        rasterized=style["rasterized"],
    )
    band.sticky_edges.y.clear()
    add_to_legend(ax, band, f"{100 * coverage:g}% interval")
    (line,) = ax.plot(
        places, guesses[order], "C0", marker="o" if len(order) == 1 else ""
    )
    add_to_legend(ax, line, "predicted")
    if truth is not None:
        truth = truth[order]
        is_held = (lower <= truth) & (truth <= upper)
        for rows, colour, name in [
            (is_held, "0.2", "inside"),
            (~is_held, "C3", "outside"),
        ]:
            marks = ax.scatter(places[rows], truth[rows], color=colour, **style)
            add_to_legend(ax, marks, f"observed {name} ({rows.mean():.1%})")
    ax.set(xlabel="Rows, in order of prediction", ylabel="Target")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    return ax
