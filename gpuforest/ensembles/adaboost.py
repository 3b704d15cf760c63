"""Discrete AdaBoost, SAMME and AdaBoost.R2.

Row weights are kept as logarithms, so they stay finite however far they spread.
"""

import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from gpuforest.arrays import Array, DeviceArray, HostArray
from gpuforest.data.table import Table
from gpuforest.ensembles.bagging import votes
from gpuforest.ensembles.sampling import Bags
from gpuforest.formulas.elementary import HUGE, exp, log
from gpuforest.formulas.primitives import Value, where
from gpuforest.kernels.base import Kernels
from gpuforest.tree.cart import Cart
from gpuforest.tree.draft import Archive, Draft
from gpuforest.tree.grower import Grower
from gpuforest.tree.leaves import find_leaves
from gpuforest.tree.model import Model
from gpuforest.tree.rescaling import count_passes
from gpuforest.tree.sums import exact_sum

RegressionLoss = Literal["linear", "square", "exponential"]
# An error this close to chance is chance: reweighting makes it so for the last tree.
_CHANCE_MARGIN = 1e-12


class AdaBoosted(NamedTuple):
    model: Model
    strengths: HostArray  # (trees,) each tree's weight in the vote
    errors: HostArray  # (trees,) weighted training errors


def _store_exp(row: Value, shift: Value, logs: Value, results: Value) -> None:
    results[row] = where(logs[row] > -HUGE, exp(logs[row] - shift), 0.0)


def _store_log(row: Value, values: Value, results: Value) -> None:
    results[row] = where(values[row] > 0.0, log(values[row]), -2.0 * HUGE)


def _logarithms(kernels: Kernels, values: DeviceArray) -> Array:
    """Give logarithms, with a finite stand-in for that of zero."""
    results = kernels.empty(values.shape[0])
    kernels.each(_store_log, values.shape[0], values, results)
    return results


def _relative(kernels: Kernels, logs: DeviceArray) -> tuple[Array, float]:
    """Give exp(logs) over their greatest, and the logarithm of their true sum."""
    largest = float(kernels.xp.max(logs))
    weights = kernels.empty(logs.shape[0])
    kernels.each(_store_exp, logs.shape[0], largest, logs, weights)
    if largest < -HUGE:
        return weights, -math.inf
    return weights, largest + math.log(float(exact_sum(kernels, weights)[0]))


def _row_losses(
    kernels: Kernels,
    cart: Cart,
    draft: Draft,
    weights: DeviceArray,
    loss: RegressionLoss,
) -> Array:
    """Give each row's loss under a tree, from 0 to 1."""
    xp, targets = kernels.xp, cart.targets[:, 0]
    leaves = find_leaves(kernels, cart.data, draft)[0, :]
    if cart.plan.class_counts:
        guesses = xp.take(xp.argmax(draft.values, axis=1), leaves)
        return xp.astype(guesses != targets, xp.float64)
    distances = xp.abs(xp.take(draft.values[:, 0], leaves) - targets)
    distances = xp.where(weights > 0.0, distances, 0.0)
    losses = distances / (float(xp.max(distances)) or 1.0)
    if loss == "exponential":
        kernels.each(_store_exp, losses.shape[0], 0.0, -losses, distances)
        return 1.0 - distances
    return losses * losses if loss == "square" else losses


