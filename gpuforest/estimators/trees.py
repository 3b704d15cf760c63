"""Single decision trees, which also carry the settings of an ensemble's trees."""

import math
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import tree as sklearn_trees
from sklearn.base import clone
from sklearn.utils import Bunch

from gpuforest.arrays import Array, to_host
from gpuforest.data import like_input
from gpuforest.data.fine import bin_finely
from gpuforest.data.limits import check_counts
from gpuforest.ensembles.bagging import grow_forest
from gpuforest.ensembles.sampling import FeatureBags
from gpuforest.estimators import parameters as valid
from gpuforest.estimators.base import Estimator, on_one_state
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.sklearn_private import InvalidParameterError
from gpuforest.estimators.tasks import Classifier, Regressor
from gpuforest.estimators.training import Training, product
from gpuforest.estimators.tree_view import TreeView, visited_nodes
from gpuforest.tree.cart import Cart
from gpuforest.tree.plan import Plan
from gpuforest.tree.pruning import pruning_path
from gpuforest.tree.rules import Rules

_CRITERIA: dict[str, Any] = {"gini": "squared_error", "log_loss": "entropy"}
# At an alpha of the pruning path a branch costs just what it gains, and must go however
# the two are rounded.
_PAST_A_TIE = 1.0 + 1e-9


