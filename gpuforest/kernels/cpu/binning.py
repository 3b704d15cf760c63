"""Finding the bins of a block of floats."""

import math
from typing import Any

from gpuforest.formulas.layout import BINS, MISSING_BIN
from gpuforest.formulas.primitives import where
from gpuforest.formulas.routing import find_bin
from gpuforest.kernels.cpu.instructions import count_bits
from gpuforest.kernels.cpu.lanes import bits_of, load
from gpuforest.kernels.cpu.views import stack_reals, tail

CHUNK_ROWS = 256
_FAN = 16


def assign_bins(item: int, worker: int, arguments: Any) -> None:
    """Count the edges below a value: first among every sixteenth, then in one run."""
    block, row_stride, feature_stride, sources, starts, edges, bins = arguments
    first, stop = item * CHUNK_ROWS, min((item + 1) * CHUNK_ROWS, bins.shape[0])
    own, run_ends = stack_reals(BINS), stack_reals(_FAN)
    for column in range(sources.shape[0]):
        values = tail(block, sources[column] * feature_stride)
        start, count = starts[column], starts[column + 1] - starts[column]
        if stop - first < _FAN:
            for row in range(first, stop):
                value = values[row * row_stride]
                bins[row, column] = find_bin(value, starts, edges, column)
            continue
        for place in range(count):
            own[place] = edges[start + place]
        for place in range(count, (count | (_FAN - 1)) + 1):
            own[place] = math.inf
        for run in range(_FAN):
            run_ends[run] = own[min(run * _FAN + _FAN - 1, count)]
        coarse = load(run_ends, 0, _FAN)
        for row in range(first, stop):
            value, below = values[row * row_stride], 0
            if count >= _FAN:
                below = _FAN * count_bits(bits_of(coarse < value))
            below += count_bits(bits_of(load(own, below, _FAN) < value))
            bins[row, column] = where(value == value, below + 1, MISSING_BIN)
