"""Threads that share a kernel's items.

A boosting step on a small table lasts microseconds, less than it takes to wake a Python
thread. So helpers wait for work in compiled code, without the GIL, for a short while
after each job. The caller works too, and never depends on a helper turning up. Numba's
own threading layers are avoided: one aborts on concurrent calls, another after `fork`.

Python handles Ctrl-C only between compiled calls. So once a second a kernel stops at
the end of an item, and returns the position from which its caller resumes it.
"""

import functools
import os
import threading
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuforest.kernels.cpu.compiler import Function, bind, compile_kernel
from gpuforest.kernels.cpu.instructions import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_replace,
    pause,
    whole_seconds,
)
from gpuforest.kernels.cpu.views import as_views, stack_integers, tail
from gpuforest.kernels.host import no_fork
from gpuforest.kernels.pool import try_to_start

# Entries of a mailbox. Counters that threads fight over get a cache line each.
_MODE, _FUNCTION, _ARGUMENTS, _ITEMS = range(4)
_UNCLAIMED, _FINISHED, _MAILBOX_SIZE = 16, 32, 48
_ALONE, _SHARED, _RECORDING = range(3)
_ARGUMENT_WORDS = 160  # In a record, they follow the mailbox.
_PATIENCE_SECONDS = 0.0008  # How long a helper waits for work before it sleeps.
_DONE = -1  # In place of a position.
_ITEM_BITS = 32  # A replay's position is a record's index, and then an item's.
_JOB_TYPES = (types.voidptr, types.int64, types.int64)
_INT64 = ir.IntType(64)

# A body does one item: `body(item, worker, arguments)`, where worker 0 is the caller.
Body = Callable[[int, int, Any], None]


def _job_maker(body: Body) -> Any:
    @intrinsic
    def make_job(typing_context: Any, arguments: Any, room: Any) -> Any:
        """Store the arguments, and give the address of a function that does an item."""
        callee = typing_context.resolve_value_type(body)
        call = callee.get_call_type(typing_context, (*_JOB_TYPES[1:], arguments), {})

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            shape = context.call_conv.get_function_type(types.none, _JOB_TYPES)
            job = ir.Function(
                builder.module, shape, builder.module.get_unique_name("job")
            )
            job.linkage = "internal"
            inner = ir.IRBuilder(job.append_basic_block())
            packed, item, worker = context.call_conv.get_arguments(job)
            unpacked = inner.load(inner.bitcast(packed, values[0].type.as_pointer()))
            context.get_function(callee, call)(inner, [item, worker, unpacked])
            context.call_conv.return_native_none(inner)
            assert context.get_abi_sizeof(values[0].type) <= 8 * _ARGUMENT_WORDS
            stored = builder.extract_value(values[1], 0)
            builder.store(
                values[0], builder.bitcast(stored, values[0].type.as_pointer())
            )
            return builder.ptrtoint(job, _INT64)

        return types.int64(arguments, room), generate

    return make_job


@intrinsic
def _call_job(
    typing_context: Any, job: Any, packed: Any, item: Any, worker: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = context.call_conv.get_function_type(types.none, _JOB_TYPES)
        function = builder.inttoptr(values[0], shape.as_pointer())
        result = cgutils.alloca_once(builder, shape.args[0].pointee)
        error = cgutils.alloca_once(builder, shape.args[1].pointee)
        arguments = builder.inttoptr(values[1], cgutils.voidptr_t)
        builder.call(function, [result, error, arguments, *values[2:]])
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), generate


def _work(mailbox: Any, worker: int) -> bool:
    """Do an item, if there is one. A job stays in place until its last is finished."""
    unclaimed = atomic_load(mailbox, _UNCLAIMED)
    if unclaimed > 0 and atomic_replace(mailbox, _UNCLAIMED, unclaimed, unclaimed - 1):
        item = mailbox[_ITEMS] - unclaimed
        _call_job(mailbox[_FUNCTION], mailbox[_ARGUMENTS], item, worker)
        atomic_add(mailbox, _FINISHED, 1)
    return bool(unclaimed > 0)


def _withdraw(mailbox: Any) -> int:
    """Take back the items that no thread has claimed, and count them."""
    while True:
        unclaimed: int = atomic_load(mailbox, _UNCLAIMED)
        if atomic_replace(mailbox, _UNCLAIMED, unclaimed, 0):
            return unclaimed


def _share(
    mailbox: Any, mode: int, first: int, stop: int, job: int, packed: int, second: int
) -> int:
    """Do items while `second` lasts, and give the first that is left, or `stop`."""
    if mode == _ALONE:
        for item in range(first, stop):
            _call_job(job, packed, item, 0)
            if whole_seconds() != second:
                return item + 1
        return stop
    mailbox[_FUNCTION], mailbox[_ARGUMENTS], mailbox[_ITEMS] = job, packed, stop
    mailbox[_FINISHED] = first
    atomic_add(mailbox, _UNCLAIMED, stop - first)
    while atomic_load(mailbox, _FINISHED) < stop:
        if not _work(mailbox, 0):
            pause()
        elif whole_seconds() != second:
            stop -= _withdraw(mailbox)
    return stop


_make_job: Any = None  # Bound for each body.


