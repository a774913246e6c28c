"""Data of every kind through the estimator."""

import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from tests.data.helpers import problem, write_group

X, Y = problem(3000, 2)
Y = Y + 0.05 * np.random.default_rng(1).normal(size=len(Y))


def fit(*data, client=None, **settings):
    return dsgp.SparseGP(12, **{"max_iter": 3, **settings}).fit(*data, client=client)


@pytest.fixture(scope="module")
def gp():
    return fit(X, Y)


def assert_same_model(found, expected):
    assert found.objective_ == expected.objective_
    assert_array_equal(found.inducing_, expected.inducing_)


def test_epoch_times_predict_as_times_from_zero():
    seconds = np.arange(400)
    y = np.sin(seconds / 30) + 0.05 * np.random.default_rng(0).normal(size=400)
    from_zero = seconds[:, None] * 1.0
    expected = fit(from_zero, y, max_iter=10).predict(from_zero)
    epoch = 1_700_000_000_000 + 1000 * seconds[:, None]
    for x in (epoch, epoch.astype(float), epoch.astype("M8[ms]")):
        assert_allclose(fit(x, y, max_iter=10).predict(x), expected, atol=1e-4)


def test_the_stored_type_changes_nothing():
    x = np.random.default_rng(0).integers(0, 2, (300, 5))
    y = x @ [1, 2, 0, 4, 3] + np.arange(300) % 2
    expected = fit(x.astype(float), y.astype(float))
    for dtype in ("i2", "f4", "?", ">f8"):
        assert_same_model(fit(x.astype(dtype), y.astype("i2")), expected)


def test_missing_values_are_named_or_dropped():
    x, y = X.copy(), Y.copy()
    x[500:1000], y[-2] = np.nan, np.inf
    write_group("data.zarr", X=x, y=y)
    with pytest.raises(ValueError, match=r"array 'X' .* row 500"):
        fit("data.zarr")
    with pytest.raises(ValueError, match=r"data.zarr/y, row 2998"):
        fit(X, "data.zarr/y")
    keep = np.isfinite(x[:, 0] + y)
    start = {"inducing": X[:12], "kernel": dsgp.kernels.SquaredExponential(1.0, 1.0)}
    start |= {"noise_variance": 0.1, "max_iter": 0}
    with pytest.warns(UserWarning, match="501"):
        dropped = fit("data.zarr", missing="drop", **start)
    assert_allclose(dropped.predict(X), fit(x[keep], y[keep], **start).predict(X), rtol=1e-9)
    assert_array_equal(np.isnan(dropped.predict("data.zarr").compute()), np.isnan(x[:, 0]))


@pytest.mark.filterwarnings("ignore:A column-vector")
def test_one_target_flat_or_as_a_column(gp):
    write_group("data.zarr", X=X, y=Y[:, None])
    assert_same_model(fit(X, Y[:, None]), gp)
    assert_same_model(fit("data.zarr"), gp)


@pytest.mark.parametrize(
    ("x_chunks", "y_chunks"),
    [((3000, 2), 3000), ((50, 2), 50), ((3000, 1), 3000), ((1000, 2), 777)],
)
def test_chunking_changes_nothing(gp, x_chunks, y_chunks):
    write_group("data.zarr", y_chunks, y=Y).create_array("X", data=X, chunks=x_chunks)
    assert_same_model(fit("data.zarr"), gp)


def test_dask_collections_fit_as_in_memory(gp):
    padded = da.from_array(np.vstack([X, X + 100]), chunks=((0, 1700, 0, 2300, 2000), 2))
    x, y = padded[padded[:, 0] < 50], da.from_array(Y, 777)
    assert_same_model(fit(x, y), gp)
    assert_allclose(gp.predict(x).compute(), gp.predict(X), rtol=1e-12)
    with pytest.raises(ValueError, match="3,000 rows, but y has 2,999"):
        fit(x, y[1:])


def test_tables_and_grids_on_worker_processes(gp, workers):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "t": Y})
    frame.to_csv("data.csv")
    frame.to_parquet("data.parquet", row_group_size=700)
    frame.to_xarray().to_netcdf("data.nc")
    lazy = dd.from_pandas(frame, npartitions=3)
    for data in ("data.csv", "data.parquet", "data.nc", lazy):
        with workers.as_current():
            found = gp.objective(dsgp.open_data(data, x=["a", "b"], y="t"), client=workers)
        assert found == gp.objective(X, Y)


def test_a_lost_chunk_stops_a_fit():
    write_group("data.zarr", X=X, y=Y)
    Path("data.zarr/y/c/4").unlink()
    with pytest.raises(ValueError, match=r"chunk c/4 .* is missing"):
        fit("data.zarr", missing="drop")


def test_frames_are_matched_by_name(gp):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]})
    named = fit(frame, Y)
    assert_allclose(named.predict(frame[["b", "a"]]), gp.predict(X), rtol=1e-12)
    with pytest.raises(ValueError, match="no column 'b'"):
        named.predict(frame[["a"]])


def test_a_grid_comes_back_as_a_grid():
    lat, lon = np.linspace(0, 3, 150), np.linspace(0, 2, 130)
    grid = xr.DataArray(np.sin(lat)[:, None] + lon**2, {"lat": lat, "lon": lon}, name="height")
    grid.to_netcdf("grid.nc")
    model = fit(dsgp.open_data("grid.nc", y="height"))
    expected = model.predict(np.c_[np.repeat(lat, 130), np.tile(lon, 150)]).reshape(150, 130)
    model.predict_to("grid.nc", "out.zarr")
    results = [model.predict(data) for data in ("grid.nc", grid, grid.coords.to_dataset())]
    for found in (*results, xr.open_zarr("out.zarr")["mean"]):
        xr.testing.assert_allclose(found, grid.copy(data=expected), rtol=1e-9)


def test_eight_threads_write_what_predict_gives(gp):
    x = np.tile(X, (60, 1))
    sharded = zarr.create_array("x.zarr", data=x, chunks=(5000, 2), shards=(50_000, 2))
    with dask.config.set(num_workers=8):
        gp.predict_to(sharded, "out.zarr")
    found = zarr.open_group("out.zarr", mode="r")
    assert_allclose([found["mean"], found["std"]], gp.predict(x, return_std=True), rtol=1e-9)


def test_a_killed_writer_leaves_no_output_and_the_next_carries_on(gp):
    x = np.tile(X, (30, 1))
    np.save("x.npy", x)
    gp.save("model.dsgp")
    script = """
import os, dask, dsgp
from dsgp.data.write.zarr_store import _ChunkWriter
write = _ChunkWriter.__call__
_ChunkWriter.__call__ = lambda *a: os._exit(9) if len(os.listdir(done)) > 3 else write(*a)
done = "out.zarr.partial/progress"
with dask.config.set(scheduler="sync"):
    dsgp.load("model.dsgp").predict_to("x.npy", "out.zarr")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert not Path("out.zarr").exists()
    chunks = Path("out.zarr.partial/store/mean/c").iterdir()
    written = {chunk.name: chunk.stat().st_ino for chunk in chunks}
    assert len(written) == 3
    gp.predict_to("x.npy", "out.zarr")
    assert written == {name: Path("out.zarr/mean/c", name).stat().st_ino for name in written}
    assert_allclose(zarr.open_array("out.zarr/mean", mode="r"), gp.predict(x), rtol=1e-9)
