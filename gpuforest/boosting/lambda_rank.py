"""LambdaMART: a logistic loss on pairs, weighted by what a swap would do to NDCG.

Only a pair with one of its query's leaders can change NDCG at that depth, so a row is
in at most `depth` pairs as the lower of the two. As in LightGBM and XGBoost, a pair's
weight is divided by its gap in score, and a query's pull grows only as its logarithm.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.boosting.data import Rows, weight_of
from gpuforest.boosting.objectives import Objective
from gpuforest.boosting.queries import (
    CELL,
    DISCOUNT,
    FIRST,
    GAIN,
    HESSIAN,
    LANES,
    LENGTH,
    LINE,
    ODDS,
    PULL,
    SCORE,
    SIZE,
    Queries,
)
from gpuforest.data.counting import factorize
from gpuforest.formulas.elementary import (
    LOG_TWO,
    exp,
    log,
    magnitude,
    maximum,
    minimum,
)
from gpuforest.formulas.primitives import (
    Value,
    anywhere,
    integer,
    nearest,
    power_of_two,
    where,
)
from gpuforest.kernels.base import Kernels
from gpuforest.tree.sums import exact_mean

_MOST_GRADE = 31  # With exponential gains; XGBoost's limit too.
_LEAST_GAP = 0.01
_LEAST_LOG_ODDS = -300.0  # Against the query's best row. No product is then subnormal.


def _store_exponential_gain(row: Value, grades: Value, gains: Value) -> None:
    whole = nearest(grades[row])
    gains[row] = power_of_two(whole) * exp((grades[row] - whole) * LOG_TWO) - 1.0


def _mark_leaders(
    query: Value, spans: Value, discounts: Value, own: Value, lead: Value
) -> None:
    head = spans[query, FIRST]
    length = minimum(spans[query, LENGTH], discounts.shape[0] + 0)
    step = 0
    while anywhere(step < length):
        rank = minimum(step, length - 1)
        own[integer(lead[head + rank * LINE + CELL]) + DISCOUNT] = discounts[rank]
        step = step + 1


def _start_line(
    line: Value, count: Value, start: Value, cells: Value, lead: Value
) -> None:
    for lane in range(count):
        shortfall = cells[line + lane + SCORE] - lead[start + lane + SCORE]
        cells[line + lane + ODDS] = exp(maximum(shortfall, _LEAST_LOG_ODDS))
        cells[line + lane + PULL] = 0.0
        cells[line + lane + HESSIAN] = 0.0


def _add_pair(
    row: Value, leader: Value, discount: Value, own: Value, lead: Value
) -> None:
    # Unless the row ranks below the leader, its own discount makes this zero.
    change = maximum(discount - own[row + DISCOUNT], 0.0)
    change = change * (own[row + GAIN] - lead[leader + GAIN])
    gap = _LEAST_GAP + magnitude(lead[leader + SCORE] - own[row + SCORE])
    odds, leader_odds = own[row + ODDS], lead[leader + ODDS]
    inverse = 1.0 / ((odds + leader_odds) * gap)
    pull = change * where(change > 0.0, leader_odds, odds) * inverse
    size = magnitude(pull)
    hessian = size * (where(change > 0.0, odds, leader_odds) * gap * inverse)
    own[row + PULL] += pull
    own[row + HESSIAN] += hessian
    lead[leader + PULL] -= pull
    lead[leader + HESSIAN] += hessian
    lead[leader + SIZE] += size


def _sum_pairs(
    tile: Value,
    first: Value,
    count: Value,
    tiles: Value,
    heads: Value,
    discounts: Value,
    own: Value,
    lead: Value,
) -> None:
    """Pair each of a piece's rows with each leader of its query."""
    start, length = tiles[tile, FIRST] + first, tiles[tile, LENGTH]
    depth = minimum(length, discounts.shape[0] + 0)
    step = 0
    while anywhere(step < length):
        offset = minimum(step, length - 1) * LINE
        if anywhere(step < depth):
            for lane in range(count):
                at = start + offset + lane
                cell = integer(lead[heads[tile, first + lane] + offset + CELL])
                lead[at + SCORE] = own[cell + SCORE]
                lead[at + GAIN] = own[cell + GAIN]
                lead[at + SIZE] = 0.0
            _start_line(start + offset, count, start, lead, lead)
        _start_line(start + offset, count, start, own, lead)
        step = step + 1
    step = 0
    while anywhere(step < length):
        line = start + minimum(step, length - 1) * LINE
        rank = 0
        while anywhere(rank < depth):
            leaders = start + minimum(rank, depth - 1) * LINE
            discount = where((step < length) & (rank < depth), discounts[rank], 0.0)
            for lane in range(count):
                _add_pair(line + lane, leaders + lane, discount, own, lead)
            rank = rank + 1
        step = step + 1


def _finish_query(
    query: Value,
    depth: Value,
    spans: Value,
    ideals: Value,
    own: Value,
    lead: Value,
    factors: Value,
) -> None:
    """Give the leaders' totals to their rows, and find the factor on the query's."""
    head, length = spans[query, FIRST], minimum(spans[query, LENGTH], depth)
    size = 0.0 * ideals[query]
    rank = 0
    while anywhere(rank < length):
        at = head + minimum(rank, length - 1) * LINE
        cell = integer(lead[at + CELL])
        own[cell + PULL] += where(rank < length, lead[at + PULL], 0.0)
        own[cell + HESSIAN] += where(rank < length, lead[at + HESSIAN], 0.0)
        size = size + where(rank < length, 2.0 * lead[at + SIZE], 0.0)
        rank = rank + 1
    factor = log(1.0 + size / ideals[query]) / (LOG_TWO * size)
    factors[query] = where(size > 0.0, factor, 0.0)


