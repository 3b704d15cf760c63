"""A fit's memory and transfers under the real CuPy."""

import gc
import logging
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuforest.tree import compaction
from gpuforest.tree.trees import Collector
from tests import standin
from tests.engine.cases import GROWTHS, C, R, forest, newton, table
from tests.engine.equality import assert_same_model, assert_same_trees

pytestmark = pytest.mark.usefixtures("needs_standin")


@pytest.mark.parametrize("growth", GROWTHS)
def test_a_fit_gives_back_all_that_it_took(cupy, growth):
    case = GROWTHS[growth]
    data, options = case.data(), {"oob_score": True} if growth == "forest" else {}
    gc.collect()
    gc.disable()
    try:
        before = standin.live_bytes()
        fitted = case.fit(data, device="cuda", **options)
        assert standin.live_bytes() <= before + 512  # Opening a GPU pools a block.
    finally:
        gc.enable()
    assert fitted.device_ == "cuda:0"


class Reservoir:
    """Like RMM's pool, it takes the card's memory first, and reports none of it."""

    def __init__(self, cupy, size):
        self._pool, self.failures = cupy.cuda.MemoryPool(), 0
        self._pool.set_limit(size)
        self._pool.malloc(size)

    def __call__(self, size):
        try:
            return self._pool.malloc(size)
        except MemoryError:
            self.failures += 1
            raise MemoryError("std::bad_alloc: out_of_memory") from None


def fit_within(cupy, size, case, data):
    allocator = Reservoir(cupy, size)
    with (
        standin.card_memory(standin.live_bytes() + 4096),
        cupy.cuda.using_allocator(allocator),
    ):
        return case.fit(data, device="cuda"), allocator.failures


@pytest.mark.parametrize(
    "case",
    [
        forest(C, table(3000, features=1, classes=2), n_estimators=100, max_depth=1),
        newton(R, table(200, features=16), max_iter=1, max_depth=8),
    ],
    ids=["trees", "histograms"],
)
def test_another_allocator_that_runs_out_gets_smaller_batches(cupy, case, monkeypatch):
    from gpuforest.kernels.cuda.runtime import Runtime

    monkeypatch.setattr(Runtime, "free_bytes", lambda self: 1 << 30)
    data = case.data()
    fitted, failures = fit_within(cupy, 4 << 20, case, data)
    assert failures > 0
    assert_same_trees(fitted, case.fit(data, device="cpu"))


def test_another_allocator_may_hold_the_whole_card(cupy):
    case = GROWTHS["levels"]
    data = case.data(rows=5000)
    fitted, _ = fit_within(cupy, 32 << 20, case, data)
    assert_same_trees(fitted, case.fit(data, device="cpu"))


def test_what_never_fits_ends_in_a_clear_error(cupy):
    case = newton(R, table(20_000, features=4))
    allocator = Reservoir(cupy, 1 << 18)
    with (
        cupy.cuda.using_allocator(allocator),
        pytest.raises(MemoryError, match=r"ran out of memory on cuda:0.*device='cpu'"),
    ):
        case.fit(case.data(), device="cuda")


@pytest.mark.parametrize(
    "form", [np.ascontiguousarray, np.asfortranarray, pd.DataFrame]
)
def test_host_float32_is_uploaded_once_as_float32(cupy, form):
    case = newton(
        R, table(40_000, features=12, dtype=np.float32), max_iter=1, max_depth=1
    )
    data = case.data()
    with standin.counting() as counts:
        fitted = case.fit(data._replace(X=form(data.X)), device="cuda")
    # The rest is mostly the numbers of the sampled rows.
    assert data.X.nbytes < counts.uploaded_bytes - data.y.nbytes < 1.3 * data.X.nbytes
    assert_same_trees(fitted, case.fit(data, device="cpu"))


def test_a_forest_is_downloaded_once_into_its_final_arrays(cupy, monkeypatch):
    from gpuforest.kernels.cuda.kernels import CudaKernels

    monkeypatch.setattr(CudaKernels, "batch_rows", 4000)
    case = forest(R, table(500, features=1), n_estimators=136, max_bins=255)
    data = case.data()
    case.fit(data, device="cuda", n_estimators=16)  # Loads the kernels.
    with standin.counting() as counts:
        fitted = case.fit(data, device="cuda")
    size = sum(array.nbytes for array in fitted._fitted.model.trees)
    assert size < counts.downloaded_bytes < 1.05 * size
    # What compaction needs beside them does not grow with the forest.
    monkeypatch.setattr(compaction, "_CHUNK_NODES", 1000)
    peaks, trim = [], Collector.trees

    def trim_apart(collector):
        """tracemalloc counts an array twice while it shrinks in place."""
        peaks.append(tracemalloc.get_traced_memory()[1])
        trees = trim(collector)
        tracemalloc.reset_peak()
        return trees

    monkeypatch.setattr(Collector, "trees", trim_apart)
    tracemalloc.start()
    try:
        case.fit(data, device="cuda")
        assert size < max(*peaks, tracemalloc.get_traced_memory()[1]) < 1.2 * size
    finally:
        tracemalloc.stop()


FIRST_FIT = """
from tests import standin
from tests.engine.cases import GROWTHS

case = GROWTHS["levels"]
case.fit(case.data(), device="cuda")
assert standin.live_bytes() < 4096, standin.live_bytes()
"""


def test_the_fit_that_loads_cupy_gives_its_memory_back_too(tmp_path):
    (tmp_path / "fit.py").write_text(FIRST_FIT)
    command = [sys.executable, "-m", "tests.standin", tmp_path / "fit.py"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 0


def test_early_stopping_ends_where_the_cpu_does(cupy):
    """With no tolerance, the last bits of the losses decide."""
    case = newton(
        R, table(300, features=1), max_iter=150, max_depth=1, learning_rate=1.0
    )
    case.parameters.update(
        early_stopping=True, validation_fraction=None, tol=0.0, max_bins=3
    )
    data = case.data()
    expected = case.fit(data, device="cpu")
    assert len(expected.train_score_) < 150
    for _ in range(2):
        assert_same_model(
            case.fit(data, device="cuda"), expected, data.unseen, cupy.asarray
        )


def test_a_first_compilation_says_why_it_waits(cupy, monkeypatch, caplog):
    from gpuforest.kernels.cuda import runtime

    monkeypatch.setattr(runtime, "_LOADING_SECONDS", -1.0)
    runtime._load.cache_clear()
    runtime._explain_wait.cache_clear()
    case = GROWTHS["levels"]
    with caplog.at_level(logging.WARNING, "gpuforest"):
        case.fit(case.data(), device="cuda")
    assert caplog.text.count("compiling its CUDA kernels") == 1
