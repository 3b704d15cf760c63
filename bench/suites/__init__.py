"""The workloads and their targets."""

from bench.suites import accuracy, cpu, default, gpu

SUITES = {
    "default": default.CASES,
    "cpu": cpu.CASES,
    "accuracy": accuracy.CASES,
    "gpu": gpu.ON_HARDWARE,
    "emulated": gpu.EMULATED,
}
