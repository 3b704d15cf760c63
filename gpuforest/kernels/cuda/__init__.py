"""Kernels for NVIDIA GPUs, written in Python through `cupyx.jit`."""
