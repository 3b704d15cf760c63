"""Compile launched kernels for real GPUs, and list what is wrong with the result."""

from tests.emulator.nvrtc import ARCHITECTURES, compile_for_gpu
from tests.emulator.toolchain import transpile


def sources_of(launches, is_narrow=True):
    """Give the sources of the package's kernels among a runtime's `launched`."""
    return [
        transpile(kernel, signature, threads, is_narrow)
        for kernel, signature, threads in launches
        if not kernel.__module__.startswith("tests")
    ]


def _faults(source, compiled, architecture):
    checks = {
        f"spills {compiled.spill_bytes} bytes": compiled.spill_bytes,
        "has a compare-and-swap loop": compiled.has_compare_and_swap,
        "has a fused multiply-add": compiled.has_fused_multiply_add,
        "leaves the assembler free to fuse": "mul.f64" in compiled.ptx,
        "needs the slow header for tuples": "-DCUPY_JIT_MODE" in source.options,
        "flushes float32 subnormals": ".ftz" in compiled.ptx,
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
