"""One tree of a model, in words."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from gpuforest.data.features import ORDERED
from gpuforest.estimators.base import Estimator, pinned
from gpuforest.estimators.boosted import Boosted
from gpuforest.estimators.tree_view import LEAF, TreeView
from gpuforest.formulas.layout import SPLIT
from gpuforest.formulas.routing import BIN_MASK, COLUMN_SHIFT
from gpuforest.io.wording import feature_names, level_text, number_text, value_text


def _is_count(value: Any) -> bool:
    return (
        isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
    )


class TreeWords:
    """What each node of one tree asks or answers, down to a depth."""

    def __init__(self, model: Estimator, index: int, max_depth: int | None) -> None:
        fitted = pinned(model)[1]
        count, turns = fitted.model.trees.n_trees, fitted.model.trees_per_round
        if not _is_count(index) or index >= count:
            raise ValueError(f"index must be from 0 to {count - 1}; got {index!r}.")
        if max_depth is not None and not _is_count(max_depth):
            raise ValueError(
                f"max_depth must be None or at least 0; got {max_depth!r}."
            )
        self._max_depth, self._schema = max_depth, fitted.schema
        self._model = fitted.model.section(index, index + 1)
        self._names = feature_names(fitted.schema)
        self._is_step = isinstance(model, Boosted)
        self.classes = None if self._is_step else fitted.classes
        self.view = TreeView(replace(fitted, model=self._model, classes=self.classes))
        self.first_children = np.minimum(
            self.view.children_left, self.view.children_right
        )
        self.title = "" if count == 1 else f"Tree {index} of {count}"
        if turns > 1 and fitted.n_outputs > 1:
            self.title = f"Tree {index} of {count}, for output {index % turns}"
        elif self._is_step and fitted.classes and self.view.n_outputs == 1:
            label = fitted.classes[0][index % turns if turns > 1 else 1]
            self.title = f"Tree {index} of {count}, for class {level_text(label)}"

    def walk(self) -> Iterator[tuple[int, int, bool]]:
        """Yield nodes depth first, with their depth and whether their children show."""
        waiting = [(0, 0)]
        while waiting:
            node, depth = waiting.pop()
            left = int(self.first_children[node])
            is_open = left != LEAF and depth != self._max_depth
            yield node, depth, is_open
            if is_open:
                waiting += [(left + 1, depth + 1), (left, depth + 1)]

    def name(self, node: int) -> str:
        return self._names[int(self.view.feature[node])]

    def fewer_levels(self, node: int) -> tuple[int, list[str]]:
        """Give the side of a categorical split that has fewer levels, and those."""
        left = self.view.left_levels(node)
        levels = self._schema.levels[self.view.feature[node]]
        if 2 * len(left) <= len(levels):
            return 0, list(map(level_text, left))
        taken = set(left)
        return 1, [level_text(level) for level in levels if level not in taken]

    def last_level(self, node: int) -> str | None:
        """Give the level after which a split cuts a feature's order, if it does."""
        feature = self.view.feature[node]
        if self._schema.kinds[feature] != ORDERED:
            return None
        left, levels = self.view.left_levels(node), self._schema.levels[feature]
        is_cut = 0 < len(left) < len(levels) and tuple(left) == levels[: len(left)]
        return level_text(left[-1]) if is_cut else None

    def tests(self, node: int) -> tuple[str, str]:
        """Give what holds for a split's feature on its left, and on its right."""
        split = int(self._model.trees.links[node, SPLIT])
        binning, column = self._model.binning, split >> COLUMN_SHIFT
        edges, last = binning.edges_of(column), split & BIN_MASK
        if (level := self.last_level(node)) is not None:
            left, right = f"<= {level}", f"> {level}"
        elif self.view.is_categorical[node]:
            side, levels = self.fewer_levels(node)
            inside = "in {" + ", ".join(levels) + "}"
            left, right = "not " * side + inside, "not " * (1 - side) + inside
        elif last == 0:
            return "is missing", "is present"
        elif last > len(edges):
            return "is present", "is missing"
        elif edges[last - 1] == sys.float_info.max:
            left, right = "< inf", "= inf"
        else:
            # Enough digits to tell this cut from its neighbours.
            edge, feature = float(edges[last - 1]), self.view.feature[node]
            place = binning.starts[[column]] + last - 1
            gap = min(max(1.0, abs(edge) * 1e-13), *binning.gaps_at(column, place))
            kind, offset = self._schema.kinds[feature], self._schema.offsets[feature]
            limit = value_text(kind, edge, offset, gap)
            left, right = f"<= {limit}", f"> {limit}"
        if self.view.missing_go_to_left[node]:
            return f"{left} or missing", right
        return left, f"{right} or missing"

    def rows(self, node: int) -> str:
        count = self.view.n_node_samples[node]
        return f"{count:,} row" + "s" * int(count != 1)

    def answer(self, node: int) -> str:
        """Give a node's likeliest class, its value, or a booster's step."""
        values = self.view.value[node]
        if self.classes is not None:
            return ", ".join(
                f"{level_text(labels[shares.argmax()])} ({shares.max():.0%})"
                for labels, shares in zip(self.classes, values, strict=True)
            )
        numbers = ", ".join(map(number_text, values[:, 0]))
        if not self._is_step:
            return numbers
        # A line search sets the leaves' steps alone.
        is_leaf = self.view.children_left[node] == LEAF
        return f"adds {numbers}" if is_leaf else ""


def export_text(model: Estimator, index: int = 0, *, max_depth: int | None = 10) -> str:
    """Give tree number `index` of any fitted estimator as indented text.

    Each node has a line. Below `max_depth`, which may be None, "..." stands for more.
    """
    words = TreeWords(model, index, max_depth)
    lines, conditions = [words.title] if words.title else [], {0: "all"}
    for node, depth, is_open in words.walk():
        left = int(words.first_children[node])
        facts = [words.rows(node)]
        if is_open:
            for child, test in enumerate(words.tests(node), left):
                conditions[child] = f"{words.name(node)} {test}"
        else:
            facts += [words.answer(node), "..." * (left != LEAF)]
        summary = ", ".join(filter(None, facts))
        lines.append(f"{'|   ' * depth}{conditions.pop(node)}: {summary}")
    return "\n".join(lines) + "\n"
