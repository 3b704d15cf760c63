"""The results file: the runs, with their hardware and versions, and their cases."""

import dataclasses
import datetime
import hashlib
import importlib.metadata
import json
import platform
import subprocess
from pathlib import Path
from typing import Any

import psutil

from bench.cases import Case, Entries
from tests import standin

Results = dict[str, Any]
Record = dict[str, Any]

# The gpu suite's name in results from the stand-in, which are kept apart from a GPU's.
REHEARSAL = "stand-in"

_PACKAGES = (
    "gpuforest numpy numba scikit-learn scikit-learn-intelex xgboost lightgbm cupy "
    "cuml shap quantile-forest pandas polars"
)


def _processor() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    names = (line.partition(":")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine()).strip()


def describe_gpu() -> str | None:
    """Name the GPU that gpuforest would use, if any."""
    from gpuforest.kernels.choice import CudaUnavailableError, open_gpu

    try:
        index = open_gpu(None).device.id
    except CudaUnavailableError:
        return None
    if standin.is_active():
        return "a stand-in driver on the CPU, and no GPU"
    from cupy.cuda import runtime

    card = runtime.getDeviceProperties(index)
    return (
        f"{card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB, "
        f"CUDA driver {runtime.driverGetVersion()}"
    )


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        run = subprocess.run(
            command, cwd=Path(__file__).parent, capture_output=True, text=True
        )
    except OSError:
        return None
    return run.stdout.strip() or None


def describe_run(gpu: str | None, **facts: Any) -> dict[str, Any]:
    versions = {
        each.name: each.version
        for each in importlib.metadata.distributions()
        # Some are named for their build, as cupy-cuda13x is.
        if each.name.replace("_", "-").split("-c")[0] in _PACKAGES.split()
    }
    return facts | {
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "commit": _commit(),
        "hardware": {
            "processor": _processor(),
            "logical cores": psutil.cpu_count(),
            "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
            "gpu": gpu,
        },
        "versions": {"python": platform.python_version()} | versions,
    }


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def record_of(case: Case, entries: Entries, run: dict[str, Any]) -> Record:
    work = ""
    if case.model is not None:
        steps = "rounds" if case.model.is_booster else "trees"
        work = f"{case.data}; {case.model.size} {steps}".replace(" 1 trees", " 1 tree")
        work += f"; on {case.rows:,} rows" if case.rows and case.rows > 1 else ""
    conditions = [run[fact] for fact in ("hardware", "threads", "scale")]
    return {
        "suite": run["suite"],
        "group": case.group,
        "name": case.name,
        "work": work,
        "parameters": case.model and case.model.parameters,
        "unit": case.unit,
        "peers": case.peers,
        "goal": dataclasses.asdict(case.goal),
        "conditions": fingerprint(case.data, case.model, case.seeds, conditions),
        "entries": {name: e | {"run": run["id"]} for name, e in entries.items()},
    }


def merge(results: Results, more: Results) -> Results:
    """Add newer results, keeping the older entries that are comparable with them."""
    cases = dict(results["cases"])
    for key, record in more["cases"].items():
        if key in cases and cases[key]["conditions"] == record["conditions"]:
            record = record | {"entries": cases[key]["entries"] | record["entries"]}
        cases[key] = record
    used = {e["run"] for record in cases.values() for e in record["entries"].values()}
    runs = results["runs"] | more["runs"]
    return {"runs": {key: runs[key] for key in runs if key in used}, "cases": cases}


def empty() -> Results:
    return {"runs": {}, "cases": {}}


def read(path: Path) -> Results:
    results = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(results, dict) or results.keys() != empty().keys():
        raise ValueError(f"{path} does not hold benchmark results.")
    return results


def write(content: Any, path: Path) -> None:
    """Write JSON, so that an interruption leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.partial")
    draft.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    draft.replace(path)
