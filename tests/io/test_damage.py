"""A damaged file gets a clear error, or else is a model that is safe to use."""

import contextlib
import copy
import io
import itertools
import json
import pickle
import re
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest

import gpuforest as gf
from gpuforest.io import container
from tests.io.models import NAMES, answers, fitted, raw_table

START = len(container.MAGIC) + 4
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    2**70,
    0.5,
    "",
    "x",
    "logit",
    [],
    [[]],
    {},
]


def saved(name):
    file = io.BytesIO()
    gf.save(fitted(name), file)
    return file.getvalue()


def load(data):
    return gf.load(io.BytesIO(data))


def parts(name):
    return container.read(io.BytesIO(saved(name)))[:2]


def joined(model, arrays):
    file = io.BytesIO()
    container.write(file, model, arrays)
    return file.getvalue()


def with_checksum(data):
    return bytes(data[:-4]) + struct.pack("<I", zlib.crc32(data[START:-4]))


def with_header(data, change):
    end = START + 4 + struct.unpack_from("<I", data, START)[0]
    text = change(data[START + 4 : end])
    return with_checksum(
        data[:START] + struct.pack("<I", len(text)) + text + data[end:]
    )


def assert_sound(model):
    """Walk every tree in plain Python, as a kernel would, with each index checked."""
    binning, trees = model.binning, model.trees
    assert all(0 <= source < binning.n_features for source in binning.sources)
    assert binning.starts[-1] == len(binning.edges)
    for edges in map(binning.edges_of, range(binning.n_columns)):
        assert edges.tolist() == sorted(edges) and len(edges) <= 254
    links, starts, sets = trees.links.tolist(), trees.offsets.tolist(), 0
    assert starts[0] == 0 and len(starts) > 1
    assert {len(array) for array in trees[3:]} == {len(links)} == {starts[-1]}
    for root, end in itertools.pairwise(starts):
        seen = [root]
        for node in seen:
            assert root <= node < end
            child, split = links[node]
            assert child >= 0 and 0 <= split >> 10 < len(binning.sources)
            assert child or split == 511
            sets += split >> 9 & 1
            seen += [node + child, node + child + 1] if child else []
        assert sorted(seen) == list(range(root, end))
    assert trees.sets.shape == (sets, 32)
    assert len(model.baseline) % trees.values.shape[1] == 0


