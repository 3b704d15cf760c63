"""Compile launched kernels for real GPUs, and list what is wrong with the result."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

from tests.emulator import ARCHITECTURES, LAUNCHED, compile_for_gpu, transpile


def launched_sources(is_narrow=True):
    """Give the source of each of the package's kernels that the emulator has run."""
    return [
        transpile(kernel, signature, threads, is_narrow)
        for kernel, signature, threads in LAUNCHED
        if not kernel.__globals__.get("routine_", kernel).__module__.startswith("tests")
    ]


def _faults(source, architecture):
    compiled = compile_for_gpu(source, architecture)
    unfused = compiled
    if compiled.has_fused_multiply_add:
        # CUDA's log2 is built from them, and serves only to guess an exponent.
        code = re.sub(r"\blog2\(", "fabs(", source.code)
        unfused = compile_for_gpu(source._replace(code=code), ARCHITECTURES[0])
    found = {
        f"spills {compiled.spill_bytes} bytes": compiled.spill_bytes,
        "has a compare-and-swap loop": compiled.has_compare_and_swap,
        "has a fused multiply-add": unfused.has_fused_multiply_add,
        "leaves the assembler free to fuse": "mul.f64" in unfused.ptx,
    }
    return [
        f"{source.name} {fault} on {architecture}" for fault in found if found[fault]
    ]


def faults_of(sources):
    """Every kernel is held to the rules for histograms and for splits alike."""
    jobs = [(source, target) for target in ARCHITECTURES for source in sources]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda job: _faults(*job), jobs)
        return [fault for faults in found for fault in faults]
