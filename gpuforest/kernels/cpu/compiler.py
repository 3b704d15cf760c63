"""Compile plain Python functions with Numba, and keep the result on disk."""

import contextlib
import functools
import hashlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
from numba.core import codegen, compiler, event
from numba.extending import overload

from gpuforest import formulas
from gpuforest.formulas import primitives
from gpuforest.kernels.cpu import primitives as cpu_primitives
from gpuforest.kernels.linking import reachable

Function = Callable[..., Any]

# Kernels allocate nothing and raise nothing, so they need no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# `_CalleeLibrary` overrides private methods. A later Numba compiles the slow way.
_LAST_CHECKED_NUMBA = (0, 68)


class _Notice(event.Listener):
    """Explains the wait, once in a process, when a kernel of ours is not on disk."""

    def __init__(self) -> None:
        self.awaited: set[Function] = set()
        self._is_due = True

    def on_start(self, compilation: Any) -> None:
        if self._is_due and compilation.data["dispatcher"] in self.awaited:
            self._is_due = False
            logging.getLogger("gpuforest").warning(
                "gpuforest is compiling its CPU kernels for this machine, which takes "
                "some seconds. Later runs load them from disk."
            )

    def on_end(self, compilation: Any) -> None:
        """Numba requires this method."""


_notice = _Notice()
event.register("numba:compile", _notice)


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


@functools.cache
def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _fingerprint(functions: list[Any]) -> str:
    """Name a kernel by all its source: Numba's cache only notices the first file's."""
    folders = (
        Path(module.__file__ or "").parent for module in (formulas, cpu_primitives)
    )
    paths = {path for folder in folders for path in folder.glob("*.py")}
    paths |= {Path(sys.modules[each.__module__].__file__ or "") for each in functions}
    names = " ".join(function.__qualname__ for function in functions).encode()
    return hashlib.sha256(names + b"".join(map(_digest, sorted(paths)))).hexdigest()[
        :16
    ]


def bind(template: Any, **names: Any) -> Any:
    """Copy a function, with some of its global names bound to other values."""
    return FunctionType(template.__code__, template.__globals__ | names)


def compile_kernel(function: Any, name: str, *callees: Function) -> Function:
    """Compile lazily. `callees` are those that the function reaches by other means."""
    functions = [each for root in (function, *callees) for each in reachable(root)]
    for callee in functions[1:]:
        if callee.__module__ != primitives.__name__:
            _make_callable(callee)
    function = bind(function)
    function.__qualname__ = f"{name.lstrip('_')}_{_fingerprint(functions)}"
    kernel = numba.njit(nogil=True, **_OPTIONS)(function)
    # It fails if neither the package's folder nor the user's cache can be written.
    with contextlib.suppress(RuntimeError):
        kernel.enable_caching()
    _notice.awaited.add(kernel)
    compiled: Function = kernel
    return compiled
