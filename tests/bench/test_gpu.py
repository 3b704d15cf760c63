"""The GPU suite, rehearsed on the stand-in driver."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bench import gpu, host_costs, profiling
from bench.__main__ import main
from bench.cases import OURS, Options
from bench.contenders import Ours, create
from bench.gpu_data import OnGpu, _Normals
from bench.suites import SUITES
from bench.suites.models import booster
from tests import standin

TINY = replace(SUITES["gpu"][0], data=OnGpu(100, 8, test_rows=50), model=booster(6, 2))
ON_GPU = Options(threads=1, repeats=1, device="cuda")


def test_what_matters_most_comes_first():
    stages = itertools.groupby(case.group for case in SUITES["gpu"])
    sizes = {stage: len(list(cases)) for stage, cases in stages}
    assert list(sizes)[:4] == ["check", "profile", "speed", "tests"]
    assert sizes["check"] == 1


def test_a_rehearsal_is_labelled(needs_standin, monkeypatch, tmp_path, capsys):
    names = ("depth8", "host-frame", "graphs-off-depth8-100k", "hardware")
    cases = [
        replace(case, data=type(case.data)(100, 8, test_rows=50), model=TINY.model)
        if case.data
        else case
        for case in SUITES["gpu"]
        if case.group != "array_api" and case.name in names
    ]
    monkeypatch.setitem(SUITES, "gpu", cases)
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k each_gpu")
    monkeypatch.chdir(tmp_path)
    assert main(["gpu", "--repeats", "1", "--threads", "1"]) == 0

    results = json.loads((tmp_path / "bench-stand-in.json").read_text())
    assert list(results["cases"]) == [f"stand-in/{case.key}" for case in cases]
    check, _, _, graphs, tests = (r["entries"] for r in results["cases"].values())
    assert (check[OURS]["value"], check[OURS]["note"]) == (0, "same trees")
    assert graphs[OURS]["error"] == graphs["gpuforest-no-graphs"]["error"]
    assert tests[OURS]["note"].startswith("1 passed")
    (run,) = results["runs"].values()
    assert "no GPU" in run["hardware"]["gpu"]
    assert "xgboost" in run["absent"]
    assert "it is a rehearsal" in capsys.readouterr().out


def test_a_difference_in_the_last_bit_is_counted(cupy, monkeypatch):
    predict = Ours.predict

    def predict_otherwise(self, X):
        found = predict(self, X)
        if isinstance(found, cupy.ndarray):
            found = found.get()
            found[7, 0] = np.nextafter(found[7, 0], 2)
        return found

    monkeypatch.setattr(Ours, "predict", predict_otherwise)
    assert gpu.compare_with_cpu(TINY, [OURS], ON_GPU)[OURS]["value"] == 1


def test_the_profile_misses_nothing_that_the_driver_sees(needs_standin, monkeypatch):
    split = TINY.data.load()
    contender = create("gpuforest-no-graphs", TINY.model, split.classes, ON_GPU)
    contender.fit(split.X, split.y)
    wrap, seen = profiling.Timeline.wrap, Counter()

    def wrap_and_count(timeline, function, label):
        def counted(*arguments, **keywords):
            if timeline.is_inside():
                return function(*arguments, **keywords)
            with standin.counting() as counts:
                result = timed(*arguments, **keywords)
            seen.update((call.kind, call.name) for call in counts.host_calls)
            return result

        timed = wrap(timeline, function, label)
        return counted

    monkeypatch.setattr(profiling.Timeline, "wrap", wrap_and_count)
    with profiling.recording() as timeline, standin.counting() as counts:
        contender.fit(split.X, split.y)
    assert seen == Counter((call.kind, call.name) for call in counts.host_calls)
    assert counts.graph_launches == 0
    kinds = {kind for kind, _ in timeline.milliseconds()}
    assert kinds == {profiling.KERNEL, profiling.TRANSFER, profiling.OPERATION}


def test_tables_on_the_gpu_are_drawn_from_normals(cupy):
    normals = _Normals(cupy)
    first, second = (normals.standard_normal((5000,), np.float32).get() for _ in "ab")
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


@pytest.mark.usefixtures("needs_standin")
def test_a_rounds_host_time_comes_with_its_launches():
    note = host_costs.round_time(TINY, [OURS], ON_GPU)[OURS]["note"]
    kernels, calls = (float(word) for word in note.split()[3:7:3])
    assert kernels > 2
    assert calls > 0
