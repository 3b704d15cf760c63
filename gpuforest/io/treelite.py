"""Export to Treelite, through its documented checkpoint format, version 4.

Treelite's model builder takes several Python calls for each node; this takes none.
"""

import json
import struct
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import Schema
from gpuforest.data.edges import Binning
from gpuforest.data.levels import NUMBER, Level, as_level, family_of, level_to_json
from gpuforest.data.source import describe
from gpuforest.estimators import AdaBoostClassifier
from gpuforest.estimators.base import Estimator, pinned
from gpuforest.estimators.offsets import HAS_OFFSET
from gpuforest.fitted import Fitted
from gpuforest.formulas.layout import CHILD, MISSING_BIN, SPLIT
from gpuforest.formulas.routing import (
    BIN_MASK,
    COLUMN_SHIFT,
    MISSING_LEFT,
)
from gpuforest.kernels.host import free_host_bytes
from gpuforest.tree.model import Model

# Treelite's enumerations.
_FLOAT64 = 3
_BINARY, _REGRESSION, _MULTICLASS = range(3)
_LESS, _AT_MOST = 2, 3

_LARGEST_CATEGORY = 2**24  # Runtimes that read float32 are exact up to here.
_BLOCK_CELLS = 1 << 22
_POSTPROCESSORS = {
    "identity": "identity",
    "sorted": "identity",
    "logits": "sigmoid",
    "log": "exponential",
    "logit": "sigmoid",
    "half_logit": "sigmoid",
    "softmax": "softmax",
}


def _are_categories(levels: tuple[Level, ...]) -> bool:
    """Tell whether Treelite can take the levels as they are."""
    return all(
        isinstance(level, int | float)
        and 0 <= level <= _LARGEST_CATEGORY
        and level % 1 == 0
        for level in levels
    )


def _categories(levels: tuple[Level, ...]) -> Array:
    """Give the number that stands for each level."""
    return np.array(
        levels if _are_categories(levels) else range(len(levels)), np.uint32
    )


def _in_own_units(schema: Schema, model: Model) -> Binning:
    """Give the model's edges with their features' offsets added back."""
    binning = model.binning
    columns = np.repeat(np.arange(binning.n_columns), np.diff(binning.starts))
    offsets = np.array(schema.offsets)[binning.sources[columns]]
    limits = binning.edges + offsets
    limits = np.where(
        limits - offsets > binning.edges, np.nextafter(limits, -np.inf), limits
    )
    with np.errstate(over="ignore", invalid="ignore"):
        is_lost = (offsets != 0.0) & (np.abs(np.spacing(limits)) > binning.all_gaps())
    features = binning.sources[columns[is_lost]]
    if len(features):
        raise ValueError(
            "Treelite reads float64, which cannot tell apart values in "
            f"{describe(schema.names, features[0])}. Subtract a constant from them, "
            "and fit again."
        )
    return replace(binning, edges=limits)


def _listed(values: Any, dtype: str) -> bytes:
    array = np.asarray(values, dtype)
    return struct.pack("<Q", array.size) + array.tobytes()


def _text(text: str) -> bytes:
    return _listed(np.frombuffer(text.encode(), np.uint8), "u1")


