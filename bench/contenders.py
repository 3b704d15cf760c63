"""Each library behind one interface, fitting the same model as nearly as it can."""

import importlib
import inspect
import math
import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from sklearn.metrics import mean_pinball_loss

from bench.cases import OURS, Model, Options
from bench.data import Split
from gpuforest.arrays import Array, to_host

BINS = 255  # The most that scikit-learn allows; one more is for missing values.
LEAST_CURVATURE = 1e-3  # In a leaf: fixed in scikit-learn, the default in LightGBM.


class Contender:
    """Any library with scikit-learn's classes."""

    module = "sklearn.ensemble"

    def __init__(self, model: Model, classes: int, options: Options) -> None:
        self.model, self.classes, self.options = model, classes, options
        self.parameters = {"random_state": 0} | model.parameters
        self.fitted: Any = None

    def estimator(self, **more: Any) -> Any:
        name = self.model.family + ("Classifier" if self.classes else "Regressor")
        is_tree = self.model.family == "DecisionTree"
        module = self.module.replace("ensemble", "tree") if is_tree else self.module
        kind = getattr(importlib.import_module(module), name)
        if "n_jobs" in inspect.signature(kind).parameters:
            more["n_jobs"] = self.options.threads
        return kind(**self.parameters | more)

    def fit(self, X: Any, y: Array) -> None:
        self.fitted = self.estimator().fit(X, y)

    def predict(self, X: Any) -> Array:
        """Give values or probabilities; for two classes, maybe just the second's."""
        return (self.fitted.predict_proba if self.classes else self.fitted.predict)(X)

    def leaves(self) -> int | None:
        """Count the leaves of all trees."""
        if self.model.is_booster:
            trees = np.ravel(self.fitted._predictors)
            return sum(int(tree.get_n_leaf_nodes()) for tree in trees)
        trees = np.ravel(getattr(self.fitted, "estimators_", self.fitted))
        return sum(int(tree.get_n_leaves()) for tree in trees)

    def error(self, split: Split) -> float:
        """Give the test rows' misclassified share, RMSE, or pinball loss."""
        predicted, y = to_host(self.predict(split.X_test)), to_host(split.y_test)
        if self.parameters.get("loss") == "quantile":
            return float(mean_pinball_loss(y, predicted, alpha=self.fitted.alpha))
        if not self.classes:
            return math.sqrt(np.mean(np.square(predicted.ravel() - y, dtype=float)))
        labels = predicted > 0.5 if predicted.ndim == 1 else predicted.argmax(axis=1)
        return float(np.mean(labels != y))


class Shap(Contender):
    """The shap package, explaining scikit-learn's model."""

    def fit(self, X: Any, y: Array) -> None:
        import shap

        super().fit(X, y)
        self.explainer = shap.TreeExplainer(self.fitted)

    def shap_values(self, X: Any) -> Array:
        return self.explainer.shap_values(X, check_additivity=False)


class Ours(Contender):
    module = "gpuforest"
    kernels = "native"
    device: str | None = None  # None follows the data.

    def estimator(self, **more: Any) -> Any:
        device = self.device or ("cpu" if self.options.device == "cpu" else "cuda")
        return super().estimator(device=device, kernels=self.kernels, **more)

    @property
    def trees(self) -> Any:
        return self.fitted._fitted.model.trees

    def leaves(self) -> int:
        return (len(self.trees.links) + self.trees.n_trees) // 2

    def shap_values(self, X: Any) -> Array:
        return self.fitted.shap_values(X)


class OursPortable(Ours):
    kernels = "array_api"


class OursOnCpu(Ours):
    device = "cpu"


class OursOnGpu(Ours):
    device = "cuda"


class OursWithoutGraphs(Ours):
    def fit(self, X: Any, y: Array) -> None:
        from gpuforest.kernels.cuda.runtime import Runtime

        with mock.patch.object(Runtime, "uses_graphs", False):
            super().fit(X, y)


class OneDal(Contender):
    module = "sklearnex.ensemble"

    def fit(self, X: Any, y: Array) -> None:
        self.fitted = self.estimator(max_bins=BINS).fit(X, y)
        if not hasattr(self.fitted, "_onedal_estimator"):
            raise RuntimeError("oneDAL handed this fit over to scikit-learn.")


