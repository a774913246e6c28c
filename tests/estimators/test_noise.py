"""Student-t noise, and noise that varies with the inputs."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import dsgp
from dsgp.likelihoods.student import NormalPlusT, StudentT
from tests import dense
from tests.helpers import NOISE, SE, at_start, exact_at_start, points

X, Y = dense.wavy(1500)
TRAIN, TEST = slice(500), slice(500, None)
Z = points(7)
WILD = np.arange(7, 500, 50)


def uneven(n, seed=0):
    x, f = dense.wavy(n, noise=0, seed=seed)
    std = 0.1 * np.exp(x[:, 1])
    return x, f + std * np.random.default_rng(seed + 1).normal(size=n), std


def with_wild(y, size):
    y = y[TRAIN].copy()
    y[WILD] += size * np.linspace(1, 2, len(WILD))
    return y


def at_values(gp, **values):
    """A fitted model with some parameters changed, whose `objective` is then at those."""
    posterior = gp._model.posterior
    posterior.parameters = posterior.parameters.with_values(values)
    return gp._adopt(replace(gp._model))


@pytest.mark.parametrize(("nu", "variance"), [(3.0, 0.3), (3.0, 1e-4), (8.0, 20.0), (500.0, 1.0)])
def test_the_predictive_distribution_against_quadrature(nu, variance):
    found = NormalPlusT(np.array([variance]), StudentT(np.array([1.0]), np.array([0.5]), nu))
    t = stats.t(nu, 1.0, 0.5)

    def averaged(function, y):
        z = np.linspace(-9, 9, 4001)
        return np.average(function(y + z * variance**0.5), weights=stats.norm.pdf(z))

    for y in (0.7, 3.0, -1e6 if nu < 10 else -4.0):
        assert_allclose(found.log_density(np.array([y])), np.log(averaged(t.pdf, y)), 1e-5)
        assert_allclose(found.cdf(y), averaged(t.cdf, y), atol=1e-7)
    for q in (0.001, 0.3, 0.5, 0.95):
        assert_allclose(averaged(t.cdf, found.quantile(q)[0]), q, 1e-4)
    below = integrate.quad(lambda y: found.cdf(y)[0] ** 2, -np.inf, 2)[0]
    above = integrate.quad(lambda y: (1 - found.cdf(y)[0]) ** 2, 2, np.inf)[0]
    assert_allclose(found.crps(np.array([2.0])), below + above, 1e-5)
    assert_allclose(found.variance, variance + t.var())


def test_the_student_bound_is_the_best_tight_bound_over_the_rows_precisions():
    x, y, nu = X[:12], Y[:12] + 3 * (np.arange(12) == 4), 5.0
    gp = at_start(Z, noise="student-t").fit(x, y)

    def loss(log_precision):  # each precision has a gamma distribution, of this mean
        q = stats.gamma((nu + 1) / 2, scale=np.exp(log_precision) * 2 / (nu + 1))
        mean_log = stats.loggamma.mean((nu + 1) / 2) + log_precision + np.log(2 / (nu + 1))
        prior = stats.gamma(nu / 2, scale=2 / nu).logpdf(q.mean())
        prior += (nu / 2 - 1) * (mean_log - log_precision)
        tight = dense.sparse("tight", SE, Z, x, y, NOISE / q.mean(), x, jitter=1e-8)[0]
        return -tight - np.sum((mean_log - log_precision) / 2 + prior + q.entropy())

    assert_allclose(gp.objective_, -optimize.minimize(loss, np.zeros(12), tol=1e-4).fun, 1e-7)


@pytest.mark.parametrize("method", ["tight", "fitc", "exact"])
def test_varying_noise_against_dense_formulas(method):
    x, y, _ = uneven(150)
    gp = exact_at_start() if method == "exact" else at_start(Z, method=method)
    gp.set_params(noise="varying", fixed=("kernel", "inducing"), max_iter=5).fit(x, y)
    noise = gp.predict(x, True)[1] ** 2 - gp.predict(x, True, include_noise=False)[1] ** 2
    if method == "exact":
        objective, mean, _ = dense.exact(SE, x, y, noise, x)
    else:
        objective, mean, _ = dense.sparse(method, SE, Z, x, y, noise, x, jitter=1e-8)
    assert noise.max() > 1.2 * noise.min()
    assert_allclose(gp.objective_, objective)
    assert_allclose(gp.predict(x), mean, atol=1e-7)


@pytest.mark.parametrize("noise", ["varying", "student-t"])
@pytest.mark.parametrize("make", [exact_at_start, lambda: at_start(Z)])
def test_gradients_against_differences(make, noise):
    rng = np.random.default_rng(0)
    data = {"X": X[:40], "y": Y[:40], "y_variance": 0.01, "sample_weight": rng.uniform(0.5, 2, 40)}
    gp = at_values(make().set_params(noise=noise).fit(**data), noise_rises=rng.normal(size=(2, 8)))
    values = gp._model.posterior.parameters.values()
    for name, gradient in gp.objective(**data, gradient=True)[1].items():
        step = 1e-4 * values[name] * rng.normal(size=np.shape(gradient))
        up, down = (
            at_values(gp, **{name: values[name] + s}).objective(**data) for s in (step, -step)
        )
        at_values(gp, **values)
        assert_allclose(np.sum(gradient * step), (up - down) / 2, 2e-3, err_msg=name)


@pytest.mark.parametrize(("size", "trend"), [(5, "constant"), (1e6, "linear")])
def test_wild_targets_hardly_change_the_fit_and_are_named(size, trend, tmp_path):
    clean = dsgp.SparseGP(20, trend=trend).fit(X[TRAIN], Y[TRAIN]).evaluate(X[TEST], Y[TEST])
    gp = dsgp.SparseGP(20, noise="student-t", trend=trend).fit(X[TRAIN], with_wild(Y, size))
    gp.save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp")
    assert gp.evaluate(X[TEST], Y[TEST])["rmse"] < 1.05 * clean["rmse"]
    assert sorted(gp.outliers_) == WILD.tolist()
    assert ", ".join(map(str, gp.outliers_)) in " ".join(gp.summary().split())
    assert gp.get_params()["noise"] == gp.noise_ == "student-t"


def test_the_degrees_of_freedom_are_learned_and_shape_the_draws():
    x, f = dense.wavy(3000, d=1, noise=0)
    y = f + 0.1 * np.random.default_rng(1).standard_t(4.5, len(f))
    gp = dsgp.SparseGP(10, noise="student-t").fit(x, y)
    nu, _, scale = stats.t.fit(y - f, floc=0)
    assert_allclose([gp.degrees_of_freedom_, gp.noise_variance_**0.5], [nu, scale], 0.05)
    noise = gp.sample(x, 2, include_noise=True) - gp.sample(x, 2)
    assert stats.kstest(noise.ravel(), stats.t(nu, 0, scale).cdf).pvalue > 0.01


def test_varying_noise_finds_uneven_noise_and_leaves_even_noise_alone():
    gp = dsgp.SparseGP(20, noise="varying").fit(*uneven(1000)[:2])
    x, y, std = uneven(2000, seed=5)
    assert np.median(np.abs(np.log(gp.predict(x, return_std=True)[1] / std))) < 0.12
    assert gp.evaluate(x, y)["worst_coverage95"] > 0.92
    plain, varying = (
        dsgp.SparseGP(20, noise=noise).fit(X[TRAIN], Y[TRAIN]).evaluate(X[TEST], Y[TEST])["nlpd"]
        for noise in ("gaussian", "varying")
    )
    assert varying < plain + 0.01


def test_a_warm_start_keeps_the_shape_of_the_noise():
    x, y, _ = uneven(200)
    gp = dsgp.SparseGP(8, noise="varying", warm_start=True).fit(x, y)
    before = gp.objective_
    assert_allclose(gp.set_params(max_iter=0).fit(x, y).objective_, before, 1e-6)


@pytest.mark.parametrize(
    ("data", "noise"),
    [
        ((X[TRAIN], Y[TRAIN]), "gaussian"),
        ((X[TRAIN], with_wild(Y, 10)), "student-t"),
        (uneven(500)[:2], "varying"),
    ],
)
def test_auto_chooses_the_noise_that_made_the_data(data, noise):
    assert dsgp.SparseGP(10, noise="auto", max_iter=5).fit(*data).noise_ == noise


@pytest.mark.parametrize(("noise", "size"), [("varying", 64), ("auto", 16)])
def test_a_floor_of_equal_targets_does_not_take_over(noise, size):
    y = np.maximum(Y - 0.3, 0) ** 2
    plain, found = (
        dsgp.SparseGP(size, max_iter=30, noise=each).fit(X[:200], y[:200]).score(X[TEST], y[TEST])
        for each in ("gaussian", noise)
    )
    assert found > plain - 0.1


def test_what_cannot_be_done_is_refused():
    with pytest.raises(ValueError, match="noise must be one of"):
        dsgp.SparseGP(noise="cauchy").fit(X, Y)
    with pytest.raises(ValueError, match='"fitc" has no form for noise="student-t"'):
        dsgp.SparseGP(method="fitc", noise="student-t").fit(X, Y)
    with pytest.raises(ValueError, match="not student-t: fit again"):
        at_start(Z, noise="student-t").fit(X[:20], Y[:20]).update(X, Y)
