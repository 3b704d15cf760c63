"""Which of a tiny node's columns is worth a search, found for eight at once.

With a lane for each column, every row's own bin is a candidate threshold, and its left
side is found by comparing all pairs of rows. The gains are those of the full search.
"""

from typing import Any

from gpuforest.formulas.layout import (
    BINS,
    MISSING_BIN,
    SQUARED,
    SUPPORT,
    VALUES,
    WEIGHT,
)
from gpuforest.formulas.primitives import where
from gpuforest.formulas.splitting import drawn_column
from gpuforest.kernels.cpu.job import MEMBERS, PLANE, QUAD, SCREENED_ROWS, Job
from gpuforest.kernels.cpu.lanes import WIDTH, bits_of, load, reals, store
from gpuforest.kernels.cpu.scan import Planes, Target, best_by_lane, greatest
from gpuforest.kernels.cpu.views import stack_integers, tail

_CODES = SCREENED_ROWS * WIDTH


def can_screen(job: Job, count: int) -> bool:
    search, outputs = job.search, job.labels.shape[1] + job.statistics.shape[2] - 1
    is_plain = search.criterion == SQUARED and not search.constrained
    return bool(
        2 < count <= SCREENED_ROWS
        and outputs == 1
        and is_plain
        and not search.random_cuts
        and 2 * job.by_column.shape[0] > job.columns.shape[0]
    )


def _sum_left_sides(
    job: Job, target: Target, count: int, codes: Any, lefts: Any
) -> None:
    """Give each row's position in the planes the sums of the rows up to its bin."""
    amounts, size = tail(job.amounts, (target.worker, 0)), count * WIDTH
    for channel in range(target.used):
        for start in range(channel * PLANE, channel * PLANE + size, WIDTH):
            store(lefts, start, reals(0.0, WIDTH))
    for position in range(count):
        own = load(codes, position * WIDTH, WIDTH)
        weight = value = amounts[position * QUAD + WEIGHT]
        plane = job.integers[target.worker, MEMBERS + position]
        if target.used <= QUAD:  # A row has at most one of the two values.
            first = amounts[position * QUAD + VALUES]
            second = amounts[position * QUAD + VALUES + 1]
            plane, value = (VALUES + (second != 0.0)) * PLANE, first + second
        for start in range(0, size, WIDTH):
            is_left = where(own <= load(codes, start, WIDTH), reals(1.0, WIDTH), 0.0)
            store(lefts, start, load(lefts, start, WIDTH) + is_left)
            cell = PLANE + start
            store(lefts, cell, load(lefts, cell, WIDTH) + is_left * weight)
            cell = plane + start
            store(lefts, cell, load(lefts, cell, WIDTH) + is_left * value)


def screen(
    job: Job, target: Target, rows: Any, count: int, first: int, stop: int, best: float
) -> int:
    """Give a bit for each draw from `first` on that may be the first to beat `best`.

    The node's rows have been gathered.
    """
    codes, offsets = stack_integers(_CODES), stack_integers(WIDTH)
    numeric = others = 0  # Categorical and sparse columns are not screened.
    for lane in range(WIDTH):
        draw = min(first + lane, stop - 1)
        column = drawn_column(target.node, draw, job.nodes, job.orders, job.columns)
        is_sparse = column >= job.by_column.shape[0]
        offsets[lane] = 0 if is_sparse else max(column, 0)
        is_other = is_sparse | (job.columns[offsets[lane], SUPPORT] > 0)
        others |= is_other << lane
        numeric |= ((column >= 0) & (not is_other)) << lane
    for position in range(count):
        own = tail(job.bins, (rows[position], 0))
        for lane in range(WIDTH):
            codes[position * WIDTH + lane] = own[offsets[lane]]
    lefts = tail(job.lefts, (target.worker, 0, 0, 0))
    planes, gains = Planes(lefts, PLANE, count * WIDTH, 0.0), reals(best, WIDTH)
    has_missing = True
    while has_missing:  # Missing values go left, and if there are any, then right.
        _sum_left_sides(job, target, count, codes, lefts)
        found = best_by_lane(job, target, 0, planes, best, True)[0]
        gains, has_missing = where(found > gains, found, gains), False
        for start in range(0, planes.size, WIDTH):
            own_codes = load(codes, start, WIDTH)
            has_missing |= bits_of(own_codes == MISSING_BIN) != 0
            store(codes, start, where(own_codes == MISSING_BIN, BINS, own_codes))
    for lane in range(WIDTH):
        offsets[lane] = numeric >> lane & 1
    gains = where(load(offsets, 0, WIDTH) == 1, gains, best)
    winners: int = bits_of((gains == greatest(gains)) & (gains > best))
    return (winners & -winners) | others
