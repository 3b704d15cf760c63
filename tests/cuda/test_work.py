"""How the work of a fit is spread over a GPU, and what it moves. All are counts."""

from collections import Counter

import numpy as np
import pytest

from gpuforest.data.binning import Binned
from gpuforest.data.edges import Binning
from gpuforest.tree.grower import Grower
from gpuforest.tree.plan import Plan
from gpuforest.tree.rules import Rules
from tests import standin
from tests.engine.cases import C, R, case, forest, newton, table, tree

ROW_ARRAYS = ("rows", "tags", "bins", "statistics", "labels")
H100 = {"multiprocessors": 132, "shared_bytes": 227 << 10}


class Geometry:
    """A runtime that notes launches and runs nothing, so any size costs no time."""

    xp, device, name, uses_graphs = np, "cpu", "cuda:0", False

    def __init__(self):
        vars(self).update(H100, launches=[])

    def free_bytes(self):
        return 80 << 30

    def asarray(self, array):
        return np.ascontiguousarray(array)

    def reinterpret(self, array, dtype):
        return array.view(dtype)

    def launch(self, kernel, blocks, threads, arguments, shared_bytes=0):
        self.launches.append((kernel.__name__, blocks, arguments))


@pytest.mark.parametrize(
    ("classes", "rules"),
    [
        ((2,), {"max_depth": 1}),
        ((), {"max_depth": 3}),
        ((7,), {"max_depth": 8, "feature_share": 0.2, "random_cuts": True}),
        ((), {"max_depth": 8, "newton": True, "feature_share": 0.3}),
        ((), {"max_depth": 8, "newton": True, "feature_share": 0.1}),
    ],
    ids=["stump", "regression tree", "extra tree", "booster", "booster of few draws"],
)
def test_no_block_takes_a_64th_of_ten_million_rows(needs_emulator, classes, rules):
    from gpuforest.kernels.cuda import searching
    from gpuforest.kernels.cuda.kernels import CudaKernels

    rows, columns, runtime = 10_000_000, 32, Geometry()
    edges = (np.arange(columns + 1), np.zeros(columns))
    binning = Binning(columns, np.arange(columns), np.zeros(columns, bool), *edges)
    bins = (np.empty(shape, np.uint8) for shape in ((rows, columns), (columns, rows)))
    data = Binned(binning, *bins, np.zeros((columns, 256)))
    plan = Plan(Rules(rows, **rules), binning, 0, class_counts=classes)
    labels = np.empty((rows, 1), np.int32) if classes else None
    Grower(CudaKernels(runtime), data, plan, 1, 0, labels).grow()

    # These two divide by nodes, of which they take none that is large.
    assert searching.most_rows_of_a_block(rows) <= rows // 64
    by_rows = [
        (name, blocks)
        for name, blocks, arguments in runtime.launches
        if name.startswith(("add_", "find_", "start_roots", "partition", "store_"))
        and "_then_" not in name
        and any(np.size(value) >= rows for value in arguments)
    ]
    assert {"add_large", "store_histograms"} & dict(by_rows).keys()
    assert [launch for launch in by_rows if launch[1] < 128] == []


@pytest.mark.parametrize(
    "own",
    [
        case(
            "AdaBoostClassifier", table(20_000, features=2, classes=2), n_estimators=1
        ),
        newton(R, table(20_000, features=8), max_iter=1, max_depth=1, max_features=0.1),
        newton(R, table(20_000, features=2), max_iter=1, max_depth=1),
    ],
    ids=["stump", "few draws", "stored"],
)
def test_blocks_share_a_large_nodes_rows_evenly(needs_emulator, gpu, own):
    vars(gpu.runtime).update(H100)
    own.fit(own.data(), gpu.upload)
    reads = [
        each
        for each in gpu.counters.traffic
        if each.array.endswith("rows")
        and each.kernel.startswith(("search_", "add_large", "store_"))
    ]
    assert reads
    for each in reads:
        assert each.most_accesses < each.accesses / 16, each


@pytest.mark.parametrize(("features", "classes"), [(54, 7), (28, 0)])
def test_forest_histograms_move_at_most_six_times_their_floor(
    needs_emulator, gpu, features, classes
):
    """The floor has a byte for each draw, a row number, a target and a count."""
    vars(gpu.runtime).update(H100, multiprocessors=4)
    shape = table(4000, features=features, classes=classes)
    own = forest(C if classes else R, shape, n_estimators=1, max_features="sqrt")
    nodes = own.fit(own.data(), gpu.upload).estimators_[0].tree_
    visits = nodes.n_node_samples[nodes.feature >= 0].sum()
    sectors = sum(
        each.sectors
        for each in gpu.counters.traffic
        if each.kernel.startswith(("search_", "add_large"))
        and each.array.removeprefix("job_") in ROW_ARRAYS
    )
    floor = visits * (int(features**0.5) + 9)
    assert floor < 32 * sectors <= 6 * floor


def test_a_scan_of_256_bins_takes_few_float64_instructions(needs_standin, cupy):
    """Most GPUs run them at a 32nd or a 64th of their speed."""
    X = np.random.default_rng(0).normal(size=(3000, 4))
    model = newton(R, {}, max_iter=1, max_depth=1).make(device="cuda")
    with standin.counting() as counts:
        model.fit(X, X[:, 0])
    assert 0 < counts.float64_instructions["scan_stored"] <= 50 * 4 * 256


@pytest.mark.parametrize(
    "options", [{"max_depth": 8}, {"max_depth": None, "max_leaf_nodes": 9}], ids=str
)
def test_rounds_replay_as_graphs_with_their_gradients(needs_standin, cupy, options):
    own = newton(R, table(300, features=2), **options)
    data = own.data()

    def direct_launches(rounds):
        with standin.counting() as counts:
            own.fit(data, cupy.asarray, max_iter=rounds)
        assert counts.graph_launches
        return Counter(each.name for each in counts.launches if not each.is_replayed)

    extra = direct_launches(6) - direct_launches(5)
    # A leaf-limited tree's size varies, so its finishing is launched directly.
    assert extra.total() <= (0 if options["max_depth"] else 7), extra
    assert not [name for name in extra if "scan" in name or "deriv" in name]


def test_a_tree_that_sums_by_leaf_uses_few_global_atomics(needs_emulator, gpu):
    own = tree(R, table(6000, features=1), max_depth=2)
    own.fit(own.data(), gpu.upload)
    adds = [
        t
        for t in gpu.counters.traffic
        if (t.kernel, t.array) == ("add_by_leaf", "sums")
    ]
    assert adds
    assert all(each.accesses <= 4 for each in adds)
