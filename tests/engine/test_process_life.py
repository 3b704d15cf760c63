"""Work at awkward times in a process's life: at exit, in a fork, and under Ctrl-C."""

import sys
import threading
import timeit
from functools import partial

import numpy as np
import pytest

from gpuforest.kernels.cpu import CpuKernels, team
from gpuforest.kernels.cpu.instructions import atomic_add, atomic_load, whole_seconds
from gpuforest.kernels.pool import map_in_threads
from tests.engine.processes import output_of

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks and signals")

FITS = """
    import atexit, threading
    import numpy as np
    import gpuforest

    X = np.random.default_rng(0).normal(size=(5000, 4))

    def fit(n_jobs):
        options = {"max_depth": 3, "random_state": 0, "n_jobs": n_jobs, "device": "cpu"}
        models = (
            gpuforest.RandomForestRegressor(4, **options),
            gpuforest.HistGradientBoostingRegressor(max_iter=3, **options),
        )
        return [model.fit(X, X[:, 0]).predict(X).tolist() for model in models]
"""


@pytest.mark.parametrize(
    "code",
    [
        """
        def after_main():
            threading.main_thread().join()
            print(fit(2) == fit(1))

        threading.Thread(target=after_main).start()
        """,
        "atexit.register(lambda: print(fit(2) == fit(1)))",
        "expected = fit(2); atexit.register(lambda: print(fit(2) == expected))",
    ],
    ids=["late thread", "first fit in an exit hook", "second fit in an exit hook"],
)
def test_fits_after_the_main_thread_ends(code):
    assert output_of(FITS, code) == "True"


def test_a_daemon_does_not_delay_the_exit():
    code = """
        import threading
        from gpuforest.kernels.cpu import CpuKernels
        from tests.engine.test_process_life import run_for_ever

        started = [threading.Event() for _ in range(2)]

        def work():
            jobs = CpuKernels(2).map(lambda _, flag: run_for_ever(2, flag.set), started)
            list(jobs)

        threading.Thread(target=work, daemon=True).start()
        print(all(flag.wait() for flag in started))
    """
    assert output_of(code) == "True"


def test_work_goes_on_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert list(map_in_threads(abs, [-1, 2, -3], 2)) == [1, 2, 3]
    counts = np.zeros(9, np.int64)
    team.Team(3).run(team.driver(count_item), 9, (counts, -1))
    assert counts.tolist() == [1] * 9


def test_an_error_reaches_the_caller_in_its_turn():
    results = map_in_threads(lambda item: 6 // item, [3, 2, 0, 1], 2)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


@on_linux
@pytest.mark.parametrize("stage", ["import", "load"])
def test_a_fork_while_another_thread_loads_kernels(stage):
    code = f"""
        import os, signal, sys, time, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        reached = threading.Event()

        def linger(event, arguments):
            if not reached.is_set() and {{
                "import": event == "import" and arguments[0] == "numba.core",
                "load": event == "open" and str(arguments[0]).endswith(".kernel"),
            }}["{stage}"]:
                reached.set()
                time.sleep(0.5)

        sys.addaudithook(linger)
        threading.Thread(target=fit, args=(1,)).start()
        assert reached.wait(100)
        if os.fork() == 0:
            signal.alarm(200)
            os._exit(fit(2) != fit(1))
        print(os.wait()[1])
    """
    assert output_of(FITS, code) == "0"


def count_item(item, worker, arguments):
    """Count the call. Item `slow` and the next outlast the clock's second."""
    counts, slow = arguments
    atomic_add(counts, item % counts.shape[0], 1)
    second = whole_seconds()
    while 0 <= slow <= item < slow + 2 and whole_seconds() == second:
        atomic_load(counts, 0)


def run_for_ever(threads, on_start, is_replayed=False):
    kernels, counts = CpuKernels(threads), np.zeros(1, np.int64)

    def prepare(items):
        def work():
            kernels._run(count_item, items, counts, -1)

        return (
            kernels.replayable(lambda: [work() for _ in range(99)])
            if is_replayed
            else work
        )

    prepare(2)()
    work = prepare(1 << 31 if is_replayed else 1 << 60)
    on_start()
    work()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("is_replayed", [False, True])
def test_a_resumed_kernel_does_each_item_once(threads, is_replayed):
    kernels, counts = CpuKernels(threads), np.zeros((3, 50), np.int64)

    def work():
        for part, slow in zip(counts, (-1, 20, -1), strict=True):
            kernels._run(count_item, 50, part, slow)

    (kernels.replayable(work) if is_replayed else work)()
    assert (counts == 1).all()


INTERRUPTS = """
    import os, signal, threading
    from gpuforest.kernels.cpu import CpuKernels
    from tests.engine.test_process_life import run_for_ever

    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)

    def interrupt_soon():
        threading.Timer(0.2, interrupt).start()

    def expect_interrupt(work):
        try:
            work()
        except KeyboardInterrupt:
            print("interrupted")
"""


@on_linux
def test_ctrl_c_ends_a_kernel_that_would_run_for_ever():
    code = """
        expect_interrupt(lambda: run_for_ever(1, interrupt_soon))
        expect_interrupt(lambda: run_for_ever(2, interrupt_soon))
        expect_interrupt(lambda: run_for_ever(2, interrupt_soon, is_replayed=True))

        over = threading.Event()

        def job(kernels, item):
            if item == 0:
                interrupt_soon()
            over.wait()

        expect_interrupt(lambda: list(CpuKernels(2).map(job, range(4))))
        over.set()
    """
    assert output_of(INTERRUPTS, code).split() == ["interrupted"] * 4


@on_linux
def test_ctrl_c_inside_llvm_is_neither_lost_nor_late(tmp_path):
    code = """
        import numpy as np
        from numba.core.codegen import JITCodeLibrary
        from tests.engine.test_process_life import count_item

        hook, raised = JITCodeLibrary._object_compiled_hook, threading.Event()

        def interrupt_in_callback(module, code):
            if "count_item" in module.name and not raised.is_set():
                interrupt()
                raised.wait()
            hook(module, code)

        JITCodeLibrary._object_compiled_hook = staticmethod(interrupt_in_callback)
        counts = np.zeros(2, np.int64)
        expect_interrupt(lambda: CpuKernels(1)._run(count_item, 2, counts, -1))
        raised.set()
        CpuKernels(1)._run(count_item, 2, counts, -1)
        print(counts)
    """
    variables = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert output_of(INTERRUPTS, code, variables=variables) == "interrupted\n[1 1]"


@pytest.mark.parametrize("look_seconds", [0.25e-9, 25e-9], ids=["Arm", "x86"])
def test_helpers_wait_equally_long_on_any_processor(monkeypatch, look_seconds):
    clock = [0.0]

    def serve(mailbox, worker, looks):
        clock[0] += looks * look_seconds

    monkeypatch.setattr(team, "_serve_compiled", lambda: serve)
    monkeypatch.setattr(timeit, "Timer", partial(timeit.Timer, timer=lambda: clock[0]))
    looks = team._patience.__wrapped__()
    assert looks * look_seconds == pytest.approx(0.0008)
