"""Record each node's best cut as its split."""

from gpuforest.arrays import Array
from gpuforest.formulas.elementary import maximum, minimum
from gpuforest.formulas.layout import (
    COUNT,
    GAIN,
    GAIN_UNIT,
    NEXT_BIN,
    NO_GAIN,
    SET_BYTES,
    SPLIT,
    UNIT,
    WEIGHT,
    WEIGHT_SCALE,
)
from gpuforest.formulas.primitives import Value, anywhere, integer, real, where
from gpuforest.formulas.routing import (
    level_goes_left,
    pack_category_split,
    threshold_split,
)
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.workspace import Workspace
from gpuforest.tree.absolute.candidates import (
    COLUMN,
    CONTRAST,
    CUT_BIN,
    CUT_SLOT,
    HAS_MISSING,
    IS_CATEGORY,
    MISSING_RIGHT,
    SAVING,
    is_better,
    left_sum,
    slot_after,
)
from gpuforest.tree.absolute.histograms import MASS, SIZE, code_of
from gpuforest.tree.absolute.spans import CELLS, ENTRIES, NODE, ROWS, Spans, size_of

_DRAW = 2  # After SAVING and CONTRAST in a row of `leaders`.


def _best_cell(
    draw: Value, owner: Value, starts: Value, merits: Value, winners: Value
) -> None:
    first, cells = starts[owner, CELLS], size_of(starts, owner, CELLS)
    best = first
    best_saving, best_contrast = (
        merits[draw, best, SAVING],
        merits[draw, best, CONTRAST],
    )
    step = 1
    while anywhere(step < cells):
        cell = first + minimum(step, cells - 1)
        saving, contrast = merits[draw, cell, SAVING], merits[draw, cell, CONTRAST]
        is_best = is_better(saving, contrast, best_saving, best_contrast)
        if anywhere(is_best):
            best = where(is_best, cell, best)
            best_saving = where(is_best, saving, best_saving)
            best_contrast = where(is_best, contrast, best_contrast)
        step += 1
    winners[draw, owner] = best


def _best_draw(
    owner: Value,
    first_draw: Value,
    is_further: Value,
    merits: Value,
    winners: Value,
    leaders: Value,
) -> Value:
    """Give the draw that takes the lead from earlier passes, or -1.

    The earlier draw wins a tie, however draws are divided into passes. Of the further
    draws, the earliest that can split wins outright.
    """
    best = 0 * owner - 1
    for draw in range(merits.shape[0]):
        cell, number = winners[draw, owner], real(first_draw + draw)
        saving, contrast = merits[draw, cell, SAVING], merits[draw, cell, CONTRAST]
        lead_saving, lead_contrast = leaders[owner, SAVING], leaders[owner, CONTRAST]
        lead = leaders[owner, _DRAW]
        is_tied = (saving == lead_saving) & (contrast == lead_contrast)
        is_ahead = is_better(saving, contrast, lead_saving, lead_contrast)
        is_ahead = is_ahead | (is_tied & (number < lead))
        if is_further == 1:
            is_ahead = (number < lead) | ((number == lead) & is_ahead)
        is_ahead = (saving >= 0.0) & (is_ahead | (lead_saving < 0.0))
        leaders[owner, SAVING] = where(is_ahead, saving, lead_saving)
        leaders[owner, CONTRAST] = where(is_ahead, contrast, lead_contrast)
        leaders[owner, _DRAW] = where(is_ahead, number, lead)
        best = where(is_ahead, draw, best)
    return best


def _record_set(
    is_new: Value,
    line: Value,
    last: Value,
    left_count: Value,
    draw: Value,
    owner: Value,
    starts: Value,
    codes: Value,
    places: Value,
    sets: Value,
) -> None:
    count = real(size_of(starts, owner, ROWS))
    never = count < 0.0
    others_left = level_goes_left(never, never, left_count, count)
    others = where(others_left, 255, 0)
    for byte in range(SET_BYTES):
        sets[line, byte] = where(is_new, others, integer(sets[line, byte]))
    cells = size_of(starts, owner, CELLS)
    step = 0
    while anywhere(is_new & (step < cells)):
        slot = minimum(step, cells - 1)
        place = places[draw, starts[owner, CELLS] + slot]
        code = code_of(slot, draw, owner, starts, codes)
        is_left = level_goes_left(place >= 0, place <= last, left_count, count)
        flip = integer(is_new & (step < cells) & (is_left != others_left)) << (code & 7)
        sets[line, code >> 3] = sets[line, code >> 3] ^ flip
        step += 1


