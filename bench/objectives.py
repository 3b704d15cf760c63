"""Tables and contenders for offsets, several quantiles, and several outputs."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from bench.cases import OURS, Case, Entries, Options
from bench.contenders import LightGBM, Ours, XGBoost
from bench.data import Generated, Real, Split, with_categories
from bench.timing import load
from gpuforest.arrays import Array


class Claims(Real):
    """Insurance policies. `y` holds each one's claims, and its log exposure."""

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        frame = self.frame(folder).sample(frac=1, random_state=0).head(self.rows)
        y = np.column_stack([frame.pop(self.target), np.log(frame.pop("Exposure"))])
        X = with_categories(frame.drop(columns=list(self.dropped)), math.inf)
        cut = math.ceil(0.75 * len(frame))
        return Split(X[:cut], y[:cut], X[cut:], y[cut:], 0)


@dataclass(frozen=True)
class Bibtex(Real):
    """1,836 words, in a sparse matrix, and 159 labels, in its usual split."""

    source: str = "bibtex"
    target: str = "Y"

    def path(self, folder: Path | None, part: str = "X") -> Path:
        return Path(folder or "", f"{self.source}_{part}.npz")

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        X, y = (scipy.sparse.load_npz(self.path(folder, part)) for part in "XY")
        X, y, cut = X.tocsr().astype(np.float32), y.toarray(), 4_880
        rows = min(self.rows, cut)
        return Split(X[:rows], y[:rows], X[cut:], y[cut:], 2)


@dataclass(frozen=True)
class SeveralTargets(Generated):
    """Different functions of the same columns, each with its own noise."""

    classes: int = 8  # Here, the targets.

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.features:,}, {self.classes} targets"

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        random, cut = np.random.default_rng(1), self.rows
        X = random.standard_normal((cut + self.test_rows, self.features), np.float32)
        y = random.normal(self._signal(np, X), 0.5)
        return Split(X[:cut], y[:cut], X[cut:], y[cut:], 0)


class _Deviance:
    def error(self, split: Split) -> float:
        claims, offsets = split.y_test.T
        return mean_poisson_deviance(claims, self.rates(split.X_test) * np.exp(offsets))

    def rates(self, X: Any) -> Array:
        return self.predict(X)


class OursWithOffsets(_Deviance, Ours):
    def fit(self, X: Any, y: Array) -> None:
        self.fitted = self.estimator().fit(X, y[:, 0], offset=y[:, 1])

    def rates(self, X: Any) -> Array:
        return self.fitted.predict(X, offset=0)


class _PeerWithOffsets(_Deviance):
    """Given offsets, neither library fits a constant, so they get it in the offsets."""

    def fit(self, X: Any, y: Array) -> None:
        claims, offsets = y.T
        self.rate = claims.sum() / np.exp(offsets).sum()
        starts = {self.column: offsets + math.log(self.rate)}
        self.train(
            [(X, np.ascontiguousarray(claims))], {"objective": self.objective}, **starts
        )


class XGBoostWithOffsets(_PeerWithOffsets, XGBoost):
    column, objective = "base_margin", "count:poisson"

    def rates(self, X: Any) -> Array:
        starts = np.full(len(X), math.log(self.rate))
        return self.fitted.inplace_predict(X, base_margin=starts)


class LightGBMWithOffsets(_PeerWithOffsets, LightGBM):
    column, objective = "init_score", "poisson"

    def rates(self, X: Any) -> Array:
        return self.rate * self.predict(X)


def difference_from_rates(case: Case, names: list[str], options: Options) -> Entries:
    """Compare a fit with offsets to one of rates, weighted by their exposures."""
    split, ours = load(case.data, options), OursWithOffsets(case.model, 0, options)
    ours.fit(split.X, split.y)
    claims, exposures = split.y[:, 0], np.exp(split.y[:, 1])
    weighted = ours.estimator().fit(split.X, claims / exposures, exposures)
    ratios = ours.rates(split.X_test) / weighted.predict(split.X_test)
    return {OURS: {"value": float(np.abs(ratios - 1.0).max())}}


class _Pinball:
    def error(self, split: Split) -> float:
        columns = self.predict(split.X_test).T
        pairs = zip(columns, self.parameters["quantile"], strict=True)
        losses = [mean_pinball_loss(split.y_test, own, alpha=q) for own, q in pairs]
        return float(np.mean(losses))


class OursForQuantiles(_Pinball, Ours):
    pass


class XGBoostForQuantiles(_Pinball, XGBoost):
    def fit(self, X: Any, y: Array) -> None:
        shares = np.array(self.parameters["quantile"])
        overrides = {"objective": "reg:quantileerror", "quantile_alpha": shares}
        self.train([(X, y)], overrides)


class _SeparateLightGBMs(LightGBM):
    """A model for each output, on bins that are found just once."""

    def fit(self, X: Any, y: Array) -> None:
        import lightgbm

        shared = self.native_parameters()
        rows = lightgbm.Dataset(X, np.zeros(len(y)), params=shared).construct()
        self.models = [
            lightgbm.train(shared | own, rows.set_label(labels), self.model.size)
            for own, labels in self.outputs(y)
        ]

    def predict(self, X: Any) -> Array:
        threads = self.options.threads
        return np.column_stack([m.predict(X, num_threads=threads) for m in self.models])

    def leaves(self) -> int:
        trees = (tree for m in self.models for tree in m.dump_model()["tree_info"])
        return sum(tree["num_leaves"] for tree in trees)


class LightGBMForQuantiles(_Pinball, _SeparateLightGBMs):
    def outputs(self, y: Array) -> list[tuple[dict[str, Any], Array]]:
        shares = self.parameters["quantile"]
        return [({"objective": "quantile", "alpha": share}, y) for share in shares]


class _MeanOverOutputs:
    def error(self, split: Split) -> float:
        """Give the labels' log loss, or the targets' RMSE."""
        predicted, y = self.predict(split.X_test).astype(float), split.y_test
        if not self.classes:
            return math.sqrt(np.mean(np.square(predicted - y)))
        chances = np.where(y > 0, predicted, 1.0 - predicted)
        return float(-np.log(np.maximum(chances, 1e-15)).mean())


class OursForOutputs(_MeanOverOutputs, Ours):
    pass


class OursWithMoreRounds(OursForOutputs):
    """For a few targets, our vector leaves need more rounds to reach a peer's error."""

    def estimator(self, **more: Any) -> Any:
        return super().estimator(max_iter=self.model.size * 3 // 2, **more)


class XGBoostForOutputs(_MeanOverOutputs, XGBoost):
    def fit(self, X: Any, y: Array) -> None:
        self.train([(X, y)], {"multi_strategy": "multi_output_tree"})


class LightGBMForOutputs(_MeanOverOutputs, _SeparateLightGBMs):
    def outputs(self, y: Array) -> list[tuple[dict[str, Any], Array]]:
        return [({}, column) for column in np.ascontiguousarray(y.T)]


def _named(*kinds: type) -> dict[str, type]:
    return dict(zip((OURS, "xgboost", "lightgbm"), kinds, strict=True))


WITH_OFFSETS = _named(OursWithOffsets, XGBoostWithOffsets, LightGBMWithOffsets)
FOR_QUANTILES = _named(OursForQuantiles, XGBoostForQuantiles, LightGBMForQuantiles)
FOR_OUTPUTS = _named(OursForOutputs, XGBoostForOutputs, LightGBMForOutputs)
