"""Estimators and their parameters as JSON. Only the classes listed here are built."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import array_api_compat
import numpy as np
from sklearn import tree as sklearn_trees

from gpuforest import estimators
from gpuforest.arrays import to_host
from gpuforest.data.levels import (
    DATETIME,
    Time,
    as_level,
    level_to_json,
    levels_from_json,
)
from gpuforest.io.errors import ModelFileError, require, require_fields, require_integer

CLASSES: dict[str, Any] = {
    name: getattr(estimators, name) for name in estimators.__all__
}
# Bagging and AdaBoost take their settings from these too.
_TEMPLATES = CLASSES | {
    f"sklearn.{name}": getattr(sklearn_trees, name)
    for kind in ("Decision", "Extra")
    for name in (f"{kind}TreeClassifier", f"{kind}TreeRegressor")
}
_NAMES = {kind: name for name, kind in _TEMPLATES.items()}
_MOST_NESTING = 32
_TWISTER_WORDS = 624


@dataclass(frozen=True, repr=False)
class Unsaved:
    """Stands for a parameter that was code. `fit` refuses it, and shows this text."""

    name: str

    def __repr__(self) -> str:
        return f"<{self.name}, which a model file cannot hold: set it again>"


def _encode(value: Any) -> Any:
    if value is None:
        return None
    if type(value) in _NAMES:
        return {"estimator": encode_estimator(value)}
    if isinstance(value, Unsaved):
        return {"unsaved": value.name}
    if isinstance(value, np.random.RandomState):
        state: Any = value.get_state(legacy=False)
        if state["bit_generator"] == "MT19937":
            return {"random": [state["state"]["pos"], *state["state"]["key"].tolist()]}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_encode, value))}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(_encode, value), key=repr)}
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return {"float": str(float(value))}
    try:
        level = as_level(value)
    except TypeError:
        return _encode_other(value)
    form = None if level is None else level_to_json(level)
    return {"level": form} if isinstance(form, list) else form


def _encode_other(value: Any) -> Any:
    """Give anything like an array as a list, and code as its name alone."""
    if array_api_compat.is_array_api_obj(value):
        return _encode(to_host(value).tolist())
    if hasattr(value, "to_pylist"):
        return _encode(value.to_pylist())
    if np.iterable(value) and hasattr(value, "__len__") and not hasattr(value, "fit"):
        return list(map(_encode, value))
    return {"unsaved": getattr(value, "__name__", type(value).__name__)}


def encode_estimator(estimator: Any) -> dict[str, Any]:
    parameters = estimator.get_params(deep=False)
    return {
        "class": _NAMES[type(estimator)],
        "parameters": {name: _encode(value) for name, value in parameters.items()},
    }


def _random_state(position: Any, key: list[Any]) -> np.random.RandomState:
    # NumPy would read outside the key from a wrong position.
    require_integer(position, 0, _TWISTER_WORDS, "random_state's position")
    require(len(key) == _TWISTER_WORDS and any(key), "random_state has no proper key")
    words = [require_integer(word, 0, 2**32 - 1, "random_state's key") for word in key]
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", np.array(words, np.uint32), position, 0, 0.0))
    return generator


def _level(form: Any) -> Any:
    (level,) = levels_from_json([form])
    if not isinstance(level, Time):
        return level
    ticks, unit = level.nanoseconds, "ns"
    if ticks % 1000 == 0:  # Microseconds reach further from 1970.
        ticks, unit = ticks // 1000, "us"
    return np.array(ticks, f"{'M' if level.kind == DATETIME else 'm'}8[{unit}]")[()]


def _decode(form: Any, depth: int) -> Any:
    require(depth < _MOST_NESTING, "the parameters are nested too deeply")
    match form:
        case None | str() | float() | int():
            return form
        case list():
            return [_decode(item, depth + 1) for item in form]
        case {"tuple": list(items)}:
            return tuple(_decode(items, depth))
        case {"set": list(items)}:
            return set(_decode(items, depth))
        case {"dict": list(pairs)}:
            return dict(_decode(pairs, depth))
        case {"float": "nan" | "inf" | "-inf" as text}:
            return float(text)
        case {"level": level}:
            return _level(level)
        case {"random": [position, *key]}:
            return _random_state(position, key)
        case {"unsaved": str(name)}:
            return Unsaved(name)
        case {"estimator": estimator}:
            return decode_estimator(estimator, depth + 1)
    raise ValueError(f"{form!r:.80} is no parameter")


def decode_estimator(form: Any, depth: int = 0) -> Any:
    """Give an unfitted estimator. A parameter that is absent keeps its default."""
    require_fields(form, "an estimator", **{"class": str, "parameters": dict})
    kind = (_TEMPLATES if depth else CLASSES).get(form["class"])
    if kind is None:
        raise ModelFileError(f"The stored class {form['class']!r:.80} is unknown.")
    parameters, known = form["parameters"], inspect.signature(kind).parameters
    if kind not in CLASSES.values():  # Another scikit-learn may have had other ones.
        parameters = {name: item for name, item in parameters.items() if name in known}
    try:
        parameters = {name: _decode(item, depth) for name, item in parameters.items()}
        if depth == 0:
            saved = {n: v for n, v in parameters.items() if not isinstance(v, Unsaved)}
            kind(**saved)._check_parameters()
        return kind(**parameters)
    except ModelFileError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelFileError(
            f"The model's parameters are not valid: {error}"
        ) from error
