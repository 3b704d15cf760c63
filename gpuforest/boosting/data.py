"""The rows that a booster trains on, and apart from them those that it is scored on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

from gpuforest.arrays import Array, DeviceArray
from gpuforest.data import Table
from gpuforest.data.binning import Binned
from gpuforest.data.fine import Resolution, bin_finely
from gpuforest.ensembles.sampling import group_means, hold_out
from gpuforest.formulas.primitives import Value
from gpuforest.kernels.base import Kernels


def taken(
    kernels: Kernels, array: DeviceArray | None, indices: DeviceArray | None
) -> Array:
    """Give some rows of an array, where None stands for all."""
    if array is None or indices is None:
        return array
    return kernels.asarray(kernels.xp.take(array, indices, axis=0))


def weight_of(weights: Value, row: Value) -> Value:
    """Read `Rows.weights_or_empty` in a routine."""
    if weights.shape[0] == 0:
        return 1.0
    return weights[row]


@dataclass(frozen=True, eq=False)
class Rows:
    """All that an objective knows of one set of rows, on the device."""

    targets: DeviceArray  # (rows, width) float64; a class is its code
    weights: DeviceArray | None = None  # (rows,); None if all are one
    offsets: DeviceArray | None = (
        None  # (rows, 1 or outputs), a part of the raw predictions
    )
    groups: DeviceArray | None = None  # (rows,) int32 codes of queries, held out whole
    # More arrays with a line for each row; after `Objective.prepare`, any of its own.
    side: dict[str, Any] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return int(self.targets.shape[0])

    def weights_or_empty(self, kernels: Kernels) -> Array:
        return kernels.empty(0) if self.weights is None else self.weights

    def weights_or_ones(self, kernels: Kernels) -> Array:
        weights = self.weights
        return kernels.zeros(self.n_rows) + 1.0 if weights is None else weights

    def take(self, kernels: Kernels, indices: DeviceArray | None) -> "Rows":
        arrays = (self.targets, self.weights, self.offsets, self.groups)
        targets, weights, offsets, groups = (taken(kernels, a, indices) for a in arrays)
        side = {name: taken(kernels, own, indices) for name, own in self.side.items()}
        return Rows(targets, weights, offsets, groups, side)


class Sample(NamedTuple):
    """A user's table, or the rows of it that a mask marks."""

    X: Any
    table: Table
    rows: Rows  # Of the whole table, weighed as the loss is: by their classes too.
    own_weights: DeviceArray | None = None  # As the user gave them.
    mask: DeviceArray | None = None

    def indices(self, kernels: Kernels) -> Array | None:
        return None if self.mask is None else kernels.xp.nonzero(self.mask)[0]

    def masked_weights(self, kernels: Kernels) -> Array | None:
        """Give weights for the whole table, which are zero outside the sample."""
        if self.mask is None:
            return self.rows.weights
        return kernels.xp.where(self.mask, self.rows.weights_or_ones(kernels), 0.0)


class Part(NamedTuple):
    """A sample as the booster holds it."""

    data: Binned
    rows: Rows
    raw: DeviceArray  # (rows, outputs) predictions, to which each round adds


def split_off(
    kernels: Kernels, sample: Sample, seed: int, size: float, strata: DeviceArray | None
) -> list[Sample]:
    """Hold out a count or a share of the groups, or evenly of each stratum's rows."""
    xp, weights, groups = kernels.xp, sample.own_weights, sample.rows.groups
    units = sample.table.n_rows
    if groups is not None:
        units, strata = int(xp.max(groups)) + 1, None
        weights = group_means(
            kernels, sample.rows.weights_or_ones(kernels), groups, units
        )
    active = units if weights is None else int(xp.count_nonzero(weights))
    count = int(size) if isinstance(size, Integral) else math.ceil(size * active)
    is_held = hold_out(kernels, seed, units, min(count, active), weights, strata)
    if count >= active or not xp.any(is_held):
        counted = f"n_samples={active}" if groups is None else f"{active} queries"
        raise ValueError(
            f"Early stopping with validation_fraction={size} needs rows for both "
            f"training and validation, and {counted} is too few."
        )
    is_held = taken(kernels, is_held, groups)
    return [sample._replace(mask=~is_held), sample._replace(mask=is_held)]


def bin_samples(
    kernels: Kernels,
    samples: Sequence[Sample],
    level_counts: DeviceArray,
    wanted: Resolution,
) -> list[Binned]:
    """Learn bins from the first sample, and bin all. Those with masks share a table."""
    table, weights = samples[0].table, samples[0].masked_weights(kernels)
    extra = [sample.table for sample in samples[1:] if sample.mask is None]
    data = bin_finely(kernels, table, level_counts, weights, wanted, extra)
    if len(samples) == 1:
        return [data]
    parts, end = [], 0 if samples[0].mask is None else table.n_rows
    for sample in samples:
        if (indices := sample.indices(kernels)) is None:
            indices = kernels.arange(end, end := end + sample.table.n_rows)
        parts.append(data.take(kernels, indices))
    return parts