def adaboost(
    kernels: Kernels,
    cart: Cart,
    rounds: int,
    learning_rate: float,
    weights: DeviceArray | None = None,
    tree_weights: DeviceArray | None = None,
    loss: RegressionLoss = "linear",
) -> Iterator[Callable[[], AdaBoosted]]:
    """Boost while trees beat chance. A regression grows them on weighted bootstraps.

    After each tree this yields a maker of the result so far.
    `tree_weights`, such as a tree's class weights, count in growth but not in errors.
    """
    rows, plan = cart.data.n_rows, cart.plan
    classes = plan.class_counts[0] if plan.class_counts else 2
    logs = kernels.zeros(rows) if weights is None else _logarithms(kernels, weights)
    draws = rows if weights is None else int(kernels.xp.count_nonzero(weights))
    # A regression's own weights only steer its draws.
    given = (tree_weights, weights if plan.class_counts else None)
    rescalings = sum(count_passes(kernels, own) for own in given)
    grower = kernels.retrying(
        lambda: Grower(kernels, cart.data, plan, 1, 0, cart.labels, rescalings)
    )
    archive = Archive(kernels, plan.channels, plan.search.has_categories)
    strengths: list[float] = []
    errors: list[float] = []

    def so_far() -> AdaBoosted:
        model = Model(cart.data.model_binning, archive.trees(), np.zeros(plan.channels))
        return AdaBoosted(model.compacted(), np.array(strengths), np.array(errors))

    for number in range(rounds):
        weights, log_total = _relative(kernels, logs)
        logs = logs - log_total
        if plan.class_counts:
            # Normalised, since a tree's node weights then read as shares.
            shares = weights / exact_sum(kernels, weights)
            draft = cart.grow(
                grower, shares if tree_weights is None else shares * tree_weights
            )
        else:
            counts = Bags(plan.seed, rows, draws, weights=weights).counts(
                kernels, number, 1
            )
            draft = cart.grow(grower, tree_weights, counts)
        losses = _row_losses(kernels, cart, draft, weights, loss)
        log_error = _relative(kernels, logs + _logarithms(kernels, losses))[1]
        error = math.exp(log_error)
        is_perfect = log_error == -math.inf
        is_chance = error >= (1.0 - 1.0 / max(classes, 2)) - _CHANCE_MARGIN
        if is_chance and strengths:
            break
        if is_chance and plan.class_counts:
            raise ValueError(
                f"AdaBoost's first tree is no better than chance, or worse than random "
                f"guessing: its weighted error is {error:.4g}. Try a deeper tree."
            )
        if is_perfect or is_chance:
            # A perfect tree must outvote all before it, as its infinite weight would.
            strength = 1.0 + math.fsum(strengths)
        else:
            odds = math.log1p(-error) - log_error + math.log(classes - 1)
            strength = learning_rate * odds
        archive.make_room(draft.links.shape[0], 1)
        archive.add(draft)
        strengths.append(strength)
        errors.append(error)
        yield so_far
        if is_perfect or is_chance:
            break
        logs = logs + strength * losses


def weighted_median(
    kernels: Kernels, predictions: DeviceArray, strengths: HostArray
) -> Array:
    """Give AdaBoost.R2's prediction from (rows, trees) values and host strengths."""
    xp = kernels.xp
    # Whole numbers, so that a running sum is exact on any device.
    whole = kernels.asarray(np.round(strengths / strengths.sum() * 2.0**50))
    order = xp.argsort(predictions, axis=1, stable=False)
    sorted_strengths = xp.reshape(xp.take(whole, xp.reshape(order, (-1,))), order.shape)
    running = xp.cumulative_sum(sorted_strengths, axis=1)
    before = xp.count_nonzero(running < 0.5 * running[:, -1:], axis=1, keepdims=True)
    middle = xp.take_along_axis(order, before, axis=1)
    return xp.take_along_axis(predictions, middle, axis=1)[:, 0]


def tree_predictions(kernels: Kernels, model: Model, table: Table) -> Iterator[Array]:
    """Yield every tree's prediction, (rows, trees), one run of rows at a time."""
    xp, resident = kernels.xp, model.resident(kernels)
    step = max(1, kernels.block_cells // model.trees.n_trees)
    for _, bins in model.binned_blocks(kernels, table):
        for start in range(0, bins.shape[0], step):
            part = bins[start : min(start + step, bins.shape[0]), :]
            leaves = xp.astype(kernels.find_leaves(part, resident.paths), xp.int64)
            nodes = xp.reshape(leaves.T + resident.paths.roots, (-1,))
            values = xp.take(resident.values[:, 0], nodes)
            yield xp.reshape(values, (part.shape[0], -1))


def vote_margins(model: Model, strengths: HostArray) -> Model:
    """Give SAMME's sum: a tree adds its strength to one class, at the others' cost.

    Two classes have one channel: the second's lead.
    """
    classes = model.trees.values.shape[1]
    ballots = votes(model, (classes,), strengths).trees.values
    against = ballots.sum(axis=1, keepdims=True) - ballots
    margins = ballots - against / max(classes - 1, 1)
    return model.with_values(np.diff(margins) if classes == 2 else margins)
