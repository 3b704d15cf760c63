"""Pictures of fitted models. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from gpuforest.plot.curves import error_curve
from gpuforest.plot.features import importances, shap_values
from gpuforest.plot.outcomes import intervals, predictions
from gpuforest.plot.trees import tree

__all__ = [
    "error_curve",
    "importances",
    "intervals",
    "predictions",
    "shap_values",
    "tree",
]
