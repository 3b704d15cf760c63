"""How many threads run, and what servers do: concurrent calls and forks."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import joblib
import pytest
from numpy.testing import assert_array_equal

from gpuforest.kernels.host import count_threads
from tests.engine.cases import forest, messy, newton
from tests.engine.equality import assert_same_model

WORK = [
    newton("Regressor", messy(20_000), max_iter=6),
    newton("Classifier", messy(9_000, classes=3), max_depth=None, max_leaf_nodes=9),
    forest("Classifier", messy(9_000, classes=2), n_estimators=5, max_depth=8),
]

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="forks")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def references():
    """Each case with its data and its model, after the threads have run once."""
    found = []
    for case in WORK:
        data = case.data()
        found.append((case, data, case.fit(data, device="cpu", n_jobs=1)))
        refit(found[-1])
    return found


def refit(reference, n_jobs=2):
    case, data, expected = reference
    fitted = case.fit(data, device="cpu", n_jobs=n_jobs)
    assert_same_model(fitted, expected, data.unseen)


def in_a_fork(work):
    """Give the work's result from a child, or fail if it hangs."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()))
    with receiver:
        with sender:
            child.start()
        try:
            assert receiver.poll(120), "the child hangs"
            return receiver.recv()
        finally:
            child.kill()
            child.join()


def test_concurrent_fits(references):
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(refit, references * 3))) == 9


def test_concurrent_first_predictions_of_one_model(references):
    for case, data, expected in references:
        fitted = case.fit(data, device="cpu", n_jobs=2)
        parts = [
            data.X[start : start + size] for start in range(4) for size in (1, 7000)
        ]
        with ThreadPoolExecutor(4) as pool:
            for part, found in zip(parts, pool.map(fitted.predict, parts), strict=True):
                assert_array_equal(found, expected.predict(part))


@needs_fork
def test_a_child_can_fit_while_its_parent_does(references):
    stop = threading.Event()

    def keep_fitting():
        while not stop.is_set():
            refit(references[0])

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_fitting)
        try:
            for reference in references:
                assert in_a_fork(lambda each=reference: refit(each) or "same") == "same"
        finally:
            stop.set()
        busy.result()


@needs_fork
@pytest.mark.parametrize(
    ("n_jobs", "variable", "has_helpers"),
    [(1, "2", False), (None, "1", False), (2, "1", True)],
)
def test_threads_start_only_when_allowed(references, n_jobs, variable, has_helpers):
    def count_started():
        os.environ["OMP_NUM_THREADS"] = variable
        start = threading.Thread.start
        with mock.patch.object(
            threading.Thread, "start", autospec=True, side_effect=start
        ) as started:
            for case, data, _ in references:
                case.fit(data, device="cpu", n_jobs=n_jobs).predict(data.X)
        return started.call_count

    assert bool(in_a_fork(count_started)) == has_helpers


@needs_fork
def test_the_default_keeps_within_the_cores_of_the_process(monkeypatch):
    def count_on_one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return count_threads(None), count_threads(-1)

    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    assert count_threads(None) == min(64, joblib.cpu_count())
    assert in_a_fork(count_on_one_core) == (1, 1)


@pytest.mark.parametrize(
    ("variable", "limit"), [("1", 1), ("1,4", 1), (" 1 ", 1), ("", None), ("all", None)]
)
def test_the_meaning_of_n_jobs(monkeypatch, variable, limit):
    cores = joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert count_threads(None) == (limit or cores)
    assert count_threads(3) == 3
    assert count_threads(-1) == cores
    assert count_threads(-2) == max(1, cores - 1)
    assert count_threads(-1000) == 1


def test_the_workers_of_a_search_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with joblib.parallel_config("loky", idle_worker_timeout=1):
        counts = joblib.Parallel(2)([joblib.delayed(count_threads)(None)] * 2)
    assert counts == [max(1, joblib.cpu_count() // 2)] * 2
