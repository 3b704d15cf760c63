"""Harrell's concordance index, in O(n log n) on the host."""

import numpy as np

from gpuforest.arrays import Array


def _running(values: Array) -> Array:
    return np.concatenate([[0], np.cumsum(values)])


def concordance(events: Array, times: Array, risks: Array, weights: Array) -> float:
    """Give the share of comparable pairs in which the earlier event has more risk.

    An event is comparable with each later time, and with a censoring at its own. Tied
    risks count half, and a pair weighs the product of its rows' weights.
    """
    # In this order, the rows that an event is comparable with are a suffix.
    keys = 2 * np.unique(times, return_inverse=True)[1] + ~events
    order = np.argsort(keys)
    ranks = np.unique(risks, return_inverse=True)[1]
    own_ranks, own_weights = ranks[events], weights[events]
    low = np.searchsorted(keys[order], keys[events], side="right")
    high = np.full_like(low, len(keys))
    ranks, weights = ranks[order], weights[order]

    def weight_within() -> Array:
        running = _running(weights)
        return running[high] - running[low]

    comparable = own_weights @ weight_within()
    if not comparable > 0.0:
        raise ValueError(
            "Concordance needs a comparable pair, and no row outlasts an event in y."
        )
    # A wavelet matrix: part the rows stably by each bit of their rank, from the top.
    # An event's range keeps the rows that agree with it so far, and the others are
    # lower wherever its own bit is set.
    concordant = 0.0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_clear, is_own_set = ranks >> bit & 1 == 0, own_ranks >> bit & 1 == 1
        clear, lower = _running(is_clear), _running(weights * is_clear)
        concordant += own_weights @ ((lower[high] - lower[low]) * is_own_set)
        low, high = (
            np.where(is_own_set, clear[-1] + end - clear[end], clear[end])
            for end in (low, high)
        )
        order = np.argsort(~is_clear, kind="stable")
        ranks, weights = ranks[order], weights[order]
    return float((concordant + 0.5 * (own_weights @ weight_within())) / comparable)
