"""A tree's text is read back as a program, which must predict as the tree does."""

import ast
import re

import numpy as np
import pandas as pd
import pytest

import gpuforest as gf
from tests.io.models import NAMES, fitted, raw_table


def holds(test, cell):
    if test in ("is missing", "is present"):
        return pd.isna(cell) == (test == "is missing")
    if pd.isna(cell):
        return test.endswith(" or missing")
    relation, operand = re.fullmatch(
        r"(not in|\S+) (.*?)(?: or missing)?", test
    ).groups()
    if relation.endswith("in"):
        return (cell in ast.literal_eval(operand)) == (relation == "in")
    limit = pd.Timestamp(operand) if isinstance(cell, pd.Timestamp) else float(operand)
    answers = {"<=": cell <= limit, ">": cell > limit, "<": cell < limit}
    return answers.get(relation, cell == limit)


def follow(text, row):
    """Give the end of the line of the leaf that takes a row."""
    depth, summary = 0, None
    for line in text.splitlines():
        level = line.count("|   ")
        if level == depth + 1:
            condition, rest = line[4 * level :].rsplit(": ", 1)
            name, test = condition.split(" ", 1)
            if holds(test, row[name]):
                depth, summary = level, rest
        elif 0 < level <= depth:
            break
    return summary


@pytest.mark.parametrize("scale", [1.0, 1e-12, 1e25])
def test_the_text_leads_each_row_to_its_leaf(scale):
    X, y = raw_table(150)
    X["size"] *= scale
    X["id"] = 1_700_000_000 + np.arange(len(X)) % 4 / 8
    model = gf.DecisionTreeRegressor(min_samples_leaf=2).fit(X, y + np.arange(150) % 4)
    text = gf.export_text(model, max_depth=None)
    assert len(text.splitlines()) == model.tree_.node_count
    assert all(f"|   {name} " in text for name in X)
    rows = zip(X.to_dict("records"), model.apply(X), model.predict(X), strict=True)
    for row, leaf, prediction in rows:
        count, value = follow(text, row).split(" rows, ")
        assert int(count) == model.tree_.n_node_samples[leaf]
        assert float(value) == pytest.approx(prediction, rel=1e-3)


@pytest.mark.parametrize(
    ("column", "conditions"),
    [
        ([2**60, 2**60 + 1], [f"<= {2**60}.5", f"> {2**60}.5 or missing"]),
        ([1.0, np.inf], ["< inf", "= inf or missing"]),
        ([-np.inf, 1.0], ["<= -inf", "> -inf or missing"]),
        (pd.to_timedelta([0, 3], "min"), ["<= 90 s", "> 90 s or missing"]),
        (
            pd.to_datetime(["1960-01-01", "1960-01-03"]),
            ["<= 1960-01-02", "> 1960-01-02 or missing"],
        ),
    ],
)
def test_cuts_are_in_the_columns_own_units(column, conditions):
    model = gf.DecisionTreeClassifier().fit(pd.DataFrame({"a": column}), ["no", "yes"])
    assert gf.export_text(model).splitlines() == [
        "all: 2 rows",
        f"|   a {conditions[0]}: 1 row, 'no' (100%)",
        f"|   a {conditions[1]}: 1 row, 'yes' (100%)",
    ]


def test_users_text_stays_on_its_line():
    X = pd.DataFrame({"a\n\x1b[2J$": ["x\r", "y\u2028"]})
    text = gf.export_text(gf.DecisionTreeClassifier().fit(X, ["p\n", "q"]))
    lines = text.splitlines()
    assert len(lines) == 3 and all(map(str.isprintable, lines))
    assert r"a\n\x1b[2J$ in {" in text and r"'p\n' (100%)" in text


@pytest.mark.parametrize("name", NAMES)
def test_every_family_shows_its_last_tree(name):
    count = fitted(name)._fitted.model.trees.n_trees
    text = gf.export_text(fitted(name), count - 1, max_depth=0)
    assert re.fullmatch(r"(Tree .*\n)?all: \d+ rows, (.*, )?\.\.\.\n", text)
    assert text.startswith(f"Tree {count - 1} of {count}") == (count > 1)
    with pytest.raises(ValueError, match=f"index must be from 0 to {count - 1}"):
        gf.export_text(fitted(name), count)


def test_a_boosters_tree_names_its_class_and_its_steps():
    model, X = fitted("newton_classifier"), raw_table(20)[0]
    text = gf.export_text(model, 4)
    assert text.startswith("Tree 4 of 9, for class 'low'\n")
    first, second, _ = model.staged_decision_function(X)
    for row, step in zip(X.to_dict("records"), (second - first)[:, 1], strict=True):
        assert float(follow(text, row).split("adds ")[1]) == pytest.approx(step, 1e-3)
