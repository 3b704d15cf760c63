"""Compile plain Python functions with Numba."""

import functools
import logging
import sys
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
from numba import types
from numba.core import codegen, compiler, event, registry
from numba.extending import overload

from gpuforest.formulas import primitives
from gpuforest.kernels.cpu import instructions, lanes, views
from gpuforest.kernels.cpu import primitives as cpu_primitives
from gpuforest.kernels.cpu.cache import DiskCache
from gpuforest.kernels.cpu.fingerprint import fingerprint, source_digest
from gpuforest.kernels.host import no_fork
from gpuforest.kernels.linking import reachable
from gpuforest.kernels.pool import shielded

Function = Callable[..., Any]

# Kernels allocate nothing and raise nothing, so they need no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# `_CalleeLibrary` overrides private methods. A later Numba compiles the slow way.
_LAST_CHECKED_NUMBA = (0, 68)
# These give operators and primitives their meaning, so every kernel depends on them.
_TOOLCHAIN = [
    source_digest(module.__name__)
    for module in (cpu_primitives, instructions, lanes, views, sys.modules[__name__])
]


class _Notice(event.Listener):
    """Explains the wait, once in a process, when a kernel of ours is not on disk."""

    _is_due = True

    def on_start(self, compilation: Any) -> None:
        if self._is_due and isinstance(compilation.data["dispatcher"], _Kernel):
            self._is_due = False
            logging.getLogger("gpuforest").warning(
                "gpuforest is compiling its CPU kernels for this machine, which takes "
                "some seconds. Later runs load them from disk."
            )

    def on_end(self, compilation: Any) -> None:
        """Numba requires this method."""


event.register("numba:compile", _Notice())


class _CalleeLibrary(codegen.JITCodeLibrary):
    """LLVM code that is only ever inlined.

    Numba would optimise it and make machine code of it, and again for every caller on
    the way up to the kernel. Doing so once saves two fifths of the time.
    """

    def _optimize_final_module(self) -> None:
        """Leave that to the kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        """With no machine code, there is no place to note a Python environment."""
        return SimpleNamespace(set_env=lambda name, environment: None)


class _CalleeCompiler(compiler.Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *others: Any) -> None:
        library = _CalleeLibrary(target.codegen(), "callee")
        super().__init__(typing, target, library, *others)


@functools.cache
def _make_callable(function: Function) -> None:
    """Let compiled code call a plain function, which is then inlined."""
    options: dict[str, Any] = {
        **_OPTIONS,
        "forceinline": True,
        "no_cpython_wrapper": True,
    }
    if numba.version_info.short <= _LAST_CHECKED_NUMBA:
        options["pipeline_class"] = _CalleeCompiler
    overload(function, jit_options=options, strict=False)(lambda *arguments: function)


def _plain_type(kind: Any) -> Any:
    """Forget whether arrays are writable or aligned, which views never ask."""
    if isinstance(kind, types.Array):
        return types.Array(kind.dtype, kind.ndim, kind.layout)
    if isinstance(kind, types.BaseTuple):
        parts = [_plain_type(part) for part in kind]
        return types.BaseTuple.from_types(parts, getattr(kind, "instance_class", None))
    return kind


class _Kernel(registry.CPUDispatcher):
    """Numba's dispatcher, which loads or compiles code for new types of arguments."""

    def __init__(self, function: Any, callees: list[Function]) -> None:
        options = {"nopython": True, "nogil": True, **_OPTIONS}
        super().__init__(function, targetoptions=options)
        self._cache = DiskCache(function.__qualname__)
        for callee in callees:
            if callee.__module__ != primitives.__name__:
                _make_callable(callee)

    def _compile_for_args(self, *arguments: Any) -> Any:
        # LLVM runs for seconds on end, and its callbacks swallow KeyboardInterrupt.
        load = super()._compile_for_args

        def load_between_forks() -> Any:
            with no_fork:
                return load(*arguments)

        return shielded(load_between_forks)

    def compile(self, signature: Any) -> Any:
        plain = tuple(map(_plain_type, signature))
        entry_point = super().compile(plain)
        if plain != signature and signature not in self.overloads:
            self._insert([kind._code for kind in signature], entry_point, False)
            self.overloads[signature] = self.overloads[plain]
        return entry_point


kernels_by_name: dict[str, _Kernel] = {}


def bind(template: Any, **names: Any) -> Any:
    """Copy a function, with some of its global names bound to other values."""
    return FunctionType(template.__code__, template.__globals__ | names)


def compile_kernel(function: Any, name: str, *callees: Function) -> Function:
    """Compile lazily. `callees` are those that the function reaches by other means."""
    functions = [each for root in (function, *callees) for each in reachable(root)]
    code = fingerprint(_TOOLCHAIN, function.__module__, function, callees)
    function = bind(function)
    function.__qualname__ = name = f"{name.lstrip('_')}_{code}"
    with no_fork:
        if name not in kernels_by_name:
            kernels_by_name[name] = _Kernel(function, functions[1:])
    return kernels_by_name[name]
