"""Every example runs as a script, and prints what it promises."""

import json
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
# So few trees leave some rows in every bag.
few_trees = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert not plt.get_fignums()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    return run


def scores(printed):
    lines = re.findall(
        r"^([A-Za-z ]+?) +\d\S* +\S+ +(-?\d\.\d+)$", printed, re.MULTILINE
    )
    return {name: float(score) for name, score in lines}


def test_each_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


@few_trees
def test_house_prices(run):
    printed = run("house_prices", "--trees", "30", "--device", "cpu")
    found = scores(printed)
    assert "Device: cpu" in printed and len(found) == 5
    assert min(found[name] for name in ("Bagging", "Random forest", "Boosting")) > 0.84
    assert found["Pruned CART"] > 0.7 and found["Least squares"] > 0.7
    assert {path.stem for path in Path("figures").iterdir()} == {
        *("tree", "trees", "features_per_split", "learning_rate", "subsample"),
        *("forest_and_boosting", "predictions", "importances"),
    }


def write_messy_table(rows=200):
    random = np.random.default_rng(0)
    size, town = random.normal(size=rows), random.choice(["a$", "$_b^$", None], rows)
    table = {
        "$size^$": size,
        "town": town,
        "id": [f"row {row}" for row in range(rows)],
        "ratio": random.choice([1.0, np.inf, np.nan], rows),
        "lift": random.choice([True, False, None], rows),
        "empty": np.nan,
        "price": np.where(np.arange(rows) < 3, np.nan, 3 * size + (town == "a$")),
    }
    pd.DataFrame(table).assign(leak=table["price"]).to_csv("own.csv", index=False)


@few_trees
def test_the_study_takes_a_messy_table(run):
    write_messy_table()
    options = "--csv own.csv --target price --drop leak --trees 20 --figures a/b"
    printed = run("house_prices", *options.split())
    assert "Leaving out 3 rows" in printed and "50 test rows, 6 features" in printed
    assert min(scores(printed).values()) > 0.6 and Path("a/b/tree.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--csv absent.csv --target price", "Cannot read absent.csv"),
        ("--csv own.csv --target cost", "no column.*cost.*price"),
        ("--csv own.csv --target town", "must hold numbers"),
        ("--csv own.csv --target price", "needs 40 rows"),
    ],
)
def test_the_study_explains_a_wrong_table(run, options, message):
    write_messy_table(20)
    with pytest.raises(SystemExit, match=message):
        run("house_prices", *options.split())


def test_classification(run):
    accuracies = re.findall(r"test accuracy (\S+)", run("classification"))
    assert len(accuracies) == 7 and min(map(float, accuracies)) > 0.85


def test_backends(run):
    verdicts = re.findall(r"identical: (\w+)", run("backends"))
    assert len(verdicts) >= 2 and set(verdicts) == {"True"}


def test_credit_scoring(run):
    printed = run("credit_scoring")
    areas = re.findall(r"Test AUC.*: (\S+)", printed)
    assert len(areas) == 2 and min(map(float, areas)) > 0.8
    answer = json.loads(printed.split("Answer: ")[1])
    assert answer["bad"] + answer["good"] == pytest.approx(1.0, abs=0.002)
    assert len(list(Path("figures").iterdir())) == 3


def test_tuning(run):
    printed = run("tuning")
    assert int(re.search(r"Pruned (\d+) of 15", printed)[1]) >= 3
    assert float(re.search(r"Best log loss ([\d.]+)", printed)[1]) < 0.35


def test_insurance(run):
    printed = run("insurance")
    flat, boosted = map(float, re.findall(r"Test deviance .*: (\S+)", printed))
    assert boosted < 0.7 * flat and "with weights: 0.00%" in printed
    rate, base = map(float, re.search(r"is (\S+) claims.*\n +(\S+)", printed).groups())
    factors = list(map(float, re.findall(r" x(\S+) ", printed)))
    assert base * np.prod(factors) == pytest.approx(rate, rel=0.03)
    with pytest.raises(SystemExit, match="Years"):
        run("insurance", "--exposure", "Years")
