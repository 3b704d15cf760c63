"""The one boosting loop. Scores, stopping, progress and monitors are its callbacks."""

from collections.abc import Callable, Sequence

from gpuforest.boosting.booster import Booster, Losses

# Told how many rounds have run, and their last losses. A true answer ends the fit.
Callback = Callable[[int, Losses], object]


def train(
    booster: Booster, count: int, callbacks: Sequence[Callback], run_ahead: bool = True
) -> int:
    """Run up to `count` rounds, and give how many were wanted.

    Callbacks that read the parts' raw predictions must turn `run_ahead` off.
    """
    done = 0
    for done, losses in enumerate(booster.rounds(count, run_ahead), 1):
        answers = [callback(done, losses) for callback in callbacks]
        if any(answers):
            break
    return done


def early_stopping(scores: list[float], patience: int, tolerance: float) -> Callback:
    """Stop once `patience` rounds fail to beat the one before, in a growing list."""

    def has_stalled(done: int, losses: Losses) -> bool:
        first, *later = scores[-patience - 1 :]
        return len(later) == patience and not max(later) > first + tolerance

    return has_stalled
