"""From a fit's rules to the tables of numbers that the kernels read."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning
from gpuforest.data.zoom import ORDINARY, Zoom
from gpuforest.formulas import layout, random
from gpuforest.formulas.elementary import LOG_TWO, TINY
from gpuforest.kernels.workspace import Search
from gpuforest.tree import nodes
from gpuforest.tree.rules import Rules
from gpuforest.tree.zooming import FEATURE_WORDS

_CRITERIA = {
    "squared_error": layout.SQUARED,
    "absolute_error": layout.SQUARED,  # Sets only the units: it has its own search.
    "entropy": layout.ENTROPY,
    "poisson": layout.POISSON,
}
# Below this many rows a node gains too little from sibling subtraction to pay for a
# stored histogram, where the tree is deep.
_ROWS_PER_HISTOGRAM = 2048


class Plan:
    """What all trees of a fit have in common.

    A classification gives its number of classes for each output; a regression, just
    the number of `outputs`. `tree_features` gives a tree's own features, from its
    number, always equally many.
    """

    def __init__(
        self,
        rules: Rules,
        binning: Binning,
        seed: int,
        outputs: int = 1,
        class_counts: tuple[int, ...] = (),
        tree_features: Callable[[int], Array] | None = None,
        zoom: Zoom | None = None,
    ) -> None:
        self.zoom = zoom
        self.rules, self.binning, self.seed = rules, binning, seed
        self.outputs = len(class_counts) or outputs
        self.class_counts = class_counts
        self.channels = sum(class_counts) or outputs
        self.statistics = 1 if class_counts else 1 + outputs
        self._tree_features = tree_features

        # Zoom columns only stand in for others, and are never drawn themselves.
        self._drawn = np.arange(binning.n_columns, dtype=np.int32)
        if zoom is not None:
            self._drawn = np.delete(self._drawn, zoom.columns)
        length = len(self._drawn)
        if tree_features is not None:
            widest = int(np.bincount(binning.sources[self._drawn]).max())
            length = len(tree_features(0)) * widest
        draws = min(length, max(1, round(rules.feature_share * length)))
        # A booster strikes columns from each tree's own orders, in every round.
        self._has_own_orders = tree_features is not None or rules.tree_feature_share < 1
        self._shuffles = not rules.newton or draws < length or self._has_own_orders
        # A node reads a window of one of several random orders, each stored twice over.
        entries = 1 << (10 if self._has_own_orders else 14)
        self._variants = min(256, max(4, entries // length)) if self._shuffles else 1

        criterion = _CRITERIA[rules.criterion]
        self.search = Search(
            criterion=criterion,
            draws=draws,
            order_length=length,
            is_shuffled=self._shuffles,
            least_count=float(rules.min_samples_leaf),
            random_cuts=rules.random_cuts,
            stop_at_constant=not (class_counts or rules.newton),
            constrained=any(rules.monotonic or ()) or rules.l1_regularization > 0.0,
            clipping_price=float(self.channels if criterion == layout.SQUARED else 0),
            has_categories=bool(binning.is_category.any()),
            orderings={(): 4, (2,): 1}.get(class_counts, 8),
            smoothing=float(rules.category_smoothing),
        )

    def stores_histograms(self, least_share: float) -> bool:
        """Tell whether nodes keep histograms, given the share of columns that pays."""
        return (
            self.statistics == 2
            and self.rules.criterion != "absolute_error"
            and self._tree_features is None
            and self.zoom is None
            and self.search.draws >= least_share * self.search.order_length
        )

    def is_shallow(self, rows: int) -> bool:
        """Tell whether a full tree of the greatest depth is small enough to lay out."""
        depth = self.rules.max_depth
        return (
            self.rules.max_leaf_nodes is None
            and depth is not None
            and depth <= max(10, (rows // 64).bit_length())
        )

    def most_splits(self, rows: int) -> int:
        return max(1, min(self.rules.max_leaf_nodes or rows, rows) - 1)

    def histograms_per_tree(self, rows: int) -> int:
        if self.rules.max_depth is not None and self.is_shallow(rows):
            return 1 << (self.rules.max_depth - 1)
        slots = rows // _ROWS_PER_HISTOGRAM
        return slots if slots > 1 else 0

    def bytes_per_tree(self, rows: int) -> int:
        """Bound the memory that growing a tree takes, apart from stored histograms."""
        rules = self.rules
        leaves = min(
            max(1, rows // rules.min_samples_leaf),
            8 * (rules.max_leaf_nodes or rows),
            2 ** min(rules.max_depth or 31, 31),
        )
        # The table, with room to double; its draft; and the finished copy.
        node_bytes = 320 + 56 * self.channels + 128 * self.search.has_categories
        node_bytes += 12 * (self.node_words - layout.GROUPS)
        return rows * (24 + 8 * self.statistics) + 2 * leaves * node_bytes

    def _supports(self) -> Array:
        """Give the rows that a level needs in a node, to be placed by its own mean.

        Some set of many thin levels parts any node perfectly, so more levels ask for
        more rows, though not for more than a typical level keeps for a few splits.
        """
        sources = self.binning.sources
        levels = np.bincount(sources, self.binning.bin_counts - 1)[sources]
        affordable = np.maximum(self.rules.rows // (8 * levels), 2)
        return np.clip(
            np.minimum(levels // 8, affordable), *self.rules.category_support
        )

    @property
    def _group_words(self) -> int:
        return math.ceil(len(self.rules.interactions or ()) / layout.GROUP_BITS)

    @property
    def node_words(self) -> int:
        words = layout.GROUPS + self._group_words
        if self.zoom is not None:
            words += FEATURE_WORDS * len(self.zoom.features) + 1
        return words

    @cached_property
    def columns(self) -> Array:
        binning, rules = self.binning, self.rules
        groups = rules.interactions or ()
        features = np.zeros(
            (binning.n_features, layout.COLUMN_GROUPS + self._group_words), np.int32
        )
        if rules.monotonic is not None:
            # The constraint binds the first channel, which is a classifier's class 0.
            flip = -1 if self.class_counts else 1
            features[:, layout.DIRECTION] = flip * np.array(rules.monotonic)
        for number, group in enumerate(groups):
            word, bit = divmod(number, layout.GROUP_BITS)
            features[list(group), layout.COLUMN_GROUPS + word] |= 1 << bit
        if self.zoom is not None:
            fine = binning.sources[self.zoom.features[:, ORDINARY]]
            words = self._group_words + FEATURE_WORDS * np.arange(len(fine))
            features[fine, layout.ZOOM] = layout.GROUPS + words
        columns = features[binning.sources]
        columns[:, layout.COLUMN_BINS] = binning.bin_counts
        columns[:, layout.SUPPORT] = self._supports() * binning.is_category
        return columns

    @property
    def limits(self) -> Array:
        rules, length = self.rules, self.search.order_length
        decrease = rules.min_impurity_decrease * self.outputs
        if rules.criterion == "entropy":
            decrease *= LOG_TWO
        limits = np.zeros(nodes.LIMIT_FIELDS)
        limits[nodes.MAX_DEPTH] = min(rules.max_depth or 2**31, 2**31)
        limits[nodes.LEAST_TO_SPLIT] = max(
            rules.min_samples_split, 2 * rules.min_samples_leaf
        )
        limits[nodes.CLASS_OUTPUTS] = len(self.class_counts)
        limits[nodes.LEAST_LEAF_WEIGHT] = rules.min_weight_leaf
        limits[nodes.LEAST_LEAF_SHARE] = rules.min_weight_fraction_leaf
        limits[nodes.LEAST_DECREASE] = max(decrease, TINY * rules.newton)
        limits[nodes.REGULARISATION] = rules.l2_regularization
        limits[nodes.L1_REGULARISATION] = rules.l1_regularization
        limits[nodes.LEAST_SPLIT_GAIN] = rules.min_split_gain
        limits[nodes.ORDER_VARIANTS] = self._variants
        limits[nodes.ORDER_SHIFTS] = length if self._shuffles else 1
        limits[nodes.ORDER_STRIDE] = 2 * length
        if self._has_own_orders:
            limits[nodes.TREE_STRIDE] = 2 * length * self._variants
        limits[nodes.SEED] = self.seed
        limits[nodes.NOISE_PRICE] = 0.0 if rules.random_cuts else rules.noise_price
        return limits

    def orders(self, first_tree: int, trees: int) -> Array:
        """Give the flat orders of columns for a batch of trees."""
        if self._tree_features is None:
            repeats = trees if self._has_own_orders else 1
            return np.tile(self._drawn[self._positions.ravel()], repeats)
        sources = self.binning.sources[self._drawn]
        columns = np.full((trees, self.search.order_length), -1, np.int32)
        for tree in range(trees):
            features = self._tree_features(first_tree + tree)
            copies = np.bincount(features, minlength=self.binning.n_features)[sources]
            own = np.repeat(self._drawn, copies)
            columns[tree, : len(own)] = own
        return np.take(columns, self._positions, axis=1).ravel()

    @cached_property
    def _positions(self) -> Array:
        length = self.search.order_length
        positions = np.arange(length)[None, :]
        if self._shuffles:
            key = random.derive(self.seed, random.ORDER_STREAM)
            noise = random.derive(key, np.arange(self._variants * length))
            positions = np.argsort(noise.reshape(-1, length), axis=1)
        return np.tile(positions, 2).astype(np.int32)
