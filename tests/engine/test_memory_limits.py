"""Free memory is what a container or `ulimit` leaves, and work is sized to it."""

import sys
import tracemalloc

import numpy as np
import psutil
import pytest

from gpuforest import HistGradientBoostingClassifier, RandomForestRegressor
from gpuforest.kernels import host
from tests.engine.processes import output_of

MIB = 1 << 20
NO_LIMIT = 9223372036854771712  # As version 1 writes it.


def version_2(folder, limit, usage, cached=0):
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.current": usage,
        f"{folder}/memory.stat": f"active_file {cached}\ninactive_file {cached}",
    }


def version_1(folder, limit, usage, cached=0):
    return {
        f"memory/{folder}/memory.limit_in_bytes": limit,
        f"memory/{folder}/memory.usage_in_bytes": usage,
        f"memory/{folder}/memory.stat": f"active_file 1\ntotal_inactive_file {cached}",
    }


@pytest.fixture
def join(tmp_path, monkeypatch):
    def lay_out(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        host._limited_groups.cache_clear()

    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    yield lay_out
    host._limited_groups.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/", version_2(".", 900, 700, cached=50), 300),
        ("0::/a/b", version_2("a/b", "max", 10) | version_2("a", 500, 420), 80),
        ("0::/a/b", version_2("a/b", 60, 10) | version_2("a", 500, 420), 50),
        ("0::/", version_2(".", 900, 950), 0),
        ("5:cpu:/x\n4:memory:/docker/f3\n0::/", version_1(".", 800, 300, 40), 540),
        ("4:blkio,memory:/a", version_1("a", 70, 30) | version_1(".", NO_LIMIT, 9), 40),
    ],
)
def test_a_control_groups_limit(join, membership, files, free):
    join(membership, files)
    assert host.free_host_bytes() == free


@pytest.mark.parametrize(
    "files", [{}, version_2(".", "max", 5), version_1(".", NO_LIMIT, 5)]
)
def test_no_limit_leaves_the_hosts_memory(join, monkeypatch, files):
    memory = psutil.virtual_memory()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    join("4:memory:/\n0::/", files)
    assert host.free_host_bytes() == memory.available


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "used"), [("AS", "vms"), ("DATA", "data")])
def test_a_fit_keeps_within_ulimit(limit, used):
    code = f"""
        import resource
        import numpy as np, psutil
        from gpuforest import HistGradientBoostingClassifier, RandomForestClassifier
        from gpuforest.kernels.host import free_host_bytes

        X, y = np.random.default_rng(0).normal(size=(500, 800)), np.arange(500) % 6
        options = {{"random_state": 0, "device": "cpu", "n_jobs": 1}}
        model = HistGradientBoostingClassifier(max_iter=1, **options)
        expected = model.fit(X, y).predict_proba(X)
        allowed = psutil.Process().memory_info().{used} + (100 << 20)
        resource.setrlimit(resource.RLIMIT_{limit}, (allowed, allowed))
        assert 90 << 20 < free_host_bytes() < 110 << 20
        assert (model.fit(X, y).predict_proba(X) == expected).all()
        try:
            rows = np.arange(300_000)
            RandomForestClassifier(**options).fit(rows[:, None], rows % 200)
        except MemoryError as error:
            print(error)
    """
    assert output_of(code).startswith("A tree of 300,000 rows needs")


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (HistGradientBoostingClassifier(max_iter=1), (800, 1200)),
        (RandomForestRegressor(8, max_depth=10), (8000, 120)),
    ],
    ids=["boosting", "forest"],
)
def test_a_small_table_asks_for_little(model, shape):
    X, y = np.random.default_rng(0).normal(size=shape), np.arange(shape[0]) % 6
    model.set_params(device="cpu", n_jobs=1).fit(X[:50, :2], y[:50])
    tracemalloc.start()
    try:
        model.fit(X, y)
        assert tracemalloc.get_traced_memory()[1] < 200 * MIB
    finally:
        tracemalloc.stop()
