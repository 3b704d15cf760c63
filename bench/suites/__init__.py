"""The workloads and their targets."""

from bench.suites import accuracy, gpu

SUITES = {"accuracy": accuracy.CASES, "gpu": gpu.ON_HARDWARE, "emulated": gpu.EMULATED}
