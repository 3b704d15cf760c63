"""What Friedman's and Newton's boosters share: setting up the loop, and its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.booster import Booster, Losses
from gpuforest.boosting.custom import CustomLoss, CustomObjective, read_side_data
from gpuforest.boosting.data import Part, Rows, Sample, bin_samples, split_off, taken
from gpuforest.boosting.objectives import Objective, named_objective
from gpuforest.boosting.offsets import check_offsets, starting_point
from gpuforest.boosting.train import Callback, EarlyStopping, train
from gpuforest.data import decode_labels, expand_class_weight, read_weights
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.base import on_one_state, squeezed
from gpuforest.estimators.curves import Curves, Run, read_eval_set
from gpuforest.estimators.ensemble import Ensemble
from gpuforest.estimators.parameters import parameter, with_parameters
from gpuforest.estimators.training import Given, Training, product
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.plan import Plan
from gpuforest.tree.rules import Rules
from gpuforest.tree.sums import exact_mean

IDENTITY_LOSSES = ("squared_error", "absolute_error", "huber", "quantile")


@with_parameters
class Boosted(Ensemble):
    """A sum of trees, each fitted to the loss's gradient at the sum before it.

    learning_rate: A factor on each tree's values.
    subsample: The share of the rows that each round draws, without replacement.
    tol: The least improvement that early stopping counts as one. Where a regression's
        loss starts below 1, this is a share of that loss.
    eval_metric: What `eval_scores_` holds for each validation set: "loss", a scorer's
        name, a list of those, or a dict of them and of scorers. None is the loss.
    warm_start: Keep the trees of the last fit, and add to them.
    """

    learning_rate: float = parameter(0.1, valid.POSITIVE)
    subsample: float = parameter(1.0, valid.between(0.0, 1.0, "right"))
    tol: float = parameter(1e-4, valid.NOT_NEGATIVE)
    eval_metric: Any = parameter(None, str, list, tuple, dict, None)
    warm_start: bool = parameter(False, "boolean")

    _offset = None  # Set only in a copy that makes one prediction.

    def _loss_shape(self) -> float:
        """Give the parameter of the chosen loss, if it has one."""
        return 0.0

    def _objective(self, training: Training) -> Objective:
        classes = max(training.class_counts, default=0)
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
        y = to_host(rows.targets)
        if training.classes is None:
            return squeezed(y), {}
        return decode_labels(training.classes, y.astype(int), y), {}

    def _rows(
        self,
        kernels: Kernels,
        targets: Array,
        weights: Array | None,
        extras: Mapping[str, Any],
    ) -> Rows:
        targets = kernels.xp.astype(targets, kernels.xp.float64, copy=False)
        fields = self._read_extras(kernels, extras, targets.shape[0])
        if (side_data := extras.get("side_data")) is not None:
            if not isinstance(self.loss, CustomLoss):
                raise ValueError(
                    "side_data is for a CustomLoss; no other loss reads it."
                )
            fields["side"] = read_side_data(kernels, side_data, targets.shape[0])
        return Rows(kernels.asarray(targets), weights, **fields)

    def _sample(self, training: Training, given: Given, name: str) -> Sample:
        """Check and weigh rows that are only scored."""
        kernels, choice = training.kernels, self._class_weight_choice()
        table = training.schema.read(given.X, type(self).__name__)
        own = read_weights(given.sample_weight, table.n_rows, name)
        active = None if own is None else own > 0.0
        targets = self._read_y(given.y, table.n_rows, active, training.classes)[1]
        if (width := targets.shape[1]) != (wanted := training.targets.shape[1]):
            raise ValueError(f"y has {width} outputs in validation, and had {wanted}.")
        targets = kernels.asarray(targets)
        weights = own = None if own is None else kernels.asarray(own)
        if choice is not None and training.classes is not None:
            basis = None if own is None else kernels.xp.sign(own)
            factors = expand_class_weight(choice, training.classes, targets, basis)
            weights = product(own, kernels.asarray(factors))
        rows = self._rows(kernels, targets, weights, given.extras)
        return Sample(given.X, table, rows, own)

    def _named_samples(
        self, training: Training, given: Given, own: list[Sample], eval_set: Any
    ) -> dict[str, Sample]:
        """Give the training rows, any that early stopping watches, and `eval_set`."""
        samples = dict(zip(("", "validation"), own, strict=False))
        for name, rows in read_eval_set(eval_set, given).items():
            if name in samples:
                raise ValueError(f"eval_set cannot have the name {name!r} in this fit.")
            try:
                samples[name] = self._sample(training, rows, "sample_weight")
            except ValueError as error:
                raise ValueError(f"In eval_set[{name!r}]: {error}") from error
        side = samples[""].rows.side.keys()
        if any(sample.rows.side.keys() != side for sample in samples.values()):
            raise ValueError("Every validation set needs the same side_data as X has.")
        if len({sample.rows.offsets is None for sample in samples.values()}) > 1:
            raise ValueError(
                "Either all sets of rows have offsets, or none: pass offset_val with "
                "X_val, and an entry of eval_set as a dict with the key 'offset'."
            )
        if self.eval_metric is not None and len(samples) == 1:
            raise ValueError("eval_metric needs an eval_set, or early stopping's rows.")
        return samples

    def _split_off(self, training: Training, sample: Sample) -> list[Sample]:
        choice = (training.seed, self.validation_fraction, self._strata(training))
        return split_off(training.kernels, sample, *choice)

    def _rounds_left(self, training: Training, objective: Objective) -> int:
        """Give what a warm start leaves of the rounds that are wanted."""
        name, wanted = self._size_parameter, vars(self)[self._size_parameter]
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
        for sample in samples:
            if sample.rows.offsets is not None:
                check_offsets(sample.rows.offsets, outputs, objective.link)
        wanted = training.resolution(self.max_bins, rules)
        first = samples[0]._replace(
            rows=objective.for_binning(kernels, samples[0].rows)
        )
        binned = bin_samples(kernels, [first, *samples[1:]], levels, wanted)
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
                    baseline = starting_point(kernels, objective, rows)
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
        self,
        given: Given,
        curves: Curves,
        count: int,
        state: Callable[[int], Fitted],
        stopping: EarlyStopping | None,
        monitor: Callback | None = None,
        last_step: Callable[[Fitted], Fitted] = lambda fitted: fitted,
        **metadata: Any,
    ) -> Self:
        """Boost, and adopt the result. `state` gives the fit after some new rounds."""
        previous = curves.run.training.previous
        before = 0 if previous is None else previous.model.n_rounds

        def so_far(done: int) -> Fitted:
            fitted, best = state(done), None
            if stopping is not None:
                best = before + stopping.best(0 if before else 1, done)
            own = {"best_iteration_": best, "_rounds_run": before + done}
            fitted.attributes.update(curves.attributes(), **own)
            return fitted

        with self._progress(given, count, "round", **metadata) as progress:

            def report(done: int, losses: Losses) -> bool:
                return progress.end(lambda: so_far(done), curves.latest)

            callbacks: list[Callback] = [curves.record, report]
            callbacks += [stopping.has_stalled] if stopping else []
            callbacks += [monitor] if monitor else []
            run_ahead = monitor is None and not curves.reads_predictions
            booster = curves.run.booster
            fitted = so_far(train(booster, count, callbacks, run_ahead, progress.begin))
            if (best := fitted.attributes["best_iteration_"]) is not None:
                fitted = self._first_rounds(fitted, best)
            fitted = replace(fitted, model=fitted.model.compacted())
            return self._finish(last_step(fitted))

    def _last_round(self, fitted: Fitted) -> int:
        """Give the round at which the curves end, which the model may end before."""
        return int(fitted.attributes.get("_rounds_run", fitted.model.n_rounds))

    def _cut_attributes(self, fitted: Fitted, model: Model) -> dict[str, Any]:
        return fitted.attributes | {"_rounds_run": self._last_round(fitted)}

    @on_one_state
    def _staged_losses(self, given: Given) -> tuple[str, Array]:
        """Give the name of the loss, and its mean on some rows after each round."""
        self._check_parameters()
        fitted, (kernels, table) = self._fitted, self._open(given.X)
        with kernels.activate():
            targets = self._read_y(given.y, table.n_rows, None, fitted.classes)[1]
            own = (fitted.classes, kernels.asarray(targets), None, table.n_rows)
            training = Training(kernels, fitted.schema, table, *own, fitted.seed, None)
            objective, losses = self._objective(training), []
            rows = self._sample(training, given, "sample_weight").rows
            rows = objective.prepare(kernels, rows)
            self._offset = rows.offsets
            for raw in self._raw_stages(kernels, table, given.X):
                objective.adapt(kernels, rows, raw)
                values = objective.losses(kernels, rows, raw)
                losses.append(exact_mean(kernels, values, rows.weights))
        return objective.name, np.array(losses)

    @property
    def eval_scores_(self) -> dict[str, dict[str, Array]]:
        """By validation set and metric: before the fit, and after each round."""
        kept, scores = self._fitted.attributes, dict[str, dict[str, Array]]()
        for line, (sample, metric) in enumerate(kept.get("_eval_names", ())):
            scores.setdefault(str(sample), {})[str(metric)] = kept["_eval_scores"][line]
        return scores

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in a round: one, or without vector leaves one for each output."""
        return self._fitted.model.trees_per_round
