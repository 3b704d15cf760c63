"""Test losses and errors over several splits of a real table."""

import hashlib
import importlib.metadata
import json
import math
import statistics
from dataclasses import replace

import numpy as np

from bench import results
from bench.cases import OURS, Case, Entries, Entry, Options, one_by_one
from bench.contenders import create
from bench.data import Real
from gpuforest.arrays import Array

LOG_LOSS = "log loss"
# A forest can give a class no votes at all, and a test row's class can be unseen.
LEAST_PROBABILITY = 1e-6
Scores = dict[str, float]

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


def _table_for(name: str, case: Case) -> Real:
    """Give a peer text in the best form that it takes, where we get it as loaded."""
    if name.startswith(OURS) or case.data.text != "as is":
        return case.data
    if not case.model.is_booster:
        return replace(case.data, text="codes")
    return replace(
        case.data, text="few categories" if name == "sklearn" else "categories"
    )


def log_loss(y: Array, probabilities: Array) -> float:
    """Take (rows, classes) probabilities, or the second of two classes' alone."""
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1.0 - probabilities, probabilities])
    is_true = y[:, None] == np.arange(probabilities.shape[1])
    given = np.sum(probabilities, axis=1, where=is_true)
    return float(-np.mean(np.log(np.maximum(given, LEAST_PROBABILITY))))


def _scores(name: str, case: Case, table: Real, seed: int, options: Options) -> Scores:
    split = table.load(folder=options.folder, seed=seed)
    model = case.model.having(random_state=seed)
    contender = create(name, model, split.classes, options)
    contender.fit(split.X, split.y)
    scores = {"error": contender.error(split)}
    if split.classes:
        scores[LOG_LOSS] = log_loss(split.y_test, contender.predict(split.X_test))
    return scores


def _kept_scores(
    name: str, case: Case, table: Real, seed: int, options: Options
) -> Scores:
    """Give a peer's scores, which change only with its version and the table."""
    version = importlib.metadata.version(_DISTRIBUTIONS.get(name, name))
    content = b""
    if table.is_file:
        content = hashlib.sha256(table.path(options.folder).read_bytes()).digest()
    key = results.fingerprint(name, version, table, content, case.model, seed)
    path = options.cache / f"scores-{name}-{key}.json"
    if not path.exists():
        results.write(_scores(name, case, table, seed, options), path)
    return json.loads(path.read_text())


def _note_standard_error(entries: Entries) -> None:
    """Say how sure the ratio to the best peer is. Both sides share their splits."""
    scored = {name: entry for name, entry in entries.items() if "value" in entry}
    ours = scored.pop(OURS, None)
    if ours and scored and ours["value"] and len(ours["samples"]) > 1:
        peer = min(scored.values(), key=lambda entry: entry["value"])
        gaps = np.subtract(peer["samples"], ours["samples"]) / ours["value"]
        spread = np.std(gaps, ddof=1) / math.sqrt(len(gaps))
        ours["note"] = f"the ratio's standard error is {spread:.3f}"


def compare_errors(case: Case, names: list[str], options: Options) -> Entries:
    """Give mean test errors, or mean log losses with the errors beside them."""

    def measure(name: str) -> Entry:
        score = _scores if name.startswith(OURS) else _kept_scores
        table = _table_for(name, case)
        splits = [score(name, case, table, seed, options) for seed in range(case.seeds)]
        errors = [scores["error"] for scores in splits]
        if case.unit != LOG_LOSS:
            return {"value": statistics.fmean(errors), "samples": errors}
        losses = [scores[LOG_LOSS] for scores in splits]
        value, error = statistics.fmean(losses), statistics.fmean(errors)
        return {"value": value, "samples": losses, "error": error}

    entries = one_by_one(names, measure)
    _note_standard_error(entries)
    return entries
