"""Bring a stored state from an earlier format to the current one, a step at a time.

The state is not yet checked, so a step passes on whatever it does not recognise.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.edges import Binning, without_padding
from gpuforest.explain.state import QUANTILE_INTERVALS
from gpuforest.formulas.layout import BINS
from gpuforest.io.trees import UNUSED_EDGES

State = tuple[Any, Mapping[str, Array]]


def _ragged_edges(padded: Array | None) -> dict[str, Array]:
    if padded is None or padded.dtype != np.float64 or padded.shape[1:] != (BINS,):
        return {}
    starts, edges = without_padding(padded)
    columns = np.zeros(len(padded), np.int32)
    gaps = Binning(1, columns, columns != 0, starts, edges).all_gaps()
    counts = np.minimum(np.diff(starts), BINS - 1).astype(np.uint8)
    return {
        "edge_counts": counts,
        "edges": edges,
        "gaps": gaps,
        UNUSED_EDGES: np.array(True),
    }


def _from_format_1(state: Any, arrays: Mapping[str, Array]) -> State:
    """Its bags withheld no row. Its intervals were unbounded, or plain quantiles.

    It padded each column's edges with infinity, and its schema listed every feature.
    """
    arrays = {**arrays, **_ragged_edges(arrays.get("edges"))}
    match state:
        case {"bags": dict(bags)}:
            state = state | {"bags": bags | {"withholds": False}}
    match state:
        case {"schema": {"kinds": list(kinds)} as schema}:
            listed = {"n_features": len(kinds), "listed": list(range(len(kinds)))}
            state = state | {"schema": listed | schema}
    added: dict[str, Any] = {}
    if (floors := arrays.get("attributes/_interval_floors")) is not None:
        widest = np.finfo(np.float64).max
        added["_interval_limits"] = np.tile([-widest, widest], (floors.size, 1))
    elif "attributes/_leaf_targets" in arrays:
        added[QUANTILE_INTERVALS] = np.array(True)
    match state:
        case {"attributes": list(names)}:
            state = state | {"attributes": [*names, *added]}
    return state, {**arrays, **{f"attributes/{name}": added[name] for name in added}}


_STEPS = (_from_format_1,)


def migrated(version: int, state: Any, arrays: Mapping[str, Array]) -> State:
    for step in _STEPS[version - 1 :]:
        state, arrays = step(state, arrays)
    return state, arrays
