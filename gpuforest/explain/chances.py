"""How likely a weighted bootstrap is to leave each row out."""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.ensembles.sampling import Bags

# A row that is out of bag against longer odds does not stand for more rows than this.
_MOST_ROWS = 1e4


def standing_weights(weights: Array, bags: Bags, trees: int) -> Array:
    """Give the weight that a row stands for, once some of `trees` trees leave it out.

    Heavy rows are drawn more, so those out of bag must speak for the others too. All
    arrays are on the host.
    """
    if bags.groups is not None or not bags.replace:
        return weights  # Every unit has the same chance.
    left_out = (1.0 - weights / weights.sum()) ** bags.draws
    return weights / np.maximum(1.0 - (1.0 - left_out) ** trees, 1.0 / _MOST_ROWS)
