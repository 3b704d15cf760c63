"""Trees laid out for Tree SHAP: their splits in depth-first order, on the host."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import roots_legendre

from gpuforest.arrays import Array
from gpuforest.formulas.layout import CHILD, SPLIT
from gpuforest.formulas.routing import COLUMN_SHIFT, NO_SPLIT
from gpuforest.tree.model import Model

# A row of `stops` (int32). A node at level L has slot 2 L, or 2 L + 1 on the right.
STOP_SPLIT = 0
FEATURE = 1  # Its place among those that the model uses.
PARENT = 2  # The stop above.
SLOT = 3
EARLIER_SLOT = 4  # That of the path's node just below its last split on the feature.
FINISHED = 5  # Stops, from this one up, that have no later stop below them.
LEAVES = 6  # The left child's node, then the right's; -1 for one that splits.
NODE = 8

# A row of `shares` (float64).
LEFT_SHARE = 0  # Of the node's cover.
EARLIER_SHARE = 1  # Product of the path's shares at earlier splits on the feature.

# Stop 0, at level 0, sends everything left, to the roots. A visit changes nothing.
IDLE = 0
ROOT_SLOT = 2

# These fix the order of additions, so they must not depend on the device.
TRAVERSAL_NODES = 1 << 21
MAX_LEGS = 64
_STOPS_PER_CELL = 8  # A leg is long enough to repay setting up its scratch.


class Traversal(NamedTuple):
    """The splits of some trees that add to the same outputs."""

    first_output: int
    levels: int  # Of splits, with the idle one.
    longest_leg: int
    legs: Array  # (legs + 1,) int64: where runs of whole trees begin among the stops
    stops: Array  # (1 + splits, 9) int32
    shares: Array  # (1 + splits, 2) float64
    rule: Array  # (points, 2) float64: quadrature points on (0, 1), and their weights

    def moved(self, move: Callable[[Array], Array]) -> "Traversal":
        return Traversal(*self[:3], *map(move, self[3:]))


class Level(NamedTuple):
    """The nodes at one depth. Those of the next are its splits' children, in pairs."""

    nodes: Array
    is_split: Array
    left_shares: Array  # One for each split.


def root_batches(model: Model) -> Iterator[tuple[int, Array]]:
    """Yield a first output and roots of trees that add to it, few enough to lay out."""
    offsets, turns = model.trees.offsets, model.trees_per_round
    for turn in range(turns):
        roots, sizes = offsets[:-1][turn::turns], np.diff(offsets)[turn::turns]
        batches = (np.cumsum(sizes) - sizes) // TRAVERSAL_NODES
        for batch in np.unique(batches):
            yield turn * model.trees.values.shape[1], roots[batches == batch]


def _pairs(left: Array, right: Array) -> Array:
    return np.stack([left, right], axis=1).ravel()


def descend(links: Array, covers: Array, nodes: Array) -> Iterator[Level]:
    """Yield the levels from some roots down. Children with no cover share equally."""
    while len(nodes):
        distances = links[nodes, CHILD]
        is_split = distances > 0
        left = (nodes + distances)[is_split]
        both = covers[left].astype(np.float64) + covers[left + 1]
        halves = np.full(len(left), 0.5)
        shares = np.divide(covers[left], both, out=halves, where=both > 0.0)
        yield Level(nodes, is_split, shares)
        nodes = _pairs(left, left + 1)


def _subtree_splits(levels: list[Level]) -> list[Array]:
    """Count the splits at or below each node of each level."""
    counts = [np.zeros(0, np.int64)]
    for level in reversed(levels):
        count = np.zeros(len(level.nodes), np.int64)
        count[level.is_split] = 1 + counts[-1][::2] + counts[-1][1::2]
        counts.append(count)
    return counts[:0:-1]


