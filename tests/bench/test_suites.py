"""Each suite runs at a tiny scale, with whichever peers are installed."""

import json
import os
import time
from dataclasses import replace

import pytest

from bench import runner, startup
from bench.__main__ import main
from bench.cases import OURS, Options
from bench.contenders import CONTENDERS
from bench.data import Real
from bench.suites import SUITES
from bench.worker import Worker

TINY = ("--scale", "0.002", "--repeats", "1", "--threads", "1")


@pytest.fixture
def bench(tmp_path):
    """Run the command, and give its results."""

    def run(*words):
        output = tmp_path / "results.json"
        files = ("--output", str(output), "--cache", str(tmp_path / "cache"))
        assert main([*words, *files]) == 0
        results = json.loads(output.read_text())
        for key, record in results["cases"].items():
            assert OURS in record["entries"]
            for name, entry in record["entries"].items():
                assert entry.get("value", -1) >= 0, (key, name, entry)
        return results

    return run


def test_default_suite_names_what_is_absent(bench, monkeypatch, capsys):
    monkeypatch.setitem(CONTENDERS, "lightgbm", (None, ("no_such_module",)))
    results = bench("default", *TINY, "--case", "^boosting/(fit|predict)", "^kernels")
    (run,) = results["runs"].values()
    assert "lightgbm" in run["absent"]
    assert "lightgbm" in capsys.readouterr().out.partition("Absent:")[2]
    fits = results["cases"]["default/boosting/fit"]["entries"]
    assert fits[OURS]["leaves"] == pytest.approx(fits["sklearn"]["leaves"], rel=0.2)
    ours, portable = list(
        results["cases"]["default/kernels/forest"]["entries"].values()
    )[:2]
    assert (ours["leaves"], ours["error"]) == (portable["leaves"], portable["error"])


def test_cpu_suite_and_its_report(bench, tmp_path, capsys):
    # Each contender of these takes a new process.
    results = bench("cpu", *TINY, "--case", "^(?!startup|memory)", "memory/forest-1M")
    wanted = {
        case.group
        for case in SUITES["cpu"]
        if not (isinstance(case.data, Real) and case.data.is_file)
    }
    assert {each["group"] for each in results["cases"].values()} == wanted - {"startup"}

    capsys.readouterr()
    chart = tmp_path / "chart.svg"
    assert main(["report", str(tmp_path / "results.json"), "--chart", str(chart)]) == 0
    assert "Geometric mean" in capsys.readouterr().out
    assert "depth8-10k" in chart.read_text(encoding="utf-8")


def test_startup_runs_a_copy_that_cannot_keep_its_cache(monkeypatch):
    script = (
        "import gpuforest, os, sys; folder = gpuforest.__path__[0] + '/__pycache__'; "
        "print(os.path.isdir(folder), os.getcwd() in folder, file=sys.stderr)"
    )
    monkeypatch.setattr(startup, "_SCRIPT", script)
    notes = [
        measure(None, [OURS], Options(threads=1, repeats=1))[OURS]["note"]
        for measure in (startup.first_run, startup.later_run_read_only)
    ]
    assert notes == ["says: True True", "says: False True"]


@pytest.mark.usefixtures("needs_emulator")
def test_emulated_gpu_suite(bench, capsys):
    cases = (
        "^counts/depth8-100k",
        "^equality/(defaults|forest-regression)",
    )
    results = bench("gpu", "--emulated", "--case", *cases)["cases"]
    assert (
        results["emulated/equality/defaults"]["entries"][OURS]["note"] == "same trees"
    )
    _, extra_round, _ = results["emulated/counts/depth8-100k"]["entries"][OURS]["table"]
    assert extra_round["launches"] > extra_round["host reads"] == 0
    printed = capsys.readouterr().out
    assert "used no GPU" in printed


class InProcess(Worker):
    def call(self, function, *arguments, limit=None):
        return function(*arguments)


def test_a_failing_case_does_not_stop_the_rest(tmp_path):
    def size(case, names, options):
        return {OURS: {"value": case.model.size}}

    good = replace(SUITES["cpu"][0], measure=size)
    plan = [(replace(good, name="bad", model=None), [OURS]), (good, [OURS])]
    run = runner.results.describe_run(
        None, id="a", suite="s", command="", threads=1, scale=1, absent=[]
    )
    output = tmp_path / "results.json"
    assert (
        runner.run_cases(InProcess(), plan, Options(1), run, output, float("inf")) == 1
    )
    bad, rest = (
        r["entries"][OURS] for r in json.loads(output.read_text())["cases"].values()
    )
    assert "failure" in bad
    assert "value" in rest


def test_a_worker_outlives_a_hang_and_a_crash():
    with Worker() as worker:
        with pytest.raises(TimeoutError):
            worker.call(time.sleep, 600, limit=0.01)
        with pytest.raises(RuntimeError, match="terminated"):
            worker.call(os._exit, 1)
        worker.stop()
        assert worker.call(abs, -3) == 3
