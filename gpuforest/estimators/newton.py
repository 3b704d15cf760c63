"""Newton boosting, as in LightGBM and XGBoost."""

import itertools
import math
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring

from gpuforest.arrays import Array
from gpuforest.boosting.booster import Losses
from gpuforest.boosting.data import Rows, Sample
from gpuforest.boosting.objectives import Objective, lowest_decile
from gpuforest.boosting.train import Callback, early_stopping
from gpuforest.data import Schema, Table, expand_class_weight, read_weights
from gpuforest.data.counting import count_codes, sum_by_code
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.boosted import Boosted, Run
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.scorers import Scored
from gpuforest.estimators.training import Given, Training, product
from gpuforest.estimators.trees import DecisionTree
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.rules import Rules
from gpuforest.tree.sums import exact_mean

_LARGE_TABLE = 10_000  # More rows stop early by default.
_MOST_INTERACTIONS = 20_000
_LEAST_HESSIAN = 1e-3
_MOST_SCORED_TRAINING_ROWS = 10_000


def _interactions(choice: Any, schema: Schema) -> tuple[tuple[int, ...], ...] | None:
    features = range(schema.n_features)
    if choice is None:
        return None
    if choice == "no_interactions":
        return tuple((feature,) for feature in features)
    if choice == "pairwise":
        if math.comb(len(features), 2) > _MOST_INTERACTIONS:
            raise ValueError(
                f"interaction_cst='pairwise' is limited to {_MOST_INTERACTIONS:,} "
                f"pairs, and {len(features):,} features make more."
            )
        return tuple(itertools.combinations(features, 2)) or None
    if not all(np.iterable(group) and not isinstance(group, str) for group in choice):
        raise ValueError(
            f"Interaction constraints must be a sequence of lists, tuples or sets of "
            f"features; got {choice!r}."
        )
    positions = {name: feature for feature, name in enumerate(schema.names or ())}
    groups = [[positions.get(item, item) for item in group] for group in choice]
    for item in itertools.chain(*groups):
        if not isinstance(item, Integral) or int(item) not in features:
            raise ValueError(
                "Interaction constraints must consist of column names, or of integer "
                f"indices from 0 to {len(features) - 1}; got {item!r}."
            )
    groups.append(sorted(set(features).difference(*groups)))
    return tuple(tuple(map(int, group)) for group in groups if group)


