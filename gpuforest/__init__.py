"""Trees, forests and boosting with one model on CPU and GPU."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuforest.ensembles.custom_loss import CustomLoss as CustomLoss
    from gpuforest.estimators import *  # noqa: F403

# Names are imported on first use, since scikit-learn is slow to import.
_MODULES = {
    "CustomLoss": "gpuforest.ensembles.custom_loss",
    **{
        family + task: "gpuforest.estimators"
        for family in (
            "AdaBoost",
            "Bagging",
            "DecisionTree",
            "ExtraTrees",
            "GradientBoosting",
            "HistGradientBoosting",
            "RandomForest",
        )
        for task in ("Classifier", "Regressor")
    },
}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