class Cuml(Contender):
    module = "cuml.ensemble"

    def fit(self, X: Any, y: Array) -> None:
        # Its default depth is limited, and not every version takes None.
        depth = self.parameters.get("max_depth") or 100
        self.fitted = self.estimator(n_bins=BINS, max_depth=depth).fit(X, y)

    def leaves(self) -> None:
        """cuML tells only by exporting the whole forest, which takes too long."""


class _Booster(Contender):
    """A library with a boosting interface of its own."""

    def settings(self) -> dict[str, Any]:
        """Give every parameter of scikit-learn's booster, defaults included."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor().get_params() | self.parameters

    def hold_out(self, X: Any, y: Array) -> list[tuple[Any, Array]]:
        """Give the training rows, then any for early stopping. Rows are shuffled."""
        settings = self.settings()
        stops = settings["early_stopping"]
        if not (len(y) > 10_000 if stops == "auto" else stops):
            return [(X, y)]
        cut = len(y) - math.ceil(len(y) * settings["validation_fraction"])
        return [(X[:cut], y[:cut]), (X[cut:], y[cut:])]


class XGBoost(_Booster):
    def native_parameters(self) -> dict[str, Any]:
        settings = self.settings()
        # It doubles the multiclass curvature; undo that, to take the same steps.
        factor = 2 if self.classes > 2 else 1
        # It cannot count a leaf's rows, so ask for their typical curvature.
        rows = settings["min_samples_leaf"]
        curvature = rows * (0.05 if self.classes else 1) if rows > 1 else 0
        return {
            "learning_rate": factor * settings["learning_rate"],
            "reg_lambda": factor * settings["l2_regularization"],
            "min_child_weight": factor * max(curvature, LEAST_CURVATURE),
            "max_depth": settings["max_depth"] or 0,
            "max_leaves": settings["max_leaf_nodes"] or 0,
            "grow_policy": "lossguide" if settings["max_leaf_nodes"] else "depthwise",
        }

    def fit(self, X: Any, y: Array) -> None:
        self.train(self.hold_out(X, y) if self.model.is_booster else [(X, y)])

    def train(
        self,
        parts: list[tuple[Any, Array]],
        overrides: dict[str, Any] | None = None,
        **columns: Array,
    ) -> None:
        """Fit the first part, whose other `columns` are such as `base_margin`."""
        import xgboost

        objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(self.classes)
        parameters = self.native_parameters() | {
            "objective": objective or "multi:softprob",
            "num_class": 0 if objective else self.classes,
            "tree_method": "hist",
            "max_bin": BINS,
            "device": self.options.device,
            "nthread": self.options.threads,
        }
        binning = {
            "max_bin": BINS,
            "nthread": self.options.threads,
            "enable_categorical": True,
        }
        rows, *held = parts
        training = xgboost.QuantileDMatrix(*rows, **binning, **columns)
        checks = [
            xgboost.QuantileDMatrix(*part, ref=training, **binning) for part in held
        ]
        self.fitted = xgboost.train(
            parameters | (overrides or {}),
            training,
            self.model.size if self.model.is_booster else 1,
            evals=[(check, "held_out") for check in checks],
            early_stopping_rounds=self.settings()["n_iter_no_change"] if held else None,
            verbose_eval=False,
        )

    def predict(self, X: Any) -> Array:
        return self.fitted.inplace_predict(X)

    def leaves(self) -> int:
        sizes = re.findall(rb'"num_nodes":"(\d+)"', self.fitted.save_raw("json"))
        return sum((int(nodes) + 1) // 2 for nodes in sizes)

    def shap_values(self, X: Any) -> Array:
        import xgboost

        rows = xgboost.DMatrix(X, nthread=self.options.threads)
        return self.fitted.predict(rows, pred_contribs=True)


class XGBoostForest(XGBoost):
    """Its random-forest mode: no bootstrap, and a forest for each class."""

    def fit(self, X: Any, y: Array) -> None:
        self.column_share = X.shape[1] ** -0.5  # As max_features="sqrt".
        super().fit(X, y)

    def native_parameters(self) -> dict[str, Any]:
        return {
            "num_parallel_tree": self.model.size,
            "max_depth": self.parameters["max_depth"],
            "subsample": 0.632,
            "colsample_bynode": self.column_share,
            "learning_rate": 1.0,
            "reg_lambda": 1e-5,
            "min_child_weight": LEAST_CURVATURE,
        }


class LightGBM(_Booster):
    is_quantised = False

    def native_parameters(self) -> dict[str, Any]:
        settings = self.settings()
        # As in XGBoost, undo a factor on the multiclass curvature.
        factor = self.classes / (self.classes - 1) if self.classes > 2 else 1
        return {
            "objective": {0: "l2", 2: "binary"}.get(self.classes, "multiclass"),
            "num_class": self.classes if self.classes > 2 else 1,
            "learning_rate": factor * settings["learning_rate"],
            "lambda_l2": factor * settings["l2_regularization"],
            "min_sum_hessian_in_leaf": factor * LEAST_CURVATURE,
            "min_data_in_leaf": settings["min_samples_leaf"],
            "max_depth": settings["max_depth"] or -1,
            "num_leaves": settings["max_leaf_nodes"] or 2 ** settings["max_depth"],
            "max_bin": BINS,
            "use_quantized_grad": self.is_quantised,
            "num_threads": self.options.threads,
            "seed": settings["random_state"],
            "verbose": -1,
        }

    def fit(self, X: Any, y: Array) -> None:
        self.train(self.hold_out(X, y))

    def train(
        self,
        parts: list[tuple[Any, Array]],
        overrides: dict[str, Any] | None = None,
        **columns: Array,
    ) -> None:
        """Fit the first part, whose other `columns` are such as `init_score`."""
        import lightgbm

        parameters = self.native_parameters() | (overrides or {})
        training = lightgbm.Dataset(*parts[0], **columns)
        checks = [lightgbm.Dataset(*part) for part in parts[1:]]
        if checks:
            parameters["early_stopping_round"] = self.settings()["n_iter_no_change"]
        self.fitted = lightgbm.train(parameters, training, self.model.size, checks)

    def predict(self, X: Any) -> Array:
        return self.fitted.predict(X, num_threads=self.options.threads)

    def leaves(self) -> int:
        return sum(tree["num_leaves"] for tree in self.fitted.dump_model()["tree_info"])


class QuantisedLightGBM(LightGBM):
    is_quantised = True


class ConvertedBooster(XGBoost):
    """XGBoost's trees, converted for oneDAL to predict with."""

    def fit(self, X: Any, y: Array) -> None:
        import daal4py
        import daal4py.mb

        super().fit(X, y)
        daal4py.daalinit(self.options.threads)
        self.converted = daal4py.mb.convert_model(self.fitted)

    def predict(self, X: Any) -> Array:
        model = self.converted
        return (model.predict_proba if self.classes else model.predict)(X)


