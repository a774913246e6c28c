from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import xarray as xr
import zarr

from dsgp.data import ZarrOutput, as_source, check_output, convert, write_file
from dsgp.preparation import Encoding
from tests.data.helpers import assert_rows, problem, read, write_group

VALUES, Y = problem(100_000, 2)
SOURCE, NAMES = as_source(VALUES, target=False), ["mean", "std"]


def output(token="a", overwrite=False, store="out.zarr", source=SOURCE):
    return ZarrOutput(store, source, NAMES, token=token, overwrite=overwrite)


def fill(out, ranges=None, values=VALUES):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda r: out.write(*r, values[slice(*r)]), ranges or out.pending))
    return out


def stored():
    return xr.open_zarr("out.zarr", chunks=None).to_dataframe()[NAMES].to_numpy()


def test_many_writers_lose_nothing():
    fill(output()).finish()
    np.testing.assert_array_equal(stored(), VALUES)
    assert [path.name for path in Path().iterdir()] == ["out.zarr"]


def test_an_unfinished_output_looks_unfinished_and_resumes():
    first = output()
    fill(first, first.pending[::2])
    with pytest.raises(RuntimeError, match="unwritten"):
        first.finish()
    for name in ("out.zarr", "out.zarr.partial"):
        with pytest.raises(FileNotFoundError):
            zarr.open_group(name, mode="r")
    with pytest.raises(FileExistsError, match="overwrite"):
        output("another model")
    second = output()
    assert second.pending == first.pending[1::2]
    fill(second).finish()
    np.testing.assert_array_equal(stored(), VALUES)


def test_what_was_there_stays_until_the_end():
    fill(output()).finish()
    with pytest.raises(FileExistsError, match="overwrite"):
        output()
    second = fill(output("b", overwrite=True), values=-VALUES)
    np.testing.assert_array_equal(stored(), VALUES)
    second.finish()
    np.testing.assert_array_equal(stored(), -VALUES)


def test_a_call_that_stopped_after_publishing_is_not_carried_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dsgp.data.write.zarr_store.remove", lambda location: None)
        fill(output()).finish()
    fill(output(overwrite=True)).finish()
    np.testing.assert_array_equal(stored(), VALUES)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.nc", "out.zarr.zip"])
def test_a_store_is_not_written_under_the_name_of_another_format(name):
    with pytest.raises(ValueError, match=r"in \.zarr"):
        output(store=name)
    with pytest.raises(ValueError, match=r"in \.zarr"):
        convert(VALUES, name)


def test_a_writer_of_a_discarded_draft_cannot_write_into_the_next():
    first = output()
    output("b", overwrite=True)
    with pytest.raises(RuntimeError, match="another"):
        fill(first)


def test_overwrite_never_destroys_the_input_or_an_ordinary_folder():
    write_group("data.zarr", X=VALUES[:9], y=Y[:9])
    xr.DataArray(Y[:9], {"a": Y[:9]}, name="v").to_zarr("grid.zarr", consolidated=False)
    array = zarr.open_array("data.zarr/X", mode="r")
    grids = [xr.open_zarr("grid.zarr", consolidated=False, chunks=c) for c in ({}, None)]
    inputs = {
        "data.zarr": ["data.zarr", "data.zarr/X", array, {"X": array}, 2 * da.from_zarr(array)],
        "data.zarr/y": ["data.zarr"],
        "grid.zarr": [*grids, grids[0].v],
    }
    for store, forms in inputs.items():
        for data in forms:
            with pytest.raises(ValueError, match="holds the input"):
                output(store=store, overwrite=True, source=as_source(data, target=False))
    with pytest.raises(ValueError, match="holds the input"):
        convert("data.zarr", "data.zarr", overwrite=True)
    with pytest.raises(FileExistsError, match="not a zarr store"):
        check_output(".", overwrite=True)
    assert_rows(read("data.zarr"), VALUES[:9], Y[:9])


def test_no_rows():
    source = as_source(VALUES[:0], target=False)
    output(source=source).finish()
    assert stored().shape == (0, 2)
    write_file("out.csv", NAMES, [], overwrite=False, source=source)
    write_file("out.nc", NAMES, [], overwrite=False, source=source)
    assert xr.load_dataset("out.nc")["std"].shape == (0,)
    assert list(pd.read_csv("out.csv")) == NAMES


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_tables_are_exact_and_all_or_nothing(name):
    def load():
        return pyarrow.csv.read_csv(name).to_pandas() if "csv" in name else pd.read_parquet(name)

    def interrupted():
        yield -VALUES[:5]
        raise KeyboardInterrupt

    values = np.where(VALUES > 2, np.nan, VALUES)[:1000]
    write_file(name, NAMES, np.array_split(values, 7), overwrite=False, source=SOURCE)
    with pytest.raises(FileExistsError, match="overwrite"):
        write_file(name, NAMES, interrupted(), overwrite=False, source=SOURCE)
    with pytest.raises(KeyboardInterrupt):
        write_file(name, NAMES, interrupted(), overwrite=True, source=SOURCE)
    np.testing.assert_array_equal(load()[NAMES], values)
    assert [path.name for path in Path().iterdir()] == [name]


def test_convert_writes_a_plain_store_or_nothing(monkeypatch):
    monkeypatch.setattr("dsgp.data.write.conversion.CHUNK_BYTES", 2**18)
    convert({"X": VALUES, "y": Y}, "data.zarr")

    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(-VALUES, "data.zarr", overwrite=True, progress=interrupt)
    assert [path.name for path in Path().iterdir()] == ["data.zarr"]
    group = zarr.open_group("data.zarr", mode="r")
    np.testing.assert_array_equal(group["X"], VALUES)
    np.testing.assert_array_equal(group["y"], Y)
    assert not as_source("data.zarr", target=True).schema.named


def test_the_first_version_of_a_converted_store_opens_and_a_newer_one_is_refused():
    group = write_group("data.zarr", X=np.array([[1.0, 60], [0, 120]]), y=np.array([3.0, 4]))
    columns = [
        {"name": "site", "kind": "text", "levels": ["west", "east"]},
        {"name": "when", "kind": "time", "levels": []},
    ]
    group["X"].attrs["dsgp"] = {"version": 1, "named": True, "columns": columns}
    source = as_source("data.zarr", target=True)
    assert Encoding.of(source.schema).names == ["site=east", "site=west", "when"]
    assert_rows(read("data.zarr"), [[1, 0, 60], [0, 1, 120]], [3, 4])
    group["X"].attrs["dsgp"] = {"version": 3}
    with pytest.raises(ValueError, match="newer dsgp"):
        read("data.zarr")
