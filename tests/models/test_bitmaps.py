"""Large batches take another route to their leaves, and reach the same."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.kernels.choice import choose_kernels
from gpuforest.kernels.cpu import CpuKernels, bitmaps
from gpuforest.tree.model import Model
from gpuforest.tree.trees import join
from tests.models.test_compaction import BINNING, USED, full_trees, hard_rows


@pytest.mark.parametrize(
    ("rows", "width", "turns"), [(1027, 1, 1), (4101, 1, 3), (4096, 2, 1), (1100, 6, 1)]
)
def test_trees_of_every_size(rows, width, turns, monkeypatch):
    depths = [0, 1, 8, 9, 12, 10, 11, 2, 3, *[4, 5, 2] * 19]
    parts = [full_trees(BINNING, 1, depth, USED, at) for at, depth in enumerate(depths)]
    trees = join([part.trees for part in parts])
    values = np.random.default_rng(0).normal(size=(len(trees.links), width))
    model = Model(BINNING, trees._replace(values=values), np.ones(width * turns))
    table, programs, make = hard_rows(rows), [], bitmaps.empty_program
    monkeypatch.setattr(bitmaps, "_PROGRAM_STATES", 2500)
    monkeypatch.setattr(
        bitmaps, "empty_program", lambda *shape: programs.append(shape) or make(*shape)
    )
    portable = choose_kernels("cpu", "array_api", 1, table.origin)
    for answer in (model.leaves, model.totals):
        assert_array_equal(answer(CpuKernels(2), table), answer(portable, table))
    assert len(programs) > 2
