"""What classifiers and regressors answer, and how they score any y of `fit`'s."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from gpuforest import data
from gpuforest.arrays import Array, to_host
from gpuforest.boosting.links import inverse_link
from gpuforest.data.levels import as_level, family_of
from gpuforest.data.libraries import device_of, on_host
from gpuforest.estimators.base import Estimator, on_one_state, squeezed
from gpuforest.kernels.base import Kernels


def by_output(channels: Array, class_counts: tuple[int, ...]) -> list[Array]:
    """Part (rows, classes of all outputs) by output."""
    bounds = pairwise(accumulate(class_counts, initial=0))
    return [channels[:, first:stop] for first, stop in bounds]


def host_weights(sample_weight: Any, n_rows: int) -> Array | None:
    with device_of(sample_weight):
        weights = data.read_weights(sample_weight, n_rows)
    return None if weights is None else to_host(weights)


def _host_labels(labels: Any, n_rows: int) -> tuple[list[list[Any]], Array]:
    with device_of(labels):
        classes, codes = data.read_labels(labels, n_rows, "score", multi_output=True)
    return [list(map(as_level, own)) for own in classes], to_host(codes)


class Regressor(RegressorMixin):
    score = Estimator.score

    @staticmethod
    def _metric(y: Any, predictions: Any, sample_weight: Any = None) -> float:
        """Give R², averaged over outputs."""
        n_rows = predictions.shape[0]
        with device_of(y):
            truth = to_host(data.read_targets(y, n_rows, "score", multi_output=True))
        weights = host_weights(sample_weight, n_rows)
        return float(r2_score(truth, on_host(predictions), sample_weight=weights))


class Classifier(ClassifierMixin):
    _is_classifier = True
    score = Estimator.score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._is_multi_output
        return tags

    @staticmethod
    def _metric(y: Any, predictions: Any, sample_weight: Any = None) -> float:
        """Give the share of rows whose outputs are all right. Labels match by value."""
        n_rows = predictions.shape[0]
        classes, truth = _host_labels(y, n_rows)
        guessed, guesses = _host_labels(predictions, n_rows)
        if len(classes) != len(guessed):
            raise ValueError(f"y has {len(classes)} outputs, and had {len(guessed)}.")
        is_right = np.ones(n_rows, bool)
        for output, (own, others) in enumerate(zip(classes, guessed, strict=True)):
            if (given := family_of(own[0])) != (fitted := family_of(others[0])):
                raise ValueError(
                    f"y has {given} labels, and had {fitted} labels at fit."
                )
            codes = {level: code for code, level in enumerate(own)}
            as_truth = np.array([codes.get(level, -1) for level in others])
            is_right &= as_truth[guesses[:, output]] == truth[:, output]
        return float(np.average(is_right, weights=host_weights(sample_weight, n_rows)))

    def _predictions(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        xp, fitted = kernels.xp, self._fitted
        if fitted.link in ("logit", "half_logit", "logits"):
            codes = xp.astype(raw > 0.0, xp.int64)
        elif fitted.n_outputs == 1:
            codes = xp.argmax(raw, axis=1, keepdims=True)
        else:
            parts = by_output(raw, fitted.class_counts)
            codes = xp.stack([xp.argmax(part, axis=1) for part in parts], axis=1)
        return data.decode_labels(fitted.classes, codes, X)

    def _class_shares(self, kernels: Kernels, raw: Array) -> Array:
        return inverse_link(kernels, self._fitted.link, raw)

    def _per_output(self, channels: Array, X: Any) -> Any:
        if self._fitted.n_outputs == 1 or self._fitted.link == "logits":
            return data.like_input(channels, X)
        parts = by_output(channels, self._fitted.class_counts)
        return [data.like_input(part, X) for part in parts]

    def _probabilities(self, kernels: Kernels, raw: Array, X: Any) -> Any:
        return self._per_output(self._class_shares(kernels, raw), X)

    def _log_probabilities(self, kernels: Kernels, raw: Array, X: Any) -> Any:
        with np.errstate(divide="ignore"):
            return self._per_output(kernels.xp.log(self._class_shares(kernels, raw)), X)

    @on_one_state
    def predict_proba(self, X: Any) -> Any:
        """Give (rows, classes) probabilities, or a list of them for several outputs.

        A booster of several labels gives (rows, labels): those of each second class.
        """
        return self._answer(X, self._probabilities)

    @on_one_state
    def predict_log_proba(self, X: Any) -> Any:
        """Give the logarithms of `predict_proba`."""
        return self._answer(X, self._log_probabilities)


@on_one_state
def staged_predict_proba(self: Any, X: Any) -> Iterator[Any]:
    """Yield `predict_proba`'s answer after each tree, or each round of boosting."""
    yield from self._staged(X, self._probabilities)


class ScoringClassifier(Classifier):
    """A boosted classifier, whose raw predictions are scores."""

    staged_predict_proba = staged_predict_proba

    def _scores(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        return data.like_input(squeezed(raw), X)

    @on_one_state
    def decision_function(self, X: Any) -> Array:
        """Give (rows, classes) scores; with two classes, just the second's: (rows,)."""
        return self._answer(X, self._scores)

    @on_one_state
    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function`'s answer after each round."""
        yield from self._staged(X, self._scores)
