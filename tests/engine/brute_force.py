"""Trees grown by trying every split, with none of the package's code.

A `cost` gives the loss of a set of rows under its best constant.
"""

import itertools

import numpy as np
from scipy.special import xlogy


def cart_cost(criterion, y, weights):
    y = y.reshape(len(y), -1)
    if criterion in ("gini", "entropy"):
        y = np.hstack([column[:, None] == np.unique(column) for column in y.T])

    def cost(rows):
        own, targets = weights[rows, None], y[rows]
        mean = np.sum(own * targets, axis=0) / own.sum()
        if criterion in ("gini", "squared_error"):
            return np.sum(own * (targets - mean) ** 2)
        return np.sum(own * (xlogy(targets, targets) - xlogy(targets, mean)))

    return cost


def _ways_to_split(column, is_category):
    """Yield the mask of the left rows for each split."""
    is_missing = np.isnan(column)
    values = np.unique(column[~is_missing])
    if is_category:
        sizes = range(1, len(values) + 1)
        subsets = (each for k in sizes for each in itertools.combinations(values, k))
        yield from (np.isin(column, subset) for subset in subsets)
        return
    for value in values:
        yield column <= value
        if is_missing.any():
            yield (column <= value) | is_missing


def best_split(X, rows, cost, least_rows=1, categories=()):
    """Give the greatest gain, and the two sides."""
    best, whole = (0.0, None, None), cost(rows)
    for feature, column in enumerate(X[rows].T):
        for is_left in _ways_to_split(column, feature in categories):
            left, right = rows[is_left], rows[~is_left]
            if min(len(left), len(right)) >= least_rows:
                gain = whole - cost(left) - cost(right)
                best = max(best, (gain, left, right), key=lambda split: split[0])
    return best


def grow(X, cost, max_depth=None, max_leaf_nodes=None, min_samples_leaf=1):
    """Give each leaf's rows. The leaf with the greatest gain is always split next."""

    def leaf(rows, depth):
        if depth == max_depth:
            return 0.0, None, None, rows, depth
        return *best_split(X, rows, cost, min_samples_leaf), rows, depth

    leaves = [leaf(np.arange(len(X)), 0)]
    while len(leaves) != max_leaf_nodes:
        leaves.sort(key=lambda each: each[0])
        gain, left, right, _, depth = leaves[-1]
        if gain < 1e-11:
            break
        leaves[-1:] = [leaf(left, depth + 1), leaf(right, depth + 1)]
    return [each[3] for each in leaves]


def newton_step(X, gradients, curvatures, penalty, **limits):
    """Give what one tree of Newton boosting predicts for its own rows."""

    def value(rows):
        return -gradients[rows].sum() / (curvatures[rows].sum() + penalty)

    step = np.empty(len(X))
    for rows in grow(X, lambda rows: value(rows) * gradients[rows].sum(), **limits):
        step[rows] = value(rows)
    return step
