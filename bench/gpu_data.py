"""Generated tables that are drawn on the GPU, where it takes a moment."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.data import Generated, Split
from gpuforest.arrays import Array, to_host

# SplitMix64's output for a cell's number, through the normal quantile function.
_NORMAL = """
unsigned long long z = (first + i + 1) * 0x9e3779b97f4a7c15ull;
z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
z = (z ^ z >> 27) * 0x94d049bb133111ebull;
normal = normcdfinvf(((z >> 41) + 0.5f) / (1 << 23));
"""


class _Normals:
    """CuPy's generators are machine code, which the stand-in could not rehearse."""

    def __init__(self, cupy: Any) -> None:
        self._empty, self._drawn = cupy.empty, 0
        self._fill = cupy.ElementwiseKernel("uint64 first", "T normal", _NORMAL, "draw")

    def standard_normal(self, shape: tuple[int, ...], dtype: Any) -> Array:
        normals = self._fill(self._drawn, self._empty(shape, dtype))
        self._drawn += normals.size
        return normals


@dataclass(frozen=True)
class OnGpu(Generated):
    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        if device != "cuda":
            return super().load(device, folder)
        import cupy

        draw = functools.partial(self._draw, cupy, _Normals(cupy))
        return Split(*draw(self.rows), *draw(self.test_rows), self.classes)


@dataclass(frozen=True)
class HostFrame(OnGpu):
    """The same table in a pandas frame, so that a fit includes its upload."""

    def __str__(self) -> str:
        return f"{super().__str__()}, in a frame on the host"

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        import pandas as pd

        X, y, X_test, y_test = map(to_host, super().load(device, folder)[:4])
        names = [f"x{j}" for j in range(self.features)]
        X, X_test = (
            pd.DataFrame(each, columns=names, copy=True) for each in (X, X_test)
        )
        return Split(X, y, X_test, y_test, self.classes)
