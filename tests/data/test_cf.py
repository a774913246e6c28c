"""The CF conventions: masks as netCDF4 has them, times as cftime has them, and coordinates."""

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from dsgp.data import as_source, convert, describe, open_data
from tests.data.helpers import assert_rows, read, rows_of, write_group

EPOCH = "seconds since 1970-01-01"


def write(path, dtype, values, first=0, fill_value=None, **attributes):
    """A variable `v` along `x`, of these stored values. None is left unwritten."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", len(values))
        file.createVariable("x", "f8", "x")[:] = first + np.arange(len(values))
        variable = file.createVariable("v", dtype, "x", fill_value=fill_value)
        variable.set_auto_maskandscale(False)
        for i, value in enumerate(values):
            if value is not None:
                variable[i] = value
        variable.setncatts(attributes)


def column(data):
    source = as_source(open_data(data, x="v"), target=False)
    return source.schema.columns[0], rows_of(source).x[:, 0]


PACKING = {"scale_factor": np.float32(0.01), "add_offset": np.float32(273.15)}
MASKS = {
    "range": ("f4", [0, -9999, 50, 51], {"valid_range": np.float32([0, 50])}),
    "minimum": ("i4", [1, -9999, 2, 3], {"valid_min": 0}),
    "maximum and fill": ("f8", [1, 9, -1, None], {"valid_max": 5.0, "fill_value": -1}),
    "unwritten": ("i2", [1, None, -32766, 3], {}),
    "unwritten float": ("f4", [1, None, 2, 3], {"scale_factor": np.float32(0.3)}),
    "packed": ("i2", [1, None, -32766, 32767], PACKING),
    "packed with a fill": ("i2", [1, None, -32767, 3], {"fill_value": -5, **PACKING}),
    "packed range": ("i2", [-8, -7, 333, 334], {"valid_range": np.int16([-7, 333]), **PACKING}),
    "unsigned": (
        "i1",
        [1, -56, -5, 3],
        {"_Unsigned": "true", "valid_max": np.int8(-6), "fill_value": 9},
    ),
}


@pytest.mark.parametrize("case", MASKS)
def test_values_are_missing_where_netcdf4_masks_them(case):
    dtype, values, attributes = MASKS[case]
    write("a.nc", dtype, values, **attributes)
    write("b.nc", dtype, values, first=4, **attributes)
    with netCDF4.Dataset("a.nc") as file:
        expected = file["v"][:].astype(float).filled(np.nan)
    assert 0 < np.isnan(expected).sum() < 4
    loaded = xr.load_dataset("a.nc")
    for data in [("a.nc", "v"), (loaded.v,), (np.ones((4, 1)), loaded.v.chunk(2))]:
        np.testing.assert_allclose(read(*data).y, expected, rtol=1e-6)
    for data in ("*.nc", [loaded, xr.load_dataset("b.nc")]):
        np.testing.assert_allclose(read(data, "v").y, np.tile(expected, 2), rtol=1e-6)


def test_a_valid_range_holds_in_a_zarr_copy_but_not_after_arithmetic():
    write("a.nc", "f8", [280, -9999, 290], valid_range=[200.0, 330.0])
    data = xr.load_dataset("a.nc")
    data.drop_vars("x").to_zarr("a.zarr", consolidated=False)
    np.testing.assert_array_equal(read("a.zarr", "v").y, [280, np.nan, 290])
    with xr.set_options(keep_attrs=True):
        np.testing.assert_array_equal(read(data.v[::2] - 273).y, [7, 17])


@pytest.mark.filterwarnings("ignore:Ambiguous reference date")
@pytest.mark.parametrize(
    ("units", "calendar", "named"),
    [
        ("days since 2000-01-01", "noleap", "noleap"),
        ("days since 1850-1-1 12:00:00", "365_day", "noleap"),
        ("hours since 1-1-1 00:00:0.0", "gregorian", "standard"),
        ("days since 1600-01-01", "proleptic_gregorian", "standard"),
        ("minute since 2020-01-01 00:00 +02:00", "standard", "standard"),
        ("milliseconds since 1990-01-01", "julian", "julian"),
        ("months since 1960-01-01", "360_day", "360_day"),
    ],
)
def test_times_with_gaps_are_read_as_cftime_reads_them(units, calendar, named):
    write("a.nc", "f8", [0, -1, 400.5, None], fill_value=-1, units=units, calendar=calendar)
    first, last = cftime.date2num(cftime.num2date([0, 400.5], units, calendar), EPOCH, calendar)
    found, values = column("a.nc")
    assert (found.kind, found.calendar) == ("time", named)
    np.testing.assert_allclose(values, [first, np.nan, last, np.nan], rtol=1e-15)


def test_missing_dates_that_xarray_has_filled_in_are_refused():
    time = {"fill_value": -1, "units": "days since 1970-01-01", "calendar": "noleap"}
    write("a.nc", "f8", [0, -1, 2], **time)
    with pytest.raises(ValueError, match="decode_times=False"):
        column(xr.load_dataset("a.nc"))
    undecoded = xr.load_dataset("a.nc", decode_times=False)
    np.testing.assert_array_equal(column(undecoded)[1] / 86400, [0, np.nan, 2])
    write("a.nc", "f8", [0, 1, 2], **time)
    np.testing.assert_array_equal(column(xr.load_dataset("a.nc"))[1] / 86400, [0, 1, 2])


def test_months_are_those_of_the_calendar_and_results_have_their_dates():
    time = ("time", [0, 1, 1.5, 14], {"units": "months since 2000-01-01"})
    unused = ("time", [1, 2, 3, 4], {"units": "fortnights since the flood"})
    data = xr.Dataset({"v": ("time", [5.0, 6, 7, 8]), "unused": unused}, {"time": time})
    data.to_netcdf("a.nc")
    data.to_zarr("a.zarr", consolidated=False)
    dates = np.array(["2000-01-01", "2000-02-01", "2000-02-15T12", "2001-03-01"], "M8[s]")
    for form in ("a.nc", "a.zarr", data):
        source = as_source(form, "v", target=True)
        assert_rows(rows_of(source), dates.astype(float)[:, None], data.v)
        np.testing.assert_array_equal(source.shaped(np.zeros(4), "mean").time, dates)


def test_files_count_times_from_their_own_origins_and_must_share_units():
    write("a.nc", "i4", [0, None], units="days since 1970-01-02", calendar="noleap")
    write("b.nc", "i4", [0, 1], first=2, units="hours since 1971-01-01", calendar="365_day")
    np.testing.assert_array_equal(column("*.nc")[1] / 3600, [24, np.nan, 8760, 8761])
    write("b.nc", "i4", [0, 1], first=2, units="hours since 1971-01-01")
    with pytest.raises(ValueError, match="calendar of 'v' is 'noleap' in one part"):
        column("*.nc")
    write("a.nc", "f8", [0, 1], units="K")
    write("b.nc", "f8", [0, 1], first=2, units="degC")
    with pytest.raises(ValueError, match="unit of 'v' is 'K' in one part"):
        column("*.nc")


def test_hours_stay_hours_and_durations_are_seconds():
    write("a.nc", "f8", [1, 2], units="hours")
    found, values = column("a.nc")
    assert (found.unit, values.tolist()) == ("hours", [1, 2])
    xr.Dataset({"v": ("x", np.array([1, 2], "m8[h]").astype("m8[s]"))}).to_netcdf("b.nc")
    found, values = column("b.nc")
    assert (found.unit, values.tolist()) == ("duration", [3600, 7200])


def test_columns_know_their_calendar_and_units_by_every_route():
    time = xr.date_range("2000-01-01", periods=40, calendar="noleap", use_cftime=True)
    lon = ("lon", np.arange(1.0, 41), {"units": "degrees_east", "standard_name": "longitude"})
    data = xr.Dataset({"t": (("time", "lon"), np.ones((40, 40)))}, {"time": time, "lon": lon})
    data.to_netcdf("a.nc")
    data.to_zarr("a.zarr", consolidated=False)
    convert(open_data("a.nc", y="t"), "converted.zarr")
    for form in (data, data.chunk(9), "a.nc", "a.zarr", "converted.zarr"):
        source = as_source(form, "t", target=True)
        when, where = source.schema.columns
        assert (when.kind, when.calendar) == ("time", "noleap")
        assert (where.unit, where.standard_name) == ("degrees_east", "longitude")
        assert rows_of(source).x[0].tolist() == [30 * 365 * 86400, 1]
    write_group("plain.zarr", v=np.ones(3))["v"].attrs["units"] = "km"
    assert column("plain.zarr")[0].unit == "km"


def test_later_grids_are_converted_to_the_models_units_or_refused():
    write("noleap.nc", "f8", [0, 365], units="days since 2000-01-01", calendar="noleap")
    write("other origin.nc", "f8", [-8760, 0], units="hours since 2001-01-01", calendar="365_day")
    write("standard.nc", "f8", [0, 365], units="days since 2000-01-01")
    convert(open_data("noleap.nc", x="v"), "noleap.zarr")
    assert describe("noleap.nc")["columns"][0]["max"] == "2001-01-01T00:00:00Z"
    for trained in (open_data("noleap.nc", x="v"), "noleap.zarr"):
        source = as_source(trained, target=False)
        assert_rows(read("other origin.nc", target=False, schema=source.schema), rows_of(source).x)
        for later in ("standard.nc", xr.load_dataset("standard.nc").to_dataframe()):
            with pytest.raises(ValueError, match="noleap"):
                read(later, target=False, schema=source.schema)

    durations = xr.Dataset(coords={"v": np.array([3600, 7200], "m8[s]")})
    schema = as_source(durations, target=False).schema
    write("hours.nc", "f8", [1, 2], units="hours")
    assert_rows(read("hours.nc", target=False, schema=schema), [[3600], [7200]])
    with pytest.raises(ValueError, match="duration"):
        read(xr.Dataset(coords={"v": [1, 2]}), target=False, schema=schema)


def test_a_zoned_coordinate():
    times = pd.date_range("2024-06-01", periods=3, freq="h", tz="Europe/Paris")
    source = as_source(xr.DataArray([1.0, 2, 3], {"time": times}), target=True)
    assert source.schema.columns[0].zone == "Europe/Paris"
    assert_rows(rows_of(source), [[time.timestamp()] for time in times])


def test_a_store_gives_its_variables_in_one_order(monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).random((9, 5)), columns=[*"dbcat"])
    frame.to_xarray().to_zarr("a.zarr", consolidated=False)
    members = zarr.Group.members
    for step in (1, -1):  # zarr's own order is that in which its reads finish
        with monkeypatch.context() as patch:
            order = lambda *a, step=step: sorted(members(*a), key=lambda m: m[0])[::step]  # noqa: E731
            patch.setattr(zarr.Group, "members", order)
            opened = xr.open_zarr("a.zarr", consolidated=False)
            for data in ("a.zarr", opened, opened.compute()):
                assert_rows(read(data, "t"), frame[[*"abcd"]])


def inputs(data):
    return [column.name for column in as_source(data, "t", target=True).schema.columns]


def test_a_crop_of_a_curvilinear_grid_has_the_same_inputs_at_the_same_places():
    lat, lon, t = np.random.default_rng(0).random((3, 5, 6))
    grid = xr.Dataset({"t": (("y", "x"), t)}, {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)})
    grid.to_netcdf("a.nc")
    for data in (grid, "a.nc"):
        source = as_source(data, "t", target=True)
        assert_rows(rows_of(source), np.c_[lat.ravel(), lon.ravel()], t.ravel())
    crop = read(grid.isel(y=slice(2, 4), x=[5]), target=False, schema=source.schema)
    assert_rows(crop, np.c_[lat[2:4, 5], lon[2:4, 5]])


def test_what_stands_for_a_dimension_with_no_coordinate():
    bare = xr.Dataset({"t": (("time", "site"), np.ones((2, 3)))}, {"time": [1, 2], "level": 850})
    assert inputs(bare) == ["time", "site"]
    named = bare.assign_coords(name=("site", ["a", "b", "c"]))
    assert inputs(named) == ["time", "name"]
    assert inputs(named.assign_coords(km=("site", [1, 5, 6]))) == ["time", "km"]
    lat = ("site", [50, 51, 55], {"units": "degrees_north"})
    assert inputs(bare.assign(lat=lat, other=bare.t)) == ["time", "lat"]
    stacked = bare.assign_coords(site=[4, 5, 6]).stack(point=["time", "site"])
    assert inputs(stacked) == ["time", "site"]
