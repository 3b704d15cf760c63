"""A fit's memory traffic on a GPU, worked out on paper. Nothing here is measured.

"Ours" follows the CUDA kernels, and charges a whole 32-byte sector for a scattered
read, as if no cache helped. The floor is for a histogram method that moves only the
bytes that it uses, with float32 statistics and 32-bit row numbers. Trees are taken to
be balanced, and binning is left out.
"""

import math
from typing import NamedTuple

from bench.cases import OURS, Case, Entries, Options

BYTES_PER_SECOND = 3e12  # An H100's memory.
_SECTOR = 32
_IN_BAG = 1 - 1 / math.e


class Pass(NamedTuple):
    """What one stage costs for each row of each tree."""

    name: str
    ours: float
    floor: float
    atomics: float = 0.0  # In shared memory, 32 bits each, at the most.


def _gathered(size: int, depth: int) -> int:
    """Give the bytes moved to read an item, where a node has every 2^depth-th row."""
    return min(size << min(depth, 5), max(size, _SECTOR))


def _partition(levels: int, share: float = 1.0) -> Pass:
    # Row numbers are read to mark their side, and again to move them.
    moved = sum(12 + _gathered(1, depth) for depth in range(levels))
    return Pass("partition", share * moved, share * 9 * levels)


def _boosting_passes(features: int, levels: int, classes: int) -> list[Pass]:
    row_bytes, tiles = 8 * math.ceil(features / 8), math.ceil(features / 32)
    # Below the root, subtraction spares the larger sibling.
    shares = [1.0] + [0.5] * (levels - 1)
    moved = sum(
        share * (row_bytes + tiles * (4 + _gathered(16, depth)))
        for depth, share in enumerate(shares)
    )
    odds = 32 * (classes > 2)  # The softmax writes them, rewrites them and reads them.
    return [
        Pass("gradients, their scale and rounding", 32 + 16 + 36 + odds, 16),
        Pass(
            "histograms",
            moved,
            sum(shares) * (features + 12),
            sum(shares) * features * 5,
        ),
        _partition(levels - 1),
        Pass("update of predictions", row_bytes + 16, 8),
    ]


def _forest_passes(features: int, levels: int, classes: int) -> list[Pass]:
    draws = math.isqrt(features)
    row_items = (8, 4) if classes else (16,)  # A weight and a label, or two sums.
    moved = sum(
        4 + sum(_gathered(size, depth) for size in (1, *row_items))
        for depth in range(levels)
    )
    visits = _IN_BAG * levels
    return [
        Pass("bag, its scale and rounding", 16 + 4 * sum(row_items), 5),
        Pass(
            "histograms",
            _IN_BAG * draws * moved,
            visits * (draws + 9),
            visits * draws * 5,
        ),
        _partition(levels, _IN_BAG),
    ]


def estimate(case: Case, names: list[str], options: Options) -> Entries:
    data, model = case.data, case.model
    depth, trees = model.parameters.get("max_depth"), model.size
    if model.is_booster:
        leaves = model.parameters.get("max_leaf_nodes", 31)
        levels = depth or leaves.bit_length() + 1
        passes = _boosting_passes(data.features, levels, data.classes)
        trees *= data.classes if data.classes > 2 else 1
    else:
        levels = min(depth or math.inf, math.ceil(math.log2(_IN_BAG * data.rows)))
        passes = _forest_passes(data.features, levels, data.classes)
    passes.append(Pass("all", *map(sum, list(zip(*passes, strict=True))[1:])))
    seconds = data.rows * trees / BYTES_PER_SECOND
    table = [
        {
            "estimate, per row and tree": each.name,
            "bytes": round(each.ours),
            "floor": round(each.floor),
            "atomics": round(each.atomics),
            "fit's ms at 3 TB/s": 1e3 * seconds * each.ours,
            "floor's ms": 1e3 * seconds * each.floor,
        }
        for each in passes
    ]
    value, note = passes[-1].ours / passes[-1].floor, "an estimate, not a measurement"
    return {OURS: {"value": value, "note": note, "table": table}}
