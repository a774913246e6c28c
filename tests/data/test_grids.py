import pickle
import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from dsgp.data import Rows, ZarrOutput, as_source, describe, open_data, write_file
from dsgp.data.boxes import boxes, row_chunks
from tests.data.helpers import assert_rows, problem, read, rows_of

RNG = np.random.default_rng(0)
GRID = xr.Dataset(
    {
        "t2m": (("time", "lat", "lon"), 280 + RNG.integers(0, 40, (30, 8, 7)) / 4),
        "height": (("lon", "lat"), RNG.random((7, 8))),
    },
    {
        "time": pd.date_range("2024-03-01", periods=30, freq="h"),
        "lat": ("lat", np.linspace(58, 50, 8), {"units": "degrees_north"}),
        "lon": np.arange(7.0),
    },
)
GRID.t2m[3, 2, 1] = np.nan
TABLE = GRID.to_dataframe(["time", "lat", "lon"]).reset_index()
X = np.c_[(TABLE.time - pd.Timestamp(0)).dt.total_seconds(), TABLE.lat, TABLE.lon]
Y = TABLE.t2m.to_numpy()
SCHEMA = as_source(GRID, "t2m", target=True).schema
PACKED = {"t2m": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 200, "_FillValue": -9999}}


@pytest.fixture(params=["whole", "in blocks"], autouse=True)
def block_size(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr("dsgp.data.readers.xarray.fields.SMALL", 128)
        monkeypatch.setattr("dsgp.data.readers.xarray.fields.BATCH_VALUES", 500)


def check(data):
    source = as_source(data, "t2m", target=True)
    assert source.schema == SCHEMA
    assert_rows(rows_of(source), X, Y)
    assert_rows(read(open_data(data, x=["height", "lon"], y="t2m")), TABLE[["height", "lon"]], Y)
    shaped = as_source(data, target=False, schema=SCHEMA).shaped(Y, "t2m")
    xr.testing.assert_identical(shaped, GRID.t2m)
    assert shaped.sel(lon=2.0).shape == (30, 8)


def test_xarray_objects():
    assert [column.kind for column in SCHEMA.columns] == ["time", "number", "number"]
    check(GRID)
    check(GRID.chunk(time=7, lon=3))
    assert_rows(read(GRID.t2m), X, Y)
    assert_rows(read(xr.Dataset(coords=GRID.coords), GRID.t2m), X, Y)
    assert_rows(read(GRID, "t2m", GRID.height), X, Y)
    np.testing.assert_array_equal(read(GRID, "t2m", GRID.height).variance, TABLE.height)
    assert_rows(read(GRID.coords, target=False, schema=SCHEMA), X)


def test_a_variance_made_from_another_variable_does_not_replace_it():
    for data in [(GRID, "t2m"), (GRID.t2m, None), (GRID, GRID.t2m)]:
        rows = read(*data, GRID.t2m / 4)
        np.testing.assert_array_equal([rows.y, rows.variance], [Y, Y / 4])
    rows = read(open_data(GRID, x="height", y="t2m", y_variance=GRID.height / 4))
    np.testing.assert_array_equal([rows.x[:, 0], rows.variance], [TABLE.height, TABLE.height / 4])


def test_a_grid_in_several_data_sets_or_stores():
    parts = [GRID.isel(time=slice(10 * i, 10 * i + 10)) for i in range(3)]
    check(parts)
    for i, part in enumerate(parts):
        part.chunk(time=5).to_zarr(f"{i}.zarr", encoding=PACKED, consolidated=False)
    check("*.zarr")
    Path("2.zarr/t2m/c/1/0/0").unlink()
    with pytest.raises(ValueError, match=r"chunk c/1/0/0 .*2.zarr is missing"):
        read("*.zarr", "t2m")
    with pytest.raises(ValueError, match="do not make up one grid"):
        read([GRID, GRID], "t2m")


def test_worker_processes_read_every_kind_of_stored_grid(workers):
    GRID.to_netcdf("grid.nc")
    for i in range(2):
        GRID.isel(time=slice(15 * i, 15 * i + 15)).to_zarr(f"{i}.zarr", consolidated=False)
    GRID.to_zarr("whole", encoding=PACKED, consolidated=False)
    shutil.make_archive("grid", "zip", "whole")
    for data in ("grid.nc", "*.zarr", "grid.zip"):
        (part,) = as_source(data, "t2m", target=True).parts([(0, len(Y))])[1]
        assert_rows(Rows.join(workers.submit(list, part, pure=False).result()), X, Y)


def test_netcdf():
    GRID.to_netcdf("grid.nc", encoding=PACKED)
    check("grid.nc")
    assert len(pickle.dumps(as_source("grid.nc", "t2m", target=True).parts([(0, 9)]))) < 4000
    (GRID + 1).to_netcdf("grid.nc")  # the file is not left locked
    assert_rows(read("grid.nc", "t2m"), X, Y + 1)
    Path("days").mkdir()
    for i in range(3):
        GRID.isel(time=slice(10 * i, 10 * i + 10)).to_netcdf(f"days/{i}.nc")
    check("days/*.nc")
    found = {column["name"]: column for column in describe("grid.nc")["columns"]}
    assert (found["t2m"]["missing"], found["time"]["kind"], found["lat"]["rows"]) == (1, "time", 8)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_xarray_packed(zarr_format):
    settings = {"zarr_format": zarr_format, "consolidated": False}
    GRID.chunk(time=10).to_zarr("grid.zarr", encoding=PACKED, **settings)
    check("grid.zarr")

    x, _y = problem(50)
    table = xr.Dataset({"X": (("row", "k"), x), "y": ("row", np.append(Y[:49], np.nan))})
    table.to_zarr("table.zarr", encoding={"y": PACKED["t2m"]}, **settings)
    group = zarr.open_group("table.zarr", mode="r")
    for data in [("table.zarr",), (group["X"], group["y"]), (x, "table.zarr/y")]:
        assert_rows(read(*data), x, table.y)


def test_a_lost_chunk_of_packed_values_is_refused():
    GRID.chunk(time=10).to_zarr("grid.zarr", encoding=PACKED, consolidated=False)
    opened = [xr.open_zarr("grid.zarr", consolidated=False, chunks=c) for c in ({}, None)]
    check(opened[0])
    Path("grid.zarr/t2m/c/1/0/0").unlink()
    for data in ("grid.zarr", *opened):
        with pytest.raises(ValueError, match=r"chunk c/1/0/0 .* is missing"):
            read(data, "t2m")


def test_coordinates_alone_in_another_order_give_a_grid_back():
    wanted = xr.Dataset(coords={"lon": [1.0, 2.0], "lat": [55.0], "time": GRID.time[0].values})
    source = as_source(wanted, target=False, schema=SCHEMA)
    assert source.in_memory
    assert_rows(rows_of(source), [[X[0, 0], 55, 1], [X[0, 0], 55, 2]])
    draws = source.shaped(da.ones((2, 5)), "sample")
    assert draws.dims[:2] == ("lat", "lon")
    assert draws.shape == (1, 2, 5)


def test_a_target_must_lie_on_the_grid():
    with pytest.raises(ValueError, match="different 'lat' coordinates"):
        read(GRID, GRID.t2m.sortby("lat"))
    with pytest.raises(ValueError, match=r"vary along \['time'\]"):
        read(open_data(GRID, x=["time"], y="height"))
    assert "(time[3], lat[2], lon[1])" in as_source(GRID.t2m, target=True).locate("y", 183)


def test_a_data_array_of_rows_and_columns_is_an_array():
    x, y = problem(20)
    assert_rows(read(xr.DataArray(x), xr.DataArray(y)), x, y)
    labelled = xr.DataArray(x, {"feature": ["a", "b", "c"]}, ("row", "feature"))
    schema = as_source(labelled, y, target=True).schema
    for data in (labelled[:, ::-1], labelled[:, ::-1].chunk(7), labelled.to_dataset("feature"), x):
        assert_rows(read(data, target=False, schema=schema), x)
    with pytest.raises(ValueError, match="no column 'c'"):
        read(labelled[:, :2], target=False, schema=schema)


def test_a_stacked_grid_is_written_with_its_levels():
    source = as_source(GRID.stack(point=["lat", "lon"]), target=False, schema=SCHEMA)
    assert_rows(rows_of(source), X)
    output = ZarrOutput("out.zarr", source, ["t2m"], token="a", overwrite=False)
    output.write(0, len(Y), Y[:, None])
    output.finish()
    found = xr.open_zarr("out.zarr", chunks=None).set_index(point=["lat", "lon"]).unstack()
    xr.testing.assert_equal(found.t2m.sortby("lat"), GRID.t2m.sortby("lat"))


def test_a_table_with_categories_or_no_rows():
    frame = pd.DataFrame({"site": pd.Categorical(["b", "a"]), "kind": ["u", "u"]})
    schema = as_source(frame.to_xarray(), target=False).schema
    assert_rows(read(frame.to_xarray(), target=False), [[0, 1, 1], [1, 0, 1]])
    assert as_source(frame[:0].to_xarray(), target=False, schema=schema).n_rows == 0


def test_a_model_calendar_and_values_never_written():
    days = xr.date_range("1970-02-28", periods=2, calendar="360_day", use_cftime=True)
    data = xr.DataArray(np.float32([1, 9.969209968386869e36]), {"time": days})
    for form in (data, data.chunk(1)):
        assert_rows(read(form), [[57 * 86400], [58 * 86400]], [1, np.nan])


def test_results_are_written_with_their_coordinates():
    GRID.to_netcdf("grid.nc")
    source = as_source("grid.nc", target=False, schema=SCHEMA)
    output = ZarrOutput("out.zarr", source, ["t2m"], token="a", overwrite=False)
    for start, stop in output.pending:
        output.write(start, stop, Y[start:stop, None])
    output.finish()
    xr.testing.assert_identical(xr.open_zarr("out.zarr").t2m.drop_attrs(deep=False), GRID.t2m)
    write_file("out.parquet", ["t2m"], np.array_split(Y, 9), overwrite=False, source=source)
    expected = TABLE[["time", "lat", "lon", "t2m"]]
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_dtype=False)


def test_boxes_and_chunks_cover_their_rows_in_order():
    rng = np.random.default_rng(1)
    for _ in range(100):
        shape = rng.integers(1, 6, rng.integers(1, 5)).tolist()
        rows = np.arange(np.prod(shape)).reshape(shape)
        start, stop = sorted(rng.integers(0, rows.size + 1, 2).tolist())
        found = [i for box in boxes(shape, start, stop) for i in rows[box].ravel()]
        assert found == list(range(start, stop))
        chunks, ranges = row_chunks(shape, int(rng.integers(1, 30)))
        blocks = da.from_array(rows, chunks).blocks.ravel()[:3]
        assert [(b.min(), b.max() + 1) for b in map(np.asarray, blocks)] == ranges[:3]
        assert ranges[-1][1] == rows.size
