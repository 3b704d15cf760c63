"""One state of a user's estimator, for code that reads it more than once."""

from typing import Any

from gpuforest.estimators.fitted import Fitted, fitted_state


def pinned(model: Any) -> tuple[Any, Fitted]:
    """Give a twin that a refit in another thread leaves alone, and its state."""
    fitted_state(model)  # Refuses what is not a fitted estimator of ours.
    twin = model._pinned()
    return twin, fitted_state(twin)
