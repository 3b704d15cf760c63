"""What each family of estimators takes for granted in its fitted state."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data.limits import MAX_ROWS
from gpuforest.estimators.base import Estimator
from gpuforest.fitted import Fitted
from gpuforest.formulas.lifetimes import DISTRIBUTIONS
from gpuforest.io.errors import require, require_array, require_integer


def _floats(fitted: Fitted, name: str, *shape: int | None) -> Array:
    return require_array(fitted.attributes.get(name), np.float64, shape, name)


def _check_outputs(
    fitted: Fitted, links: tuple[str, ...], turns: int, width: int
) -> None:
    model = fitted.model
    require(fitted.link in links, "the link does not suit the estimator")
    require(
        (model.trees_per_round, model.trees.values.shape[1]) == (turns, width),
        "the trees' values do not match the classes or outputs",
    )


def _check_means(fitted: Fitted) -> None:
    _check_outputs(
        fitted, ("identity",), 1, sum(fitted.class_counts) or fitted.n_outputs
    )


def _check_tree(fitted: Fitted) -> None:
    _check_means(fitted)
    require(fitted.model.trees.n_trees == 1, "a decision tree must be one tree")


def _check_bagged(fitted: Fitted) -> None:
    _check_means(fitted)
    require(fitted.classes or not fitted.votes, "a regressor cannot vote")
    if fitted.bags is None and not fitted.has_mixed_bags:
        require_integer(fitted.attributes.get("_n_rows"), 1, MAX_ROWS, "_n_rows")
    if "oob_curve_" in fitted.attributes:
        _floats(fitted, "oob_curve_", fitted.model.n_rounds)


def _check_adaboost(fitted: Fitted) -> None:
    classes = sum(fitted.class_counts)
    link = {0: "identity", 2: "logit"}.get(classes, "softmax")
    _check_outputs(fitted, (link,), 1, classes or 1)
    _floats(fitted, "estimator_errors_", fitted.model.n_rounds)
    strengths = _floats(fitted, "estimator_weights_", fitted.model.n_rounds)
    require(
        strengths.min() >= 0.0 and strengths[0] > 0.0 and strengths.max() < np.inf,
        "the trees' weights must be positive and finite",
    )


def _check_boosted(fitted: Fitted) -> None:
    classes = sum(fitted.class_counts)
    require(classes != 1, "a booster needs two classes")
    links = {0: ("identity", "log"), 2: ("logit", "half_logit")}
    turns = classes if classes > 2 else 1
    _check_outputs(fitted, links.get(classes, ("softmax",)), turns, 1)


def _check_curves(fitted: Fitted) -> int:
    """Check what both boosters keep of their scores, and give the rounds that ran."""
    kept, rounds = fitted.attributes, fitted.model.n_rounds
    run = require_integer(kept.get("_rounds_run", rounds), rounds, MAX_ROWS, "rounds")
    if kept.get("best_iteration_") is not None:
        require_integer(kept["best_iteration_"], 1, run, "best_iteration_")
    if "_eval_names" in kept:
        names = kept["_eval_names"]
        is_text = isinstance(names, np.ndarray) and names.dtype.kind == "U"
        require(is_text and names.shape[1:] == (2,), "the scores' names are no pairs")
        _floats(fitted, "_eval_scores", len(names), None)
    return run


def _check_friedman(fitted: Fitted) -> None:
    _check_boosted(fitted)
    names = ["train_score_", "_learning_rates"]
    if "oob_score_" in fitted.attributes:
        require(
            type(fitted.attributes["oob_score_"]) is float, "oob_score_ is no float"
        )
        names += ["oob_scores_", "oob_improvement_"]
    for name in names:
        _floats(fitted, name, _check_curves(fitted))
    if fitted.init is not None:
        start = fitted.init._fitted
        require(
            (start.schema.n_features, start.n_outputs, start.class_counts)
            == (fitted.schema.n_features, 1, fitted.class_counts),
            "the initial estimator has other features or classes",
        )


def _check_several_outputs(fitted: Fitted) -> None:
    """A round has a tree for each output, or one with vector leaves."""
    counts, outputs = fitted.class_counts, len(fitted.model.baseline)
    links: tuple[str, ...] = ("identity", "log", "sorted")
    if counts:
        links = ("softmax",) if len(counts) == 1 else ("logits",)
        wanted = (outputs,) if len(counts) == 1 and outputs > 2 else (2,) * outputs
        require(counts == wanted, "the trees' values do not match the classes")
    turns = outputs if fitted.model.trees_per_round > 1 else 1
    _check_outputs(fitted, links, turns, outputs // turns)
    if fitted.link == "sorted":
        shares = _floats(fitted, "quantiles_", outputs)
        require(all(np.diff([0, *shares, 1]) > 0), "the quantiles must increase")


def _check_newton(fitted: Fitted) -> None:
    if max(len(fitted.model.baseline), fitted.n_outputs) > 1 or fitted.link == "sorted":
        _check_several_outputs(fitted)
    else:
        _check_boosted(fitted)
    _check_curves(fitted)
    for name in ("train_score_", "validation_score_"):
        _floats(fitted, name, None)


def _check_scores(fitted: Fitted) -> None:
    _check_newton(fitted)
    _check_outputs(fitted, ("identity",), 1, 1)


def _check_survival(fitted: Fitted) -> None:
    _check_scores(fitted)
    known = fitted.attributes
    require_integer(known.get("_noise", 0), 0, len(DISTRIBUTIONS) - 1, "_noise")
    if "_curve_rounds" not in known:  # It was saved during its fit.
        return
    require_integer(known["_curve_rounds"], 0, MAX_ROWS, "_curve_rounds")
    times = _floats(fitted, "event_times_", None)
    require((np.diff(times) > 0.0).all(), "the event times must rise")
    if "_noise" in known:
        scale = known.get("scale_")
        require(type(scale) is float and scale > 0.0, "scale_ is no positive float")
    else:
        hazards = _floats(fitted, "baseline_hazard_", len(times))
        rises = np.diff(hazards, prepend=0.0) >= 0.0
        require(rises.all(), "the baseline hazard is not valid")


_CHECKS = {
    "AdaBoost": _check_adaboost,
    "Bagging": _check_bagged,
    "DecisionTree": _check_tree,
    "ExtraTrees": _check_bagged,
    "GradientBoosting": _check_friedman,
    "HistGradientBoosting": _check_newton,
    "HistGradientBoostingRanker": _check_scores,
    "HistGradientBoostingSurvival": _check_survival,
    "RandomForest": _check_bagged,
}


def check_family(kind: type[Estimator], fitted: Fitted) -> None:
    """Refuse a state that this class could not have fitted."""
    family = kind.__name__.removesuffix("Classifier").removesuffix("Regressor")
    require(
        kind._is_classifier == (fitted.classes is not None),
        "a classifier, and only a classifier, must have classes",
    )
    require(
        kind._is_multi_output or fitted.n_outputs == 1, "there are too many outputs"
    )
    require(
        fitted.init is None or family == "GradientBoosting",
        f"a {kind.__name__} has no initial estimator",
    )
    taken: dict[str, Any] = replace(fitted, attributes={}).shown()
    for name in fitted.attributes:
        require(
            name not in taken and not hasattr(kind, name),
            f"the attribute {name} would hide one of {kind.__name__}'s own",
        )
    _CHECKS[family](fitted)
