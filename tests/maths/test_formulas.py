"""Every method against its dense textbook formula."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dsgp import kernels as K
from tests import dense
from tests.helpers import LENGTHS, NOISE, SE, VARIANCE, at_start, exact_at_start, points

X, Y = dense.wavy(700)
Z, TEST = points(15), points(25, seed=2)


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("shape", ["SquaredExponential", "Matern12", "Matern32", "Matern52"])
def test_objective_and_prediction(method, shape):
    k = partial(dense.covariance, shape, lengthscale=LENGTHS, variance=VARIANCE)
    kernel = getattr(K, shape)(LENGTHS, VARIANCE)
    gp = at_start(Z, method=method, kernel=kernel, pep_power=0.3).fit(X, Y)
    value, mean, cov = dense.sparse(method, k, Z, X, Y, NOISE, TEST, jitter=1e-8, power=0.3)
    assert_allclose(gp.objective_, value, rtol=1e-9)
    assert_allclose(gp.predict(TEST), mean, atol=1e-8)
    assert_allclose(gp.predict(TEST, return_std=True)[1] ** 2, np.diag(cov) + NOISE, atol=1e-8)
    assert_allclose(gp.predict(TEST, return_cov=True, include_noise=False)[1], cov, atol=1e-8)


@pytest.mark.parametrize("method", dense.METHODS)
def test_known_noise_chunked_unlike_the_inputs(method, store):
    import zarr

    known = np.where(np.arange(len(X)) % 2, 1e-4, 4.0)
    path = store(X, Y, chunk=100)
    variance = zarr.create_array(f"{path}/known", data=known, chunks=(33,))
    gp = at_start(Z, method=method).fit(path, y_variance=variance)
    value, mean, cov = dense.sparse(method, SE, Z, X, Y, NOISE + known, TEST, jitter=1e-8)
    assert_allclose(gp.objective_, value, rtol=1e-9)
    found = gp.predict(TEST, return_std=True, y_variance=known[:25])
    assert_allclose(found, [mean, np.sqrt(np.diag(cov) + NOISE + known[:25])], atol=1e-8)


def test_known_noise_alone():
    known = np.linspace(0.01, 1, len(X))
    gp = at_start(Z, noise_variance=0, fixed="noise").fit(X, Y, y_variance=known)
    assert_allclose(gp.objective_, dense.sparse("tight", SE, Z, X, Y, known, Z, jitter=1e-8)[0])
    assert gp.set_params(max_iter=5).fit(X, Y, y_variance=known).noise_variance_ == 0
    for call in (gp.objective, gp.loo, gp.update):
        with pytest.raises(ValueError, match="every row's y_variance must be above 0"):
            call(X, Y, y_variance=0)


def test_exact_gp():
    gp = exact_at_start().fit(X, Y)
    value, mean, cov = dense.exact(SE, X, Y, NOISE, TEST)
    assert_allclose(gp.objective_, value, rtol=1e-10)
    assert_allclose(gp.predict(TEST), mean, atol=1e-9)
    assert_allclose(gp.predict(TEST, return_std=True), [mean, np.sqrt(np.diag(cov) + NOISE)], 1e-8)
    assert_allclose(gp.predict(TEST, return_cov=True)[1], cov + NOISE * np.eye(25), atol=1e-9)


@pytest.mark.parametrize("method", [*dense.METHODS, "svgp"])
def test_inducing_inputs_on_the_data_give_the_exact_gp(method):
    x, y = X[:60], Y[:60]
    gp = at_start(x, method=method, jitter=1e-12).fit(x, y)
    value, mean, _ = dense.exact(SE, x, y, NOISE, TEST)
    assert_allclose(gp.objective_, value, atol=1e-6)
    assert_allclose(gp.predict(TEST), mean, atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 80), st.integers(1, 20), st.integers(0, 1000), st.floats(1e-3, 3))
def test_the_bounds_are_ordered(n, m, seed, noise):
    x, y = dense.wavy(n, seed=seed)
    z = points(m, seed=seed + 1)
    vfe, tight = (
        at_start(z, method=method, noise_variance=noise).fit(x, y).objective_
        for method in ("vfe", "tight")
    )
    assert vfe <= tight <= dense.exact(SE, x, y, noise, x[:1])[0] + 1e-9


def test_power_ep_runs_from_vfe_to_fitc():
    def value(**options):
        return at_start(Z, **options).fit(X, Y).objective_

    assert_allclose(value(method="pep", pep_power=1), value(method="fitc"), rtol=1e-12)
    assert_allclose(value(method="pep", pep_power=1e-9), value(method="vfe"), rtol=1e-6)


@pytest.mark.parametrize("trend", ["constant", "linear"])
def test_the_trend_is_least_squares_and_the_gp_takes_the_rest(trend):
    y = Y + 40 + X @ [3, -2]

    def design(x):
        return np.column_stack([np.ones(len(x)), x])[:, : 1 if trend == "constant" else 3]

    weights = np.linalg.lstsq(design(X), y)[0]
    gp = at_start(Z, trend=trend).fit(X, y)
    value, mean, _ = dense.sparse(
        "tight", SE, Z, X, y - design(X) @ weights, NOISE, TEST, jitter=1e-8
    )
    assert_allclose(gp.objective_, value, rtol=1e-9)
    assert_allclose(gp.predict(TEST), mean + design(TEST) @ weights, atol=1e-8)
