"""Ranking by user on MovieLens, and survival in two cohorts.

A target has two columns: relevance and query, or event and time. The error is the
reciprocal of NDCG or concordance, which is within 1% of a peer's just when they are.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import ndcg_score

import gpuforest
from bench.cases import OURS, Case, Goal
from bench.contenders import Contender, LightGBM, Ours, XGBoost
from bench.data import Real, Split, with_categories
from bench.suites.models import booster
from bench.timing import time_fit
from gpuforest.arrays import Array
from gpuforest.estimators.concordance import concordance

PAIR_DEPTH = 30  # Our default and LightGBM's. XGBoost's is 32.
NDCG_AT = 10


class Ratings(Real):
    def load(
        self, device: str = "cpu", folder: Path | None = None, seed: int = 0
    ) -> Split:
        """Test on a quarter of the users. The peers need each user's rows together."""
        frame = self.frame(folder).head(self.rows).sample(frac=1, random_state=seed)
        frame = frame.sort_values("userId", kind="stable")
        genres = frame["genres"].str.get_dummies()
        X = np.c_[frame[["movieId", "year", "timestamp"]], genres]
        y = np.c_[np.ceil(frame[self.target]) - 1, frame["userId"]]
        users = np.random.default_rng(seed).permutation(np.unique(y[:, 1]))
        is_tested = np.isin(y[:, 1], users[::4])
        return Split(X[~is_tested], y[~is_tested], X[is_tested], y[is_tested], 0)


class Cohort(Real):
    def load(
        self, device: str = "cpu", folder: Path | None = None, seed: int = 0
    ) -> Split:
        """Split 75/25. Follow-up counts its first day, so that it has a logarithm."""
        frame = self.frame(folder).sample(frac=1, random_state=seed).head(self.rows)
        X = frame.drop(columns=[self.target, "futime", *self.dropped])
        X = np.ascontiguousarray(with_categories(X, 0).to_numpy(np.float64))
        y, cut = np.c_[frame[self.target], frame["futime"] + 1.0], len(X) * 3 // 4
        return Split(X[:cut], y[:cut], X[cut:], y[cut:], 0)


class _Ours(Ours):
    def made(self, kind: type) -> Any:
        return kind(**self.parameters, device="cpu", n_jobs=self.options.threads)


class _Ranker(Contender):
    def error(self, split: Split) -> float:
        (grades, qid), scores = split.y_test.T, self.predict(split.X_test)
        return 1 / np.mean(
            [
                ndcg_score([2 ** grades[own] - 1], [scores[own]], k=NDCG_AT)
                for own in qid == np.unique(qid)[:, None]
                if own.sum() > 1
            ]
        )


class OurRanker(_Ranker, _Ours):
    def fit(self, X: Any, y: Array) -> None:
        ranker = self.made(gpuforest.HistGradientBoostingRanker)
        self.fitted = ranker.fit(X, y[:, 0], qid=y[:, 1])


class XGBoostRanker(_Ranker, XGBoost):
    def fit(self, X: Any, y: Array) -> None:
        settings = {
            "objective": "rank:ndcg",
            "lambdarank_num_pair_per_sample": PAIR_DEPTH,
        }
        self.train([(X, y[:, 0].copy())], settings, qid=y[:, 1].astype(np.int32))


class LightGBMRanker(_Ranker, LightGBM):
    def fit(self, X: Any, y: Array) -> None:
        settings = {
            "objective": "lambdarank",
            "lambdarank_truncation_level": PAIR_DEPTH,
        }
        sizes = np.unique(y[:, 1], return_counts=True)[1]
        self.train([(X, y[:, 0].copy())], settings, group=sizes)


class _Survival(Contender):
    def error(self, split: Split) -> float:
        (events, times), risks = split.y_test.T, self.predict(split.X_test)
        return 1 / concordance(events > 0, times, risks, np.ones(len(times)))


class OurSurvival(_Survival, _Ours):
    def fit(self, X: Any, y: Array) -> None:
        model = self.made(gpuforest.HistGradientBoostingSurvival)
        self.fitted = model.fit(X, np.rec.fromarrays([y[:, 0] > 0, y[:, 1]]))


class XGBoostSurvival(_Survival, XGBoost):
    def fit(self, X: Any, y: Array) -> None:
        events, times = y[:, 0] > 0, y[:, 1].copy()
        settings = {"objective": f"survival:{self.parameters['loss']}"}
        if self.parameters["loss"] == "cox":
            self.train([(X, np.where(events, times, -times))], settings)
        else:
            upper = np.where(events, times, np.inf)
            self.train(
                [(X,)], settings, label_lower_bound=times, label_upper_bound=upper
            )

    def predict(self, X: Any) -> Array:
        return super().predict(X) * (1 if self.parameters["loss"] == "cox" else -1)


RANKERS = {OURS: OurRanker, "xgboost": XGBoostRanker, "lightgbm": LightGBMRanker}
SURVIVAL = {OURS: OurSurvival, "xgboost": XGBoostSurvival}
COHORTS = (
    Cohort("survival/flchain", "death", dropped=("chapter",)),
    Cohort("survival/nafld1", "status", dropped=("id", "case.id")),
)
CASES = [
    Case(
        "objectives",
        "ranking-movielens",
        time_fit,
        Ratings("dslabs/movielens", "rating"),
        replace(booster(100), contenders=RANKERS),
        ("xgboost", "lightgbm"),
        Goal(2),
    ),
    *(
        Case(
            "objectives",
            f"{loss}-{table}",
            time_fit,
            table,
            replace(booster(100).having(loss=loss), contenders=SURVIVAL),
            ("xgboost",),
            Goal(2),
        )
        for loss in ("cox", "aft")
        for table in COHORTS
    ),
]