class _Writer:
    """Gives the parts of a checkpoint."""

    def __init__(self, fitted: Fitted, model: Model, is_mean: bool) -> None:
        self._fitted, self._model, self._is_mean = fitted, model, is_mean
        self._binning = _in_own_units(fitted.schema, model)
        # A leaf's values fill these cells of (targets, most classes).
        channels = len(model.baseline)
        counts = fitted.class_counts if fitted.n_outputs > 1 else (channels,)
        if fitted.link == "logits":
            counts = (1,) * channels
        self._counts = np.array(counts or (1,) * channels)
        self._cells = np.arange(self._counts.max()) < self._counts[:, None]
        # Ordered features too are listed by level, so that X needs no other coding.
        self._levels = {}
        for column, feature in enumerate(model.binning.sources.tolist()):
            if levels := fitted.schema.levels[feature]:
                bins = model.level_bins(column, len(levels))
                self._levels[column] = (bins, _categories(levels))
        self._has_levels = np.isin(range(model.binning.n_columns), list(self._levels))

    def _padded(self, values: Array) -> Array:
        padded = np.zeros((len(values), *self._cells.shape))
        padded[:, self._cells] = values
        return padded

    def _attributes(self) -> str:
        schema, classes = self._fitted.schema, self._fitted.classes
        levels = {
            feature: list(map(level_to_json, own))
            for feature, own in enumerate(schema.levels)
            if not _are_categories(own)
        }
        labels = classes and [
            [level_to_json(level) for level in map(as_level, own) if level is not None]
            for own in classes
        ]
        return json.dumps(
            {"features": schema.names, "levels": levels, "classes": labels}
        )

    def header(self) -> bytes:
        model, link = self._model, self._fitted.link
        trees, (targets, classes) = model.trees.n_trees, self._cells.shape
        task, postprocessor = _REGRESSION, _POSTPROCESSORS[link]
        if postprocessor == "sigmoid":
            task = _BINARY
        elif classes > 1:
            task = _MULTICLASS
            postprocessor = postprocessor.replace("identity", "identity_multiclass")
        # A tree adds to one target or class, or to all, which is -1.
        leaf_shape, class_ids = (targets, classes), np.full(trees, -(classes > 1))
        target_ids = np.full(trees, -(targets > 1))
        if model.trees_per_round > 1:
            leaf_shape, turns = (1, 1), np.arange(trees)
            target_ids, class_ids = turns % targets, turns % classes
        features = model.binning.n_features
        return b"".join(
            [
                struct.pack("<3i2BQ", 4, 0, 0, _FLOAT64, _FLOAT64, trees),
                struct.pack("<iB?i", features, task, self._is_mean, targets),
                _listed(self._counts, "<i4"),
                _listed(leaf_shape, "<i4"),
                _listed(target_ids, "<i4"),
                _listed(class_ids, "<i4"),
                _text(postprocessor),
                struct.pack("<2f", 2.0 if link == "half_logit" else 1.0, 1.0),
                _listed(self._padded(model.baseline[None, :]), "<f8"),
                _text(self._attributes()),
                struct.pack("<i", 0),
            ]
        )

    def _category_lists(self, columns: Array, is_listed: Array) -> tuple[Array, Array]:
        """Give the categories in some splits' marked bins, and each one's number."""
        lists = []
        for column, marks in zip(columns.tolist(), is_listed, strict=True):
            bins, categories = self._levels[column]
            lists.append(np.sort(categories[marks[bins]]))
        return np.concatenate([np.zeros(0, np.uint32), *lists]), np.array(
            list(map(len, lists))
        )

    def tree(self, number: int) -> bytes:
        trees = self._model.trees
        nodes = slice(*trees.offsets[number : number + 2])
        children, splits = trees.links[nodes, CHILD], trees.links[nodes, SPLIT]
        size, is_split = len(children), children > 0
        left = np.arange(size) + children
        columns, last_bins = splits >> COLUMN_SHIFT, splits & BIN_MASK
        by_category = is_split & self._has_levels[columns]
        by_number = is_split & ~by_category
        missing_left = is_split & (splits & MISSING_LEFT != 0)

        # List the side that missing values do not take, so unseen levels follow them.
        categories, list_sizes = np.zeros(0), np.zeros(size, np.int64)
        if by_category.any():
            is_left = self._model.left_bins(nodes.start + np.flatnonzero(by_category))
            missing_left[by_category] = is_left[:, MISSING_BIN]
            categories, list_sizes[by_category] = self._category_lists(
                columns[by_category], is_left != is_left[:, [MISSING_BIN]]
            )

        values = trees.values[nodes]
        scalars, vectors = np.where(is_split, 0.0, values[:, 0]), np.zeros(0)
        vector_sizes = np.zeros(size, np.int64)
        if values.shape[1] > 1:
            scalars, vectors = np.zeros(size), self._padded(values[~is_split])
            vector_sizes[~is_split] = self._cells.size

        mass = trees.weights[nodes] * trees.impurity[nodes]
        gains = np.where(is_split, mass - mass[left] - mass[left + is_split], 0.0)
        fields = [
            (is_split.astype(np.int8) + by_category, "i1"),
            (np.where(is_split, left, -1), "<i4"),
            (np.where(is_split, left + 1, -1), "<i4"),
            (np.where(is_split, self._model.binning.sources[columns], -1), "<i4"),
            (missing_left, "?"),
            (scalars, "<f8"),
            (
                np.where(
                    by_number, self._binning.upper_limits(columns, last_bins), 0.0
                ),
                "<f8",
            ),
            # With no bin on the left, even minus infinity goes right.
            (np.where(last_bins > 0, _AT_MOST, _LESS) * by_number, "i1"),
            (missing_left & by_category, "?"),
            (vectors, "<f8"),
            *_extents(vector_sizes),
            (categories, "<u4"),
            *_extents(list_sizes),
            (trees.counts[nodes], "<u8"),
            (np.ones(size), "?"),
            (trees.weights[nodes], "<f8"),
            (np.ones(size), "?"),
            (gains, "<f8"),
            (is_split, "?"),
        ]
        start = struct.pack("<i?", size, by_category.any())
        parts = (_listed(*field) for field in fields)
        return b"".join([start, *parts, struct.pack("<2i", 0, 0)])


