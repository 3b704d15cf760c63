"""Single decision trees, which also carry the settings of an ensemble's trees."""

from dataclasses import KW_ONLY, fields
from typing import Any, Self

import numpy as np
from sklearn import tree as sklearn_trees
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuforest.arrays import Array, to_host
from gpuforest.data import like_input
from gpuforest.data.binning import bin_table
from gpuforest.data.limits import check_counts
from gpuforest.ensembles.bagging import grow_forest
from gpuforest.ensembles.sampling import FeatureBags
from gpuforest.estimators.base import Estimator, on_one_state
from gpuforest.estimators.growth import (
    CartLimits,
    ClassCriterion,
    Monotonic,
    ValueCriterion,
)
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.sklearn_private import InvalidParameterError
from gpuforest.estimators.tasks import Classifier, Regressor, Task
from gpuforest.estimators.training import Training, product
from gpuforest.estimators.tree_view import TreeView, visited_nodes
from gpuforest.tree.cart import Cart
from gpuforest.tree.plan import Plan
from gpuforest.tree.pruning import pruning_path

_CRITERIA = {"gini": "squared_error", "log_loss": "entropy"}


@with_parameters
class DecisionTree(CartLimits, Monotonic, Task):
    """A CART tree."""

    _: KW_ONLY
    splitter: str = parameter(
        "best",
        '"best" tries every cut of a feature; "random" tries one, drawn at random.',
        one_of("best", "random"),
    )

    _is_multi_output = True

    def _cart(
        self,
        training: Training,
        weights: Array | None,
        feature_bags: FeatureBags | None = None,
        prices_levels: bool = False,
    ) -> Cart:
        """Bin the rows, and get ready to grow trees with this one's settings."""
        kernels, schema, targets = training.kernels, training.schema, training.targets
        if self.criterion == "poisson":
            check_counts(targets, "criterion='poisson'")
        rules = self._limits(
            training.n_active,
            schema.n_features if feature_bags is None else feature_bags.draws,
            criterion=_CRITERIA.get(self.criterion, self.criterion),
            random_cuts=self.splitter == "random",
            monotonic=self._directions(training),
            prices_levels=prices_levels,
        )
        data = bin_table(
            kernels, training.table, schema.level_counts, weights, int(self.max_bins)
        )
        shape = (targets.shape[1], training.class_counts)
        plan = Plan(rules, data.binning, training.seed, *shape, feature_bags)
        return Cart(kernels, data, plan, targets, weights)

    @property
    def _class_weight(self) -> Any:
        return getattr(self, "class_weight", None)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. y is (rows,) or (rows, outputs)."""
        with self._training(X, y, sample_weight) as training:
            class_weights = training.class_weights(self._class_weight)
            weights = product(training.weights, class_weights)
            cart = self._cart(training, weights)
            model = grow_forest(training.kernels, cart, range(1), weights)
        return self._adopt(training.fitted(model))

    @property
    @on_one_state
    def tree_(self) -> TreeView:
        """The nodes, as read-only arrays."""
        cache = self._fitted.cache
        if "tree" not in cache:
            cache["tree"] = TreeView(self._fitted)
        view: TreeView = cache["tree"]
        return view

    @property
    def max_features_(self) -> int:
        """The number of features drawn for each split."""
        return self._features_per_split(self._fitted.schema.n_features)

    def get_depth(self) -> int:
        """Give the most splits from the root to a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Give the number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """Give each row's leaf, as a node of `tree_`."""
        return like_input(self._leaves(X)[:, 0], X)

    @on_one_state
    def decision_path(self, X: Any) -> Any:
        """Mark the nodes that each row visits, in a (rows, nodes) sparse array."""
        return visited_nodes(self._fitted.model.trees, to_host(self._leaves(X)))

    def cost_complexity_pruning_path(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Any:
        """Give the `ccp_alphas` that each prune a branch, and the `impurities` left."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = pruning_path(whole._fitted.model.trees)
        return Bunch(ccp_alphas=alphas, impurities=impurities)


@with_parameters
class DecisionTreeClassifier(ClassCriterion, Classifier, DecisionTree):
    """A CART tree whose leaves hold the shares of the classes.

    After `fit`, `tree_` shows its nodes.
    """


@with_parameters
class DecisionTreeRegressor(ValueCriterion, Regressor, DecisionTree):
    """A CART tree whose leaves hold a mean or a median.

    After `fit`, `tree_` shows its nodes.
    """


def tree_like(source: Any, is_classifier: bool, **settings: Any) -> DecisionTree:
    """Give an unfitted tree with `settings`, and the source's other parameters."""
    kind = DecisionTreeClassifier if is_classifier else DecisionTreeRegressor
    names = [field.name for field in fields(kind) if hasattr(source, field.name)]
    return kind(**{name: getattr(source, name) for name in names} | settings)


@with_parameters
class TreeChoice(Estimator):
    """An ensemble that is given a tree to repeat."""

    estimator: Any = parameter(
        None,
        "A decision tree, ours or scikit-learn's, whose parameters every tree takes; "
        "its random_state aside. None stands for scikit-learn's default.",
        object,  # Checked below, with a more useful message.
    )

    def _set_on_tree(self) -> dict[str, Any]:
        """Give the ensemble's parameters that were changed on the tree instead."""
        given, default = self.estimator, type(self.estimator)()
        return {
            name: getattr(given, name)
            for name in (field.name for field in fields(Estimator))
            if hasattr(default, name)
            and not np.array_equal(getattr(given, name), getattr(default, name))
        }

    def _categorical_choice(self) -> Any:
        """scikit-learn's ensembles leave this to their tree."""
        own = self.categorical_features
        if self.estimator is None or not np.array_equal(own, "from_dtype"):
            return own
        return self._set_on_tree().get("categorical_features", own)

    def _chosen_tree(self, **defaults: Any) -> DecisionTree:
        owner, given = type(self).__name__, self.estimator
        shared = {field.name: getattr(self, field.name) for field in fields(Estimator)}
        if given is None:
            return tree_like(None, self._is_classifier, **shared, **defaults)
        task = "Classifier" if self._is_classifier else "Regressor"
        # Not their subclasses, whose own `fit` would never run.
        kinds = [
            getattr(sklearn_trees, f"{kind}Tree{task}")
            for kind in ("Decision", "Extra")
        ]
        if type(given) not in (*kinds, type(tree_like(None, self._is_classifier))):
            raise InvalidParameterError(
                f"The 'estimator' parameter of {owner} must be None, or gpuforest's or "
                f"scikit-learn's DecisionTree{task}. Got {given!r} instead. For other "
                f"learners, use sklearn.ensemble.{owner}."
            )
        shared["categorical_features"] = self._categorical_choice()
        for name, own in self._set_on_tree().items():
            if name != "random_state" and not np.array_equal(own, shared[name]):
                raise ValueError(f"Set {name} on the {owner}, not on its tree.")
        tree = tree_like(given, self._is_classifier, **shared)
        tree._check_parameters()
        return tree
