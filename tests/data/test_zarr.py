import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec
from zarr.storage import LocalStore, MemoryStore, ZipStore

from dsgp.data import Rows, Schema, as_source, convert, open_data
from dsgp.data.readers.zarr.array import StoredArray
from dsgp.data.storage import cache
from dsgp.preparation import Encoding
from tests.data.helpers import assert_rows, problem, read, rows_of, write_group

X, Y = problem()
LAYOUTS = {
    "one chunk": {"chunks": X.shape},
    "tiny chunks": {"chunks": (23, 3)},
    "by column": {"chunks": (2000, 1)},
    "tiles": {"chunks": (777, 2)},
    "shards": {"chunks": (100, 3), "shards": (700, 3)},
    "checksums": {"chunks": (900, 3), "compressors": [BloscCodec(), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big"), "compressors": GzipCodec()},
    "transposed": {"chunks": (900, 3), "filters": [TransposeCodec(order=(1, 0))]},
    "uncompressed": {"chunks": (1500, 3), "compressors": None},
    "format 2": {"chunks": (900, 2), "zarr_format": 2},
    "format 2 by columns": {"chunks": (900, 3), "zarr_format": 2, "order": "F"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(layout):
    settings = dict(LAYOUTS[layout])
    group = write_group("data.zarr", 777, settings.pop("zarr_format", 3), y=Y)
    group.create_array("X", shape=X.shape, dtype=X.dtype, **settings)[:] = X
    source = as_source("data.zarr", target=True)
    assert not source.schema.named
    sent = pickle.dumps(source.parts([(0, 2000)]))
    assert len(sent.replace(bytes(Path.cwd()), b"")) < 2560  # however long the folder's name is
    for seed in range(3):
        assert_rows(rows_of(source, seed), X, Y)


@pytest.mark.parametrize("seed", range(8))
def test_any_range_of_any_chunking_through_a_small_cache(seed, monkeypatch):
    monkeypatch.setenv("DSGP_CACHE_MB", "0")
    monkeypatch.setattr(cache, "LARGE_BYTES", 2000)
    monkeypatch.setattr("dsgp.data.readers.zarr.store.BLOCK_BYTES", 1000)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rng.integers(1, 400), rng.integers(1, 6))).astype(rng.choice(["f4", "f8"]))
    chunks = int(rng.integers(10, 300)), int(rng.integers(1, 7))
    source = as_source(zarr.create_array("x.zarr", data=x, chunks=chunks), target=False)
    for _ in range(10):
        start, stop = sorted(rng.choice(len(x) + 1, 2, replace=False).tolist())
        assert_rows(Rows.join(list(source.read(start, stop))), x[start:stop])
    assert cache.blocks.used <= 2**16


def test_awkward_chunks_are_decoded_once_and_never_stale(monkeypatch):
    group, reads = write_group("data.zarr", 50, X=X, y=Y), []
    original = StoredArray.__getitem__
    monkeypatch.setattr(StoredArray, "__getitem__", lambda *a: reads.append(a) or original(*a))
    source = as_source("data.zarr", target=True)
    for seed in range(3):
        rows_of(source, seed)
    assert len(reads) == 2
    group["y"][:] = -Y
    assert_rows(read("data.zarr"), X, -Y)


def test_objects_paths_zips_and_lists():
    group = write_group("data.zarr", X=X, y=Y)
    shutil.make_archive("inside", "zip", "data.zarr")
    shutil.make_archive("folder", "zip", ".", "data.zarr")
    in_memory = write_group(MemoryStore(), X=X, y=Y)
    for data in [
        (group,),
        (group["X"], group["y"]),
        (group["X"], Y),
        (X, group["y"]),
        (LocalStore("data.zarr"),),
        (Path("data.zarr/X"), "data.zarr/y"),
        (Path("data.zarr").resolve().as_uri(),),
        ("inside.zip",),
        ("folder.zip",),
        (zarr.open_group(ZipStore("inside.zip"), mode="r"),),
        (in_memory,),
    ]:
        assert_rows(read(*data), X, Y)
    write_group("more.zarr", X=X[:10], y=Y[:10])
    assert_rows(read(["data.zarr", "more.zarr"]), np.vstack([X, X[:10]]), np.append(Y, Y[:10]))


def test_an_array_for_each_column():
    site = np.array(["b", "a"] * 1000, np.dtypes.StringDType())
    write_group("data.zarr", a=X[:, 0], site=site, t=Y, v=Y / 9)
    source = as_source(open_data("data.zarr", y="t", y_variance="v"), target=True)
    assert Encoding.of(source.schema).names == ["a", "site=a", "site=b"]
    expected = np.c_[X[:, 0], site == "a", site == "b"]
    assert_rows(rows_of(source), expected, Y)
    later = read("data.zarr", schema=source.schema)
    assert_rows(later, expected, Y)
    np.testing.assert_array_equal(later.variance, Y / 9)
    assert read("data.zarr", target=False, schema=source.schema).variance is not None


@pytest.mark.parametrize(
    ("settings", "file"),
    [({}, "c/2"), ({"shards": (500,), "chunks": (100,)}, "c/2"), ({"zarr_format": 2}, "2")],
)
def test_a_lost_chunk_is_refused(settings, file):
    y = zarr.create_array("y.zarr", data=Y, **{"chunks": (500,), **settings})
    Path("y.zarr", file).unlink()
    with pytest.raises(
        ValueError, match=rf"(chunk|shard) {file} \(rows 1000 to 1.99\).*is missing"
    ):
        read(X, y)


def test_a_store_opened_with_dask_is_guarded_too(workers):
    write_group("data.zarr", X=X, y=Y)
    x, y = da.from_zarr("data.zarr/X")[:, :2], da.from_zarr("data.zarr/y") + 1
    assert_rows(rows_of(as_source(x, y, target=True), get=workers.get), X[:, :2], Y + 1)
    Path("data.zarr/y/c/2").unlink()
    with pytest.raises(ValueError, match=r"chunk c/2 .* is missing"):
        read(x, y)


@pytest.mark.parametrize("wrap", [lambda array: array, da.from_zarr])
def test_stored_arrays_in_a_dict_stay_on_disk_and_are_guarded(wrap):
    group = write_group("data.zarr", features=X, label=Y)
    data = {"X": wrap(group["features"]), "y": wrap(group["label"])}
    source = as_source(data, target=True)
    assert not source.in_memory
    assert source.schema == as_source({"X": X, "y": Y}, target=True).schema
    assert_rows(rows_of(source), X, Y)
    Path("data.zarr/label/c/2").unlink()
    with pytest.raises(ValueError, match=r"chunk c/2 .* is missing"):
        read(data)


def test_a_model_remembers_which_arrays_were_its_inputs():
    write_group("data.zarr", features=X, age=Y / 2, label=Y, other=Y[:7])
    for x, expected in (("features", X), (["age", "features"], np.c_[Y / 2, X])):
        schema = as_source(open_data("data.zarr", x=x, y="label"), target=True).schema
        assert_rows(read("data.zarr", schema=Schema.from_json(schema.to_json())), expected, Y)


def test_an_unlikely_empty_chunk_must_be_confirmed():
    coin = (X[:, 0] > 0) * 1.0
    coin[500:1000] = 0
    group = write_group("data.zarr", coin=coin, y=Y)
    with pytest.raises(ValueError, match='absent_chunks="fill"'):
        read("data.zarr")
    assert_rows(read(open_data("data.zarr", absent_chunks="fill")), coin[:, None])
    group["coin"].attrs["absent_chunks_are_fill"] = True
    assert_rows(read("data.zarr"), coin[:, None])


def test_an_absent_chunk_of_nan_is_missing_values_and_is_named():
    y = zarr.create_array("y.zarr", data=Y, chunks=(500,), fill_value=np.nan)
    Path("y.zarr/c/1").unlink()
    source = as_source(X, y, target=True)
    assert np.flatnonzero(np.isnan(rows_of(source).y)).tolist() == list(range(500, 1000))
    assert "row 500 (chunk c/1 is not in the store)" in source.locate("y", 500)


def test_a_converted_store_notices_any_loss_or_damage():
    convert({"X": X, "y": 0 * Y}, "data.zarr")
    Path("data.zarr/y/c/0").unlink()
    with pytest.raises(ValueError, match=r"chunk c/0 .* is missing"):
        read("data.zarr")
    chunk = Path("data.zarr/X/c/0/0")
    data = bytearray(chunk.read_bytes())
    data[5000] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(ValueError, match=r"array 'X' .* cannot be decoded in rows 0"):
        read("data.zarr", target=False)


def test_rows_are_pinned_at_opening_and_counted_afresh_at_the_next():
    group = write_group("data.zarr", zarr_format=2, X=X, y=Y)
    zarr.consolidate_metadata("data.zarr")
    source = as_source("data.zarr", target=True)
    group["X"].append(X[:5])
    group["y"].append(Y[:5])
    assert_rows(rows_of(source), X, Y)
    assert as_source("data.zarr", target=True).n_rows == 2005


def test_a_replaced_store_is_refused():
    write_group("data.zarr", X=X, y=Y)
    source = as_source("data.zarr", target=True)
    write_group("data.zarr", X=X[:9], y=Y[:9])
    with pytest.raises(ValueError, match="has been replaced"):
        rows_of(source)


def test_workers_read_by_absolute_path_and_say_when_they_cannot(workers):
    group = write_group("data.zarr", X=X, y=Y)
    first, second = (as_source(group["X"], group["y"], target=True) for _ in range(2))
    assert_rows(Rows.join(workers.submit(list, first.parts([(0, 2000)])[1][0]).result()), X, Y)
    Path("data.zarr").rename("elsewhere.zarr")
    with pytest.raises(FileNotFoundError, match="Every worker must reach the data"):
        workers.submit(list, second.parts([(0, 2000)])[1][0]).result()


class FlakyStore(LocalStore):
    faults = 0

    async def get(self, key, *args, **kwargs):
        if "/c/" in key and FlakyStore.faults:
            FlakyStore.faults -= 1
            raise ConnectionResetError("try again")
        return await super().get(key, *args, **kwargs)


def test_a_passing_fault_is_retried_and_a_lasting_one_is_raised():
    write_group("data.zarr", 2000, X=X, y=Y)
    FlakyStore.faults = 2
    assert_rows(read(FlakyStore("data.zarr")), X, Y)
    FlakyStore.faults = 99
    with pytest.raises(OSError, match="try again"):
        read(FlakyStore("data.zarr"))
