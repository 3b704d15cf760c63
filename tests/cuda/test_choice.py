"""Choosing a device where CUDA is installed but unusable."""

import numpy as np
import pytest

from gpuforest import DecisionTreeRegressor
from gpuforest.kernels import choice


@pytest.mark.parametrize("fault", [RuntimeError, MemoryError, Exception])
def test_a_gpu_that_cannot_start_is_passed_over_unless_asked_for(monkeypatch, fault):
    runtime = pytest.importorskip("gpuforest.kernels.cuda.runtime")

    def fail(index):
        raise fault("invalid architecture.")

    monkeypatch.setattr(runtime, "open_runtime", fail)
    monkeypatch.setattr(choice, "_has_gpu", choice._has_gpu.__wrapped__)
    monkeypatch.setattr(choice, "LEAST_GPU_CELLS", 1)
    X, y = np.eye(3), np.arange(3)
    assert DecisionTreeRegressor().fit(X, y).device_ == "cpu"
    with pytest.raises(choice.CudaUnavailableError, match="invalid architecture"):
        DecisionTreeRegressor(device="cuda").fit(X, y)


def test_only_large_host_data_goes_to_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(choice, "LEAST_GPU_CELLS", 100)
    X, y = np.eye(10), np.arange(10.0)
    stump = DecisionTreeRegressor(max_depth=1)
    assert stump.fit(X[:9], y[:9]).device_ == "cpu"
    assert stump.fit(X, y).device_.startswith("cuda:")
    assert stump.fit(gpu.upload(X[:9]), y[:9]).device_.startswith("cuda:")
