"""One tree a round for all outputs, with a value for each in every leaf.

A search over all outputs' gradients would cost as much as a tree for each. So a round's
tree is grown on their projection on one random direction, whose expected gain is the
outputs' mean gain. Each leaf then takes Newton's step for every output, from that
output's own gradients and hessians.
"""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.data import Rows
from gpuforest.boosting.objectives import Objective
from gpuforest.boosting.offsets import starting_point
from gpuforest.formulas.elementary import TINY, clip, maximum
from gpuforest.formulas.fixed_point import scale_for, whole_value
from gpuforest.formulas.layout import CHILD, WEIGHT_SCALE
from gpuforest.formulas.primitives import Value, add_at, integer, real, where
from gpuforest.formulas.random import DIRECTION_STREAM, derive, uniform
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.measuring import NORM
from gpuforest.tree.draft import Draft
from gpuforest.tree.grower import Grower

_DIRECTIONS = 64  # Later rounds take the same ones, with other signs.
_LONGEST_RUN = 16


def _dot(first: Array, second: Array) -> Array:
    """Add in order, unlike `sum` and `@`, for the same bits on any processor."""
    return np.cumsum(first * second, axis=-1)[..., -1:]


def random_directions(key: int, outputs: int) -> Array:
    """Give unit vectors, in orthogonal runs so that no output waits long for a turn."""
    run = min(outputs, _LONGEST_RUN)
    shape = (_DIRECTIONS // run, run, outputs)
    vectors = uniform(key, np.arange(np.prod(shape))).reshape(shape) - 0.5
    for place in range(run):
        own, later = vectors[:, place : place + 1], vectors[:, place + 1 :]
        own /= np.sqrt(_dot(own, own))
        later -= _dot(later, own) * own
    return vectors.reshape(-1, outputs)


def _aim(
    output: Value,
    key: Value,
    evens_out: Value,
    first_tree: Value,
    directions: Value,
    measures: Value,
    direction: Value,
) -> None:
    turn, count = first_tree[0], directions.shape[0] + 0
    entry = directions[turn % count, output]
    entry = where(derive(derive(key, turn // count), output) & 1 == 1, entry, -entry)
    if evens_out:
        mean = 0.0 * entry
        for other in range(measures.shape[0]):
            mean = mean + measures[other, NORM + 1]
        mean = maximum(mean * (1.0 / real(measures.shape[0] + 0)), 2.0**-500)
        entry = entry * (mean / maximum(measures[output, NORM + 1], mean * 2.0**-500))
    direction[output] = entry


def _project(row: Value, pairs: Value, direction: Value, statistics: Value) -> None:
    hessian = 0.0 * real(row)
    residual = hessian
    for output in range(pairs.shape[0]):
        hessian = hessian + pairs[output, row, 0]
        residual = residual + direction[output] * pairs[output, row, 1]
    statistics[0, row, 0] = hessian * (1.0 / real(pairs.shape[0] + 0))
    statistics[0, row, 1] = residual


def _choose_scales(output: Value, field: Value, measures: Value, scales: Value) -> None:
    scales[output, field] = scale_for(measures[output, field])


def _add_pair(
    row: Value, output: Value, pairs: Value, scales: Value, leaves: Value, sums: Value
) -> None:
    cell = 2 * (integer(leaves[0, row]) * pairs.shape[0] + output)
    for field in range(2):
        amount = whole_value(pairs[output, row, field], scales[output, field])
        add_at(sums, cell + field, amount)


def _add_children(
    index: Value, cell: Value, first: Value, links: Value, sums: Value
) -> None:
    node = first + index
    child = integer(links[node, CHILD])
    below = sums[node + child, cell] + sums[node + child + integer(child > 0), cell]
    sums[node, cell] = where(child > 0, below, sums[node, cell])


def _take_step(
    node: Value,
    output: Value,
    rate: Value,
    ridge: Value,
    longest: Value,
    scales: Value,
    sums: Value,
    values: Value,
) -> None:
    hessian = sums[node, 2 * output] / scales[output, 0] + ridge
    residual = sums[node, 2 * output + 1] / scales[output, 1]
    step = where(hessian > 0.0, residual / maximum(hessian, TINY), 0.0)
    values[node, output] = rate * clip(step, -longest, longest)


class VectorLeaves(Objective):
    """Shares a round's tree among the outputs of an objective that has one for each."""

    refits = refit_is_replayable = reads_offsets = True

    def __init__(self, separate: Objective, seed: int) -> None:
        self._separate, self._key = separate, int(derive(seed, DIRECTION_STREAM))
        self.name, self.link = separate.name, separate.link
        self.outputs, self.has_hessian = separate.outputs, separate.has_hessian
        self.is_replayable = separate.is_replayable
        self._pairs: Array = None  # Each output's hessians and residuals.

    def check(self, rows: Rows) -> None:
        self._separate.check(rows)

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        if self._pairs is None:  # The training rows come first.
            directions = random_directions(self._key, self.outputs)
            self._directions = kernels.asarray(directions)
            self._scales = kernels.empty((self.outputs, 2))
            self._pairs = kernels.empty((self.outputs, rows.n_rows, 2))
        return self._separate.prepare(kernels, rows)

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        return starting_point(kernels, self._separate, rows)

    def begin_round(self, grower: Grower, rows: Rows, raw: Array) -> None:
        self._first_tree = grower.first_tree

    def _measure(self, kernels: Kernels, pairs: Array) -> Array:
        measures = kernels.measure(pairs)
        kernels.each(_choose_scales, (self.outputs, 2), measures, self._scales)
        return measures

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        pairs, direction = self._pairs, kernels.empty(self.outputs)
        self._separate.derivatives(kernels, rows, raw, pairs)
        # Targets have units, and a large one must not decide every split.
        evens_out = self.link in ("identity", "log")
        arrays = (self._first_tree, self._directions, self._measure(kernels, pairs))
        kernels.each(_aim, self.outputs, self._key, evens_out, *arrays, direction)
        kernels.each(_project, rows.n_rows, pairs, direction, statistics)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        return self._separate.losses(kernels, rows, raw)

    def refit(
        self,
        grower: Grower,
        draft: Draft,
        leaves: Array,
        rows: Rows,
        raw: Array,
        rate: float,
    ) -> Draft:
        kernels, xp, pairs = grower.kernels, grower.kernels.xp, self._pairs
        nodes, outputs = draft.links.shape[0], self.outputs
        if grower.rescales:  # In their own scales, light leaves are as large as heavy.
            factors = grower.space.units[:nodes, WEIGHT_SCALE]
            factors = factors / factors[:1]
            pairs = pairs * xp.take(factors, leaves[0, :])[None, :, None]
            self._measure(kernels, pairs)
        cells = kernels.zeros(nodes * 2 * outputs)
        kernels.each(_add_pair, raw.shape, pairs, self._scales, leaves, cells)
        sums = xp.reshape(cells, (nodes, 2 * outputs))
        if grower.rescales:
            sums = sums / factors[:, None]
        for step in reversed(grower.steps):
            shape = (step.size, 2 * outputs)
            kernels.each(_add_children, shape, step.first, draft.links, sums)
        values, rules = kernels.empty((nodes, outputs)), grower.plan.rules
        limits = (rate, rules.l2_regularization, self.longest_step)
        kernels.each(_take_step, values.shape, *limits, self._scales, sums, values)
        return draft._replace(values=values)

    def least_hessian(self, kernels: Kernels, rows: Rows) -> float:
        return self._separate.least_hessian(kernels, rows)

    def loss_scale(self, kernels: Kernels, rows: Rows, first_loss: float) -> float:
        return self._separate.loss_scale(kernels, rows, first_loss)
