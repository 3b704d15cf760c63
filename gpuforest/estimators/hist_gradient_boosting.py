"""Newton boosting, as in LightGBM and XGBoost."""

import itertools
import math
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring

from gpuforest.arrays import Array, namespace_of
from gpuforest.data import Schema, Table, expand_class_weight, read_weights
from gpuforest.data.counting import count_codes, sum_by_code
from gpuforest.ensembles.boosting import Losses
from gpuforest.ensembles.custom_loss import CustomLoss
from gpuforest.ensembles.losses import Loss
from gpuforest.estimators.boosted import (
    Boosted,
    Parts,
    Run,
    Validation,
    appended,
    split_off,
)
from gpuforest.estimators.ensemble import ScoringClassifier
from gpuforest.estimators.fitted import Fitted
from gpuforest.estimators.growth import Monotonic, SizeLimits
from gpuforest.estimators.judge import Judge
from gpuforest.estimators.parameters import (
    NOT_NEGATIVE,
    PROPER_SHARE,
    SHARE,
    at_least,
    one_of,
    parameter,
    with_parameters,
)
from gpuforest.estimators.sklearn_private import Interval
from gpuforest.estimators.tasks import Regressor
from gpuforest.estimators.training import Training, product, read_y
from gpuforest.kernels.base import Kernels
from gpuforest.tree.rules import Rules
from gpuforest.tree.sums import exact_mean

_LARGE_TABLE = 10_000  # More rows stop early by default.
_MOST_INTERACTIONS = 20_000
_LEAST_CURVATURE = 1e-3
_DECILE_SAMPLE = 4096


