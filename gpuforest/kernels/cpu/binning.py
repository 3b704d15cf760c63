"""Finding the bins of a block of floats.

Values and edges are compared as float32, of which a register holds twice as many.
Rounding keeps their order, so only a value that rounds to an edge needs another look.
"""

import math
from typing import Any

from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.formulas.primitives import where
from gpuforest.formulas.routing import find_bin
from gpuforest.kernels.cpu.instructions import count_bits
from gpuforest.kernels.cpu.lanes import bits_of, load, store
from gpuforest.kernels.cpu.views import stack_integers, tail

CHUNK_ROWS = 256
SCRATCH_FLOATS = CHUNK_ROWS + BINS
_LANES = 32
_RUN = 8  # Edges that one value is compared with at once.
_FEW_EDGES = 24  # Up to here, comparing each edge with many values at once is faster.
_FEW_ROWS = 16  # Fewer do not repay rounding the edges.
_FEW_COLUMNS = 8  # Of one feature, that are faster searched one by one.
_FULL = BINS - 2


def _chain_end(sources: Any, starts: Any, edges: Any, column: int) -> int:
    """Give the end of the columns that go on with this one's edges, once it is full."""
    end = column + 1
    while (
        end < sources.shape[0]
        and sources[end] == sources[column]
        and starts[end] - starts[end - 1] == _FULL
        and starts[end] < starts[end + 1]
        and edges[starts[end] - 1] <= edges[starts[end]]
    ):
        end += 1
    return end


def _spread(code: int, codes: Any, count: int) -> None:
    """Give a chain of columns their bins, from a value's bin among all their edges."""
    own = min(max(code - 1, 0) // _FULL, count - 1)
    for column in range(own):
        codes[column] = _FULL + 1
    for column in range(own, count):
        codes[column] = min(code, 1)
    codes[own] = code - own * _FULL


def _count_runs(
    values: Any, rows: int, edges: Any, count: int, run: int, below: Any
) -> None:
    """Count the edges in the whole runs that are below each value."""
    for start in range(0, rows, _LANES):
        some = load(values, start, _LANES)
        runs = load(below, start, _LANES) & 0
        for place in range(run - 1, count, run):
            runs = runs - where(edges[place] < some, (runs & 0) - 1, 0)
        store(below, start, runs * run)


def assign_bins(item: int, worker: int, arguments: Any) -> None:
    block, row_stride, feature_stride, sources, starts, edges, bins = arguments[:7]
    floats, integers = arguments[7:]
    first, row_bytes = item * CHUNK_ROWS, bins.shape[1]
    rows = min(CHUNK_ROWS, bins.shape[0] - first)
    values, own = tail(floats, (worker, 0)), tail(floats, (worker, CHUNK_ROWS))
    counted, bounds = tail(integers, (worker, 0)), stack_integers(2)
    end = 0
    while end < sources.shape[0]:
        column, end = end, _chain_end(sources, starts, edges, end)
        cells = tail(block, first * row_stride + sources[column] * feature_stride)
        codes = tail(bins, (first, column))
        bounds[0], bounds[1] = starts[column], starts[end]
        if rows < _FEW_ROWS or end - column > _FEW_COLUMNS:
            for row in range(rows):
                code = find_bin(cells[row * row_stride], bounds, edges, 0)
                _spread(code, tail(codes, row * row_bytes), end - column)
            continue
        end, count = column + 1, starts[column + 1] - starts[column]
        for row in range(rows):
            values[row] = cells[row * row_stride]
        for place in range(count):
            own[place] = edges[starts[column] + place]
        for place in range(count, (count | (_RUN - 1)) + 1):
            own[place] = math.inf
        _count_runs(
            values, rows, own, count, _RUN if count > _FEW_EDGES else 1, counted
        )
        for row in range(rows):
            value, below = values[row], counted[row]
            if count > _FEW_EDGES:
                below += count_bits(bits_of(load(own, below, _RUN) < value))
            code = where(value == value, below + 1, MISSING_BIN)
            if own[below] == value:
                code = find_bin(cells[row * row_stride], starts, edges, column)
            codes[row * row_bytes] = code
