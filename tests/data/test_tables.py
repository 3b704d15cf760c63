"""Every kind of X must give the floats that a clean array would."""

import datetime as dt
import json
import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import array_api_strict as strict
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from gpuforest.arrays import to_host
from gpuforest.data import Schema, count_rows, learn_table, like_input

NAN = np.nan
DEVICE = strict.Device("device1")
MATRIX = np.array([[0, 3, 1], [2, 0, 1], [0, 0, 7], [5, 1, 0]])


def dense(table):
    """Join the blocks, and check them against each other and against `take`."""
    parts, done = [], 0
    for start, block in table.blocks(3 * table.n_features):
        parts.append(to_host(block))
        assert start == done and 0 < len(parts[-1]) <= 3
        assert parts[-1].dtype in (np.float32, np.float64)
        done += len(parts[-1])
    whole = np.concatenate(parts)
    rows = np.arange(0, table.n_rows, 2)
    assert_array_equal(to_host(table.take(rows)), whole[rows])
    return whole


def read(schema, X):
    return dense(schema.read(X, "Model"))


def on_device(values):
    return strict.asarray(values, device=DEVICE)


class Exported:
    """An array of a library that offers only DLPack."""

    def __init__(self, array, device_type=1):
        self.array, self.device_type = array, device_type

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device_type, 0


@pytest.mark.parametrize(
    "convert",
    [
        *(
            lambda X, dtype=dtype: X.astype(dtype)
            for dtype in ("i1", "u2", "i4", "u8", ">i8", "f2", ">f4", ">f8", "g", "O")
        ),
        *(
            getattr(sp, f"{name}_array")
            for name in ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"]
        ),
        sp.csr_matrix,
        np.asfortranarray,
        np.ndarray.tolist,
        np.ma.array,
        lambda X: X.view(np.matrix),
        lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
        lambda X: on_device(X * 1.0),
        on_device,
        Exported,
        pd.DataFrame,
    ],
)
def test_numeric_containers(convert):
    X = convert(MATRIX)
    assert count_rows(X) == 4
    schema, table = learn_table(X)
    assert_array_equal(dense(table), MATRIX)
    assert_array_equal(read(schema, X), MATRIX)
    assert_array_equal(read(schema, MATRIX * 1.0), MATRIX)
    schema, table = learn_table(X, [2])
    expected = np.column_stack([MATRIX[:, :2], [0, 0, 2, 1]])
    assert schema.level_counts.tolist() == [0, 0, 3]
    assert_array_equal(dense(table), expected)
    assert_array_equal(read(schema, X), expected)
    assert_array_equal(dense(learn_table(X)[1]), MATRIX)


def test_float_arrays_are_viewed():
    X = np.array([[np.inf, NAN], [-np.inf, 1]], dtype=np.float32)
    for given in (X, Exported(X)):
        ((_, block),) = learn_table(given)[1].blocks(100)
        assert np.shares_memory(block, X)


def test_device_input_stays_there():
    X = on_device([[1.5, 2], [NAN, 3], [1.5, 4], [9.0, 5]])
    schema, table = learn_table(X, [0], np.array([True, True, True, False]))
    assert schema.levels == ((1.5,), ())
    assert table.origin.device == next(table.blocks(9))[1].device == DEVICE
    assert_array_equal(dense(table)[:, 0], [0, NAN, 0, NAN])
    assert like_input(np.ones(2), X).device == DEVICE
    for host in (pd.DataFrame([1]), [[1]], sp.eye(2), pa.table({"a": [1]})):
        assert type(like_input(on_device([1.0]), host)) is np.ndarray


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        X = torch.tensor(MATRIX, dtype=dtype, requires_grad=True)
        assert_array_equal(dense(learn_table(X)[1]), MATRIX)
        assert like_input(np.arange(3.0)[::-1], X).tolist() == [2, 1, 0]


