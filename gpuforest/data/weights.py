"""Row weights and class weights. Device input stays on its device."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.data.counting import count_codes, sum_by_code
from gpuforest.data.levels import as_level
from gpuforest.data.libraries import move_like
from gpuforest.data.limits import MAX_WEIGHT, check_scale
from gpuforest.data.targets import finite_floats, open_columns


def read_weights(
    sample_weight: Any, n_rows: int, name: str = "sample_weight"
) -> Array | None:
    """Give weights as float64 (rows,), perhaps a view of the input, or None.

    Weights near the ends of float64 are scaled so that the largest is about one.
    """
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    columns, n_dimensions = open_columns(sample_weight, n_rows, name)
    if n_dimensions != 1:
        raise ValueError(f"{name} must be a 1D array or a scalar, but is 2D.")
    weights = finite_floats(columns[0], name)
    xp = namespace_of(weights)
    if float(xp.min(weights)) < 0:
        raise ValueError(f"Negative values in {name} are not allowed.")
    largest = float(xp.max(weights))
    if largest == 0:
        raise ValueError(f"Every {name} is zero; at least one must be positive.")
    if 1.0 / MAX_WEIGHT <= largest <= MAX_WEIGHT:
        return weights
    # A power of two keeps their ratios exactly.
    return weights / math.ldexp(1.0, math.frexp(largest)[1] - 1)


def expand_class_weight(
    class_weight: Any,
    classes: list[Array],
    codes: Array,
    sample_weight: Array | None = None,
) -> Array | None:
    """Give each row's float64 class weight, a product over outputs, beside `codes`.

    `sample_weight` is not multiplied in. If given, "balanced" evens out the classes'
    total weights, as scikit-learn's forests do; if not, their row counts, as its trees
    and boosters do.
    """
    if class_weight is None:
        return None
    xp, product = namespace_of(codes), None
    for output, choice in enumerate(_per_output(class_weight, len(classes))):
        own = codes[:, output]
        if choice == "balanced":
            table = _balanced(own, len(classes[output]), sample_weight)
        else:
            table = _listed(choice, classes[output])
        factor = xp.take(move_like(table, codes), own)
        product = factor if product is None else product * factor
    largest = float(xp.max(product))
    if largest == 0:
        raise ValueError("class_weight gives every row a weight of zero.")
    if class_weight != "balanced":
        check_scale(largest, MAX_WEIGHT, "The largest class_weight")
    return product


def _per_output(class_weight: Any, n_outputs: int) -> list[Any]:
    if isinstance(class_weight, str) and class_weight == "balanced":
        return [class_weight] * n_outputs
    choices = class_weight if isinstance(class_weight, list) else [class_weight]
    if not all(isinstance(item, Mapping) or item == "balanced" for item in choices):
        raise ValueError(
            "class_weight must be 'balanced', a dict or a list of dicts; "
            f"got {class_weight!r}."
        )
    if len(choices) != n_outputs:
        raise ValueError(
            f"class_weight must be a list with one dict for each of the {n_outputs} "
            f"outputs, but has {len(choices)}."
        )
    return choices


def _balanced(codes: Array, n_classes: int, weights: Array | None) -> Array:
    if weights is None:
        totals = count_codes(codes, n_classes)
    else:
        totals = sum_by_code(codes, n_classes, move_like(weights, codes))
    # A class with no weight has no row that its factor could change.
    return math.fsum(totals) / (n_classes * np.where(totals > 0, totals, np.inf))


def _listed(choice: Mapping[Any, Any], classes: Array) -> Array:
    for label, weight in choice.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(
                f"class_weight of {label!r} must be a finite number that is not "
                f"negative; got {weight!r}."
            )
    given = {as_level(label): float(weight) for label, weight in choice.items()}
    levels = list(map(as_level, classes))
    unlisted = [level for level in levels if level not in given]
    # A fold may lack a class, and a class may be left at 1; both at once is a typo.
    if unlisted and not set(levels).issuperset(given):
        raise ValueError(
            f"The classes, {unlisted}, are not in class_weight, which names "
            f"{[level for level in given if level not in levels]} instead."
        )
    return np.array([given.get(level, 1.0) for level in levels])
