"""What the plots share: axes, and users' text shown as it is."""

from numbers import Integral
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gpuforest.arrays import Array, to_host
from gpuforest.data import count_rows
from gpuforest.data.levels import as_level
from gpuforest.estimators.training import read_y
from gpuforest.fitted import Fitted
from gpuforest.io.wording import printable

# Otherwise dollar signs and backslashes would be read as formulas.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MANY_MARKS = 5000  # More are drawn as an image, to keep vector files small.


def axes(ax: Axes | None, width: float = 6.4, height: float = 4.4) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(text: Any, longest: int = 40) -> str:
    """Give one line. A long one loses its middle, since names differ at either end."""
    line, half = printable(text), longest // 2
    return line if len(line) <= longest else f"{line[:half]}…{line[1 - half :]}"


def name_rows(ax: Axes, labels: list[str]) -> None:
    """Label positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(labels)), labels, **LITERAL)
    ax.set_ylim(len(labels) - 0.4, -0.6)


def add_to_legend(ax: Axes, handle: Artist, label: Any) -> None:
    entries: list[Any] = []
    if (earlier := ax.get_legend()) is not None:
        texts = [text.get_text() for text in earlier.get_texts()]
        entries += zip(earlier.legend_handles, texts, strict=True)
    handles, labels = zip(*entries, (handle, short(label)), strict=True)
    # Set afterwards, since a legend may drop a label that begins with an underscore.
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False)
    for text, own in zip(legend.get_texts(), labels, strict=True):
        text.set(text=own, **LITERAL)


def dots(count: int) -> dict[str, Any]:
    """Give a scatter style that stays readable for this many marks."""
    return {
        "s": float(np.clip(6000 / count, 4, 20)),
        "alpha": float(np.clip(30 / np.sqrt(count), 0.15, 0.8)),
        "linewidths": 0,
        "rasterized": count > _MANY_MARKS,
    }


def check_top(top: int) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a positive integer; got {top!r}.")


def chosen_output(output: int | None, count: int) -> int:
    if output is None and count == 1:
        return 0
    if not isinstance(output, Integral) or not 0 <= output < count:
        raise ValueError(
            f"output must choose one of the model's {count} outputs, from 0 to "
            f"{count - 1}; got {output!r}."
        )
    return int(output)


def as_targets(fitted: Fitted, X: Any, y: Any) -> Array:
    """Give y on the host, as (rows, outputs) numbers or positions in the classes.

    A label that the model never saw has the position just after its classes.
    """
    is_classifier = fitted.classes is not None
    classes, targets = read_y(y, count_rows(X), "The plot", is_classifier, True, None)
    targets = to_host(targets)
    if fitted.link == "sorted" and targets.shape[1] == 1:  # Quantiles of one target.
        targets = np.repeat(targets, fitted.n_outputs, axis=1)
    if targets.shape[1] != fitted.n_outputs:
        raise ValueError(
            f"y has {targets.shape[1]} outputs, and had {fitted.n_outputs}."
        )
    if classes is None:
        return targets
    columns = []
    for own, known, codes in zip(classes, fitted.classes or (), targets.T, strict=True):
        places = class_places(known)
        found = [places.get(as_level(label), len(known)) for label in own]
        columns.append(np.array(found)[codes])
    return np.stack(columns, axis=1)


def class_places(classes: Array) -> dict[Any, int]:
    return {as_level(label): place for place, label in enumerate(classes)}
