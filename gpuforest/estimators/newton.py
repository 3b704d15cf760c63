"""Newton boosting, as in LightGBM and XGBoost."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.data import Part, Rows, Sample
from gpuforest.boosting.objectives import Objective, lowest_decile
from gpuforest.boosting.train import EarlyStopping
from gpuforest.data import Schema, Table
from gpuforest.data.counting import count_codes, sum_by_code
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.boosted import Boosted
from gpuforest.estimators.curves import LOSS, Curves
from gpuforest.estimators.offsets import offsets_for
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.training import Given, Training, product
from gpuforest.estimators.trees import DecisionTree
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.rules import Rules
from gpuforest.tree.sums import exact_mean

_LARGE_TABLE = 10_000  # More rows stop early by default.
_MOST_INTERACTIONS = 20_000
_LEAST_HESSIAN = 1e-3
_CURVES = ("train_score_", "validation_score_")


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
    l1_regularization: Taken from the size of a leaf's gradient, which shrinks its value
        and may make it zero.
    min_split_gain: The least that a split must add to the sum over leaves of gradient
        squared over hessian.
    max_features: The share of the features that is drawn for each split.
    max_features_per_tree: The share of the features that is drawn for each tree.
    interaction_cst: Which features may share a branch: lists of indices or names, with
        all unlisted features as one more; "pairwise"; or "no_interactions".
    early_stopping: Stop when the score stalls, and keep the rounds up to the best.
        "auto" does so with X_val or above 10,000 rows.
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
    l1_regularization: float = parameter(0.0, valid.NOT_NEGATIVE)
    min_split_gain: float = parameter(0.0, valid.NOT_NEGATIVE)
    max_features: float = parameter(1.0, valid.SHARE)
    max_features_per_tree: float = parameter(1.0, valid.SHARE)
    monotonic_cst: Any = None
    interaction_cst: Any = parameter(
        None, list, tuple, one_of("pairwise", "no_interactions"), None
    )
    early_stopping: Any = parameter("auto", one_of("auto"), "boolean")
    scoring: Any = parameter("loss", str, callable, None)
    validation_fraction: Any = parameter(0.1, valid.PROPER_SHARE, at_least(1), None)
    n_iter_no_change: int = parameter(10, at_least(1))
    tol: float = 1e-7

    _size_parameter = "max_iter"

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
        weights = training.weights
        least = _LEAST_HESSIAN * objective.least_hessian(kernels, rows)
        for output, classes in enumerate(training.class_counts):
            targets = training.targets[:, output]
            # Beside a very rare class, a whole leaf starts with less than that.
            sizes = (
                count_codes(targets, classes)
                if weights is None
                else sum_by_code(targets, classes, weights)
            )
            share = float(sizes[sizes > 0].min() / sizes.sum())
            if share < 1.0:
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
        if self.l1_regularization > 0.0 and objective.outputs != objective.trees:
            raise ValueError("l1_regularization needs trees with one value in a leaf.")
        per_split, per_tree = (
            math.ceil(share * features) / features
            for share in (self.max_features, self.max_features_per_tree)
        )
        return Rules(
            training.n_active,
            max_depth=self.max_depth and int(self.max_depth),
            max_leaf_nodes=self.max_leaf_nodes and int(self.max_leaf_nodes),
            min_samples_leaf=int(self.min_samples_leaf),
            min_weight_leaf=self._least_hessian(training, objective, rows),
            l2_regularization=float(self.l2_regularization),
            l1_regularization=float(self.l1_regularization),
            min_split_gain=float(self.min_split_gain),
            newton=True,
            noise_price=1.3,
            feature_share=per_split,
            tree_feature_share=per_tree,
            monotonic=training.directions(self.monotonic_cst),
            interactions=_interactions(self.interaction_cst, training.schema),
            category_smoothing=50.0,
            category_support=(10, 30),
        )

    def _first_attributes(self, rows: Rows) -> dict[str, Any]:
        """Give more to keep, that is known before the first round."""
        return {}

    def _is_worth_stopping(self, training: Training, rows: Rows) -> bool:
        """Tell whether early_stopping="auto" holds rows out."""
        return training.n_active > _LARGE_TABLE

    def _final_attributes(
        self, training: Training, rows: Rows, model: Model, part: Part | None
    ) -> dict[str, Any]:
        """Give more to keep, from the finished model and all the rows of `fit`'s X.

        `part` is given where it holds all those rows, with that model's predictions.
        """
        return {}

    def _fit(self, given: Given, validation: Given, eval_set: Any = None) -> Self:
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
            count = self._rounds_left(training, objective)
            stops = bool(self.early_stopping)
            if self.early_stopping == "auto":
                stops = has_validation or self._is_worth_stopping(training, rows)
            samples = [Sample(given.X, training.table, rows, own)]
            if has_validation:
                samples.append(self._sample(training, validation, "sample_weight_val"))
            elif stops and self.validation_fraction is not None:
                samples = self._split_off(training, samples[0])
            named = self._named_samples(training, given, samples, eval_set)
            if not count:
                return self
            rules = self._rules(training, objective, rows)
            run = self._start(training, objective, rules, list(named.values()))
            curves, watched = Curves(self, run, named), range(len(samples) * stops)
            scores = [curves.curve(number, self.scoring) for number in watched]
            curves.start()
            stopping = self._stopping(curves, scores) if stops else None

            def state(done: int) -> Fitted:
                lines = map(np.array, [*scores, [], []])
                kept = dict(zip(_CURVES, lines, strict=False), do_early_stopping_=stops)
                return run.fitted(done, attributes=kept | self._first_attributes(rows))

            def last_step(fitted: Fitted) -> Fitted:
                is_whole = not stops and len(curves.history) > count
                part = run.booster.parts[0] if is_whole else None
                more = self._final_attributes(training, rows, fitted.model, part)
                return replace(fitted, attributes=fitted.attributes | more)

            names = ("X_val", "y_val", "sample_weight_val")
            metadata = dict(zip(names, validation[:3], strict=True))
            return self._train(
                given, curves, count, state, stopping, None, last_step, **metadata
            )

    def _stopping(self, curves: Curves, scores: list[list[float]]) -> EarlyStopping:
        """Watch the last of the scores, which go on from a warm start's if they can."""
        training, booster = curves.run.training, curves.run.booster
        if (previous := training.previous) is not None:
            spare = self._last_round(previous) - previous.model.n_rounds
            earlier = [previous.attributes[name][: -spare or None] for name in _CURVES]
            # Scores on other data say nothing about these. On the same, they go on.
            first = int(self.scoring == LOSS and self.subsample < 1.0)  # Rows vary.
            ends = [curve[-1:].tolist() for curve in earlier[first : len(scores)]]
            if ends and ends == scores[first:]:
                for curve, old in zip(scores, earlier, strict=False):
                    curve[:] = old.tolist()
        tol = float(self.tol)
        if self.scoring == LOSS:
            first_rows = (training.kernels, booster.parts[0].rows, -scores[0][0])
            tol *= min(1.0, booster.objective.loss_scale(*first_rows))
        return EarlyStopping(scores[-1], int(self.n_iter_no_change), tol)

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        fitted = self._fitted
        known = fitted.cache.get("scored")
        if known is not None and known[0] is X:
            return kernels.asarray(known[1].copy())
        offsets = offsets_for(kernels, fitted, self._offset, table.n_rows)
        totals = fitted.model.totals(kernels, table)
        return totals if offsets is None else totals + offsets

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        with kernels.activate():
            offsets = offsets_for(kernels, self._fitted, self._offset, table.n_rows)
        stages = super()._raw_stages(kernels, table, X)
        return stages if offsets is None else (raw + offsets for raw in stages)

    @property
    def n_iter_(self) -> int:
        """The rounds in the model."""
        return self._fitted.model.n_rounds
