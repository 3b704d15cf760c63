"""What shapes a tree."""

import math
from dataclasses import dataclass
from typing import Literal

Criterion = Literal["squared_error", "entropy", "poisson", "absolute_error"]
_SHALLOW_LEAVES = 256


@dataclass(frozen=True)
class Rules:
    """Limits on growth. Gini is "squared_error" on class labels."""

    rows: int  # Of positive weight.
    criterion: Criterion = "squared_error"
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_weight_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    l2_regularization: float = 0.0
    l1_regularization: float = 0.0  # For one value channel.
    min_split_gain: float = 0.0
    # Newton's trees split only for a gain, and take the first of equal columns. CART
    # splits any impure node, and takes columns in random order.
    newton: bool = False
    feature_share: float = 1.0  # Of the tree's features, drawn in each node.
    tree_feature_share: float = 1.0  # Of all features, which a booster's tree draws.
    random_cuts: bool = False
    # Per feature, -1, 0 or 1: the direction of the target, or of a binary
    # classifier's second class.
    monotonic: tuple[int, ...] | None = None
    # Sets of features that may share a path. A feature in none of them is never used.
    interactions: tuple[tuple[int, ...], ...] | None = None
    category_smoothing: float = 0.0  # Average rows that shrink a level's mean.
    # Bounds on the rows that a level needs in a node, to be placed by its own mean.
    category_support: tuple[int, int] = (1, 10)
    # A booster's splits by category must gain more than noise does. It would fit
    # the same noise in round after round, where independent trees average theirs out.
    # Only boosters set this, so it also tells that held-out rows pass through drafts.
    noise_price: float = 0.0  # Times the noise that the whole tree's variance gives.

    @property
    def tries_every_cut(self) -> bool:
        """Tell whether trees are too shallow to reach fine bins split by split."""
        leaves = min(
            self.max_leaf_nodes or math.inf, 2 ** min(self.max_depth or 31, 31)
        )
        # Draws go by column, so a forest's would miss most cuts of a drawn feature.
        is_whole = self.noise_price > 0 or self.feature_share == 1.0
        return leaves <= _SHALLOW_LEAVES and is_whole and not self.random_cuts
