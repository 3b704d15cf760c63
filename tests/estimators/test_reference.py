"""The manual's pages on the estimators must keep up with them."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.estimators.common import every, make, output, table, weighted_table
from tests.estimators.test_custom_loss import Softmax

ROOT = Path(__file__).parents[2]


@every()
def test_the_reference_names_every_parameter_method_and_attribute(name):
    words = set(re.findall(r"\w+", (ROOT / "docs/estimators.md").read_text("utf-8")))
    model = make(name).fit(*table(name))
    public = {item for item in dir(model) if not item.startswith(("_", "set_"))}
    assert public - words <= {"get_params", "get_metadata_routing"}


def test_every_excused_test_has_a_listed_difference():
    page = (ROOT / "docs/differences.md").read_text("utf-8")
    causes = tomllib.loads(
        (ROOT / "scripts/sklearn_differences.toml").read_text("utf-8")
    )
    assert [cause for cause in causes if f"\n| {cause} |" not in page] == []


class BoundedSoftmax(Softmax):
    """XGBoost 3.5 takes the gradient's size for the hessian of many classes."""

    def hessian(self, xp, y, raw):
        return xp.abs(self.gradient(xp, y, raw))


@pytest.mark.parametrize(
    ("task", "classes"), [("Regressor", 0), ("Classifier", 2), ("Classifier", 3)]
)
@pytest.mark.parametrize("l1", [0.0, 0.7])
def test_the_settings_for_migrating_give_xgboosts_model(task, classes, l1):
    xgboost = pytest.importorskip("xgboost")
    X, y, weights = weighted_table(task, classes=classes)
    is_new = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)
    half = 0.5 if classes > 2 and not is_new else 1.0
    ours = make(
        f"HistGradientBoosting{task}",
        learning_rate=0.3 * half,
        max_depth=6,
        max_leaf_nodes=None,
        min_samples_leaf=1,
        min_child_weight=half,
        l2_regularization=half,
        l1_regularization=l1,
    )
    if classes > 2 and is_new:
        ours.set_params(loss=BoundedSoftmax())
    theirs = getattr(xgboost, f"XGB{task}")(n_estimators=5, n_jobs=1, reg_alpha=l1)
    own, other = (output(m.fit(X, y, sample_weight=weights), X) for m in (ours, theirs))
    assert_allclose(own, np.float64(other), atol=1e-5)
