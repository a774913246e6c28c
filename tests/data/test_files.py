"""Which files belong to a data set, and Parquet as its own libraries read it."""

import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import scipy.io

from dsgp.data import as_source, open_data
from tests.data.helpers import assert_rows, read, rows_of

pytestmark = pytest.mark.filterwarnings("error:skipped")
FRAME = pd.DataFrame({"a": np.arange(6.0), "t": np.arange(6.0) ** 2})


def save(name, rows=slice(None), kind="parquet"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    getattr(FRAME[rows], f"to_{kind}")(name, index=False)


def assert_whole(data):
    assert_rows(read(data, "t"), FRAME[["a"]], FRAME.t)


def names_in(data):
    return [column.name for column in as_source(data, "t", target=True).schema.columns]


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("csv", "feb.partial.csv", "jan.csv"),
        ("csv", "_old.csv", "new.csv"),
        ("csv", "000000_0", "000001_0"),
        ("csv", "a.txt", "b.txt"),
        ("parquet", "000000_0", "part-1.parquet"),
        ("parquet", "0/data", "1/data"),
    ],
)
def test_every_data_file_is_read_and_markers_pass_in_silence(kind, first, second):
    save(f"d/{first}", slice(2), kind)
    save(f"d/{second}", slice(2, 6), kind)
    for marker in ("_SUCCESS", "_common_metadata", f".{Path(second).name}.crc", "._jan.csv"):
        Path("d", marker).write_bytes(b"\0\5")
    Path("d/nothing").mkdir()
    for data in ("d", "d/*", "d/**"):
        assert_whole(data)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    "other",
    ["README.txt", "notes.txt", "a.{}.bak", "out.{}.partial-0a1b2c3d", "_temporary/a.{}", ".a.{}"],
)
def test_whatever_else_is_skipped_is_named(kind, other):
    save(f"d/a.{kind}", kind=kind)
    save(f"d/{other.format(kind)}", kind=kind)
    with pytest.warns(UserWarning, match=f"skipped '{other.format(kind).partition('/')[0]}'"):
        assert_whole("d")


def test_a_link_to_a_file_in_the_folder_adds_no_rows():
    save("d/a.parquet")
    Path("d/latest.parquet").symlink_to("a.parquet")
    assert_whole("d")


@pytest.mark.parametrize(
    ("log", "folder", "name"),
    [
        ("_delta_log/00000000000000000000.json", "t", "Delta"),
        ("_delta_log/00000000000000000000.json", "t/k=1", "Delta"),
        ("metadata/00001-ab.metadata.json", "t/data/k=1", "Iceberg"),
        (".hoodie/hoodie.properties", "t/k=1", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(log, folder, name):
    save(f"{folder}/live.parquet")
    save(f"{folder}/deleted.parquet")
    Path("t", log).parent.mkdir()
    Path("t", log).write_text("{}")
    for data in ("t", folder, f"{folder}/*.parquet", "t/**/*.parquet"):
        with pytest.raises(ValueError, match=name):
            read(data, "t")
    assert_whole(f"{folder}/live.parquet")


def test_partitions_are_the_columns_that_pyarrow_finds():
    table = FRAME.assign(year=2024, month=[1, 1, 2, 2, 3, 3])
    table.to_parquet("d", partition_cols=["year", "month"])
    files = sorted(map(str, Path("d").rglob("*.parquet")))
    for data in ("d", "d/year=2024", files, files[:1]):
        expected = ds.dataset(data, partitioning="hive").to_table().to_pandas()
        assert names_in(data) == list(expected.columns.drop("t"))
        assert_rows(read(data, "t"), expected.drop(columns="t"), expected.t)
    for pattern in ("d/*/*/*.parquet", "d/year=2024/month=1/*.parquet"):
        assert names_in(pattern) == ["a", "year", "month"]

    url = "memory://test-files/year=2024/month=1/0.parquet"
    fsspec.filesystem("memory").pipe(url, Path(files[0]).read_bytes())
    assert names_in(url) == names_in(files[0]) == ["a"]
    assert names_in("memory://test-files") == ["a", "year", "month"]
    fsspec.filesystem("memory").rm("memory://test-files", recursive=True)


def test_partitioned_text_files():
    for k, rows in enumerate([slice(2), slice(2, 2), slice(2, 6)]):
        save(f"d/run=7/k={k}/0.csv", rows, "csv")
    assert_rows(read("d", "t"), np.c_[FRAME.a, [0, 0, 2, 2, 2, 2]], FRAME.t)
    assert_rows(read(open_data("d", x=["RUN"]), target=False), np.full((6, 1), 7))


def test_a_partition_may_be_null_or_escaped():
    table = pa.table({"t": [1.0, 2], "a site": ["x/y=z", None]})
    pq.write_to_dataset(table, "d", ["a site"])
    source = as_source("d", "t", target=True)
    assert [(c.name, c.levels) for c in source.schema.columns] == [("a site", ("x/y=z",))]
    assert np.isnan(rows_of(source).x[:, 0]).tolist() == [True, False]


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 22, 2), pd.Index([7, 1, 5, 3, 2, 9])])
def test_a_saved_index_is_an_input_only_if_it_is_named_or_alone(index):
    frame = FRAME.set_axis(index.rename("id"))
    frame.to_parquet("a.parquet", row_group_size=4)
    assert_whole("a.parquet")
    assert_whole(pa.table(frame))
    assert_rows(read(open_data("a.parquet", x="id", y="t")), np.c_[index])
    frame[["t"]].to_parquet("a.parquet")
    assert names_in("a.parquet") == names_in(frame[["t"]]) == ["id"]


