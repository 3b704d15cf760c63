"""A first look: one booster and one forest, at 200,000 × 28."""

from bench.cases import Case, Goal, Model
from bench.data import Generated
from bench.memory import host_memory
from bench.suites.models import BOOSTERS, FORESTS, booster, forest
from bench.timing import time_fit, time_predict

TABLE = Generated(200_000, test_rows=200_000)
GPU = ("gpuforest-cuda",)


def _cases(group: str, model: Model, peers: tuple[str, ...], lead: float) -> list[Case]:
    converted = ("onedal-converted",) if model.is_booster else ()
    return [
        Case(group, "fit", time_fit, TABLE, model, peers, Goal(lead), GPU),
        Case(
            group, "predict", time_predict, TABLE, model, peers + converted, extras=GPU
        ),
        Case(group, "memory", host_memory, TABLE, model.sized(10), peers, unit="bytes"),
    ]


CASES = [
    *_cases("boosting", booster(100, depth=8), BOOSTERS, 1.0),
    *_cases("forest", forest(20), FORESTS, 1.5),
    # The same work on each kernel set, at a size that the portable one can bear.
    *(
        Case(
            "kernels",
            name,
            time_fit,
            Generated(5_000),
            model,
            extras=("gpuforest-array_api", *GPU),
        )
        for name, model in (("boosting", booster(5, depth=6)), ("forest", forest(4)))
    ),
]
