"""Newton boosting, as in LightGBM and XGBoost."""

import itertools
import math
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring

from gpuforest.arrays import Array
from gpuforest.boosting.booster import Losses
from gpuforest.boosting.custom import CustomLoss
from gpuforest.boosting.data import Rows, Sample
from gpuforest.boosting.objectives import Objective, lowest_decile
from gpuforest.boosting.train import Callback, early_stopping
from gpuforest.data import Schema, Table, expand_class_weight, read_weights
from gpuforest.data.counting import count_codes, sum_by_code
from gpuforest.estimators.boosted import Boosted, Run
from gpuforest.estimators.ensemble import ScoringClassifier
from gpuforest.estimators.growth import Monotonic, SizeLimits
from gpuforest.estimators.parameters import (
    NOT_NEGATIVE,
    PROPER_SHARE,
    SHARE,
    at_least,
    one_of,
    parameter,
    with_parameters,
)
from gpuforest.estimators.scorers import Scored
from gpuforest.estimators.sklearn_private import Interval
from gpuforest.estimators.tasks import Regressor
from gpuforest.estimators.training import Given, Training, product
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
class HistGradientBoosting(Boosted, SizeLimits, Monotonic):
    """Trees grown on the loss's first and second derivatives."""

    _: KW_ONLY
    max_leaf_nodes: int | None = 31
    tol: float = 1e-7
    n_iter_no_change: int = parameter(
        10,
        "Stop when none of this many rounds has beaten the score before them.",
        at_least(1),
    )
    validation_fraction: float | None = parameter(
        0.1,
        "The rows that early stopping holds out, unless `fit` gets X_val: a float "
        "share, a count, or None to score the training rows.",
        PROPER_SHARE,
        at_least(1),
        None,
    )
    scoring: Any = parameter(
        "loss",
        'What early stopping watches: "loss", a scikit-learn scorer or its name, or '
        "None for `score`.",
        str,
        callable,
        None,
    )
    early_stopping: Any = parameter(
        "auto",
        'Stop when the score stalls. "auto" does so with X_val or above 10,000 rows.',
        one_of("auto"),
        "boolean",
    )
    interaction_cst: Any = parameter(
        None,
        "Which features may share a branch: lists of indices or names, with all "
        'unlisted features as one more; "pairwise"; or "no_interactions".',
        list,
        tuple,
        one_of("pairwise", "no_interactions"),
        None,
    )
    max_features: float = parameter(
        1.0, "The share of the features that is drawn for each split.", SHARE
    )
    l2_regularization: float = parameter(
        0.0, "Added to a leaf's hessian, which shrinks its value.", NOT_NEGATIVE
    )
    min_child_weight: float | None = parameter(
        None,
        "The least sum of second derivatives in a leaf. None is 0.001, scaled with the "
        "lighter weights and smaller targets so that their units do not matter.",
        NOT_NEGATIVE,
        None,
    )
    min_samples_leaf: int = parameter(20, "The fewest rows in a leaf.", at_least(1))
    max_iter: int = parameter(100, "The most rounds of boosting.", at_least(1))

    _unasked_fit_metadata = ("X_val", "y_val", "sample_weight_val")

    def _class_weight_choice(self) -> Any:
        return None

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
            min_samples_leaf=int(self.min_samples_leaf),
            min_weight_leaf=self._least_hessian(training, objective, rows),
            l2_regularization=float(self.l2_regularization),
            newton=True,
            prices_levels=True,
            feature_share=math.ceil(self.max_features * features) / features,
            monotonic=self._directions(training),
            interactions=_interactions(self.interaction_cst, training.schema),
            category_smoothing=50.0,
            category_support=(10, 30),
            **self._size_limits(),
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

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost. Early stopping watches X_val and y_val, if they are given.

        It sets `train_score_` and `validation_score_`, which hold the score (by default
        minus the loss) before the first round and after each. A scorer gets the rows'
        own weights, and no class weights. A warm start on other data begins them anew.
        """
        validation = Given(X_val, y_val, sample_weight_val)
        return self._fit(Given(X, y, sample_weight), validation)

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


@with_parameters
class HistGradientBoostingClassifier(ScoringClassifier, HistGradientBoosting):
    """Newton boosting of class scores, with trees that take their best splits first.

    Each round adds one tree, or one for each of more than two classes.
    """

    loss: Any = parameter(
        "log_loss", '"log_loss", or a CustomLoss.', one_of("log_loss"), CustomLoss
    )
    _: KW_ONLY
    class_weight: Any = parameter(
        None,
        'Weights that multiply the rows\' own: "balanced" to even out the classes, or '
        "a dict from label to weight.",
        dict,
        one_of("balanced"),
        None,
    )

    def _class_weight_choice(self) -> Any:
        return self.class_weight


@with_parameters
class HistGradientBoostingRegressor(Regressor, HistGradientBoosting):
    """Newton boosting of values, with trees that take their best splits first."""

    loss: Any = parameter(
        "squared_error",
        '"squared_error", "absolute_error", "huber" or "quantile"; "poisson", "gamma" '
        'or "tweedie", which boost the logarithm of the mean; or a CustomLoss.',
        one_of(
            "squared_error",
            "absolute_error",
            "huber",
            "quantile",
            "poisson",
            "gamma",
            "tweedie",
        ),
        CustomLoss,
    )
    _: KW_ONLY
    power: float = parameter(
        1.5,
        "Tweedie's power, between Poisson's 1 and gamma's 2.",
        Interval(Real, 1.0, 2.0, closed="neither"),
    )
    quantile: float | None = parameter(
        None,
        "The quantile to predict. For Huber's loss, the share of the residuals that "
        "count as squared, where None is 0.9.",
        Interval(Real, 0.0, 1.0, closed="neither"),
        None,
    )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("loss='quantile' needs a quantile between 0 and 1.")

    def _loss_shape(self) -> float:
        return self.power if self.loss == "tweedie" else self.quantile or 0.9
