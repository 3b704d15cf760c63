"""One fitted tree as scikit-learn's parallel arrays."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from gpuforest.arrays import Array
from gpuforest.fitted import Fitted
from gpuforest.formulas.layout import CHILD, MISSING_BIN, SPLIT
from gpuforest.formulas.routing import (
    BIN_MASK,
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    MISSING_LEFT,
)
from gpuforest.kernels.choice import choose_kernels
from gpuforest.tree.trees import Trees

LEAF, UNDEFINED = -1, -2  # scikit-learn's marks for a leaf's children and split.


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _parents(trees: Trees) -> Array:
    """Give each node's parent in the store, and -1 for a root."""
    children = trees.links[:, CHILD]
    splits, parents = np.flatnonzero(children), np.full(len(children), -1)
    for side in (0, 1):
        parents[splits + children[splits] + side] = splits
    return parents


def visited_nodes(trees: Trees, leaves: Array) -> Any:
    """Mark the nodes above (rows, trees) leaves, in a (rows, nodes) sparse matrix.

    Its class follows scikit-learn's `sparse_interface` setting.
    """
    parents = _parents(trees)
    nodes = (leaves + trees.offsets[:-1]).ravel()
    rows = np.repeat(np.arange(len(leaves)), trees.n_trees)
    cells = []
    while len(nodes):
        cells.append((rows, nodes))
        nodes = parents[nodes]
        rows, nodes = rows[nodes >= 0], nodes[nodes >= 0]
    rows, nodes = map(np.concatenate, zip(*cells, strict=True))
    marks = (np.ones(len(rows), np.int64), (rows, nodes))
    is_array = sklearn.get_config()["sparse_interface"] == "sparray"
    sparse = scipy.sparse.csr_array if is_array else scipy.sparse.csr_matrix
    return sparse(marks, shape=(len(leaves), len(parents)))


class TreeView:
    """Read-only arrays with an entry for each node. The root is node 0.

    A row goes left if its `feature` is at most the `threshold`; if it is missing, where
    `missing_go_to_left` says. A threshold of inf parts missing values from all others.
    Where `is_categorical`, for an ordered feature too, the threshold is NaN and
    `left_levels` decides.
    Times are in seconds, and datetimes since 1970.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        model, schema = fitted.model, fitted.schema
        trees, features = model.trees, model.split_features()
        is_split, splits = features >= 0, trees.links[:, SPLIT]
        left = np.arange(len(splits)) + trees.links[:, CHILD]
        has_levels = np.array([bool(levels) for levels in schema.levels])
        by_category, last_bins = is_split & has_levels[features], splits & BIN_MASK
        # No threshold sends -inf right, so where only gaps go left, the sides swap.
        is_swapped = is_split & ~by_category & (last_bins == 0)

        self.node_count, self.n_leaves = len(splits), int(np.sum(~is_split))
        self.n_features, self.n_outputs = schema.n_features, fitted.n_outputs
        self.n_classes = _read_only(
            np.array(fitted.class_counts or (1,) * self.n_outputs)
        )
        self.max_n_classes = int(self.n_classes.max())
        self.children_left = _read_only(np.where(is_split, left + is_swapped, LEAF))
        self.children_right = _read_only(np.where(is_split, left + ~is_swapped, LEAF))
        self.feature = _read_only(
            np.where(is_split, features, UNDEFINED).astype(np.intp)
        )
        self.is_categorical = _read_only(by_category)
        self.impurity = _read_only(trees.impurity)
        self.n_node_samples = _read_only(trees.counts.astype(np.intp))
        self.weighted_n_node_samples = _read_only(trees.weights)

        edges = model.binning.upper_limits(splits >> COLUMN_SHIFT, last_bins)
        edges = np.where(
            last_bins > 0, edges + np.array(schema.offsets)[features], np.inf
        )
        edges[by_category] = np.nan
        self.threshold = _read_only(np.where(is_split, edges, UNDEFINED))

        missing_left = is_split & ~is_swapped & (splits & MISSING_LEFT != 0)
        by_set = np.flatnonzero(splits & CATEGORY_SPLIT)
        missing_left[by_set] = model.left_bins(by_set)[:, MISSING_BIN]
        self.missing_go_to_left = _read_only(missing_left.astype(np.uint8))

    def left_levels(self, node: int) -> list[Any]:
        """Give the levels that a categorical split sends left."""
        if not self.is_categorical[node]:
            raise ValueError(f"Node {node} does not split on a categorical feature.")
        model = self._fitted.model
        levels = self._fitted.schema.levels[self.feature[node]]
        column = model.trees.links[node, SPLIT] >> COLUMN_SHIFT
        bins = model.level_bins(column, len(levels))
        is_left = model.left_bins(np.array([node]))[0, bins]
        return [levels[code] for code in np.flatnonzero(is_left)]

    @cached_property
    def value(self) -> Array:
        """(nodes, outputs, classes) class shares, or (nodes, outputs, 1) values."""
        value = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        is_class = np.arange(self.max_n_classes) < self.n_classes[:, None]
        value[:, is_class] = self._fitted.model.trees.values
        return _read_only(value)

    def apply(self, X: Any) -> Array:
        """Give each row's leaf."""
        table = self._fitted.schema.read(X, "the tree")
        kernels = choose_kernels("cpu", "native", None, table.origin)
        with kernels.activate():
            return self._fitted.model.leaves(kernels, table)[0].astype(np.intp)

    def decision_path(self, X: Any) -> Any:
        """Mark the nodes that each row visits, in a (rows, nodes) sparse matrix."""
        return visited_nodes(self._fitted.model.trees, self.apply(X)[:, None])

    def compute_feature_importances(self, normalize: bool = True) -> Array:
        """Give the impurity that each feature removes, or its share of all removed."""
        decreases = self._fitted.model.feature_gains()
        total = decreases.sum() if normalize else self.weighted_n_node_samples[0]
        return decreases / (total or 1.0)

    def compute_node_depths(self) -> Array:
        """Give each node's depth, where the root's is 1."""
        depths, level, depth = np.empty(self.node_count, np.int64), np.array([0]), 1
        while len(level):
            depths[level] = depth
            below = np.append(self.children_left[level], self.children_right[level])
            level, depth = below[below != LEAF], depth + 1
        return depths

    @cached_property
    def max_depth(self) -> int:
        return int(self.compute_node_depths().max()) - 1
