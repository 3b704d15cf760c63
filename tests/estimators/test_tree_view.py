"""A tree's arrays mean what they do in scikit-learn."""

import numpy as np
import pytest
import sklearn

from tests.estimators.common import every, make, namesake, table


@pytest.mark.parametrize("seed", range(8))
def test_thresholds_route_infinities_and_gaps(seed):
    random, pool = np.random.default_rng(seed), [np.nan, 0.0, 1.0, -np.inf, np.inf]
    X = random.choice(pool[: 3 + seed % 3], (80, 3))
    kind = "ExtraTreesRegressor" if seed % 2 else "RandomForestRegressor"
    model = make(kind, 1).fit(X, random.normal(size=80))[0]
    nodes, X = model.tree_, random.choice(pool, (200, 3))
    for row, leaf in zip(X, model.apply(X), strict=True):
        node = 0
        while nodes.children_left[node] >= 0:
            value = row[nodes.feature[node]]
            is_left = value <= nodes.threshold[node]
            is_left = nodes.missing_go_to_left[node] if np.isnan(value) else is_left
            node = (nodes.children_left if is_left else nodes.children_right)[node]
        assert node == leaf


@every("DecisionTree", "RandomForest")
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_decision_path_follows_the_sparse_interface(name, interface):
    X, y = table(name, 30)
    with sklearn.config_context(sparse_interface=interface):
        paths = [
            kind.fit(X, y).decision_path(X) for kind in (make(name), namesake(name)())
        ]
    ours, theirs = (path[0] if "Forest" in name else path for path in paths)
    assert type(ours) is type(theirs)