@with_parameters
class DecisionTree(Estimator):
    """A CART tree.

    splitter: "best" tries every cut of a feature; "random" tries one, drawn at random.
    max_depth: The most splits from root to leaf; None for no limit.
    max_leaf_nodes: The most leaves in a tree, whose best splits then come first; None
        for no limit.
    max_features: Features drawn for each split: a count, a float share, "sqrt", "log2",
        or None for all.
    min_samples_split: The fewest rows in a node that is split: a count, or as a float a
        share of all rows.
    min_samples_leaf: The fewest rows in a leaf: a count, or as a float a share of all.
    min_weight_fraction_leaf: The least share of the total weight in a leaf.
    min_impurity_decrease: The least impurity that a split must remove, times its node's
        share of the weight.
    ccp_alpha: The price of a leaf in cost-complexity pruning; 0 prunes nothing.
    monotonic_cst: For each feature, 1 if predictions may only rise with it, -1 if they
        may only fall, or 0; a list, or a dict by column name. In a classifier it binds
        the second of two classes.
    """

    splitter: str = parameter("best", one_of("best", "random"))
    max_depth: int | None = parameter(None, at_least(1), None)
    max_leaf_nodes: int | None = parameter(None, at_least(2), None)
    max_features: Any = parameter(
        None, at_least(1), valid.SHARE, one_of("sqrt", "log2"), None
    )
    min_samples_split: float = parameter(2, at_least(2), valid.SHARE)
    min_samples_leaf: float = parameter(1, at_least(1), valid.PROPER_SHARE)
    min_weight_fraction_leaf: float = parameter(0.0, valid.between(0.0, 0.5, "both"))
    min_impurity_decrease: float = parameter(0.0, valid.NOT_NEGATIVE)
    ccp_alpha: float = parameter(0.0, valid.NOT_NEGATIVE)
    monotonic_cst: Any = parameter(None, "array-like", dict, None)

    _is_multi_output = True

    def _features_per_split(self, features: int) -> int:
        choice = self.max_features
        if choice is None or isinstance(choice, Integral):
            return min(features, int(choice or features))
        if isinstance(choice, str):
            return max(1, int({"sqrt": math.sqrt, "log2": math.log2}[choice](features)))
        return max(1, int(choice * features))

    def _rules(self, rows: int, features: int, **others: Any) -> Rules:
        split, leaf = (
            int(limit) if isinstance(limit, Integral) else math.ceil(limit * rows)
            for limit in (self.min_samples_split, self.min_samples_leaf)
        )
        return Rules(
            rows,
            criterion=_CRITERIA.get(self.criterion) or self.criterion,
            max_depth=self.max_depth and int(self.max_depth),
            max_leaf_nodes=self.max_leaf_nodes and int(self.max_leaf_nodes),
            min_samples_split=max(2, split),
            min_samples_leaf=leaf,
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=float(self.min_impurity_decrease),
            ccp_alpha=float(self.ccp_alpha) * _PAST_A_TIE,
            feature_share=self._features_per_split(features) / features,
            random_cuts=self.splitter == "random",
            **others,
        )

    def _cart(
        self,
        training: Training,
        weights: Array | None,
        feature_bags: FeatureBags | None = None,
        noise_price: float = 0.0,
    ) -> Cart:
        """Bin the rows, and get ready to grow trees with this one's settings."""
        kernels, schema, targets = training.kernels, training.schema, training.targets
        if self.criterion == "poisson":
            check_counts(targets, "criterion='poisson'")
        rules = self._rules(
            training.n_active,
            schema.n_features if feature_bags is None else feature_bags.draws,
            monotonic=training.directions(self.monotonic_cst),
            noise_price=noise_price,
        )
        wanted = training.resolution(self.max_bins, rules)
        data = bin_finely(kernels, training.table, schema.level_counts, weights, wanted)
        shape = (targets.shape[1], training.class_counts)
        plan = Plan(rules, data.binning, training.seed, *shape, feature_bags, data.zoom)
        return Cart(kernels, data, plan, targets, weights)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. y is (rows,) or (rows, outputs)."""
        with self._training(X, y, sample_weight) as training:
            class_weights = training.class_weights(self._class_weight_choice())
            weights = product(training.weights, class_weights)
            cart = self._cart(training, weights)
            model = grow_forest(training.kernels, cart, range(1), weights)
        return self._adopt(training.fitted(model))

    @property
    def tree_(self) -> TreeView:
        """The nodes, as read-only arrays."""
        fitted = self._fitted
        return fitted.kept("tree", lambda: TreeView(fitted))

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

    @on_one_state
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
class DecisionTreeClassifier(Classifier, DecisionTree):
    """A CART tree whose leaves hold the shares of the classes; see `tree_`.

    criterion: The impurity to remove: "gini", or "entropy", also called "log_loss".
    class_weight: Weights that multiply the rows' own: "balanced" to even out the
        classes, a dict from label to weight, or a list with a dict for each output.
    """

    criterion: str = parameter("gini", one_of("gini", "entropy", "log_loss"))
    class_weight: Any = parameter(None, dict, list, one_of("balanced"), None)

    def _class_weight_choice(self) -> Any:
        return self.class_weight


@with_parameters
class DecisionTreeRegressor(Regressor, DecisionTree):
    """A CART tree whose leaves hold a mean or a median; see `tree_`.

    criterion: The impurity to remove: "squared_error", "poisson" deviance, or
        "absolute_error", whose leaves hold medians.
    """

    criterion: str = parameter(
        "squared_error", one_of("squared_error", "absolute_error", "poisson")
    )


def tree_like(is_classifier: bool, settings: Mapping[str, Any]) -> DecisionTree:
    """Give an unfitted tree with those of the settings that it knows."""
    kind = DecisionTreeClassifier if is_classifier else DecisionTreeRegressor
    names = {field.name for field in fields(kind)} & settings.keys()
    return kind(**{name: settings[name] for name in names})


# An ensemble with these defaults takes its tree's own setting.
_LEFT_TO_THE_TREE = {"categorical_features": "from_dtype", "max_bins": "auto"}


def _same(first: Any, second: Any) -> bool:
    return np.array_equal(np.array(first, object), np.array(second, object))


def chosen_tree(ensemble: Estimator, **defaults: Any) -> DecisionTree:
    """Give the tree that an ensemble's parameter `estimator` stands for."""
    owner, given = type(ensemble).__name__, ensemble.estimator
    shared = {name: vars(ensemble)[name] for name in Estimator._declared}
    tree = tree_like(ensemble._is_classifier, shared | defaults)
    if given is None:
        return tree
    task = "Classifier" if ensemble._is_classifier else "Regressor"
    # Not their subclasses, whose own `fit` would never run.
    kinds = [vars(sklearn_trees)[f"{kind}Tree{task}"] for kind in ("Decision", "Extra")]
    if type(given) not in (*kinds, type(tree)):
        raise InvalidParameterError(
            f"The 'estimator' parameter of {owner} must be None, or gpuforest's or "
            f"scikit-learn's DecisionTree{task}. Got {given!r} instead. For other "
            f"learners, use sklearn.ensemble.{owner}."
        )
    own, usual = given.get_params(), type(given)().get_params()
    for name in sorted(shared.keys() & own.keys() - {"random_state"}):
        if _same(own[name], usual[name]):
            continue
        if name in _LEFT_TO_THE_TREE and _same(shared[name], _LEFT_TO_THE_TREE[name]):
            shared[name] = own[name]
        elif name == "max_bins" and own[name] == 255:
            continue  # The default of trees in format 1 gives way, as ours does.
        elif not _same(own[name], shared[name]):
            raise ValueError(f"Set {name} on the {owner}, not on its tree.")
    tree = tree_like(ensemble._is_classifier, own | shared)
    tree._check_parameters()
    return tree
