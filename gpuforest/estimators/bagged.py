"""Averages of independent trees: what bagging, forests and extra trees share."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data import Table, like_input, read_groups
from gpuforest.data.limits import MAX_ROWS
from gpuforest.ensembles.bagging import grow_forest, votes
from gpuforest.ensembles.out_of_bag import were_grown_on
from gpuforest.ensembles.sampling import Bags, FeatureBags, group_means, weighted_bags
from gpuforest.estimators.base import on_one_state
from gpuforest.estimators.ensemble import WithMembers
from gpuforest.estimators.importance import oob_permutation_importance
from gpuforest.estimators.out_of_bag import oob_attributes, tally_out_of_bag
from gpuforest.estimators.parameters import at_least, parameter, with_parameters
from gpuforest.estimators.progress import Progress
from gpuforest.estimators.sklearn_private import Interval, RealNotInt
from gpuforest.estimators.training import Given, Training, product
from gpuforest.estimators.tree_view import visited_nodes
from gpuforest.estimators.trees import DecisionTree, tree_like
from gpuforest.explain.state import CALIBRATION, LEAF_TARGETS, SAMPLE_WEIGHT
from gpuforest.fitted import Additive, Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.choice import choose_kernels
from gpuforest.tree.model import Model
from gpuforest.tree.sums import exact_sum

_OF_ALL_TREES = ("oob_score_", "oob_prediction_", "oob_decision_function_")


class Grown(NamedTuple):
    """A fit's new trees, and what they were grown on."""

    model: Model
    first_tree: int
    bags: Bags | None
    weights: Array | None  # They multiply the bags' counts.


def _averaged_model(fitted: Fitted) -> Model:
    if not fitted.votes:
        return fitted.model
    return fitted.kept("votes", lambda: votes(fitted.model, fitted.class_counts))


