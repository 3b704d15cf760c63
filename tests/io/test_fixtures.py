"""Files of every format so far still load, and predict what they did when saved."""

import json
import pickle

import numpy as np
import pytest

import gpuforest as gf
from gpuforest.io.errors import FORMAT
from tests.io.make_fixtures import FIXTURES, read_rows
from tests.io.models import answers

PATHS = sorted([*FIXTURES.glob("*/*.gpuforest"), *FIXTURES.glob("*/*.pickle")])


@pytest.mark.parametrize("kernels", ["native", "array_api"])
@pytest.mark.parametrize(
    "path", PATHS, ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_model_gives_its_stored_answers(path, kernels):
    is_pickle = path.suffix == ".pickle"
    model = pickle.loads(path.read_bytes()) if is_pickle else gf.load(path)
    found = answers(model.set_params(kernels=kernels), read_rows(path.parent))
    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        if found[method].dtype.kind == "f" and model._fitted.link != "identity":
            # Platforms' exponentials may differ in the last bit.
            np.testing.assert_allclose(found[method], expected, rtol=1e-12)
        else:
            assert found[method].tolist() == expected


def test_every_estimator_has_a_file_in_the_current_format():
    paths = (FIXTURES / f"format_{FORMAT}").glob("*.gpuforest")
    assert {type(gf.load(path)).__name__ for path in paths} == {*gf.estimators.__all__}
