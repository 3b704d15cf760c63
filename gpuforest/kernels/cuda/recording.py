"""Launches that are put off, fused where they are small, and replayed as a graph."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuforest.kernels.cuda.collectives import BLOCK
from gpuforest.kernels.cuda.rewriting import Function, in_turn, over_items

if TYPE_CHECKING:
    from gpuforest.kernels.cuda.runtime import Runtime

_FUSED_ITEMS = 16 * BLOCK  # More keep one block busy for longer than a launch takes.
_PARAMETER_BYTES = 4096  # CUDA's limit for a kernel.


class Launch(NamedTuple):
    kernel: Function
    blocks: int
    threads: int
    arguments: Sequence[Any]
    shared_bytes: int = 0


class Call(NamedTuple):
    """A routine for each of some items."""

    routine: Function
    dimensions: int
    arguments: Sequence[Any]  # The number of items and their last axis come first.

    def alone(self) -> Launch:
        kernel = over_items(self.routine, self.dimensions)
        return Launch(kernel, -(-self.arguments[0] // BLOCK), BLOCK, self.arguments)


def _together(calls: list[Call]) -> Launch:
    """Pass each array once. Numbers stay apart, as they differ from step to step."""
    if len(calls) == 1:
        return calls[0].alone()
    arguments: list[Any] = []
    known: dict[int, int] = {}
    parts = []
    for routine, dimensions, own in calls:
        places = []
        for value in own:
            place = len(arguments)
            if not isinstance(value, bool | int | float):
                place = known.setdefault(id(value), place)
            arguments += [value] * (place == len(arguments))
            places.append(place)
        parts.append((routine, dimensions, tuple(places)))
    return Launch(in_turn(tuple(parts)), 1, BLOCK, arguments)


def _fits(launch: Launch) -> bool:
    """An array is a pointer and a size, with a length and a stride for each axis."""
    sizes = (
        16 + 16 * value.ndim if hasattr(value, "ndim") else 8
        for value in launch.arguments
    )
    return sum(sizes) <= _PARAMETER_BYTES


def _fused(steps: list[Launch | Call]) -> Iterator[Launch]:
    small: list[Call] = []
    for step in steps:
        is_small = isinstance(step, Call) and step.arguments[0] <= _FUSED_ITEMS
        if isinstance(step, Call) and is_small and _fits(_together([*small, step])):
            small.append(step)
            continue
        if small:
            yield _together(small)
        small = []
        if isinstance(step, Launch):
            yield step
        elif is_small:
            small.append(step)
        else:
            yield step.alone()
    if small:
        yield _together(small)


class Replay:
    """It keeps the steps' arrays alive, since a graph holds only their addresses."""

    def __init__(self, runtime: "Runtime", steps: list[Launch | Call]) -> None:
        self._runtime, self._launches = runtime, list(_fused(steps))
        self._has_run, self._graph = False, None

    def __call__(self) -> None:
        runtime = self._runtime
        # A graph takes a while to make, so work that runs once gets none.
        if self._graph is None and self._has_run and runtime.uses_graphs:
            self._graph = runtime.capture(self._launches)
        self._has_run = True
        if self._graph is not None:
            self._graph.launch()
            return
        for launch in self._launches:
            runtime.launch(*launch)
