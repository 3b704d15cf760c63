"""What the columns of the growing trees' arrays mean."""

BINS = 256
MISSING_BIN = 0  # Values take bins 1 to 255, in order.
SET_BYTES = BINS // 8  # A category set has a bit per bin, set for those that go left.

# A row of `nodes` (int32). The first two are all that a finished tree needs.
CHILD = 0  # Distance to the left child, which the right one follows; 0 in a leaf.
SPLIT = 1  # Column, flags and last left bin, as `routing.pack_split` joins them.
TREE = 2
PLACE = 3  # Sorts a finished tree's nodes; -1 for a node that is not part of it.
START = 4  # Where the node's rows begin in its tree's list.
DEPTH = 5
KEY = 6  # Random key: a hash of the path from the root.
DRAWS = 7  # Where the node's order of columns begins in `orders`.
SLOT = 8  # The stored histogram, if the step has any.
OPEN = 9  # 1 if a split is to be searched for.
NEXT_BIN = 10  # Lowest occupied bin on the split's right.
UNIT = 11  # The row of `units`: its tree's, unless nodes have scales of their own.
# From here on, a bit for each interaction group that the path allows; and after those
# words, any that `tree.zooming` keeps for fine features.
GROUPS = 12
GROUP_BITS = 31

# A row of `scores` (float64).
GAIN = 0
LOWER = 1  # Bounds on the node's value, from monotonic constraints.
UPPER = 2
NO_GAIN = -1.0  # A valid split's gain is never negative.

# A row of `sums` or `left_sums` (whole float64). There is a value for each output
# of a regression, and for each class of each output of a classification.
COUNT = 0
WEIGHT = 1
VALUES = 2

# A row of `columns` (int32).
COLUMN_BINS = 0  # Bins in use, with the missing one.
SUPPORT = 1  # Rows that a category needs in a node to count alone; 0 if numeric.
DIRECTION = 2  # Monotonic constraint: -1, 0 or 1.
ZOOM = 3  # For a fine feature, the word of a node that names the column to search.
COLUMN_GROUPS = 4  # From here on, a bit for each interaction group of the column.

# A row of `units` (float64): fixed-point scales, and the limits in those scales.
WEIGHT_SCALE = 0
VALUE_SCALE = 1
GAIN_UNIT = 2  # The real size of a gain of one.
PENALTY = 3  # L2 regularisation.
LEAST_WEIGHT = 4
LEAST_GAIN = 5
NOISE_GAIN = (
    6  # What a fixed split gains from noise, if splits by category have a price.
)
L1_PENALTY = 7
UNIT_FIELDS = 8

# Criteria. Gini is squared error on class indicators; entropy and Poisson deviance
# share a formula.
SQUARED, ENTROPY, POISSON = range(3)
