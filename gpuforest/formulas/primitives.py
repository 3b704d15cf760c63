"""The few operations that formulas need beyond Python's operators.

These definitions serve whole arrays. The Numba and CUDA compilers substitute their own,
for single numbers. Every one is exact, so all three give the same bits.
"""

from typing import Any, TypeAlias

from gpuforest.arrays import namespace_of

Value: TypeAlias = Any  # One number in a kernel, a whole array outside.


def _is_number(value: Value) -> bool:
    return isinstance(value, bool | int | float)


def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Choose between two values of one kind, both of which are evaluated."""
    if _is_number(condition):
        return if_true if condition else if_false
    xp = namespace_of(condition)
    if _is_number(if_true) and _is_number(if_false):
        kind = xp.float64 if isinstance(if_true, float) else xp.int64
        if_true = xp.full_like(condition, if_true, dtype=kind)
    return xp.where(condition, if_true, if_false)


def real(value: Value) -> Value:
    """Convert to float64."""
    if _is_number(value):
        return float(value)
    xp = namespace_of(value)
    return xp.astype(value, xp.float64, copy=False)


def integer(value: Value) -> Value:
    """Convert to int64, dropping any fraction."""
    if _is_number(value):
        return int(value)
    xp = namespace_of(value)
    return xp.astype(value, xp.int64, copy=False)


def nearest(value: Value) -> Value:
    """Round a float64 to a whole one, with halves to even."""
    return namespace_of(value).round(value)


def square_root(value: Value) -> Value:
    return namespace_of(value).sqrt(value)


def power_of_two(exponent: Value) -> Value:
    """Give 2.0 ** exponent, for a whole float64 from -1022 to 1023."""
    xp = namespace_of(exponent)
    # A library's pow may be a bit off. These products are exact on any device.
    result = xp.ones_like(exponent)
    size = integer(xp.abs(exponent))
    for bit in range(10):
        result = result * where((size >> bit) & 1 == 1, 2.0 ** (1 << bit), 1.0)
    return xp.where(exponent < 0.0, 1.0 / result, result)


def binary_exponent(value: Value) -> Value:
    """Give floor(log2(value)) as a float64, for 2 ** -1022 <= value <= 2 ** 1023."""
    guess = nearest(namespace_of(value).log2(value))
    return guess - real(power_of_two(guess) > value)


def anywhere(condition: Value) -> bool:
    """Tell whether any item meets the condition; a kernel's thread has one item.

    Guard with it only work that leaves the other items unchanged.
    """
    if _is_number(condition):
        return bool(condition)
    return bool(namespace_of(condition).any(condition))


def add_at(array: Value, index: Value, amount: Value) -> None:
    """Add a whole number to an entry of an array, though other items add to it too."""
    array.add_at(index, amount)
