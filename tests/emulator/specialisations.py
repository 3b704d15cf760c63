"""Compile launched kernels for real GPUs, and list what is wrong with the result."""

import re

from tests.emulator.nvrtc import ARCHITECTURES, compile_for_gpu
from tests.emulator.toolchain import transpile


def sources_of(launches, is_narrow=True):
    """Give the sources of the package's kernels among a runtime's `launched`."""
    return [
        transpile(kernel, signature, threads, is_narrow)
        for kernel, signature, threads in launches
        if not kernel.__globals__.get("routine_", kernel).__module__.startswith("tests")
    ]


def _faults(source, compiled, architecture):
    unfused = compiled
    if compiled.has_fused_multiply_add:
        # CUDA's log2 is built from them, and serves only to guess an exponent.
        code = re.sub(r"\blog2\(", "fabs(", source.code)
        (unfused,) = compile_for_gpu([source._replace(code=code)], ARCHITECTURES[0])
    checks = {
        f"spills {compiled.spill_bytes} bytes": compiled.spill_bytes,
        "has a compare-and-swap loop": compiled.has_compare_and_swap,
        "has a fused multiply-add": unfused.has_fused_multiply_add,
        "leaves the assembler free to fuse": "mul.f64" in unfused.ptx,
    }
    faults = (fault for fault, is_found in checks.items() if is_found)
    return [f"{source.name} {fault} on {architecture}" for fault in faults]


def faults_of(sources):
    """Every kernel is held to the rules for histograms and for splits alike."""
    return [
        fault
        for target in ARCHITECTURES
        for pair in zip(sources, compile_for_gpu(sources, target), strict=True)
        for fault in _faults(*pair, target)
    ]
