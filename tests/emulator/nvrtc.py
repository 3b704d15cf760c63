"""Compile kernels for a real GPU. NVRTC is a plain library and needs no driver."""

import json
import re
from operator import methodcaller
from typing import NamedTuple

from tests.emulator.toolchain import cache_path, cached_file

ARCHITECTURES = ("sm_75", "sm_90")
_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
_INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
_PTX_FUNCTION = re.compile(
    r"^(?:\.\w+ )?\.(?:entry|func) +(?:\([^)]*\) )?(\w+)[^;{]*^\{.*?^\}",
    re.MULTILINE | re.DOTALL,
)


class Compiled(NamedTuple):
    ptx: str
    log: str  # Of ptxas, from which the figures come.
    registers: int
    spill_bytes: int  # Stores and loads.
    stack_bytes: int
    static_shared_bytes: int

    @property
    def has_compare_and_swap(self):
        """A 64-bit shared atomic counts, since ptxas turns it into such a loop."""
        return bool(re.search(r"\b(atom|red)\.\S*(cas\.|shared\S*64\b)", self.ptx))

    @property
    def has_fused_multiply_add(self):
        """CUDA's own exp, log and pow count too: they are built from them."""
        return bool(re.search(r"\b(fma|mad)\.\S*f(32|64)\b", self.ptx))


def _with_headers(core, options):
    options = core.assemble_cupy_compiler_options(options)
    if hasattr(core, "add_cupy_include_dirs"):  # CuPy 14.2 has added them already.
        options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
    return options


def _run_nvrtc(code, options):
    import cupy
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(code, "kernel.cu", [], [])
    try:
        # On a hit in NVRTC's own cache, ptxas would print nothing.
        options = [*_with_headers(cupy._core.core, options), "--no-cache"]
        nvrtc.compileProgram(program, options)
        return nvrtc.getPTX(program).decode(), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def _compile_together(sources, options):
    """Yield each kernel's PTX and log. CuPy's headers take a second, so share them."""
    from gpuforest.kernels.cuda.compiler import HEADERS

    code = HEADERS
    for number, source in enumerate(sources):
        code += "".join(_INCLUDE.findall(source.code))
        body = _INCLUDE.sub("", source.code)
        body = re.sub(
            rf"(__global__ .*)\b{source.name}\(", rf"\1kernel{number}(", body, count=1
        )
        code += f"namespace unit{number} {{\n{body}\n}}\n"
    ptx, log = _run_nvrtc(code, options)
    target = re.search(r"^\.target .*\n", ptx, re.MULTILINE)[0]
    functions = {found[1]: found[0] for found in _PTX_FUNCTION.finditer(ptx)}
    logs = {part.split("'")[1]: part for part in log.split("entry function")[1:]}
    for number in range(len(sources)):
        names = [f"kernel{number}"]
        for name in names:  # Add the functions that it calls without inlining.
            words = set(re.findall(r"\w+", functions[name]))
            names += (words & functions.keys()).difference(names)
        yield target + "".join(map(functions.get, names)), logs[names[0]]


def _described(ptx, log):
    def total(pattern):
        return sum(map(int, re.findall(rf"(\d+) bytes {pattern}", log)))

    registers = int(re.search(r"Used (\d+) registers", log)[1])
    return Compiled(ptx, log, registers, total("spill"), total("stack"), total("smem"))


def compile_for_gpu(sources, architecture):
    """Compile each `Source` for an architecture such as "sm_90", as CuPy would."""
    import cupy
    from cupy_backends.cuda.libs import nvrtc

    def key(source):
        return source, architecture, cupy.__version__, nvrtc.getVersion()

    paths = {source: cache_path(key(source), ".json") for source in sources}
    new = [source for source, path in paths.items() if not path.exists()]
    for own in {source.options for source in new}:
        group = [source for source in new if source.options == own]
        options = (*own, f"-arch={architecture}", "--ptxas-options=-v", *_CUPY_OPTIONS)
        for source, made in zip(group, _compile_together(group, options), strict=True):
            text = json.dumps(made)
            cached_file(key(source), ".json", methodcaller("write_text", text))
    return [_described(*json.loads(paths[source].read_text())) for source in sources]
