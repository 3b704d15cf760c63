"""How likely a weighted draw is to leave each row out."""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.ensembles.sampling import RUN, Bags

# A row that is out of bag against longer odds does not stand for more rows than this.
_MOST_ROWS = 1e4


def standing_weights(weights: Array, bags: Bags, trees: int) -> Array:
    """Give the weight that a row stands for, once some of `trees` trees leave it out.

    Heavy rows are drawn more, so those out of bag must speak for the others too. All
    arrays are on the host.
    """
    if bags.weights is None or not (bags.replace or bags.withholds):
        return weights  # Every unit has the same chance.
    withheld = (bags.withholds & bags.heavy_units(bags.weights)) / RUN
    drawn = bags.weights
    if bags.replace:
        shares = bags.weights / bags.weights.sum() / (1.0 - withheld)
        drawn = 1.0 - np.maximum(1.0 - shares, 0.0) ** bags.draws
    always_in = drawn**trees * np.maximum(1.0 - trees * withheld, 0.0)
    if bags.groups is not None:
        always_in = always_in[bags.groups]
    return weights / np.maximum(1.0 - always_in, 1.0 / _MOST_ROWS)
