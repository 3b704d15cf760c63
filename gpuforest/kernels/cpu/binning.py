"""Finding the bins of a block of floats, a column of a chunk of rows at a time."""

import math
from typing import Any

import numpy as np

from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.formulas.primitives import where
from gpuforest.formulas.routing import find_bin
from gpuforest.kernels.cpu.instructions import count_bits, prefetch
from gpuforest.kernels.cpu.lanes import bits_of, load, store
from gpuforest.kernels.cpu.views import stack_integers, tail

CHUNK_ROWS = 256
# Places in a thread's scratch, which is of the block's own type.
_PITCH = CHUNK_ROWS + 16  # Of eight columns' values, which then share no cache set.
_CODES, _EDGES = 8 * _PITCH, 9 * _PITCH
_LANES = 32
_RUN = 8  # Edges that one value is compared with at once.
_FEW_EDGES = 32  # Up to here, comparing each edge with many values at once is faster.
_FEW_ROWS = 16  # Fewer do not repay copying the edges.
_FEW_COLUMNS = 8  # Of one feature, that are faster searched one by one.
_FULL = BINS - 2


def _scratch(bins: Any, threads: int, dtype: Any) -> tuple[Any, ...]:
    floats = np.empty((threads, _EDGES + BINS + _RUN), dtype)
    return bins.view(np.int64), floats, floats.view(f"i{floats.itemsize}")


_UNUSED_SCRATCH = {
    np.dtype(dtype): _scratch(np.empty((0, 8), np.uint8), 0, dtype)
    for dtype in (np.float32, np.float64)
}


def scratch(bins: Any, threads: int, dtype: Any) -> tuple[Any, ...]:
    """Give the last three arguments of `assign_bins`."""
    if len(bins) < _FEW_ROWS:
        return _UNUSED_SCRATCH[dtype]
    return _scratch(bins, threads, dtype)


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


def _copy_edges(edges: Any, count: int, floats: Any, integers: Any) -> None:
    """Round edges down to the values' type, which keeps each comparison's answer."""
    for place in range(count):
        floats[_CODES + place] = edges[place]
    for place in range(count):
        bits, is_above = integers[_CODES + place], floats[_CODES + place] > edges[place]
        integers[_EDGES + place] = bits + where(is_above, where(bits < 0, 1, -1), 0)
    for place in range(_RUN):
        floats[_EDGES + count + place] = math.inf


def _first_bins(
    values: Any, rows: int, edges: Any, count: int, run: int, codes: Any
) -> None:
    """Give each value the first bin of its run of edges, or the missing bin."""
    for start in range(0, rows, _LANES):
        some = load(values, start, _LANES)
        runs = zeros = load(codes, start, _LANES) & 0
        for place in range(run - 1, count, run):
            runs = runs - where(edges[place] < some, zeros - 1, zeros)
        store(codes, start, where(some == some, runs * run + 1, MISSING_BIN))


def _gather(chunk: Any, stride: int, rows: int, offsets: Any, values: Any) -> None:
    """Copy eight columns at once, since each row of a wide table is on its own page.

    A CPU does not foresee such long steps, so fetch the next columns too.
    """
    for row in range(rows):
        cells = tail(chunk, row * stride)
        prefetch(cells, offsets[11])
        prefetch(cells, offsets[15])
        for line in range(8):
            values[line * _PITCH + row] = cells[offsets[line]]


def _search_column(values: Any, rows: int, edges: Any, count: int, spare: Any) -> None:
    """Leave the bins of one column's values in the scratch."""
    floats, integers = spare
    own, codes = tail(floats, _EDGES), tail(integers, _CODES)
    _copy_edges(edges, count, floats, integers)
    _first_bins(values, rows, own, count, _RUN if count > _FEW_EDGES else 1, codes)
    for row in range(rows * (count > _FEW_EDGES)):
        # A missing value reads from just before the edges, and is above none.
        is_below = load(own, codes[row] - 1, _RUN) < values[row]
        codes[row] += count_bits(bits_of(is_below))


def assign_bins(item: int, worker: int, arguments: Any) -> None:
    """`words` are the bins, eight at a time. `integers` and `floats` are one array."""
    block, stride, feature_stride, sources, starts, edges = arguments[:6]
    bins, words, floats, integers = arguments[6:]
    first, columns = item * CHUNK_ROWS, sources.shape[0]
    rows, chunk = min(CHUNK_ROWS, bins.shape[0] - first), tail(block, first * stride)
    spare = (tail(floats, (worker, 0)), tail(integers, (worker, 0)))
    packed, bounds = stack_integers(CHUNK_ROWS), stack_integers(2)
    is_in_place = stride == 1 and rows % _LANES == 0
    offsets, chained = stack_integers(16), 0
    for column in range(columns * (rows >= _FEW_ROWS)):
        if column >= chained:
            end = _chain_end(sources, starts, edges, column)
            chained = where(end - column > _FEW_COLUMNS, end, column)
        if column & 7 == 0 and chained < column + 8 and not is_in_place:
            for line in range(16):
                offsets[line] = (
                    sources[min(column + line, columns - 1)] * feature_stride
                )
            _gather(chunk, stride, rows, offsets, spare[0])
        if column >= chained:
            values = tail(spare[0], (column & 7) * _PITCH)
            if is_in_place:
                values = tail(chunk, sources[column] * feature_stride)
            own, count = (
                tail(edges, starts[column]),
                starts[column + 1] - starts[column],
            )
            _search_column(values, rows, own, count, spare)
            shift = 8 * (column & 7)
            for row in range(rows):
                before = packed[row] & ((1 << shift) - 1)
                packed[row] = before | spare[1][_CODES + row] << shift
        if column & 7 == 7 or column == columns - 1:
            for row in range(rows):
                words[first + row, column >> 3] = packed[row]
    end = 0
    while end < columns:
        column, end = end, _chain_end(sources, starts, edges, end)
        bounds[0], bounds[1] = starts[column], starts[end]
        for row in range(rows * (rows < _FEW_ROWS or end - column > _FEW_COLUMNS)):
            cell = chunk[row * stride + sources[column] * feature_stride]
            code = find_bin(cell, bounds, edges, 0)
            if end - column == 1:
                bins[first + row, column] = code
            else:
                _spread(code, tail(bins, (first + row, column)), end - column)
