"""How a stored model is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuforest.arrays import Array

FORMAT = 2


class ModelFileError(ValueError):
    """A stored model is damaged, inconsistent, or from a newer release."""


@contextmanager
def refusing() -> Iterator[None]:
    """Report what another layer's checks object to as a fault of the stored model."""
    try:
        yield
    except ValueError as error:
        raise ModelFileError(str(error)) from error


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"The stored model is not valid: {fault}.")


def require_format(version: Any) -> None:
    require_integer(version, 1, 2**32, "format")
    if version > FORMAT:
        raise ModelFileError(
            f"The model is stored in format {version}, and this gpuforest reads up to "
            f"format {FORMAT}. Upgrade gpuforest."
        )


def require_integer(value: Any, lowest: int, highest: int, name: str) -> int:
    require(
        type(value) is int and lowest <= value <= highest,
        f"{name} must be an integer from {lowest:,} to {highest:,}",
    )
    return int(value)


def require_fields(value: Any, name: str, /, **kinds: Any) -> dict[str, Any]:
    """Give a JSON object that has just these fields, of these types."""
    require(
        isinstance(value, dict) and value.keys() == kinds.keys(),
        f"{name} must have the fields {', '.join(kinds)}",
    )
    for field, kind in kinds.items():
        require(isinstance(value[field], kind), f"{field} has the wrong type in {name}")
    return dict(value)


def require_array(
    array: Any, dtype: Any, shape: tuple[int | None, ...], name: str
) -> Array:
    """Give an array of this type and shape, where None stands for any length."""
    require(isinstance(array, np.ndarray), f"the array {name} is missing")
    require(
        array.dtype == dtype
        and array.ndim == len(shape)
        and all(
            size in (None, own) for size, own in zip(shape, array.shape, strict=True)
        ),
        f"{name} must be {np.dtype(dtype)} of shape {shape}, and is {array.dtype} of "
        f"shape {array.shape}",
    )
    return np.asarray(array, order="C")


def require_indices(array: Array, limit: int, name: str) -> None:
    require(
        array.size == 0 or (array.min() >= 0 and array.max() < limit),
        f"{name} must be from 0 to {limit - 1:,}",
    )
