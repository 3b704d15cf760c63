"""One tree, as boxes and branches."""

import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from gpuforest.arrays import Array
from gpuforest.estimators.tree_view import LEAF
from gpuforest.io.text import TreeWords
from gpuforest.plot.canvas import LITERAL, axes, short

_MOST_LEAVES = 128
_MOST_LEVELS = 3  # Listed on a branch.
_LETTERS = 20  # In a line of text, which fills a leaf's width at the usual font size.
_FONT_SIZE, _LEAF_INCHES, _LEVEL_INCHES = 9.0, 1.55, 1.5


def _wrapped(*texts: str) -> str:
    lines = (
        textwrap.fill(text, _LETTERS, max_lines=4, placeholder=" …") for text in texts
    )
    return "\n".join(filter(None, lines))


def _branch_texts(words: TreeWords, node: int) -> list[str]:
    if not words.view.is_categorical[node] or words.last_level(node):
        return list(map(_wrapped, words.tests(node)))
    side, levels = words.fewer_levels(node)
    lines = [short(level, _LETTERS) for level in levels[:_MOST_LEVELS]]
    if len(levels) > _MOST_LEVELS:
        lines[-1] = f"and {len(levels) - _MOST_LEVELS + 1:,} more"
    sides = [["other levels" if lines else "any level"]]
    sides.insert(side, lines)
    missing = sides[1 - int(words.view.missing_go_to_left[node])]
    missing.append("or missing" if missing else "missing")
    return ["\n".join(lines) for lines in sides]


def _colours(words: TreeWords, nodes: list[int]) -> dict[int, Array]:
    """Tint by the likeliest class and its share, or by the value."""
    values = words.view.value[nodes, 0]
    if words.classes is None:
        spread = np.ptp(values[:, 0]) or 1.0
        hues = np.tile(to_rgb("C0"), (len(nodes), 1))
        strengths = 0.1 + 0.9 * (values[:, 0] - values[:, 0].min()) / spread
    else:
        hues = matplotlib.colormaps["tab10"](values.argmax(axis=1) % 10)[:, :3]
        strengths = values.max(axis=1) ** 2
    tints = 1.0 - 0.55 * np.nan_to_num(strengths)[:, None] * (1.0 - hues)
    return dict(zip(nodes, tints.clip(0.0, 1.0), strict=True))


def tree(
    model: Any, index: int = 0, *, max_depth: int | None = 3, ax: Axes | None = None
) -> Axes:
    """Draw tree number `index` of any fitted estimator, down to `max_depth`.

    A box with a dashed edge has more nodes below it.
    """
    words = TreeWords(model, index, max_depth)
    nodes = list(words.walk())
    ends = [node for node, _, is_open in nodes if not is_open]
    if len(ends) > _MOST_LEAVES:
        raise ValueError(
            f"A picture holds {_MOST_LEAVES} leaves, and this one would have "
            f"{len(ends):,}. Lower max_depth, or use gpuforest.export_text."
        )
    children, levels = words.first_children, 1 + max(depth for _, depth, _ in nodes)
    across = {node: float(place) for place, node in enumerate(ends)}
    for node, _, is_open in reversed(nodes):
        if is_open:
            across[node] = (across[children[node]] + across[children[node] + 1]) / 2

    width, height = _LEAF_INCHES * len(ends), _LEVEL_INCHES * (levels - 0.3)
    scale = 1.0
    if ax is not None:
        room, dpi = ax.get_window_extent(), ax.figure.dpi
        scale = min(1.0, room.width / dpi / width, room.height / dpi / height)
    ax = axes(ax, max(width, 3.0) + 0.1, height + 0.4)
    style = {"ha": "center", "va": "center", "size": _FONT_SIZE * scale, **LITERAL}
    style |= {"color": "black", "in_layout": False}
    colours = _colours(
        words, [node for node, _, _ in nodes if words.answer(node)] or [0]
    )
    for node, depth, is_open in nodes:
        is_cut = not is_open and children[node] != LEAF
        name = short(words.name(node)) if is_open else ""
        answer = "" if is_open else words.answer(node)
        box = {
            "boxstyle": "round,pad=0.4",
            "facecolor": colours.get(node, "white"),
            "edgecolor": "0.3",
            "linestyle": "--" if is_cut else "-",
        }
        text = _wrapped(name, answer, words.rows(node))
        ax.text(across[node], depth, text, bbox=box, **style)
        if not is_open:
            continue
        plain = {"boxstyle": "square,pad=0.15", "facecolor": "white", "linewidth": 0}
        for child, test in enumerate(_branch_texts(words, node), children[node]):
            path = (
                [across[node], across[child], across[child]],
                [depth, depth, depth + 1],
            )
            ax.plot(*path, color="0.5", linewidth=scale)
            ax.text(across[child], depth + 0.5, test, bbox=plain, **style)
    ax.set(xlim=(-0.5, len(ends) - 0.5), ylim=(levels - 0.65, -0.35))
    ax.set_title(words.title, **LITERAL)
    ax.set_axis_off()
    return ax
