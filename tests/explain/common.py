"""Ways to run one test on each kernel set, and a plain walk down a tree."""

import array_api_strict
import numpy as np
import pytest

from gpuforest.arrays import to_host
from gpuforest.formulas.routing import COLUMN_SHIFT, goes_right

_STANDIN = pytest.param("cuda", id="standin", marks=pytest.mark.standin)
other_kernel_sets = pytest.mark.parametrize(
    "place", ["array_api", "threads", "cuda", _STANDIN]
)


def settings_for(place, request):
    """Give an estimator's parameters for a kernel set, and a way to move input."""
    if place == "cuda":
        return {"device": "cuda"}, request.getfixturevalue("gpu").upload
    if place == "threads":
        return {"device": "cpu", "n_jobs": 2}, np.asarray
    return {"device": "cpu", "kernels": "array_api"}, array_api_strict.asarray


def assert_same(found, expected, like):
    assert type(found) is type(like)
    np.testing.assert_array_equal(to_host(found), expected, strict=True)


def bins_of(estimator, X):
    return estimator._fitted.model.bins(*estimator._open(X)).astype(np.int64)


def walk(trees, tree, codes):
    """Give the leaf that one row of bins reaches."""
    node, set_rows = trees.offsets[tree], trees.paths().set_rows
    while trees.links[node, 0]:
        child, split = map(int, trees.links[node])
        code = int(codes[split >> COLUMN_SHIFT])
        set_row = int(set_rows[node]) if len(set_rows) else 0
        node += child + bool(goes_right(split, code, trees.sets, set_row))
    return node
