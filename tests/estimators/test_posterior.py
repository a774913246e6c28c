"""Leave-one-out, draws, derivatives, updates and the residual variance."""

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from tests import dense
from tests.helpers import KERNELS, NOISE, SE, at_start, exact_at_start, points

X, Y = dense.wavy(120)
Z, TEST, KNOWN = points(10), points(7, seed=2), np.linspace(0, 0.2, 120)
X3, Y3 = dense.wavy(60, 3)


def model(method):
    return exact_at_start() if method == "exact" else at_start(Z, method=method)


@pytest.mark.parametrize("method", [*dense.METHODS, "svgp", "exact"])
def test_loo_equals_refits(method):
    mean, std = model(method).fit(X, Y, y_variance=KNOWN).loo(X, Y, y_variance=KNOWN)
    for i in (0, 57, 119):
        rest = np.arange(120) != i
        refit = model(method).fit(X[rest], Y[rest], y_variance=KNOWN[rest])
        expected = refit.predict(X[[i]], return_std=True, y_variance=KNOWN[[i]])
        assert_allclose([mean[[i]], std[[i]]], expected, rtol=1e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [*dense.METHODS, "svgp", "exact"])
def test_update_equals_conditioning_on_all_rows(method, tmp_path, store):
    model(method).fit(X[:70], Y[:70], y_variance=KNOWN[:70]).save(tmp_path / "old.dsgp")
    gp = dsgp.load(tmp_path / "old.dsgp").update(store(X[70:], Y[70:]), y_variance=KNOWN[70:])
    whole = model(method).fit(X, Y, y_variance=KNOWN)
    assert gp.n_rows_ == 120
    assert_allclose(gp.objective_, whole.objective_, rtol=1e-10)
    assert_allclose(gp.predict(TEST, return_std=True), whole.predict(TEST, return_std=True), 1e-8)
    assert gp.evaluate(X, Y, y_variance=0) == pytest.approx(whole.evaluate(X, Y, y_variance=0))


def test_update_warns_of_rows_out_of_reach_and_survives_a_bad_row():
    gp = at_start(points(40)).fit(X, Y)
    before = gp.objective_
    with pytest.raises(ValueError, match="row 1"):
        gp.update(X[:2], [0, np.nan])
    assert (gp.objective_, gp.n_rows_) == (before, 120)
    with pytest.warns(UserWarning, match="inducing points cannot represent"):
        gp.update(X + 10, Y)


def test_residual_variance():
    gp = at_start([[0.0]], kernel=K.SquaredExponential(1, 1), jitter="auto").fit(X[:, :1], Y)
    assert_allclose(gp.residual_variance([[0.0], [1.0]]), [0, 0.632121], atol=2e-6)


def assert_moments(gp, x, count=6000):
    mean, cov = gp.predict(x, return_cov=True, include_noise=False)
    draws, std = gp.sample(x, count), np.sqrt(np.diag(cov))
    assert np.abs((draws.mean(axis=1) - mean) / std).max() < 5 / count**0.5
    assert_allclose(draws.std(axis=1), std, rtol=0.04)
    assert np.abs((np.cov(draws) - cov) / np.outer(std, std)).max() < 0.13


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_draws_have_the_posteriors_moments(kernel):
    x = np.vstack([points(4, 3), points(4, 3) + 0.3, points(3, 3) / 3 + 5])
    assert_moments(at_start(points(8, 3, seed=5), kernel=kernel).fit(X3, Y3), x, 4000)


@pytest.mark.parametrize("method", ["fitc", "sor", "exact"])
def test_draws_under_other_methods(method):
    assert_moments(model(method).fit(X, Y), TEST)


