"""Rules written once, as arithmetic that runs on arrays, in Numba and in CUDA."""