@with_parameters
class Bagged(WithMembers):
    """Trees grown on random samples. As it stands, this is a forest.

    bootstrap: Draw each tree's rows with replacement, in proportion to their weights.
    max_samples: Draws for each tree: a count, a float share of the rows (in a
        bootstrap, of their total weight), or None for as many as there are rows.
    oob_score: Predict each training row with the trees that did not draw it. This sets
        `oob_prediction_` or `oob_decision_function_`; `oob_score_`, which is R² or
        accuracy unless this is a function of (y, predictions); and `oob_curve_`, the
        mean squared error or misclassification rate after each tree.
    warm_start: Keep the trees of the last fit, and add to them.
    """

    bootstrap: bool = parameter(True, "boolean")
    max_samples: float | None = parameter(
        None, at_least(1), Interval(RealNotInt, 0.0, None, closed="neither"), None
    )
    oob_score: Any = parameter(False, "boolean", callable)
    warm_start: bool = parameter(False, "boolean")

    oob_permutation_importance = oob_permutation_importance
    _splitter = "best"
    _pastes = False  # Whether it may draw rows without replacement.
    _is_multi_output = True
    # Routed groups are a splitter's, unless `set_fit_request` asks for them.
    __metadata_request__fit: ClassVar = {"groups": False}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True.")
        if not (self.bootstrap or self.max_samples is None or self._pastes):
            raise ValueError("max_samples cannot be set if bootstrap=False.")

    def _template(self) -> DecisionTree:
        return tree_like(self._is_classifier, vars(self) | {"splitter": self._splitter})

    def _votes(self) -> bool:
        return False

    def _feature_bags(self, training: Training) -> FeatureBags | None:
        return None

    def _weights(self, training: Training) -> Array | None:
        """Give the product of the rows' own weights and their classes'."""
        choice = self._template()._class_weight_choice()
        choice = "balanced" if choice == "balanced_subsample" else choice
        return product(training.weights, training.class_weights(choice, by_weight=True))

    def _draws(self, units: int, total_weight: float) -> int:
        if self.max_samples is None:
            return units
        draws = int(self.max_samples)
        if not isinstance(self.max_samples, Integral):
            draws = max(1, int(self.max_samples * total_weight))
            if draws < max(10, units ** (1 / 3)):
                warnings.warn(
                    f"max_samples={self.max_samples} of a total weight of "
                    f"{total_weight:g} gives each tree a low number ({draws}) of "
                    "samples. Pass an integer to set the number itself.",
                    stacklevel=5,
                )
        most = MAX_ROWS if self.bootstrap else units
        if draws > most:
            raise ValueError(
                f"max_samples={self.max_samples} asks for {draws:,} draws; with "
                f"bootstrap={self.bootstrap} it must be <= {most:,}."
            )
        return draws

    def _bags(
        self, training: Training, weights: Array | None, groups: Any
    ) -> tuple[Bags | None, Array]:
        """Give the trees' samples, and the weights that multiply what is drawn."""
        kernels, xp = training.kernels, training.kernels.xp
        units = training.table.n_rows
        if not self.bootstrap and self.max_samples is None:
            if groups is not None:
                raise ValueError(
                    "groups say how rows are drawn, but with bootstrap=False every "
                    "tree gets all rows."
                )
            return None, weights
        own = weights
        if groups is not None:
            groups, units = read_groups(groups, units)
            if weights is not None:
                own = group_means(kernels, weights, groups, units)
        count = units if own is None else int(xp.count_nonzero(own))
        total = float(count)
        is_by_rows = self.bootstrap and groups is None
        if is_by_rows and weights is not None:
            count, total = training.n_active, float(exact_sum(kernels, weights)[0])
        sample = (units, self._draws(count, total), bool(self.bootstrap), None, groups)
        bags = Bags(training.seed, *sample).on(None)
        if own is None:
            return bags, None
        # A copy, since these may be the user's own array.
        bags, drawn = weighted_bags(bags, to_host(own).copy())
        if is_by_rows:
            return bags, None
        drawn = drawn if groups is None else drawn[bags.groups]
        return bags, weights / kernels.asarray(np.where(drawn > 0.0, drawn, 1.0))

    def _new_trees(self, previous: Fitted | None) -> range:
        grown = 0 if previous is None else previous.model.n_rounds
        if self.n_estimators < grown:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={grown} when warm_start==True."
            )
        if self.n_estimators == grown:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new "
                "trees.",
                stacklevel=3,
            )
        return range(grown, self.n_estimators)

    def _has_mixed_bags(self, training: Training, bags: Bags | None) -> bool:
        """Tell whether a warm start draws other samples than the earlier trees did."""
        previous = training.previous
        if previous is None:
            return False
        if previous.feature_bags != self._feature_bags(training):
            raise ValueError(
                "A warm start cannot change max_features or bootstrap_features."
            )
        is_same = bags.matches(previous.bags) if bags else previous.bags is None
        is_mixed = previous.has_mixed_bags or not is_same
        if bags is not None and not is_mixed:
            kernels, model = training.kernels, previous.model
            rows = (model.bins(kernels, training.table), training.active)
            is_mixed = not were_grown_on(kernels, model, bags.on(kernels), *rows)
        if is_mixed and self.oob_score:
            raise ValueError(
                "Out-of-bag estimates after a warm start need the rows, weights, "
                "groups and max_samples of the earlier trees, in the same order."
            )
        return is_mixed

    def _leaf_state(self, training: Training, grown: Grown) -> dict[str, Any]:
        """Give what a subclass keeps about the leaves, old and new."""
        return {}

    def _with_new_trees(
        self, training: Training, groups: Any, trees: range, progress: Progress
    ) -> Fitted:
        kernels, weights = training.kernels, self._weights(training)
        bags, factors = self._bags(training, weights, groups)
        is_mixed = self._has_mixed_bags(training, bags)
        if training.previous is not None and not trees:
            return replace(training.previous, votes=self._votes())
        template = self._template()
        cart = template._cart(training, weights, self._feature_bags(training))
        choice = template._class_weight_choice()
        balances = self.bootstrap and choice == "balanced_subsample"
        attributes: dict[str, Any] = {}
        if not is_mixed and bags is None:
            attributes["_n_rows"] = training.table.n_rows
        elif not is_mixed and (factors is not None or weights is not training.weights):
            own, ones = training.weights, np.ones(training.table.n_rows)
            attributes[SAMPLE_WEIGHT] = ones if own is None else to_host(own).copy()

        def state(model: Model, **more: Any) -> Fitted:
            return training.fitted(
                model,
                votes=self._votes(),
                bags=None if is_mixed else bags,
                has_mixed_bags=is_mixed,
                feature_bags=self._feature_bags(training),
                attributes=more | attributes,
            )

        def report(so_far: Callable[[], Model]) -> bool:
            return progress.end(lambda: state(so_far()))

        model = grow_forest(kernels, cart, trees, factors, bags, balances, report)
        grown = Grown(model, trees.start, bags, factors)
        return state(model, **self._leaf_state(training, grown))

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> Self:
        """Grow the trees. y is (rows,) or (rows, outputs).

        With `groups`, a label for each row, a tree draws whole groups, in
        proportion to their rows' mean weight.
        """
        with self._training(X, y, sample_weight, self.warm_start) as training:
            trees = self._new_trees(training.previous)
            given = Given(X, y, sample_weight)
            with self._progress(given, len(trees), "tree") as progress:
                fitted = self._with_new_trees(training, groups, trees, progress)
                if self.oob_score:
                    scores = self._out_of_bag(training, fitted)
                    fitted = replace(fitted, attributes=fitted.attributes | scores)
                return self._finish(fitted)

    def _cut_attributes(self, fitted: Fitted, model: Model) -> dict[str, Any]:
        """Of the out-of-bag figures, only the curve tells of fewer trees."""
        kept = {
            name: item[: model.n_rounds] if name == "oob_curve_" else item
            for name, item in fitted.attributes.items()
            if name not in (*_OF_ALL_TREES, *CALIBRATION)
        }
        _, starts, entries = LEAF_TARGETS
        if starts in kept:
            kept[starts] = kept[starts][: model.trees.values.size + 1]
            kept[entries] = kept[entries][: kept[starts][-1]]
        return kept

    def _out_of_bag(self, training: Training, fitted: Fitted) -> dict[str, Any]:
        tally = tally_out_of_bag(training, fitted, _averaged_model(fitted))
        return oob_attributes(training, tally, self._oob_metric)

    def _oob_metric(self, y: Array, predictions: Array) -> Any:
        metric = self.oob_score if callable(self.oob_score) else self._metric
        return metric(y, predictions)

    def _additive_form(self) -> Additive:
        model = _averaged_model(self._fitted)
        return Additive(model, float(model.trees.n_trees))

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        stages = self._additive_form().model.staged_totals(kernels, table)
        return (totals / float(trees) for trees, totals in enumerate(stages, 1))

    def _impurity_decreases(self) -> Array:
        return self._fitted.model.feature_gains(as_shares=True)

    @property
    def estimators_samples_(self) -> list[Array]:
        """For each tree, the rows that it drew, in order and with repeats."""
        fitted = self._fitted
        trees = fitted.model.n_rounds
        if fitted.has_mixed_bags:
            raise AttributeError(
                "estimators_samples_ is lost after a warm start that draws other "
                "samples."
            )
        if fitted.bags is None:
            return [np.arange(fitted.attributes["_n_rows"]) for _ in range(trees)]
        rows = np.arange(fitted.bags.n_rows)
        kernels = choose_kernels("cpu", self.kernels, self.n_jobs, rows)
        return [
            np.repeat(rows, fitted.bags.counts(kernels, tree, 1)[0])
            for tree in range(trees)
        ]

    @on_one_state
    def apply(self, X: Any) -> Array:
        """Give each row's leaf in each tree: (rows, trees)."""
        return like_input(self._leaves(X), X)

    @on_one_state
    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """Mark the nodes that each row visits, in a (rows, all nodes) sparse array.

        Also give the column of each tree's root, and then the number of columns.
        """
        trees = self._fitted.model.trees
        return visited_nodes(trees, to_host(self._leaves(X))), trees.offsets.copy()
