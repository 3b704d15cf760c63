"""Write model files for the current format: `python -m tests.io.make_fixtures`.

Once a format is released, its folder never changes: later releases must read it.
"""

import json
import pickle
from pathlib import Path

import pandas as pd

import gpuforest as gf
from gpuforest.io.errors import FORMAT
from tests.io.models import NAMES, answers, fitted, raw_table

FIXTURES = Path(__file__).with_name("fixtures")


def read_rows(folder):
    return pd.DataFrame(json.loads((folder / "rows.json").read_text())).astype(
        {"sold": "M8[ms]"}
    )


def warm_started():
    """Give a forest with recoded levels, and a feature of several columns."""
    model = gf.RandomForestRegressor(warm_start=True, random_state=0, device="cpu")
    for seed in range(3):
        X, y = raw_table(seed=seed)
        X.loc[::9, "town"] = f"new {seed}"
        model.set_params(n_estimators=3 * seed + 3).fit(X, y)
    return model


def ranking_and_survival():
    X, y = raw_table()
    small = {"max_iter": 4, "max_leaf_nodes": 6, "random_state": 0, "device": "cpu"}
    ranker = gf.HistGradientBoostingRanker(**small)
    models = {"ranker": ranker.fit(X, y > y.mean(), qid=X.index % 9)}
    lifetimes = pd.DataFrame({"event": X.index % 3 > 0, "time": 2.0**y})
    for loss in ("cox", "aft"):
        models[loss] = gf.HistGradientBoostingSurvival(loss, **small).fit(X, lifetimes)
    return models


def write(folder):
    """Refuse a folder that exists, since it may be that of a released format."""
    folder.mkdir()
    rows = raw_table(12, seed=1)[0].astype({"sold": str})
    (folder / "rows.json").write_text(json.dumps(rows.to_dict("list")) + "\n")
    models = {name: fitted(name) for name in NAMES} | {"warm_started": warm_started()}
    for name, model in (models | ranking_and_survival()).items():
        gf.save(model, folder / f"{name}.gpuforest")
        expected = answers(model, read_rows(folder))
        lists = {method: answer.tolist() for method, answer in expected.items()}
        (folder / f"{name}.json").write_text(json.dumps(lists) + "\n")
    (folder / "newton_binary.pickle").write_bytes(
        pickle.dumps(fitted("newton_binary"), 4)
    )


if __name__ == "__main__":
    write(FIXTURES / f"format_{FORMAT}")
