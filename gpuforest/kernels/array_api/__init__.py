"""The portable kernel set: short, slow, and the specification of the other two."""

from gpuforest.kernels.array_api.kernels import PortableKernels

__all__ = ["PortableKernels"]
