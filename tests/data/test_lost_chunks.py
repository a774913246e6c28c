"""An absent chunk, or one that has been rewritten, is an error however the store is reached."""

import os
import shutil
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import MemoryStore

import dsgp
from dsgp.data import as_source, open_data
from dsgp.data.storage import cache
from tests.data.helpers import assert_rows, problem, read, rows_of, write_group

X, Y = problem()


def opened(**settings):
    return xr.open_zarr("data.zarr", consolidated=False, **settings)


def array():
    return zarr.open_array("data.zarr/y", mode="r")


#: Ways to pass the store's X and y.
ROUTES = {
    "path": lambda: ("data.zarr",),
    "array": lambda: (X, array()),
    "dask": lambda: (X, da.from_zarr("data.zarr/y")),
    "inline": lambda: (X, da.from_zarr("data.zarr/y", inline_array=True)),
    "from_array": lambda: (X, da.from_array(array(), 300, name=False)),
    "optimised": lambda: (X, dask.optimize(da.from_zarr("data.zarr/y") * 1)[0]),
    "delayed": lambda: (X, da.from_delayed(dask.delayed(np.asarray)(array()), Y.shape, float)),
    "dask frame": lambda: (X, dd.from_dask_array(da.from_zarr("data.zarr/y"), "y")),
    "xarray": lambda: (opened(),),
    "xarray inline": lambda: (
        xr.open_dataset("data.zarr", consolidated=False, chunks={}, inline_array=True),
    ),
    "xarray lazy": lambda: (opened(chunks=None),),
    "xarray picked": lambda: (opened(chunks=None).isel(row=list(range(len(Y)))),),
    "xarray pointwise": lambda: (
        opened(chunks=None).isel(row=xr.Variable("point", np.arange(len(Y)))),
    ),
    "data array": lambda: (X, opened(chunks=None).y),
    "dict": lambda: (dict(opened(chunks=None).data_vars),),
}


def write_for_xarray(y):
    group = zarr.open_group("data.zarr", mode="w")
    group.create_array("X", data=X, chunks=(500, 3), dimension_names=["row", "column"])
    return group.create_array("y", data=y, chunks=(500,), dimension_names=["row"])


@pytest.mark.parametrize("route", ROUTES)
def test_by_every_route(route):
    stored = write_for_xarray(Y)
    assert_rows(read(*ROUTES[route]()), X, Y)
    source = as_source(*ROUTES[route](), target=True)
    stored[1500:] = -Y[1500:]
    if route in ("data array", "dict"):  # these are loaded at once
        assert_rows(rows_of(source), X, Y)
    else:
        with pytest.raises(ValueError, match="has been changed since it was opened"):
            rows_of(source)
    Path("data.zarr/y/c/2").unlink()
    with pytest.raises(ValueError, match=r"chunk c/2 \(rows 1000 to 1499\) .* is missing"):
        read(*ROUTES[route]())


