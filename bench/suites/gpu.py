"""The GPU targets, which are set for an H100."""

from dataclasses import replace
from functools import partial

from bench import emulated, gpu, host_costs
from bench.cases import Case, Goal, Model
from bench.gpu_data import HostFrame, OnGpu
from bench.memory import device_memory
from bench.profiling import profile
from bench.suites.models import booster, forest
from bench.timing import time_fit, time_predict, time_shap

_table = partial(OnGpu, test_rows=200_000)
DEPTH_8 = booster(100, depth=8)
DEFAULTS = Model("HistGradientBoosting", {"early_stopping": True})
MILLION, COVER = _table(1_000_000), _table(465_000, 54, classes=7, flags=44)
REGRESSION = replace(MILLION, classes=0)
XGBOOST, TWICE, THRICE = ("xgboost",), Goal(ratio=2), Goal(ratio=3)

BOOSTING = {
    "depth8-10M": (_table(10_000_000), DEPTH_8),
    "depth8-100k": (_table(100_000), DEPTH_8),
    "depth8-1M": (MILLION, DEPTH_8),
    "defaults-1M": (MILLION, DEFAULTS),
    "255-leaves-1M": (MILLION, booster(100).having(max_leaf_nodes=255)),
    "depth8-wide": (OnGpu(400_000, 2_000), DEPTH_8),
    "depth8-7-classes": (replace(COVER, rows=500_000), DEPTH_8),
}
FORESTS = {
    "forest-7-classes": (COVER, forest(100, max_depth=30)),
    "forest-regression": (REGRESSION, forest(100)),
}
FOREST_SECONDS = {"forest-7-classes": 0.4, "forest-regression": 1.5}
WORKLOADS = BOOSTING | FORESTS
SINGLE_TREE = (REGRESSION, Model("DecisionTree"))
FRAME = (HostFrame(10_000_000), DEPTH_8)
PREDICTION = (OnGpu(1_000_000, test_rows=10_000_000), DEPTH_8)

EQUALITY = {
    "depth8-regression": (OnGpu(2_000_000, classes=0), booster(20, 8)),
    "depth8-wide": (OnGpu(50_000, 2_000, 0, test_rows=5_000), booster(3, 8)),
    "depth8-7-classes": (COVER, booster(5, 8)),
    "defaults": (OnGpu(500_000), DEFAULTS.sized(30)),
    "forest-7-classes": (COVER, forest(16, max_depth=30)),
    "forest-regression": (OnGpu(500_000, classes=0), forest(16)),
}
PORTABLE = {
    "depth8": (OnGpu(100_000, classes=0), booster(10, 8)),
    "forest": (OnGpu(100_000), forest(4, max_depth=12)),
}

_case = partial(Case, limit_seconds=120)
_check = partial(_case, goal=Goal(at_most=0), is_check=True)


def _equality(group: str, name: str, *work: object) -> Case:
    unit = "differences from the CPU"
    return _check(group, name, gpu.compare_with_cpu, *work, unit=unit)


def _speed(name: str, *work: object, **more: object) -> Case:
    return _case("speed", name, time_fit, *work, **more)


# What matters most comes first, as time on a GPU may run out.
ON_HARDWARE = [
    _equality("check", "depth8", MILLION, booster(10, 8)),
    *(_case("profile", name, profile, *work) for name, work in WORKLOADS.items()),
    _case("profile", "single-tree", profile, *SINGLE_TREE),
    _case("profile", "host-frame", profile, *FRAME, needs=("pandas",)),
    *(_speed(name, *work, XGBOOST, THRICE) for name, work in BOOSTING.items()),
    *(
        _speed(name, *work, ("cuml",), Goal(at_most=FOREST_SECONDS[name]))
        for name, work in FORESTS.items()
    ),
    _speed("single-tree", *SINGLE_TREE),
    _speed("host-frame", *FRAME, XGBOOST, THRICE, needs=("pandas",)),
    *(
        _speed(f"graphs-off-{name}", *BOOSTING[name], extras=("gpuforest-no-graphs",))
        for name in ("depth8-100k", "defaults-1M")
    ),
    _case("speed", "predict-10M", time_predict, *PREDICTION, XGBOOST, TWICE),
    _case("speed", "shap", time_shap, *PREDICTION, XGBOOST, TWICE, rows=100_000),
    # No target: this is the only forest of XGBoost's that it grows in good time.
    _speed(
        "forest-depth-12",
        REGRESSION,
        forest(32, max_depth=12),
        extras=("xgboost-forest-mode", "cuml"),
    ),
    *(
        _check(
            "tests",
            name,
            gpu.run_tests,
            unit="exit status",
            needs=("pytest",),
            limit_seconds=600,
        )
        for name in ("hardware", "memory", "equality")
    ),
    *(
        _case("memory", name, device_memory, *work, XGBOOST, Goal(1), unit="bytes")
        for name, work in BOOSTING.items()
    ),
    *(
        _case("memory", name, device_memory, *work, ("cuml",), unit="bytes")
        for name, work in FORESTS.items()
    ),
    *(_equality("equality", name, *work) for name, work in EQUALITY.items()),
    *(
        replace(case, extras=("gpuforest-array_api",))
        for name, work in PORTABLE.items()
        for case in (
            _case("array_api", name, time_fit, *work),
            _equality("array_api", f"{name}-equality", *work),
        )
    ),
]


def _small(data: OnGpu, model: Model) -> tuple[OnGpu, Model]:
    """Shrink a workload to what the emulator runs in seconds."""
    features = min(data.features, 70)
    return replace(data, rows=300, test_rows=50, features=features), model.sized(2)


EMULATED = [
    *(
        replace(_equality("equality", name, *_small(*work)), limit_seconds=600)
        for name, work in EQUALITY.items()
    ),
    *(
        Case("counts", name, emulated.count, *_small(*work), unit="launches")
        for name, work in WORKLOADS.items()
        if name != "depth8-1M"
    ),
    Case(
        "host",
        "round-depth8",
        host_costs.round_time,
        OnGpu(100_000, test_rows=1),
        booster(64, depth=8),  # Too few for their trees to be fetched on the way.
        goal=Goal(at_most=60e-6),
    ),
    *(
        Case(
            "host",
            f"compile-{name}",
            host_costs.compile_time,
            OnGpu(2_000, test_rows=1),
            model,
            goal=Goal(at_most=20),
        )
        for name, model in (("booster", booster(5, depth=8)), ("forest", forest(2)))
    ),
]