def test_sparse_duplicates_are_summed_and_kept():
    X = sp.csr_array(([1.0, 2, 4], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert_array_equal(dense(learn_table(X)[1]), [[2, 5], [0, 0]])
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("convert", [sp.csr_array, pd.DataFrame.sparse.from_spmatrix])
def test_sparse_is_never_dense_as_a_whole(convert):
    X = convert(sp.eye_array(20_000, 100, format="csr"))
    tracemalloc.start()
    total = sum(np.nansum(block) for _, block in learn_table(X)[1].blocks(100_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 100
    assert peak < 20_000 * 100 * 8 / 3


def test_masked_and_structured_arrays():
    masked = np.ma.array(MATRIX, mask=MATRIX == 0)
    schema, table = learn_table(masked)
    for got in (dense(table), read(schema, masked)):
        assert_array_equal(got, np.where(MATRIX == 0, NAN, MATRIX))
    records = np.array([(1.5, "b"), (2, "a")], dtype=[("x", "f8"), ("t", "U1")])
    schema, table = learn_table(records)
    assert schema.names == ("x", "t")
    for got in (dense(table), read(schema, records)):
        assert_array_equal(got, [[1.5, 1], [2, 0]])


DAY, MICRO = dt.timedelta(days=1), dt.timedelta(microseconds=1)
NOON = dt.datetime(2020, 1, 1, 12)
COLUMNS = {
    "text": (["b", "c", None, "c", "a"], [2, 0, NAN, 0, 1]),
    "float": ([0.1, None, np.inf, -np.inf, 2.0], [0.1, NAN, np.inf, -np.inf, 2]),
    "int": ([1, 2, None, 4, 2**40 + 1], [1, 2, NAN, 4, 2**40 + 1]),
    "large": ([2**62 + 1, 2**62, None, 2**62 + 3, 2**62 + 2], [1, 0, NAN, 3, 2]),
    "bool": ([True, None, False, True, True], [1, NAN, 0, 1, 1]),
    "null": ([None] * 5, [NAN] * 5),
    "decimal": ([Decimal("0.30")] * 4 + [None], [0.3] * 4 + [NAN]),
    "date": ([dt.date(1969, 12, 31)] * 4 + [None], [-86400] * 4 + [NAN]),
    "datetime": ([NOON] * 3 + [NOON + MICRO, None], [0, 0, 0, 1e-6, NAN]),
    "duration": ([DAY, -DAY, None, DAY, DAY], [86400, -86400, NAN, 86400, 86400]),
    "time": ([None] + [dt.time(1, 0, 1)] * 4, [NAN] + [3601] * 4),
    "bytes": ([b"\xff", b"\0", None, b"\xff", b"\xff"], [0, 1, NAN, 0, 0]),
}
CELLS = {name: cells for name, (cells, _) in COLUMNS.items()}
EXPECTED = np.array([floats for _, floats in COLUMNS.values()]).T
FRAMES = {
    "objects": pd.DataFrame(CELLS, dtype=object),
    "nullable": pd.DataFrame({name: pd.array(CELLS[name]) for name in CELLS}),
    "pandas arrow": pa.table(CELLS).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame(CELLS),
    "arrow": pa.table(CELLS),
}


def rows_of(frame, rows):
    return frame[rows] if isinstance(frame, pl.DataFrame) else frame.take(rows)


@pytest.mark.parametrize("choice", ["from_dtype", list(CELLS)], ids=["dtype", "all"])
@pytest.mark.parametrize("library", FRAMES)
def test_frames_agree_at_any_size(library, choice):
    schema, table = learn_table(FRAMES[library], choice)
    assert schema == learn_table(FRAMES["objects"], choice)[0]
    expected = EXPECTED if choice == "from_dtype" else dense(table)
    assert_array_equal(np.isnan(expected), np.isnan(EXPECTED))
    assert_array_equal(dense(table), expected)
    for frame in FRAMES.values():
        for rows in ([0], [1], [2], [3], [4], [4, 2, 3], [0, 1, 2, 3, 4] * 7):
            assert_array_equal(read(schema, rows_of(frame, rows)), expected[rows])


@pytest.mark.parametrize("copies", [1, 20])
def test_levels_match_by_value(copies):
    cells = ["z", "z", None, "b", "a"] * copies
    arrow = pa.array(cells)
    for frame in (
        pd.DataFrame({"c": pd.Categorical(cells, ["unused", "z", "b", "a"])}),
        pl.DataFrame({"c": cells}, schema={"c": pl.Categorical}),
        pa.record_batch({"c": arrow}),
        pa.table({"c": arrow.cast(pa.string_view())}),
        pa.table(
            {
                "c": pa.chunked_array(
                    [arrow[:3].dictionary_encode(), arrow[3:].dictionary_encode()]
                )
            }
        ),
    ):
        schema, table = learn_table(frame)
        assert schema.levels == (("z", "a", "b"),)
        for got in (dense(table), read(schema, frame)):
            assert_array_equal(got[:, 0], [0, 0, NAN, 2, 1] * copies)
        assert_array_equal(read(schema, pd.DataFrame({"c": ["b", "q"]})), [[2], [NAN]])
    schema, _ = learn_table([[1], [1], [0], [2**60 + 1], [0.5]], [0])
    for cells, codes in (
        ([True, False], [0, 1]),
        ([0.5, 2.0**60], [2, NAN]),
        ([2**60 + 1, 2**60], [3, NAN]),
    ):
        X = np.array(cells * copies)[:, None]
        assert_array_equal(read(schema, X)[:, 0], codes * copies)
    with pytest.warns(UserWarning, match="text values in column 0"):
        assert np.isnan(read(schema, [["one"]] * copies)).all()


def test_one_row_frames_survive_a_common_dtype():
    frame = pd.DataFrame(
        {"id": [2**62, 2**62 + 1], "c": pd.Categorical([7, None]), "x": [1.5, 2.5]}
    )
    for part in (frame, frame[["id", "c"]], frame[["id", "x"]]):
        schema, table = learn_table(part)
        assert_array_equal(read(schema, part[1:]), dense(table)[1:])


def test_json_record():
    schema, _ = learn_table(pd.DataFrame({"x": [0.5], "t": ["a"], "d": [NOON]}))
    for library in (pd, pl):
        for copies in (1, 40):
            record = library.DataFrame([{"x": 3, "t": None, "d": NAN}] * copies)
            assert_array_equal(read(schema, record), [[3, NAN, NAN]] * copies)


@pytest.mark.parametrize("base", [-(2**63), 2**60, 2**63 - 9, 2**64 - 9])
@pytest.mark.parametrize("convert", [np.asarray, on_device, sp.csr_array, pd.DataFrame])
def test_large_integers_stay_distinct(base, convert):
    dtype = np.uint64 if base > 2**63 else np.int64
    X = convert(np.array([[base + step] for step in range(5)] + [[1]], dtype=dtype))
    schema, table = learn_table(X)
    assert np.diff(dense(table)[:5, 0]).tolist() == [1] * 4
    assert np.sign(dense(table)[5, 0]) == -np.sign(float(base))
    assert_array_equal(read(schema, X), dense(table))


def test_times_agree_across_units_and_zones():
    times = pd.Series(pd.Timestamp(NOON) + pd.to_timedelta(np.arange(40), "ns"))
    schema, table = learn_table(pd.DataFrame({"t": times}))
    expected = dense(table)
    assert (np.diff(expected[:, 0]) > 0).all()
    zoned = pd.DataFrame({"t": times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")})
    for frame in (times.to_frame("t"), zoned, pl.from_pandas(zoned), pa.table(zoned)):
        assert_array_equal(read(schema, frame), expected)
        for rows in (slice(7, 8), slice(7, 10)):
            assert_array_equal(read(schema, frame[rows]), expected[rows])
    for unit in ("s", "ms", "us"):
        coarse = pd.DataFrame({"t": zoned["t"].dt.as_unit(unit)})
        assert_array_equal(read(schema, coarse), expected[[0] * 40])
        assert_array_equal(read(schema, pl.from_pandas(coarse)[:1]), expected[:1])


def test_inactive_rows_change_nothing():
    active = np.array([True, True, True, False, False])
    one = pd.DataFrame({"t": list("abbaa"), "n": [1, 2, 3, 4, 5], "o": [1, 2, 3, 4, 5]})
    two = one.assign(t=list("abbzz"), n=[1, 2, 3, 2**62, 2**62], o=[1, 2, 3, "x", "y"])
    (first, table), (second, other) = (
        learn_table(X, active=active) for X in (one, two)
    )
    assert first == second
    assert_array_equal(dense(table)[:3], dense(other)[:3])


def test_categorical_features_forms():
    frame = pd.DataFrame({"a": [5, 6], "b": pd.Categorical([8, 9]), "c": [1.0, 1.0]})
    for choice in (["a", "c"], [0, 2], np.array([True, False, True])):
        assert learn_table(frame, choice)[0].level_counts.tolist() == [2, 0, 1]
    assert learn_table(frame)[0].level_counts.tolist() == [0, 2, 0]
    for choice in (None, []):
        assert_array_equal(dense(learn_table(frame, choice)[1])[:, 1], [8, 9])
    for choice in ("auto", ["d"], [3], [-1], [True], [0.5], 1, ["a", 1]):
        with pytest.raises(ValueError, match="categorical_features"):
            learn_table(frame, choice)
    with pytest.raises(ValueError, match="text values in column 'a'"):
        learn_table(frame.assign(a="x"), None)


def test_column_names():
    frame = pd.DataFrame([[1, 2, 3]], columns=["a", "b", "c"])
    schema, _ = learn_table(frame)
    for bad, message in (
        (frame[["b", "a", "c"]], "column 0 is 'b' and was 'a'"),
        (frame.rename(columns={"a": "z"}), "unseen at fit time:\n- z\n"),
        (frame[["a", "b"]], "now missing:\n- c\n"),
        (frame.assign(b="x"), "text values in column 'b'"),
        (pd.concat([frame.assign(b="x")] * 40), "text values in column 'b'"),
        (pd.concat([frame.assign(b=NOON)] * 40), "datetime values in column 'b'"),
    ):
        with pytest.raises(ValueError, match=message):
            schema.read(bad, "Model")
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        schema.read(frame.to_numpy(), "Model")
    with pytest.raises(ValueError, match="X has 2 features, but Model is expecting 3"):
        learn_table(MATRIX)[0].read(np.ones((1, 2)), "Model")
    schema, table = learn_table(frame.set_axis(["a", "a", 7], axis=1))
    assert schema.names == ("a", "a", "7")
    assert_array_equal(dense(table), [[1, 2, 3]])


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1]), ValueError, "Reshape your data"),
        (pa.array([1, None]), ValueError, "Reshape your data"),
        (None, ValueError, "Expected 2D"),
        (np.ones((0, 3)), ValueError, "0 sample"),
        (np.ones((3, 0)), ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\)"),
        (np.ones((2, 2)) * 1j, ValueError, "Complex data not supported"),
        (pd.DataFrame({"z": [1j]}), ValueError, "Complex data .* column 'z'"),
        ([[1], [1, 2]], ValueError, "differ in length"),
        ([[1.0], [{}]], TypeError, "argument must be .* string.* number"),
        (pl.DataFrame({"l": [[1]]}), TypeError, "column 'l'"),
        (pl.LazyFrame({"a": [1]}), TypeError, "collect"),
        (Exported(MATRIX, 8), TypeError, "move it"),
        (np.broadcast_to(0.0, (2**31, 1)), ValueError, "rows; the limit"),
        (sp.coo_array((1, 1_000_001)), ValueError, "features; the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(X, error, message):
    with pytest.raises(error, match=message):
        learn_table(X)


def test_too_many_levels():
    identifiers = np.arange(1_000_005)
    with pytest.raises(ValueError, match="column 0 has 1,000,005 levels"):
        learn_table(identifiers[:, None], [0])
    with pytest.raises(ValueError, match="column 'id' has 1,000,005 levels"):
        learn_table(pl.DataFrame({"id": identifiers}), ["id"])


def test_state_is_lossless_and_checked():
    mixed = ["\ud800", b"\xff", True, 2**70, 0.1, np.inf, NOON, DAY]
    frame = pd.DataFrame({"m": mixed, "n": [2**60] * 8})
    schema, table = learn_table(frame)
    state, arrays = schema.to_state()
    state = json.loads(json.dumps(state, allow_nan=False))
    for copy in (Schema.from_state(state, arrays), pickle.loads(pickle.dumps(schema))):
        assert repr(copy) == repr(schema)
        assert_array_equal(read(copy, frame), dense(table))
    for change in (
        {"names": ["m"]},
        {"names": [1, 2]},
        {"kinds": ["number", "number"]},
        {"kinds": [[], "number"]},
        {"kinds": None},
        {"n_features": 1},
        {"listed": [0, 0]},
        {"listed": [0, -1]},
        {"levels": [[1, 1.0], []]},
        {"levels": [[["bytes", "x"]], []]},
        {"levels": [[None], []]},
        {"levels": ["ab", []]},
    ):
        with pytest.raises(ValueError):
            Schema.from_state(state | change, arrays)
    for offsets in (None, np.zeros(3), np.array([0, NAN]), np.ones(2)):
        with pytest.raises(ValueError, match="offsets"):
            Schema.from_state(state, {"offsets": offsets})


def test_no_frame_library_is_imported():
    code = (
        "import sys\n"
        "from gpuforest.data import learn_table\n"
        "learn_table([['a', 1.5], [b'b', None]])\n"
        "print(*{'pandas', 'polars', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_stay_float32_where_that_is_exact(convert):
    columns = {
        "single": np.array([1e-45, NAN, 0.1, -np.inf], np.float32),
        "flag": np.arange(4) > 1,
        "count": np.array([0, -(2**24), 2**24, 5]),
        "text": ["a", "b", "a", "a"],
    }
    expected = np.column_stack([*list(columns.values())[:3], [0, 1, 0, 0]])
    ((_, block),) = learn_table(convert(columns))[1].blocks(100)
    assert block.dtype == np.float32 and block.flags.f_contiguous
    assert_array_equal(block, expected)
    for wide in (2**24 + 1, 0.1, "0.1"):
        table = learn_table(convert(columns | {"wide": [wide] * 4}))[1]
        assert dense(table)[:, 4].tolist() == [float(wide)] * 4
