"""The one boosting loop. Scores, stopping, progress and monitors are its callbacks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpuforest.boosting.booster import Booster, Losses

# Told how many rounds have run, and their last losses. A true answer ends the fit.
Callback = Callable[[int, Losses], object]


def train(
    booster: Booster,
    count: int,
    callbacks: Sequence[Callback],
    run_ahead: bool,
    before_round: Callable[[], None],
) -> int:
    """Run up to `count` rounds, and give how many were wanted.

    Callbacks that read the parts' raw predictions must turn `run_ahead` off.
    """
    rounds = booster.rounds(count, run_ahead)
    for done in range(1, count + 1):
        before_round()
        losses = next(rounds)
        answers = [callback(done, losses) for callback in callbacks]
        if any(answers):
            return done
    return count


class EarlyStopping(NamedTuple):
    """Watches a list of scores, to which an earlier callback adds each round's."""

    scores: list[float]
    patience: int
    tolerance: float

    def has_stalled(self, done: int, losses: Losses) -> bool:
        """Tell whether `patience` rounds have failed to beat the one before them."""
        first, *later = self.scores[-self.patience - 1 :]
        return len(later) == self.patience and not max(later) > first + self.tolerance

    def best(self, lowest: int, done: int) -> int:
        """Give the first best of this run's rounds from `lowest` on; 0 is its start."""
        scores = np.array(self.scores[lowest - done - 1 :])
        return lowest + int(np.argmax(np.where(np.isnan(scores), -np.inf, scores)))