def refused_or_usable(data, X):
    """Tell whether the file loads. If it does, the model must work."""
    try:
        model = load(data)
    except gf.ModelFileError:
        return False
    assert_sound(model._fitted.model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of other levels, or of absurd values.
        try:
            assert {len(answer) for answer in answers(model, X).values()} == {len(X)}
            if model._additive_form() is not None:
                assert len(model.shap_values(X)) == len(X)
        except (
            ValueError
        ) as error:  # It may now be a model of other columns or options.
            assert re.search("X has|feature names|needs a fit with", str(error))
        assert len(model.feature_importances_) == model.n_features_in_
        assert len(getattr(model, "estimators_", "tree")) > 0
    return True


def test_every_truncation_and_flipped_byte_is_refused():
    data, random = saved("adaboost_binary"), np.random.default_rng(0)
    for position in range(len(data)):
        with pytest.raises(gf.ModelFileError, match="truncated"):
            load(data[:position])
        flipped = bytearray(data)
        flipped[position] ^= int(random.integers(1, 256))
        with pytest.raises(gf.ModelFileError):
            load(flipped)
    with pytest.raises(gf.ModelFileError, match="corrupted"):
        load(data + b"\0")


def test_a_newer_or_foreign_file_is_named(tmp_path):
    data, path = saved("tree_regressor"), tmp_path / "other"
    for content, message in [
        (container.MAGIC + struct.pack("<I", 99) + b"anything", "format 99.*Upgrade"),
        (pickle.dumps(fitted("tree_regressor")), "not a gpuforest model.*pickle"),
        (data.replace(b"\r\n", b"\n"), "not a gpuforest model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(gf.ModelFileError, match=f"other.*{message}"):
            gf.load(path)
    with pytest.raises(TypeError, match="binary mode"):
        gf.load(io.StringIO("text"))


@pytest.mark.parametrize(
    ("array", "value"),
    [
        *itertools.product(["baseline", "values"], [np.nan, -np.inf]),
        ("impurity", np.nan),
    ],
)
def test_numbers_that_would_spoil_answers_are_refused(array, value):
    model, arrays = parts("newton_classifier")
    arrays[array].flat[-1] = value
    with pytest.raises(gf.ModelFileError, match=r"not finite|is NaN"):
        load(joined(model, arrays))


def test_damage_behind_a_right_checksum():
    random, X = np.random.default_rng(0), raw_table(20)[0]
    data, loads = saved("bagging_classifier"), []
    for _ in range(400):
        damaged = bytearray(data)
        position = random.integers(START, len(data) - 4)
        if random.random() < 0.7:
            damaged[position] ^= 1 << int(random.integers(8))
        else:
            damaged[position : position + random.integers(3)] = random.bytes(1)
        loads.append(refused_or_usable(with_checksum(damaged), X))
    assert any(loads) and not all(loads)


def mutate_array(arrays, random):
    name = random.choice([*arrays, *["starts", "children", "splits"] * 4])
    array, action = arrays[name].copy(), random.integers(9)
    if action == 0:
        del arrays[name]
    elif action == 1:
        arrays[name] = np.zeros(array.shape, random.choice(["f4", "i8", "?", "U1"]))
    elif action == 2 or not array.size:
        shape = [max(0, size + random.integers(-1, 2)) for size in array.shape]
        arrays[name] = np.resize(array, [*shape, 1][: random.integers(4)])
    else:
        cells, place = array.reshape(-1), random.integers(array.size)
        if action < 5 or array.dtype.kind not in "if":
            cells[place] = random.choice(cells)
        elif array.dtype.kind == "f":
            cells[place] = random.choice([np.nan, np.inf, -np.inf, -1.0, 0.0, 1e308])
        else:
            bit = np.left_shift(1, random.integers(32), dtype=array.dtype)
            cells[place] = random.choice([cells[place] ^ bit, cells[place] + 1, -1, 0])
        arrays[name] = array


def slots(value):
    """Yield each container and key in some JSON."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 4)):
            yield value, key
            yield from slots(value[key])


def mutate_json(model, random):
    choices = list(slots(model))
    holder, key = choices[random.integers(len(choices))]
    if random.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(ODD_VALUES[random.integers(len(ODD_VALUES))])


@pytest.mark.parametrize("name", NAMES)
def test_seeded_inconsistencies(name, rounds=60, seed=0):
    random = np.random.default_rng([seed, NAMES.index(name)])
    original, X, loads = parts(name), raw_table(20)[0], []
    for _ in range(rounds):
        model, arrays = copy.deepcopy(original[0]), dict(original[1])
        if random.random() < 0.5:
            mutate_array(arrays, random)
        else:
            mutate_json(model, random)
        loads.append(refused_or_usable(joined(model, arrays), X))
    assert any(loads) and not all(loads)


@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("children", 1, -1, "before its parent"),
        ("children", 0, 7, "outside its tree"),
        ("children", 0, 2**31 - 1, "outside its tree"),
        ("children", 0, 2, "one parent"),
        ("children", 0, 0, "one parent"),
        ("splits", 0, 6 << 10, "splits' columns"),
        ("splits", 0, -1, "splits' columns"),
        ("splits", 0, 512, "number is split by category"),
        ("splits", -1, 0, "leaf has a split"),
        ("starts", 1, 0, "starts must rise"),
        ("sources", 0, 6, "columns' features"),
        ("edges", 3, np.nan, "edges must rise"),
        ("edges", 0, 1e300, "edges must rise"),
        ("gaps", 0, np.nan, "gap"),
        ("edge_counts", 0, 255, "too many bins"),
        ("weights", 0, np.nan, "weight"),
        ("bags/groups", 0, 150, "groups"),
    ],
)
def test_each_fault_is_named(array, place, value, message):
    model, arrays = parts("forest_regressor")
    arrays[array][place] = value
    with pytest.raises(gf.ModelFileError, match=message):
        load(joined(model, arrays))


@pytest.mark.parametrize("name", NAMES)
def test_a_state_suits_only_its_own_kind_of_class(name):
    (model, arrays), X = parts(name), raw_table(20)[0]
    for kind in gf.estimators.__all__:
        model["estimator"] = {"class": kind, "parameters": {}}
        loads = refused_or_usable(joined(model, arrays), X)
        assert loads or kind != type(fitted(name)).__name__


@pytest.mark.parametrize(
    "name", ["predict", "max_depth", "__class__", "_state", "_raw", "classes_", "tree_"]
)
def test_an_attribute_cannot_replace_part_of_the_estimator(name):
    model, arrays = parts("tree_classifier")
    model["state"]["attributes"].append(name)
    with pytest.raises(gf.ModelFileError, match=name):
        load(joined(model, arrays))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"estimator": {"class": "collections.Counter", "parameters": {}}}, "unknown"),
        ({"random": [9999, *[1] * 624]}, "position"),
        ({"set": [[]]}, "not valid"),
        ({"level": ["datetime", 10**40]}, "not valid"),
        (json.loads("[" * 50 + "]" * 50), "too deeply"),
    ],
)
def test_only_known_parameters_are_built(value, message):
    model, arrays = parts("bagging_regressor")
    model["estimator"]["parameters"]["estimator"] = value
    with pytest.raises(gf.ModelFileError, match=message):
        load(joined(model, arrays))


@contextlib.contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "claim",
    [
        {"shape": [2**40, 2**40]},
        {"shape": [2**28]},
        {"shape": [0, 2**40, 2**40]},
        {"shape": [-1]},
        {"dtype": "<U9999999"},
        {"dtype": "|O"},
        {"dtype": "<f8,<f8"},
    ],
    ids=str,
)
def test_a_false_header_allocates_nothing(claim):
    def change(text):
        header = json.loads(text)
        header["arrays"][-1] |= claim
        return json.dumps(header).encode()

    data = with_header(saved("tree_regressor"), change)
    with little_memory(), pytest.raises(gf.ModelFileError):
        load(data)


@pytest.mark.parametrize("text", [b"[" * 100_000, b"9" * 100_000, b"\xff", b""])
def test_a_header_that_is_no_json(text):
    with pytest.raises(gf.ModelFileError, match="JSON header"):
        load(with_header(saved("tree_regressor"), lambda _: text))


def test_a_model_too_large_for_the_host_is_refused_at_once(monkeypatch):
    model, arrays = parts("tree_regressor")
    data = joined(model, arrays | {"values": np.zeros((2000, 1000))})
    monkeypatch.setattr(container, "free_host_bytes", lambda: 10**7)
    with little_memory(), pytest.raises(MemoryError, match="10,000,000 are free"):
        load(data)
