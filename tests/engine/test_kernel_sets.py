"""The portable and the CPU kernels give one model, at any number of threads."""

import array_api_strict
import numpy as np
import pytest

from gpuforest.kernels.cpu import CpuKernels
from tests.engine.cases import CASES, GROWTHS, LARGE_CASES, forest, messy
from tests.engine.equality import assert_same_model
from tests.engine.random_cases import random_case


def check_threads(case, data, expected, counts):
    for threads in counts:
        fitted = case.fit(data, device="cpu", n_jobs=threads)
        assert_same_model(fitted, expected, data.unseen)


def check(case, data, counts=(1, 2, 3)):
    portable = case.fit(data, device="cpu", kernels="array_api")
    check_threads(case, data, portable, counts)


@pytest.mark.parametrize("name", CASES)
def test_portable_kernels_keep_to_the_standard(name):
    def move(array):
        # Arrays on this device refuse to turn into NumPy's.
        device = array_api_strict.Device("device1")
        return array_api_strict.asarray(array, device=device)

    case, data = CASES[name], CASES[name].data()
    fitted = case.fit(data, move, device="cpu", kernels="array_api")
    assert_same_model(fitted, case.fit(data, device="cpu"), data.unseen, move)


@pytest.mark.parametrize("name", CASES)
def test_threads_share_a_large_table(name):
    case = CASES[name]
    data = case.data(rows=17_001 if case.table.get("features", 0) < 100 else 2_500)
    check_threads(case, data, case.fit(data, device="cpu", n_jobs=1), (2, 5))


@pytest.mark.parametrize("name", LARGE_CASES)
def test_large_tables_against_the_portable_kernels(name):
    check(LARGE_CASES[name], LARGE_CASES[name].data())


def test_random_options(case_seed):
    case = random_case(case_seed, most_rows=8192)
    print(case)
    check(case, case.data(), (1, 2 + case_seed % 3))


@pytest.mark.parametrize("growth", GROWTHS)
def test_the_smallest_tables(growth):
    case = GROWTHS[growth]
    for rows in (1, 2, 3, 7, 8, 9):
        check(case, case.data(rows=rows, features=1 + rows % 3), (2,))


def test_batches_of_trees_leave_no_trace(monkeypatch):
    case = forest("Regressor", messy(400), n_estimators=7, oob_score=True)
    data = case.data()
    expected = case.fit(data, device="cpu", n_jobs=1)
    for batch_rows in (1, 1300):
        monkeypatch.setattr(CpuKernels, "batch_rows", batch_rows)
        check_threads(case, data, expected, (1, 2))


def test_another_seed_gives_another_forest():
    """The comparison must be able to fail."""
    case, data = GROWTHS["forest"], GROWTHS["forest"].data()
    one, other = (case.fit(data, device="cpu", random_state=seed) for seed in (0, 1))
    assert not np.array_equal(one.predict_proba(data.X), other.predict_proba(data.X))
    with pytest.raises(AssertionError):
        assert_same_model(one, other, data.unseen)
