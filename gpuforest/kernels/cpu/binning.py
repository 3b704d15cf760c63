"""Finding the bins of a block of floats."""

from typing import Any

from gpuforest.formulas.layout import MISSING_BIN
from gpuforest.formulas.primitives import where
from gpuforest.kernels.cpu.instructions import count_bits
from gpuforest.kernels.cpu.lanes import bits_of, load
from gpuforest.kernels.cpu.views import stack_reals, tail

CHUNK_ROWS = 256
_FAN = 16


def assign_bins(item: int, worker: int, arguments: Any) -> None:
    """Count the edges below a value: first among every sixteenth, then in one run."""
    block, row_stride, feature_stride, sources, edges, bins = arguments
    first, stop = item * CHUNK_ROWS, min((item + 1) * CHUNK_ROWS, bins.shape[0])
    run_ends = stack_reals(_FAN)
    for column in range(sources.shape[0]):
        values, own = (
            tail(block, sources[column] * feature_stride),
            tail(edges, (column, 0)),
        )
        for run in range(_FAN):
            run_ends[run] = own[run * _FAN + _FAN - 1]
        coarse = load(run_ends, 0, _FAN)
        for row in range(first, stop):
            value = values[row * row_stride]
            # The last edge is always infinity, so this stays inside the column.
            below = _FAN * count_bits(bits_of(coarse < value))
            below += count_bits(bits_of(load(own, below, _FAN) < value))
            bins[row, column] = where(value == value, below + 1, MISSING_BIN)