def _record_split(
    owner: Value,
    first_node: Value,
    first_draw: Value,
    is_further: Value,
    starts: Value,
    drawn: Value,
    codes: Value,
    places: Value,
    table: Value,
    merits: Value,
    winners: Value,
    leaders: Value,
    units: Value,
    nodes: Value,
    scores: Value,
    left_sums: Value,
    sets: Value,
) -> None:
    draw = _best_draw(owner, first_draw, is_further, merits, winners, leaders)
    is_new = draw >= 0
    draw = maximum(draw, 0)
    node, base = size_of(starts, owner, NODE), starts[owner, ENTRIES]
    cell = winners[draw, owner]
    last = cell - starts[owner, CELLS]
    lowest = integer(merits[draw, cell, MISSING_RIGHT])
    count = left_sum(draw, base, lowest, last, SIZE, table)
    weight = left_sum(draw, base, lowest, last, MASS, table)
    left_sums[node, COUNT] = where(is_new, count, left_sums[node, COUNT])
    left_sums[node, WEIGHT] = where(is_new, weight, left_sums[node, WEIGHT])
    unit = nodes[node, UNIT]
    gain = merits[draw, cell, SAVING] / units[unit, WEIGHT_SCALE]
    scores[node, GAIN] = where(
        is_new, gain / units[unit, GAIN_UNIT], scores[node, GAIN]
    )

    following = slot_after(table[draw, base + last, SIZE], draw, owner, starts, table)
    cut = drawn[draw, owner, CUT_BIN]
    has_missing = drawn[draw, owner, HAS_MISSING] == 1
    is_random = (drawn[draw, owner, CUT_SLOT] >= 0) & (last >= integer(has_missing))
    last_bin = where(is_random, cut, code_of(last, draw, owner, starts, codes))
    next_bin = where(is_random, cut + 1, code_of(following, draw, owner, starts, codes))
    rows = real(size_of(starts, owner, ROWS))
    column = drawn[draw, owner, COLUMN]
    is_category = drawn[draw, owner, IS_CATEGORY] == 1
    split = where(
        is_category,
        pack_category_split(column),
        threshold_split(column, last_bin, has_missing, lowest, count, rows),
    )
    nodes[node, SPLIT] = where(is_new, split, integer(nodes[node, SPLIT]))
    nodes[node, NEXT_BIN] = where(is_new, next_bin, integer(nodes[node, NEXT_BIN]))
    is_new = is_new & is_category
    if anywhere(is_new):
        line = node - first_node
        _record_set(is_new, line, last, count, draw, owner, starts, codes, places, sets)


class Choice:
    """The best splits of some nodes, over any number of passes.

    Category sets go to `sets`, an int16 row for each node from `first_node` on.
    """

    def __init__(
        self,
        kernels: Kernels,
        space: Workspace,
        spans: Spans,
        first_node: int,
        sets: Array,
    ) -> None:
        self._kernels, self._space, self._spans = kernels, space, spans
        self._first_node, self._sets = first_node, sets
        self._leaders = kernels.empty((spans.owners, 3))
        self._leaders[...] = NO_GAIN

    def consider(
        self,
        draws: range,
        drawn: Array,
        codes: Array,
        places: Array,
        table: Array,
        merits: Array,
    ) -> None:
        kernels, space, spans = self._kernels, self._space, self._spans
        winners = kernels.empty(drawn.shape[:2], kernels.xp.int64)
        kernels.each(_best_cell, winners.shape, spans.starts, merits, winners)
        kernels.each(
            _record_split,
            spans.owners,
            self._first_node,
            draws.start,
            int(draws.start >= space.search.draws),
            spans.starts,
            drawn,
            codes,
            places,
            table,
            merits,
            winners,
            self._leaders,
            space.units,
            space.nodes,
            space.scores,
            space.left_sums,
            self._sets,
        )
