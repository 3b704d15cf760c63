"""A fitted state as JSON and arrays: what both a model file and a pickle hold."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, get_args

import numpy as np

from gpuforest.arrays import Array
from gpuforest.boosting.links import Link
from gpuforest.data import Schema, classes_from_state, classes_to_state
from gpuforest.data.limits import MAX_ROWS
from gpuforest.ensembles.sampling import Bags, FeatureBags
from gpuforest.explain.state import check_state
from gpuforest.fitted import Fitted
from gpuforest.formulas.random import KEY_MASK
from gpuforest.io.errors import (
    FORMAT,
    refusing,
    require,
    require_array,
    require_fields,
    require_format,
    require_indices,
    require_integer,
)
from gpuforest.io.migrations import migrated
from gpuforest.io.trees import model_from_arrays, model_to_arrays

# An attribute lands in the estimator's dict, where another name could hide a method.
_ATTRIBUTE_NAME = re.compile(r"(?!_state$)(_[a-z][a-z0-9_]*|[a-z][a-z0-9_]*_)")


def to_state(fitted: Fitted) -> tuple[dict[str, Any], dict[str, Array]]:
    """Give all but the initial estimator. The arrays are not copied."""
    schema, arrays = fitted.schema.to_state()
    arrays |= model_to_arrays(fitted.model)
    classes = bags = None
    if fitted.classes is not None:
        classes, class_arrays = classes_to_state(fitted.classes)
        arrays |= class_arrays
    if fitted.bags is not None:
        bags = dict(vars(fitted.bags))
        for name in ("weights", "groups"):
            if bags[name] is not None:
                arrays[f"bags/{name}"] = bags[name]
            bags[name] = bags[name] is not None
    for name, value in fitted.attributes.items():
        if value is not None:
            arrays[f"attributes/{name}"] = np.asarray(value)
    state = {
        "schema": schema,
        "classes": classes,
        "seed": fitted.seed,
        "device": fitted.device,
        "link": fitted.link,
        "votes": fitted.votes,
        "bags": bags,
        "has_mixed_bags": fitted.has_mixed_bags,
        "feature_bags": fitted.feature_bags and asdict(fitted.feature_bags),
        "attributes": list(fitted.attributes),
    }
    return state, arrays


def _bags(state: Any, arrays: Mapping[str, Array]) -> Bags:
    numbers = {"seed": int, "units": int, "draws": int}
    flags = dict.fromkeys(("replace", "weights", "groups", "withholds"), bool)
    state = require_fields(state, "bags", **numbers, **flags)
    require_integer(state["seed"], 0, KEY_MASK, "the bags' seed")
    drawable = units = require_integer(state["units"], 1, MAX_ROWS, "the bags' units")
    weights = groups = None
    if state["weights"]:
        weights = arrays.get("bags/weights")
        weights = require_array(weights, np.float64, (units,), "bags/weights")
        require(
            weights.min() >= 0.0 and 0.0 < weights.max() < np.inf,
            "the bags' weights must be finite, not negative and not all zero",
        )
        drawable = int(np.count_nonzero(weights))
    if state["groups"]:
        groups = require_array(arrays.get("bags/groups"), np.int32, (None,), "groups")
        require(units <= len(groups), "there are more groups than rows")
        require_indices(groups, units, "the rows' groups")
    most = MAX_ROWS if state["replace"] else drawable
    require_integer(state["draws"], 1, most, "the bags' draws")
    return Bags(**state | {"weights": weights, "groups": groups})


def _feature_bags(state: Any, features: int) -> FeatureBags:
    kinds = {"seed": int, "features": int, "draws": int, "replace": bool}
    state = require_fields(state, "feature_bags", **kinds)
    require_integer(state["seed"], 0, KEY_MASK, "the feature bags' seed")
    require_integer(state["features"], features, features, "the feature bags' size")
    require_integer(state["draws"], 1, features, "the feature bags' draws")
    return FeatureBags(**state)


def _attributes(names: list[Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
    attributes = {}
    for name in names:
        require(
            isinstance(name, str) and _ATTRIBUTE_NAME.fullmatch(name),
            f"{name!r:.80} cannot be the name of a fitted attribute",
        )
        array = arrays.get(f"attributes/{name}")
        attributes[name] = array if array is None or array.ndim else array.item()
    return attributes


def from_state(state: Any, arrays: Mapping[str, Array], init: Any = None) -> Fitted:
    """Rebuild a state from `to_state`; ModelFileError if it is inconsistent."""
    state = require_fields(
        state,
        "the state",
        schema=dict,
        classes=list | None,
        seed=int,
        device=str,
        link=str,
        votes=bool,
        bags=dict | None,
        has_mixed_bags=bool,
        feature_bags=dict | None,
        attributes=list,
    )
    require_integer(state["seed"], 0, KEY_MASK, "seed")
    require(state["link"] in get_args(Link), "the link is unknown")
    with refusing():
        state["schema"] = schema = Schema.from_state(state["schema"], arrays)
        if state["classes"] is not None:
            state["classes"] = classes_from_state(state["classes"], arrays)
    if state["bags"] is not None:
        state["bags"] = _bags(state["bags"], arrays)
    if state["feature_bags"] is not None:
        state["feature_bags"] = _feature_bags(state["feature_bags"], schema.n_features)
    state["attributes"] = _attributes(state["attributes"], arrays)
    fitted = Fitted(**state, model=model_from_arrays(arrays, schema), init=init)
    with refusing():
        check_state(fitted.attributes, fitted.model, fitted.bags)
    return fitted


def pickled(fitted: Fitted) -> tuple[Any, ...]:
    """Give `unpickle`'s arguments, which are plain data."""
    return FORMAT, *to_state(fitted), fitted.init


def unpickle(
    version: int, state: Any, arrays: Mapping[str, Array], init: Any
) -> Fitted:
    """Pickles of format 1 name this function, so it keeps its module and name."""
    require_format(version)
    return from_state(*migrated(version, state, arrays), init)
