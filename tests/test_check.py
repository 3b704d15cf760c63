"""`python -m gpuforest check` finds differences, and fills an image's cache."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuforest
from gpuforest import check
from gpuforest.__main__ import main
from gpuforest.kernels.array_api import PortableKernels
from tests.engine.processes import output_of

# The command, which saves in the image each kernel that it asks for. Taking them from
# the suite's cache saves compiling them all again.
BUILD = """
    import os, pathlib, runpy, sys
    from gpuforest.kernels.cpu import cache

    os.umask(0o022)
    read, folders = cache._read, cache.folders()
    image = pathlib.Path(os.environ["IMAGE"], "gpuforest/kernels/cpu/__pycache__")

    def read_and_save(name):
        cache.folders = lambda: folders
        payload = read(name)
        cache.folders = lambda: [image]
        if payload is not None:
            cache._write(name, payload)
        return payload

    cache._read = read_and_save
    sys.argv[1:] = ["check"]
    runpy.run_module("gpuforest", run_name="__main__")
"""

SERVE = """
import os
import numpy as np, pandas as pd
from numba.core import event
import gpuforest
from gpuforest import estimators
from gpuforest.kernels.cpu import cache

assert cache.folders()[0].is_relative_to(os.getcwd())
assert not os.access(cache.folders()[0], os.W_OK)
random = np.random.default_rng(5)

def tables():
    for rows, dtype in ((150, "f4"), (150, "f8"), (11_000, "f8"), (34_000, "f4")):
        X = random.normal(size=(rows, 3)).astype(dtype)
        X[:, 1] = X[:, 1].round() if rows > 150 else X[:, 1]
        y = X[:, 0] + random.normal(size=rows).astype(dtype)
        yield X, y, None, 1
        X, y, weights = np.asfortranarray(X), y.copy(), np.abs(y) * (y < 2)
        for array in (X, y, weights):
            array.flags.writeable = False
        yield X, y, weights, 3
        if dtype == "f4":
            frame = pd.DataFrame(X, columns=list("abc")).mask(X > 2)
            text = np.char.add("level ", random.integers(300, size=rows).astype(str))
            yield frame.assign(text=text), y, None, 2

with event.install_recorder("numba:compile") as recorder:
    for X, y, weights, threads in tables():
        for name in estimators.__all__:
            if name.endswith(("Ranker", "Survival")):  # They take other targets.
                continue
            model = getattr(gpuforest, name)(n_jobs=threads)
            for size in {"n_estimators", "max_iter"} & model.get_params().keys():
                model.set_params(**{size: 3})
            targets = [y > 0, np.digitize(y, [-1, 0, 1])] if "Class" in name else [y]
            for target in targets:
                model.fit(X, target, weights).score(X, target, weights)
                model.predict(X[:1])
                getattr(model, "predict_proba", model.predict)(X)
print(sorted({each.data["dispatcher"].__qualname__ for _, each in recorder.buffer}))
"""


def as_a_user_who_cannot_write(image):
    """Give the start of a command line."""
    if os.geteuid() != 0:
        for path in (image, *image.rglob("*")):
            path.chmod(path.stat().st_mode & ~0o222)
        return []
    # The capability lets that user reach an interpreter in root's home.
    user = ["--reuid=65534", "--regid=65534", "--clear-groups"]
    reader = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    for prefix in (["setpriv", *user], ["setpriv", *user, *reader]):
        probe = [
            *prefix,
            sys.executable,
            "-c",
            f"import numba; open({str(image / 'gpuforest/py.typed')!r})",
        ]
        if subprocess.run(probe, capture_output=True).returncode == 0:
            return prefix
    pytest.skip("no other user can run this interpreter")


@pytest.mark.skipif(sys.platform != "linux", reason="changes user")
def test_an_image_compiles_nothing_after_the_check(tmp_path):
    package = shutil.copytree(
        Path(gpuforest.__file__).parent,
        tmp_path / "gpuforest",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    report = output_of(BUILD, variables=no_gpu | {"IMAGE": str(tmp_path)})
    assert "No GPU is used" in report and "array_api: all equal" in report
    modes = {file.stat().st_mode & stat.S_IROTH for file in package.rglob("*.kernel")}
    assert modes == {stat.S_IROTH}

    home = {"HOME": "/nonexistent", "XDG_CACHE_HOME": "/nonexistent"}
    run = subprocess.run(
        [*as_a_user_who_cannot_write(tmp_path), sys.executable, "-c", SERVE],
        cwd=tmp_path,
        env=os.environ | no_gpu | home | {"NUMBA_CACHE_DIR": ""},
        capture_output=True,
        text=True,
    )
    assert (run.stdout, run.returncode) == ("[]\n", 0), run.stderr


@pytest.fixture
def one_case(monkeypatch):
    case = check.Case("DecisionTreeRegressor", 0)
    monkeypatch.setattr(check, "small_cases", lambda: [case])
    monkeypatch.setattr(sys, "argv", ["gpuforest", "check"])


def test_kernels_that_fail_are_reported(one_case, monkeypatch, capsys):
    def fail(*arguments):
        raise MemoryError("planted")

    monkeypatch.setattr(check, "_show_gpus", lambda: 0)
    assert main() == 0
    monkeypatch.setattr(PortableKernels, "partition", fail)
    assert main() == 1
    assert "array_api: FAILED with MemoryError: planted" in capsys.readouterr().out


def test_one_wrong_bit_on_the_second_gpu_is_found(
    needs_standin, one_case, monkeypatch, capsys
):
    from gpuforest.kernels.cuda.kernels import CudaKernels

    add = CudaKernels.add_leaf_values

    def add_wrongly(self, bins, paths, values, totals, *others):
        add(self, bins, paths, values, totals, *others)
        if self.name == "cuda:1":
            totals[7, 0] = np.nextafter(float(totals[7, 0]), np.inf)

    assert main() == 0
    assert "cuda:1: all equal" in capsys.readouterr().out
    monkeypatch.setattr(CudaKernels, "add_leaf_values", add_wrongly)
    assert main() == 1
    report = capsys.readouterr().out
    assert "cuda:0: all equal" in report
    assert "cuda:1: DecisionTreeRegressor: DIFFERENT predict\n" in report