@with_parameters
class HistGradientBoosting(Boosted):
    """Trees grown on the loss's gradients and hessians.

    max_iter: The most rounds of boosting.
    min_samples_leaf: The fewest rows in a leaf.
    min_child_weight: The least sum of hessians in a leaf. None is 0.001, scaled with
        the lighter weights and smaller targets so that their units do not matter.
    l2_regularization: Added to a leaf's hessian, which shrinks its value.
    max_features: The share of the features that is drawn for each split.
    interaction_cst: Which features may share a branch: lists of indices or names, with
        all unlisted features as one more; "pairwise"; or "no_interactions".
    early_stopping: Stop when the score stalls. "auto" does so with X_val or above
        10,000 rows.
    scoring: What early stopping watches: "loss", a scikit-learn scorer or its name, or
        None for `score`.
    validation_fraction: The rows that early stopping holds out, unless `fit` gets
        X_val: a float share, a count, or None to score the training rows.
    n_iter_no_change: Stop when none of this many rounds has beaten the score before
        them.
    """

    _declared = DecisionTree._declared
    max_iter: int = parameter(100, at_least(1))
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    max_bins: int | str = 255
    min_samples_leaf: int = parameter(20, at_least(1))
    min_child_weight: float | None = parameter(None, valid.NOT_NEGATIVE, None)
    l2_regularization: float = parameter(0.0, valid.NOT_NEGATIVE)
    max_features: float = parameter(1.0, valid.SHARE)
    monotonic_cst: Any = None
    interaction_cst: Any = parameter(
        None, list, tuple, one_of("pairwise", "no_interactions"), None
    )
    early_stopping: Any = parameter("auto", one_of("auto"), "boolean")
    scoring: Any = parameter("loss", str, callable, None)
    validation_fraction: Any = parameter(0.1, valid.PROPER_SHARE, at_least(1), None)
    n_iter_no_change: int = parameter(10, at_least(1))
    tol: float = 1e-7

    def get_metadata_routing(self) -> Any:
        """Say which metadata each method takes."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):  # From scikit-learn 1.10 on.
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val")
        return requests

    def _is_monotonic(self) -> bool:
        return self.monotonic_cst is not None

    def _least_hessian(
        self, training: Training, objective: Objective, rows: Rows
    ) -> float:
        """Scale the default by light rows and small targets, lest others stop them."""
        if self.min_child_weight is not None:
            return float(self.min_child_weight)
        kernels, xp = training.kernels, training.kernels.xp
        targets, weights = training.targets[:, 0], training.weights
        least = _LEAST_HESSIAN * objective.least_hessian(kernels, rows)
        for classes in training.class_counts:
            # Beside a very rare class, a whole leaf starts with less than that.
            sizes = (
                count_codes(targets, classes)
                if weights is None
                else sum_by_code(targets, classes, weights)
            )
            share = float(sizes[sizes > 0].min() / sizes.sum())
            least = min(least, 0.5 * self.min_samples_leaf * share * (1.0 - share))
        if (factors := training.class_weights(self._class_weight_choice())) is not None:
            # A class that is made light is meant to get few leaves of its own.
            least *= min(1.0, exact_mean(kernels, factors, weights))
        if weights is None:
            return least
        if objective.has_hessian:
            return least * lowest_decile(weights)
        # No leaf's step is then unsafe, however light its rows.
        return least * float(xp.min(weights[weights > 0.0]))

    def _rules(self, training: Training, objective: Objective, rows: Rows) -> Rules:
        features = training.schema.n_features
        return Rules(
            training.n_active,
            max_depth=self.max_depth and int(self.max_depth),
            max_leaf_nodes=self.max_leaf_nodes and int(self.max_leaf_nodes),
            min_samples_leaf=int(self.min_samples_leaf),
            min_weight_leaf=self._least_hessian(training, objective, rows),
            l2_regularization=float(self.l2_regularization),
            newton=True,
            prices_levels=True,
            feature_share=math.ceil(self.max_features * features) / features,
            monotonic=training.directions(self.monotonic_cst),
            interactions=_interactions(self.interaction_cst, training.schema),
            category_smoothing=50.0,
            category_support=(10, 30),
        )

    def _validation(self, training: Training, given: Given) -> Sample:
        kernels, choice = training.kernels, self._class_weight_choice()
        table = training.schema.read(given.X, type(self).__name__)
        own = read_weights(given.sample_weight, table.n_rows, "sample_weight_val")
        active = None if own is None else own > 0.0
        targets = self._read_y(given.y, table.n_rows, active, training.classes)[1]
        targets = kernels.asarray(targets)
        weights = own = None if own is None else kernels.asarray(own)
        if choice is not None and training.classes is not None:
            basis = None if own is None else kernels.xp.sign(own)
            factors = expand_class_weight(choice, training.classes, targets, basis)
            weights = product(own, kernels.asarray(factors))
        rows = self._rows(kernels, targets, weights, given.extras)
        return Sample(given.X, table, rows, own)

    def _final_attributes(
        self, training: Training, rows: Rows, model: Model
    ) -> dict[str, Any]:
        """Give more to keep, from the finished model and all the rows of `fit`'s X."""
        return {}

    def _fit(self, given: Given, validation: Given) -> Self:
        has_validation = any(
            item is not None for item in (*validation[:3], *validation.extras.values())
        )
        if has_validation and (validation.X is None or validation.y is None):
            raise ValueError("Validation needs both X_val and y_val.")
        if has_validation and not self.early_stopping:
            raise ValueError("X_val and y_val are passed, but early_stopping is False.")
        with self._training(*given[:3], self.warm_start) as training:
            objective, own = self._objective(training), training.weights
            weights = product(own, training.class_weights(self._class_weight_choice()))
            rows = self._rows(training.kernels, training.targets, weights, given.extras)
            objective.check(rows)
            count = self._rounds_left(training, objective, "max_iter", self.max_iter)
            stops = bool(self.early_stopping)
            if self.early_stopping == "auto":
                stops = has_validation or training.n_active > _LARGE_TABLE
            samples = [Sample(given.X, training.table, rows, own)]
            if has_validation:
                samples.append(self._validation(training, validation))
            elif stops and self.validation_fraction is not None:
                samples = self._split_off(training, samples[0])
            if not count:
                return self
            rules = self._rules(training, objective, rows)
            run = self._start(training, objective, rules, samples)
            curves: list[list[float]] = [[], []]
            callbacks = self._stopping(run, samples, curves) if stops else []
            done = self._train(
                run, count, callbacks, not stops or self.scoring == "loss"
            )
            fitted = run.fitted(done)
            fitted.attributes.update(
                self._final_attributes(training, rows, fitted.model),
                train_score_=np.array(curves[0]),
                validation_score_=np.array(curves[1]),
                do_early_stopping_=stops,
            )
        return self._adopt(fitted)

    def _stopping(
        self, run: Run, samples: list[Sample], curves: list[list[float]]
    ) -> list[Callback]:
        """Give callbacks that extend each sample's curve, and watch the last."""
        training, booster, by_loss = run.training, run.booster, self.scoring == "loss"
        if not by_loss:
            scorer = check_scoring(self, self.scoring)
            is_weighted = any(sample.own_weights is not None for sample in samples)
            limits = (_MOST_SCORED_TRAINING_ROWS, None)
            scored = [
                Scored(self, training, sample, part, is_weighted, most)
                for sample, part, most in zip(
                    samples, booster.parts, limits, strict=False
                )
            ]

        def record(done: int, losses: Losses) -> None:
            scores = [-loss for loss in losses.parts]
            if not by_loss:
                snapshot = self._snapshot(run.fitted(done))
                scores = [own.score(snapshot, scorer) for own in scored]
            for curve, score in zip(curves, scores, strict=False):
                curve.append(score)

        record(0, booster.track_losses() if by_loss else Losses())
        if training.previous is not None:
            # Scores on other data say nothing about these. On the same, they go on.
            names = ("train_score_", "validation_score_")[: len(samples)]
            earlier = [training.previous.attributes[name].tolist() for name in names]
            first = int(by_loss and self.subsample < 1.0)  # Each round has other rows.
            ends = [curve[-1:] for curve in earlier[first:]]
            if ends and ends == curves[first : len(samples)]:
                curves[: len(samples)] = earlier
        tol = float(self.tol)
        if by_loss:
            first_rows = (training.kernels, booster.parts[0].rows, -curves[0][0])
            tol *= min(1.0, booster.objective.loss_scale(*first_rows))
        watched = curves[len(samples) - 1]
        return [record, early_stopping(watched, self.n_iter_no_change, tol)]

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        fitted = self._fitted
        known = fitted.cache.get("scored")
        if known is not None and known[0] is X:
            return kernels.asarray(known[1].copy())
        return fitted.model.totals(kernels, table)

    @property
    def n_iter_(self) -> int:
        """The rounds that were fitted."""
        return self._fitted.model.n_rounds
