"""Real tables of words, as sparse matrices."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.data import Real, Split
from bench.objectives import Bibtex


@dataclass(frozen=True)
class Reviews(Real):
    """TF-IDF of the words and word pairs in 4,000 reviews of food."""

    source: str = "modeldata/training_data"
    target: str = "score"
    columns: int = 35_000

    def __str__(self) -> str:
        return "food reviews"

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        frame = self.frame(folder).sample(frac=1, random_state=0).head(self.rows)
        words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, max_features=self.columns)
        X, y = words.fit_transform(frame["review"]), frame[self.target].factorize()[0]
        cut = math.ceil(0.75 * len(y))
        return Split(X[:cut], y[:cut], X[cut:], y[cut:], 2)


@dataclass(frozen=True)
class OneLabel(Bibtex):
    """Bibtex, with its second commonest label as the target."""

    def load(self, device: str = "cpu", folder: Path | None = None) -> Split:
        split = super().load(device, folder)
        label = np.argsort(split.y.sum(axis=0))[-2]  # One word gives the first away.
        y, y_test = (each[:, label].astype(int) for each in (split.y, split.y_test))
        return split._replace(y=y, y_test=y_test)
