"""Where a fit's time on the GPU goes, by CUDA events around each call that uses it."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from bench.cases import OURS, Case, Entries, Options
from bench.contenders import create
from bench.timing import load, seconds_of, warm_up

KERNEL, TRANSFER, OPERATION = "kernel", "transfer", "CuPy operation"
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_SPECIAL = "neg abs invert eq ne lt le gt ge getitem setitem"
_METHODS = (
    "all any argmax argmin argsort astype clip copy cumsum fill max mean min nonzero "
    "searchsorted sort sum take"
)
_READS = "get item tolist __bool__ __int__ __float__"
# These put nothing on a stream, and events around them would only add noise.
_HOST_ONLY = (
    "broadcast_to can_cast empty empty_like expand_dims finfo iinfo isdtype moveaxis "
    "permute_dims result_type squeeze"
)

Label = tuple[str, str]  # A kind of work, and its name.


class Timeline:
    """Events around the outermost of the calls that are wrapped."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._thread = cupy, threading.local()
        self.events: dict[Label, list[Any]] = collections.defaultdict(list)

    def is_inside(self) -> bool:
        return getattr(self._thread, "is_inside", False)

    def wrap(self, function: Any, label: Callable[..., Label]) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if self.is_inside():
                return function(*arguments, **keywords)
            start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
            self._thread.is_inside = True
            try:
                start.record(keywords.get("stream"))
                result = function(*arguments, **keywords)
                end.record(keywords.get("stream"))
            finally:
                self._thread.is_inside = False
            self.events[label(*arguments)].append((start, end))
            return result

        return timed

    def milliseconds(self) -> dict[Label, float]:
        return {
            label: sum(self._cupy.cuda.get_elapsed_time(*pair) for pair in pairs)
            for label, pairs in self.events.items()
        }


def _targets(
    cupy: Any, runtime: Any
) -> Iterator[tuple[Any, str, Callable[..., Label]]]:
    """Give each attribute to wrap, with its owner and what labels a call of it."""

    def named(kind: str, name: str) -> Callable[..., Label]:
        return lambda *_: (kind, name)

    def conversion(source: Any, *_: Any) -> Label:
        is_upload = not isinstance(source, cupy.ndarray)
        return (TRANSFER, "upload") if is_upload else (OPERATION, "asarray")

    yield runtime, "launch", lambda _, kernel, *rest: (KERNEL, kernel.__name__)
    yield runtime, "asarray", lambda _, *rest: conversion(*rest)
    yield cupy, "asarray", conversion
    yield cupy._core.fusion.Fusion, "__call__", lambda self, *_: (OPERATION, self.name)
    yield cupy.ndarray, "set", named(TRANSFER, "upload")
    for name in _READS.split():
        yield cupy.ndarray, name, named(TRANSFER, "download")
    operators = [form + name for name in _OPERATORS.split() for form in ("", "r", "i")]
    for name in (*operators, *_SPECIAL.split()):
        yield cupy.ndarray, f"__{name}__", named(OPERATION, f"__{name}__")
    for name in _METHODS.split():
        yield cupy.ndarray, name, named(OPERATION, name)
    for name, value in vars(runtime.xp).items():
        is_function = callable(value) and not isinstance(value, type)
        if is_function and name[0] != "_" and name not in _HOST_ONLY.split():
            label = conversion if name == "asarray" else named(OPERATION, name)
            yield runtime.xp, name, label


@contextlib.contextmanager
def recording() -> Iterator[Timeline]:
    import cupy

    from gpuforest.kernels.cuda.runtime import Runtime

    timeline = Timeline(cupy)
    with contextlib.ExitStack() as patches:
        for owner, name, label in list(_targets(cupy, Runtime)):
            timed = timeline.wrap(getattr(owner, name), label)
            patches.enter_context(mock.patch.object(owner, name, timed))
        yield timeline


def profile(case: Case, names: list[str], options: Options) -> Entries:
    """Time the parts of a warm fit, without graphs, which would hide their kernels."""
    split, name = load(case.data, options), "gpuforest-no-graphs"
    warm_up(case, name, split, options)
    contender = create(name, case.model, split.classes, options)
    with recording() as timeline:
        seconds = seconds_of(
            functools.partial(contender.fit, split.X, split.y), options
        )
    totals, by_kind = timeline.milliseconds(), collections.Counter()
    table = []
    for label in sorted(totals, key=totals.get, reverse=True):
        (kind, what), total, calls = label, totals[label], len(timeline.events[label])
        by_kind[kind] += total
        table.append(
            {"work": what, "kind": kind, "calls": calls, "ms": total}
            | {"µs each": 1e3 * total / calls, "% of fit": total / seconds / 10}
        )
    parts = [f"{total:,.1f} ms in {kind}s" for kind, total in by_kind.most_common()]
    note = (
        f"{', '.join(parts)}, {1e3 * seconds - by_kind.total():,.1f} ms between them. "
        "Graphs are off. On an idle GPU a time includes the host's time to launch."
    )
    return {OURS: {"value": seconds, "note": note, "table": table}}
