"""A fit's input, checked and on its device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuforest import data
from gpuforest.arrays import Array, namespace_of
from gpuforest.data.counting import count_codes
from gpuforest.data.fine import Resolution
from gpuforest.data.levels import as_level
from gpuforest.data.limits import MAX_TARGET, check_scale
from gpuforest.data.source import describe
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model
from gpuforest.tree.rules import Rules


class Given(NamedTuple):
    """One set of rows, as the user passed it."""

    X: Any
    y: Any
    sample_weight: Any = None
    extras: Mapping[str, Any] = {}  # More arguments with a value for each row.


@dataclass(frozen=True, eq=False)
class Training:
    kernels: Kernels
    schema: data.Schema
    table: data.Table
    classes: list[Array] | None
    targets: Array  # (rows, outputs): float64, or int32 positions in the classes
    weights: Array | None  # (rows,)
    n_active: int  # Rows of positive weight.
    seed: int
    previous: Fitted | None  # The fit that a warm start continues.

    @property
    def class_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes or ()))

    @property
    def active(self) -> Array | None:
        """Give the mask of the rows of positive weight, unless all are."""
        if self.weights is None or self.n_active == self.table.n_rows:
            return None
        return self.weights > 0.0

    def class_weights(self, choice: Any, by_weight: bool = False) -> Array | None:
        """Give each row's class weight. "balanced" evens out rows, or their weights."""
        if choice is None or self.classes is None:
            return None
        xp, basis = self.kernels.xp, self.weights
        if basis is not None and not by_weight:
            basis = xp.sign(basis)
        factors = data.expand_class_weight(choice, self.classes, self.targets, basis)
        if not xp.any(product(factors, self.weights) > 0.0):
            raise ValueError("class_weight and sample_weight leave no row any weight.")
        return self.kernels.asarray(factors)

    def directions(self, choice: Any) -> tuple[int, ...] | None:
        """Read the parameter `monotonic_cst`."""
        schema = self.schema
        if choice is None:
            return None
        if isinstance(choice, Mapping):
            if schema.names is None:
                raise ValueError("monotonic_cst is a dict, but X has no column names.")
            if unknown := [name for name in choice if name not in schema.names]:
                raise ValueError(f"monotonic_cst names no column of X: {unknown}.")
            choice = [choice.get(name, 0) for name in schema.names]
        directions = np.asarray(choice)
        if directions.shape != (schema.n_features,):
            raise ValueError(
                f"monotonic_cst has shape {directions.shape} but the input data X has "
                f"{schema.n_features} features."
            )
        if wrong := [item for item in directions.tolist() if item not in (-1, 0, 1)]:
            raise ValueError(f"monotonic_cst must hold -1, 0 or 1; got {wrong[0]!r}.")
        if self.targets.shape[1] > 1 or max(self.class_counts, default=0) > 2:
            raise ValueError(
                "Monotonic constraints are not supported with multiple outputs or "
                "multiclass classification."
            )
        for index in np.flatnonzero(directions * schema.level_counts).tolist():
            raise ValueError(
                "Categorical features cannot have monotonic constraints, but "
                f"{describe(schema.names, index)} has one."
            )
        return tuple(map(int, directions))

    def resolution(self, max_bins: Any, rules: Rules) -> Resolution:
        most = None if max_bins == "auto" else int(max_bins)
        trees = (rules.min_samples_leaf, rules.tries_every_cut)
        return Resolution(most, self.targets, self.class_counts, *trees)

    def fitted(self, model: Model, **others: Any) -> Fitted:
        """Give the state for newly grown trees, after those of a warm start."""
        if self.previous is not None:
            model = self.previous.model.extended(model)
        name = self.kernels.name
        return Fitted(self.schema, model, self.classes, self.seed, name, **others)


def product(first: Array | None, second: Array | None) -> Array:
    """Multiply weights, where None stands for ones."""
    if first is None or second is None:
        return second if first is None else first
    return first * second


def read_y(
    y: Any,
    n_rows: int,
    owner: str,
    is_classifier: bool,
    multi_output: bool,
    active: Array | None,
    earlier: list[Array] | None = None,
) -> tuple[list[Array] | None, Array]:
    """Give classes and targets, in which rows outside the mask leave no trace.

    Labels are looked up in the `earlier` classes, if there are any.
    """
    classes = None
    if is_classifier:
        classes, targets = data.read_labels(y, n_rows, owner, multi_output)
    else:
        targets = data.read_targets(y, n_rows, owner, multi_output)
    xp = namespace_of(targets)
    if active is not None:
        mask = data.move_like(active, targets)
        first = int(xp.argmax(xp.astype(mask, xp.uint8)))
        targets = xp.where(mask[:, None], targets, targets[first, :])
    if classes is None:
        size = max(float(xp.max(targets)), -float(xp.min(targets)))
        check_scale(size, MAX_TARGET, "The largest magnitude in y")
    if classes is None or (active is None and earlier is None):
        return classes, targets
    if earlier is not None and len(earlier) != len(classes):
        raise ValueError(f"y has {len(classes)} outputs, and had {len(earlier)}.")
    kept, columns = [], []
    for output, own in enumerate(classes):
        is_used = count_codes(targets[:, output], len(own)) > 0
        kept.append(own[is_used] if earlier is None else earlier[output])
        positions = np.zeros(len(own), np.int32)
        positions[is_used] = _positions(own[is_used], kept[-1])
        columns.append(xp.take(data.move_like(positions, targets), targets[:, output]))
    return kept, xp.stack(columns, axis=1)


def _positions(labels: Array, classes: Array) -> list[int]:
    known = {as_level(label): position for position, label in enumerate(classes)}
    if unknown := [label for label in map(as_level, labels) if label not in known]:
        raise ValueError(
            f"The labels {unknown} are not among the model's classes, {list(known)}. "
            "Only a fit without warm_start takes on new classes, from its own y."
        )
    return [known[as_level(label)] for label in labels]
