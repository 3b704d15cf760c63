"""Save an estimator to a file that holds no code, and load it."""

import os
from collections.abc import Mapping
from typing import IO, Any

from gpuforest.arrays import Array
from gpuforest.estimators.base import Estimator, pinned
from gpuforest.io import container
from gpuforest.io.atomic import replacing
from gpuforest.io.errors import FORMAT, ModelFileError, require, require_fields
from gpuforest.io.families import check_family
from gpuforest.io.migrations import migrated
from gpuforest.io.parameters import CLASSES, decode_estimator, encode_estimator
from gpuforest.io.state import from_state, to_state

Place = str | os.PathLike[str] | IO[bytes]
_INIT = "init/"  # Begins the names of an initial estimator's arrays.
_MOST_INITS = 8


def _stored(model: Any, role: str) -> tuple[dict[str, Any], dict[str, Array]]:
    if type(model) not in CLASSES.values():
        hint = "Use pickle for it, since loading it needs its code."
        if type(getattr(model, "best_estimator_", None)) in CLASSES.values():
            hint = "Save its best_estimator_."
        elif isinstance(model, str | os.PathLike):
            hint = "The model comes first: save(model, path)."
        raise TypeError(
            f"A model file holds only gpuforest's own estimators, and {role} is a "
            f"{type(model).__module__}.{type(model).__name__}. {hint}"
        )
    model = pinned(model)[0]
    state, arrays = to_state(model._fitted)
    init = None
    if model._fitted.init is not None:
        init, init_arrays = _stored(model._fitted.init, "the booster's init")
        arrays |= {_INIT + name: array for name, array in init_arrays.items()}
    return {"estimator": encode_estimator(model), "state": state, "init": init}, arrays


def _restored(
    stored: Any, arrays: Mapping[str, Array], version: int, depth: int = 0
) -> Estimator:
    require_fields(stored, "the model", estimator=dict, state=dict, init=dict | None)
    model: Estimator = decode_estimator(stored["estimator"])
    init = None
    if stored["init"] is not None:
        require(depth < _MOST_INITS, "the initial estimators are nested too deeply")
        own = {
            n.removeprefix(_INIT): a for n, a in arrays.items() if n.startswith(_INIT)
        }
        init = _restored(stored["init"], own, version, depth + 1)
    fitted = from_state(*migrated(version, stored["state"], arrays), init)
    check_family(type(model), fitted)
    return model._adopt(fitted)


def save(model: Estimator, path: Place) -> None:
    """Write a fitted estimator to a path, or to an open binary file.

    If saving to a path fails or is interrupted, a file that was there stays whole.
    A parameter that is code, such as a CustomLoss, is saved by name alone: the loaded
    model predicts the same, and needs that parameter set again before another fit.
    """
    stored, arrays = _stored(model, "the model")
    try:
        # What could not be loaded must replace nothing.
        _restored(stored, arrays, FORMAT)
    except ModelFileError as error:
        raise ValueError(f"This model cannot be saved. {error}") from error
    if not isinstance(path, str | os.PathLike):
        container.write(path, stored, arrays)
        return
    with replacing(path) as file:
        container.write(file, stored, arrays)


def load(path: Place) -> Any:
    """Read the estimator that `save` wrote, from a path or an open binary file.

    This runs no code from the file, and needs no GPU. A file that is damaged,
    inconsistent or from a newer release raises ModelFileError.
    """
    if not isinstance(path, str | os.PathLike):
        return _restored(*container.read(path))
    with open(path, "rb") as file:
        try:
            return load(file)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {os.fspath(path)!r}. {error}") from None
