"""The workloads and their targets."""

from bench.suites import gpu

SUITES = {"gpu": gpu.ON_HARDWARE, "emulated": gpu.EMULATED}
