"""Absolute error on the squared-error splitter: split on signs, predict medians."""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import TINY
from gpuforest.formulas.layout import TREE, VALUE_SCALE, VALUES, WEIGHT_SCALE
from gpuforest.formulas.primitives import Value
from gpuforest.formulas.routing import step_down
from gpuforest.kernels.workspace import Step
from gpuforest.tree.draft import NODE_IMPURITY, NODE_WEIGHT, Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.sums import Quantiles, group_sums, leaf_sums, line_scales


def _advance_row(
    tree: Value,
    row: Value,
    bins: Value,
    nodes: Value,
    sets: Value,
    no_rows: Value,
    homes: Value,
) -> None:
    node = tree + homes[tree, row]
    homes[tree, row] = step_down(row, node, bins, nodes, sets, no_rows) - tree


class Medians:
    """Gives each new node's rows the signs of their distance from its median."""

    def __init__(self, grower: Grower, targets: Array) -> None:
        self._grower, self._targets = grower, targets
        kernels, shape = grower.kernels, grower.space.statistics.shape[:2]
        self._homes = kernels.zeros(shape, kernels.xp.int32)  # Nodes, less their tree.
        self._quantiles: list[Quantiles] = []
        self._medians: list[Array] = []
        self._errors: list[Array] = []

    def refresh(self, step: Step) -> None:
        kernels, space = self._grower.kernels, self._grower.space
        xp, shape, size = kernels.xp, self._homes.shape, step.first + step.size
        weights = space.statistics[:, :, 0]
        columns = [self._targets[:, output] for output in range(self._targets.shape[1])]
        if step.first == 0:
            space.units[:, VALUE_SCALE] = space.units[:, WEIGHT_SCALE]
            flat_weights = xp.reshape(weights, (-1,))
            for column in columns:
                repeated = xp.tile(column, (shape[0],))
                self._quantiles.append(Quantiles(kernels, repeated, flat_weights))
        arrays = (space.nodes, space.sets, kernels.empty(0, xp.int32), self._homes)
        kernels.each(_advance_row, shape, space.bins, *arrays)
        homes = xp.reshape(self._homes + kernels.arange(0, shape[0])[:, None], (-1,))

        medians, distances = [], kernels.zeros(shape)
        for output, column in enumerate(columns):
            median = self._quantiles[output].by_group(homes, size, 0.5)
            residuals = column - xp.reshape(xp.take(median, homes), shape)
            signs = xp.sign(residuals) * weights
            space.statistics[:, :, 1 + output] = signs
            sums = group_sums(kernels, xp.reshape(signs, (-1,)), homes, size)
            space.sums[step.first : size, VALUES + output] = sums[step.first :]
            distances += xp.abs(residuals) * (
                weights / space.units[:, WEIGHT_SCALE, None]
            )
            medians.append(median[step.first :])
        if (
            step.first == 0
        ):  # Distances only shrink, so the roots' scales serve all steps.
            self._scales = line_scales(kernels, distances)
        owners = space.nodes[:size, TREE]
        errors = leaf_sums(kernels, distances, self._homes, owners, self._scales)
        self._medians.append(xp.stack(medians, axis=1))
        self._errors.append(errors[step.first :] / len(columns))

    def describe(self, draft: Draft) -> None:
        """Put medians and mean absolute errors in the draft."""
        xp = self._grower.kernels.xp
        draft.values[...] = xp.concat(self._medians)
        weights = xp.maximum(draft.measures[:, NODE_WEIGHT], TINY)
        draft.measures[:, NODE_IMPURITY] = xp.concat(self._errors) / weights
