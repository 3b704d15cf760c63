"""Compile kernels for a real GPU. NVRTC is a plain library and needs no driver."""

import json
import re
from typing import NamedTuple

from tests.emulator.toolchain import cached_file

ARCHITECTURES = ("sm_75", "sm_90")
_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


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


def _described(ptx, log):
    def total(pattern):
        return sum(map(int, re.findall(rf"(\d+) bytes {pattern}", log)))

    registers = int(re.search(r"Used (\d+) registers", log)[1])
    return Compiled(ptx, log, registers, total("spill"), total("stack"), total("smem"))


def _compile(source, architecture):
    import cupy
    from cupy_backends.cuda.libs import nvrtc

    from gpuforest.kernels.cuda.compiler import HEADERS

    def write(path):
        options = (f"-arch={architecture}", "--ptxas-options=-v", *_CUPY_OPTIONS)
        made = _run_nvrtc(HEADERS + source.code, (*source.options, *options))
        path.write_text(json.dumps(made))

    key = (source, architecture, cupy.__version__, nvrtc.getVersion())
    return _described(*json.loads(cached_file(key, ".json", write).read_text()))


def compile_for_gpu(sources, architecture):
    """Compile each `Source` for an architecture such as "sm_90", as CuPy would."""
    return [_compile(source, architecture) for source in sources]
