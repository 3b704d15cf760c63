"""Everything that a fit leaves behind."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.links import Link
from gpuforest.data import Schema
from gpuforest.ensembles.sampling import Bags, FeatureBags
from gpuforest.tree.model import Model

Derived = TypeVar("Derived")


class Additive(NamedTuple):
    """A raw prediction is this model's total over the divisor."""

    model: Model
    divisor: float = 1.0

    @property
    def factor(self) -> float:
        return 1.0 / self.divisor


@dataclass(frozen=True, eq=False)
class Fitted:
    """An estimator's whole fitted state, on the host. Predictions read nothing else."""

    schema: Schema
    model: Model
    classes: list[Array] | None  # For each output; None in a regressor.
    seed: int
    device: str  # Where the fit ran.
    link: Link = "identity"
    votes: bool = False  # Each tree counts for its likeliest class alone.
    # None if every tree saw every row, or if a warm start drew other samples.
    bags: Bags | None = None
    has_mixed_bags: bool = False
    feature_bags: FeatureBags | None = None
    # Arrays, numbers and None, which the estimator shows as attributes by these names.
    attributes: dict[str, Any] = field(default_factory=dict)
    init: Any = None  # A user's estimator, from whose predictions boosting began.
    # Whatever is derived from the above. It is never saved.
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def kept(self, name: str, make: Callable[[], Derived]) -> Derived:
        """Give what is derived from the state, making it only once."""
        if name not in self.cache:
            self.cache[name] = make()
        return cast(Derived, self.cache[name])

    @property
    def class_counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.classes or ()))

    @property
    def n_outputs(self) -> int:
        return len(self.classes or self.model.baseline)

    def shown(self) -> dict[str, Any]:
        """Give the estimator's stored attributes."""
        shown: dict[str, Any] = {
            "n_features_in_": self.schema.n_features,
            "n_outputs_": self.n_outputs,
            "device_": self.device,
        }
        if self.schema.names is not None:
            shown["feature_names_in_"] = np.array(self.schema.names, dtype=object)
        if self.classes is not None:
            counts, is_single = list(self.class_counts), len(self.classes) == 1
            shown["classes_"] = self.classes[0] if is_single else self.classes
            if self.link == "logits":
                # scikit-learn's tools want the labels' numbers, but take [0, 1] for the
                # classes of one binary target unless it is an indicator matrix.
                is_pair = len(counts) == 2
                shown["classes_"] = (
                    np.tile([0, 1], (2, 1)) if is_pair else np.arange(len(counts))
                )
            shown["n_classes_"] = counts[0] if is_single else counts
        return shown | self.attributes
