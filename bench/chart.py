"""One chart of the timed cases: how many times as fast we are as the fastest peer."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bench.results import Results
from bench.verdicts import best_peer, judge

_COLOURS = {"met": "#1b6ca8", "missed": "#e08a1e"}
_TICKS = (0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 50, 100, 200)
_INCHES_PER_ROW = 0.2


def draw(results: Results, path: Path) -> None:
    cases = results["cases"]
    bars = [
        (record, verdict)
        for record in cases.values()
        if record["unit"] == "s" and record["goal"]["ratio"]
        if (verdict := judge(record, cases)).ratio
    ]
    if not bars:
        raise ValueError("No case in these results was timed against a peer.")
    groups = dict.fromkeys((record["suite"], record["group"]) for record, _ in bars)
    rows = len(bars) + len(groups)
    figure = Figure((8, 1.2 + _INCHES_PER_ROW * rows), dpi=130, layout="constrained")
    axes = figure.subplots()
    labels: list[tuple[str, str]] = []
    for group in groups:
        labels.append((group[1], "bold"))
        for record, verdict in bars:
            if (record["suite"], record["group"]) != group:
                continue
            row, ratio, target = len(labels), verdict.ratio, record["goal"]["ratio"]
            labels.append((record["name"], "normal"))
            colour = _COLOURS["met" if verdict.word == "met" else "missed"]
            axes.barh(row, ratio - 1, 0.7, left=1, color=colour)
            axes.vlines(target, row - 0.5, row + 0.5, "black", linewidth=1)
            axes.annotate(
                f"{ratio:.1f}× {best_peer(record)}",
                (max(ratio, target), row),
                (4, 0),
                textcoords="offset points",
                verticalalignment="center",
                fontsize=7,
            )
    ends = [end for r, verdict in bars for end in (verdict.ratio, r["goal"]["ratio"])]
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}×" for tick in _TICKS])
    axes.minorticks_off()
    axes.set(xlim=(0.9 * min(1, *ends), 2.5 * max(ends)), ylim=(rows - 0.3, -0.7))
    axes.set_xlabel("The fastest peer's time over gpuforest's")
    axes.set_yticks(range(rows), [text for text, _ in labels], fontsize=8)
    for label, (_, weight) in zip(axes.get_yticklabels(), labels, strict=True):
        label.set_fontweight(weight)
    axes.tick_params("y", length=0)
    axes.axvline(1, color="grey", linewidth=1)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(
        [*(Patch(color=each) for each in _COLOURS.values()), Line2D([], [], c="black")],
        ["target met", "missed, in speed or in test error", "target"],
        loc="outside upper center",
        ncols=3,
        frameon=False,
    )
    figure.savefig(path)
