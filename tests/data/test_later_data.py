"""What a fitted model does with rows that it cannot use, and with the files that it reads."""

import json
import zipfile
from pathlib import Path

import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dsgp

from .helpers import read

A = np.linspace(0, 3, 30)
TABLE = pd.DataFrame({"a": A, "site": ["east", "west"] * 15, "y": np.sin(A)})


def fitted(X, y="y", **settings):
    return dsgp.SparseGP(4, max_iter=1, **settings).fit(X, y)


@pytest.mark.parametrize("lazily", [False, True])
def test_rows_with_no_result_are_counted_and_none_usable_is_an_error(lazily):
    gp = fitted(TABLE, missing="drop")

    def predict(table):
        table.to_parquet("new.parquet")
        return np.asarray(gp.predict("new.parquet" if lazily else table))

    with pytest.warns(UserWarning, match="15 of 30 rows have no result.*'site' is blank, or a lev"):
        found = predict(TABLE.replace({"site": {"west": "north"}}))
    np.testing.assert_allclose(found, np.where(TABLE.site == "east", gp.predict(TABLE), np.nan))
    with pytest.raises(ValueError, match="no usable row, of 30: 'a' is missing"):
        predict(TABLE.assign(a=np.nan))


def test_a_column_that_was_blank_in_training_is_ignored_whatever_it_holds():
    gp = fitted(TABLE.assign(remark=np.nan), missing="impute")
    expected = gp.predict(TABLE.assign(remark=np.nan))
    for value in ("checked", 3.0, pd.Timestamp("2024-01-31"), pd.Timedelta(hours=1)):
        TABLE.assign(remark=value).to_csv("new.csv")
        for later in (TABLE.assign(remark=value), "new.csv", TABLE):
            np.testing.assert_allclose(gp.predict(later), expected)


def test_an_array_of_objects_keeps_its_time_zone():
    times = pd.DataFrame({"t": pd.date_range("2024", periods=30, freq="h", tz="Asia/Tokyo")})
    gp = fitted(times.to_numpy(), TABLE.y)
    np.testing.assert_allclose(gp.predict(times.to_numpy()), gp.predict(times))
    with pytest.raises(ValueError, match="times with no zone"):
        gp.predict(times.t.dt.tz_localize(None).to_numpy()[:, None])


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2"])
def test_unwritten_integers_are_missing_only_where_netcdf4_masks_them(dtype):
    with netCDF4.Dataset("v.nc", "w") as file:
        file.createDimension("k", 3)
        file.createVariable("v", dtype, ("k",))[:2] = [1, 2]
    with netCDF4.Dataset("v.nc") as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    if dtype != "i2":  # bytes have no default fill, though netCDF4 1.7.1 masks one
        expected[2] = netCDF4.default_fillvals[dtype]
    np.testing.assert_array_equal(read("v.nc", "v").y, expected)


def test_a_prediction_store_can_be_read_as_data():
    gp = fitted(TABLE)
    gp.predict_to(TABLE, "out.zarr")
    np.testing.assert_allclose(read("out.zarr", "mean").y, gp.predict(TABLE))


@pytest.mark.parametrize(
    ("name", "write", "open_"),
    [
        ("in.csv", TABLE.to_csv, dd.read_csv),
        ("in.parquet", TABLE.to_parquet, dd.read_parquet),
        ("in.nc", TABLE.to_xarray().to_netcdf, xr.open_dataset),
    ],
)
def test_no_output_replaces_a_file_that_dask_or_xarray_opened(name, write, open_):
    write(name)
    before = Path(name).read_bytes()
    with pytest.raises(ValueError, match="holds the input"):
        fitted(TABLE).predict_to(open_(name), name, overwrite=True)
    assert Path(name).read_bytes() == before


def test_a_model_with_a_mistyped_value_is_refused_on_loading():
    fitted(TABLE, trend="linear").save("good.dsgp")
    with zipfile.ZipFile("good.dsgp") as good:
        members = {name: good.read(name) for name in good.namelist()}
    for *path, key, value in [
        ("trend", "intercept", "x"),
        ("trend", "origin", None),
        ("schema", "columns", 0, "kind", "colour"),
        ("schema", "targets", 0, "unit", 7),
        ("settings", "missing", []),
        ("report", "ranges", "low", {}),
        ("posterior", "parameters", "kernel", "class", 7),
        ("posterior", "parameters", "likelihood", "fields", {}),
    ]:
        record = part = json.loads(members["dsgp.json"])
        for step in path:
            part = part[step]
        part[key] = value
        with zipfile.ZipFile("bad.dsgp", "w") as bad:
            for name, content in (members | {"dsgp.json": json.dumps(record)}).items():
                bad.writestr(name, content)
        with pytest.raises(ValueError, match=r"bad\.dsgp is damaged"):
            dsgp.load("bad.dsgp")


def test_a_model_remembers_which_column_of_a_file_with_no_header_is_the_target():
    x, y = np.c_[A, A**2], TABLE.y
    np.savetxt("all.txt", np.c_[y, x])
    np.savetxt("inputs.txt", x)
    gp = fitted("all.txt", "0")
    assert gp.evaluate("all.txt") == pytest.approx(gp.evaluate(x, y))
    for later in ("all.txt", "inputs.txt"):
        np.testing.assert_allclose(gp.predict(later), gp.predict(x))


def test_variables_named_lat_and_lon_place_the_points_of_a_grid():
    lat, lon = A.reshape(5, 6), np.cos(A).reshape(5, 6)
    values = {"lat": lat, "lon": lon, "y": lat + lon}
    grid = xr.Dataset({name: (("j", "i"), v) for name, v in values.items()})
    gp = fitted(grid)
    np.testing.assert_allclose(gp.predict(grid.isel(j=[3, 4])), gp.predict(grid)[3:])
