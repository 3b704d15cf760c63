"""The workloads and their targets."""

from bench.suites import accuracy, cpu, default, explain, gpu, objectives

SUITES = {
    "default": default.CASES,
    "cpu": [*cpu.CASES, *objectives.CASES],
    "accuracy": [*accuracy.CASES, *explain.COVERAGE_CASES],
    "gpu": gpu.ON_HARDWARE,
    "emulated": gpu.EMULATED,
}