def _extents(sizes: Array) -> list[tuple[Array, str]]:
    ends = np.cumsum(sizes)
    return [(ends - sizes, "<u8"), (ends, "<u8")]


def to_treelite(model: Estimator) -> Any:
    """Give a fitted estimator as a `treelite.Model`, which needs the `treelite` extra.

    It predicts a regressor's values or a classifier's probabilities, from a matrix of
    numbers. `treelite_input` makes that matrix from any X that the model takes.
    """
    import treelite

    model, fitted = pinned(model)
    form = model._additive_form()
    if form is None:
        reason = "a median of trees" if fitted.init is None else "trees and its init"
        raise ValueError(
            f"Treelite holds only sums of trees, and this {type(model).__name__} "
            f"predicts with {reason}."
        )
    for feature, levels in enumerate(fitted.schema.levels):
        if not _are_categories(levels) and set(map(family_of, levels)) == {NUMBER}:
            warnings.warn(
                f"Treelite's categories are whole numbers from 0 to "
                f"{_LARGEST_CATEGORY:,}, so the levels of "
                f"{describe(fitted.schema.names, feature)} are renumbered. Pass X "
                "through gpuforest.treelite_input.",
                stacklevel=2,
            )
    if fitted.link == "sorted" and fitted.n_outputs > 1:
        warnings.warn(
            "Treelite cannot sort a row's quantiles, so they may cross. Sort each row "
            "of its answer to get `predict`'s.",
            stacklevel=2,
        )
    if fitted.attributes.get(HAS_OFFSET):
        warnings.warn(
            "Treelite takes no offset, so it predicts as with offset=0.", stacklevel=2
        )
    summed, is_mean = form.model, form.divisor != 1.0
    if isinstance(model, AdaBoostClassifier):
        rivals = max(1, len(summed.baseline) - 1)
        values = summed.trees.values / (form.divisor * rivals)
        summed, is_mean = summed.with_values(values), False
    writer = _Writer(fitted, summed, is_mean)
    parts = [writer.header()]
    room = free_host_bytes() // 3  # The parts, the checkpoint and Treelite's copy.
    for number in range(summed.trees.n_trees):
        parts.append(writer.tree(number))
        room -= len(parts[-1])
        if room < len(parts[-1]) and number + 1 < summed.trees.n_trees:
            raise MemoryError(
                f"Only {number + 1:,} of {summed.trees.n_trees:,} trees fit in free "
                "memory in Treelite's form, which lists the levels of every split."
            )
    return treelite.Model.deserialize_bytes(b"".join(parts))


def treelite_input(model: Estimator, X: Any) -> Array:
    """Give X as the float64 NumPy matrix that the model's Treelite form reads.

    Times become seconds, and missing values and unseen levels NaN. Levels that are
    all small whole numbers stay as they are; others become their positions.
    """
    schema = pinned(model)[1].schema
    table = schema.read(X, type(model).__name__)
    matrix = np.empty((table.n_rows, schema.n_features))
    for start, block in table.blocks(_BLOCK_CELLS):
        matrix[start : start + block.shape[0]] = to_host(block)
    matrix += schema.offsets
    for column, levels in zip(matrix.T, schema.levels, strict=True):
        if levels:
            is_known = ~np.isnan(column)
            column[is_known] = _categories(levels)[column[is_known].astype(np.intp)]
    return matrix
