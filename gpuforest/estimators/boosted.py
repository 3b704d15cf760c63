"""What Friedman's and Newton's boosters share: setting up the loop, and its result."""

import copy
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data import Table
from gpuforest.data.binning import bin_table
from gpuforest.data.edges import Binning
from gpuforest.ensembles.boosting import Booster
from gpuforest.ensembles.custom_loss import AdaptedLoss, CustomLoss
from gpuforest.ensembles.losses import Loss, named_loss
from gpuforest.ensembles.sampling import hold_out
from gpuforest.estimators.ensemble import Ensemble
from gpuforest.estimators.fitted import Fitted
from gpuforest.estimators.parameters import (
    NOT_NEGATIVE,
    POSITIVE,
    parameter,
    with_parameters,
)
from gpuforest.estimators.sklearn_private import Interval
from gpuforest.estimators.training import Training, check_counts
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.plan import Plan
from gpuforest.tree.rules import Rules


class Validation(NamedTuple):
    """Rows that the user set aside."""

    table: Table
    targets: Array  # (rows, 1)
    weights: Array | None


class Parts(NamedTuple):
    """Each row's weight in training and in validation, one of which is zero."""

    training: Array | None  # None if all are one.
    validation: Array | None = None
    extra: Validation | None = None  # Its rows follow the training table's.


def split_off(training: Training, weights: Array | None, size: float) -> Parts:
    """Hold out a count or a share of the rows, evenly from each class."""
    kernels, xp, rows = training.kernels, training.kernels.xp, training.table.n_rows
    units = rows if weights is None else int(xp.count_nonzero(weights))
    count = int(size) if isinstance(size, Integral) else math.ceil(size * units)
    labels = training.targets[:, 0] if training.classes else None
    is_held = hold_out(kernels, training.seed, rows, min(count, units), weights, labels)
    if count >= units or not xp.any(is_held):
        raise ValueError(
            f"Early stopping with validation_fraction={size} needs rows for both "
            f"training and validation, and n_samples={units} is too few."
        )
    weights = kernels.zeros(rows) + 1.0 if weights is None else weights
    return Parts(xp.where(is_held, 0.0, weights), xp.where(is_held, weights, 0.0))


def appended(training: Training, weights: Array | None, extra: Validation) -> Parts:
    """Put the user's validation rows after the training rows."""
    kernels, xp = training.kernels, training.kernels.xp
    first, last = (kernels.zeros(part.table.n_rows) for part in (training, extra))
    return Parts(
        xp.concat([first + (1.0 if weights is None else weights), last]),
        xp.concat([first, last + (1.0 if extra.weights is None else extra.weights)]),
        extra,
    )


@dataclass(frozen=True)
class Run:
    """A booster at work, and what makes a fitted state of its trees."""

    training: Training
    booster: Booster
    loss: Loss
    binning: Binning
    baseline: Array

    def fitted(self, rounds: int, **others: Any) -> Fitted:
        """Give the state after this many of the run's own rounds."""
        model = Model(self.binning, self.booster.trees(rounds), self.baseline)
        return self.training.fitted(model, link=self.loss.link, **others)


