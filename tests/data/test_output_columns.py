"""What outputs hold beside the results, as other libraries read them."""

import csv
from pathlib import Path

import dask.dataframe as dd
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dsgp.data import ZarrOutput, as_source, convert, open_data, write_file
from tests.data.helpers import rows_of, write_group

N = 60
FRAME = pd.DataFrame(
    {
        "x": np.arange(N) / 8,
        "big": 2**62 + np.arange(N),
        "code": ["NA", *(f"{i:05}" for i in range(1, N))],
        "when": pd.date_range("2024-01-01", periods=N, freq="1000000001ns"),
    }
)
KEEP = ["big", "code", "when", "x"]
ENDINGS = [".parquet", ".zarr", ".nc"]


def write(name, data, keep=(), results=("twice",)):
    """Write twice the first input, and give the output's name."""
    source = as_source(data, target=False)
    values = 2 * rows_of(source).x[:, [0] * len(results)]
    if name.endswith(".zarr"):
        output = ZarrOutput(name, source, results, token="", overwrite=True, keep=keep)
        for start, stop in output.pending:
            output.write(start, stop, values[start:stop])
        output.finish()
    else:
        write_file(
            name, results, np.array_split(values, 7), overwrite=True, source=source, keep=keep
        )
    return name


def load(name):
    if name.endswith(".parquet"):
        return pd.read_parquet(name)
    if name.endswith(".zarr"):
        xr.open_zarr(name).load().to_netcdf(name := "converted.nc")
    return xr.load_dataset(name).to_dataframe().reset_index()


def saved(kind):
    arrays = {name: FRAME[name].to_numpy() for name in FRAME} | {"code": np.array([*FRAME.code])}
    match kind:
        case "pandas":
            return FRAME.set_index("big")
        case "dask":
            return dd.from_pandas(FRAME, 3)
        case "mapping":
            return arrays
        case "xarray":
            return xr.Dataset.from_dataframe(FRAME)
        case "a.parquet":
            FRAME.to_parquet(kind, row_group_size=25)
        case "a.npz":
            np.savez(kind, **arrays)
        case "a.nc":
            xr.Dataset.from_dataframe(FRAME).to_netcdf(kind)
        case "a.zarr":
            write_group(kind, 25, **arrays | {"code": arrays["code"].astype("T")})
    return kind


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        *(("a.parquet", ending) for ending in ENDINGS),
        *(
            (k, ".parquet")
            for k in ("pandas", "dask", "mapping", "xarray", "a.npz", "a.nc", "a.zarr")
        ),
    ],
)
def test_kept_columns_are_exact(kind, ending):
    found = load(write(f"out{ending}", open_data(saved(kind), x="x"), KEEP))
    for name in KEEP:
        assert found[name].tolist() == FRAME[name].tolist()
    np.testing.assert_array_equal(found["twice"], 2 * FRAME.x)


def test_cells_of_text_become_numbers_only_if_they_lose_nothing():
    Path("a.csv").write_text(
        "x,big,zeros,huge,part,gap\n"
        "1.5,9007199254740993,007,9999999999999999999,1.10,9007199254740993\n"
        "2.0,-1,8,1,1.1,\n"
    )
    names = ["x", "big", "zeros", "huge", "part", "gap"]
    found = load(write("out.zarr", open_data("a.csv", x="x"), names))[names].to_dict("list")
    assert found == {
        "x": [1.5, 2.0],
        "big": [2**53 + 1, -1],
        "zeros": ["007", "8"],
        "huge": ["9999999999999999999", "1"],
        "part": ["1.10", "1.1"],
        "gap": ["9007199254740993", ""],
    }


@pytest.mark.parametrize("ending", ENDINGS)
def test_zones_gaps_and_categories(ending):
    when = pd.to_datetime(["2024-06-01 12:00", None]).tz_localize("Europe/Paris")
    columns = {"when": when, "n": pd.array([3, None]), "site": pd.Categorical(["b", "a"])}
    frame = pd.DataFrame({"x": [1.0, 2.0], "ok": [True, False], "lag": when - when[0]} | columns)
    found = load(write(f"out{ending}", open_data(frame, x="x"), list(frame)))
    assert pd.to_datetime(found.when, utc=True)[0] == when[0] and pd.isna(found.when[1])
    assert found.n[0] == 3 and pd.isna(found.n[1]) and found.site.tolist() == ["b", "a"]
    assert found.ok.dtype == bool and found.lag[0] == pd.Timedelta(0) and pd.isna(found.lag[1])


