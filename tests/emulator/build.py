"""Compile a kernel's CUDA C++ for the CPU, with g++."""

import ctypes
import functools
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.emulator.toolchain import cached_file, transpile

HERE = Path(__file__).parent
# Integers wrap and nothing is fused, as on the GPU. Fibers defeat a shadow stack.
FLAGS = (
    *("-std=gnu++17", "-shared", "-fPIC", "-pipe", "-w", "-fno-exceptions", "-fwrapv"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fcf-protection=none"),
)
ITEM_BYTES = {"bool": 1, "char": 1, "short": 2, "int": 4, "float": 4}
ITEM_BYTES |= {"long long": 8, "double": 8}
TYPE = rf"\b(?:unsigned |signed )?({'|'.join(ITEM_BYTES)})"
SHARED = re.compile(
    rf"(?:extern )?(?:__align__\(\d+\))? __shared__ ({TYPE}) (\w+)\[(\d*)\];"
)
FUNCTION = re.compile(r"^__device__ [^\n(]* (\w+)\(.*?^\}", re.MULTILINE | re.DOTALL)
SYNCHRONISES = re.compile(r"__sync|__shfl|__ballot|\(Call\(")


class SharedArray(NamedTuple):
    name: str
    item_bytes: int
    length: int | None  # None if the launch sets it.


class Program(NamedTuple):
    entry: ctypes.c_void_p
    shared: list[SharedArray]
    synchronises: bool


@functools.cache
def _build_inputs():
    version = subprocess.run(["g++", "--version"], capture_output=True, check=True)
    headers = [(HERE / name).read_text() for name in ("interface.h", "device.h")]
    return version.stdout, headers, FLAGS


def _library(code, optimisation, mode=ctypes.RTLD_LOCAL):
    def write(path):
        command = ["g++", *FLAGS, optimisation, "-I", HERE, "-xc++", "-", "-o", path]
        result = subprocess.run(command, input=code, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"g++ failed:\n{result.stderr[:4000]}")

    path = cached_file((code, optimisation, _build_inputs()), ".so", write)
    # PyDLL keeps the interpreter's lock, which guards the engine's global state.
    return ctypes.PyDLL(str(path), mode)


@functools.cache
def engine():
    """Load the engine, and give its `launch`."""
    code = (HERE / "engine.cpp").read_text()
    launch = _library(code, "-O2", ctypes.RTLD_GLOBAL).launch
    launch.restype = ctypes.c_char_p
    launch.argtypes = [*[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 4, ctypes.c_bool]
    return launch


def _mark_calls(code):
    """Make a barrier in a device function a different one for each caller."""
    for name in FUNCTION.findall(code):
        body = next(match for match in FUNCTION.finditer(code) if match[1] == name)
        if SYNCHRONISES.search(body[0]):
            marked = f"(Call(__COUNTER__), {name})("
            later = re.sub(rf"\b{name}\(", marked, code[body.end() :])
            code = code[: body.end()] + later
    return code


@functools.cache
def build(kernel, signature, threads):
    """Compile a kernel with its pointers and references made checked ones."""
    source = transpile(kernel, signature, threads)
    shared = []

    def declare_shared(match):
        kind, base_kind, variable, length = match.groups()
        alias = re.compile(rf"(\w+) = \(?{variable}\b").search(
            match.string, match.end()
        )
        name = alias[1] if alias else variable
        place = len(signature) + len(shared)
        length = int(length) if length else None
        shared.append(SharedArray(name, ITEM_BYTES[base_kind], length))
        return f"Pointer<{kind}> {variable}{{all_operands + {place}, 0}};"

    code = source.code.replace('#include "cupy/float16.cuh"', "")
    code = re.sub(r"\(int\)(\w+)\.shape\(\)\[(\d)\]", r"Axis{\1.array, \2}", code)
    code = SHARED.sub(declare_shared, code)
    code = re.sub(rf"({TYPE})\*", r"Pointer<\1>", code)
    code = re.sub(r"\{ [\w ]+ &(_tmp_\d+) =", r"{ auto&& \1 =", code)
    code = re.sub(r"(?<!T )\b(integral_power)\(", r"BY_VALUE(\1)(", code)
    code = re.sub(r"asm \(.*%%laneid.*", "ret = threadIdx.x % 32;", code)
    code = code.replace("return;", "{ has_returned = true; return; }")
    code = _mark_calls(code).replace('extern "C"', "static")
    arguments = ", ".join(f"Argument{{values + {n}}}" for n in range(len(signature)))
    code = (
        f'#include "device.h"\nnamespace device {{ namespace {{\n{code}\n}} }}\n'
        'extern "C" void enter_kernel(const Operand* values) {\n'
        "  using device::Argument;\n"
        "  device::all_operands = values;\n"
        f"  device::{source.name}({arguments});\n}}\n"
    )
    engine()  # The kernel links to it.
    entry = ctypes.cast(_library(code, "-O1").enter_kernel, ctypes.c_void_p)
    return Program(entry, shared, bool(SYNCHRONISES.search(code)))
