"""Shapley values, for every estimator whose raw prediction is a sum of trees."""

from typing import Any

from gpuforest.arrays import Array
from gpuforest.data import like_input
from gpuforest.estimators.base import Estimator, on_one_state
from gpuforest.estimators.fitted import Additive
from gpuforest.explain.shap import Cover, expected_totals, shap_totals
from gpuforest.tree.model import Model


class Shapley(Estimator):
    def _shap_cover(self) -> Cover:
        """Say what stands for the training rows in a node.

        Behind a link, its weight may be a curvature or AdaBoost's own weights, which
        describe a round of boosting and not the data.
        """
        return "weights" if self._fitted.link == "identity" else "counts"

    def _sum_of_trees(self, refusal: type[Exception]) -> Additive:
        has_init = self._fitted.init is not None
        if (form := self._additive_form()) is None:
            cause = "adds those of its `init`" if has_init else "takes their median"
            raise refusal(
                "Tree SHAP needs a model whose prediction is the sum of trees' "
                f"predictions, but this {type(self).__name__} {cause}."
            )
        return form

    def _first_class(self, model: Model) -> Model | None:
        """Give the first of two probabilities alone: the second's values mirror it."""
        fitted = self._fitted
        if fitted.class_counts != (2,) or model.trees.values.shape[1] != 2:
            return None
        if "first_class" not in fitted.cache:
            values = model.trees.values[:, :1].copy()
            fitted.cache["first_class"] = model.with_values(values)
        first: Model = fitted.cache["first_class"]
        return first

    @on_one_state
    def shap_values(self, X: Any) -> Array:
        """Give each feature's exact, path-dependent Tree SHAP value in each row.

        The shape is (rows, features), with a last axis where there are several classes
        or outputs. A row's values and `expected_value_` add up to `decision_function`
        if there is one, and else to `predict_proba`, or to `predict` before its link.
        """
        form = self._sum_of_trees(ValueError)
        kernels, table = self._open(X)
        first = self._first_class(form.model)
        with kernels.activate():
            model = first or form.model
            values = shap_totals(kernels, model, table, self._shap_cover())
            values /= form.divisor
            if first is not None:
                values = kernels.xp.concat([values, 0.0 - values], axis=2)
            return like_input(values[:, :, 0] if values.shape[2] == 1 else values, X)

    @property
    @on_one_state
    def expected_value_(self) -> Any:
        """The raw prediction with no feature known: a float, or one for each class."""
        form = self._sum_of_trees(AttributeError)
        cache = self._fitted.cache
        if "expected" not in cache:
            cache["expected"] = expected_totals(form.model, self._shap_cover())
        expected = cache["expected"] / form.divisor
        # NumPy's float, since the shap package asks for its shape.
        return expected[0] if len(expected) == 1 else expected
