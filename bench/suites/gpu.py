"""The GPU targets, which are set for an H100."""

from dataclasses import replace
from functools import partial

from bench import emulated, estimates, gpu
from bench.cases import Case, Goal, Model
from bench.data import Generated
from bench.memory import device_memory
from bench.suites.models import booster, forest
from bench.timing import time_fit, time_predict, time_shap

_case = partial(Case, limit_seconds=120)
_table = partial(Generated, test_rows=200_000)
DEPTH_8 = booster(100, depth=8)
DEFAULTS = Model("HistGradientBoosting", {"early_stopping": True})
COVER = _table(465_000, 54, classes=7, flags=44)
TWICE = Goal(ratio=2)

BOOSTING = {
    "depth8-10M": (_table(10_000_000), DEPTH_8),
    "depth8-100k": (_table(100_000), DEPTH_8),
    "depth8-wide": (Generated(400_000, 2_000), DEPTH_8),
    "depth8-7-classes": (replace(COVER, rows=500_000), DEPTH_8),
    "defaults-1M": (_table(1_000_000), DEFAULTS),
}
FORESTS = {
    "forest-7-classes": (COVER, forest(100, max_depth=30)),
    "forest-regression": (_table(1_000_000, classes=0), forest(100)),
}
WORKLOADS = BOOSTING | FORESTS
PREDICTION = (Generated(1_000_000, test_rows=10_000_000), DEPTH_8)

# Without exp or log the two devices agree exactly.
EQUALITY = {
    "depth8-regression": (Generated(2_000_000, classes=0), booster(20, 8), 0.0),
    "depth8-wide": (Generated(50_000, 2_000, 0, test_rows=5_000), booster(3, 8), 0.0),
    "depth8-7-classes": (COVER, booster(5, 8), 1e-9),
    "defaults": (Generated(500_000), DEFAULTS.sized(30), 1e-9),
    "forest-7-classes": (COVER, forest(16, max_depth=30), 0.0),
    "forest-regression": (Generated(500_000, classes=0), forest(16), 0.0),
}
PORTABLE = {
    "depth8": (Generated(100_000, classes=0), booster(10, 8)),
    "forest": (Generated(100_000), forest(4, max_depth=12)),
}


def _equality(group: str, name: str, *work: object, most: float) -> Case:
    goal = Goal(at_most=most)
    unit = "difference from the CPU"
    return _case(
        group, name, gpu.compare_with_cpu, *work, goal=goal, unit=unit, is_check=True
    )


def _boosting(name: str) -> Case:
    return _case("speed", name, time_fit, *BOOSTING[name], ("xgboost",), TWICE)


ON_HARDWARE = [
    Case(
        "tests",
        "tests/cuda",
        gpu.run_tests,
        goal=Goal(at_most=0),
        unit="exit status",
        limit_seconds=120,
        is_check=True,
    ),
    *(
        _equality("equality", name, data, model, most=most)
        for name, (data, model, most) in EQUALITY.items()
    ),
    *map(_boosting, BOOSTING),
    *(
        _case("speed", name, time_fit, *FORESTS[name], ("cuml",), Goal(2, aim=aim))
        for name, aim in (("forest-7-classes", 0.4), ("forest-regression", None))
    ),
    _case("speed", "predict-10M", time_predict, *PREDICTION, ("xgboost",), TWICE),
    _case("speed", "shap", time_shap, *PREDICTION, ("xgboost",), Goal(3), rows=100_000),
    # No target: this is the only forest of XGBoost's that it grows in good time.
    _case(
        "speed",
        "forest-depth-12",
        time_fit,
        _table(1_000_000, classes=0),
        forest(32, max_depth=12),
        extras=("xgboost-forest-mode", "cuml"),
    ),
    *(
        _case("memory", name, device_memory, *work, ("xgboost",), Goal(1), unit="bytes")
        for name, work in BOOSTING.items()
    ),
    *(
        _case("memory", name, device_memory, *work, ("cuml",), unit="bytes")
        for name, work in FORESTS.items()
    ),
    *(
        case
        for name, work in PORTABLE.items()
        for case in (
            _case("array_api", name, time_fit, *work, extras=("gpuforest-array_api",)),
            replace(
                _equality("array_api", f"{name}-equality", *work, most=0.0),
                extras=("gpuforest-array_api",),
            ),
        )
    ),
    *(_case("profile", name, gpu.profile, *work) for name, work in WORKLOADS.items()),
]


def _small(data: Generated, model: Model) -> tuple[Generated, Model]:
    """Shrink a workload to what the emulator runs in seconds."""
    features = min(data.features, 70)
    return replace(data, rows=300, test_rows=50, features=features), model.sized(2)


EMULATED = [
    *(
        replace(
            _equality("equality", name, *_small(data, model), most=most),
            limit_seconds=600,
        )
        for name, (data, model, most) in EQUALITY.items()
    ),
    *(
        Case("counts", name, emulated.count, *_small(*work), unit="launches")
        for name, work in WORKLOADS.items()
    ),
    *(
        Case(
            "estimates", name, estimates.estimate, *work, unit="estimated bytes / floor"
        )
        for name, work in WORKLOADS.items()
    ),
]
