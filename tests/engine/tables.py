"""Seeded tables with what makes kernel sets disagree: ties, NaN, skew and weights."""

from typing import NamedTuple

import numpy as np


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    unseen: np.ndarray  # Other rows, with NaN in every column and new levels.


def _features(random, rows, features):
    X = random.normal(size=(rows, features))
    X[:, 1::6] = np.round(2 * X[:, 1::6])
    X[:, 2::6] = np.exp(2 * X[:, 2::6])
    X[:, 3::6] *= X[:, 3::6] > 1.0  # Mostly zeros.
    X[:, 4::6] = X[:, 1::6][:, : X[:, 4::6].shape[1]]  # Copies, whose gains tie.
    X[:, 5::12] = 1.0
    return X


def make_data(
    rows,
    features=6,
    classes=0,
    outputs=1,
    positive=False,
    missing=False,
    levels=(),
    weighted=False,
    dtype=np.float64,
    seed=0,
):
    """Give a table whose last columns are categories, with these numbers of `levels`.

    The target has that many `classes`, or is a number. `missing` brings NaN and
    infinities, and `weighted` brings weights that span many scales, and zeros.
    """
    random = np.random.default_rng(seed)
    total = rows + min(rows, 5000) + 1
    X = _features(random, total, features)
    slopes = random.normal(size=(features, outputs)) + np.eye(features, outputs)
    y = np.tanh(X) @ slopes + 0.3 * random.normal(size=(total, outputs))
    if missing:
        is_missing = random.random(X.shape) < 0.1 * (np.arange(features) % 3 < 2)
        y += is_missing[:, :1]
        X[is_missing] = np.nan
        X[random.integers(total, size=2), -1] = np.inf, -np.inf
    for count in levels:
        codes = (count * random.random(total) ** 2).astype(int)
        y += random.normal(size=count)[codes, None]
        codes[-1] = count
        is_missing = missing & (random.random(total) < 0.05)
        X = np.column_stack([X, np.where(is_missing, np.nan, codes)])
    X, unseen, y = X[:rows], X[rows:], y[:rows]
    unseen[random.random(unseen.shape) < 0.05] = np.nan
    if classes:
        y = np.argsort(np.argsort(y, axis=0), axis=0) * classes // rows
    elif positive:
        y = np.exp(y / 3)
    weights = None
    if weighted:
        weights = np.exp(2 * random.normal(size=rows)) * (np.arange(rows) % 9 != 8)
    y = y[:, 0] if outputs == 1 else y
    return Data(X.astype(dtype), y, weights, unseen.astype(dtype))
