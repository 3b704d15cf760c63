"""Where boosting starts, if each row's raw prediction has a known part."""

from dataclasses import replace

import numpy as np

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.boosting.data import Rows
from gpuforest.boosting.links import Link
from gpuforest.boosting.objectives import Objective
from gpuforest.kernels.base import Kernels
from gpuforest.tree.sums import exact_mean

_MOST_STEPS = 60
_SETTLED = 1e-9  # Newton's next step would be about the square of this one.


def check_offsets(offsets: Array, outputs: int, link: Link) -> None:
    if (columns := offsets.shape[1]) == outputs:
        return
    # One number that is added to all classes' scores would change nothing.
    if columns > 1 or (link == "softmax" and namespace_of(offsets).any(offsets != 0.0)):
        raise ValueError(
            f"offset needs a column for each of the model's {outputs} raw predictions, "
            f"and has {columns}."
        )


def starting_point(kernels: Kernels, objective: Objective, rows: Rows) -> Array:
    """Give the best constant to add to the rows' offsets: (outputs,) on the host."""
    offsets = rows.offsets
    if offsets is None or objective.reads_offsets:
        return objective.start(kernels, rows)
    if objective.link in ("identity", "sorted"):
        return objective.start(kernels, replace(rows, targets=rows.targets - offsets))

    columns = (offsets[:, column] for column in range(offsets.shape[1]))
    means = [exact_mean(kernels, column, rows.weights) for column in columns]
    point = objective.start(kernels, rows) - np.array(means)
    statistics = kernels.empty((objective.outputs, rows.n_rows, 2))
    # Newton's steps, within a limit that doubles until they pass the minimum.
    limits, before = np.ones_like(point), np.zeros_like(point)
    has_turned = np.zeros(len(point), bool)
    for _ in range(_MOST_STEPS):
        raw = kernels.asarray(offsets + kernels.asarray(point))
        objective.derivatives(kernels, rows, raw, statistics)
        hessians, residuals = to_host(kernels.measure(statistics, True))[:, :2].T
        turns = residuals * before < 0.0
        has_turned |= turns
        limits *= np.where(turns, 0.5, np.where(has_turned, 1.0, 2.0))
        with np.errstate(all="ignore"):
            steps = np.clip(np.nan_to_num(residuals / hessians), -limits, limits)
        point, before = point + steps, np.sign(steps)
        if np.abs(steps).max() < _SETTLED:
            break
    return point
