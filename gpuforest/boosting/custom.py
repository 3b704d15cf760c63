"""A user's own loss, and its adapter to the boosting loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuforest.arrays import Array, DeviceArray, Namespace
from gpuforest.boosting.data import Rows
from gpuforest.boosting.links import Link
from gpuforest.boosting.objectives import Objective, Softmax
from gpuforest.boosting.offsets import starting_point
from gpuforest.data.libraries import on_host
from gpuforest.kernels.base import Kernels
from gpuforest.tree.sums import exact_mean

_START_STEPS = 30


class CustomLoss(ABC):
    """Subclass this, and pass an instance as a booster's `loss`.

    Write the methods with the array library `xp`, and they run on any device. `y` is
    (rows,) float64; for a classifier it holds positions in `classes_`. `raw` is the
    (rows,) raw prediction, or (rows, classes) for more than two classes. Leave both
    unchanged, and leave out sample weights, which are applied for you. Each array in
    `fit`'s `side_data` comes as a keyword of its name, for the same rows as `y`. Only
    `value` ever gets validation rows, and never together with training rows.

    A regressor predicts `raw`, or its exponential if you set `link = "log"`. A
    classifier's probabilities are the logistic function or the softmax of `raw`.
    """

    link: Link = "identity"

    @abstractmethod
    def value(self, xp: Namespace, y: Array, raw: Array) -> Array:
        """Give each row's loss: (rows,)."""

    @abstractmethod
    def gradient(self, xp: Namespace, y: Array, raw: Array) -> Array:
        """Give the loss's derivative by `raw`, in the shape of `raw`."""

    def hessian(self, xp: Namespace, y: Array, raw: Array, **side_data: Array) -> Array:
        """Give the second derivative, or a stand-in for it that is never negative."""
        return xp.ones_like(raw)

    def start(
        self,
        xp: Namespace,
        y: Array,
        weights: Array,
        **side_data: Array,
    ) -> Any:
        """Give the raw prediction to start from: a number, or one for each class.

        None stands for the constant of least loss, or for many classes their shares.
        """
        return None


def read_side_data(kernels: Kernels, given: Any, n_rows: int) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise TypeError(f"side_data must be a dict of arrays; got a {type(given)}.")
    arrays = {name: np.asarray(on_host(values)) for name, values in given.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or array.shape[:1] != (n_rows,):
            raise ValueError(
                f"side_data[{name!r}] must hold numbers for each of {n_rows:,} rows; "
                f"it has shape {array.shape} and type {array.dtype}."
            )
    return {name: kernels.asarray(array) for name, array in arrays.items()}


class CustomObjective(Objective):
    is_replayable, reads_offsets = False, True

    def __init__(self, custom: CustomLoss, classes: int) -> None:
        if custom.link not in (("identity",) if classes else ("identity", "log")):
            raise ValueError(
                "A custom loss's link may be 'identity' or 'log' in a regressor, and "
                f"cannot be set in a classifier; got {custom.link!r}."
            )
        self._custom, self.name = custom, type(custom).__name__
        self.outputs = self.trees = classes if classes > 2 else 1
        self.link = "softmax" if classes > 2 else "logit" if classes else custom.link

    def _call(
        self, kernels: Kernels, method: str, rows: Rows, raw: DeviceArray
    ) -> Array:
        xp, name = kernels.xp, f"{self.name}.{method}"
        raw = raw[:, 0] if self.outputs == 1 else raw
        result = getattr(self._custom, method)(xp, rows.targets[:, 0], raw, **rows.side)
        expected = (rows.n_rows,) if method == "value" else raw.shape
        if (shape := getattr(result, "shape", None)) != expected:
            raise ValueError(f"{name} must give shape {expected}, but gave {shape}.")
        result = xp.astype(result, xp.float64, copy=False)
        if method != "value" and not xp.all(xp.isfinite(result)):
            raise ValueError(f"{name} gave NaN or infinity.")
        if method == "hessian" and xp.any(result < 0.0):
            raise ValueError(f"{name} gave a negative value; clip it at zero.")
        return result

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        known = (kernels.xp, rows.targets[:, 0], rows.weights_or_ones(kernels))
        if (own := self._custom.start(*known, **rows.side)) is None:
            return self._best_constant(kernels, rows)
        scores = np.asarray(on_host(own), np.float64).reshape(-1)
        if len(scores) not in (1, self.outputs) or not np.isfinite(scores).all():
            raise ValueError(
                f"{self.name}.start must give a finite number, or one for each of more "
                f"than two classes, but gave {own!r}."
            )
        return scores * np.ones(self.outputs)

    def _best_constant(self, kernels: Kernels, rows: Rows) -> Array:
        """Take Newton's steps from the mean, halving those that raise the loss."""
        if self.outputs > 1:
            return starting_point(kernels, Softmax(self.outputs), rows)

        def mean(method: str, constant: float) -> float:
            raw = kernels.zeros((rows.n_rows, 1)) + constant
            raw = raw if rows.offsets is None else raw + rows.offsets
            values = self._call(kernels, method, rows, raw)
            if not kernels.xp.all(kernels.xp.isfinite(values)):
                return np.inf
            return exact_mean(kernels, values, rows.weights)

        best = float(super().start(kernels, rows)[0])
        if rows.offsets is not None:
            best -= exact_mean(kernels, rows.offsets[:, 0], rows.weights)
        lowest, step = mean("value", best), None
        for _ in range(_START_STEPS):
            if step is None:
                step = -mean("gradient", best) / (mean("hessian", best) or np.inf)
            if abs(step) <= 1e-12 * abs(best):
                break
            if (loss := mean("value", best + step)) < lowest:
                best, lowest, step = best + step, loss, None
            else:
                step /= 2.0
        return np.array([best])

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: DeviceArray, statistics: DeviceArray
    ) -> None:
        for field, (method, sign) in enumerate((("hessian", 1.0), ("gradient", -1.0))):
            own = sign * self._call(kernels, method, rows, raw)
            own = own[None, :] if self.outputs == 1 else own.T
            weights = rows.weights
            statistics[:, :, field] = own if weights is None else own * weights

    def losses(self, kernels: Kernels, rows: Rows, raw: DeviceArray) -> Array:
        return kernels.asarray(self._call(kernels, "value", rows, raw))
