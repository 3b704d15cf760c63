"""Friedman's gradient boosting."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array, namespace_of
from gpuforest.boosting.booster import Losses
from gpuforest.boosting.custom import CustomLoss
from gpuforest.boosting.data import Sample
from gpuforest.boosting.objectives import Objective
from gpuforest.boosting.train import EarlyStopping
from gpuforest.data import Table, like_input
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.base import on_one_state
from gpuforest.estimators.boosted import IDENTITY_LOSSES, Boosted
from gpuforest.estimators.curves import Curves, Run
from gpuforest.estimators.ensemble import as_member
from gpuforest.estimators.initial import constant_estimator, fit_initial, initial_raw
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.sklearn_private import HasMethods, InvalidParameterError
from gpuforest.estimators.tasks import Regressor, ScoringClassifier
from gpuforest.estimators.training import Given, Training
from gpuforest.estimators.trees import DecisionTree, tree_like
from gpuforest.explain.shap import Cover
from gpuforest.fitted import Additive, Fitted
from gpuforest.kernels.base import Kernels

Monitor = Callable[[int, Any, dict[str, Any]], Any]


@with_parameters
class _GradientBoosting(Boosted):
    """Least-squares trees of the loss's gradient, with a line search in each leaf.

    n_estimators: The most rounds of boosting.
    learning_rate: A factor on each tree's values.
    n_iter_no_change: Stop when none of this many rounds has beaten the validation loss
        before them, and keep the rounds up to the best. None turns that off.
    validation_fraction: The share of the rows that early stopping holds out.
    init: Where boosting starts: None for the best constant, "zero", or an estimator, a
        copy of which is fitted first.
    """

    _declared = DecisionTree._declared
    n_estimators: int = parameter(100, at_least(1))
    learning_rate: float = parameter(0.1, valid.NOT_NEGATIVE)
    n_iter_no_change: int | None = parameter(None, at_least(1), None)
    validation_fraction: float = parameter(0.1, valid.PROPER_SHARE)
    init: Any = parameter(None, one_of("zero"), HasMethods("fit"), None)
    max_depth: int | None = 3
    max_leaf_nodes: int | None = None
    max_features: Any = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0

    def _template(self) -> DecisionTree:
        return tree_like(False, vars(self))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.init is None or isinstance(self.init, str):
            return
        method = "predict_proba" if self._is_classifier else "predict"
        if isinstance(self.init, type) or not hasattr(self.init, method):
            raise InvalidParameterError(
                f"The 'init' parameter of {type(self).__name__} must be None, 'zero', "
                f"or an estimator instance that has {method}. Got {self.init!r}."
            )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        monitor: Monitor | None = None,
        *,
        eval_set: Any = None,
        side_data: Any = None,
    ) -> Self:
        """Boost. This sets `train_score_`, the loss on each round's subsample.

        With a `subsample`, `oob_scores_` is the loss on the other rows, and
        `oob_improvement_` its fall from the round before.

        `monitor(round, estimator, details)` stops the fit by returning True. It gets a
        copy fitted up to that round, and a dict with the rows' `raw_predictions`.

        `eval_set` lists (X, y) pairs to score in `eval_scores_`. `side_data` is a dict
        of arrays for a CustomLoss.
        """
        given = Given(X, y, sample_weight, {"side_data": side_data})
        with self._training(X, y, sample_weight, self.warm_start) as training:
            kernels, own = training.kernels, training.weights
            objective = self._objective(training)
            rows = self._rows(kernels, training.targets, own, given.extras)
            objective.check(rows)
            if not (count := self._rounds_left(training, objective)):
                return self
            samples = [Sample(X, training.table, rows, own)]
            if (patience := self.n_iter_no_change) is not None:
                samples = self._split_off(training, samples[0])
            named = self._named_samples(training, given, samples, eval_set)
            run, init = self._start_from_init(training, objective, list(named.values()))
            curves, stopping = Curves(self, run, named), None
            scores = [curves.curve(number) for number in range(len(samples))]
            curves.start()
            # scikit-learn reports the squared error and the binomial deviance in full.
            is_halved = self.loss in ("squared_error", "log_loss")
            scale = 2.0 if is_halved and objective.outputs == 1 else 1.0
            if patience is not None:
                first = (kernels, run.booster.parts[0].rows, -scale * scores[0][0])
                tol = self.tol * min(1.0, objective.loss_scale(*first)) / scale
                stopping = EarlyStopping(scores[1], int(patience), tol)

            def state(done: int) -> Fitted:
                attributes = self._scores_of(curves.history, scale, training.previous)
                return run.fitted(done, attributes=attributes, init=init)

            def watch(done: int, losses: Losses) -> Any:
                raw = kernels.xp.asarray(run.booster.parts[0].raw, copy=True)
                number = self.n_estimators - count + done - 1
                details = {"raw_predictions": like_input(raw, X)}
                return monitor and monitor(number, self._snapshot(state(done)), details)

            watcher = None if monitor is None else watch
            return self._train(given, curves, count, state, stopping, watcher)

    def _start_from_init(
        self,
        training: Training,
        objective: Objective,
        samples: list[Sample],
    ) -> tuple[Run, Any]:
        """Also give the fitted `init`, if that is an estimator."""
        kernels, previous, X = training.kernels, training.previous, samples[0].X
        weights, init = samples[0].masked_weights(kernels), previous and previous.init
        if previous is None and self.init not in (None, "zero"):
            init = fit_initial(
                self.init, X, training, weights, training.weights is not None
            )
        if init is not None:
            for place, sample in enumerate(samples):
                offsets = kernels.asarray(initial_raw(init, sample.X, objective.link))
                rows = replace(sample.rows, offsets=offsets)
                samples[place] = sample._replace(rows=rows)
        size = training.n_active
        if samples[0].mask is not None:
            size = int(kernels.xp.count_nonzero(weights))
        features = training.schema.n_features
        # Where classes meet, residuals vary far more than they do in the whole tree.
        price = 3.0 if training.classes else 1.3
        rules = self._template()._rules(size, features, noise_price=price)
        baseline = None if self.init is None else np.zeros(objective.outputs)
        return self._start(training, objective, rules, samples, baseline), init

    def _scores_of(
        self, history: list[Losses], scale: float, previous: Fitted | None
    ) -> dict[str, Any]:
        """Give attributes from the losses before the first round, and after each."""
        earlier = previous.attributes if previous else {}
        training = scale * np.array([losses.parts[0] for losses in history])
        out_of_bag = scale * np.array([losses.out_of_bag for losses in history])
        unknown = np.full(previous.model.n_rounds if previous else 0, np.nan)
        last = earlier.get("oob_scores_", unknown)[len(unknown) - 1 : len(unknown)]
        if not np.isnan(last).all():
            out_of_bag[:1] = last
        new = {
            "train_score_": training[1:],
            "_learning_rates": np.full(len(history) - 1, float(self.learning_rate)),
        }
        if self.subsample < 1.0 or "oob_score_" in earlier:
            new |= {
                "oob_scores_": out_of_bag[1:],
                "oob_improvement_": -np.diff(out_of_bag),
            }
        attributes: dict[str, Any] = {
            name: np.concatenate([earlier.get(name, unknown)[: len(unknown)], values])
            for name, values in new.items()
        }
        if "oob_scores_" in attributes:
            attributes["oob_score_"] = float(out_of_bag[-1])
        return attributes

    def _additive_form(self) -> Additive | None:
        return Additive(self._fitted.model) if self._fitted.init is None else None

    def _shap_cover(self) -> Cover:
        return "weights"

    def _offsets(self, kernels: Kernels, X: Any) -> Array:
        return kernels.asarray(initial_raw(self._fitted.init, X, self._fitted.link))

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        fitted = self._fitted
        if (known := fitted.cache.get("scored")) is not None and known[0] is X:
            return kernels.asarray(known[1].copy())
        totals = fitted.model.totals(kernels, table)
        return totals if fitted.init is None else totals + self._offsets(kernels, X)

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        offsets = 0.0 if self._fitted.init is None else self._offsets(kernels, X)
        for totals in super()._raw_stages(kernels, table, X):
            yield totals + offsets

    def _impurity_decreases(self) -> Array:
        trees = self._fitted.model.trees
        return self._fitted.model.feature_gains(1.0 / trees.weights[trees.offsets[:-1]])

    @property
    def n_estimators_(self) -> int:
        """The rounds in the model."""
        return self._fitted.model.n_rounds

    @property
    def max_features_(self) -> int:
        """The number of features drawn for each split."""
        return self._template()._features_per_split(self._fitted.schema.n_features)

    @property
    def init_(self) -> Any:
        """The estimator from whose predictions boosting began, or "zero"."""
        fitted = self._fitted
        if fitted.init is not None:
            return fitted.init
        return "zero" if self.init == "zero" else constant_estimator(fitted)

    @property
    def estimators_(self) -> Array:
        """The regression trees, before shrinkage: (rounds, trees in a round)."""
        fitted, template = self._fitted, self._template()

        def make() -> Array:
            model = fitted.model
            members = np.empty((model.n_rounds, model.trees_per_round), dtype=object)
            for tree, place in enumerate(np.ndindex(members.shape)):
                own = model.section(tree, tree + 1)
                rate = fitted.attributes["_learning_rates"][place[0]] or 1.0
                own = own.with_values(own.trees.values / rate)
                members[place] = as_member(template, fitted, own)
            members.flags.writeable = False
            return members

        return fitted.kept("members", make)

    @on_one_state
    def apply(self, X: Any) -> Array:
        """Give each row's leaves: (rows, rounds), or a classifier's (..., trees)."""
        leaves = self._leaves(X)
        if self._is_classifier:
            shape = (leaves.shape[0], -1, self.n_trees_per_iteration_)
            leaves = namespace_of(leaves).reshape(leaves, shape)
        return like_input(leaves, X)


@with_parameters
class GradientBoostingClassifier(ScoringClassifier, _GradientBoosting):
    """Friedman's boosting of class scores.

    Each round fits a least-squares tree to the loss's gradient, or one for each of more
    than two classes, and takes a Newton step in each leaf.

    loss: "log_loss"; "exponential", which is AdaBoost's, for two classes; or a
        CustomLoss.
    """

    loss: Any = parameter("log_loss", one_of("log_loss", "exponential"), CustomLoss)


@with_parameters
class GradientBoostingRegressor(Regressor, _GradientBoosting):
    """Friedman's boosting of values.

    Each round fits a least-squares tree to the loss's gradient, and then gives each
    leaf the value that lowers the loss most.

    loss: "squared_error", "absolute_error", "huber", "quantile", or a CustomLoss.
    alpha: The quantile to predict; for Huber's loss, the share of the residuals that
        count as squared.
    """

    loss: Any = parameter("squared_error", one_of(*IDENTITY_LOSSES), CustomLoss)
    alpha: float = parameter(0.9, valid.between(0.0, 1.0))

    def _loss_shape(self) -> float:
        return self.alpha
