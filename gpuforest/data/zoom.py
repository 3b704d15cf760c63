"""Zoom columns, through which byte kernels search a feature of more than 255 bins.

A *fine* feature has edges of its own, among which are those of its ordinary column. A
value's *rank* is the number of fine edges below it. At level L a *cell* is a run of
16 ** L ranks, and a zoom column holds the cell's number modulo 255. So any *window* of
255 cells that does not wrap around reads as an ordinary column. Each level has two
columns, half a period apart, so that any 128 consecutive cells lie in a window.

A model splits on no zoom column, but on *span* columns of 254 fine edges. Each is
followed by a twin, whose edges are the values just below the span's own.
"""

from typing import NamedTuple

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.primitives import Value

MAX_FINE_BINS = 2**16 - 1
LEVEL_BITS = 4
PERIOD = BINS - 1
PHASE = PERIOD // 2
SPAN_EDGES = BINS - 2
NO_RANK = -1  # Of a missing value.

# A row of `Zoom.features`.
(
    ORDINARY,  # The feature's ordinary column.
    FIRST_ZOOM,  # Its zoom columns follow this one, by level and then by phase.
    FIRST_SPAN,  # Its first span column in the model's binning.
    LEVELS,
    LAST_RANK,
    FIRST_CENTRE,
    FEATURE_FIELDS,
) = range(7)


class Zoom(NamedTuple):
    """The fine features of some training data."""

    binning: Binning  # The model's: the training columns, and then the spans.
    features: Array  # (fine features, 6) int64, on the host
    ranks: Array  # (fine features, rows) int32
    tops: Array  # (fine features, 256) int32: each ordinary bin's highest rank
    centres: Array  # flat float64: a typical value of each rank

    @property
    def columns(self) -> slice:
        first = int(self.features[0, FIRST_ZOOM])
        return slice(first, first + 2 * int(self.features[:, LEVELS].sum()))


def place_in_cycle(rank: Value, level: Value, phase: Value) -> Value:
    """Give a number whose quotient by PERIOD is the window, and the rest the code."""
    return (rank >> (LEVEL_BITS * level)) + PHASE * phase
