"""`score`'s two measures, on the host, for any y and weights that `fit` takes."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from gpuforest.arrays import Array, to_host
from gpuforest.data import read_labels, read_targets, read_weights
from gpuforest.data.levels import as_level, family_of
from gpuforest.data.libraries import device_of, on_host


def _host_weights(sample_weight: Any, n_rows: int) -> Array | None:
    with device_of(sample_weight):
        weights = read_weights(sample_weight, n_rows)
    return None if weights is None else to_host(weights)


def _host_labels(labels: Any, n_rows: int) -> tuple[list[Array], Array]:
    with device_of(labels):
        classes, codes = read_labels(labels, n_rows, "score", multi_output=True)
    return classes, to_host(codes)


def _levels(classes: Array) -> list[Any]:
    return [as_level(label) for label in classes]


def r_squared(y: Any, predictions: Any, sample_weight: Any = None) -> float:
    """Give R², averaged over outputs."""
    n_rows = predictions.shape[0]
    with device_of(y):
        truth = to_host(read_targets(y, n_rows, "score", multi_output=True))
    weights = _host_weights(sample_weight, n_rows)
    return float(r2_score(truth, on_host(predictions), sample_weight=weights))


def accuracy(y: Any, predictions: Any, sample_weight: Any = None) -> float:
    """Give the share of the rows whose outputs are all right. Labels match by value."""
    n_rows = predictions.shape[0]
    (classes, truth), (guessed, guesses) = (
        _host_labels(labels, n_rows) for labels in (y, predictions)
    )
    if len(classes) != len(guessed):
        raise ValueError(f"y has {len(classes)} outputs, and had {len(guessed)}.")
    is_right = np.ones(n_rows, bool)
    for output, pair in enumerate(zip(classes, guessed, strict=True)):
        own, others = map(_levels, pair)
        given, fitted = family_of(own[0]), family_of(others[0])
        if given != fitted:
            raise ValueError(f"y has {given} labels, and had {fitted} labels at fit.")
        codes = {level: code for code, level in enumerate(own)}
        as_truth = np.array([codes.get(level, -1) for level in others])
        is_right &= as_truth[guesses[:, output]] == truth[:, output]
    return float(np.average(is_right, weights=_host_weights(sample_weight, n_rows)))