def _last_on_feature(here: Array, features: Array, parents: Array) -> Array:
    """Give each stop's nearest ancestor-or-self whose parent splits on its feature.

    Gives IDLE where the path has not met the feature before.
    """
    found = np.full(len(here), IDLE)
    seeking, wanted = np.arange(len(here)), features[here]
    while len(seeking):
        above = parents[here]
        is_found = features[above] == wanted
        found[seeking[is_found]] = here[is_found]
        going = np.flatnonzero(~is_found & (above != IDLE))
        seeking, wanted, here = seeking[going], wanted[going], above[going]
    return found


def _legs(tree_splits: Array, least_stops: int) -> Array:
    """Cut the stops into runs of whole trees, about equally long."""
    starts = np.concatenate([[0], np.cumsum(tree_splits)])
    count = min(max(starts[-1] // least_stops, 1), MAX_LEGS)
    cuts = np.searchsorted(starts, np.arange(count + 1) * starts[-1] // count)
    return 1 + np.unique(starts[cuts])


def lay_out(model: Model, covers: Array, first_output: int, roots: Array) -> Traversal:
    """Lay out some trees, of which at least one has a split."""
    links = model.trees.links
    levels = list(descend(links, covers, roots))
    counts = _subtree_splits(levels)
    size = 1 + int(counts[0].sum())
    stops, shares = np.zeros((size, NODE + 1), np.int32), np.ones((size, 2))
    stops[IDLE, STOP_SPLIT], stops[IDLE, EARLIER_SLOT] = NO_SPLIT, ROOT_SLOT
    features, parents = np.full(size, -1, np.int32), np.full(size, IDLE, np.int32)
    # For each stop: its path's product of shares at splits on its parent's feature.
    products = np.ones(size)

    # For each node of the level. A leaf's place is never used.
    places = 1 + np.cumsum(counts[0]) - counts[0]
    above, sides, finished, players = np.zeros((4, len(roots)), np.int64)
    product, most_players = np.ones(len(roots)), 0
    for depth, (nodes, is_split, left_shares) in enumerate(levels[:-1]):
        here, splits = places[is_split], links[nodes[is_split], SPLIT]
        features[here] = model.binning.places[splits >> COLUMN_SHIFT]
        parents[here], products[here] = above[is_split], product[is_split]
        earlier = _last_on_feature(here, features, parents)
        players = players[is_split] + (earlier == IDLE)
        most_players = max(most_players, int(players.max()))
        left_count, right_count = counts[depth + 1].reshape(-1, 2).T
        finished = finished[is_split] + 1
        children = levels[depth + 1]
        leaves = np.where(children.is_split, -1, children.nodes).reshape(-1, 2)

        block = np.empty((len(here), NODE + 1), np.int32)
        block[:, STOP_SPLIT], block[:, NODE] = splits, nodes[is_split]
        block[:, FEATURE], block[:, PARENT] = features[here], parents[here]
        block[:, SLOT] = ROOT_SLOT + 2 * depth + sides[is_split]
        block[:, FINISHED] = np.where(left_count + right_count == 0, finished, 0)
        block[:, LEAVES : LEAVES + 2] = leaves
        stops[here] = block
        stops[here, EARLIER_SLOT] = np.maximum(stops[earlier, SLOT], ROOT_SLOT)
        before = products[earlier]
        shares[here, LEFT_SHARE], shares[here, EARLIER_SHARE] = left_shares, before

        places = _pairs(here + 1, here + 1 + left_count)
        product = _pairs(before * left_shares, before * (1.0 - left_shares))
        finished = _pairs(np.where(right_count == 0, finished, 0), finished)
        above, players = np.repeat(here, 2), np.repeat(players, 2)
        sides = np.arange(len(places)) & 1

    # The integrand's degree is below the number of features on a path, and n points
    # integrate any degree below 2 n exactly.
    points, weights = roots_legendre((most_players + 1) // 2)
    rule = np.stack([0.5 + 0.5 * points, 0.5 * weights], axis=1)
    cells = len(model.binning.features) + len(levels) * len(rule)
    legs = _legs(counts[0], _STOPS_PER_CELL * cells)
    longest_leg = int(np.diff(legs).max())
    return Traversal(first_output, len(levels), longest_leg, legs, stops, shares, rule)
