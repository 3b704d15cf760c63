"""The parameters that shape a tree, and the rules that they stand for."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuforest.data.source import describe
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.parameters import (
    NOT_NEGATIVE,
    PROPER_SHARE,
    SHARE,
    at_least,
    one_of,
    parameter,
    with_parameters,
)
from gpuforest.estimators.sklearn_private import Interval
from gpuforest.estimators.training import Training
from gpuforest.tree.rules import Rules

# At an alpha of the pruning path a branch costs just what it gains, and must go however
# the two are rounded.
_PAST_A_TIE = 1.0 + 1e-9

CLASS_WEIGHT_MEANING = (
    'Weights that multiply the rows\' own: "balanced" to even out the classes, a dict '
    "from label to weight, or a list with a dict for each output."
)


@with_parameters
class SizeLimits(Estimator):
    """Limits that every kind of tree has."""

    _: KW_ONLY
    max_leaf_nodes: int | None = parameter(
        None,
        "The most leaves in a tree, whose best splits then come first; None for no "
        "limit.",
        at_least(2),
        None,
    )
    max_depth: int | None = parameter(
        None, "The most splits from root to leaf; None for no limit.", at_least(1), None
    )

    def _size_limits(self) -> dict[str, Any]:
        limits = {"max_depth": self.max_depth, "max_leaf_nodes": self.max_leaf_nodes}
        return {name: limit and int(limit) for name, limit in limits.items()}


@with_parameters
class CartLimits(SizeLimits):
    """Limits on a CART tree."""

    _: KW_ONLY
    ccp_alpha: float = parameter(
        0.0,
        "The price of a leaf in cost-complexity pruning; 0 prunes nothing.",
        NOT_NEGATIVE,
    )
    min_impurity_decrease: float = parameter(
        0.0,
        "The least impurity that a split must remove, times its node's share of the "
        "weight.",
        NOT_NEGATIVE,
    )
    min_weight_fraction_leaf: float = parameter(
        0.0,
        "The least share of the total weight in a leaf.",
        Interval(Real, 0.0, 0.5, closed="both"),
    )
    min_samples_leaf: float = parameter(
        1,
        "The fewest rows in a leaf: a count, or as a float a share of all rows.",
        at_least(1),
        PROPER_SHARE,
    )
    min_samples_split: float = parameter(
        2,
        "The fewest rows in a node that is split: a count, or as a float a share of "
        "all rows.",
        at_least(2),
        SHARE,
    )
    max_features: Any = parameter(
        None,
        'Features drawn for each split: a count, a float share, "sqrt", "log2", or '
        "None for all.",
        at_least(1),
        SHARE,
        one_of("sqrt", "log2"),
        None,
    )

    def _features_per_split(self, features: int) -> int:
        choice = self.max_features
        if choice is None or isinstance(choice, Integral):
            return min(features, int(choice or features))
        if isinstance(choice, str):
            return max(1, int({"sqrt": math.sqrt, "log2": math.log2}[choice](features)))
        return max(1, int(choice * features))

    def _limits(self, rows: int, features: int, **others: Any) -> Rules:
        split, leaf = (
            int(limit) if isinstance(limit, Integral) else math.ceil(limit * rows)
            for limit in (self.min_samples_split, self.min_samples_leaf)
        )
        return Rules(
            rows,
            min_samples_split=max(2, split),
            min_samples_leaf=leaf,
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            ccp_alpha=float(self.ccp_alpha) * _PAST_A_TIE,
            feature_share=self._features_per_split(features) / features,
            **self._size_limits(),
            **others,
        )


@with_parameters
class Monotonic(Estimator):
    """Trees that can be made monotonic."""

    _: KW_ONLY
    monotonic_cst: Any = parameter(
        None,
        "For each feature, 1 if predictions may only rise with it, -1 if they may only "
        "fall, or 0; a list, or a dict by column name. In a classifier it binds the "
        "second of two classes.",
        "array-like",
        dict,
        None,
    )

    def _directions(self, training: Training) -> tuple[int, ...] | None:
        choice, schema = self.monotonic_cst, training.schema
        if choice is None:
            return None
        if isinstance(choice, Mapping):
            if schema.names is None:
                raise ValueError("monotonic_cst is a dict, but X has no column names.")
            if unknown := [name for name in choice if name not in schema.names]:
                raise ValueError(f"monotonic_cst names no column of X: {unknown}.")
            choice = [choice.get(name, 0) for name in schema.names]
        directions = np.asarray(choice)
        if directions.shape != (schema.n_features,):
            raise ValueError(
                f"monotonic_cst has shape {directions.shape} but the input data X has "
                f"{schema.n_features} features."
            )
        if wrong := [item for item in directions.tolist() if item not in (-1, 0, 1)]:
            raise ValueError(f"monotonic_cst must hold -1, 0 or 1; got {wrong[0]!r}.")
        if training.targets.shape[1] > 1 or max(training.class_counts, default=0) > 2:
            raise ValueError(
                "Monotonic constraints are not supported with multiple outputs or "
                "multiclass classification."
            )
        for index in np.flatnonzero(directions * schema.level_counts).tolist():
            raise ValueError(
                "Categorical features cannot have monotonic constraints, but "
                f"{describe(schema.names, index)} has one."
            )
        return tuple(map(int, directions))


@with_parameters
class ClassCriterion(CartLimits, Monotonic):
    """How a classification tree is grown."""

    _: KW_ONLY
    class_weight: Any = parameter(
        None, CLASS_WEIGHT_MEANING, dict, list, one_of("balanced"), None
    )
    criterion: str = parameter(
        "gini",
        'The impurity to remove: "gini", or "entropy", also called "log_loss".',
        one_of("gini", "entropy", "log_loss"),
    )


@with_parameters
class ValueCriterion(CartLimits, Monotonic):
    """How a regression tree is grown."""

    _: KW_ONLY
    criterion: str = parameter(
        "squared_error",
        'The impurity to remove: "squared_error", "poisson" deviance, or '
        '"absolute_error", whose leaves hold medians.',
        one_of("squared_error", "absolute_error", "poisson"),
    )
