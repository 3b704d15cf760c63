"""The estimator from whose predictions Friedman's boosting begins."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.links import Link, inverse_link
from gpuforest.data.libraries import on_host
from gpuforest.estimators.sklearn_private import take_rows
from gpuforest.estimators.training import Training
from gpuforest.fitted import Fitted
from gpuforest.kernels.array_api import PortableKernels

_LEAST_PROBABILITY = np.finfo(np.float64).eps


def host_rows(X: Any, rows: Array) -> Any:
    """Give some rows of the user's X, for code that runs on the host."""
    return take_rows(X.tocsr() if scipy.sparse.issparse(X) else on_host(X), rows)


def fit_initial(
    init: Any, X: Any, training: Training, weights: Array | None, is_weighted: bool
) -> Any:
    """Fit a copy of the user's estimator to the rows of positive weight."""
    y, options = to_host(training.targets[:, 0]), {}
    if weights is not None:
        weights = to_host(weights)
        rows = np.flatnonzero(weights)
        X, y = host_rows(X, rows), y[rows]
        options = {"sample_weight": weights[rows]} if is_weighted else {}
    fitted = clone(init, safe=False)
    try:
        fitted.fit(on_host(X), y, **options)
    except (TypeError, ValueError) as error:
        if options and "sample_weight" in str(error):
            raise ValueError(
                f"The initial estimator {type(init).__name__} does not support sample "
                "weights."
            ) from error
        raise
    return fitted


def initial_raw(init: Any, X: Any, link: Link) -> Array:
    """Give its predictions on the scale of the trees' sum: (rows, trees in a round)."""
    if link in ("identity", "log"):
        means = np.asarray(init.predict(on_host(X)), np.float64).reshape(-1, 1)
        raw = (
            means
            if link == "identity"
            else np.log(np.maximum(means, _LEAST_PROBABILITY))
        )
    else:
        shares = np.asarray(init.predict_proba(on_host(X)), np.float64)
        logs = np.log(np.maximum(shares, _LEAST_PROBABILITY))
        if link == "softmax":
            raw = logs - logs.mean(axis=1, keepdims=True)
        else:
            raw = np.diff(logs) / (2.0 if link == "half_logit" else 1.0)
    if not np.isfinite(raw).all():
        raise ValueError(f"The init estimator {init!r} predicts NaN or infinity.")
    return raw


def constant_estimator(fitted: Fitted) -> Any:
    """Give an estimator that predicts a booster's baseline."""
    raw = fitted.model.baseline[None, :]
    means = inverse_link(PortableKernels(np, "cpu"), fitted.link, raw)[0]
    X = np.zeros((len(means), fitted.schema.n_features))
    if fitted.classes is None:
        return DummyRegressor().fit(X, means)
    return DummyClassifier().fit(X, np.arange(len(means)), sample_weight=means)
