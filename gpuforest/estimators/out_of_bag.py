"""The attributes that `oob_score` sets."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import decode_labels
from gpuforest.ensembles.out_of_bag import Tally, out_of_bag
from gpuforest.estimators.base import squeezed
from gpuforest.estimators.tasks import by_output
from gpuforest.estimators.training import Training
from gpuforest.fitted import Fitted
from gpuforest.tree.model import Model

Metric = Callable[[Array, Array], float]


def tally_out_of_bag(training: Training, fitted: Fitted, model: Model) -> Tally:
    assert fitted.bags is not None
    targets = (training.targets, training.class_counts, training.active)
    return out_of_bag(training.kernels, model, training.table, fitted.bags, *targets)


def oob_attributes(training: Training, tally: Tally, metric: Metric) -> dict[str, Any]:
    (raw, curve, is_scored), targets = tally, to_host(training.targets)
    if unscored := training.n_active - np.count_nonzero(is_scored):
        warnings.warn(
            f"Some inputs do not have OOB scores: {unscored:,} of "
            f"{training.n_active:,} rows were drawn by every tree. Their "
            "predictions are NaN, and are not scored. Use more trees.",
            stacklevel=4 + (training.classes is None),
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
        is_single = len(counts) == 1
        attributes["oob_decision_function_"] = shares[:, :, 0] if is_single else shares
        codes = (targets[is_scored], shares[is_scored].argmax(axis=1))
        pair = [decode_labels(training.classes, own, raw) for own in codes]
    attributes["oob_score_"] = metric(*pair) if is_scored.any() else np.nan
    return attributes
