"""Sums and quantiles that come out the same on every device. None reads to the host."""

from gpuforest.arrays import Array
from gpuforest.formulas.fixed_point import scale_for, whole_weight
from gpuforest.formulas.layout import TREE
from gpuforest.formulas.primitives import Value, add_at
from gpuforest.kernels.base import Kernels


def _choose_scale(line: Value, measures: Value, scales: Value) -> None:
    scales[line] = scale_for(measures[line, 0])


def line_scales(kernels: Kernels, lines: Array) -> Array:
    """Give the fixed-point scale of each line of a 2-D array."""
    scales = kernels.empty(lines.shape[0])
    measures = kernels.measure(kernels.asarray(lines[:, :, None]))
    kernels.each(_choose_scale, lines.shape[0], measures, scales)
    return scales


def exact_sum(kernels: Kernels, amounts: Array) -> Array:
    """Sum a flat array of float64 in fixed point. Gives an array of one."""
    return kernels.measure(kernels.asarray(amounts[None, :, None]), True)[0, :1]


def exact_mean(kernels: Kernels, values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(exact_sum(kernels, values)[0]) / int(values.shape[0])
    total = float(exact_sum(kernels, values * weights)[0])
    return total / float(exact_sum(kernels, weights)[0])


def _round_weight(row: Value, weights: Value, scales: Value, whole: Value) -> None:
    whole[row] = whole_weight(weights[row], scales[0])


def whole_weights(kernels: Kernels, weights: Array) -> Array:
    """Scale flat weights to whole numbers, of which the positive stay positive."""
    whole = kernels.empty(weights.shape[0])
    scales = line_scales(kernels, weights[None, :])
    kernels.each(_round_weight, whole.shape[0], kernels.asarray(weights), scales, whole)
    return whole


def _unscale(node: Value, links: Value, scales: Value, sums: Value) -> None:
    sums[node] /= scales[links[node, TREE]]


def leaf_sums(kernels: Kernels, amounts: Array, leaves: Array, links: Array) -> Array:
    """Sum (trees, rows) amounts by the rows' leaves in a draft; 0 for other nodes."""
    amounts = kernels.asarray(amounts)
    scales, sums = line_scales(kernels, amounts), kernels.zeros(links.shape[0])
    kernels.add_by_leaf(amounts, scales, leaves, sums)
    kernels.each(_unscale, links.shape[0], links, scales, sums)
    return sums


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
        running = self._kernels.running_totals(weights)
        running = xp.concat([self._kernels.zeros(1, xp.int64), running])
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
