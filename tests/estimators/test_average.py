from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import dsgp
from dsgp.approximations.vecchia import sum_variance
from dsgp.cli import main
from dsgp.kernels import Matern12
from dsgp.model import average

MODELS = {
    "sparse": lambda **options: dsgp.SparseGP(24, max_iter=5, **options),
    "exact": lambda **options: dsgp.ExactGP(max_iter=5, **options),
    "vecchia": lambda **options: dsgp.VecchiaGP(8, n_neighbors=12, max_iter=3, **options),
}


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(0, 10, (2, n))
    y = np.exp(np.sin(a) * np.cos(b / 2) / 2 + 0.1 * rng.normal(size=n))
    return pd.DataFrame({"a": a, "b": b, "y": y})


@pytest.fixture(scope="module")
def gp():
    return MODELS["sparse"](kernel=Matern12()).fit(table(300), "y")


def by_covariance(gp, rows, weights):
    mean, covariance = gp.predict(rows, return_cov=True, include_noise=False)
    w = np.asarray(weights) / np.sum(weights)
    return w @ mean, np.sqrt(w @ covariance @ w)


@pytest.mark.parametrize("transform", [None, "log"])
@pytest.mark.parametrize("model", MODELS)
def test_averages_equal_those_of_the_full_covariance(model, transform, monkeypatch):
    gp = MODELS[model](kernel=Matern12(), target_transform=transform).fit(table(300), "y")
    rows = table(900, 1).assign(region=lambda t: np.where(t.a > 3, "east", "west"), area=1.0)
    rows.area += rows.b
    expected = np.array([by_covariance(gp, r, r.area) for _, r in rows.groupby("region")]).T
    found = gp.predict_average(rows, "region", "area")
    assert found["group"].tolist() == ["east", "west"]
    assert np.array([found["mean"], found["std"]]) == pytest.approx(expected, rel=1e-8)

    monkeypatch.setattr(average, "_DENSE_ROWS", 0)
    found = gp.predict_average(rows, "region", "area")
    assert found["std"] == pytest.approx(expected[1], rel=0.02 if transform else 1e-6)


def test_a_sample_of_a_large_region_is_close(gp, monkeypatch):
    rows = table(8000, 1)
    groups, weights = (rows.a > 5).to_numpy(), rows.b.to_numpy()
    exact = gp.predict_average(rows, groups, weights)
    monkeypatch.setattr(average, "_LEAST_SAMPLE", 0)
    monkeypatch.setattr(average, "_GATHERED_VALUES", 1)
    found = gp.predict_average(rows, groups, weights)
    assert found["mean"] == pytest.approx(exact["mean"], rel=1e-12)
    assert 0 < np.abs(found["std"] / exact["std"] - 1).max() < 0.05


def test_sampled_pairs_of_cells_are_close_to_all_pairs(monkeypatch):
    seen = table(4000).query("abs(a - 5) > 1 or abs(b - 5) > 1")
    options = {"kernel": Matern12(2.0, 0.1), "noise_variance": 0.01, "max_iter": 0}
    gp, rows = dsgp.VecchiaGP(0, n_neighbors=12, **options).fit(seen, "y"), table(3000, 1)
    exact = gp.predict_average(rows)["std"]
    monkeypatch.setattr(sum_variance, "_EXACT_POINTS", 0)
    assert 0 < abs(gp.predict_average(rows)["std"] / exact - 1) < 0.05


def test_a_mask_and_areas_on_a_grid(gp):
    grid = xr.Dataset(coords={"a": np.linspace(0, 10, 6), "b": np.linspace(0, 10, 5)})
    mask = (7 * (grid.b > grid.a)).where(grid.a > 0)
    found = gp.predict_average(grid, mask, 1 + grid.b)
    rows = mask.to_dataframe("mask").reset_index()
    expected = [by_covariance(gp, r, 1 + r.b) for _, r in rows.groupby("mask")]
    assert found["group"].tolist() == [0, 7]
    assert np.column_stack([found["mean"], found["std"]]) == pytest.approx(np.array(expected))
    assert gp.predict_average(grid, "a")["n"].tolist() == [5] * 6


def test_a_file_on_workers(gp, client, tmp_path):
    rows = table(500, 1).assign(day=np.datetime64("2024-01-01") + np.arange(500) % 3)
    rows.to_parquet(tmp_path / "rows.parquet")
    found = gp.predict_average(tmp_path / "rows.parquet", "day", client=client)
    assert found["group"][1] == np.datetime64("2024-01-02")
    assert found["std"][1] == pytest.approx(by_covariance(gp, rows[1::3], np.ones(167))[1])
    assert gp.predict_average(rows[["a", "b"]].to_numpy())["n"].tolist() == [500]


@pytest.mark.parametrize("model", [dsgp.ExactGP, partial(dsgp.VecchiaGP, 8, n_neighbors=16)])
def test_means_over_regions_of_a_drawn_field_are_covered(model):
    rng, kernel = np.random.default_rng(0), Matern12(2.0, 1.0)
    cells = np.stack(np.meshgrid(np.arange(20), np.arange(20)), -1).reshape(-1, 2).astype(float)
    regions, x = cells[:, 0] // 4 * 5 + cells[:, 1] // 4, rng.uniform(0, 19, (150, 2))
    points = np.vstack([x, cells])
    factor = np.linalg.cholesky(np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / 2))
    covered = []
    for field in rng.normal(size=(24, 550)) @ factor.T:
        gp = model(kernel=kernel, noise_variance=0.01, max_iter=0, trend="zero")
        found = gp.fit(x, field[:150] + 0.1 * rng.normal(size=150)).predict_average(cells, regions)
        truth = np.bincount(regions.astype(int), field[150:]) / 16
        covered.append(np.abs(truth - found["mean"]) < 1.96 * found["std"])
    assert 0.92 < np.mean(covered) < 0.98


def test_what_is_refused(gp):
    rows = table(10)
    with pytest.raises(ValueError, match="cannot be negative"):
        gp.predict_average(rows, weights=-np.ones(10))
    with pytest.raises(ValueError, match="groups has 3 rows"):
        gp.predict_average(rows, [1, 2, 3])
    with pytest.raises(ValueError, match="no usable row"):
        gp.predict_average(rows, weights=np.zeros(10))
    with pytest.raises(ValueError, match="as text"):
        gp.predict_average(rows, 2**60 + np.arange(10))


@pytest.mark.parametrize("ending", ["zarr", "nc"])
def test_draws_are_written_on_the_grid(gp, tmp_path, ending):
    grid = xr.Dataset(coords={"a": np.linspace(0, 10, 6), "b": np.linspace(0, 10, 5)})
    grid.to_netcdf(tmp_path / "grid.nc")
    gp.save(tmp_path / "model.dsgp")
    gp.sample_to(grid, tmp_path / f"python.{ending}", 3, random_state=4, include_noise=True)
    paths = [str(tmp_path / name) for name in ("model.dsgp", "grid.nc", f"shell.{ending}")]
    options = ["-n", "3", "--seed", "4", "--include-noise"]
    assert not CliRunner().invoke(main, ["sample", *paths[:2], "-o", paths[2], *options]).exit_code
    expected = gp.sample(grid, 3, random_state=4, include_noise=True)
    for name in ("python", "shell"):
        with xr.open_dataset(tmp_path / f"{name}.{ending}") as written:
            xr.testing.assert_allclose(written.sample_2, expected[..., 2])
