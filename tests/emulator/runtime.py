"""A stand-in for `gpuforest.kernels.cuda.runtime.Runtime` that needs no GPU."""

import ctypes
from typing import NamedTuple

import array_api_strict
import numpy as np

from gpuforest.arrays import to_host
from tests.emulator import memory, watch
from tests.emulator.build import build, engine
from tests.emulator.memory import address_of, allocation_of, is_on_device
from tests.emulator.toolchain import KernelError

MAX_THREADS = 1024
MAX_BLOCKS = 2**31 - 1
MAX_STATIC_SHARED_BYTES = 48 << 10
_SCALARS = {bool: "bool", int: "int64", float: "float64"}


class Operand(ctypes.Structure):
    """Mirrors interface.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 3),
        ("scalar", ctypes.c_int64),
        ("is_shared", ctypes.c_int64),
        ("first_cell", ctypes.c_int64),
        ("cell_shift", ctypes.c_int64),
        ("written", ctypes.c_void_p),
        ("accesses", ctypes.c_int64),
        ("most_accesses", ctypes.c_int64),
        ("sectors", ctypes.c_int64),
    )


class Traffic(NamedTuple):
    """What one launch did to one of its arrays."""

    kernel: str
    array: str
    accesses: int
    most_accesses: int  # By any one block.
    sectors: int


class _Graph(NamedTuple):
    runtime: object
    launches: list

    def launch(self):
        self.runtime.counters.graphs += 1
        for launch in self.launches:
            self.runtime.launch(*launch)


def _illegal(kernel, reason):
    return KernelError(f"{kernel.__name__}: illegal launch: {reason}")


def _parameter(kernel, name, value):
    """Give an argument's part of the signature."""
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise _illegal(kernel, f"{name} does not fit int64")
    if type(value) in _SCALARS:
        return _SCALARS[type(value)], 0
    if isinstance(value, np.ndarray | memory.Array) and not is_on_device(value):
        raise _illegal(kernel, f"{name} is a host array")
    if not is_on_device(value):
        raise _illegal(kernel, f"{name} is of the unsupported type {type(value)}")
    data = value._array
    if not 1 <= data.ndim <= 3:
        raise _illegal(kernel, f"{name} has {data.ndim} dimensions")
    if not data.flags.c_contiguous:
        raise _illegal(kernel, f"{name} is not contiguous")
    if not data.flags.aligned:
        raise _illegal(kernel, f"{name} is misaligned")
    return data.dtype.name, data.ndim


def _place_arrays(placed):
    """Describe (operand, NumPy array) pairs, and count the race detector's cells."""
    groups = {}
    for operand, data in placed:
        operand.data, operand.bytes = address_of(data), data.nbytes
        operand.shape[: data.ndim] = data.shape
        if data.size:
            groups.setdefault(id(allocation_of(data)), []).append((operand, data))
    cells = 0
    for group in groups.values():
        shift = min(data.itemsize for _, data in group).bit_length() - 1
        start = min(operand.data for operand, _ in group)
        for operand, _ in group:
            operand.cell_shift = shift
            operand.first_cell = cells + ((operand.data - start) >> shift)
        cells = max(each.first_cell + (each.bytes >> shift) for each, _ in group)
    return cells