def test_a_converted_store_gives_back_its_words_and_times():
    frame = FRAME.assign(code=["b", "a"] * (N // 2), when=FRAME.when.dt.floor("s"))
    convert(frame[["x", "code", "when"]], "a.zarr")
    found = load(write("out.parquet", "a.zarr", ["code", "when"]))
    assert found.code.tolist() == frame.code.tolist() and (found.when == frame.when).all()


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (FRAME, "cod", "Did you mean 'code'"),
        (FRAME.assign(twice=1), "twice", "has a column of that name"),
        ({"x": np.ones(3), "id": np.ones(4)}, "id", "4 rows"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_nothing_is_written(data, name, message):
    for ending in ENDINGS:
        with pytest.raises(ValueError, match=message):
            write(f"out{ending}", open_data(data, x="x"), [name])
    assert not list(Path().iterdir())


@pytest.mark.parametrize("values", [[b"\xff"], [[1, 2]]])
def test_only_parquet_holds_bytes_and_lists(values):
    data = open_data(pd.DataFrame({"x": [1.0], "id": values}), x="x")
    assert list(load(write("out.parquet", data, ["id"])).id[0]) == list(values[0])
    for name in ("out.csv", "out.nc"):
        with pytest.raises(ValueError, match="'id': only a Parquet"):
            write(name, data, ["id"])


@pytest.mark.parametrize(
    ("kind", "ending"), [("parquet", ".zarr"), ("csv", ".nc"), ("npy", ".parquet"), ("npz", ".nc")]
)
def test_rows_of_several_files_say_where_they_came_from(kind, ending):
    parts = {}
    for month in (1, 2, 10):
        Path(f"data/month={month}").mkdir(parents=True)
        path = Path(f"data/month={month}/part.{kind}").resolve()
        parts[str(path)] = x = month + np.arange(month + 1.0) / 16
        if kind in ("parquet", "csv"):
            getattr(pd.DataFrame({"x": x}), f"to_{kind}")(path, index=False)
        else:
            np.save(path, x[:, None]) if kind == "npy" else np.savez(path, x=x)
    found = load(write(f"out{ending}", "data", ["month"] if kind == "parquet" else []))
    places = zip(found.source_file, found.source_row, strict=True)
    assert found.twice.tolist() == [2 * parts[file][row] for file, row in places]
    assert len(found) == 16
    if kind == "parquet":
        assert found.month.tolist() == (found.twice // 2).tolist()


def test_text_in_a_csv_output_is_never_a_formula():
    sites = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "-5", "north"]
    grid = xr.Dataset({"v": ("=site", np.arange(6.0))}, {"=site": sites})
    with Path(write("out.csv", open_data(grid, x="v"))).open() as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=site", "'=1+1", "'@SUM(A1)", "'+cmd", "'-2+3", "-5", "north"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_zoned_time_coordinate(ending):
    time = pd.date_range("2024-03-30", periods=4, freq="D", tz="Europe/Paris")
    grid = xr.Dataset({"v": ("time", np.arange(4.0))}, {"time": time})
    found = load(write(f"out{ending}", open_data(grid, x="v")))
    assert pd.to_datetime(found.time, utc=True).tolist() == time.tolist()


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("ending", [".nc", ".zarr"])
def test_a_map_keeps_its_coordinates_bounds_and_projection(ending, calendar):
    values = np.arange(24.0).reshape(2, 3, 4)
    days = {"units": "days since 2000-01-01", "calendar": calendar, "bounds": "time_bnds"}
    xr.Dataset(
        {
            "t": (("time", "y", "x"), values, {"grid_mapping": "crs"}),
            "land": (("y", "x"), np.arange(12, dtype="i2").reshape(3, 4)),
            "crs": ((), 0, {"grid_mapping_name": "lambert", "standard_parallel": [30.0, 60.0]}),
            "time_bnds": (("time", "nv"), [[0, 1], [59, 60]]),
        },
        {
            "time": ("time", [0.5, 59.5], days),
            "x": ("x", np.arange(4.0), {"units": "m"}),
            "lat": (("y", "x"), values[0] / 2, {"units": "degrees_north"}),
            "band": ("y", ["a", "b", "c"]),
        },
    ).to_netcdf("a.nc")
    results = {"twice": {"units": "K"}, "again": {}}
    name = write(f"out{ending}", open_data("a.nc", x="t"), ["land", "x"], results)
    if ending == ".zarr":
        xr.open_zarr(name).load().to_netcdf(name := "out.nc")
    with netCDF4.Dataset(name) as file:
        twice, time = file["twice"], file["time"]
        np.testing.assert_array_equal(twice[:], 2 * values)
        np.testing.assert_array_equal(file["land"][1].ravel(), np.arange(12))
        assert twice.dimensions == ("time", "y", "x") and twice.units == "K"
        assert "lat" in twice.coordinates.split() and file["lat"].units == "degrees_north"
        assert file[twice.grid_mapping].standard_parallel.tolist() == [30, 60]
        dates = netCDF4.num2date(file[time.bounds][1], time.units, time.calendar)
        first = "02-29" if calendar == "standard" else "03-01"
        assert dates[0].strftime("%m-%d") == first
        assert (
            netCDF4.num2date(time[1], time.units, time.calendar).strftime("%m-%d %H")
            == f"{first} 12"
        )
    assert xr.load_dataset(name).time.size == 2


def test_a_folder_that_is_named_like_a_draft_is_not_discarded():
    write_group("out.zarr.partial", x=FRAME.x.to_numpy())
    with pytest.raises(FileExistsError, match="in the way"):
        write("out.zarr", FRAME[["x"]])
    with pytest.raises(ValueError, match="holds the input"):
        write("out.zarr", "out.zarr.partial")
