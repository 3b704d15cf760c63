"""A stand-in CUDA driver, on which the real CuPy runs without a GPU.

`python -m tests.standin SCRIPT` or `python -m tests.standin -m MODULE` runs Python with
two cards. NVRTC compiles each kernel to PTX, which is translated to C and run on one
core. docs/testing.md says what it checks, and what it cannot.
"""

from tests.standin.controls import (
    card_memory,
    live_bytes,
    own_seconds,
    skipping_kernels,
)
from tests.standin.counts import counting
from tests.standin.process import environment, is_active, is_supported, missing_tools

__all__ = [
    "card_memory",
    "counting",
    "environment",
    "is_active",
    "is_supported",
    "live_bytes",
    "missing_tools",
    "own_seconds",
    "skipping_kernels",
]
