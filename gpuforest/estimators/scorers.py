"""scikit-learn's scorers on a booster at work. They run on the host."""

from typing import Any

import numpy as np

from gpuforest.arrays import to_host
from gpuforest.boosting.data import Part, Sample, taken
from gpuforest.ensembles.sampling import hold_out
from gpuforest.estimators.boosted import Boosted
from gpuforest.estimators.initial import host_rows
from gpuforest.estimators.training import Training


class Scored:
    """A sample's rows of positive weight, or `most` of them, as a scorer takes them."""

    def __init__(
        self,
        estimator: Boosted,
        training: Training,
        sample: Sample,
        part: Part,
        is_weighted: bool,
        most: int | None = None,
    ) -> None:
        kernels, own, n_rows = training.kernels, sample.own_weights, sample.rows.n_rows
        weights = np.ones(n_rows) if own is None else to_host(own)
        indices = sample.indices(kernels)
        indices = np.arange(n_rows) if indices is None else to_host(indices)
        places = np.flatnonzero(weights[indices])
        if most is not None and len(places) > most and sample.rows.groups is None:
            rows = kernels.asarray(indices[places])
            strata = taken(kernels, estimator._strata(training), rows)
            chosen = hold_out(kernels, training.seed, len(places), most, None, strata)
            places = places[to_host(chosen)]
        self._kernels, self._raw = kernels, part.raw
        self._places, indices = kernels.asarray(places), indices[places]
        self._X = host_rows(sample.X, indices)
        rows = sample.rows.take(kernels, kernels.asarray(indices))
        self._y, self._options = estimator._for_scorer(training, rows)
        if is_weighted:
            self._options["sample_weight"] = weights[indices]

    def score(self, snapshot: Boosted, scorer: Any) -> float:
        """Score a copy of the estimator that holds the booster's rounds so far."""
        # The scorer's calls on these very rows need not go through the trees again.
        raw = to_host(taken(self._kernels, self._raw, self._places))
        snapshot._fitted.cache["scored"] = (self._X, raw)
        return float(scorer(snapshot, self._X, self._y, **self._options))
