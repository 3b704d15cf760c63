"""Compiled kernels on disk: a file for each kernel, signature and processor.

Numba's own cache skips a folder that it cannot write, stops at a damaged file or a full
disk, and has an index that two processes can muddle.
"""

import contextlib
import hashlib
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

from gpuforest.kernels.cpu.fingerprint import fingerprint

_CHECKSUM_BYTES = 32


def folders() -> list[Path]:
    """Give the places to read from. Files go to the first that takes them."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "gpuforest")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("gpuforest"))]


def _checksum(payload: bytes) -> bytes:
    return hashlib.sha256(payload).digest()


def _read(name: str) -> bytes | None:
    for folder in folders():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            payload = content[_CHECKSUM_BYTES:]
            if content[:_CHECKSUM_BYTES] == _checksum(payload):
                return payload
    return None


def _write(name: str, payload: bytes) -> None:
    """Write in place: the checksum hides a file until it is whole."""
    for folder in folders():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(_checksum(payload) + payload)
            return
        except OSError:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


class DiskCache(caching.NullCache):
    """The cache of one kernel, whose name holds the fingerprint of its code."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _file_name(self, signature: Any, codegen: Any) -> str:
        versions = (sys.version, numba.__version__, llvmlite.__version__)
        variant = fingerprint(signature, codegen.magic_tuple(), versions)
        return f"{self._name}_{variant}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        payload = _read(self._file_name(signature, context.codegen()))
        if payload is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Addresses in this process.
            name = self._file_name(signature, result.codegen)
            _write(name, serialize.dumps(result._reduce()))
