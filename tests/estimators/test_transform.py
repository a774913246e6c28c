"""A transformed target, and the calls that read the predictive distribution."""

import numpy as np
import pandas as pd
import pytest
import xarray
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import dsgp
from dsgp.cli import main
from dsgp.model import coverage
from tests import dense
from tests.helpers import NOISE, SE, at_start, exact_at_start, points

X, F = dense.wavy(80)
Y = np.exp(F)
Z, TEST = points(9), points(6, seed=2)
#: z = 1 + log y
LOG = dsgp.PowerTransform(0)


@pytest.fixture(scope="module")
def gp():
    return at_start(Z, target_transform=LOG).fit(X, Y)


def lognormal(noisy):
    """The objective, and the mean and covariance of log y at TEST, from dense formulas."""
    objective, mean, cov = dense.sparse("tight", SE, Z, X, 1 + F, NOISE, TEST, jitter=1e-8)
    return objective - F.sum(), mean - 1, cov + noisy * NOISE * np.eye(len(TEST))


@pytest.mark.parametrize("power", [0, 0.4, 1, 2])
def test_the_transforms_are_scipys(power):
    y = np.array([0.01, 0.5, 2, 30])
    for transform, g in (
        (dsgp.PowerTransform(power, 2.0), 2 * stats.boxcox(y / 2, power)),
        (dsgp.PowerTransform(power, 2.0, 3.0), 3 * stats.yeojohnson((y - 2) / 3, power)),
    ):
        assert_allclose(transform.forward(y), 2 + g, atol=1e-12)
        assert_allclose(transform.inverse(2 + g), y)
        slope = (transform.forward(y + 1e-6) - transform.forward(y - 1e-6)) / 2e-6
        assert_allclose(transform.log_slope(y), np.log(slope), atol=1e-5)


@pytest.mark.parametrize("noisy", [True, False])
def test_a_log_target_is_lognormal(gp, noisy):
    objective, mu, cov = lognormal(noisy)
    y = stats.lognorm(cov.diagonal() ** 0.5, scale=np.exp(mu))
    assert_allclose([gp.objective_, gp.objective(X, Y)], objective)
    assert_allclose(gp.predict(TEST, include_noise=noisy), y.mean(), 1e-6)
    assert_allclose(gp.predict(TEST, True, include_noise=noisy), [y.mean(), y.std()], 1e-5)
    found = gp.predict(TEST, return_cov=True, include_noise=noisy)[1]
    assert_allclose(found, np.outer(y.mean(), y.mean()) * np.expm1(cov), 1e-5, 1e-7)
    found = gp.predict_quantiles(TEST, [0.01, 0.8], include_noise=noisy)
    assert_allclose(found.T, y.ppf([[0.01], [0.8]]))
    assert_allclose(gp.predict_exceedance(TEST, 1.5, include_noise=noisy), y.sf(1.5), atol=1e-9)
    assert_array_equal(gp.predict_exceedance(TEST, [-1, 0], include_noise=noisy), 1)
    ranks = y.cdf(gp.sample(TEST, 2000, include_noise=noisy).T)
    assert_allclose([ranks.mean(axis=0), ranks.std(axis=0) * 3**0.5], 0.5, atol=0.025)


def test_scores_are_those_of_the_lognormal(gp):
    _, mu, cov = lognormal(True)
    y, seen = (
        stats.lognorm(cov.diagonal() ** 0.5, scale=np.exp(mu)),
        np.exp(mu + np.linspace(-1, 1, 6)),
    )
    below = integrate.quad_vec(lambda t: seen * y.cdf(t * seen) ** 2, 0, 1, 1e-6)[0]
    above = integrate.quad_vec(lambda t: seen * y.sf(t * seen) ** 2, 1, np.inf, 1e-6)[0]
    found = gp.evaluate(TEST, seen)
    assert_allclose(found["nlpd"], -y.logpdf(seen).mean())
    assert_allclose(found["crps"], np.mean(below + above), 2e-3)
    assert_allclose(found["mae"], np.abs(y.mean() - seen).mean(), 1e-6)
    found = gp.evaluate(TEST, -seen)
    assert (found["nlpd"], found["coverage95"]) == (np.inf, 0)
    assert_allclose(found["mae"], (y.mean() + seen).mean(), 1e-6)