class QuantileForest(Contender):
    module = "quantile_forest"

    def estimator(self, **more: Any) -> Any:
        kind = importlib.import_module(self.module).RandomForestQuantileRegressor
        return kind(**self.parameters, n_jobs=self.options.threads)


# For each name: its class, and the modules that it needs.
CONTENDERS: dict[str, tuple[Callable[..., Contender], tuple[str, ...]]] = {
    OURS: (Ours, ()),
    "gpuforest-array_api": (OursPortable, ()),
    "gpuforest-cpu": (OursOnCpu, ()),
    "gpuforest-cuda": (OursOnGpu, ("cupy",)),
    "gpuforest-no-graphs": (OursWithoutGraphs, ("cupy",)),
    "sklearn": (Contender, ()),
    "onedal": (OneDal, ("sklearnex",)),
    "onedal-converted": (ConvertedBooster, ("daal4py", "xgboost")),
    "xgboost": (XGBoost, ("xgboost",)),
    "xgboost-forest-mode": (XGBoostForest, ("xgboost",)),
    "lightgbm": (LightGBM, ("lightgbm",)),
    "lightgbm-quantised": (QuantisedLightGBM, ("lightgbm",)),
    "cuml": (Cuml, ("cuml",)),
    "shap": (Shap, ("shap",)),
    "quantile-forest": (QuantileForest, ("quantile_forest",)),
}


def create(name: str, model: Model, classes: int, options: Options) -> Contender:
    kind = model.contenders.get(name, CONTENDERS[name][0])
    return kind(model, classes, options)
