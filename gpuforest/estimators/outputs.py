"""What several targets, labels or quantiles ask of a booster's input and objective."""

from typing import Any

import numpy as np
from sklearn.metrics import d2_pinball_score

from gpuforest import data
from gpuforest.arrays import Array, to_host
from gpuforest.boosting.objectives import Huber, Objective, Pointwise
from gpuforest.boosting.outputs import SeveralOutputs
from gpuforest.boosting.vector_leaves import VectorLeaves
from gpuforest.data.levels import as_level
from gpuforest.data.libraries import device_of, on_host
from gpuforest.estimators.tasks import host_weights
from gpuforest.estimators.training import Training


def read_quantiles(quantile: Any) -> Array:
    shares = np.asarray(quantile)
    is_list = shares.ndim == 1 and shares.size > 0 and shares.dtype.kind == "f"
    if not (is_list and (np.diff([0.0, *shares, 1.0]) > 0.0).all()):
        raise ValueError(
            "Several quantiles must be numbers strictly between 0 and 1, in increasing "
            f"order; got quantile={quantile!r}."
        )
    return shares.astype(np.float64)


def pinball_score(shares: Array, y: Any, predictions: Any, sample_weight: Any) -> float:
    """Give the mean, over quantiles, of the share of pinball loss that is explained."""
    n_rows = predictions.shape[0]
    with device_of(y):
        truth = to_host(data.read_targets(y, n_rows, "A model of several quantiles"))
    weights = host_weights(sample_weight, n_rows)
    scores = [
        d2_pinball_score(truth[:, 0], column, sample_weight=weights, alpha=share)
        for share, column in zip(shares, on_host(predictions).T, strict=True)
    ]
    return float(np.mean(scores))


def as_labels(classes: list[Array], codes: Array) -> tuple[list[Array], Array]:
    """Give every column two classes. One of a single value takes the others' pair."""
    distinct = {as_level(label) for own in classes for label in own}
    shared = max(classes, key=len) if len(distinct) == 2 else None
    if shared is not None and len(shared) == 1:
        shared = np.unique(np.concatenate(classes))
    pairs, shifts = [], np.zeros(len(classes), np.int32)
    for column, own in enumerate(classes):
        if len(own) == 1 and shared is not None:
            shifts[column], own = as_level(own[0]) == as_level(shared[1]), shared
        if len(own) != 2:
            raise ValueError(
                f"Each column of a 2-D y is a label, and needs 2 classes, but column "
                f"{column} has {len(own)}. For several targets of many classes, use a "
                "forest or scikit-learn's MultiOutputClassifier."
            )
        pairs.append(own)
    return pairs, codes + data.move_like(shifts, codes)


def for_each_column(objective: Objective, columns: int) -> Objective:
    if not isinstance(objective, Pointwise) or isinstance(objective, Huber):
        raise ValueError(
            f"The loss {objective.name!r} fits one target, and y has {columns} columns."
        )
    link = "logits" if objective.link == "logit" else objective.link
    return SeveralOutputs([objective] * columns, link)


def with_leaves(
    objective: Objective, choice: Any, training: Training, has_l1: bool
) -> Objective:
    """Apply the parameter `vector_leaves` to an objective with a tree an output."""
    if choice == "auto":
        choice = training.targets.shape[1] > 1 and not (objective.refits or has_l1)
    if choice and objective.outputs > 1:
        if objective.refits:
            raise ValueError(
                f"vector_leaves=True needs a hessian, which loss={objective.name!r} "
                "lacks. It grows a tree for each output."
            )
        objective = VectorLeaves(objective, training.seed)
    if (previous := training.previous) is not None:
        before = (len(previous.model.baseline), previous.model.trees_per_round)
        if before != (objective.outputs, objective.trees):
            raise ValueError(
                "A warm start cannot change the number of quantiles or vector_leaves: "
                f"a round had {before[1]} trees for {before[0]} outputs, and would "
                f"have {objective.trees} for {objective.outputs}."
            )
    return objective
