"""What the GPU path costs the host, measured on the stand-in driver with no GPU."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from bench.cases import OURS, Case, Entries, Entry, Options
from bench.contenders import create
from bench.worker import Worker
from gpuforest.ensembles.boosting import Booster
from tests import standin

_FEW_ROUNDS = 50


def _on_standin(
    measure: Callable[..., Entry], case: Case, options: Options, **variables: str
) -> Entries:
    if missing := standin.missing_tools():
        raise RuntimeError(f"the stand-in needs {' and '.join(missing)}")
    with (
        mock.patch.dict(os.environ, standin.environment() | variables),
        Worker() as new,
    ):
        return {OURS: new.call(measure, case, replace(options, device="cuda"))}


class _Abandoned(Exception):
    """Skipped kernels leave no trees to finish a fit with."""


def _rounds(case: Case, options: Options) -> Entry:
    split, rounds, loops = case.data.load(), Booster.rounds, []

    def skipped_rounds(*arguments: Any, **keywords: Any) -> None:
        with standin.skipping_kernels(memory=True), standin.counting() as counts:
            start = time.thread_time()  # Nothing waits, so other load is left out.
            for _ in rounds(*arguments, **keywords):
                pass
            seconds = time.thread_time() - start
        loops.append((seconds, len(counts.launches), len(counts.host_calls)))
        raise _Abandoned

    def loop(size: int) -> tuple[float, int, int]:
        contender = create(OURS, case.model.sized(size), split.classes, options)
        with contextlib.suppress(_Abandoned):
            contender.fit(split.X, split.y)
        return loops.pop()

    # The difference of two fits leaves out what is done once, such as a capture.
    with mock.patch.object(Booster, "rounds", skipped_rounds):
        loop(_FEW_ROUNDS)
        pairs = [
            (loop(_FEW_ROUNDS), loop(_FEW_ROUNDS + case.model.size))
            for _ in range(options.repeats)
        ]
    samples, launches, calls = (
        [(many[part] - few[part]) / case.model.size for few, many in pairs]
        for part in range(3)
    )
    value = statistics.median(samples)
    once = statistics.median(few[0] for few, _ in pairs) - _FEW_ROUNDS * value
    note = (
        f"a round is {launches[0]:.3g} kernels in {calls[0]:.3g} calls, after "
        f"{max(0, 1e3 * once):.1f} ms once; kernels skipped, and no real driver's time"
    )
    return {"value": value, "samples": samples, "note": note}


def round_time(case: Case, names: list[str], options: Options) -> Entries:
    """Give the host's time for one more round of boosting."""
    return _on_standin(_rounds, case, options, STANDIN_IGNORES_POOLS="1")


def _first_fit(case: Case, options: Options) -> Entry:
    import cupy  # noqa: F401 (its import is no part of a fit)
    from cupy_backends.cuda.libs import nvrtc

    split, compile_program = case.data.load(), nvrtc.compileProgram

    def to_machine_code(program: int, flags: tuple[str, ...]) -> None:
        """Do all that NVRTC would for an H100. It still gives the stand-in its PTX."""
        compile_program(program, [flag.replace("=compute_", "=sm_") for flag in flags])

    def clocks() -> np.ndarray:
        elapsed = time.perf_counter() - standin.own_seconds()
        return np.array([elapsed, time.process_time()])

    def fit(options: Options) -> np.ndarray:
        contender, start = create(OURS, case.model, split.classes, options), clocks()
        contender.fit(split.X, split.y)
        return clocks() - start

    fit(replace(options, device="cpu"))  # Loads what the two devices share.
    with (
        mock.patch.object(nvrtc, "compileProgram", to_machine_code),
        standin.counting() as counts,
    ):
        first = fit(options)
    elapsed, busy = (first - fit(options)).tolist()
    note = f"{counts.modules} modules for sm_90, in {busy:.1f} s of processor time"
    return {"value": elapsed, "note": note}


def compile_time(case: Case, names: list[str], options: Options) -> Entries:
    """Give how much longer a first fit takes than a second, with nothing cached."""
    with tempfile.TemporaryDirectory() as cache:
        return _on_standin(_first_fit, case, options, CUPY_CACHE_DIR=cache)