class EmulatedRuntime:
    """Runs kernels on the CPU, and raises KernelError at their first fault.

    Array operations are counted and checked only inside `activate` or `watching`.
    `seed` sets the order in which blocks, warps and lanes take turns.
    """

    xp = array_api_strict
    device = memory.DEVICE
    uses_graphs = True

    def __init__(
        self,
        shared_bytes=48 << 10,
        multiprocessors=2,
        free_bytes=1 << 30,
        name="cuda:0",
        seed=0,
    ):
        self.name = name
        self.multiprocessors = multiprocessors
        self.shared_bytes = shared_bytes
        self.counters = watch.Counters()
        self.counters.capacity = free_bytes
        self.launched = {}  # Its keys are each (kernel, signature, threads), in order.
        self._random = np.random.default_rng(seed)

    def watching(self):
        """Hook array_api_strict inside a `with` block, which gets the counters."""
        return watch.watching(self.counters)

    activate = fitting = watching

    def capture(self, launches):
        return _Graph(self, launches)

    def cumulative_sum(self, line):
        return self.xp.cumulative_sum(line)

    def free_bytes(self):
        return max(self.counters.capacity - self.counters.live_bytes, 0)

    def launch(self, kernel, blocks, threads, arguments, shared_bytes=0):
        for what, count, least, most in (
            ("blocks", blocks, 1, MAX_BLOCKS),
            ("threads", threads, 1, MAX_THREADS),
            ("bytes of shared memory", shared_bytes, 0, self.shared_bytes),
        ):
            if type(count) is not int or not least <= count <= most:
                reason = f"{count!r} {what}, not an int from {least} to {most}"
                raise _illegal(kernel, reason)
        names = kernel.__code__.co_varnames[: kernel.__code__.co_argcount]
        if len(names) != len(arguments):
            raise _illegal(kernel, f"{len(arguments)} arguments, not {len(names)}")
        signature = tuple(
            _parameter(kernel, name, value)
            for name, value in zip(names, arguments, strict=True)
        )
        program = build(kernel, signature, threads)
        shared = self._allocate_shared(kernel, program, shared_bytes)
        self.launched[kernel, signature, threads] = None
        self.counters.kernels[kernel.__name__] += 1

        operands = (Operand * (len(names) + len(shared)))()
        placed, flags = [], []
        for operand, name, value in zip(operands, names, arguments, strict=False):
            operand.name = name.encode()
            if type(value) in _SCALARS:
                is_float = type(value) is float
                operand.scalar = np.float64(value).view(np.int64) if is_float else value
                continue
            placed.append((operand, value._array))
            if (written := memory.written_flags(value._array)) is not None:
                flags.append(written)  # An address alone would not keep it alive.
                operand.written = address_of(written)
        for operand, (name, data) in zip(operands[len(names) :], shared, strict=True):
            operand.name, operand.is_shared = name.encode(), True
            placed.append((operand, data))
        cells, seed = _place_arrays(placed), int(self._random.integers(2**63))
        if fault := engine()(
            program.entry, operands, blocks, threads, cells, seed, program.synchronises
        ):
            raise KernelError(f"{kernel.__name__}: {fault.decode()}")
        self.counters.traffic += [
            Traffic(kernel.__name__, name, own.accesses, own.most_accesses, own.sectors)
            for name, own in zip(names, operands, strict=False)
            if own.accesses
        ]

    def _allocate_shared(self, kernel, program, dynamic_bytes):
        """Give each shared array's name and memory. The dynamic ones overlap."""
        static = sum(each.item_bytes * (each.length or 0) for each in program.shared)
        if (
            static > MAX_STATIC_SHARED_BYTES
            or static + dynamic_bytes > self.shared_bytes
        ):
            reason = (
                f"{static} static and {dynamic_bytes} dynamic bytes of shared memory"
            )
            raise _illegal(kernel, f"{reason} are too many")
        dynamic = np.empty(dynamic_bytes, np.uint8)
        return [
            (
                name,
                np.ndarray(dynamic_bytes // size, f"u{size}", dynamic)
                if length is None
                else np.empty(length, f"u{size}"),
            )
            for name, size, length in program.shared
        ]

    def asarray(self, array):
        if not is_on_device(array):
            return self.upload(np.ascontiguousarray(to_host(array)))
        data = self._data_of(array)
        if not data.flags.c_contiguous:
            watch.require_written("contiguous", [array])
            data = data.copy()
            self.counters.operations["contiguous"] += 1
            self.counters.allocate(data)
        return memory.on_device(data)

    def reinterpret(self, array, dtype):
        """Takes a dtype of `xp`, or of NumPy, which is what CuPy's are."""
        dtype = getattr(dtype, "_np_dtype", dtype)
        return memory.on_device(self._data_of(array).view(dtype))

    def upload(self, array):
        if is_on_device(array):
            return array
        data = np.array(array)
        self.counters.upload(data)
        return memory.on_device(data)

    def download(self, array, target=None):
        data = self._data_of(array)
        watch.require_written("download", [array])
        self.counters.read("download", data)
        target = np.empty_like(data) if target is None else target
        target[...] = data
        return target

    @staticmethod
    def _data_of(array):
        if not is_on_device(array):
            raise TypeError(f"expected a device array, not a host {type(array)}")
        return array._array
