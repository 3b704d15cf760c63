"""What a bagged model keeps for explaining, among its attributes, and its checks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.ensembles.sampling import Bags
from gpuforest.explain.intervals import CRITERIA, Calibration
from gpuforest.explain.leaf_targets import (
    RANK_SHIFT,
    SHARE_MASK,
    WHOLE_SHARE,
    LeafTargets,
)
from gpuforest.formulas.layout import CHILD
from gpuforest.tree.model import Model

SAMPLE_WEIGHT = "_sample_weight"  # Kept unless it is the bags' own weights.
QUANTILE_INTERVALS = "_has_quantile_intervals"  # Set only in a model of format 1.
LEAF_TARGETS = tuple(f"_leaf_{field}" for field in LeafTargets._fields)
CALIBRATION = tuple(f"_interval_{field}" for field in Calibration._fields)


def leaf_targets_of(attributes: Mapping[str, Any]) -> LeafTargets | None:
    if attributes.keys().isdisjoint(LEAF_TARGETS):
        return None
    return LeafTargets._make(map(attributes.get, LEAF_TARGETS))


def calibration_of(attributes: Mapping[str, Any]) -> Calibration | None:
    if attributes.keys().isdisjoint(CALIBRATION):
        return None
    return Calibration._make(map(attributes.get, CALIBRATION))


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(f"The model's {fault}.")


def _check_array(array: Array, name: str, dtype: type, *shape: int | None) -> None:
    """Require finite numbers of one type and shape, in which None is any length."""
    _require(
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(b in (a, None) for a, b in zip(array.shape, shape, strict=True)),
        f"{name} are missing, or have the wrong type or shape",
    )
    _require(array.size and np.isfinite(array).all(), f"{name} are empty or not finite")


def _check_leaf_targets(stored: LeafTargets, model: Model) -> None:
    targets, starts, entries = stored
    has_run = np.repeat(model.trees.links[:, CHILD] == 0, len(model.baseline))
    _check_array(starts, "leaf starts", np.int64, len(has_run) + 1)
    _check_array(targets, "leaf targets", np.float64, None)
    _check_array(entries, "leaf entries", np.int64, None)
    ranks, shares = entries >> RANK_SHIFT, entries & SHARE_MASK
    _require((targets[1:] > targets[:-1]).all(), "leaf targets are not in order")
    _require(
        0 <= ranks.min() <= ranks.max() < len(targets), "leaf ranks name no target"
    )
    _require(
        starts[0] == 0
        and starts[-1] == len(ranks)
        and (starts[1:] >= starts[:-1]).all()
        and np.array_equal(starts[1:] > starts[:-1], has_run),
        "leaf starts do not give each leaf a run of targets",
    )
    is_last = np.zeros(len(ranks), bool)
    is_last[starts[1:][has_run] - 1] = True
    # The search for a quantile ends only if each run is sorted and has a whole share.
    rises = (ranks[1:] > ranks[:-1]) & (shares[1:] >= shares[:-1])
    _require((rises | is_last[:-1]).all(), "leaf ranks or shares are not in order")
    _require(
        (shares[is_last] == WHOLE_SHARE).all(),
        "leaf shares do not add up",
    )


def _check_calibration(calibration: Calibration, outputs: int) -> None:
    criterion, floors, scores, shares, limits = calibration
    _require(
        isinstance(criterion, int | np.integer) and 0 <= criterion < len(CRITERIA),
        "interval criterion is unknown",
    )
    _check_array(floors, "interval floors", np.float64, outputs)
    _check_array(scores, "interval scores", np.float64, outputs, None)
    _check_array(shares, "interval shares", np.float64, *scores.shape)
    _check_array(limits, "interval limits", np.float64, outputs, 2)
    _require((limits[:, 0] <= limits[:, 1]).all(), "interval limits are not in order")
    _require(
        min(floors.min(), scores.min(), shares.min()) >= 0.0
        and shares.max() <= 1.0
        and all((line[:, 1:] >= line[:, :-1]).all() for line in (scores, shares)),
        "interval scores are out of range or not in order",
    )


def check_state(attributes: Mapping[str, Any], model: Model, bags: Bags | None) -> None:
    """Raise ValueError unless untrusted state suits a checked model and its bags."""
    stored, calibration = leaf_targets_of(attributes), calibration_of(attributes)
    if stored is not None or calibration is not None:
        is_forest = model.trees_per_round == 1 and model.trees.n_trees > 0
        _require(is_forest, "trees cannot have leaf targets or intervals")
    if stored is not None:
        _check_leaf_targets(stored, model)
    if calibration is not None:
        _check_calibration(calibration, len(model.baseline))
    if SAMPLE_WEIGHT in attributes:
        weights, rows = attributes[SAMPLE_WEIGHT], 0 if bags is None else bags.n_rows
        _check_array(weights, "sample weights", np.float64, rows)
        _require(weights.min() >= 0.0 < weights.max(), "sample weights are negative")
