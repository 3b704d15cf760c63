"""Rows laid out by query, each query's best rows, and its DCG.

A query is cut into *pieces* of at most twice the depth, so no thread has a long walk.
A piece is a lane of a tile, with a row on each line: a CPU vectorises over the lanes,
and a GPU's accesses coalesce. What the pieces of a query find is gathered in its first,
the *head*, up a fixed binary tree.

Two flat arrays share the layout. `own` describes each row. `lead` describes, on a
piece's first lines, the *leaders*: the rows of highest score, in order. A *cell* is the
index of a line and lane's first field. Strides are constants, so that a compiler can
see that fields never overlap.
"""

import numpy as np

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import LOG_TWO, log, minimum
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where
from gpuforest.formulas.random import ORDER_STREAM, derive
from gpuforest.kernels.base import Kernels

LANES = 32
SCORE, CELL, GAIN, ODDS, PULL, HESSIAN, DISCOUNT, LINE = range(0, 8 * LANES, LANES)
# Fields of `lead` that are totals over a piece's rows, and can be gathered.
SIZE, TIED_GAIN, TIED_ROWS = DISCOUNT, PULL, HESSIAN
# A row of `Queries.spans` or `Queries.tiles`: a first cell, and a number of lines.
FIRST, LENGTH = range(2)
_FAR = 1e150  # Beyond any score or gain.


def _place_score(row: Value, scores: Value, cells: Value, own: Value) -> None:
    own[cells[row] + SCORE] = scores[row]
    own[cells[row] + DISCOUNT] = 0.0


def _find_leaders(
    tile: Value,
    first: Value,
    count: Value,
    depth: Value,
    tiles: Value,
    own: Value,
    lead: Value,
) -> None:
    """Insert each row among its piece's leaders, after any of equal score."""
    start, length = tiles[tile, FIRST] + first, tiles[tile, LENGTH]
    step = 0
    while anywhere(step < length):
        line = start + minimum(step, length - 1) * LINE
        is_due = step < length
        for lane in range(count):
            lead[line + lane + SCORE] = where(is_due, -_FAR, lead[line + lane + SCORE])
            lead[line + lane + CELL] = where(
                is_due, own[line + lane + CELL], lead[line + lane + CELL]
            )
        rank = minimum(step, depth - 1)
        while rank >= 0:
            place = start + minimum(rank, length - 1) * LINE
            for lane in range(count):
                score = where(is_due, own[line + lane + SCORE], -_FAR)
                at = place + lane
                above, here = lead[at - LINE + SCORE], lead[at + SCORE]
                cell = where(score > here, own[line + lane + CELL], lead[at + CELL])
                lead[at + CELL] = where(score > above, lead[at - LINE + CELL], cell)
                lead[at + SCORE] = minimum(above, where(score > here, score, here))
            rank = rank - 1
        step = step + 1


def _merge_leaders(merge: Value, depth: Value, merges: Value, lead: Value) -> None:
    """Count how many leaders each side keeps, then merge from the last, in place."""
    left, right = merges[merge, 0], merges[merge, 1]
    for _ in range(depth):
        takes_right = lead[right + SCORE] > lead[left + SCORE]
        left = left + where(takes_right, 0, LINE)
        right = right + where(takes_right, LINE, 0)
    for rank in range(depth):
        takes_right = lead[right - LINE + SCORE] <= lead[left - LINE + SCORE]
        left = left - where(takes_right, 0, LINE)
        right = right - where(takes_right, LINE, 0)
        source = where(takes_right, right, left)
        target = merges[merge, 0] + (depth - 1 - rank) * LINE
        lead[target + SCORE] = lead[source + SCORE]
        lead[target + CELL] = lead[source + CELL]


def _add_totals(merge: Value, rank: Value, merges: Value, lead: Value) -> None:
    left, right = merges[merge, 0] + rank * LINE, merges[merge, 1] + rank * LINE
    lead[left + PULL] += lead[right + PULL]
    lead[left + HESSIAN] += lead[right + HESSIAN]
    lead[left + SIZE] += lead[right + SIZE]


def _total_ties(
    piece: Value, depth: Value, pieces: Value, heads: Value, own: Value, lead: Value
) -> None:
    """Total the rows that tie with the last leader, which may be any number."""
    start, length = pieces[piece, FIRST], pieces[piece, LENGTH]
    last = lead[heads[piece] + (minimum(depth, length) - 1) * LINE + SCORE]
    gain = 0.0 * last
    rows = 0.0 * last
    step = 0
    while anywhere(step < length):
        cell = start + minimum(step, length - 1) * LINE
        is_tied = (step < length) & (own[cell + SCORE] == last)
        gain = gain + where(is_tied, own[cell + GAIN], 0.0)
        rows = rows + where(is_tied, 1.0, 0.0)
        step = step + 1
    lead[start + TIED_GAIN] = gain
    lead[start + TIED_ROWS] = rows


def _store_dcg(
    query: Value,
    depth: Value,
    spans: Value,
    discounts: Value,
    own: Value,
    lead: Value,
    results: Value,
) -> None:
    """Give each run of equal scores its mean gain at all of its ranks."""
    head, length = spans[query, FIRST], minimum(spans[query, LENGTH], depth)
    total = 0.0 * real(query)
    gain = total
    rows = total
    discount = total
    rank = 0
    while anywhere(rank < length):
        at = head + minimum(rank, length - 1) * LINE
        is_new = (rank > 0) & (rank < length)
        is_new = is_new & (lead[at + SCORE] < lead[at - LINE + SCORE])
        total = total + where(is_new, discount * gain / rows, 0.0)
        gain = where(is_new, 0.0, gain) + own[integer(lead[at + CELL]) + GAIN]
        rows = where(is_new, 0.0, rows) + 1.0
        discount = where(is_new, 0.0, discount)
        discount = discount + where(rank < length, discounts[rank], 0.0)
        rank = rank + 1
    results[query] = total + discount * lead[head + TIED_GAIN] / lead[head + TIED_ROWS]


