"""A fit's own memory pool, all of which goes back to the driver afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy


def pool_in_use() -> Any:
    """Give the CuPy pool that new arrays come from; None under RMM and the like."""
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return owner if isinstance(owner, cupy.cuda.MemoryPool) else None


def _allocate(size: int) -> Any:
    """Take memory from the driver, with what CuPy's own pool has spare if need be."""
    try:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    except cupy.cuda.runtime.CUDARuntimeError:
        cupy.get_default_memory_pool().free_all_blocks()
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)


class _Pool(cupy.cuda.MemoryPool):
    is_closed = False

    def lend(self, size: int) -> Any:
        block = self.malloc(size)
        loan = _Loan(self, block)
        memory = cupy.cuda.UnownedMemory(block.ptr, size, loan, block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)


class _Loan:
    """Empties a closed pool as its last arrays go: a dropped one keeps its blocks."""

    def __init__(self, pool: _Pool, block: Any) -> None:
        self._pool, self._block = pool, block
        self._device = cupy.cuda.Device(block.device_id)

    def __del__(self) -> None:
        del self._block
        if self._pool.is_closed:
            with self._device:
                self._pool.free_all_blocks()


@contextmanager
def own_pool() -> Iterator[None]:
    """Pool the current GPU's memory apart, unless the user has chosen an allocator."""
    default = cupy.get_default_memory_pool()
    if pool_in_use() is not default:
        yield
        return
    pool = _Pool(_allocate)
    if limit := default.get_limit():
        default.free_all_blocks()
        pool.set_limit(max(1, limit - default.total_bytes()))
    try:
        with cupy.cuda.using_allocator(pool.lend):
            yield
    finally:
        pool.is_closed = True
        pool.free_all_blocks()
