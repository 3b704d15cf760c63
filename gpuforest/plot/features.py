"""What each feature matters: importances and SHAP values."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from scipy.stats import rankdata

from gpuforest.arrays import Array, to_host
from gpuforest.data import Schema
from gpuforest.data.levels import as_level
from gpuforest.data.libraries import on_host
from gpuforest.estimators.base import pinned
from gpuforest.fitted import Fitted
from gpuforest.io.wording import feature_names, level_text, number_text, value_text
from gpuforest.plot.canvas import (
    LITERAL,
    axes,
    check_top,
    chosen_output,
    class_places,
    dots,
    name_rows,
    short,
)

_BLOCK_CELLS = 1 << 22
_SWARM_STRIPS = 80


def _largest(sizes: Array, top: int) -> Array:
    return np.argsort(-sizes, kind="stable")[:top]


def _row_axes(ax: Axes | None, rows: int) -> Axes:
    return axes(ax, 7.0, min(1.2 + 0.3 * rows, 60.0))


def importances(
    source: Any,
    *,
    names: Sequence[Any] | None = None,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """Plot the `top` features, as bars.

    `source` is a fitted model, for its impurity importances, or the result of its
    `oob_permutation_importance` or of scikit-learn's `permutation_importance`, which
    needs `names`. Whiskers are one standard deviation over the trees or the repeats.
    """
    check_top(top)
    if isinstance(source, Mapping) and "importances_mean" in source:
        sizes, spreads = (
            on_host(source[f"importances_{part}"]) for part in ("mean", "std")
        )
        own = source.get("names", [f"x{index}" for index in range(len(sizes))])
        measure = "Permutation importance"
    else:
        source, fitted = pinned(source)
        own, spreads = feature_names(fitted.schema), None
        sizes, measure = source.feature_importances_, "Share of the impurity removed"
    names = list(own if names is None else names)
    if len(names) != len(sizes):
        raise ValueError(f"There are {len(names)} names for {len(sizes)} importances.")
    shown = _largest(sizes, top)
    ax = _row_axes(ax, len(shown))
    whiskers = None if spreads is None else spreads[shown]
    ax.barh(range(len(shown)), sizes[shown], xerr=whiskers, ecolor="0.35")
    name_rows(ax, [short(names[feature]) for feature in shown])
    ax.set_xlabel(measure)
    return ax


def _channel(fitted: Fitted, label: Any, output: int | None) -> tuple[int, str]:
    """Give the place of a class or an output among the SHAP values, and its name."""
    output = chosen_output(output, fitted.n_outputs)
    if fitted.classes is None:
        if label is not None:
            raise ValueError("label chooses a class, and a regressor has none.")
        return output, f" for output {output}" * (fitted.n_outputs > 1)
    classes = fitted.classes[output]
    place = class_places(classes).get(as_level(label))
    if label is None and len(classes) <= 2:
        place = len(classes) - 1
    if place is None:
        known = ", ".join(map(level_text, classes[:20])) + ", ..." * (len(classes) > 20)
        raise ValueError(f"label must be one of the classes {known}; got {label!r}.")
    name = f" for class {short(level_text(classes[place]))}"
    return sum(fitted.class_counts[:output]) + place, name


def _cells(schema: Schema, X: Any, features: Array) -> Array:
    """Give some features of X as the model encodes them: (rows, features)."""
    blocks = schema.read(X, "The model").blocks(_BLOCK_CELLS)
    return np.concatenate([to_host(block)[:, features] for _, block in blocks])


def _cell_text(schema: Schema, feature: int, cell: float) -> str:
    if np.isnan(cell):
        return "missing"
    if schema.levels[feature]:
        return level_text(schema.levels[feature][int(cell)])
    return value_text(schema.kinds[feature], cell, schema.offsets[feature], 100.0)


def _swarm(values: Array) -> Array:
    """Spread marks that would overlap to either side, by less than half a row."""
    strips = np.digitize(values, np.linspace(values.min(), values.max(), _SWARM_STRIPS))
    places = rankdata(strips, "ordinal") - rankdata(strips, "min")
    steps = (places + 1) // 2 * np.where(places % 2, 1, -1)
    return 0.38 * steps / max(steps.max(), 4)


def _draw_swarms(ax: Axes, values: Array, cells: Array, is_ordered: Array) -> None:
    colours = matplotlib.colormaps["coolwarm"].with_extremes(bad="0.25")
    style = dots(len(values))
    style.update(alpha=0.9, vmin=0.0, vmax=1.0)
    for row, (own, column) in enumerate(zip(values.T, cells.T, strict=True)):
        shades = np.full(len(own), np.nan)
        if is_ordered[row] and (is_known := ~np.isnan(column)).any():
            shades[is_known] = (rankdata(column[is_known]) - 0.5) / is_known.sum()
        marks = ax.scatter(
            own, row + _swarm(own), c=shades, cmap=colours, plotnonfinite=True, **style
        )
    bar = ax.figure.colorbar(marks, ax=ax, aspect=40)
    bar.set_ticks([0.0, 1.0], labels=["low", "high"])
    bar.set_label("Feature's rank\n(dark: missing or a category)", labelpad=-14)


def shap_values(
    model: Any,
    X: Any,
    *,
    label: Any = None,
    output: int | None = None,
    top: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Plot the `top` features' SHAP values: a mark for each row, or one row's bars.

    `label` chooses the class, by default the second of two. `output` chooses among
    several outputs.
    """
    check_top(top)
    model, fitted = pinned(model)
    schema, (channel, subject) = fitted.schema, _channel(fitted, label, output)
    values, expected = on_host(model.shap_values(X)), model.expected_value_
    if fitted.link == "logits":  # Each label has just its second class's scores.
        own, channel = divmod(channel, 2)
        values, expected = values[:, :, own], expected[own]
    if values.ndim == 3:
        values, expected = values[:, :, channel], expected[channel]
    elif set(fitted.class_counts) == {2} and channel == 0:
        values, expected = -values, -expected  # They are the second class's scores.
    shown = _largest(np.abs(values).mean(axis=0), top)
    cells, every_name = _cells(schema, X, shown), feature_names(schema)
    names = [short(every_name[feature]) for feature in shown]
    ax = _row_axes(ax, len(shown) + 1)
    if len(values) > 1:
        _draw_swarms(ax, values[:, shown], cells, schema.level_counts[shown] == 0)
    else:
        bars = values[0, shown].tolist()
        for row, feature in enumerate(shown):
            names[row] += f" = {short(_cell_text(schema, feature, cells[0, row]), 24)}"
        if others := schema.n_features - len(shown):
            names.append(f"{others:,} more")
            bars.append(np.delete(values[0], shown).sum())
        ax.barh(
            range(len(bars)), bars, color=["C3" if bar > 0 else "C0" for bar in bars]
        )
        start, end = number_text(expected), number_text(expected + values.sum())
        ax.set_title(f"From the expected {start} to {end}")
    ax.axvline(0.0, color="0.6", linewidth=0.8, zorder=0)
    name_rows(ax, names)
    ax.set_xlabel(f"SHAP value{subject}", **LITERAL)
    return ax
