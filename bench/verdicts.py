"""Judge recorded cases against their goals."""

import math
from typing import Any, NamedTuple

from bench.cases import OURS, Goal
from bench.results import REHEARSAL, Record

ERROR_UNIT = "test error"
ERROR_TOLERANCE = 1.01  # Our test error over the peer's, for a time to count.


class Verdict(NamedTuple):
    ratio: float | None  # The best peer's value over ours.
    checks: dict[str, bool | None]  # By description; None where it cannot be told.

    @property
    def word(self) -> str:
        if False in self.checks.values():
            return "missed"
        if None in self.checks.values():
            return "not judged"
        return "met" if self.checks else ""


def amount(value: Any, unit: str = "") -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if unit == "s":
        for name, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
            if abs(value) >= 0.9995 * size or name == "µs":
                return f"{float(f'{value / size:.3g}'):g} {name}"
    if unit == "bytes":
        return f"{value / 1e6:,.1f} MB"
    is_whole = isinstance(value, int) or 1e3 <= abs(value) < 1e15
    return f"{value:,.0f}" if is_whole else f"{value:.4g}"


def values_of(record: Record) -> dict[str, float]:
    return {name: e["value"] for name, e in record["entries"].items() if "value" in e}


def best_peer(record: Record) -> str | None:
    values = values_of(record)
    return min(sorted(values.keys() & record["peers"]), key=values.get, default=None)


def judge(record: Record, cases: dict[str, Record]) -> Verdict:
    bounds = {
        name: bound for name, bound in record["goal"].items() if bound is not None
    }
    goal, unit, entries = Goal(**bounds), record["unit"], record["entries"]
    values = values_of(record)
    if OURS not in values:
        has_failed = "failure" in entries.get(OURS, {})
        return Verdict(None, {"runs": False if has_failed else None})
    ours = values[OURS]
    peer = best_peer(record)
    ratio = values[peer] / ours if peer and ours > 0 else None
    checks: dict[str, bool | None] = {}
    if goal.ratio is not None:
        checks[f"≥ {goal.ratio:.2g}×"] = peer and values[peer] >= goal.ratio * ours
        if peer and "error" in entries[peer]:
            most = ERROR_TOLERANCE * entries[peer]["error"]
            checks["error within 1%"] = entries[OURS]["error"] <= most
    if goal.excess is not None:
        is_met = peer and ours - values[peer] <= goal.excess
        checks[f"≤ {amount(goal.excess, unit)} more"] = is_met
    if goal.at_least is not None:
        checks[f"≥ {amount(goal.at_least, unit)}"] = ours >= goal.at_least
    if goal.at_most is not None:
        # It binds each of our kernel sets and devices that took part.
        own = (value for name, value in values.items() if name.startswith(OURS))
        is_met = all(value <= goal.at_most for value in own)
        checks[f"≤ {amount(goal.at_most, unit)}"] = is_met
    if goal.ahead_of in values:
        checks[f"ahead of {goal.ahead_of}"] = ours < values[goal.ahead_of]
    if goal.growth is not None:
        name, most = goal.growth
        smaller = cases.get(f"{record['suite']}/{record['group']}/{name}", {})
        base = smaller.get("entries", {}).get(OURS, {})
        for what, field in (("memory", "value"), ("time", "seconds")):
            growth = entries[OURS][field] / base[field] if base.get(field) else None
            found = f" (is {growth:.1f}×)" if growth else ""
            checks[f"{what} ≤ {most:g}× {name}{found}"] = growth and growth <= most
    if record["suite"] == REHEARSAL and unit in ("s", "bytes"):
        checks = dict.fromkeys(checks)
    return Verdict(ratio, checks)


def mean_ratio(verdicts: list[Verdict]) -> float | None:
    """Give the geometric mean of the ratios that are known."""
    logs = [math.log(verdict.ratio) for verdict in verdicts if verdict.ratio]
    return math.exp(sum(logs) / len(logs)) if logs else None
