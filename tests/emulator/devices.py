"""Send estimators through the emulator."""

import contextlib
from unittest import mock

from gpuforest.kernels import choice
from tests.emulator.memory import is_on_device


@contextlib.contextmanager
def emulated_gpu(runtime):
    """Make `runtime` the machine's one GPU inside the block, which gets it."""
    with mock.patch.multiple(
        choice,
        open_gpu=lambda index: runtime,
        gpu_holding=lambda array: 0 if is_on_device(array) else None,
        # The real one caches its answer, which would outlive the block.
        _has_gpu=lambda: True,
    ):
        yield runtime
