"""Overdispersed counts, exposures, and the distribution of a new count."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import dsgp
from dsgp import archive
from dsgp.cli import main
from dsgp.likelihoods import NegativeBinomial, Poisson
from dsgp.rows import Rows
from tests import dense

X, F = dense.wavy(1000, 1, noise=0)
RNG = np.random.default_rng(2)
YEARS = RNG.uniform(0.2, 5, 1000)
RATE = np.exp(F + 1)
CLAIMS = RNG.negative_binomial(2, 2 / (2 + YEARS * RATE))  # a dispersion of 0.5
Z = np.linspace(-9, 9, 8001)
MASS = stats.norm.pdf(Z) * (Z[1] - Z[0])


def given_rate(dispersion, rate):
    if not dispersion:
        return stats.poisson(rate)
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * rate))


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGPPoissonRegressor(10).fit(X, CLAIMS, exposure=YEARS)


@pytest.mark.parametrize("dispersion", [0, 1e-4, 0.3, 4])
@pytest.mark.parametrize(("mean", "variance"), [(-2, 0.5), (0.5, 2), (1, 1e-3), (4, 0.6), (9, 0.1)])
def test_the_distribution_of_a_count_against_a_fine_grid(dispersion, mean, variance):
    likelihood = NegativeBinomial(0.0, True, dispersion) if dispersion else Poisson(0.0, True)
    levels, rows = np.array([0.025, 0.5, 0.99]), Rows(X[:3])
    found = likelihood.predictive(rows, np.full(3, mean), np.full(3, variance), True)
    true = given_rate(dispersion, np.exp(mean + variance**0.5 * Z)[:, None])
    y = found.quantile(levels[:, None])[:, 0]
    assert_allclose(found.cdf(y), MASS @ true.cdf(y), atol=3e-4)
    assert_allclose(found.log_density(y), np.log(MASS @ true.pmf(y)), atol=1e-3)
    assert np.all((found.cdf(y - 1) < levels) & (levels <= found.cdf(y)))
    assert_allclose(found.mean, MASS @ true.mean()[:, 0])
    assert_allclose(found.variance + found.mean**2, MASS @ (true.var() + true.mean() ** 2)[:, 0])
    expected = likelihood.expected(rows.replace(y=y), np.full(3, mean), np.full(3, variance))
    assert_allclose(expected.value, MASS @ true.logpmf(y), rtol=1e-5)


@pytest.mark.parametrize(("power", "noise"), [(1, 0), (1.5, 0.4)])
def test_a_spread_against_a_fine_grid(power, noise):
    mean, variance = np.array([-1, 1, 4.0]), np.array([0.3, 0.01, 1.5])
    likelihood = NegativeBinomial(0.0, True, 9.0, spread=(2.0, power, noise))
    found = likelihood.predictive(Rows(X[:3]), mean, variance, True)
    assert_allclose(found.mean, np.exp(mean + variance / 2))
    rate = np.exp(mean - noise / 2 + np.sqrt(variance + noise) * Z[:, None])
    shape = found.mean ** (2 - power) / 2
    true, y = stats.nbinom(shape, shape / (shape + rate)), found.quantile(0.9)
    assert_array_equal((MASS @ true.cdf(y - 1) < 0.9) & (MASS @ true.cdf(y) >= 0.9), True)
    assert_allclose(found.cdf(y), MASS @ true.cdf(y), atol=3e-4)
    assert_allclose(found.log_density(y), np.log(MASS @ true.pmf(y)), atol=1e-3)
    assert_allclose(found.variance + found.mean**2, MASS @ (true.var() + true.mean() ** 2))


@pytest.mark.parametrize(("dispersion", "power", "noise"), [(4, 1, 0), (0.01, 2, 0.8)])
def test_the_spread_of_counts_is_recovered_and_saved(dispersion, power, noise, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, (6000, 1))
    mean = np.exp(x[:, 0])
    rate = mean * rng.lognormal(-noise / 2, noise**0.5, 6000)
    shape = mean ** (2 - power) / dispersion
    y = rng.negative_binomial(shape, shape / (shape + rate))
    dsgp.SparseGPPoissonRegressor(6, max_iter=15).fit(x, y).save(tmp_path / "m")
    gp = dsgp.load(tmp_path / "m")
    assert_allclose(gp.rate_noise_, noise, atol=0.3)  # the dispersion can stand in for some of it
    true = np.sqrt(mean + mean**2 * ((1 + 1 / shape) * np.exp(noise) - 1))
    assert np.abs(gp.predict(x, return_std=True)[1] / true - 1).max() < 0.15


@pytest.mark.parametrize("power", [1, 2])
def test_the_power_is_found_among_rows_that_repeat(power):
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(5000, 1))
    shape = np.exp(x[:, 0]) ** (2 - power) / 2
    y = rng.negative_binomial(shape, shape / (shape + np.exp(x[:, 0])))
    gp = dsgp.SparseGPPoissonRegressor().fit(x, y)
    assert_allclose([gp.dispersion_, gp.variance_power_], [2, power], rtol=0.1)


def test_the_dispersion_and_the_rate_are_recovered(gp):
    assert (gp.variance_power_, gp.rate_noise_) == (2, 0)
    assert_allclose(gp.dispersion_, 0.5, rtol=0.15)
    assert np.abs(np.log(gp.predict(X) / RATE)).mean() < 0.08
    mean, std = gp.predict(X, return_std=True, exposure=YEARS)
    assert_allclose(mean, YEARS * gp.predict(X))
    assert_allclose(np.std((CLAIMS - mean) / std), 1, atol=0.1)
    assert gp.evaluate(X, CLAIMS, exposure=YEARS)["worst_coverage95"] > 0.91


def test_quantiles_and_exceedances_are_those_of_the_true_counts(gp):
    true = given_rate(0.5, YEARS * RATE)
    high = gp.predict_quantiles(X, [0.9], exposure=YEARS)[:, 0]
    assert_array_equal(high % 1, 0)
    assert_allclose(np.mean(high / true.ppf(0.9)), 1, atol=0.05)
    assert np.abs(gp.predict_exceedance(X, 3.5, exposure=YEARS) - true.sf(3)).mean() < 0.02
    rate = gp.predict_quantiles(X[:1], 0.8, include_noise=False)[0]
    assert_allclose(gp.predict_exceedance(X[:1], rate, include_noise=False), 0.2)


def test_poisson_counts_are_given_no_dispersion():
    y = np.random.default_rng(0).poisson(RATE)
    auto, plain = (
        dsgp.SparseGPPoissonRegressor(10, dispersion=d).fit(X, y) for d in ("auto", None)
    )
    assert auto.dispersion_ < 0.02
    assert plain.dispersion_ == 0
    assert_allclose(auto.predict(X, True), plain.predict(X, True), rtol=0.03)


def test_a_given_dispersion_is_held_and_a_warm_start_keeps_a_learned_one(gp, tmp_path):
    gp.save(tmp_path / "counts.dsgp")
    again = dsgp.load(tmp_path / "counts.dsgp").set_params(warm_start=True, max_iter=0)
    assert again.fit(X, CLAIMS, exposure=YEARS).dispersion_ == gp.dispersion_
    again.set_params(dispersion=2, max_iter=3)
    assert again.fit(X, CLAIMS, exposure=YEARS).dispersion_ == 2


def test_the_unit_of_exposure_and_rows_with_none_change_nothing(gp):
    x, y, days = np.vstack([X, X[:50]]), np.append(CLAIMS, [0] * 50), np.append(YEARS, [0] * 50)
    other = dsgp.SparseGPPoissonRegressor(10).fit(x, y, exposure=365 * days)
    assert_allclose(other.predict(X, exposure=365), gp.predict(X), rtol=0.02)
    assert_array_equal(other.predict(X[:2], True, exposure=0), 0)
    assert_array_equal(other.predict_quantiles(X[:2], 0.99, exposure=0), 0)


def test_an_exposure_that_cannot_be_used_is_refused(gp):
    with pytest.raises(ValueError, match="fitted with an exposure"):
        gp.evaluate(X, CLAIMS)
    with pytest.raises(ValueError, match="row 0: 3 cannot be counted in an exposure of 0"):
        gp.evaluate(X[:1], [3], exposure=[0.0])
    with pytest.raises(ValueError, match="exposure is for counts"):
        dsgp.SparseGP(5).fit(X, CLAIMS, exposure=YEARS)


def test_a_checkpoint_that_knows_no_dispersion_carries_on_as_a_poisson(tmp_path):
    plain = dsgp.SparseGPPoissonRegressor(6, dispersion=None, max_iter=4)
    plain.fit(X, CLAIMS, checkpoint=tmp_path, callback=lambda record: record["iteration"] == 3)
    path, kind = tmp_path / "state.dsgp", "dsgp checkpoint"
    record = archive.read(path, kind, 2, dict)
    del record["identity"]["dispersion"]
    archive.write(path, kind, 2, record)
    resumed = dsgp.SparseGPPoissonRegressor(6, max_iter=4).fit(X, CLAIMS, checkpoint=tmp_path)
    assert resumed.dispersion_ == 0
    assert_allclose(resumed.objective_, plain.fit(X, CLAIMS).objective_, rtol=1e-6)


def test_the_command_line_finds_the_exposure_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"age": X[:, 0], "years": YEARS, "claims": CLAIMS})
    table.to_csv("rows.csv", index=False)
    for line in (
        "fit rows.csv --y claims --exposure years --likelihood poisson --dispersion 0.5 -m 6 "
        "--max-iter 3 -o m.dsgp",
        "predict m.dsgp rows.csv --quantiles 0.9 -o out.csv",
        "evaluate m.dsgp rows.csv",
    ):
        assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    gp = dsgp.load("m.dsgp")
    assert (gp.dispersion_, gp.input_names_) == (0.5, ["age"])
    with pytest.warns(UserWarning, match="lacks the exposure 'years'"):
        assert_allclose(pd.read_csv("out.csv")["mean"], YEARS * gp.predict(table[["age"]]))
