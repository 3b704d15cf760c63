"""Test errors over several splits of a real table."""

import hashlib
import importlib.metadata
import json
import statistics
from dataclasses import replace

from bench import results
from bench.cases import OURS, Case, Entries, Entry, Options, one_by_one
from bench.contenders import create
from bench.data import Real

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


def _error(name: str, case: Case, table: Real, seed: int, options: Options) -> float:
    split = table.load(folder=options.folder, seed=seed)
    model = case.model.having(random_state=seed)
    contender = create(name, model, split.classes, options)
    contender.fit(split.X, split.y)
    return contender.error(split)


def _kept_error(
    name: str, case: Case, table: Real, seed: int, options: Options
) -> float:
    """Give a peer's error, which changes only with its version and the table."""
    version = importlib.metadata.version(_DISTRIBUTIONS.get(name, name))
    content = b""
    if table.is_file:
        content = hashlib.sha256(table.path(options.folder).read_bytes()).digest()
    key = results.fingerprint(name, version, table, content, case.model, seed)
    path = options.cache / f"{name}-{key}.json"
    if not path.exists():
        results.write(_error(name, case, table, seed, options), path)
    return json.loads(path.read_text())


def compare_errors(case: Case, names: list[str], options: Options) -> Entries:
    def measure(name: str) -> Entry:
        error = _error if name.startswith(OURS) else _kept_error
        table = _table_for(name, case)
        errors = [error(name, case, table, seed, options) for seed in range(case.seeds)]
        return {"value": statistics.fmean(errors), "samples": errors}

    return one_by_one(names, measure)
