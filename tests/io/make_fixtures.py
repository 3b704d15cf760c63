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


def main():
    folder = FIXTURES / f"format_{FORMAT}"
    folder.mkdir(parents=True, exist_ok=True)
    rows = raw_table(12, seed=1)[0].astype({"sold": str})
    (folder / "rows.json").write_text(json.dumps(rows.to_dict("list")) + "\n")
    for name in NAMES:
        gf.save(fitted(name), folder / f"{name}.gpuforest")
        expected = answers(fitted(name), read_rows(folder))
        lists = {method: answer.tolist() for method, answer in expected.items()}
        (folder / f"{name}.json").write_text(json.dumps(lists) + "\n")
    (folder / "newton_binary.pickle").write_bytes(
        pickle.dumps(fitted("newton_binary"), 4)
    )


if __name__ == "__main__":
    main()
