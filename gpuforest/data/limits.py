"""The range of the inputs that are accepted."""

from gpuforest.arrays import Array, namespace_of, to_host

MAX_ROWS = 2**31 - 1
MAX_FEATURES = 1_000_000
MAX_CLASSES = 10_000
MAX_LEVELS = 1_000_000
# A weight times a squared target, summed over all rows, must stay within float64.
MAX_TARGET = 1e100
MAX_WEIGHT = 1e60


def check_limit(count: int, limit: int, subject: str, unit: str) -> None:
    """Refuse a `subject` that has more of `unit` than `limit`."""
    if count > limit:
        raise ValueError(f"{subject} has {count:,} {unit}; the limit is {limit:,}.")


def check_scale(size: float, limit: float, subject: str) -> None:
    """Refuse a `subject` that is above `limit`, or not zero and below its inverse."""
    if size and not 1.0 / limit <= size <= limit:
        raise ValueError(
            f"{subject} is {size:.3g}; it must be from {1.0 / limit:.0e} to "
            f"{limit:.0e}. Rescale it."
        )


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse an X that is not a table, or is empty or too large.

    scikit-learn's estimator checks look for some of these phrases.
    """
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} as X. "
            "Reshape your data to (rows, features): X.reshape(-1, 1) for one "
            "feature, X.reshape(1, -1) for one row."
        )
    if 0 in shape:
        unit = "sample" if shape[0] == 0 else "feature"
        raise ValueError(
            f"X has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
        )
    check_limit(shape[0], MAX_ROWS, "X", "rows")
    check_limit(shape[1], MAX_FEATURES, "X", "features")


def check_counts(targets: Array, subject: str, allows_zero: bool = True) -> None:
    """Refuse targets that a logarithmic link cannot fit."""
    xp = namespace_of(targets)
    lowest = float(xp.min(targets))
    if not allows_zero and lowest <= 0.0:
        raise ValueError(f"{subject} requires strictly positive y; it holds {lowest}.")
    if lowest < 0.0 or not to_host(xp.max(targets, axis=0)).all():
        found = f"it holds {lowest}" if lowest < 0.0 else "it is all zeros"
        raise ValueError(f"{subject} requires non-negative y and sum(y) > 0; {found}.")
