"""Distinct values and their counts, on the array's own device."""

import math

import numpy as np

from gpuforest.arrays import Array, as_float64, namespace_of, to_host
from gpuforest.data.libraries import is_host, move_like


def count_codes(codes: Array, n_codes: int, weights: Array | None = None) -> Array:
    """Give, on the host, how often each code occurs, or the sum of its weights."""
    xp = namespace_of(codes)
    if codes.shape[0] == 0:
        return np.zeros(n_codes, dtype=np.int64)
    if hasattr(xp, "bincount"):
        return to_host(xp.bincount(codes, weights=weights, minlength=n_codes))
    order = xp.argsort(codes)
    wanted = xp.astype(move_like(np.arange(n_codes + 1), codes), codes.dtype)
    totals = xp.searchsorted(xp.take(codes, order), wanted)
    if weights is not None:
        running = xp.cumulative_sum(xp.take(weights, order), include_initial=True)
        totals = xp.take(running, totals)
    return np.diff(to_host(totals))


def sum_by_code(codes: Array, n_codes: int, weights: Array) -> Array:
    """Give each code's total weight, up to a common factor, alike on every device.

    Weights are cut into digits so short that float64 adds them exactly in any order.
    """
    xp = namespace_of(codes)
    base = 2.0 ** (53 - codes.shape[0].bit_length())
    rest = weights / math.ldexp(1.0, math.frexp(float(xp.max(weights)))[1] - 1) / 2
    totals = np.zeros(n_codes)
    # The last digit rounds up, so that a positive weight never vanishes.
    for rounding in (xp.floor, xp.floor, xp.ceil):
        rest = rest * base
        digits = rounding(rest)
        rest = rest - digits
        totals = totals * base + count_codes(codes, n_codes, digits)
    return totals


def factorize(values: Array) -> tuple[Array, Array]:
    """Give the sorted distinct values, on the host, and each value's int32 index.

    `values` is a 1-D array of numbers, not empty and without NaN.
    """
    xp = namespace_of(values)
    dtype = to_host(values[:1]).dtype.newbyteorder("=")
    if dtype.kind == "b":
        values = xp.astype(values, xp.int32)
    elif dtype.kind == "f" and not is_host(values):
        values = as_float64(values)
    low, high = float(xp.min(values)), float(xp.max(values))
    # CuPy's bincount is unreliable at around ten million bins.
    limit = np.clip(values.shape[0], 1024, 2**20)
    is_short = max(-low, high) < 2**30 and high - low < limit
    if is_short and (dtype.kind != "f" or not float(xp.max(values - xp.floor(values)))):
        # Whole numbers in a short range are counted, which is faster than a sort.
        codes = xp.astype(values, xp.int32)
        if low:
            codes -= int(low)
        present = np.ones(int(high - low) + 1, bool)
        if len(present) > 2:
            present = count_codes(codes, len(present)) > 0
        if not present.all():
            ranks = np.cumsum(present, dtype=np.int32) - 1
            codes = xp.take(move_like(ranks, codes), codes)
        return (np.flatnonzero(present) + int(low)).astype(dtype), codes
    found = xp.unique_inverse(values)
    distinct = to_host(found.values).astype(dtype)
    # The standard does not promise that distinct values come sorted.
    order = np.argsort(distinct, kind="stable")
    ranks = np.argsort(order, kind="stable").astype(np.int32)
    return distinct[order], xp.take(move_like(ranks, values), found.inverse_indices)