@with_parameters
class Boosted(Ensemble):
    """A sum of trees, each fitted to the loss's slope at the sum before it."""

    _: KW_ONLY
    warm_start: bool = parameter(
        False, "Keep the trees of the last fit, and add to them.", "boolean"
    )
    tol: float = parameter(
        1e-4,
        "The least improvement that early stopping counts as one. Where a regression's "
        "loss starts below 1, this is a share of that loss.",
        NOT_NEGATIVE,
    )
    subsample: float = parameter(
        1.0,
        "The share of the rows that each round draws, without replacement.",
        Interval(Real, 0.0, 1.0, closed="right"),
    )
    learning_rate: float = parameter(0.1, "A factor on each tree's values.", POSITIVE)

    def _loss_shape(self) -> float:
        """Give the parameter of the chosen loss, if it has one."""
        return 0.0

    def _tolerance(self, first_loss: float) -> float:
        """Scale `tol` to a small loss, lest a target in small units stop early."""
        return float(self.tol) * (
            1.0 if self._is_classifier else min(1.0, abs(first_loss))
        )

    def _make_loss(self, training: Training) -> Loss:
        classes = sum(training.class_counts)
        if classes == 1:
            raise ValueError(
                f"y contains 1 class among the rows of positive weight, and "
                f"{type(self).__name__} needs at least 2 classes."
            )
        if isinstance(self.loss, CustomLoss):
            loss: Loss = AdaptedLoss(self.loss, classes)
        elif self.loss == "exponential" and classes > 2:
            raise ValueError(
                f"loss='exponential' is only suitable for two classes, and y has "
                f"{classes}. Use loss='log_loss'."
            )
        else:
            loss = named_loss(self.loss, self._loss_shape(), classes)
        if loss.link == "log":
            check_counts(training.targets, f"loss={self.loss!r}", self.loss != "gamma")
        if training.previous is not None and training.previous.link != loss.link:
            raise ValueError(
                f"A warm start cannot change to loss={self.loss!r}, whose predictions "
                "are on another scale than those of the earlier trees."
            )
        return loss

    def _rounds_done(self, training: Training, name: str) -> int:
        """Give the rounds of a warm start, if parameter `name` allows that many."""
        done = 0 if training.previous is None else training.previous.model.n_rounds
        if (wanted := getattr(self, name)) < done:
            raise ValueError(
                f"{name}={wanted} must be larger than or equal to the {done} rounds "
                "already fitted when warm_start==True."
            )
        return done

    def _start(
        self,
        training: Training,
        loss: Loss,
        rules: Rules,
        parts: Parts,
        tracks_losses: bool,
        offsets: Array | None = None,
    ) -> Run:
        """Bin the rows and set up the loop. `offsets` replace the loss's baseline."""
        kernels, xp, table = training.kernels, training.kernels.xp, training.table
        previous, rows = training.previous, table.n_rows
        tables = [table] if parts.extra is None else [table, parts.extra.table]
        own_weights = None if parts.training is None else parts.training[:rows]
        binned = (training.schema.level_counts, own_weights, int(self.max_bins))
        data = bin_table(kernels, table, *binned, tables[1:])
        targets = training.targets
        if parts.extra is not None:
            targets = xp.concat([targets, parts.extra.targets])
        targets = kernels.asarray(xp.astype(targets[:, 0], xp.float64, copy=False))
        kernels.require(
            data.n_rows * (32 * loss.outputs + 16),
            f"Boosting {loss.outputs:,} trees a round on {data.n_rows:,} rows",
        )
        if previous is not None:
            baseline = previous.model.baseline
            raw = xp.concat([previous.model.totals(kernels, part) for part in tables])
        else:
            baseline = np.zeros(loss.outputs)
            if offsets is None:
                baseline = loss.baseline(kernels, targets, parts.training)
            raw = kernels.empty((data.n_rows, loss.outputs))
            raw[...] = kernels.asarray(baseline)
        if offsets is not None:
            raw += offsets
        booster = Booster(
            kernels,
            data,
            Plan(rules, data.binning, training.seed),
            loss,
            targets,
            raw,
            self.learning_rate,
            parts.training,
            parts.validation,
            float(self.subsample),
            0 if previous is None else previous.model.n_rounds,
            tracks_losses,
        )
        return Run(training, booster, loss, data.binning, baseline)

    def _snapshot(self, fitted: Fitted) -> Self:
        """Give a copy that holds the fit so far, to show to the user's callback."""
        return copy.copy(self)._adopt(fitted)

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        return self._fitted.model.staged_totals(kernels, table)

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round: one, or one for each of more than two classes."""
        return self._fitted.model.trees_per_round
