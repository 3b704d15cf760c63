"""A raw table, and small fitted models that together use all of the stored state."""

import functools

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier as TheirTree

import gpuforest as gf


def raw_table(rows=300, seed=0):
    """Give a frame of every kind of column, and a number that depends on each."""
    random = np.random.default_rng(seed)
    size = random.normal(size=rows)
    ratio = random.choice([-np.inf, -1.0, 0.0, 2.5, np.inf, np.nan], rows)
    town = random.integers(5, size=rows)
    floor = random.choice([2, 3, 7, 40], rows)
    days = random.integers(1000, size=rows)
    X = pd.DataFrame(
        {
            "size": np.where(random.random(rows) < 0.1, np.nan, size),
            "ratio": ratio,
            "town": np.array(["Ávila", "b$", "_c", "d\n", None], object)[town],
            "floor": pd.Categorical(floor),
            "sold": pd.Timestamp("2020-01-01 00:00:00.5") + pd.to_timedelta(days, "D"),
            "lift": random.random(rows) < 0.5,
        }
    )
    y = size + 2 * np.isnan(ratio) - (ratio < -1) + town % 2 + (floor == 7) + days / 500
    return X, y + X["lift"].to_numpy() + 0.1 * random.normal(size=rows)


def labels(y, names):
    cuts = np.quantile(y, np.arange(1, len(names)) / len(names))
    return np.asarray(names)[np.searchsorted(cuts, y)]


def _recipes(y):
    two, three = labels(y, [False, True]), labels(y, ["low", "mid", "high"])
    both = np.column_stack([labels(y, [1, 2]), labels(-y, [5, 6, 7])])
    weights, groups = 1.0 + np.arange(len(y)) % 3, np.arange(len(y)) // 2
    few, positive = {"n_estimators": 4, "max_depth": 4}, np.exp(y / 3)
    many = {"n_estimators": 30, "max_depth": 2, "oob_score": True}
    start = gf.DecisionTreeClassifier(max_depth=1, random_state=0, device="cpu")
    return {
        "tree_classifier": (gf.DecisionTreeClassifier(max_depth=4), both),
        "tree_regressor": (gf.DecisionTreeRegressor(max_leaf_nodes=12), y),
        "forest_classifier": (
            gf.RandomForestClassifier(**many, voting="hard", class_weight={"low": 2}),
            three,
            {"sample_weight": weights},
        ),
        "forest_regressor": (
            gf.RandomForestRegressor(**many, store_leaf_targets=True),
            y,
            {"groups": groups},
        ),
        "extra_classifier": (gf.ExtraTreesClassifier(**few), two),
        "extra_regressor": (
            gf.ExtraTreesRegressor(**few, store_leaf_targets=True),
            np.column_stack([y, y**2]),
        ),
        "bagging_classifier": (
            gf.BaggingClassifier(TheirTree(max_depth=3), 4, max_features=0.5),
            three.astype(object),
        ),
        "bagging_regressor": (
            gf.BaggingRegressor(
                gf.DecisionTreeRegressor(max_depth=3),
                4,
                bootstrap=False,
                max_samples=0.5,
            ),
            y,
            {"sample_weight": weights - 1.0},
        ),
        "adaboost_binary": (gf.AdaBoostClassifier(n_estimators=5), two),
        "adaboost_classifier": (gf.AdaBoostClassifier(n_estimators=5), three),
        "adaboost_regressor": (gf.AdaBoostRegressor(n_estimators=5), y),
        "friedman_binary": (
            gf.GradientBoostingClassifier(**few, loss="exponential"),
            two,
        ),
        "friedman_classifier": (
            gf.GradientBoostingClassifier(**few, init=start),
            three,
        ),
        "friedman_regressor": (
            gf.GradientBoostingRegressor(**few, loss="huber", subsample=0.7),
            y,
        ),
        "newton_binary": (gf.HistGradientBoostingClassifier(max_iter=4), two),
        "newton_classifier": (gf.HistGradientBoostingClassifier(max_iter=3), three),
        "newton_regressor": (
            gf.HistGradientBoostingRegressor(
                "poisson", max_iter=4, early_stopping=True
            ),
            positive,
        ),
    }


NAMES = list(_recipes(np.arange(6.0)))


@functools.cache
def fitted(name):
    """Give a model that tests share, and so must not change."""
    X, y = raw_table()
    model, target, *options = _recipes(y)[name]
    return model.set_params(random_state=0, device="cpu").fit(
        X, target, **dict(*options)
    )


def output(model, X):
    """Give the finest thing that a model predicts, as (rows, channels)."""
    answer = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return (
        np.hstack(answer)
        if isinstance(answer, list)
        else answer.reshape(len(answer), -1)
    )


def answers(model, X):
    """Give the model's predictions of every kind, by name."""
    found = {"output": output(model, X), "predict": model.predict(X)}
    if hasattr(model, "event_times_"):
        found["survival"] = model.predict_survival_function(X, [1.0, 8.0])
    if getattr(model, "store_leaf_targets", False):
        found["quantiles"] = model.predict_quantiles(X, [0.1, 0.5])
        if {"_interval_scores", "_has_quantile_intervals"} & vars(model).keys():
            found["interval"] = model.predict_interval(X)
    return found
