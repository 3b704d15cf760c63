"""Whole fits on the GPU give the CPU's model, bit for bit."""

import numpy as np
import pytest

from tests.engine.cases import CASES, GROWTHS, tree
from tests.engine.equality import assert_same_model
from tests.engine.random_cases import random_case


def check(gpu, case, data, move=None):
    fitted = case.fit(data, move or gpu.upload, device="cuda")
    assert fitted.device_.startswith("cuda:")
    assert_same_model(fitted, case.fit(data, device="cpu"), data.unseen, gpu.upload)
    return fitted


@pytest.mark.parametrize("name", CASES)
def test_one_model(gpu, name):
    case = CASES[name]
    check(gpu, case, case.data())
    if gpu.is_real:  # Enough rows for sampled bins and for many blocks to a node.
        rows = 40_001 if case.table.get("features", 0) < 100 else 5_003
        check(gpu, case, case.data(rows=rows, seed=1), np.asarray)


def test_random_options(gpu, case_seed):
    case = random_case(case_seed, most_rows=65_536 if gpu.is_real else 128)
    print(case)
    check(gpu, case, case.data())


@pytest.mark.parametrize("growth", GROWTHS)
def test_several_blocks_to_a_node(gpu, growth):
    case = GROWTHS[growth]
    small = {"n_estimators": 1} if growth == "forest" else {"max_iter": 1}
    case = case._replace(parameters=case.parameters | small | {"max_depth": 2})
    check(gpu, case, case.data(rows=9_001, features=2, weighted=False))


@pytest.mark.parametrize("growth", GROWTHS)
def test_sizes_around_a_warp_and_a_block(gpu, growth):
    case = GROWTHS[growth]
    sizes = [(1, 1), (2, 1), (31, 8), (32, 1), (33, 9), (256, 2), (1027, 1)]
    if gpu.is_real:
        sizes += [(2049, 17), (8193, 33), (65_537, 7), (1_000_003, 28)]
    for rows, features in sizes:
        check(gpu, case, case.data(rows=rows, features=features), np.asarray)


def test_a_chain_of_splits(gpu):
    rows = 70
    case = tree("Regressor", {"rows": rows, "features": 1})
    X = np.arange(rows, dtype=float)[:, None]
    fitted = check(gpu, case, case.data()._replace(X=X, y=(-1.0) ** X[:, 0], unseen=X))
    assert fitted.get_depth() == rows - 1


@pytest.mark.parametrize("growth", GROWTHS)
@pytest.mark.parametrize("kilobytes", [48, 227])
def test_any_amount_of_shared_memory(gpu, kilobytes, growth):
    gpu.set_shared_bytes(kilobytes << 10)
    case = GROWTHS[growth]
    check(gpu, case, case.data(rows=30_000 if gpu.is_real else 100, features=35))


@pytest.mark.parametrize("growth", GROWTHS)
def test_a_warm_start_may_change_device(gpu, growth):
    case, data = GROWTHS[growth], GROWTHS[growth].data(rows=100)
    size = "n_estimators" if growth == "forest" else "max_iter"
    fitted = case.fit(data, device="cpu", warm_start=True, **{size: 1})
    fitted.set_params(device="cuda", **{size: 2}).fit(data.X, data.y, data.weights)
    expected = case.fit(data, device="cpu", **{size: 2})
    assert_same_model(fitted, expected, data.unseen, gpu.upload)


def test_portable_kernels_on_the_gpu(gpu, monkeypatch):
    # Their scatter rewrites a whole array, and so reads parts that are not yet written.
    if not gpu.is_real:
        monkeypatch.setattr("tests.emulator.memory.poison", lambda data: None)
    case = GROWTHS["levels"]
    data = case.data(rows=60, features=3)
    fitted = case.fit(data, gpu.upload, kernels="array_api")
    assert fitted.device_.startswith("cuda:")
    assert_same_model(fitted, case.fit(data, device="cpu"), data.unseen, gpu.upload)
