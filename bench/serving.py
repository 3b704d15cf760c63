"""What text columns add to a fit, and what a saved model takes."""

import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import gpuforest
from bench.cases import OURS, Case, Entries, Entry, Options, one_by_one
from bench.contenders import create
from bench.timing import Work, fitted, load, race
from bench.verdicts import amount


def file_size(case: Case, names: list[str], options: Options) -> Entries:
    """Give the size of our model file, and of a peer's pickle."""

    def measure(name: str) -> Entry:
        contender = fitted(case, name, options)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model")
            if name == OURS:
                gpuforest.save(contender.fitted, path)
            else:
                path.write_bytes(pickle.dumps(contender.fitted))
            return {"value": path.stat().st_size, "leaves": contender.leaves()}

    return one_by_one(names, measure)


def frame_overhead(
    case: Case, names: list[str], options: Options, library: str
) -> Entries:
    """Time a fit on plain text columns, over the same fit on an array of codes."""
    split, count = load(case.data, options), case.data.categories
    text = split.X.columns[:count]
    frame = split.X.astype(dict.fromkeys(text, "str"))
    if library == "polars":
        import polars

        frame = polars.from_pandas(frame)
    codes = split.X.assign(**{name: split.X[name].cat.codes for name in text})
    work = {
        OURS: (frame, case.model),
        f"{OURS} on an array": (
            np.ascontiguousarray(codes.to_numpy(np.float32)),
            case.model.having(categorical_features=list(range(count))),
        ),
    }

    def prepare(name: str) -> Work:
        X, model = work[name]
        create(OURS, model.sized(2), split.classes, options).fit(X, split.y)
        return lambda: create(OURS, model, split.classes, options).fit(X, split.y)

    # A small difference needs repeats, however long each takes.
    few = replace(options, repeats=min(options.repeats, 3))
    entries = race(list(work), prepare, few, seconds=np.inf).values()
    if failures := [entry for entry in entries if "failure" in entry]:
        return {OURS: failures[0]}
    with_text, with_codes = (entry["value"] for entry in entries)
    note = f"{amount(with_text, 's')} against {amount(with_codes, 's')}"
    return {OURS: {"value": with_text / with_codes, "note": note}}
