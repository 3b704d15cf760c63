"""Count what a fit asks of a GPU, in the emulator. Nothing here is a time."""

from bench.cases import OURS, Case, Entries, Options
from bench.contenders import create
from bench.gpu import on_device


def count(case: Case, names: list[str], options: Options) -> Entries:
    """Count a fit, what one more round or tree adds to it, and a prediction."""
    with on_device(case, options) as (split, runtime):
        counters = runtime.counters
        counters.capacity = 80 * 10**9  # An H100's, so that histograms fit.

        def take() -> dict[str, int]:
            counts = {
                "launches": counters.launches,
                "of them array operations": counters.operations.total(),
                "host reads": counters.host_reads,
                "uploads": counters.uploads,
                "bytes allocated": counters.allocated_bytes,
            }
            counters.reset()
            return counts

        fits = []
        for size in (case.model.size, case.model.size + 1):
            contender = create(OURS, case.model.sized(size), split.classes, options)
            take()
            with runtime.watching():
                contender.fit(split.X, split.y)
            fits.append(take())
        with runtime.watching():
            contender.predict(split.X_test)
        step = "round" if case.model.is_booster else "tree"
        rows = {
            "fit": fits[0],
            f"one more {step}": {key: fits[1][key] - fits[0][key] for key in fits[0]},
            "first prediction": take(),
        }
    table = [{"emulated work": work} | counts for work, counts in rows.items()]
    return {OURS: {"value": fits[0]["launches"], "table": table}}
