"""Trees, forests and boosting with one model on CPU and GPU."""

# scikit-learn needs these two, which cannot be imported once the main thread has ended.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuforest import plot as plot
    from gpuforest.boosting.custom import CustomLoss as CustomLoss
    from gpuforest.estimators import *  # noqa: F403
    from gpuforest.io.errors import ModelFileError as ModelFileError
    from gpuforest.io.files import load as load
    from gpuforest.io.files import save as save
    from gpuforest.io.text import export_text as export_text
    from gpuforest.io.treelite import to_treelite as to_treelite
    from gpuforest.io.treelite import treelite_input as treelite_input

# Names are imported on first use, since scikit-learn is slow to import.
_MODULES = {
    "CustomLoss": "gpuforest.boosting.custom",
    "HistGradientBoostingRanker": "gpuforest.estimators",
    "HistGradientBoostingSurvival": "gpuforest.estimators",
    "ModelFileError": "gpuforest.io.errors",
    "export_text": "gpuforest.io.text",
    "load": "gpuforest.io.files",
    "save": "gpuforest.io.files",
    "to_treelite": "gpuforest.io.treelite",
    "treelite_input": "gpuforest.io.treelite",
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
    if name == "plot":  # Not in `__all__`, since it needs an extra.
        return importlib.import_module("gpuforest.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
