"""A booster's scores round by round: its loss, and scorers that run on the host."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.booster import Booster, Losses
from gpuforest.boosting.data import Part, Sample, taken
from gpuforest.ensembles.sampling import hold_out
from gpuforest.estimators.ensemble import Ensemble
from gpuforest.estimators.initial import host_rows
from gpuforest.estimators.training import Given, Training
from gpuforest.fitted import Fitted
from gpuforest.tree.model import Model

LOSS = "loss"
_MOST_SCORED_TRAINING_ROWS = 10_000


@dataclass(frozen=True)
class Run:
    """A booster at work, and what makes a fitted state of its trees."""

    training: Training
    booster: Booster
    baseline: Array

    def fitted(self, rounds: int, **others: Any) -> Fitted:
        """Give the state after this many of the run's own rounds, not yet compacted."""
        binning = self.booster.parts[0].data.model_binning
        model = Model(binning, self.booster.trees(rounds), self.baseline)
        return self.training.fitted(model, link=self.booster.objective.link, **others)


class Scored:
    """A sample's rows of positive weight, or `most` of them, as a scorer takes them."""

    def __init__(
        self,
        estimator: Ensemble,
        training: Training,
        sample: Sample,
        part: Part,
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
        if own is not None:
            self._options["sample_weight"] = weights[indices]

    def score(self, snapshot: Ensemble, scorer: Any) -> float:
        """Score a copy of the estimator that holds the booster's rounds so far."""
        # The scorer's calls on these very rows need not go through the trees again.
        raw = to_host(taken(self._kernels, self._raw, self._places))
        snapshot._fitted.cache["scored"] = (self._X, raw)
        return float(scorer(snapshot, self._X, self._y, **self._options))


def read_eval_set(eval_set: Any, training: Given) -> dict[str, Given]:
    """Give `fit`'s argument by name, with the same extras as the training rows have."""
    if isinstance(eval_set, list | tuple):
        eval_set = dict(enumerate(eval_set))
    keys, sets = ("X", "y", "sample_weight", *training.extras), {}
    if not isinstance(eval_set, Mapping | None):
        raise TypeError(f"eval_set must be a list or a dict; got {type(eval_set)}.")
    for name, rows in (eval_set or {}).items():
        if isinstance(rows, tuple | list) and len(rows) in (2, 3):
            rows = dict(zip(keys, rows, strict=False))
        if not isinstance(rows, Mapping) or not {"X", "y"} <= rows.keys() <= set(keys):
            raise ValueError(
                f"eval_set[{name!r}] must be (X, y), (X, y, sample_weight), or a dict "
                f"with X and y among the keys {keys}."
            )
        extras = {key: rows.get(key) for key in training.extras}
        sets[str(name)] = Given(rows["X"], rows["y"], rows.get("sample_weight"), extras)
    return sets


def read_metrics(choice: Any) -> dict[str, Any]:
    """Give the parameter `eval_metric` by name."""
    if isinstance(choice, Mapping):
        metrics = {str(name): metric for name, metric in choice.items()}
    else:
        listed = choice if isinstance(choice, list | tuple) else [choice or LOSS]
        if wrong := [metric for metric in listed if not isinstance(metric, str)]:
            raise ValueError(
                f"eval_metric takes names. Give {wrong[0]!r} one, in a dict of scorers."
            )
        metrics = {name: name for name in listed}
    if not metrics:
        raise ValueError("eval_metric is empty.")
    return metrics


class Curves:
    """Scores before the first round and after each. Higher is better, so minus a loss.

    Ask for each `curve` first, then `start`, and pass `record` as a callback.
    """

    def __init__(
        self, estimator: Ensemble, run: Run, samples: Mapping[str, Sample]
    ) -> None:
        self.run, self.history = run, list[Losses]()
        self._estimator, self._samples = estimator, list(samples.values())
        self._curves: list[tuple[int, Any, Any, list[float]]] = []
        self._scored: dict[int, Scored] = {}
        # Each `eval_metric` on all samples but the training rows, and its sign.
        self._evaluated = {
            (sample, name): (self.curve(number, metric), -1 if metric == LOSS else 1)
            for number, sample in list(enumerate(samples))[1:]
            for name, metric in read_metrics(estimator.eval_metric).items()
        }

    @property
    def reads_predictions(self) -> bool:
        return bool(self._scored)

    def curve(self, number: int, metric: Any = LOSS) -> list[float]:
        """Give the list that will hold a metric on the `number`-th sample."""
        for place, known, _, curve in self._curves:
            if place == number and known == metric:
                return curve
        estimator = self._estimator
        scorer = None if metric == LOSS else check_scoring(estimator, metric)
        if scorer is not None and number not in self._scored:
            own = (self._samples[number], self.run.booster.parts[number])
            most = None if number else _MOST_SCORED_TRAINING_ROWS
            self._scored[number] = Scored(estimator, self.run.training, *own, most)
        self._curves.append((number, metric, scorer, curve := []))
        return curve

    def start(self) -> None:
        has_losses = any(scorer is None for _, _, scorer, _ in self._curves)
        self.record(0, self.run.booster.track_losses() if has_losses else Losses())

    def record(self, done: int, losses: Losses) -> None:
        self.history.append(losses)
        if self._scored:
            snapshot = self._estimator._snapshot(self.run.fitted(done))
        for number, _, scorer, curve in self._curves:
            if scorer is None:
                curve.append(-losses.parts[number])
            else:
                curve.append(self._scored[number].score(snapshot, scorer))

    def latest(self) -> dict[str, float]:
        items = self._evaluated.items()
        return {" ".join(names): sign * curve[-1] for names, (curve, sign) in items}

    def attributes(self) -> dict[str, Array]:
        """Give what `eval_scores_` is read from."""
        if not self._evaluated:
            return {}
        length = len(self.history)
        lines = [sign * np.array(c[-length:]) for c, sign in self._evaluated.values()]
        names = np.array(list(self._evaluated))
        return {"_eval_names": names, "_eval_scores": np.array(lines)}
