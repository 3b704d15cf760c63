"""Early stopping by a scikit-learn scorer, which runs on the host."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.ensembles.sampling import hold_out
from gpuforest.estimators.boosted import Boosted, Parts, Run
from gpuforest.estimators.initial import host_rows

_MOST_TRAINING_ROWS = 10_000


class _Sample(NamedTuple):
    rows: Array  # Of the booster, on its device.
    X: Any
    y: Array
    options: dict[str, Array]


class Judge:
    """Scores the fit so far on some training rows, and on any validation rows."""

    def __init__(
        self,
        estimator: Boosted,
        scorer: Any,
        run: Run,
        parts: Parts,
        inputs: tuple[Any, Any],
        is_weighted: bool,
    ) -> None:
        """`inputs` are the user's X and X_val."""
        self._estimator, self._scorer, self._run = estimator, scorer, run
        training, kernels = run.training, run.training.kernels
        targets, n_rows = to_host(training.targets[:, 0]), training.table.n_rows
        if parts.extra is not None:
            targets = np.concatenate([targets, to_host(parts.extra.targets[:, 0])])
        y = targets if training.classes is None else training.classes[0][targets]

        def sample(weights: Array, rows: Array, X: Any, first: int) -> _Sample:
            options = {"sample_weight": weights[rows]} if is_weighted else {}
            own = host_rows(X, rows - first)
            return _Sample(kernels.asarray(rows), own, y[rows], options)

        weights = np.ones(n_rows) if parts.training is None else to_host(parts.training)
        rows = np.flatnonzero(weights)
        if len(rows) > _MOST_TRAINING_ROWS:
            labels = kernels.asarray(targets[rows]) if training.classes else None
            size = (len(rows), _MOST_TRAINING_ROWS)
            rows = rows[to_host(hold_out(kernels, training.seed, *size, None, labels))]
        self._samples = [sample(weights, rows, inputs[0], 0)]
        if parts.validation is not None:
            weights = to_host(parts.validation)
            source = (inputs[0], 0) if parts.extra is None else (inputs[1], n_rows)
            self._samples.append(sample(weights, np.flatnonzero(weights), *source))

    def scores(self, rounds: int) -> list[float]:
        """Score the booster, which must have run just this many rounds."""
        xp, fitted = self._run.training.kernels.xp, self._run.fitted(rounds)
        snapshot, scores = self._estimator._snapshot(fitted), []
        for rows, X, y, options in self._samples:
            # The scorer's calls on these very rows need not go through the trees again.
            raw = to_host(xp.take(self._run.booster.raw, rows, axis=0))
            fitted.cache["scored"] = (X, raw)
            scores.append(float(self._scorer(snapshot, X, y, **options)))
        return scores