def _lowest_decile(values: Array) -> float:
    """Give roughly that of the positive values."""
    positive = values[values > 0.0]
    sample = positive[:: 1 + positive.shape[0] // _DECILE_SAMPLE]
    return float(namespace_of(values).sort(sample)[sample.shape[0] // 10])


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
class _HistGradientBoosting(Boosted, SizeLimits, Monotonic):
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
        0.0, "Added to a leaf's curvature, which shrinks its value.", NOT_NEGATIVE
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

    def _unit_exponent(self) -> float | None:
        """Give the power by which the target's unit scales a logarithmic loss."""
        return {"poisson": 1.0, "tweedie": 2.0 - self._loss_shape()}.get(str(self.loss))

    def _least_curvature(
        self, training: Training, loss: Loss, class_weights: Array | None
    ) -> float:
        """Scale the default by light rows and small targets, lest others stop them."""
        if self.min_child_weight is not None:
            return float(self.min_child_weight)
        kernels, xp = training.kernels, training.kernels.xp
        targets, weights = training.targets[:, 0], training.weights
        least = _LEAST_CURVATURE
        if (exponent := self._unit_exponent()) is not None:
            active = None if weights is None else xp.sign(weights)
            small = _lowest_decile(product(targets, active))
            least *= min(small, exact_mean(kernels, targets, active)) ** exponent
        for classes in training.class_counts:
            # Beside a very rare class, a whole leaf starts with less than that.
            sizes = (
                count_codes(targets, classes)
                if weights is None
                else sum_by_code(targets, classes, weights)
            )
            share = float(sizes[sizes > 0].min() / sizes.sum())
            least = min(least, 0.5 * self.min_samples_leaf * share * (1.0 - share))
        if class_weights is not None:
            # A class that is made light is meant to get few leaves of its own.
            least *= min(1.0, exact_mean(kernels, class_weights, weights))
        if weights is None:
            return least
        if loss.has_curvature:
            return least * _lowest_decile(weights)
        # No leaf's step is then unsafe, however light its rows.
        return least * float(xp.min(weights[weights > 0.0]))

    def _rules(
        self, training: Training, loss: Loss, class_weights: Array | None
    ) -> Rules:
        features = training.schema.n_features
        return Rules(
            training.n_active,
            min_samples_leaf=int(self.min_samples_leaf),
            min_weight_leaf=self._least_curvature(training, loss, class_weights),
            l2_regularization=float(self.l2_regularization),
            newton=True,
            feature_share=math.ceil(self.max_features * features) / features,
            monotonic=self._directions(training),
            interactions=_interactions(self.interaction_cst, training.schema),
            category_smoothing=50.0,
            category_support=(10, 30),
            **self._size_limits(),
        )

    def _validation(
        self, training: Training, X: Any, y: Any, sample_weight: Any
    ) -> Validation | None:
        if X is None and y is None and sample_weight is None:
            return None
        if X is None or y is None:
            raise ValueError("Validation needs both X_val and y_val.")
        if not self.early_stopping:
            raise ValueError("X_val and y_val are passed, but early_stopping is False.")
        kernels, owner = training.kernels, type(self).__name__
        table = training.schema.read(X, owner)
        weights = read_weights(sample_weight, table.n_rows, "sample_weight_val")
        active = None if weights is None else weights > 0.0
        task = (owner, self._is_classifier, False)
        targets = read_y(y, table.n_rows, *task, active, training.classes)[1]
        targets = kernels.asarray(targets)
        weights = None if weights is None else kernels.asarray(weights)
        return Validation(table, targets, weights)

    def _class_weighted(
        self, training: Training, parts: Parts, factors: Array | None
    ) -> Parts:
        """Weigh the parts as the loss does."""
        if factors is None or training.classes is None:
            return parts
        xp, extra = training.kernels.xp, parts.extra
        if extra is not None:
            basis = None if extra.weights is None else xp.sign(extra.weights)
            labels = (training.classes, extra.targets, basis)
            factors = xp.concat(
                [factors, expand_class_weight(self.class_weight, *labels)]
            )
        validation = None if parts.validation is None else parts.validation * factors
        return Parts(product(parts.training, factors), validation, extra)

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
        with self._training(X, y, sample_weight, self.warm_start) as training:
            loss = self._make_loss(training)
            done = self._rounds_done(training, "max_iter")
            extra = self._validation(training, X_val, y_val, sample_weight_val)
            if done == self.max_iter:
                return self
            class_weights = training.class_weights(getattr(self, "class_weight", None))
            rules = self._rules(training, loss, class_weights)
            stops = bool(self.early_stopping)
            if self.early_stopping == "auto":
                stops = extra is not None or training.n_active > _LARGE_TABLE
            given = Parts(training.weights)
            if extra is not None:
                given = appended(training, training.weights, extra)
            elif stops and self.validation_fraction is not None:
                given = split_off(training, training.weights, self.validation_fraction)
            parts = self._class_weighted(training, given, class_weights)
            scorer = None
            if stops and self.scoring != "loss":
                scorer = check_scoring(self, self.scoring)
            run = self._start(training, loss, rules, parts, stops and scorer is None)
            judge = None
            if scorer is not None:
                is_weighted = sample_weight is not None or sample_weight_val is not None
                judge = Judge(self, scorer, run, given, (X, X_val), is_weighted)
            fitted = self._boost(run, int(self.max_iter) - done, stops, judge, parts)
        return self._adopt(fitted)

    def _boost(
        self, run: Run, count: int, stops: bool, judge: Judge | None, parts: Parts
    ) -> Fitted:
        previous, patience = run.training.previous, self.n_iter_no_change
        names = ("train_score_", "validation_score_")[
            : stops + (parts.validation is not None)
        ]
        scores: dict[str, list[float]] = {"train_score_": [], "validation_score_": []}

        def measure(rounds: int, losses: Losses) -> dict[str, float]:
            latest = (
                [-loss for loss in losses] if judge is None else judge.scores(rounds)
            )
            return dict(zip(names, latest, strict=False))

        if stops:
            start = measure(0, run.booster.losses())
            scores |= {name: [score] for name, score in start.items()}
            if judge is None and self.subsample < 1.0:
                del start["train_score_"]  # It is another sample's in each round.
            # Scores on other data say nothing about these. On the same, they go on.
            earlier = {} if previous is None else previous.attributes
            if (
                earlier
                and start
                and all(
                    earlier[name][-1:].tolist() == [score]
                    for name, score in start.items()
                )
            ):
                scores |= {name: earlier[name].tolist() for name in names}
        rounds, tol = 0, float(self.tol)
        if stops and judge is None:
            size = -scores["train_score_"][0]
            if run.loss.link == "log":  # Its value has an arbitrary offset.
                kernels, targets = run.training.kernels, run.training.targets[:, 0]
                weights = parts.training
                weights = None if weights is None else weights[: targets.shape[0]]
                mean = exact_mean(kernels, targets, weights)
                size = mean ** (self._unit_exponent() or 0.0)
            tol = self._tolerance(size)
        with self._progress(count, "round") as progress:
            for losses in run.booster.rounds(count, run_ahead=judge is None):
                rounds += 1
                progress(1)
                if stops:
                    for name, score in measure(rounds, losses).items():
                        scores[name].append(score)
                    first, *later = scores[names[-1]][-patience - 1 :]
                    if len(later) == patience and not max(later) > first + tol:
                        break
        attributes = {name: np.array(values) for name, values in scores.items()}
        return run.fitted(rounds, attributes=attributes | {"do_early_stopping_": stops})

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
class HistGradientBoostingClassifier(ScoringClassifier, _HistGradientBoosting):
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


@with_parameters
class HistGradientBoostingRegressor(Regressor, _HistGradientBoosting):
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