@pytest.mark.parametrize("shape", [K.SquaredExponential, K.Matern32])
def test_draws_where_data_is_dense(shape):
    x, y = dense.wavy(20_000, 1, noise=0.01)
    z = np.linspace(-2, 2, 50)[:, None]
    gp = at_start(z, kernel=shape(1.0, 1.0), noise_variance=1e-4, jitter="auto").fit(x, y)
    assert_moments(gp, np.linspace(-1.9, 1.9, 12)[:, None])


def test_a_draw_is_one_function_whatever_the_chunking(store):
    gp = at_start(Z).fit(X, Y)
    x = np.column_stack([np.linspace(0, 0.1, 10_000)] * 2)
    draws = gp.sample(x, 2, random_state=3)
    assert np.abs(np.diff(draws, axis=0)).max() < 1e-3
    for data in (store(x, chunk=100), dask.array.from_array(x, chunks=(3333, 2))):
        assert_allclose(gp.sample(data, 2, random_state=3).compute(), draws, atol=1e-9)
    assert_allclose(gp.sample(x[[77]], 1, random_state=3), draws[[77], :1], atol=1e-9)
    assert np.abs(gp.sample(x[:5], 2, random_state=4) - draws[:5]).min() > 1e-4


def assert_derivatives(gp, x, h=2e-4):
    slopes, stds = gp.predict_gradient(x, return_std=True)
    assert_allclose(gp.predict_gradient(x), slopes)
    weights = np.hstack([np.eye(len(x)), -np.eye(len(x))]) / (2 * h)
    for d, step in enumerate(h * np.eye(x.shape[1])):
        mean, cov = gp.predict(
            np.vstack([x + step, x - step]), return_cov=True, include_noise=False
        )
        assert_allclose(slopes[:, d], weights @ mean, atol=1e-5)
        assert_allclose(stds[:, d] ** 2, np.diag(weights @ cov @ weights.T), rtol=5e-3, atol=1e-6)


@pytest.mark.parametrize("kernel", [k for k in KERNELS if not isinstance(k, K.Matern12)], ids=repr)
def test_derivatives_equal_differences_of_the_posterior(kernel):
    gp = at_start(points(8, 3, seed=5), kernel=kernel, trend="linear").fit(X3, Y3)
    assert_derivatives(gp, points(5, 3))


@pytest.mark.parametrize("method", ["fitc", "sor", "exact"])
def test_derivatives_under_other_methods(method):
    assert_derivatives(model(method).fit(X, Y), TEST)


def test_a_rough_kernel_has_no_std_of_its_derivative():
    with pytest.raises(ValueError, match="no derivative"):
        at_start(Z, kernel=K.Matern12()).fit(X, Y).predict_gradient(TEST, return_std=True)


def test_the_derivative_on_a_time_column_is_per_second():
    t = np.datetime64("2024-01-01", "ns") + np.arange(200).astype("timedelta64[m]")[:, None]
    gp = dsgp.SparseGP(20).fit(t, np.sin(np.arange(200) / 20))
    assert_allclose(gp.predict_gradient(t[[100]]), [[np.cos(5) / 1200]], rtol=1e-2)


def test_each_call_runs_on_workers_from_a_store(client, store):
    x, y = dense.wavy(3000)
    gp, path = at_start(Z).fit(x, y), store(x, y)
    lazy = [
        *gp.loo(path),
        gp.sample(path, 2),
        *gp.predict_gradient(path, True),
        gp.residual_variance(path),
    ]
    held = [*gp.loo(x, y), gp.sample(x, 2), *gp.predict_gradient(x, True), gp.residual_variance(x)]
    for found, expected in zip(client.compute(lazy, sync=True), held, strict=True):
        assert_allclose(found, expected, atol=1e-10)
    both = np.vstack([x[:500], x[:500]]), np.tile(y[:500], 2)
    twice = at_start(Z).fit(x[:500], y[:500]).update(store(x[:500], y[:500]), client=client)
    assert_allclose(twice.objective_, dense.sparse("tight", SE, Z, *both, NOISE, Z, jitter=1e-8)[0])