def test_a_crop_is_refused_only_if_it_holds_the_lost_chunk():
    write_for_xarray(Y)
    Path("data.zarr/y/c/2").unlink()
    assert_rows(read(opened(chunks=None).isel(row=slice(1000))), X[:1000], Y[:1000])
    with pytest.raises(ValueError, match="c/2"):
        read(opened(chunks=None).isel(row=slice(1001)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1", "?"])
@pytest.mark.parametrize("settings", [{}, {"shards": (2000,)}, {"zarr_format": 2}])
def test_a_store_that_was_half_written(settings, dtype):
    y = zarr.create_array("y.zarr", shape=Y.shape, dtype=dtype, chunks=(250,), **settings)
    values = (np.arange(2000) % 256).astype(dtype)  # a small type then holds every value
    y[:1040] = values[:1040]
    with pytest.raises(ValueError, match=r'rows 1250 to 1499.* is missing.*absent_chunks="fill"'):
        read(X, y)
    y[:] = values
    assert_rows(read(X, y), X, values)


def test_a_run_of_zeros_excuses_no_absent_chunk():
    y = Y.copy()
    y[100:400] = 0
    write_group("data.zarr", X=X, y=y)
    assert_rows(read("data.zarr"), X, y)
    Path("data.zarr/y/c/3").unlink()
    with pytest.raises(ValueError, match="c/3"):
        read("data.zarr")


def test_chunks_of_zeros_that_are_stored_or_confirmed_are_read():
    y = np.where(np.arange(2000) < 500, 0, Y)
    written = zarr.create_array("a.zarr", data=y, chunks=500, config={"write_empty_chunks": True})
    assert_rows(read(X, written), X, y)
    held = zarr.create_array(MemoryStore(), data=y, chunks=(500,))
    lazy = da.from_zarr(held)
    with pytest.raises(ValueError, match="c/0"):
        read(X, lazy)
    assert_rows(read(open_data(X, y=lazy, absent_chunks="fill")), X, y)
    zarr.create_array("gaps.zarr", data=y, chunks=(500,))
    assert np.isnan(read(open_data(X, y="gaps.zarr", na_values=[0])).y).sum() == 500
    held.attrs["absent_chunks_are_fill"] = True
    assert_rows(read(X, lazy), X, y)


def test_a_mark_for_missing_values_excuses_an_absent_chunk_only_where_it_is_decoded():
    data = xr.Dataset({"X": (("row", "column"), X), "y": ("row", Y)})
    encoding = {"y": {"_FillValue": -9999.0, "chunks": (500,)}}
    data.to_zarr("data.zarr", zarr_format=2, encoding=encoding, consolidated=False)
    Path("data.zarr/y/1").unlink()
    for route in ("path", "xarray", "array"):
        assert np.isnan(read(*ROUTES[route]()).y).sum() == 500
    with pytest.raises(ValueError, match="chunk 1 "):
        read(*ROUTES["dask"]())


def test_a_lost_chunk_of_a_coordinate():
    for name, start in (("data.zarr", 1), ("more.zarr", 9)):
        data = xr.DataArray(Y[:8], {"depth": np.arange(start, start + 8)}, name="t")
        data.to_zarr(name, encoding={"depth": {"chunks": (4,)}}, consolidated=False)
    Path("data.zarr/depth/c/0").unlink()
    for data in ("data.zarr", opened(), opened(chunks=None)):
        with pytest.raises(ValueError, match=r"chunk c/0 .* 'depth'"):
            read(data, "t")


def test_the_coordinates_of_several_stores_are_pinned_for_every_process():
    def write(name, depth):
        xr.DataArray(Y[:2], {"depth": depth}, name="t").to_zarr(name, mode="w", consolidated=False)

    write("a.zarr", [1, 2])
    write("b.zarr", [3, 4])
    source = as_source(open_data("*.zarr", x="depth"), target=False)
    write("b.zarr", [5, 6])
    cache.handles.clear()  # as on a worker that has not opened them yet
    with pytest.raises(ValueError, match="has been changed"):
        rows_of(source)


def test_a_lone_time_is_stored_as_an_absent_zero():
    coords = {"time": np.array(["2024-01-01"], "M8[ns]"), "depth": [1.0, 2.0]}
    xr.DataArray([[3.0, 4.0]], coords, name="t").to_zarr("data.zarr", consolidated=False)
    assert not Path("data.zarr/time/c/0").exists()
    assert_rows(read("data.zarr", "t"), [[1704067200, 1], [1704067200, 2]], [3, 4])


def zipped(x):
    write_group("inside.zarr", X=x)
    shutil.make_archive("new", "zip", "inside.zarr")


def netcdf(x):
    xr.Dataset({"X": (("row", "column"), x)}).to_netcdf("new.nc")


def older_store_moved_in(x):
    shutil.rmtree("new.zarr", ignore_errors=True)
    write_group("new.zarr", X=x)
    for file in Path("new.zarr").rglob("*"):
        os.utime(file, (1e9 + x[0, 0],) * 2)


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("new.zarr", lambda x: write_group("new.zarr", X=x)),
        ("new.zarr", older_store_moved_in),
        ("new.zip", zipped),
        ("new.nc", netcdf),
    ],
)
def test_a_source_that_is_rewritten_under_a_lazy_prediction(path, write):
    gp = dsgp.SparseGP(5, max_iter=0).fit(X[:50], Y[:50])
    write(X)
    lazy = gp.predict(path)
    write(-X)
    with pytest.raises(ValueError, match="has been changed since it was opened"):
        lazy.compute()
    np.testing.assert_allclose(np.ravel(gp.predict(path)), gp.predict(-X))


def test_chunks_that_are_links_to_newer_files_are_no_rewrite():
    write_group("data.zarr", X=X, y=Y)
    for link, target in (("data.zarr/X/c", "folder"), ("data.zarr/y/c/1", "file")):
        Path(link).rename(target)
        Path(link).symlink_to(Path(target).resolve())
    for file in ("folder/1/0", "file"):
        os.utime(file, (2**32, 2**32))
    assert_rows(read("data.zarr"), X, Y)


def test_appending_to_a_partly_filled_chunk_is_no_rewrite():
    group = write_group("data.zarr", 700, X=X, y=Y)
    first, second = (as_source("data.zarr", target=True) for _ in range(2))
    group["X"].append(X[:5])
    group["y"].append(Y[:5])
    assert_rows(rows_of(first), X, Y)
    group["y"][3] = 0
    with pytest.raises(ValueError, match="has been changed"):
        rows_of(second)


def test_appending_with_xarray_is_no_rewrite():
    grid = xr.DataArray(X[:20], {"day": np.arange(1, 21), "depth": [1, 2, 3]}, name="t")
    grid[:10].to_zarr("data.zarr", consolidated=False)
    source = as_source("data.zarr", "t", target=True)
    grid[10:].to_zarr("data.zarr", append_dim="day", consolidated=False)  # writes `depth` again
    assert_rows(rows_of(source), read(grid[:10]).x, X[:10].ravel())


@pytest.mark.skipif(not Path("/dev/fd").exists(), reason="counts open files in /dev/fd")
def test_a_zipped_store_is_not_left_open():
    zipped(X)
    read("new.zip", target=False)
    before = len(list(Path("/dev/fd").iterdir()))
    for _ in range(5):
        assert_rows(read("new.zip", target=False), X)
    assert len(list(Path("/dev/fd").iterdir())) <= before
