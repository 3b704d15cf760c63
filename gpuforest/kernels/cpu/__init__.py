"""Kernels for the CPU, compiled by Numba."""

from gpuforest.kernels.cpu.kernels import CpuKernels

__all__ = ["CpuKernels"]
