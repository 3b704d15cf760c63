"""Print versions and devices, compile the kernels, and compare devices' models."""

import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuforest import estimators
from gpuforest.arrays import Array, to_host
from gpuforest.data.survey import SAMPLE_ROWS
from gpuforest.kernels.choice import open_gpu
from gpuforest.kernels.cpu import cache
from gpuforest.kernels.host import count_threads, free_host_bytes

_PACKAGES = ("gpuforest", "numpy", "scipy", "scikit-learn", "numba", "llvmlite")
_SMALL_ROWS, _LEVELS = 400, 12
Answers = dict[str, Array]


class Case(NamedTuple):
    """An estimator of a few trees, and the seeded table that it is given."""

    estimator: str
    classes: int  # 0 in regression.
    rows: int = _SMALL_ROWS
    dtype: type = np.float64
    is_messy: bool = True  # With gaps, weights and a categorical feature.
    flags: int = 0  # Rare ones, which are stored sparsely if they are many.

    def __str__(self) -> str:
        classes = f", {self.classes} classes" * bool(self.classes)
        return self.estimator + classes + ", sparse" * bool(self.flags)

    def table(self) -> tuple[Array, Array, Array | None]:
        random = np.random.default_rng(0)
        X = random.normal(size=(self.rows, 5))
        X[:, 0], X[:, 1] = random.integers(_LEVELS, size=self.rows), X[:, 1] > 0
        y: Array = X[:, 0] % 3 + 2 * X[:, 2] + random.normal(size=self.rows)
        if self.classes:
            y = np.argsort(np.argsort(y)) * self.classes // self.rows
        X = np.column_stack([X, random.random((self.rows, self.flags)) < 0.08])
        if not self.is_messy:
            return X.astype(self.dtype), y, None
        X[::9, 2] = np.nan
        return X.astype(self.dtype), y, random.uniform(0.5, 2.0, self.rows)

    def answers(
        self, move: Callable[[Array], Array] = np.asarray, **place: Any
    ) -> Answers:
        """Fit and predict. `move` takes the rows to where the prediction is to run."""
        model = getattr(estimators, self.estimator)(random_state=0, **place)
        sizes = {"n_estimators", "max_iter"} & model.get_params().keys()
        model.set_params(**dict.fromkeys(sizes, 3))
        if self.is_messy:
            model.set_params(categorical_features=[0])
        X, y, weights = self.table()
        given = {"sample_weight": weights}
        if self.estimator.endswith("Ranker"):
            # Some queries are long enough to be cut into pieces.
            qid = np.arange(self.rows) ** 2 // (8 * self.rows)
            y, given = np.digitize(y, [0, 2]), {"qid": qid}
            model.set_params(ndcg_at=3, truncation_level=3, early_stopping=True)
        elif self.estimator.endswith("Survival"):
            y = np.column_stack([X[:, 3] > 0, np.exp(y)])
        model.fit(X, y, **given).score(X, y, **given)
        found = dict(model._fitted.model.trees._asdict())
        for method in ("predict", "predict_proba", "predict_survival_function"):
            if hasattr(model, method):
                found[method] = to_host(getattr(model, method)(move(X)))
        return found


def small_cases() -> list[Case]:
    return [Case("HistGradientBoostingRegressor", 0, flags=150)] + [
        Case(name, classes)
        for name in estimators.__all__
        for classes in ((2, 3) if name.endswith("Classifier") else (0,))
    ]


def _compile_the_rest() -> None:
    """Reach the CPU kernels for SHAP, and for large, plain or float32 tables."""
    for case in small_cases():
        case._replace(is_messy=False).answers(device="cpu", n_jobs=2)
        case._replace(flags=20).answers(device="cpu", n_jobs=2)
        is_plain = case.estimator.endswith(("Classifier", "Regressor"))
        if case.estimator.startswith("Hist") and is_plain and not case.flags:
            for dtype in (np.float32, np.float64):
                large = Case(case.estimator, case.classes, 2 * SAMPLE_ROWS, dtype)
                large.answers(device="cpu", n_jobs=2)
                large._replace(is_messy=False).answers(device="cpu", n_jobs=2)
    X, y, _ = Case("", 0).table()
    estimators.RandomForestRegressor(2, device="cpu").fit(X, y).shap_values(X[:2])


def _faults(
    expected: dict[Case, Answers], answer: Callable[[Case], Answers]
) -> Iterator[str]:
    for case, wanted in expected.items():
        found = answer(case)
        names = [
            name
            for name in wanted
            if not np.array_equal(found[name], wanted[name], equal_nan=True)
        ]
        if names:
            yield f"{case}: DIFFERENT {', '.join(names)}"


def _agrees(
    name: str, expected: dict[Case, Answers], answer: Callable[[Case], Answers]
) -> bool:
    print(f"{name}: comparing {len(expected)} fits with the CPU kernels'", flush=True)
    try:
        faults = list(_faults(expected, answer))
    except Exception as error:  # One broken device must not hide the others.
        faults = [f"FAILED with {type(error).__name__}: {error}"]
    for line in faults or ["all equal, bit for bit"]:
        print(f"{name}: {line}", flush=True)
    return not faults


def _gpu_agrees(index: int, expected: dict[Case, Answers]) -> bool:
    name = f"cuda:{index}"

    def answer(case: Case) -> Answers:
        runtime = open_gpu(index)
        with runtime.activate():
            return case.answers(runtime.asarray, device=name)

    return _agrees(name, expected, answer)


def _show_host() -> None:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in _PACKAGES:
        installed = importlib.metadata.distributions(name=name)
        print(name, next((each.version for each in installed), "is not installed"))
    print(f"cpu: {count_threads(None)} threads, {free_host_bytes() >> 20:,} MiB free")


def _show_gpus() -> int:
    """Describe the GPUs, and count them."""
    try:
        import cupy

        cuda = cupy.cuda.runtime
        print("cupy", cupy.__version__)
        count: int = cuda.getDeviceCount()
    except (ImportError, OSError, RuntimeError) as error:
        print(f"No GPU is used: {error}")
        return 0
    print(f"CUDA driver {cuda.driverGetVersion()}, runtime {cuda.runtimeGetVersion()}")
    for index in range(count):
        card = cuda.getDeviceProperties(index)
        print(
            f"cuda:{index}: {card['name'].decode()}, compute capability "
            f"{card['major']}.{card['minor']}, {card['totalGlobalMem'] >> 20:,} MiB"
        )
    return count


def run() -> bool:
    """Tell whether the portable kernels and every GPU give the CPU kernels' models."""
    _show_host()
    gpus = _show_gpus()
    print("cpu: compiling or loading the kernels", flush=True)
    expected = {case: case.answers(device="cpu", n_jobs=2) for case in small_cases()}
    _compile_the_rest()
    kept = [folder for folder in cache.folders() if any(folder.glob("*.kernel"))]
    print(
        "cpu: kernels are kept in",
        ", ".join(map(str, kept)) or "no folder, as none can be written",
    )
    verdicts = [
        _agrees(
            "array_api",
            expected,
            lambda case: case.answers(device="cpu", kernels="array_api"),
        ),
        *(_gpu_agrees(index, expected) for index in range(gpus)),
    ]
    return all(verdicts)
