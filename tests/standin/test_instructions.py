"""Translated PTX computes what NumPy and Python's integers do."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.standin.instructions import Instruction

THREADS, ALL = 64, "0xffffffff"
_random = np.random.default_rng(0)
A, B = _random.integers(-(2**63), 2**63, (2, THREADS)) >> _random.integers(
    0, 60, (2, THREADS)
)
X, Y = _random.normal(size=(2, THREADS)) * 1e3
LANES = np.arange(THREADS) % 32


def each(function):
    return [function(int(a), int(b)) % 2**64 for a, b in zip(A, B, strict=True)]


def by_warp(function, values):
    return np.repeat([function(warp) for warp in values.reshape(-1, 32)], 32)


def from_lane(lanes):
    return A[np.arange(THREADS) - LANES + lanes]


def mask(truths):
    return sum(1 << int(lane) for lane in np.flatnonzero(truths))


def rounded_down_sum(x, y):
    is_above = Fraction(x + y) > Fraction(x) + Fraction(y)
    return np.nextafter(x + y, -np.inf) if is_above else x + y


# CUDA expressions of the integers a and b and the floats x and y, with their values.
EXPRESSIONS = {
    "a * b": each(lambda a, b: a * b),
    "a / (b | 1)": each(lambda a, b: int(Fraction(a, b | 1))),
    "__mul64hi(a, b)": each(lambda a, b: a * b >> 64),
    "((__int128)a * b + a) >> 61": each(lambda a, b: a * b + a >> 61),
    "a >> (b & 63)": each(lambda a, b: a >> (b & 63)),
    "(int)a << 7 >> 20": A.astype(np.int32) << 7 >> 20,
    "(short)a * (unsigned char)b": A.astype(np.int16) * (B & 255),
    "__popcll(a)": each(lambda a, b: (a % 2**64).bit_count()),
    "__clzll(a)": each(lambda a, b: 64 - (a % 2**64).bit_length()),
    "__ffs(a)": each(lambda a, b: ((a & -a) % 2**32).bit_length()),
    "__brev(a)": each(lambda a, b: int(f"{a % 2**32:032b}"[::-1], 2)),
    "__byte_perm(a, b, 0x4400) >> 8 & 0xffff": (A & 255) | (B & 255) << 8,
    "__double2ll_rn(x)": np.rint(X).astype(np.int64),
    "__double2int_rd(x)": np.floor(X).astype(np.int64),
    "__double2uint_rz(x)": np.maximum(X, 0).astype(np.int64),
    "__double_as_longlong((double)a)": A.astype(float).view(np.int64),
    "__double_as_longlong((float)x)": X.astype("f4").astype(float).view(np.int64),
    "__double_as_longlong(__dadd_rd(x, y))": np.array(
        list(map(rounded_down_sum, X, Y))
    ).view(np.int64),
    "!(sqrt(x) < y)": (X < 0) | (np.sqrt(abs(X)) >= Y),
    f"__shfl_sync({ALL}, a, b & 31)": from_lane(B & 31),
    f"__shfl_up_sync({ALL}, a, 3)": from_lane(np.where(LANES < 3, LANES, LANES - 3)),
    f"__shfl_down_sync({ALL}, a, 1, 8)": from_lane(LANES + (LANES % 8 < 7)),
    f"__shfl_xor_sync({ALL}, a, 5)": from_lane(LANES ^ 5),
    f"__ballot_sync({ALL}, a > b)": by_warp(mask, A > B),
    f"__any_sync({ALL}, threadIdx.x == 40)": np.arange(THREADS) >= 32,
    f"__all_sync({ALL}, threadIdx.x != 40)": np.arange(THREADS) < 32,
    f"__match_any_sync({ALL}, threadIdx.x & 1)": 0x55555555 << (LANES & 1),
    f"__reduce_max_sync({ALL}, (int)a)": by_warp(max, A.astype(np.int32)),
    "__syncthreads_count(a > b)": [(A > B).sum()] * THREADS,
    "after(atomicAdd(total, a), total)": [sum(map(int, A)) % 2**64] * THREADS,
    "after(atomicMax((long long*)total, a), total)": [A.max()] * THREADS,
    "after(atomicOr((int*)total, 1 << threadIdx.x / 8), total)": [255] * THREADS,
    "after(atomicInc((unsigned*)total, 9), total)": [THREADS % 10] * THREADS,
    "after(atomicCAS(total, 0, 7), total)": [7] * THREADS,
}
PRELUDE = """
typedef unsigned long long u64;
__device__ __noinline__ u64 after(u64, volatile u64* total) {
  __threadfence();
  __syncthreads();
  return *total;
}
"""
KERNEL = """
extern "C" __global__ void k{}(long long* A, long long* B, double* X, double* Y,
                               u64* total, long long* out) {{
  int i = threadIdx.x;
  long long a = A[i], b = B[i];
  double x = X[i], y = Y[i];
  out[i] = {};
}}
"""


def test_expressions(needs_standin, cupy):
    kernels = (KERNEL.format(*numbered) for numbered in enumerate(EXPRESSIONS))
    module = cupy.RawModule(
        code=PRELUDE + "".join(kernels), options=("--device-int128",)
    )
    for index, (expression, expected) in enumerate(EXPRESSIONS.items()):
        total, out = cupy.zeros(1, np.uint64), cupy.zeros(THREADS, np.uint64)
        arguments = (*map(cupy.asarray, (A, B, X, Y)), total, out)
        module.get_function(f"k{index}")((1,), (THREADS,), arguments)
        assert out.tolist() == [int(value) % 2**64 for value in expected], expression


def test_cupys_own_kernels(needs_standin, cupy):
    values = cupy.asarray(X)
    assert_allclose(cupy.sin(values * 1e9).get(), np.sin(X * 1e9), 1e-14)
    assert_array_equal(cupy.cumsum(cupy.asarray(A)).get(), np.cumsum(A))
    assert_array_equal(cupy.argsort(values).get(), np.argsort(X))
    tiny = cupy.asarray(np.array([1e-40, 1e-30], np.float32))
    assert (tiny + tiny).get().tolist() == [0, np.float32(2e-30)]  # As on a GPU.


@pytest.mark.parametrize("text", ["add.f16x2 %r1, %r2, %r3", "bar.sync 1, 64"])
def test_what_is_not_translated_is_refused(text):
    with pytest.raises(NotImplementedError):
        Instruction(text).translate()
