"""Compile the driver and the translated kernels, and keep them on disk."""

import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.standin import ptx

HERE = Path(__file__).parent
DRIVER = HERE / "driver"
CACHE = Path(os.environ.get("STANDIN_CACHE", HERE.parents[1] / ".pytest_cache/standin"))
# A GPU wraps its integers, and fuses only what the PTX says.
_KERNEL_OPTIONS = ("-mfma", "-msse4.1", "-ffp-contract=off", "-fwrapv", "-w")
_LONGEST_OPTIMISED = 200_000  # Characters of C.


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _compile(command, source, path):
    CACHE.mkdir(parents=True, exist_ok=True)
    # Renamed when whole, so that another process never sees half of it.
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        draft = Path(directory, path.name)
        command += ["-shared", "-fPIC", "-fno-strict-aliasing", "-pipe", f"-I{DRIVER}"]
        command += ["-", "-o", draft, "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        draft.replace(path)


def driver_library():
    files = sorted(DRIVER.iterdir())
    path = CACHE / f"driver-{_digest(*map(Path.read_bytes, files))}.so"
    if not path.exists():
        parts = [f'#include "{file.name}"\n' for file in files if file.suffix == ".cpp"]
        # With this name, it is what CuPy gets when it opens the driver.
        command = ["g++", "-xc++", "-std=c++20", "-O2", "-Wl,-soname,libcuda.so.1"]
        command.append("-U_FORTIFY_SOURCE")  # It forbids a jump out of a fiber.
        _compile(command, "".join(parts), path)
    return path


@functools.cache
def _translator_digest():
    files = ("ptx.py", "instructions.py", "driver/kernel.h", "driver/instructions.h")
    return _digest(_KERNEL_OPTIONS, *((HERE / name).read_bytes() for name in files))


def kernel_library(module, name):
    program = ptx.cut_out(module, name)
    path = CACHE / f"kernel-{_digest(_translator_digest(), program)}.so"
    if not path.exists():
        source = ptx.translate(program)
        level = "-O1" if len(source) < _LONGEST_OPTIMISED else "-O0"
        _compile(["gcc", "-xc", level, *_KERNEL_OPTIONS], source, path)
    return path
