"""Default fits to maps and series whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import dsgp
from dsgp.cli import main
from dsgp.kernels import Hint, Matern12, Matern52, Seasonal
from dsgp.training.candidates import Candidate
from dsgp.training.cycles import Cycles
from tests.vecchia.helpers import at_start

DAY = 86_400


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def on_globe(lon, lat):
    lon, lat = np.radians(lon), np.radians(lat)
    return 3 * np.cos(lat) * np.sin(lon) + np.sin(2 * np.cos(lat) * np.cos(lon)) + np.sin(lat)


def test_a_map_of_the_globe_has_no_seam():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 600), np.degrees(np.arcsin(rng.uniform(-1, 1, 600)))
    points = pd.DataFrame({"lon": lon, "lat": lat})
    gp = dsgp.VecchiaGP().fit(points, on_globe(lon, lat) + rng.normal(0, 0.2, 600))
    lons = [-179.999, *range(-150, 180, 30), 179.999]
    grid = xr.Dataset(coords={"lat": np.linspace(-90, 90, 13), "lon": lons})
    mean = gp.predict(grid)
    assert rms(mean - on_globe(grid.lon, grid.lat)) < 0.1
    assert_allclose(mean.isel(lon=0), mean.isel(lon=-1), atol=0.01)
    assert mean.sel(lat=[-90, 90]).std("lon").max() < 1e-6


def test_a_cloudy_file_is_filled_in_two_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = xr.Dataset(coords={"lat": np.arange(30.0, 50), "lon": np.arange(-50.0, -25)})
    truth = 290 - grid.lat / 3 + np.sin(grid.lon / 3) * np.cos(grid.lat / 4)
    cloud = np.hypot(grid.lat - 40, grid.lon + 35) < 5
    seen = (truth + np.random.default_rng(0).normal(0, 0.05, truth.shape)).where(~cloud)
    seen.assign_attrs(units="K").to_dataset(name="sst").to_netcdf("cloudy.nc")
    for command in (
        "fit cloudy.nc --y sst --method vecchia -o sst.dsgp",
        "predict sst.dsgp cloudy.nc -o filled.nc",
    ):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, result.output
    filled = xr.load_dataset("filled.nc")
    error, std = (filled["mean"] - truth).values[cloud], filled["std"].values
    assert rms(error) < 0.1 and np.mean(np.abs(error) < 2 * std[cloud]) > 0.9
    assert std[cloud].mean() > std[~cloud].mean()
    assert filled["mean"].units == filled["std"].units == "K"


def wandering(n, memory, seed=0):
    rho = np.exp(-1 / memory)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], np.random.default_rng(seed).normal(size=n))


def cycles_in(days, y):
    hint = Hint.of(DAY * days[:, None], y)
    found = Cycles.find(Candidate(), Hint(**vars(hint) | {"is_time": (True,)}))
    return found.found if found else ()


def test_which_cycles_are_found():
    days = np.arange(24 * 70) / 24
    daily, weekend, noise = np.sin(2 * np.pi * days), days % 7 >= 5, wandering(len(days), 24)
    assert cycles_in(days, daily + noise) == ("daily",)
    assert cycles_in(days, daily + 2 * weekend + noise / 3) == ("daily", "weekly")
    days = np.arange(365.0 * 4)
    assert cycles_in(days, np.cos(days / 58.13) + wandering(len(days), 5) / 2) == ("yearly",)
    for seed in range(5):
        assert cycles_in(days / 24, wandering(len(days), 10**seed, seed)) == ()


def hourly(y):
    return pd.DataFrame({"time": pd.date_range("2024-01-01", periods=len(y), freq="h"), "y": y})


@pytest.mark.parametrize("model", [dsgp.VecchiaGP(), dsgp.SparseGP(32, kernel="auto", max_iter=15)])
def test_a_daily_cycle_is_forecast(model, tmp_path):
    hours = np.arange(24 * 20)
    truth = (1 + hours / 2000) * np.exp(np.sin(hours * np.pi / 12))
    rows = hourly(truth + np.random.default_rng(0).normal(0, 0.2, len(hours)))
    model.fit(rows[:-24], "y").save(tmp_path / "model.dsgp")
    gp = dsgp.load(tmp_path / "model.dsgp")
    assert isinstance(gp.kernel_, Seasonal) and list(gp.kernel_.periods) == [DAY]
    assert rms(gp.predict(rows[-24:]) - truth[-24:]) < 0.15
    assert "a daily cycle" in " ".join(gp.summary().split())


@pytest.mark.parametrize("tiled", [False, True])
def test_a_gap_in_a_dense_cycle_is_filled_from_its_edges_too(tiled, request, tmp_path):
    if tiled:
        request.getfixturevalue("small_tiles")
    days, rng = np.arange(96 * 25)[:, None] / 96, np.random.default_rng(0)
    terms = Matern52([3000, 0.1], 4.0) + Matern12(0.5, 0.3, columns=0)
    kernel, gaps = Seasonal(terms, [1.0], time=0), np.arange(len(days)) % 101 < 4
    covariance = kernel(days) + 0.01 * np.eye(len(days))
    y = np.linalg.cholesky(covariance) @ rng.normal(size=len(days))
    exact = covariance[gaps][:, ~gaps] @ np.linalg.solve(covariance[~gaps][:, ~gaps], y[~gaps])
    gp = at_start(16, kernel=kernel, noise_variance=0.01).fit(days[~gaps], y[~gaps])
    assert rms(gp.predict(days[gaps]) - y[gaps]) < 1.25 * rms(exact - y[gaps])
    gp.save(tmp_path / "model.dsgp")
    assert_allclose(dsgp.load(tmp_path / "model.dsgp").predict(days), gp.predict(days))


def test_stations_on_the_globe_have_cycles_too():
    rng, hours = np.random.default_rng(0), np.arange(120).repeat(3)
    lon, kind = np.tile([0.0, 20, 40], 120), np.tile(["a", "b", "c"], 120)
    rows = hourly(np.zeros(120)).iloc[hours].assign(kind=kind, lon=lon, lat=lon / 2)
    rows["y"] = np.sin(hours * np.pi / 12 + lon / 20) + rng.normal(0, 0.1, 360)
    gp = dsgp.VecchiaGP(max_iter=8).fit(rows[["kind", "lon", "time", "lat", "y"]][:-72], "y")
    assert gp.evaluate(rows[-72:])["rmse"] < 0.2


def test_a_series_with_no_cycle_loses_nothing():
    rows = hourly(wandering(400, 12))
    assert not isinstance(dsgp.VecchiaGP(max_iter=3).fit(rows, "y").kernel_, Seasonal)
