"""Time a new process that imports a library, and fits and uses a small forest."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import gpuforest
from bench.cases import OURS, Case, Entries, Options
from bench.timing import Work, race

_SCRIPT = """
import numpy as np
from {module} import RandomForestClassifier
X = np.random.default_rng(0).normal(size=(500, 8))
RandomForestClassifier(n_jobs={threads}).fit(X, X[:, 0] > X[:, 1]).predict(X)
"""


@contextmanager
def _new_install(is_writable: bool) -> Iterator[tuple[Path, dict[str, str]]]:
    """Give a folder with a copy of the package, and an environment with no caches."""
    with tempfile.TemporaryDirectory() as directory:
        folder = Path(directory)
        package = shutil.copytree(
            Path(gpuforest.__file__).parent,
            folder / "gpuforest",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        variables = {"XDG_CACHE_HOME": str(folder / "cache"), "NUMBA_CACHE_DIR": ""}
        variables["PYTHONDONTWRITEBYTECODE"] = ""
        if is_writable:
            compileall.compile_dir(package, quiet=1)  # As pip does.
        else:
            # Permissions do not bind root, but a file in the cache folder's place does.
            for marker in list(package.rglob("__init__.py")):
                (marker.parent / "__pycache__").touch()
            variables["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        yield folder, variables


def _time_processes(
    names: list[str],
    options: Options,
    folder: Path | None,
    variables: dict[str, str],
    is_first: bool = False,
) -> Entries:
    messages = {}

    def prepare(name: str) -> Work:
        module = "gpuforest" if name == OURS else "sklearn.ensemble"
        script = _SCRIPT.format(module=module, threads=options.threads)

        def work() -> None:
            run = subprocess.run(
                [sys.executable, "-c", script],
                cwd=folder,
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            messages[name] = run.stderr.strip()
            if run.returncode:
                raise RuntimeError(messages[name][-300:])

        if not (is_first and name == OURS):
            work()
        return work

    def describe(name: str) -> dict[str, str]:
        said = messages[name].partition("\n")[0]
        return {"note": f"says: {said}"} if said else {}

    options = replace(options, repeats=1) if is_first else options
    return race(names, prepare, options, describe, seconds=10)


def first_run(case: Case, names: list[str], options: Options) -> Entries:
    with _new_install(is_writable=True) as install:
        return _time_processes(names, options, *install, is_first=True)


def later_run(case: Case, names: list[str], options: Options) -> Entries:
    return _time_processes(names, options, None, {})


def later_run_read_only(case: Case, names: list[str], options: Options) -> Entries:
    with _new_install(is_writable=False) as install:
        return _time_processes(names, options, *install)