def _drive(mailbox: Any, position: int, items: int, arguments: Any) -> int:
    box, room = as_views(mailbox), stack_integers(_ARGUMENT_WORDS)
    if box[_MODE] == _RECORDING:
        room = tail(box, _MAILBOX_SIZE)
    job = _make_job(as_views(arguments), room)
    if box[_MODE] == _RECORDING:
        box[_FUNCTION], box[_ITEMS] = job, items
        return _DONE
    packed = address_of(room, 0)
    item = _share(box, box[_MODE], position, items, job, packed, whole_seconds())
    return item if item < items else _DONE


def _replay(mailbox: Any, position: int, items: int, arguments: Any) -> int:
    box, records = as_views((mailbox, arguments[0]))
    first, second = position & ((1 << _ITEM_BITS) - 1), whole_seconds()
    for index in range(position >> _ITEM_BITS, items):
        record = tail(records, (index, 0))
        mode, packed = record[_MODE] & box[_MODE], address_of(record, _MAILBOX_SIZE)
        stop = record[_ITEMS]
        item = _share(box, mode, first, stop, record[_FUNCTION], packed, second)
        if item < stop or whole_seconds() != second:
            return index << _ITEM_BITS | item
        first = 0
    return _DONE


def _serve(mailbox: Any, worker: int, patience: int) -> None:
    idle = 0
    while idle < patience:
        idle = 0 if _work(as_views(mailbox), worker) else idle + 1
        pause()


def driver(body: Body, name: str = "") -> Function:
    """Compile a body for `Team.run`."""
    template = bind(_drive, _make_job=_job_maker(body))
    return compile_kernel(template, name or body.__name__, body)


_serve_compiled = functools.cache(lambda: compile_kernel(_serve, "serve"))
_replay_compiled = functools.cache(lambda: compile_kernel(_replay, "replay"))
_NO_HELPERS = np.zeros(_MAILBOX_SIZE, np.int64)


@functools.cache
def _patience() -> int:
    """Count the looks for work that fill a helper's wait.

    One takes from a quarter of a nanosecond on Arm, which has no `pause`, to 50 on x86.
    """
    serve, looks = _serve_compiled(), 10_000
    seconds = min(timeit.Timer(lambda: serve(_NO_HELPERS, 0, looks)).repeat(4, 1))
    return round(looks * _PATIENCE_SECONDS / seconds)


def run_alone(kernel: Function, items: int, arguments: tuple[Any, ...]) -> None:
    position = 0
    while position != _DONE:
        position = kernel(_NO_HELPERS, position, items, arguments)


class _Helper(threading.Thread):
    """A daemon, since a team's threads are never told to end."""

    def __init__(self, mailbox: Any, worker: int) -> None:
        super().__init__(name="gpuforest", daemon=True)
        self._arguments = (mailbox, worker, _patience())
        self._is_awake = False
        self._bell = threading.Lock()  # Releasing it is one step, so safe from Ctrl-C.

    def run(self) -> None:
        while self._bell.acquire():
            self._is_awake = True
            _serve_compiled()(*self._arguments)
            self._is_awake = False

    def wake(self) -> None:
        if not self._is_awake and self._bell.locked():
            self._bell.release()


class Team:
    """The helpers for one number of threads, or as many of them as can be started."""

    def __init__(self, threads: int) -> None:
        self._mailbox = np.zeros(_MAILBOX_SIZE, np.int64)
        self._mailbox[_MODE] = _SHARED
        self._in_use = threading.Lock()
        helpers = (_Helper(self._mailbox, worker) for worker in range(1, threads))
        self._helpers = [helper for helper in helpers if try_to_start(helper)]

    def run(self, kernel: Function, items: int, arguments: tuple[Any, ...]) -> None:
        # If another thread has the team, the cores are busy anyway.
        if self._in_use.locked():
            return run_alone(kernel, items, arguments)
        with self._in_use:
            position = 0
            while position != _DONE:
                for helper in self._helpers:
                    helper.wake()
                position = kernel(self._mailbox, position, items, arguments)


_teams: dict[int, Team] = {}
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_teams.clear)


def team_of(threads: int) -> Team:
    if threads not in _teams:
        _patience()  # This loads a kernel, which takes the lock in another thread.
        with no_fork:
            _teams[threads] = _teams.get(threads) or Team(threads)
    return _teams[threads]


class Recording:
    """Kernel calls that are put off, and then run as one, any number of times."""

    def __init__(self, threads: int) -> None:
        self._threads, self._is_shared = threads, False
        self._records = np.empty((0, _MAILBOX_SIZE + _ARGUMENT_WORDS), np.int64)
        self._arguments: list[Any] = []  # The records hold only their addresses.

    def add(
        self, kernel: Function, items: int, arguments: tuple[Any, ...], is_shared: bool
    ) -> None:
        record = np.full(self._records.shape[1], _RECORDING)
        kernel(record, 0, items, arguments)
        record[_MODE] = _SHARED if is_shared else _ALONE
        self._records = np.vstack([self._records, record])
        self._arguments.append(arguments)
        self._is_shared |= is_shared

    def run(self) -> None:
        run = team_of(self._threads).run if self._is_shared else run_alone
        run(_replay_compiled(), len(self._records), (self._records,))
