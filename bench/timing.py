"""Time fits and predictions: warm, in turns, as medians."""

import functools
import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.cases import OURS, Case, Entries, Entry, Options, one_by_one, surviving
from bench.contenders import Contender, create
from bench.data import Generated, Real, Split

Work = Callable[[], Any]

WARM_UP_ROWS = 2_000
REPEAT_SECONDS = 3.0  # A contender starts no repeat that would take it past this.
FAR_SLOWER = 3.0  # Times the fastest peer, for a peer that is timed just once.
ROW_CALLS = 200

# The latest data and models, which neighbouring cases often share.
_fitted: dict[tuple[str, str], Contender] = {}
_warm: set[str] = set()  # What this process has warmed up.


@functools.lru_cache(maxsize=1)
def load(data: Generated | Real, options: Options) -> Split:
    _fitted.clear()
    return data.load(options.device, options.folder)


def fitted(case: Case, name: str, options: Options) -> Contender:
    split, key = load(case.data, options), (repr(case.model), name)
    if key not in _fitted:
        contender = create(name, case.model, split.classes, options)
        contender.fit(split.X, split.y)
        _fitted[key] = contender
    return _fitted[key]


def synchronise(options: Options) -> None:
    if options.device == "cuda":
        importlib.import_module("cupy").cuda.runtime.deviceSynchronize()


def seconds_of(work: Work, options: Options) -> float:
    synchronise(options)
    start = time.perf_counter()
    work()
    synchronise(options)
    return time.perf_counter() - start


def race(
    names: list[str],
    prepare: Callable[[str], Work],
    options: Options,
    describe: Callable[[str], Entry] = lambda name: {},
    calls: int = 1,
    seconds: float = REPEAT_SECONDS,
) -> Entries:
    """Time each contender's work in turn. `prepare` warms it up and returns it."""
    entries = one_by_one(names, lambda name: {"work": prepare(name), "samples": []})

    def is_due(name: str) -> bool:
        if not (samples := entries[name]["samples"]):
            return True
        peers = (entry for each, entry in entries.items() if not each.startswith(OURS))
        fastest = min(
            (min(peer["samples"]) for peer in peers if peer.get("samples")), default=0
        )
        is_far_behind = min(samples) > max(FAR_SLOWER * fastest, 0.3)
        if name != OURS and fastest and is_far_behind:
            return False
        return sum(samples) + samples[-1] <= seconds

    def repeat(work: Work) -> None:
        for _ in range(calls):
            work()

    for _ in range(options.repeats):
        for name, entry in entries.items():
            if "work" in entry and is_due(name):
                with surviving(entry):
                    work = functools.partial(repeat, entry["work"])
                    entry["samples"].append(seconds_of(work, options))
    for name, entry in entries.items():
        if entry.pop("work", None):
            with surviving(entry):
                entry["samples"] = [sample / calls for sample in entry["samples"]]
                entry.update(describe(name), value=statistics.median(entry["samples"]))
    return entries


def warm_up(case: Case, name: str, split: Split, options: Options) -> None:
    """Load a contender's code by a small fit."""
    if (key := repr((case.data, case.model, name))) in _warm:
        return
    _warm.add(key)
    # On a GPU a whole fit of ours takes less time than one kernel left to compile.
    is_quick = options.device == "cuda" and name in (OURS, "gpuforest-no-graphs")
    model = case.model if is_quick else case.model.sized(min(case.model.size, 2))
    # On a GPU and in our own code, what gets loaded depends on the number of rows.
    is_whole = options.device == "cuda" or name.startswith(OURS)
    rows = slice(None if is_whole else WARM_UP_ROWS)
    create(name, model, split.classes, options).fit(split.X[rows], split.y[rows])


def _quality(case: Case, options: Options, name: str) -> Entry:
    contender, split = fitted(case, name, options), load(case.data, options)
    return {"error": contender.error(split), "leaves": contender.leaves()}


def time_fit(case: Case, names: list[str], options: Options) -> Entries:
    split = load(case.data, options)
    _fitted.clear()

    def prepare(name: str) -> Work:
        warm_up(case, name, split, options)
        contender = create(name, case.model, split.classes, options)
        _fitted[repr(case.model), name] = contender
        return lambda: contender.fit(split.X, split.y)

    entries = race(names, prepare, options, functools.partial(_quality, case, options))
    if any("failure" in entry for entry in entries.values()):
        _fitted.clear()
    return entries


def warmed(function: Callable[[Any], Any], X: Any) -> Work:
    function(X)
    return lambda: function(X)


def time_predict(
    case: Case, names: list[str], options: Options, rows: int | None = None
) -> Entries:
    X = load(case.data, options).X_test[:rows]
    return race(
        names,
        lambda name: warmed(fitted(case, name, options).predict, X),
        options,
        functools.partial(_quality, case, options),
        calls=ROW_CALLS if rows else 1,
    )


def time_shap(case: Case, names: list[str], options: Options) -> Entries:
    X = load(case.data, options).X_test[: case.rows]

    def prepare(name: str) -> Work:
        explain = fitted(case, name, options).shap_values
        explain(X if name.startswith(OURS) else X[:2])
        return lambda: explain(X)

    return race(names, prepare, options, functools.partial(_quality, case, options))


def time_one_row(case: Case, names: list[str], options: Options) -> Entries:
    return time_predict(case, names, options, rows=1)
