import pickle
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from dsgp.data import Schema, as_source, describe, open_data
from dsgp.preparation import Encoding
from tests.data.helpers import assert_rows, problem, read, rows_of, write_group

X, Y = problem()


@pytest.mark.parametrize("dtype", ["i2", "u1", "f2", "f4", "f8", "?", ">f8", ">i4", "O"])
def test_every_numeric_type_gives_the_same_rows(dtype):
    x = (X > 0).astype(float)
    assert_rows(read(x.astype(dtype), x[:, 0].astype(dtype)), x, x[:, 0])


def test_float64_is_not_copied():
    for source in (as_source(X, target=False), as_source(X, Y, target=True)):
        assert np.shares_memory(next(source.read(5, 50)).x, X)


def test_lists_views_and_masks():
    assert_rows(read(X.tolist(), list(Y)), X, Y)
    assert_rows(read(np.asfortranarray(X)[::-2], Y[::-2, None]), X[::-2], Y[::-2])
    assert_rows(read(np.ma.masked_less(X, 0), Y), np.where(X < 0, np.nan, X))
    times = np.ma.array(np.array([[5], [6]], "M8[s]"), mask=[[True], [False]])
    assert_rows(read(times, target=False), [[np.nan], [6]])
    assert_rows(read([[None], [datetime(1970, 1, 2)]], target=False), [[np.nan], [86400]])


def test_labels_may_be_a_list_of_words():
    source = as_source(X[:3], ["b", "a", "b"], target=True, labels=True)
    assert source.schema.labels == ("a", "b")
    assert_rows(rows_of(source), X[:3], [1, 0, 1])


def test_describe_names_an_array_that_is_not_rows():
    np.savez("data.npz", X=X, seed=3)
    *inputs, seed = describe("data.npz")["columns"]
    assert [column["rows"] for column in inputs] == [len(X)] * 3
    assert "has shape ()" in seed["problem"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_times_are_the_same_seconds_at_every_resolution(unit):
    times = np.array(["2024-01-01T00:00:00.250", "NaT", "1969-12-31T23:59:59.500"], f"M8[{unit}]")
    source = as_source(times[:, None], target=False)
    assert source.schema.columns[0].kind == "time"
    assert_rows(rows_of(source), [[1704067200.25], [np.nan], [-0.5]])
    with pytest.raises(ValueError, match="held times in training"):
        as_source(np.zeros((3, 1)), target=False, schema=source.schema)


def test_a_variance_is_an_array_or_one_number():
    np.testing.assert_array_equal(read(X, Y, Y / 7).variance, Y / 7)
    np.testing.assert_array_equal(read(X, Y, 0).variance, np.zeros(len(X)))
    assert read(X, Y).variance is None
    assert read(X, Y, target=False).y is None


def test_a_part_holds_only_its_own_rows():
    _, parts = as_source(X, Y, target=True).parts([(100, 110)])
    assert len(pickle.dumps(parts[0])) < 2000


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ((X,), ValueError, "requires y to be passed, but the target y is None"),
        ((X, Y[1:]), ValueError, "2,000 rows, but y has 1,999"),
        ((X, Y, X), ValueError, "y_variance has 3 columns"),
        ((Y, Y), ValueError, "Reshape your data"),
        ((X[:, :, None], Y), ValueError, "Reshape your data"),
        ((X[:, :0], Y), ValueError, "0 feature"),
        ((X * 1j, Y), ValueError, "Complex data not supported"),
        ((scipy.sparse.csr_array(X), Y), TypeError, "sparse"),
        (([["a", 1]], [1]), ValueError, "data frame"),
        (([[datetime(2024, 1, 1), 3]], [1]), TypeError, "data frame"),
        ((X, "price"), ValueError, "no column named 'price'"),
        ((X, Y, -1.0), ValueError, "not negative"),
        (("typo.zarr",), FileNotFoundError, "typo.zarr does not exist"),
    ],
)
def test_unusable_input_is_refused(data, error, words):
    with pytest.raises(error, match=words):
        as_source(*data, target=True)
    assert not list(Path().iterdir())


def test_the_number_of_columns_must_be_the_models():
    with pytest.raises(ValueError, match="X has 3 features, but dsgp is expecting 4"):
        as_source(X, target=False, schema=Schema.unnamed(4))


def test_numpy_files():
    np.savez("plain.npz", X=X, y=Y)
    np.savez_compressed("packed.npz", X=np.asfortranarray(X), y=Y, X_test=X[:7])
    np.save("x.npy", X.astype(">f8"))
    np.save("y.npy", Y)
    for data in [("plain.npz",), ("packed.npz",), (np.load("plain.npz"),), ("x.npy", "y.npy")]:
        assert_rows(read(*data), X, Y)
    assert_rows(read(np.load("x.npy", mmap_mode="r"), Y), X, Y)
    assert_rows(read(open_data("packed.npz", x="X_test"), target=False), X[:7])
    assert_rows(read("*.npz"), np.vstack([X, X]), np.tile(Y, 2))

    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:-80])
    with pytest.raises(ValueError, match="cut short"):
        read("x.npy", Y)
    np.savez("objects.npz", X=X.astype(object), y=Y)
    with pytest.raises(ValueError, match="pickled"):
        read("objects.npz")


def test_a_large_memory_map_is_read_from_its_file(monkeypatch):
    monkeypatch.setattr("dsgp.data.readers.raw.MAPPED_BYTES", 1000)
    np.save("x.npy", X)
    source = as_source(np.load("x.npy", mmap_mode="r")[100:][20:], target=False)
    assert len(pickle.dumps(source.parts([(0, 1000)]))) < 2000
    assert_rows(rows_of(source), X[120:])
    changed = np.load("x.npy", mmap_mode="c")
    changed[:] = 1
    assert_rows(read(changed, Y), np.ones_like(X))


def test_mappings_and_records_have_names():
    columns = {"a": X[:, 0], "b": X[:, 1], "t": Y}
    for data in (columns, np.rec.fromarrays(columns.values(), names=list(columns))):
        source = as_source(data, "t", target=True)
        assert Encoding.of(source.schema).names == ["a", "b"]
        assert_rows(rows_of(source), X[:, :2], Y)


def test_dask_arrays_with_empty_and_unknown_chunks():
    x, y = da.from_array(X, chunks=((0, 700, 0, 1300), (2, 1))), da.from_array(Y, chunks=333)
    source = as_source(x, y, Y, target=True)
    assert not source.readable
    assert_rows(rows_of(source), X, Y)
    keep = X[:, 0] > 0
    assert_rows(read(x[x[:, 0] > 0], Y[keep]), X[keep], Y[keep])
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        as_source(x[x[:, 0] > 0], y, target=True)


def test_a_persisted_dask_array_is_read_where_it_lies(workers):
    x = workers.persist(da.from_array(X, chunks=(700, 3)) * 2)
    assert_rows(rows_of(as_source(x, Y, target=True), get=workers.get), 2 * X, Y)


def test_arrays_and_zarr_need_no_optional_library():
    write_group("data.zarr", X=X, y=Y)
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "pyarrow", "xarray", "sklearn", "dask"]))
from dsgp.data import as_source, convert
assert "zarr" not in sys.modules
convert("data.zarr", "copy.zarr")
print(next(as_source("copy.zarr", target=True).read(3, 4)).y[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert float(done.stdout or "nan") == Y[3], done.stderr
