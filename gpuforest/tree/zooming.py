"""Which column stands for a fine feature in each node. See `data.zoom`.

A node has a range of ranks for each fine feature, and searches the finest column that
shows the whole range in one window. The range is what the splits above leave. That
holds any row that can reach the node, so a booster's held-out rows go the right way.

A split on another feature may narrow the range too, as a month does that of the days.
A booster's later trees make up for missing that. An independent tree has no second
chance, and no use for its held-out rows, so it measures the range of a node's own rows.
"""

from gpuforest.arrays import Array
from gpuforest.data.zoom import (
    FIRST_CENTRE,
    FIRST_SPAN,
    FIRST_ZOOM,
    LAST_RANK,
    LEVEL_BITS,
    LEVELS,
    MAX_FINE_BINS,
    NO_RANK,
    ORDINARY,
    PERIOD,
    PHASE,
    SPAN_EDGES,
    Zoom,
    place_in_cycle,
)
from gpuforest.formulas.elementary import count_below, maximum, minimum
from gpuforest.formulas.layout import (
    CHILD,
    COUNT,
    DEPTH,
    GAIN,
    MISSING_BIN,
    NEXT_BIN,
    OPEN,
    SPLIT,
    START,
    TREE,
    ZOOM,
)
from gpuforest.formulas.primitives import Value, anywhere, integer, where
from gpuforest.formulas.routing import (
    BIN_MASK,
    COLUMN_SHIFT,
    MISSING_LEFT,
    NO_SPLIT,
    pack_split,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Step, Workspace

# A node's row ends in two words for each fine feature, its column and its range, and
# then the split as the model will have it, if that differs.
FEATURE_WORDS = 2
SAME_SPLIT = -1
_LANE_ROWS, _MOST_LANES = 32, 1024  # How a node's rows are shared out to be measured.


def _word_of(feature: Value, features: Value, nodes: Value) -> Value:
    return nodes.shape[1] - 1 - FEATURE_WORDS * (features.shape[0] - feature)


def _range_of(node: Value, word: Value, nodes: Value) -> tuple[Value, Value]:
    packed = integer(nodes[node, word + 1])
    return (packed >> 16) + 32768, packed & 65535


def _level_of(column: Value, feature: Value, features: Value) -> Value:
    """The ordinary column counts as the level after the last."""
    level = (column - features[feature, FIRST_ZOOM]) >> 1
    is_ordinary = column == features[feature, ORDINARY]
    return where(is_ordinary, features[feature, LEVELS], level)


def _first_cell(column: Value, feature: Value, low: Value, features: Value) -> Value:
    """Give the cell that has code 1, in a zoom column's window around rank `low`."""
    offset = maximum(column - features[feature, FIRST_ZOOM], 0)
    place = place_in_cycle(low, offset >> 1, offset & 1)
    return place - place % PERIOD - PHASE * (offset & 1)


def _reach(level: Value) -> Value:
    """Give the ranks in a window of the next finer level."""
    return (0 * level + PERIOD) << (LEVEL_BITS * maximum(level - 1, 0))


def _measure_range(
    item: Value,
    lane: Value,
    first: Value,
    parents: Value,
    features: Value,
    ranks: Value,
    rows: Value,
    nodes: Value,
    sums: Value,
    extents: Value,
) -> None:
    """Find the extreme ranks of some of a node's rows, unless they are far apart."""
    index, feature = item // features.shape[0], item % features.shape[0]
    node, word = first + index, _word_of(feature, features, nodes)
    column = integer(nodes[maximum(parents[index >> 1], 0), word])
    level = _level_of(column, feature, features)
    is_wanted = (nodes[node, OPEN] == 1) & (level > 0)
    count = where(is_wanted, integer(sums[node, COUNT]), 0)
    side, tree = nodes[node, DEPTH] & 1, nodes[node, TREE]
    low = 0 * count + MAX_FINE_BINS
    high = 0 * count + NO_RANK
    position = integer(lane)
    while anywhere(position < count):
        is_inside = position < count
        place = where(is_inside, nodes[node, START] + position, 0)
        row = where(is_inside, integer(rows[side, tree, place]), 0)
        rank = where(is_inside, integer(ranks[feature, row]), NO_RANK)
        low = where(rank != NO_RANK, minimum(low, rank), low)
        high = maximum(high, rank)
        position = where(high - low < _reach(level), position + extents.shape[1], count)
    extents[item, lane, 0] = low
    extents[item, lane, 1] = high


def _child_range(
    index: Value,
    feature: Value,
    parent: Value,
    features: Value,
    tops: Value,
    extents: Value,
    nodes: Value,
) -> tuple[Value, Value]:
    """Give what the parent's split leaves of its range, or what was measured."""
    word, split = _word_of(feature, features, nodes), integer(nodes[parent, SPLIT])
    low, high = _range_of(parent, word, nodes)
    column, last = integer(nodes[parent, word]), split & BIN_MASK
    level = _level_of(column, feature, features)
    cells = maximum(_first_cell(column, feature, low, features) + last, 0)
    top = (cells << (LEVEL_BITS * level)) - 1
    top = where(level == features[feature, LEVELS], integer(tops[feature, last]), top)
    is_cut = (split >> COLUMN_SHIFT == column) & (last != MISSING_BIN)
    is_cut = is_cut & (split != NO_SPLIT)
    low = where(is_cut & (index & 1 == 1), top + 1, low)
    high = where(is_cut & (index & 1 == 0), top, high)

    item = index * features.shape[0] + feature
    least = 0 * low + MAX_FINE_BINS
    most = 0 * low + NO_RANK
    for lane in range(extents.shape[1]):
        least = minimum(least, integer(extents[item, lane, 0]))
        most = maximum(most, integer(extents[item, lane, 1]))
    # Where lanes gave up early, what they found depends on the order of the rows.
    is_known = (least <= most) & (most - least < _reach(level))
    return where(is_known, least, low), where(is_known, most, high)


def _choose_column(
    index: Value,
    feature: Value,
    first: Value,
    parents: Value,
    features: Value,
    tops: Value,
    extents: Value,
    nodes: Value,
) -> None:
    node, word = first + index, _word_of(feature, features, nodes)
    low = 0 * integer(index)
    high = integer(features[feature, LAST_RANK])
    if first > 0:
        parent = maximum(parents[index >> 1], 0)
        low, high = _child_range(index, feature, parent, features, tops, extents, nodes)
    chosen = integer(features[feature, ORDINARY])
    offset = 2 * integer(features[feature, LEVELS])
    while anywhere(offset > 0):
        offset = maximum(offset - 1, 0)
        start = place_in_cycle(low, offset >> 1, offset & 1)
        stop = place_in_cycle(high, offset >> 1, offset & 1)
        fits = stop - start + start % PERIOD < PERIOD
        if anywhere(fits & (offset > 1)):  # In a tail, ordinary bins may be the finer.
            bins = count_below(tops, feature, high, False)
            bins = bins - count_below(tops, feature, low, False)
            fits = fits & ((offset < 2) | (stop - start > bins))
        chosen = where(fits, features[feature, FIRST_ZOOM] + offset, chosen)
    nodes[node, word] = chosen
    nodes[node, word + 1] = (low - 32768) * 65536 + high


def _place_threshold(
    index: Value,
    first: Value,
    is_boosted: Value,
    features: Value,
    centres: Value,
    columns: Value,
    scores: Value,
    nodes: Value,
) -> None:
    """Move a zoom split to its gap's middle, and give it the model's column and bin."""
    node, first_word = first + index, _word_of(0, features, nodes)
    split = integer(nodes[node, SPLIT])
    column, code = split >> COLUMN_SHIFT, split & BIN_MASK
    word = maximum(integer(columns[column, ZOOM]), first_word)
    feature = (word - first_word) // FEATURE_WORDS
    level = _level_of(column, feature, features)
    is_zoom = (columns[column, ZOOM] > 0) & (level < features[feature, LEVELS])
    is_zoom = is_zoom & (scores[node, GAIN] >= 0.0)
    nodes[node, nodes.shape[1] - 1] = SAME_SPLIT
    if anywhere(is_zoom):
        low, _ = _range_of(node, word, nodes)
        before = _first_cell(column, feature, low, features) - 1
        following = integer(nodes[node, NEXT_BIN])
        has_gap = is_zoom & (code != MISSING_BIN)
        shift = where(has_gap, LEVEL_BITS * level, 0)
        last = where(has_gap, before + code, 0)
        beyond = where(has_gap, before + following, 1)
        offset = features[feature, FIRST_CENTRE]
        cut = 0.5 * centres[offset + ((last + 1) << shift) - 1]
        cut = cut + 0.5 * centres[offset + (beyond << shift)]
        while anywhere(beyond - last > 1):
            middle = (last + beyond) >> 1
            is_left = (centres[offset + (middle << shift)] <= cut) | (middle == last)
            last = where(is_left, middle, last)
            beyond = where(is_left, beyond, middle)
        nodes[node, SPLIT] = where(has_gap, split - code + last - before, split)
        nodes[node, NEXT_BIN] = where(has_gap, last - before + 1, following)

        edge = ((last + 1) << shift) - 1
        span = features[feature, FIRST_SPAN] + 2 * (edge // SPAN_EDGES)
        if is_boosted == 0:
            # With edges alone, an unseen value would go with the seen one next to it
            # even in trees that lack that one, and forests would not interpolate.
            early = 0.75 * centres[offset + edge] + 0.25 * centres[offset + edge + 1]
            span = span + integer((cut <= early) & (last > before + code))
        finished = pack_split(
            where(has_gap, span, features[feature, ORDINARY]),
            where(has_gap, 1 + edge % SPAN_EDGES, MISSING_BIN),
            split & MISSING_LEFT != 0,
        )
        nodes[node, nodes.shape[1] - 1] = where(is_zoom, finished, SAME_SPLIT)


def _finish_link(node: Value, nodes: Value, links: Value, finished: Value) -> None:
    for field in range(links.shape[1]):
        finished[node, field] = links[node, field]
    if anywhere(links[node, CHILD] > 0):
        split = nodes[node, nodes.shape[1] - 1]
        differs = (links[node, CHILD] > 0) & (split != SAME_SPLIT)
        finished[node, SPLIT] = where(differs, split, links[node, SPLIT])


def model_links(kernels: Kernels, links: Array, nodes: Array | None) -> Array:
    """Give a draft's links with splits on span columns for those on zoom columns."""
    if nodes is None:
        return links
    finished = kernels.empty(links.shape, links.dtype)
    kernels.each(_finish_link, links.shape[0], nodes, links, finished)
    return finished


class Zoomer:
    """The passes that a grower makes around each search, for fine features."""

    def __init__(self, kernels: Kernels, zoom: Zoom, is_boosted: bool) -> None:
        self._kernels, self._zoom, self._is_boosted = kernels, zoom, is_boosted
        self._features = kernels.asarray(zoom.features)

    def choose_columns(self, space: Workspace, step: Step, parents: Array) -> None:
        kernels, zoom, features = self._kernels, self._zoom, self._features
        items, lanes = step.size * features.shape[0], 0
        if step.first > 0 and not self._is_boosted:
            rows = space.rows.shape[1] * space.rows.shape[2]
            lanes = min(max(rows // (step.size * _LANE_ROWS), 1), _MOST_LANES)
        extents = kernels.empty((items, lanes, 2), kernels.xp.int32)
        common = (step.first, parents, features)
        if lanes:
            arrays = (zoom.ranks, space.rows, space.nodes, space.sums, extents)
            kernels.each(_measure_range, (items, lanes), *common, *arrays)
        shape = (step.size, features.shape[0])
        kernels.each(_choose_column, shape, *common, zoom.tops, extents, space.nodes)

    def place_thresholds(self, space: Workspace, step: Step) -> None:
        setting = (step.first, int(self._is_boosted), self._features)
        arrays = (self._zoom.centres, space.columns, space.scores, space.nodes)
        self._kernels.each(_place_threshold, step.size, *setting, *arrays)
