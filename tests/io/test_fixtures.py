"""Files of every format so far still load, and predict what they did when saved."""

import io
import json
import pickle

import numpy as np
import pytest

import gpuforest as gf
from gpuforest.io.errors import FORMAT
from gpuforest.io.state import to_state, unpickle
from tests.io.make_fixtures import FIXTURES, read_rows, write
from tests.io.models import answers, raw_table

PATHS = sorted([*FIXTURES.glob("*/*.gpuforest"), *FIXTURES.glob("*/*.pickle")])


def check_answers(path, kernels):
    is_pickle = path.suffix == ".pickle"
    model = pickle.loads(path.read_bytes()) if is_pickle else gf.load(path)
    found = answers(model.set_params(kernels=kernels), read_rows(path.parent))
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if found[method].dtype.kind == "f" and model._fitted.link != "identity":
            # Platforms' exponentials may differ in the last bit.
            np.testing.assert_allclose(found[method], expected, rtol=1e-12)
        else:
            assert found[method].tolist() == expected


@pytest.mark.parametrize("kernels", ["native", "array_api"])
@pytest.mark.parametrize(
    "path", PATHS, ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_model_gives_its_stored_answers(path, kernels):
    check_answers(path, kernels)


def test_the_script_writes_the_current_format_once(tmp_path):
    write(folder := tmp_path / "format")
    for path in [*folder.glob("*.gpuforest"), *folder.glob("*.pickle")]:
        check_answers(path, "native")
    test_every_estimator_has_a_file_in_each_released_format(folder)
    model = gf.load(folder / "warm_started.gpuforest")._fitted.model
    assert len(model.recoding.columns) and (model.binning.sources == 0).sum() > 1
    with pytest.raises(FileExistsError):
        write(folder)


@pytest.mark.parametrize(
    "folder", sorted(FIXTURES.iterdir()), ids=lambda path: path.name
)
def test_every_estimator_has_a_file_in_each_released_format(folder):
    stored = {type(gf.load(path)).__name__ for path in folder.glob("*.gpuforest")}
    if folder.name == "format_1":
        assert len(stored) == 14  # All that there were.
    else:
        assert stored == {*gf.estimators.__all__}


def test_only_the_current_format_may_lack_files():
    assert all((FIXTURES / f"format_{old}").is_dir() for old in range(1, FORMAT))


@pytest.mark.parametrize(
    "name", ["forest_classifier", "forest_regressor", "extra_regressor"]
)
def test_an_old_model_saved_again_keeps_its_answers(name):
    folder, file = FIXTURES / "format_1", io.BytesIO()
    old = gf.load(folder / f"{name}.gpuforest")
    gf.save(old, file)
    new, rows = gf.load(io.BytesIO(file.getvalue())), read_rows(folder)
    np.testing.assert_equal(answers(new, rows), answers(old, rows))


@pytest.mark.parametrize(
    "name", ["forest_classifier", "forest_regressor", "bagging_regressor"]
)
def test_an_old_model_draws_the_rows_that_its_trees_were_grown_on(name):
    model, X = gf.load(FIXTURES / "format_1" / f"{name}.gpuforest"), raw_table()[0]
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        visits = tree.decision_path(X.iloc[np.unique(rows)]).toarray().sum(axis=0)
        np.testing.assert_array_equal(visits, tree.tree_.n_node_samples)


def test_heavy_rows_of_an_old_model_are_not_withheld():
    X, y = raw_table()
    weights = np.where(np.arange(len(y)) < 5, 200.0, 1.0)
    model = gf.RandomForestRegressor(20, max_depth=1, device="cpu").fit(X, y, weights)
    assert not all(0 in rows for rows in model.estimators_samples_)
    state, arrays = to_state(model._fitted)
    del state["bags"]["withholds"]
    model._adopt(unpickle(1, state, arrays, None))
    assert all(0 in rows for rows in model.estimators_samples_)
