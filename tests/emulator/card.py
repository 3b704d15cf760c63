"""Send estimators through the emulator."""

import contextlib
import gc
from unittest import mock

from gpuforest.kernels import choice
from tests.emulator.memory import is_on_device
from tests.emulator.runtime import EmulatedRuntime


class EmulatedCard:
    is_real = False
    holds = staticmethod(is_on_device)

    def __init__(self):
        self.runtime = EmulatedRuntime()
        self.counters, self.upload = self.runtime.counters, self.runtime.upload

    @contextlib.contextmanager
    def installed(self):
        """Be the machine's one GPU inside the block."""
        with (
            mock.patch.multiple(
                choice,
                open_gpu=lambda index: self.runtime,
                gpu_holding=lambda array: 0 if is_on_device(array) else None,
                # The real one caches its answer, which would outlive the block.
                _has_gpu=lambda: True,
            ),
            self.runtime.watching(),
        ):
            yield self

    def set_shared_bytes(self, size):
        self.runtime.shared_bytes = size

    def only_free(self, size):
        """Leave this many bytes free inside a `with` block."""
        gc.collect()
        capacity = self.counters.live_bytes + size
        return mock.patch.object(self.counters, "capacity", capacity)
