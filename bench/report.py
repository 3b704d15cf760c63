"""Results as Markdown tables, which also read well in a terminal."""

from typing import Any

from bench.cases import OURS, Entry
from bench.results import REHEARSAL, Record, Results
from bench.verdicts import Verdict, amount, judge, mean_ratio, values_of

_PRINTED_DETAILS = 20  # Rows of a case's own table, as it ends. A report has them all.
_WARNINGS = {
    "emulated": "The emulated suite used no GPU: it counts, and times the host alone.",
    REHEARSAL: "The stand-in suite used no GPU: it is a rehearsal, and its times say "
    "nothing about one.",
}


def table(rows: list[dict[str, Any]]) -> str:
    """Lay out rows, leaving out the columns that are empty."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [
        [name, *(_cell(row.get(name)) for row in rows)]
        for name in names
        if any(row.get(name) not in (None, "") for row in rows)
    ]
    widths = [min(max(map(len, column)), 48) for column in columns]
    lines = list(zip(*columns, strict=True))
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines
    )


def _cell(value: Any) -> str:
    return " ".join(amount(value).replace("|", "\\|").split())


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.{3 if 0.9 < ratio < 1.1 else 2}f}×"


def _remark(entry: Entry) -> str:
    if "failure" in entry:
        return f"failed: {entry['failure']}"
    if "seconds" in entry:
        return f"fit in {amount(entry['seconds'], 's')}"
    return entry.get("note", "")


def _targets(verdict: Verdict) -> str:
    marks = {True: "", False: " ✗", None: " ?"}
    return "; ".join(check + marks[is_met] for check, is_met in verdict.checks.items())


def case_report(record: Record, verdict: Verdict) -> str:
    """Give one case, with a row for each contender."""
    ours, unit = values_of(record).get(OURS), record["unit"]
    rows = [
        {
            "contender": name,
            "time" if unit == "s" else unit: amount(entry.get("value"), unit),
            "over ours": _times(entry["value"] / ours)
            if ours and "value" in entry and name != OURS
            else "",
            "leaves": entry.get("leaves"),
            "test error": entry.get("error"),
            "runs": len(entry.get("samples", ())) or None,
            "note": _remark(entry),
        }
        for name, entry in record["entries"].items()
    ]
    title = f"{record['group']}/{record['name']}"
    title += " on the stand-in" if record["suite"] == REHEARSAL else ""
    title += f" ({record['work']})" if record["work"] else ""
    title += f": {verdict.word} [{_targets(verdict)}]" if verdict.checks else ""
    details = record["entries"].get(OURS, {}).get("table")
    details = [table(details[:_PRINTED_DETAILS])] if details else []
    return "\n\n".join([title, table(rows), *details])


def _summary_cell(entry: Entry, unit: str) -> str:
    if "failure" in entry:
        return "failed"
    leaves, error = entry.get("leaves"), entry.get("error")
    details = "; ".join(amount(each) for each in (leaves, error) if each is not None)
    return amount(entry["value"], unit) + (f" ({details})" if details else "")


def _group_report(records: list[Record], verdicts: list[Verdict]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record["entries"])
    rows = [
        {"case": record["name"], "work": record["work"]}
        | {
            name: entry and _summary_cell(entry, record["unit"])
            for name in names
            for entry in [record["entries"].get(name)]
        }
        | {
            "ratio": _times(verdict.ratio),
            "target": _targets(verdict),
            "result": verdict.word,
        }
        for record, verdict in zip(records, verdicts, strict=True)
    ]
    parts = [table(rows)]
    if (target := records[0]["goal"]["mean_ratio"]) and (mean := mean_ratio(verdicts)):
        count = sum(bool(verdict.ratio) for verdict in verdicts)
        parts.append(
            f"Geometric mean of {count} ratios: {_times(mean)}; target {target:g}×, "
            f"{'met' if mean >= target else 'missed'}."
        )
    remarks = [
        f"- {record['name']}, {name}: {_cell(_remark(entry))}"
        for record in records
        for name, entry in record["entries"].items()
        if _remark(entry)
    ]
    return [*parts, "\n".join(remarks)] if remarks else parts


def describe(run: dict[str, Any]) -> str:
    hardware = run["hardware"]
    versions = ", ".join(map(" ".join, sorted(run["versions"].items())))
    return (
        f"`{run['command']}` on {hardware['processor']} ({run['threads']} threads, "
        f"{hardware['memory']}), {hardware['gpu'] or 'no GPU'}. "
        f"Scale {run['scale']:g}. {versions}. "
        f"Absent: {', '.join(run['absent']) or 'nothing'}."
    )


def markdown(results: Results, with_details: bool = True) -> str:
    cases = results["cases"]
    groups: dict[str, list[Record]] = {}
    for record in cases.values():
        groups.setdefault(f"{record['suite']}: {record['group']}", []).append(record)
    parts = [
        "A ratio is the best peer's figure over ours, so above 1 we are ahead. In "
        "brackets: the model's leaves; its test error (misclassified share, RMSE, or "
        "for quantiles the pinball loss)."
    ]
    suites = {record["suite"] for record in cases.values()}
    parts += [warning for suite, warning in _WARNINGS.items() if suite in suites]
    for title, records in groups.items():
        verdicts = [judge(record, cases) for record in records]
        parts += [f"## {title}", *_group_report(records, verdicts)]
        for record in records if with_details else ():
            if details := record["entries"].get(OURS, {}).get("table"):
                parts += [f"### {record['name']}", table(details)]
    runs = dict.fromkeys(f"- {describe(run)}" for run in results["runs"].values())
    return "\n\n".join([*parts, "## Runs", "\n".join(runs)]) + "\n"
