"""The split of least absolute error, as routines that serve every kernel set.

Take a node's median, and one side of a split. If more than half of the side's weight
lies below that median, its own median is lower, and moving down to it saves error.
With `excess` the side's weight below less the rest of its weight, the side's rows are
met outwards from the node's median, and each saves

    min(excess, 2 * weight) * distance from the node's median

and takes twice its weight from the excess, until none is left. The same holds upwards.
A gain is therefore a sum of positive terms over the rows between the two medians.
Nothing cancels, and an outlier counts only where a median reaches it.

`sorting` lists each node's rows by target and cuts the list into blocks. `histograms`
sums each block by bin, so that the walks in `candidates` step over whole blocks.
`choice` records the best cut, and `search` runs all this for each step of the grower.
"""

from gpuforest.tree.absolute.search import AbsoluteSearch
from gpuforest.tree.absolute.sorting import sort_targets

__all__ = ["AbsoluteSearch", "sort_targets"]
