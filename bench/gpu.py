"""Measurements that only the GPU suite makes."""

import collections
import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.cases import OURS, Case, Entries, Options
from bench.contenders import create
from bench.data import Split
from bench.timing import load, seconds_of, warm_up
from gpuforest.arrays import to_host

CHECKOUT = Path(__file__).parents[1]


def run_tests(case: Case, names: list[str], options: Options) -> Entries:
    command = [sys.executable, "-m", "pytest", "tests/cuda", "-q", "--tb=short"]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(options.threads, 8))]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    output = (run.stdout + run.stderr).strip()
    if run.returncode:
        print(output[-4000:], flush=True)
    summary = run.stdout.strip().rpartition("\n")[2]
    return {OURS: {"value": run.returncode, "note": summary, "log": output[-20_000:]}}


@contextmanager
def on_device(case: Case, options: Options) -> Iterator[tuple[Split, Any]]:
    """Give the case's data on the GPU or in the emulator, and the emulator if any."""
    split = load(case.data, options)
    if options.device == "cuda":
        yield split, None
        return
    from tests.emulator.card import EmulatedCard

    with EmulatedCard().installed() as card:
        yield Split(*map(card.upload, split[:4]), split.classes), card.runtime


def compare_with_cpu(case: Case, names: list[str], options: Options) -> Entries:
    """Give the largest difference between each model's predictions and the CPU's."""
    with on_device(case, options) as (split, _):
        X, y, X_test = map(to_host, split[:3])
        reference = create(
            OURS, case.model, split.classes, replace(options, device="cpu")
        )
        reference.fit(X, y)
        expected, entries = reference.predict(X_test), {}
        for name in names:
            contender = create(name, case.model, split.classes, options)
            contender.fit(split.X, split.y)
            difference = to_host(contender.predict(split.X_test)) - expected
            differing = [
                field
                for field, array in contender.trees._asdict().items()
                if not np.array_equal(array, getattr(reference.trees, field))
            ]
            entries[name] = {
                "value": float(np.abs(difference).max()),
                "leaves": contender.leaves(),
                "note": f"{', '.join(differing)} differ" if differing else "same trees",
            }
    return entries


def profile(case: Case, names: list[str], options: Options) -> Entries:
    """Time each kernel of a warm fit with CUDA events."""
    import cupy

    from gpuforest.kernels.cuda.runtime import Runtime

    split, launch = load(case.data, options), Runtime.launch
    events = collections.defaultdict(list)

    def timed_launch(self: Runtime, kernel: Any, *rest: Any, **keywords: Any) -> None:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(self, kernel, *rest, **keywords)
        end.record()
        events[kernel.__name__].append((start, end))

    warm_up(case, OURS, split, options)
    contender = create(OURS, case.model, split.classes, options)
    with mock.patch.object(Runtime, "launch", timed_launch):
        seconds = seconds_of(lambda: contender.fit(split.X, split.y), options)
    totals = {
        name: sum(cupy.cuda.get_elapsed_time(*pair) for pair in pairs)
        for name, pairs in events.items()
    }
    table = [
        {
            "kernel": name,
            "launches": len(events[name]),
            "ms": total,
            "µs each": 1e3 * total / len(events[name]),
            "% of fit": total / seconds / 10,
        }
        for name, total in sorted(totals.items(), key=lambda item: -item[1])
    ]
    note = (
        f"{sum(totals.values()):,.0f} ms between events, which on an idle GPU "
        "include the host's time to launch"
    )
    return {OURS: {"value": seconds, "note": note, "table": table}}
