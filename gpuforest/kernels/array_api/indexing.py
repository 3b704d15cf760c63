"""Gather and scatter, which let a routine run on all its items at once."""

from typing import Any

import array_api_compat

from gpuforest.arrays import Array, namespace_of


def scatter(target: Array, cells: Array, values: Array) -> None:
    """Set a C-contiguous array's flat `cells`, which are distinct or agree in value."""
    xp = namespace_of(target)
    if array_api_compat.is_numpy_array(target) or array_api_compat.is_cupy_array(
        target
    ):
        target.put(cells, values)
        return
    # The standard has no scatter, so each cell searches for its own value.
    order = xp.argsort(cells)
    cells, values = xp.take(cells, order), xp.take(values, order)
    flat = xp.reshape(target, (-1,))
    every = xp.arange(flat.shape[0], device=array_api_compat.device(target))
    found = xp.searchsorted(cells, every)
    found = xp.where(found < cells.shape[0], found, 0)
    flat = xp.where(xp.take(cells, found) == every, xp.take(values, found), flat)
    target[...] = xp.reshape(flat, target.shape)


def running_sums(amounts: Array) -> Array:
    """Give cumulative sums of whole numbers along the first axis, from zero.

    They are int64, whose differences stay exact even where the sums wrap around.
    """
    xp = namespace_of(amounts)
    return xp.cumulative_sum(xp.astype(amounts, xp.int64), axis=0, include_initial=True)


def run_starts(keys: Array) -> Array:
    """Give where each run of equal, sorted keys starts, and then their number."""
    xp = namespace_of(keys)
    edge = xp.ones_like(keys[:1], dtype=xp.bool)
    return xp.nonzero(xp.concat([edge, keys[1:] != keys[:-1], edge]))[0]


def sum_by_key(keys: Array, amounts: Array) -> tuple[Array, Array]:
    """Give the distinct keys, rising, and the float64 sums of their amounts."""
    xp = namespace_of(keys)
    order = xp.argsort(keys, stable=False)
    keys = xp.take(keys, order)
    starts = run_starts(keys)
    sums = xp.take(running_sums(xp.take(amounts, order, axis=0)), starts, axis=0)
    return xp.take(keys, starts[:-1]), xp.astype(
        sums[1:, ...] - sums[:-1, ...], xp.float64
    )


class Indexed:
    """An array indexed by arrays that broadcast together, as a kernel's is by numbers.

    Integers are read as int64 and floats as float64.
    """

    def __init__(self, array: Array) -> None:
        self.array, self.shape = array, array.shape
        self._xp = xp = namespace_of(array)
        self._device = array_api_compat.device(array)
        self._read_as = xp.bool
        if array.dtype != xp.bool:
            is_integer = xp.isdtype(array.dtype, "integral")
            self._read_as = xp.int64 if is_integer else xp.float64

    def _cells(self, index: Any) -> Array:
        cells = 0
        parts = index if isinstance(index, tuple) else (index,)
        for part, length in zip(parts, self.shape, strict=True):
            cells = cells * length + part
        if isinstance(cells, int):
            return self._xp.full(1, cells, dtype=self._xp.int64, device=self._device)
        return cells

    def _flat_pair(self, index: Any, values: Any) -> list[Array]:
        xp, cells = self._xp, self._cells(index)
        if isinstance(values, bool | int | float):
            values = xp.full_like(cells, values, dtype=self.array.dtype)
        pair = xp.broadcast_arrays(
            cells, xp.astype(values, self.array.dtype, copy=False)
        )
        return [xp.reshape(array, (-1,)) for array in pair]

    def __getitem__(self, index: Any) -> Array:
        xp, cells = self._xp, self._cells(index)
        found = xp.take(xp.reshape(self.array, (-1,)), xp.reshape(cells, (-1,)))
        return xp.astype(xp.reshape(found, cells.shape), self._read_as, copy=False)

    def __setitem__(self, index: Any, values: Any) -> None:
        cells, values = self._flat_pair(index, values)
        if cells.shape[0]:
            scatter(self.array, cells, values)

    def add_at(self, index: Any, amounts: Any) -> None:
        xp = self._xp
        cells, sums = sum_by_key(*self._flat_pair(index, amounts))
        before = xp.take(xp.reshape(self.array, (-1,)), cells)
        scatter(self.array, cells, before + xp.astype(sums, self.array.dtype))


def indexed(value: Any) -> Any:
    """Give a routine's argument as the routine reads it."""
    if isinstance(value, tuple):
        return type(value)(*map(indexed, value))
    return value if isinstance(value, bool | int | float) else Indexed(value)
