"""The attributes that `oob_score` sets."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import decode_labels
from gpuforest.ensembles.out_of_bag import out_of_bag
from gpuforest.ensembles.sampling import Bags
from gpuforest.estimators.tasks import by_output, squeezed
from gpuforest.estimators.training import Training
from gpuforest.tree.model import Model


class Tally(NamedTuple):
    """Out-of-bag results, on the host."""

    raw: Array  # (rows, channels): NaN where every tree drew the row
    curve: Array
    targets: Array
    is_scored: Array  # Left out by some tree, and of positive weight.


def tally_out_of_bag(training: Training, model: Model, bags: Bags | None) -> Tally:
    assert bags is not None
    targets, active = training.targets, training.active
    rows = (training.table, bags, targets, training.class_counts, active)
    result = out_of_bag(training.kernels, model, *rows)
    raw = to_host(result.predictions)
    is_scored = ~np.isnan(raw[:, 0])
    if active is not None:
        is_scored &= to_host(active)
    return Tally(raw, result.curve, to_host(targets), is_scored)


def out_of_bag_attributes(
    training: Training, tally: Tally, metric: Callable[[Array, Array], float]
) -> dict[str, Any]:
    raw, curve, targets, is_scored = tally
    if unscored := training.n_active - np.count_nonzero(is_scored):
        warnings.warn(
            f"Some inputs do not have OOB scores: {unscored:,} of "
            f"{training.n_active:,} rows were drawn by every tree. Their "
            "predictions are NaN, and are not scored. Use more trees.",
            stacklevel=5,
        )
    attributes: dict[str, Any] = {"oob_curve_": curve}
    if training.classes is None:
        attributes["oob_prediction_"] = squeezed(raw)
        pair = [squeezed(array[is_scored]) for array in (targets, raw)]
    else:
        counts = training.class_counts
        shares = np.zeros((len(raw), max(counts), len(counts)))
        for output, part in enumerate(by_output(raw, counts)):
            shares[:, : counts[output], output] = part
        attributes["oob_decision_function_"] = (
            shares[:, :, 0] if len(counts) == 1 else shares
        )
        guesses = shares[is_scored].argmax(axis=1)
        pair = [
            decode_labels(training.classes, codes, raw)
            for codes in (targets[is_scored], guesses)
        ]
    attributes["oob_score_"] = metric(*pair) if is_scored.any() else np.nan
    return attributes