@pytest.mark.parametrize("transform", [LOG, dsgp.PowerTransform(0.3, 1.0, 0.8)])
def test_slopes_are_those_of_the_mean(transform):
    gp = at_start(Z, target_transform=transform, trend="linear").fit(X, Y)
    slopes = [(gp.predict(TEST + h) - gp.predict(TEST - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert_allclose(gp.predict_gradient(TEST).T, slopes, atol=2e-4)


def test_known_noise_loo_and_update_go_through_the_transform(tmp_path):
    known = np.linspace(0.01, 0.1, len(Y))
    gp = exact_at_start(target_transform=LOG).fit(X[1:], Y[1:], y_variance=known[1:])
    without = gp.predict(X[:1], True, include_noise=False)
    gp.save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp").update(X[:1], Y[:1], y_variance=known[:1])
    objective, mean, cov = dense.exact(SE, X, 1 + F, NOISE + known / Y**2, TEST)
    assert_allclose(gp.objective_, objective - F.sum())
    assert_allclose(gp.loo(X[:1], Y[:1], y_variance=known[:1], include_noise=False), without)
    median = np.exp(mean - 1)
    y = stats.lognorm((cov.diagonal() + NOISE + 0.02 / median**2) ** 0.5, scale=median)
    assert_allclose(gp.predict_quantiles(TEST, 0.9, y_variance=0.02), y.ppf(0.9))
    assert_allclose(gp.evaluate(TEST, Y[:6], y_variance=0.02)["nlpd"], -y.logpdf(Y[:6]).mean())


def test_the_power_follows_the_noise_and_not_the_histogram():
    x, f = dense.wavy(400, d=1, noise=0)
    noise = np.random.default_rng(1).normal(0, 0.1, 400)
    auto = dsgp.SparseGP(10, target_transform="auto", max_iter=10)
    assert auto.fit(x, np.exp(f) + noise + 1).target_transform_ is None
    found = auto.fit(x, (f + noise + 1.5) ** 2).target_transform_
    assert abs(found.power - 0.5) < 0.1
    before = auto.objective_
    assert (
        auto.set_params(target_transform=found).fit(x, (f + noise + 1.5) ** 2).objective_ == before
    )


def test_means_stay_finite_under_heavy_tails(gp):
    heavy = at_start(Z, target_transform=LOG, noise="student-t").fit(X, Y)
    assert_allclose(heavy.predict(TEST), gp.predict(TEST), 0.25)


def test_bad_targets_and_arguments_are_refused(gp):
    with pytest.raises(ValueError, match="above 0, but the least is -"):
        dsgp.SparseGP(target_transform="log").fit(X, F)
    with pytest.raises(ValueError, match="y, row 2: 0 is not above 0"):
        gp.update(X[:3], [1.0, 1.0, 0.0])
    with pytest.raises(ValueError, match="target_transform must be one of"):
        dsgp.SparseGP(target_transform="sqrt").fit(X, Y)
    for q in (95, 0, [0.5, np.nan], "0.5", [[0.5]]):
        with pytest.raises(ValueError, match="above 0 and below 1"):
            gp.predict_quantiles(TEST, q)


def test_the_worst_quarter_is_found_in_flat_memory(monkeypatch):
    monkeypatch.setattr(coverage, "_GROUPS", 256)
    x, f = dense.wavy(30_000, noise=0)
    y = f + np.exp(f) * np.random.default_rng(1).normal(0, 0.3, len(f))
    gp = at_start(points(20)).fit(x, y)
    mean, std = gp.predict(x, return_std=True)
    held = (np.abs(y - mean) < 1.96 * std)[np.argsort(mean)].reshape(4, -1).mean(axis=1)
    assert held.min() < held.mean() - 0.1
    assert_allclose(gp.evaluate(x, y)["worst_coverage95"], held.min(), atol=0.003)


def test_stores_grids_and_outputs(gp, store, tmp_path):
    expected = np.c_[gp.predict_quantiles(X, [0.05, 0.95]), gp.predict_exceedance(X, -2.5)]
    path = store(X, Y)
    assert_allclose(gp.predict_quantiles(path, [0.05, 0.95]).compute(), expected[:, :2])
    lazy = gp.sample(path, 3, include_noise=True)
    assert_allclose(lazy.compute(), gp.sample(X, 4, include_noise=True)[:, :3])
    gp.predict_to(path, tmp_path / "out.zarr", quantiles=[0.05, 0.95], exceedance=-2.5)
    found = zarr.open_group(tmp_path / "out.zarr")
    assert_allclose(np.c_[*(found[k][:] for k in ("q0.05", "q0.95", "p_above_-2.5"))], expected)

    grid = xarray.Dataset({"y": (("a", "b"), Y.reshape(8, 10))}, {"a": range(8), "b": range(10)})
    on_grid = at_start(Z).fit(grid, "y")
    assert on_grid.predict_exceedance(grid, 1).dims == ("a", "b")
    assert_allclose(on_grid.predict_quantiles(grid, [0.5, 0.9])[..., 0], on_grid.predict(grid))


def test_the_command_line_equals_the_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y, "w": 1 + np.arange(80) % 3})
    table.to_parquet("a.parquet")
    options = "--sample-weight w --target-transform log --noise student-t -m 8 --max-iter 3"
    for line in (
        f"fit a.parquet --y y -o m.dsgp {options}",
        "predict m.dsgp a.parquet -o out.csv --quantiles 0.05,0.95 --exceedance 2",
    ):
        assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    gp = dsgp.SparseGP(8, max_iter=3, target_transform="log", noise="student-t").fit(
        table, "y", "w"
    )
    expected = np.c_[gp.predict_quantiles(table, [0.05, 0.95]), gp.predict_exceedance(table, 2)]
    assert_allclose(pd.read_csv("out.csv")[["q0.05", "q0.95", "p_above_2"]], expected, atol=1e-9)
