"""Hook array_api_strict, to count and check what host code does to device arrays."""

import collections
import contextlib
import functools
import gc
import math
import threading
import weakref
from types import FunctionType

import array_api_strict
import numpy as np

from tests.emulator import memory
from tests.emulator.memory import Array, allocation_of, is_on_device
from tests.emulator.toolchain import KernelError

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_IN_PLACE = {f"__i{name}__" for name in _BINARY.split()}
_SCALAR_READS = {"__bool__", "__int__", "__float__", "__complex__", "__index__"}
_OTHERS = "abs neg pos invert eq ne lt le gt ge getitem setitem dlpack"
_METHODS = {
    *(f"__{side}{name}__" for name in _BINARY.split() for side in ("", "r")),
    *(f"__{name}__" for name in _OTHERS.split()),
    *(_IN_PLACE | _SCALAR_READS | {"to_device"}),
}
_GATHERS = {"__getitem__", "take", "take_along_axis"}
_TRANSFERS = {"asarray", "to_device"}


class Counters:
    """What a runtime has done since `reset`. Each Counter is keyed by name."""

    def __init__(self):
        self.live_bytes, self.capacity = 0, math.inf
        self.reset()

    def reset(self):
        self.kernels = collections.Counter()
        self.operations = collections.Counter()  # Array operations, but not views.
        self.reads = collections.Counter()  # Whatever makes the host wait.
        self.uploads = self.graphs = 0
        self.traffic = []
        self.read_bytes = self.uploaded_bytes = 0
        self.allocated_bytes = 0
        self.peak_bytes = self.live_bytes

    @property
    def launches(self):
        return self.kernels.total() + self.operations.total()

    @property
    def host_reads(self):
        return self.reads.total()

    def read(self, name, data):
        self.reads[name] += 1
        self.read_bytes += data.nbytes

    def upload(self, data):
        self.uploads += 1
        self.uploaded_bytes += data.nbytes
        self.allocate(data)

    def allocate(self, data):
        owner = allocation_of(data)
        if self.live_bytes + owner.nbytes > self.capacity:
            gc.collect()  # As CuPy's pool does before it gives up.
        if owner.nbytes > (free := self.capacity - self.live_bytes):
            raise KernelError(
                f"out of device memory: {owner.nbytes:,} bytes wanted, {free:,} free"
            )
        self.allocated_bytes += owner.nbytes
        self.live_bytes += owner.nbytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        weakref.finalize(owner, self._release, owner.nbytes)

    def _release(self, size):
        self.live_bytes -= size


def _arrays_in(values):
    for value in values:
        if isinstance(value, Array):
            yield value
        elif isinstance(value, list | tuple):
            yield from _arrays_in(value)


def _waits(name, arguments):
    """Tell whether CuPy would wait for the device, mostly to learn a result's size."""
    if name in ("__getitem__", "__setitem__"):
        key = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
        return any(
            any(map(is_on_device, (part.start, part.stop, part.step)))
            if isinstance(part, slice)
            else is_on_device(part) and part.dtype == array_api_strict.bool
            for part in key
        )
    if name == "repeat":
        return is_on_device(arguments[1])
    return name in ("nonzero", "clip") or name.startswith("unique_")


def require_written(name, arrays, select=None):
    """Refuse to read unwritten items; `select` picks those read from a mask of them."""
    for array in arrays:
        mask = memory.unwritten_items(array._array)
        if mask is not None and (
            select is None or select(memory.on_device(mask))._array.any()
        ):
            raise KernelError(
                f"{name}: read of unwritten memory, in an array of shape {array.shape}"
            )


def _observe(counters, name, function, arguments, keywords):
    inputs = [
        a for a in _arrays_in((*arguments, *keywords.values())) if is_on_device(a)
    ]
    if inputs and (name in _SCALAR_READS or name == "__dlpack__"):
        require_written(name, inputs)
        counters.read(name, inputs[0]._array)
        # A copy, or `to_host` would give a live view of device memory.
        return function(memory.on_device(inputs[0]._array.copy()), **keywords)
    if inputs and _waits(name, arguments):
        counters.reads[name] += 1
    if inputs and (name in _IN_PLACE or name == "__setitem__"):
        require_written(name, inputs if name in _IN_PLACE else inputs[1:])
        result = function(*arguments, **keywords)
        counters.operations[name] += 1
        if name == "__setitem__":
            target, key = arguments[:2]
            memory.mark_written(target._array, getattr(key, "_array", key))
        return result

    result = function(*arguments, **keywords)
    outputs = list(_arrays_in([result]))
    if not outputs or not (inputs or is_on_device(outputs[0])):
        return result
    if name in _TRANSFERS and bool(inputs) != is_on_device(result):
        require_written(name, inputs)
        result = Array._new(np.array(result._array), device=result.device)
        if inputs:
            counters.read(name, result._array)
        else:
            counters.upload(result._array)
        return result

    owners = {id(allocation_of(array._array)) for array in inputs}
    fresh = [a for a in outputs if id(allocation_of(a._array)) not in owners]
    fresh = [array for array in fresh if is_on_device(array)]
    if not fresh:
        return result
    if name in _GATHERS:
        rest = arguments[1:]
        require_written(name, inputs[:1], lambda m: function(m, *rest, **keywords))
        require_written(name, inputs[1:])
        if len(inputs) == 1:  # NumPy copies a single item, where CuPy gives a view.
            return result
    elif not name.endswith("_like"):
        require_written(name, inputs)
    for array in fresh:
        counters.allocate(array._array)
    if name in ("empty", "empty_like"):
        memory.poison(result._array)
    else:
        counters.operations[name] += 1
    return result


_watchers = []  # The innermost one counts.
_lock = threading.Lock()
_thread = threading.local()


def _hook(name, function):
    @functools.wraps(function)
    def hooked(*arguments, **keywords):
        # array_api_strict builds some operations from others; count only the outer one.
        if getattr(_thread, "is_inside", False) or not (watchers := _watchers[-1:]):
            return function(*arguments, **keywords)
        _thread.is_inside = True
        try:
            return _observe(watchers[0], name, function, arguments, keywords)
        finally:
            _thread.is_inside = False

    return hooked


_HOOKS = [
    (owner, name, function, _hook(name, function))
    for owner, names in (
        (array_api_strict, array_api_strict.__all__),
        (Array, _METHODS),
    )
    for name in names
    if isinstance(function := getattr(owner, name), FunctionType)
]


@contextlib.contextmanager
def watching(counters):
    """Report to `counters` inside the block. Blocks may nest."""
    with _lock:
        if not _watchers:
            for owner, name, _, hooked in _HOOKS:
                setattr(owner, name, hooked)
        _watchers.append(counters)
    try:
        yield counters
    finally:
        with _lock:
            del _watchers[-1 - _watchers[::-1].index(counters)]
            if not _watchers:
                for owner, name, original, _ in _HOOKS:
                    setattr(owner, name, original)
