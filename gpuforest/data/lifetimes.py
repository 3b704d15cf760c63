"""Survival targets: whether each row had its event, and when it was last seen."""

from typing import Any

from gpuforest.arrays import Array, namespace_of
from gpuforest.data.libraries import is_host
from gpuforest.data.targets import finite_floats, open_columns

EVENT, TIME = range(2)
_LAYOUT = "a structured array of (event, time), or a table of those two columns"


def read_lifetimes(y: Any, n_rows: int) -> Array:
    """Give (rows, 2) float64, in which an event is 1 and a censored time 0."""
    if y is None:
        raise ValueError(f"A survival model requires y to be passed, as {_LAYOUT}.")
    fields = y.dtype.names if is_host(y) else None
    parts = [y[field] for field in fields] if fields else [y]
    columns = [own for part in parts for own in open_columns(part, n_rows, "y")[0]]
    if len(columns) != 2:
        raise ValueError(f"y must be {_LAYOUT}, and it has {len(columns)}.")
    events, times = map(finite_floats, columns, ("y (event)", "y (time)"))
    xp = namespace_of(times)
    if xp.any(is_other := (events != 0.0) & (events != 1.0)):
        raise ValueError(
            "The event comes first in y, and must be True or 1, or else False or 0 "
            f"for a censored time; it holds {float(events[is_other][0])}."
        )
    if (earliest := float(xp.min(times))) < 0.0:
        raise ValueError(f"y holds a negative time, {earliest}.")
    if not xp.any(events > 0.0):
        raise ValueError("y holds no event: every time is censored.")
    return xp.stack([events, times], axis=1)
