"""Out-of-bag permutation importance, for bagged models."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import Bunch, check_random_state

from gpuforest.arrays import Array
from gpuforest.data import Schema, count_rows
from gpuforest.data.libraries import device_of
from gpuforest.estimators.base import Estimator, on_one_state
from gpuforest.explain.permutation import Rows, permutation_gains
from gpuforest.explain.state import SAMPLE_WEIGHT
from gpuforest.formulas.primitives import real
from gpuforest.formulas.random import KEY_MASK


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _features(group: Any, positions: Mapping[Any, int], n_features: int) -> Array:
    """Give the indices of a group, which is one column or several."""
    found = []
    for column in group if _is_collection(group) else [group]:
        is_index = isinstance(column, Integral) and not isinstance(column, bool)
        if is_index and 0 <= int(column) < n_features:
            found.append(int(column))
        elif isinstance(column, str) and column in positions:
            found.append(positions[column])
        else:
            raise ValueError(
                f"feature_groups holds {column!r}, which is neither the name of a "
                f"column of X nor an index from 0 to {n_features - 1}."
            )
    if not found:
        raise ValueError("feature_groups holds a group with no column.")
    return np.array(found)


def _read_feature_groups(choice: Any, schema: Schema) -> tuple[list[Any], list[Array]]:
    """Give each group's name, and its features."""
    count = schema.n_features
    names = list(schema.names or (f"x{index}" for index in range(count)))
    if choice is None:
        return names, list(np.arange(count)[:, None])
    listed = choice.values() if isinstance(choice, Mapping) else choice
    if not _is_collection(listed) or not (listed := list(listed)):
        raise ValueError(
            "feature_groups must be a list of groups of columns, or a dict of them by "
            f"name, and not empty; got {choice!r}."
        )
    positions = {name: index for index, name in enumerate(schema.names or ())}
    groups = [_features(group, positions, count) for group in listed]
    if isinstance(choice, Mapping):
        return list(choice), groups
    return [" + ".join(names[index] for index in group) for group in groups], groups


@on_one_state
def oob_permutation_importance(
    self: Estimator,
    X: Any,
    y: Any,
    *,
    feature_groups: Any = None,
    random_state: Any = None,
) -> Any:
    """Measure the error that a tree gains, out of bag, when a feature is permuted.

    X and y are those of `fit`, whose weights and groups apply. The error is the
    mean squared error or the misclassification rate. `feature_groups` is a list,
    or a dict by name, of columns to permute together, and replaces the features.
    With no `random_state`, the fit's own seed fixes the permutations.

    Gives a Bunch of `names`, `importances` (names, trees), and their
    `importances_mean` and `importances_std` over the trees.
    """
    fitted = self._fitted
    if fitted.has_mixed_bags:
        raise ValueError(
            "Out-of-bag rows are lost after a warm start that draws other samples."
        )
    if (bags := fitted.bags) is None:
        raise ValueError(
            "Every tree saw every row, so none is out of bag. Fit with bootstrap=True."
        )
    names, groups = _read_feature_groups(feature_groups, fitted.schema)
    if (n_rows := count_rows(X)) != bags.n_rows:
        raise ValueError(
            f"Out-of-bag importance needs the {bags.n_rows:,} rows that were given "
            f"to fit, and X has {n_rows:,}. For other rows, use "
            "sklearn.inspection.permutation_importance."
        )
    weights = fitted.attributes.get(SAMPLE_WEIGHT)
    if weights is None and bags.groups is None:
        weights = bags.weights
    active = None if weights is None else weights > 0.0
    with device_of(y):
        targets = self._read_y(y, n_rows, active, fitted.classes)[1]
    self._check_width(fitted, targets)
    seed = fitted.seed ^ KEY_MASK  # Apart from the streams that grew the trees.
    if random_state is not None:
        seed = int(check_random_state(random_state).randint(KEY_MASK))
    kernels, table = self._open(X)
    with kernels.activate():
        bins = fitted.model.bins(kernels, table)
        rows = Rows(bins, real(kernels.asarray(targets)), weights)
        gains = permutation_gains(
            kernels, fitted.model, bags, rows, fitted.class_counts, groups, seed
        )
    if gains.shape[1] == 0:
        raise ValueError(
            "Every tree drew every row, so none is out of bag. Lower max_samples."
        )
    return Bunch(
        names=names,
        importances=gains,
        importances_mean=gains.mean(axis=1),
        importances_std=gains.std(axis=1),
    )
