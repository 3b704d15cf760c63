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
from gpuforest.boosting.booster import Booster
from tests import standin

_FIRST_ROUNDS = 4  # They record and capture what the later ones replay.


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
    split, rounds, size = case.data.load(), Booster.rounds, case.model.size
    loops = []

    def skipped_rounds(booster: Booster, *_: Any, **__: Any) -> None:
        for count in (_FIRST_ROUNDS, size):
            with standin.skipping_kernels(memory=True), standin.counting() as counts:
                start = time.thread_time()  # Nothing waits, so other load is left out.
                list(rounds(booster, count))
                loops.append((time.thread_time() - start, counts))
        raise _Abandoned

    with mock.patch.object(Booster, "rounds", skipped_rounds):
        for _ in range(1 + options.repeats):
            with contextlib.suppress(_Abandoned):
                create(OURS, case.model, split.classes, options).fit(split.X, split.y)
    first = statistics.median(seconds for seconds, _ in loops[2::2])
    samples, counts = [seconds / size for seconds, _ in loops[3::2]], loops[-1][1]
    note = (
        f"a round is {len(counts.launches) / size:.3g} kernels in "
        f"{len(counts.host_calls) / size:.3g} calls; the first {_FIRST_ROUNDS} take "
        f"{1e3 * first:.1f} ms; kernels skipped, and no real driver's time"
    )
    return {"value": statistics.median(samples), "samples": samples, "note": note}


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
