"""From raw predictions to what a classifier or a regressor answers."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from gpuforest.arrays import Array
from gpuforest.boosting.links import inverse_link
from gpuforest.data import decode_labels, like_input
from gpuforest.estimators.scoring import accuracy, r_squared
from gpuforest.estimators.shapley import Shapley
from gpuforest.kernels.base import Kernels


def by_output(channels: Array, class_counts: tuple[int, ...]) -> list[Array]:
    """Part (rows, classes of all outputs) by output."""
    parts, first = [], 0
    for count in class_counts:
        parts.append(channels[:, first : first + count])
        first += count
    return parts


def squeezed(raw: Array) -> Array:
    return raw[:, 0] if raw.shape[1] == 1 else raw


class Task(Shapley):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._is_multi_output
        return tags

    @staticmethod
    def _metric(y: Any, predictions: Any, sample_weight: Any = None) -> float:
        raise NotImplementedError

    def _predictions(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """Give each row's value or class: (rows,), or (rows, outputs)."""
        return self._answer(X, self._predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give a regressor's R², or a classifier's accuracy."""
        return self._metric(y, self.predict(X), sample_weight)


class Regressor(RegressorMixin, Task):
    _is_classifier = False
    _metric = staticmethod(r_squared)
    score = Task.score

    def _predictions(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        return like_input(squeezed(inverse_link(kernels, self._fitted.link, raw)), X)


class Classifier(ClassifierMixin, Task):
    _is_classifier = True
    _metric = staticmethod(accuracy)
    score = Task.score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._is_multi_output
        return tags

    def _predictions(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        xp, fitted = kernels.xp, self._fitted
        classes = fitted.classes or []
        if fitted.link in ("logit", "half_logit"):
            codes = xp.astype(raw > 0.0, xp.int64)
        elif len(classes) == 1:
            codes = xp.argmax(raw, axis=1, keepdims=True)
        else:
            parts = by_output(raw, fitted.class_counts)
            codes = xp.stack([xp.argmax(part, axis=1) for part in parts], axis=1)
        return decode_labels(classes, codes, X)

    def _class_shares(self, kernels: Kernels, raw: Array) -> Array:
        return inverse_link(kernels, self._fitted.link, raw)

    def _per_output(self, channels: Array, X: Any) -> Any:
        if self._fitted.n_outputs == 1:
            return like_input(channels, X)
        parts = by_output(channels, self._fitted.class_counts)
        return [like_input(part, X) for part in parts]

    def _probabilities(self, kernels: Kernels, raw: Array, X: Any) -> Any:
        return self._per_output(self._class_shares(kernels, raw), X)

    def _log_probabilities(self, kernels: Kernels, raw: Array, X: Any) -> Any:
        with np.errstate(divide="ignore"):
            return self._per_output(kernels.xp.log(self._class_shares(kernels, raw)), X)

    def predict_proba(self, X: Any) -> Any:
        """Give (rows, classes) probabilities, or a list of them for several outputs."""
        return self._answer(X, self._probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Give the logarithms of `predict_proba`."""
        return self._answer(X, self._log_probabilities)
