"""Measurements that only the GPU suite makes."""

import importlib.util
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import OURS, Case, Entries, Options
from bench.contenders import create
from bench.data import Split
from bench.timing import load
from gpuforest.arrays import to_host

CHECKOUT = Path(__file__).parents[1]


def run_tests(case: Case, names: list[str], options: Options) -> Entries:
    command = [sys.executable, "-m", "pytest", f"tests/cuda/test_{case.name}.py"]
    command += ["-q", "--tb=short", "--standin=none"]
    if options.threads > 1 and importlib.util.find_spec("xdist"):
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
    """Count the predictions, and the arrays of the trees, that are not the CPU's."""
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
            note = f"{', '.join(differing)} differ" if differing else "same trees"
            if difference.any():
                note += (
                    f"; predictions differ by {np.abs(difference).max():.3g} at most"
                )
            entries[name] = {
                "value": int(np.count_nonzero(difference)) + len(differing),
                "leaves": contender.leaves(),
                "note": note,
            }
    return entries
