"""Run the CUDA kernels and their host code with no GPU, and catch their faults.

The C++ that CuPy generates is compiled by g++ against checked arrays (device.h) and run
by a scheduler with a race detector (engine.cpp). Device arrays are array_api_strict's.

It shows nothing about speed. Its exp and log are the C library's, float32 subnormals
are not flushed to zero, and what C++ leaves undefined (a shift by the type's width or
more, a float that does not fit its integer, an unassigned local) is not detected.
"""
