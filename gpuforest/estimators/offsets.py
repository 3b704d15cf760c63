"""A known part of each row's raw prediction, such as the logarithm of its exposure."""

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any

from gpuforest.arrays import Array
from gpuforest.boosting.offsets import check_offsets
from gpuforest.data.libraries import device_of
from gpuforest.data.limits import MAX_TARGET, check_scale
from gpuforest.data.targets import finite_floats, open_columns
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels

HAS_OFFSET = "_has_offset"  # An attribute of the fitted state.


def read_offsets(kernels: Kernels, offset: Any, n_rows: int) -> Array:
    """Give a number, or one or more for each row, as (rows, columns) float64."""
    if isinstance(offset, Real):
        offset = kernels.zeros(n_rows) + float(offset)
    with device_of(offset):
        given = open_columns(offset, n_rows, "offset")[0]
        columns = [finite_floats(column, "offset") for column in given]
    xp = kernels.xp
    offsets = xp.stack([kernels.asarray(column) for column in columns], axis=1)
    if (size := float(xp.max(xp.abs(offsets)))) > 1.0:
        check_scale(size, MAX_TARGET, "The largest magnitude in offset")
    return kernels.asarray(offsets)


def require_offset(fitted: Fitted) -> None:
    """Refuse to go on without an offset, if the trees were fitted beside one."""
    if fitted.attributes.get(HAS_OFFSET):
        raise ValueError(
            "This model was fitted with an offset, and needs `offset=` here too, on "
            "the same scale. offset=0 leaves it out, which for the logarithm of an "
            "exposure gives the unit rate."
        )


def offsets_for(kernels: Kernels, fitted: Fitted, offset: Any, n_rows: int) -> Array:
    """Give what to add to the rows' sums of trees, or None."""
    if offset is None:
        require_offset(fitted)
        return None
    offsets = read_offsets(kernels, offset, n_rows)
    check_offsets(offsets, len(fitted.model.baseline), fitted.link)
    return offsets


def taking_offset(method: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method the keyword `offset`, which it finds in a copy's `_offset`."""

    @functools.wraps(method)
    def with_offset(self: Any, *given: Any, offset: Any = None, **named: Any) -> Any:
        if offset is not None:
            self = copy.copy(self)
            self._offset = offset
        return method(self, *given, **named)

    # scikit-learn's metadata routing reads the signature.
    signature, kind = inspect.signature(method), inspect.Parameter.KEYWORD_ONLY
    keyword = inspect.Parameter("offset", kind, default=None, annotation=Any)
    parameters = [*signature.parameters.values(), keyword]
    vars(with_offset)["__signature__"] = signature.replace(parameters=parameters)
    with_offset.__doc__ = (
        f"{inspect.getdoc(method)}\n\n`offset` is added to the raw predictions. A "
        "model that was fitted with one needs it."
    )
    return with_offset
