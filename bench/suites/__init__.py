"""The workloads and their targets."""

from bench.suites import (
    accuracy,
    cpu,
    default,
    explain,
    gpu,
    objectives,
    ranking_and_survival,
)

SUITES = {
    "default": default.CASES,
    "cpu": [*cpu.CASES, *objectives.CASES, *ranking_and_survival.CASES],
    "accuracy": [*accuracy.CASES, *explain.COVERAGE_CASES],
    "gpu": gpu.ON_HARDWARE,
    "emulated": gpu.EMULATED,
}
