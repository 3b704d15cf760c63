"""What Friedman's and Newton's boosters share: setting up the loop, and its result."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.booster import Booster
from gpuforest.boosting.custom import CustomLoss, CustomObjective
from gpuforest.boosting.data import Part, Rows, Sample, bin_samples, split_off, taken
from gpuforest.boosting.objectives import Objective, named_objective
from gpuforest.boosting.train import Callback, train
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.base import squeezed
from gpuforest.estimators.ensemble import Ensemble
from gpuforest.estimators.parameters import parameter, with_parameters
from gpuforest.estimators.training import Training
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.plan import Plan
from gpuforest.tree.rules import Rules

IDENTITY_LOSSES = ("squared_error", "absolute_error", "huber", "quantile")


@dataclass(frozen=True)
class Run:
    """A booster at work, and what makes a fitted state of its trees."""

    training: Training
    booster: Booster
    baseline: Array

    def fitted(self, rounds: int, **others: Any) -> Fitted:
        """Give the state after this many of the run's own rounds."""
        binning = self.booster.parts[0].data.model_binning
        model = Model(binning, self.booster.trees(rounds), self.baseline).compacted()
        return self.training.fitted(model, link=self.booster.objective.link, **others)


@with_parameters
class Boosted(Ensemble):
    """A sum of trees, each fitted to the loss's gradient at the sum before it.

    learning_rate: A factor on each tree's values.
    subsample: The share of the rows that each round draws, without replacement.
    tol: The least improvement that early stopping counts as one. Where a regression's
        loss starts below 1, this is a share of that loss.
    warm_start: Keep the trees of the last fit, and add to them.
    """

    learning_rate: float = parameter(0.1, valid.POSITIVE)
    subsample: float = parameter(1.0, valid.between(0.0, 1.0, "right"))
    tol: float = parameter(1e-4, valid.NOT_NEGATIVE)
    warm_start: bool = parameter(False, "boolean")

    def _loss_shape(self) -> float:
        """Give the parameter of the chosen loss, if it has one."""
        return 0.0

    def _objective(self, training: Training) -> Objective:
        classes = sum(training.class_counts)
        if classes == 1:
            raise ValueError(
                f"y contains 1 class among the rows of positive weight, and "
                f"{type(self).__name__} needs at least 2 classes."
            )
        if isinstance(self.loss, CustomLoss):
            return CustomObjective(self.loss, classes)
        return named_objective(self.loss, self._loss_shape(), classes)

    def _read_extras(
        self, kernels: Kernels, extras: Mapping[str, Any], n_rows: int
    ) -> dict[str, Any]:
        """Turn `fit`'s further arguments for one set of rows into fields of `Rows`."""
        return {}

    def _strata(self, training: Training) -> Array | None:
        """Give the labels of which held-out rows take even shares."""
        return training.targets[:, 0] if len(training.class_counts) == 1 else None

    def _for_scorer(self, training: Training, rows: Rows) -> tuple[Any, dict[str, Any]]:
        """Give the rows' y as the user would, and any more keywords for a scorer."""
        y = squeezed(to_host(rows.targets))
        return y if training.classes is None else training.classes[0][y.astype(int)], {}

    def _rows(
        self,
        kernels: Kernels,
        targets: Array,
        weights: Array | None,
        extras: Mapping[str, Any],
    ) -> Rows:
        targets = kernels.xp.astype(targets, kernels.xp.float64, copy=False)
        fields = self._read_extras(kernels, extras, targets.shape[0])
        return Rows(kernels.asarray(targets), weights, **fields)

    def _split_off(self, training: Training, sample: Sample) -> list[Sample]:
        choice = (training.seed, self.validation_fraction, self._strata(training))
        return split_off(training.kernels, sample, *choice)

    def _rounds_left(
        self, training: Training, objective: Objective, name: str, wanted: int
    ) -> int:
        """Give what a warm start leaves of the rounds that parameter `name` wants."""
        if (previous := training.previous) is None:
            return int(wanted)
        if previous.link != objective.link:
            raise ValueError(
                f"A warm start cannot change to loss={self.loss!r}, whose predictions "
                "are on another scale than those of the earlier trees."
            )
        if wanted < (done := previous.model.n_rounds):
            raise ValueError(
                f"{name}={wanted} must be larger than or equal to the {done} rounds "
                "already fitted when warm_start==True."
            )
        return int(wanted) - done

    def _start(
        self,
        training: Training,
        objective: Objective,
        rules: Rules,
        samples: Sequence[Sample],
        baseline: Array | None = None,
    ) -> Run:
        """Bin the samples, and get ready to train on the first."""
        kernels, previous, parts = training.kernels, training.previous, []
        levels, outputs = training.schema.level_counts, objective.outputs
        wanted = training.resolution(self.max_bins, rules)
        binned = bin_samples(kernels, samples, levels, wanted)
        n_rows = sum(data.n_rows for data in binned)
        kernels.require(
            n_rows * (32 * outputs + 16),
            f"Boosting {objective.trees:,} trees a round on {n_rows:,} rows",
        )
        for sample, data in zip(samples, binned, strict=True):
            indices = sample.indices(kernels)
            rows = objective.prepare(kernels, sample.rows.take(kernels, indices))
            if previous is not None:
                baseline, totals = previous.model.baseline, previous.model.totals
                raw = taken(kernels, totals(kernels, sample.table), indices)
            else:
                if baseline is None:
                    baseline = objective.start(kernels, rows)
                raw = kernels.empty((rows.n_rows, outputs))
                raw[...] = kernels.asarray(baseline)
            if rows.offsets is not None:
                raw += rows.offsets
            parts.append(Part(data, rows, raw))
        binning, zoom = binned[0].binning, binned[0].zoom
        plan = Plan(rules, binning, training.seed, objective.channels, zoom=zoom)
        done = 0 if previous is None else previous.model.n_rounds
        settings = (float(self.learning_rate), float(self.subsample), done)
        booster = Booster(kernels, plan, objective, parts, *settings)
        return Run(training, booster, baseline)

    def _train(
        self, run: Run, count: int, callbacks: list[Callback], run_ahead: bool
    ) -> int:
        with self._progress(count, "round") as progress:
            watchers = [lambda done, losses: progress(1) and False, *callbacks]
            return train(run.booster, count, watchers, run_ahead)

    def _snapshot(self, fitted: Fitted) -> Self:
        """Give a copy that holds the fit so far, to show to the user's callback."""
        return copy.copy(self)._adopt(fitted)

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round: one, or one for each of more than two classes."""
        return self._fitted.model.trees_per_round
