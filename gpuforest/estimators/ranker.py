"""Boosting that orders the rows of each query."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from gpuforest.arrays import Array, as_float64, to_host
from gpuforest.boosting.data import Rows
from gpuforest.boosting.lambda_rank import LambdaRank
from gpuforest.data import count_rows, read_groups, read_weights
from gpuforest.data.libraries import device_of, on_host
from gpuforest.estimators.newton import HistGradientBoosting
from gpuforest.estimators.parameters import at_least, one_of, parameter, with_parameters
from gpuforest.estimators.training import Given, Training
from gpuforest.explain.shap import Cover
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.choice import choose_kernels
from gpuforest.tree.sums import exact_mean


@with_parameters
class HistGradientBoostingRanker(HistGradientBoosting):
    """LambdaMART: boosts scores that put each query's most relevant rows first.

    ndcg_at: The top ranks that count in `score` and in early stopping.
    gain: What a row of relevance y is worth: 2 ** y - 1 under "exponential", or y
        itself under "linear".
    truncation_level: Training pairs each row with this many of its query's top rows, or
        with `ndcg_at` if that is more.
    scoring: What early stopping watches: NDCG under "loss" or None, or a function of
        (estimator, X, y, qid) that gives a score.
    """

    ndcg_at: int = parameter(10, at_least(1))
    gain: str = parameter("exponential", one_of("exponential", "linear"))
    truncation_level: int = parameter(30, at_least(1))
    scoring: Any = parameter("loss", one_of("loss"), callable, None)

    _is_classifier = False
    # Neither method works without it, so routing need not be asked.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"qid": True}
    __metadata_request__score: ClassVar[dict[str, bool]] = {"qid": True}

    def get_metadata_routing(self) -> Any:
        """Say which metadata each method takes."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):  # From scikit-learn 1.10 on.
            requests.fit.add_auto_request("qid_val")
        return requests

    def _objective(self, training: Training) -> LambdaRank:
        return self._lambda_rank(max(self.truncation_level, self.ndcg_at))

    def _lambda_rank(self, depth: int) -> LambdaRank:
        return LambdaRank(int(self.ndcg_at), int(depth), self.gain == "exponential")

    def _read_extras(
        self, kernels: Kernels, extras: Mapping[str, Any], n_rows: int
    ) -> dict[str, Any]:
        ((name, qid),) = extras.items()
        if qid is None:
            raise ValueError(
                f"{type(self).__name__} needs {name}, which names each row's query. In "
                "a search or cross-validation, pass it with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        with device_of(qid):
            return {"groups": kernels.asarray(read_groups(qid, n_rows, name)[0])}

    def _for_scorer(self, training: Training, rows: Rows) -> tuple[Any, dict[str, Any]]:
        return to_host(rows.targets)[:, 0], {"qid": to_host(rows.groups)}

    def _shap_cover(self) -> Cover:
        return "counts"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Boost on relevance y. `qid` names each row's query; rows come in any order.

        The rows of a query share one weight, except that 0 leaves a row out. Early
        stopping watches X_val, or else holds out whole queries. `train_score_` and
        `validation_score_` then hold NDCG before the first round and after each.
        Each of `eval_set` is a dict with X, y and qid.
        """
        validation = Given(X_val, y_val, sample_weight_val, {"qid_val": qid_val})
        return self._fit(Given(X, y, sample_weight, {"qid": qid}), validation, eval_set)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None
    ) -> float:
        """Give the queries' mean NDCG at `ndcg_at`, with tied scores in any order."""
        return next(self._ndcg([self.predict(X)], X, y, sample_weight, qid))

    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None
    ) -> Iterator[float]:
        """Yield `score`'s answer after each round."""
        return self._ndcg(self.staged_predict(X), X, y, sample_weight, qid)

    def _ndcg(
        self, stages: Iterable[Array], X: Any, y: Any, sample_weight: Any, qid: Any
    ) -> Iterator[float]:
        """Yield NDCG for each array of scores, from the host."""
        kernels = choose_kernels("cpu", self.kernels, self.n_jobs, np.empty(0))
        n_rows, objective = count_rows(X), self._lambda_rank(self.ndcg_at)
        weights = read_weights(on_host(sample_weight), n_rows)
        active = None if weights is None else weights > 0.0
        grades = self._read_y(on_host(y), n_rows, active, None)[1]
        rows = self._rows(kernels, grades, weights, {"qid": qid})
        rows = objective.prepare(kernels, rows)
        for scores in stages:
            raw = kernels.asarray(as_float64(on_host(scores))[:, None])
            mean = -exact_mean(kernels, objective.losses(kernels, rows, raw), weights)
            yield min(mean, 1.0)  # Rounding may take a perfect order just past it.