def _store_derivatives(
    row: Value,
    codes: Value,
    cells: Value,
    factors: Value,
    weights: Value,
    own: Value,
    pairs: Value,
) -> None:
    factor = factors[codes[row]] * weight_of(weights, row)
    pairs[2 * row] = factor * own[cells[row] + HESSIAN]
    pairs[2 * row + 1] = factor * own[cells[row] + PULL]


def _spread_loss(
    row: Value, codes: Value, dcg: Value, shares: Value, losses: Value
) -> None:
    losses[row] = -dcg[codes[row]] * shares[codes[row]]


def _last_of_each(codes: Array, values: Array) -> Array:
    found = np.zeros(codes.max() + 1)
    found[codes] = values
    return found


def _query_weights(codes: Array, weights: Array) -> Array:
    shared = _last_of_each(codes, weights)
    if (differs := shared[codes] != weights).any():
        row = int(differs.argmax())
        raise ValueError(
            "A ranker weighs whole queries, so the rows of a query need the same "
            f"sample_weight, or 0 to be left out; one query has {weights[row]} and "
            f"{shared[codes[row]]}."
        )
    return shared


class _Prepared(NamedTuple):
    queries: Queries
    ideals: Array  # Each query's highest DCG, at the depth of the pairs.
    shares: Array  # From a query's DCG to what each of its rows adds to mean NDCG.


@dataclass(frozen=True)
class LambdaRank(Objective):
    """The loss is minus NDCG at `ndcg_at`; pairs reach down to rank `depth`."""

    ndcg_at: int
    depth: int
    is_exponential: bool

    name = "negative NDCG"
    longest_step = 4.0

    def check(self, rows: Rows) -> None:
        codes, grades = to_host(rows.groups), to_host(rows.targets)[:, 0]
        if rows.weights is not None:
            is_active = to_host(rows.weights) > 0.0
            codes, grades = codes[is_active], grades[is_active]
        if (_last_of_each(codes, grades)[codes] == grades).all():
            raise ValueError(
                "No query has rows of different relevance, so there is no order to "
                "learn. Check y, and that qid names each row's query."
            )

    def _check_grades(self, grades: Array) -> None:
        xp = namespace_of(grades)
        if (lowest := float(xp.min(grades))) < 0.0:
            raise ValueError(f"Relevance must not be negative, and y holds {lowest}.")
        if self.is_exponential and (highest := float(xp.max(grades))) > _MOST_GRADE:
            raise ValueError(
                f"gain='exponential' takes relevance up to {_MOST_GRADE}, and y holds "
                f"{highest}. Use gain='linear', or turn y into grades."
            )

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        xp, codes = kernels.xp, to_host(rows.groups)
        gains = grades = xp.reshape(rows.targets, (-1,))
        self._check_grades(grades)
        if self.is_exponential:
            gains = kernels.empty(rows.n_rows)
            kernels.each(_store_exponential_gain, rows.n_rows, grades, gains)
        weights = (
            np.ones(rows.n_rows) if rows.weights is None else to_host(rows.weights)
        )
        # Rows of no weight form a query of their own.
        codes = factorize(np.where(weights > 0.0, codes, codes.max() + 1))[1]
        weights = kernels.asarray(_query_weights(codes, weights))
        queries = Queries(kernels, codes, gains, self.depth)
        sizes = xp.astype(queries.spans[:, LENGTH], xp.float64)
        scored = queries.dcg(kernels, gains, self.ndcg_at)
        shares = exact_mean(kernels, sizes, weights) / sizes
        shares = shares / xp.where(scored > 0.0, scored, 1.0)
        prepared = _Prepared(queries, queries.dcg(kernels, gains, self.depth), shares)
        return replace(rows, side={"ranking": prepared})

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        return np.zeros(1)

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        scores, pairs = (kernels.xp.reshape(own, (-1,)) for own in (raw, statistics))
        queries, ideals, _ = rows.side["ranking"]
        spans, fields = queries.spans, (queries.own, queries.lead)
        queries.find_leaders(kernels, scores, queries.depth)
        kernels.each(_mark_leaders, spans.shape[0], spans, queries.discounts, *fields)
        tiles = (queries.tiles, queries.tile_heads, queries.discounts)
        kernels.each_tile(_sum_pairs, (queries.tiles.shape[0], LANES), *tiles, *fields)
        queries.gather_totals(kernels, queries.depth)
        factors = kernels.empty(spans.shape[0])
        arrays = (spans, ideals, *fields, factors)
        kernels.each(_finish_query, spans.shape[0], queries.depth, *arrays)
        given = (queries.codes, queries.cells, factors, rows.weights_or_empty(kernels))
        kernels.each(_store_derivatives, rows.n_rows, *given, queries.own, pairs)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        queries, _, shares = rows.side["ranking"]
        dcg = queries.dcg(kernels, kernels.xp.reshape(raw, (-1,)), self.ndcg_at)
        losses = kernels.empty(rows.n_rows)
        kernels.each(_spread_loss, rows.n_rows, queries.codes, dcg, shares, losses)
        return losses
