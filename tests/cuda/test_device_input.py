"""CuPy input: tiny float32 values, and arguments on different GPUs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.arrays import as_float64
from gpuforest.data import learn_table, read_labels, read_targets, read_weights
from tests.data.test_tables import dense
from tests.estimators.common import make, output, table

TINY = np.array([0, 1e-45, 3e-45, 1e-41, 1.1e-38, 1.2e-38], np.float32)


@pytest.fixture
def on_card(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")

    def upload(card, array):
        with cupy.cuda.Device(card):
            return cupy.asarray(array)

    return upload


class OldTensor:
    """An array of a library whose DLPack export is from before `dl_device`."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __dlpack__(self, stream=None):
        with self.array.device:
            return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_widening_is_exact(cupy):
    bits = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32)
    bits[::2] &= 0x807FFFFF  # Subnormal.
    singles = np.append(bits.view(np.float32), np.float32([np.inf, -np.inf, -0.0, 0]))
    halves = bits.view(np.float16)
    for values in (singles, halves):
        values = values[~np.isnan(values)][:2000].reshape(-1, 4)
        for view in (np.s_[:], np.s_[:, 1]):
            wide = as_float64(cupy.asarray(values)[view]).get()
            assert wide.tobytes() == values[view].astype(np.float64).tobytes()
    special = np.float32([np.inf, -np.inf, np.nan, -0.0])
    assert_array_equal(as_float64(cupy.asarray(special)).get(), special)


def test_subnormal_targets_weights_and_levels_are_kept(cupy):
    given = cupy.asarray(TINY)
    assert_array_equal(read_targets(given, 6, "Model").get()[:, 0], TINY)
    assert_array_equal(read_weights(given, 6).get(), TINY)
    with pytest.raises(ValueError, match="Negative"):
        read_weights(cupy.asarray(np.float32([1, -1e-45])), 2)
    with pytest.raises(ValueError, match="continuous"):
        read_labels(given[:2], 2, "Model")
    X = np.column_stack([TINY, TINY])
    (schema, own), (expected, host) = (
        learn_table(Z, [0]) for Z in (cupy.asarray(X), X)
    )
    assert schema == expected
    assert_array_equal(dense(own), dense(host))


@pytest.mark.parametrize("wrong", [np.nan, np.inf, -np.inf])
def test_targets_must_be_finite(cupy, wrong):
    with pytest.raises(ValueError, match="infinity" if wrong == wrong else "NaN"):
        read_targets(cupy.asarray(np.float32([1, wrong, 2])), 3, "Model")


@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
@pytest.mark.parametrize("cards", [(0, 1, 1, 1), (1, 0, 1, 0), (1, 1, 0, 1)], ids=str)
def test_arguments_may_be_on_different_cards(on_card, task, cards):
    name = f"HistGradientBoosting{task}"
    X, y = table(name, 60)
    X[:, 3] = np.arange(60) % 3
    arrays = (X, y, np.arange(60) % 3.0)
    given = list(map(on_card, cards, arrays))
    settings = {"trees": 2, "max_depth": 2, "categorical_features": [3]}
    models = []
    for device, data, held in (
        ("cpu", arrays, arrays),
        ("auto", given, [on_card(cards[3], array) for array in arrays]),
    ):
        validation = dict(
            zip(("X_val", "y_val", "sample_weight_val"), held, strict=True)
        )
        models.append(make(name, device=device, **settings).fit(*data, **validation))
    cpu, gpu = models
    assert gpu.device_ == f"cuda:{cards[0]}"
    assert_array_equal(output(gpu, X), output(cpu, X))
    expected = cpu.score(*arrays)
    for data in (given, list(map(OldTensor, given))):
        assert gpu.score(*data) == list(gpu.staged_score(*data))[-1] == expected


def test_subnormal_levels_give_the_cpus_model(cupy):
    X, y = np.repeat(TINY, 4)[:, None], np.repeat(np.arange(6.0), 4)
    model = make("DecisionTreeRegressor", device="cuda", categorical_features=[0])
    for given in (X, cupy.asarray(X)):
        assert_array_equal(model.fit(given, y).predict(cupy.asarray(X)).get(), y)