def test_periods_are_the_times_at_which_they_start():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["1970-02", None, "1971-01"], freq="M")})
    frame.to_parquet("a.parquet")
    for data in (frame, pa.table(frame), "a.parquet"):
        assert_rows(read(data, target=False), [[31 * 86400], [np.nan], [365 * 86400]])
    # A new process has not been told of pandas' types.
    script = "from dsgp.data import describe; print(describe('a.parquet')['columns'][0]['min'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "1970-02-01T00:00:00Z", done.stderr


def test_int96_times_far_from_now():
    times = [datetime(9999, 12, 31), datetime(1500, 1, 1)]
    pq.write_table(pa.table({"end": times}), "a.parquet", use_deprecated_int96_timestamps=True)
    seconds = [[(time - datetime(1970, 1, 1)).total_seconds()] for time in times]
    assert_rows(read("a.parquet", target=False), seconds)


@pytest.mark.parametrize("read_before", [False, True])
def test_parquet_rewritten_at_the_same_size_is_an_error(read_before):
    FRAME.to_parquet("a.parquet", compression=None)
    before, source = Path("a.parquet").stat(), as_source("a.parquet", "t", target=True)
    if read_before:
        rows_of(source)
    FRAME.assign(a=FRAME.a.to_numpy()[::-1]).to_parquet("a.parquet", compression=None)
    os.utime("a.parquet", ns=(before.st_atime_ns, before.st_mtime_ns + 1000))
    assert Path("a.parquet").stat().st_size == before.st_size
    with pytest.raises(ValueError, match="has been changed"):
        rows_of(source)


def test_empty_partitions():
    save("d/part-2.parquet")
    pd.DataFrame().to_parquet("d/part-0.parquet")
    pd.DataFrame(columns=["a", "t"], dtype=str).to_parquet("d/part-1.parquet")
    Path("d/k=1").mkdir()
    assert_whole("d")
    save("c/1.csv", kind="csv")
    save("c/2.csv", slice(0), "csv")
    for folder in "dc":
        Path(folder, "000000_0").touch()
        with pytest.warns(UserWarning, match="skipped '000000_0'"):
            assert_whole(folder)
    assert_whole([pd.DataFrame(columns=["a", "t"]), FRAME])
    assert_whole(dd.from_map(lambda rows: FRAME[rows], [slice(0), slice(6), slice(0)]))


def test_polars():
    expected = read(FRAME.assign(site=["u", "v", None] * 2), "t")
    for kind in (pl.String, pl.Categorical, pl.Enum(["v", "u", "unused"])):
        frame = pl.from_pandas(FRAME).with_columns(site=pl.Series(["u", "v", None] * 2, dtype=kind))
        frame.write_parquet("a.parquet")
        for data in (frame, frame.lazy(), "a.parquet"):
            assert_rows(read(data, "t"), expected.x, expected.y)
    assert_rows(read(frame.drop("t"), frame["t"]), expected.x, expected.y)
    assert_rows(read([frame[:2], frame[2:]], "t"), expected.x, expected.y)
    assert as_source(FRAME, frame["site"], target=True, labels=True).schema.labels == ("u", "v")


def test_a_record_array_in_a_file():
    records = np.zeros(3, [("when", "M8[D]"), ("site", "U3"), ("xy", "f4", 2), ("t", ">i2")])
    records[1] = ("1970-01-03", "a", (0.5, 2), 7)
    np.save("a.npy", records)
    expected = read(records, "t")
    assert expected.x[1].tolist() == [2 * 86400, expected.x[1, 1], 0.5, 2]
    assert_rows(read("a.npy", "t"), expected.x, [0, 7, 0])


def test_a_format_with_no_reader_is_named():
    scipy.io.savemat("a.mat", {"X": np.eye(2)})
    Path("matrix.dat").write_bytes(Path("a.mat").read_bytes())
    Path("gfs.t00z.f000").write_bytes(b"GRIB\0\0\0\2" + bytes(range(256)))
    FRAME.to_feather("table")
    FRAME.to_pickle("a.pkl")
    formats = {"a.mat": "MATLAB", "matrix.dat": "MATLAB", "gfs*": "GRIB", "table": "Feather"}
    for name, words in (formats | {"a.pkl": "pickle"}).items():
        with pytest.raises(ValueError, match=words):
            read(name, "t")
    Path("plain").write_text("CDF,GRIB,t\n1,2,3\n")
    assert_rows(read("plain", "t"), [[1, 2]])
