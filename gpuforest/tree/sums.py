"""Sums and quantiles that come out the same on every device. None reads to the host."""

from gpuforest.arrays import Array
from gpuforest.formulas.fixed_point import scale_for, whole_value, whole_weight
from gpuforest.formulas.primitives import Value, add_at
from gpuforest.kernels.base import Kernels


def _choose_scale(line: Value, magnitudes: Value, scales: Value) -> None:
    scales[line] = scale_for(magnitudes[line])


def line_scales(kernels: Kernels, lines: Array) -> Array:
    """Give the fixed-point scale of each line of a 2-D array."""
    xp, count = kernels.xp, lines.shape[0]
    sizes = xp.abs(lines)
    # A GPU sums a whole array much faster than it sums one long axis.
    magnitudes = xp.sum(sizes)[None] if count == 1 else xp.sum(sizes, axis=1)
    scales = kernels.empty(count)
    kernels.each(_choose_scale, count, magnitudes, scales)
    return scales


def exact_sum(kernels: Kernels, amounts: Array) -> Array:
    """Sum a flat array in fixed point. Gives an array of one."""
    scale = line_scales(kernels, amounts[None, :])
    return kernels.xp.sum(whole_value(amounts, scale)) / scale


def exact_mean(kernels: Kernels, values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(exact_sum(kernels, values)[0]) / int(values.shape[0])
    total = exact_sum(kernels, values * weights) / exact_sum(kernels, weights)
    return float(total[0])


def _round_weight(row: Value, weights: Value, scales: Value, whole: Value) -> None:
    whole[row] = whole_weight(weights[row], scales[0])


def whole_weights(kernels: Kernels, weights: Array) -> Array:
    """Scale flat weights to whole numbers, of which the positive stay positive."""
    whole = kernels.empty(weights.shape[0])
    scales = line_scales(kernels, weights[None, :])
    kernels.each(_round_weight, whole.shape[0], kernels.asarray(weights), scales, whole)
    return whole


def _add_to_leaf(
    tree: Value, row: Value, amounts: Value, scales: Value, leaves: Value, sums: Value
) -> None:
    add_at(
        sums, tree + leaves[tree, row], whole_value(amounts[tree, row], scales[tree])
    )


def leaf_sums(
    kernels: Kernels,
    amounts: Array,
    leaves: Array,
    owners: Array,
    scales: Array | None = None,
) -> Array:
    """Sum (trees, rows) amounts by the rows' leaves in a draft.

    `owners` gives each node's tree. Nodes that are no row's leaf get zero.
    """
    amounts = kernels.asarray(amounts)
    scales = line_scales(kernels, amounts) if scales is None else scales
    sums = kernels.zeros(owners.shape[0])
    kernels.each(_add_to_leaf, amounts.shape, amounts, scales, leaves, sums)
    return sums / kernels.xp.take(scales, owners)


def _add_to_group(row: Value, amounts: Value, groups: Value, sums: Value) -> None:
    add_at(sums, groups[row], amounts[row])


def group_sums(kernels: Kernels, amounts: Array, groups: Array, count: int) -> Array:
    """Sum flat amounts, which are whole numbers already, by group."""
    sums = kernels.zeros(count)
    arrays = (kernels.asarray(amounts), kernels.asarray(groups), sums)
    kernels.each(_add_to_group, amounts.shape[0], *arrays)
    return sums


class Quantiles:
    """Weighted quantiles of flat values, sorted once for any number of groupings.

    A quantile is the value at which the running weight reaches its share. Where it is
    reached exactly, the next value is averaged in, as for the usual median.
    """

    def __init__(self, kernels: Kernels, values: Array, whole_weights: Array) -> None:
        xp = kernels.xp
        self._kernels = kernels
        self._order = xp.argsort(values, stable=False)
        self._values = xp.take(values, self._order)
        self._weights = xp.astype(xp.take(whole_weights, self._order), xp.int64)

    def overall(self, share: float) -> Array:
        """Give the quantile of all values, as an array of one."""
        size = self._values.shape[0]
        bounds = self._kernels.arange(0, 2) * size
        return self._select(self._values, self._weights, bounds, share)

    def by_group(self, groups: Array, count: int, share: float) -> Array:
        """Give each group's quantile; any value at all for a group of no weight."""
        kernels, xp = self._kernels, self._kernels.xp
        keys = xp.astype(xp.take(groups, self._order), xp.int64) << 32
        keys = xp.sort(keys + kernels.arange(0, keys.shape[0]), stable=False)
        bounds = xp.searchsorted(keys, kernels.arange(0, count + 1) << 32)
        order = keys & (2**32 - 1)
        sorted_pair = (xp.take(self._values, order), xp.take(self._weights, order))
        return self._select(*sorted_pair, bounds, share)

    def _select(
        self, values: Array, weights: Array, bounds: Array, share: float
    ) -> Array:
        xp = self._kernels.xp
        running = xp.cumulative_sum(weights, include_initial=True)
        ends = xp.take(running, bounds)
        before, total = ends[:-1], ends[1:] - ends[:-1]
        wanted = share * xp.astype(total, xp.float64)
        reached = xp.maximum(xp.astype(xp.ceil(wanted), xp.int64), 1)
        passed = xp.minimum(xp.astype(xp.floor(wanted), xp.int64) + 1, total)
        last = values.shape[0] - 1
        low, high = (
            xp.take(
                values, xp.minimum(xp.searchsorted(running[1:], before + goal), last)
            )
            for goal in (reached, passed)
        )
        return 0.5 * low + 0.5 * high