def _starts(sizes: Array) -> Array:
    return np.cumsum(sizes) - sizes


def _places_within(sizes: Array) -> Array:
    """Count from zero within each of consecutive runs."""
    return np.arange(sizes.sum()) - np.repeat(_starts(sizes), sizes)


def _shuffled_by_query(codes: Array) -> Array:
    """Order the rows by query, and within one at random.

    That order breaks ties, so rows that come sorted by relevance give nothing away.
    """
    order = np.argsort(codes, kind="stable")
    keys = derive(ORDER_STREAM, np.arange(len(codes)))
    return order[np.argsort(codes[order] << 31 | keys)]


class Queries:
    """Finds up to `depth` leaders of each query. `codes` number the queries from 0."""

    def __init__(
        self, kernels: Kernels, codes: Array, gains: Array, depth: int
    ) -> None:
        codes = codes.astype(np.int64)
        sizes = np.bincount(codes)
        self.depth = depth = min(depth, int(sizes.max()))

        # Even cuts leave each piece of a cut query at least `depth` rows.
        counts = -(-sizes // (2 * depth))
        owners, places = (
            np.repeat(np.arange(len(sizes)), counts),
            _places_within(counts),
        )
        lengths = (sizes[owners] + places) // counts[owners]

        # Pieces of like length share a tile, which starts with a line above all scores.
        by_length = np.argsort(-lengths, kind="stable")
        tile_lengths = lengths[by_length[::LANES]]
        tile_cells = (_starts(tile_lengths + 1) + 1) * LINE
        lanes = (tile_cells[:, None] + np.arange(LANES)).ravel()
        firsts = np.empty_like(lengths)
        firsts[by_length] = lanes[: len(lengths)]
        heads = firsts[_starts(counts)]
        lanes[: len(lengths)] = heads[owners[by_length]]
        cells = np.empty_like(codes)
        cells[_shuffled_by_query(codes)] = (
            np.repeat(firsts, lengths) + _places_within(lengths) * LINE
        )

        def table(*columns: Array) -> Array:
            return kernels.asarray(np.stack(columns, axis=1))

        self.codes, self.cells = kernels.asarray(codes), kernels.asarray(cells)
        self.spans = table(heads, sizes)
        self.tiles = table(tile_cells, tile_lengths)
        self.tile_heads = kernels.asarray(lanes.reshape(-1, LANES))
        self._pieces = table(firsts, lengths)
        self._heads = kernels.asarray(heads[owners])
        self._merges = []
        for level in range(int(counts.max() - 1).bit_length()):
            right = np.flatnonzero(places % (2 << level) == 1 << level)
            self._merges.append(table(firsts[right - (1 << level)], firsts[right]))
        self.discounts = kernels.asarray(LOG_TWO / log(np.arange(2.0, depth + 2.0)))

        size = int((tile_lengths + 1).sum()) * LINE
        kernels.require(16 * size, f"Ranking {len(codes):,} rows")
        self.own, self.lead = kernels.zeros(size), kernels.zeros(size)
        kernels.each(_pad, (size // LINE, LANES), self.own, self.lead)
        kernels.each(_place_gain, len(codes), gains, self.cells, self.own)

    def find_leaders(self, kernels: Kernels, scores: Array, depth: int) -> None:
        """Rank by flat scores, and leave each query's leaders in its head."""
        kernels.each(_place_score, scores.shape[0], scores, self.cells, self.own)
        shape = (self.tiles.shape[0], LANES)
        kernels.each_tile(_find_leaders, shape, depth, self.tiles, self.own, self.lead)
        for merges in self._merges:
            kernels.each(_merge_leaders, merges.shape[0], depth, merges, self.lead)

    def gather_totals(self, kernels: Kernels, lines: int) -> None:
        """Add the totals on each piece's first lines into its head's."""
        for merges in self._merges:
            kernels.each(_add_totals, (merges.shape[0], lines), merges, self.lead)

    def dcg(self, kernels: Kernels, scores: Array, depth: int) -> Array:
        """Give each query's DCG, averaged over all orders of tied scores."""
        depth, fields = min(depth, self.depth), (self.own, self.lead)
        self.find_leaders(kernels, scores, depth)
        pieces = (self._pieces, self._heads)
        kernels.each(_total_ties, self._heads.shape[0], depth, *pieces, *fields)
        self.gather_totals(kernels, 1)
        results = kernels.empty(self.spans.shape[0])
        arrays = (self.spans, self.discounts, *fields, results)
        kernels.each(_store_dcg, results.shape[0], depth, *arrays)
        return results


def _pad(line: Value, lane: Value, own: Value, lead: Value) -> None:
    """A cell with no row ranks last, and its discount puts it in no pair."""
    cell = line * LINE + lane
    own[cell + SCORE] = -_FAR
    own[cell + CELL] = real(cell)
    own[cell + DISCOUNT] = 1.0
    lead[cell + SCORE] = _FAR


def _place_gain(row: Value, gains: Value, cells: Value, own: Value) -> None:
    own[cells[row] + GAIN] = gains[row]
