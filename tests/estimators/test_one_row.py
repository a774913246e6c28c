"""A single row takes a path of its own, which must give what a pass gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import kernels as K
from dsgp.passes import Passes
from tests import dense
from tests.helpers import KERNELS, NOISE, SE, at_start, exact_at_start, points

X, Y = dense.wavy(200)
TEST = np.vstack([points(6, seed=3), X[:2], [[40.0, -40.0]]])


def singly(gp, x, **options):
    found = [gp.predict(x[[i]], return_std=True, **options) for i in range(len(x))]
    return np.concatenate(found, axis=1)


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("size", [1, 2, 9])
def test_every_method_against_the_dense_formula(method, size):
    z = points(size)
    gp = at_start(z, method=method).fit(X, Y)
    _, mean, covariance = dense.sparse(method, SE, z, X, Y, NOISE, TEST, jitter=1e-8)
    variance = covariance.diagonal()
    assert_allclose(singly(gp, TEST), [mean, np.sqrt(variance + NOISE)], atol=1e-9)
    assert_allclose(singly(gp, TEST, include_noise=False)[1] ** 2, variance, atol=1e-9)
    assert_allclose(gp.predict(TEST[:1]), mean[:1], strict=True)


def test_the_exact_gp():
    _, mean, covariance = dense.exact(SE, X, Y, NOISE, TEST)
    expected = mean, np.sqrt(covariance.diagonal() + NOISE)
    assert_allclose(singly(exact_at_start().fit(X, Y), TEST), expected, atol=1e-9)


class Lorentz(K.Stationary):
    def profile(self, distances, space):
        base = distances.squared(offset=1.0)
        value = np.divide(self.variance, base, out=space.array(base.shape))
        return K.Profile(value, slope=-value / base)


@pytest.mark.parametrize(
    "kernel",
    [*KERNELS, Lorentz(), K.Sum(K.Matern32(columns=1), Lorentz(), columns=[2, 0])],
    ids=repr,
)
def test_every_kernel_with_a_trend_and_a_far_origin(kernel):
    x, y = dense.wavy(100, 3)
    x[:, 2] += 1.7e9 if kernel.shift_invariant else 0
    gp = dsgp.SparseGP(8, kernel=kernel, trend="linear", max_iter=0).fit(x[5:], y[5:])
    assert_allclose(singly(gp, x[:5]), gp.predict(x[:5], return_std=True), atol=1e-8)


def test_inputs_thousands_of_lengthscales_wide():
    wide = np.vstack([X, X + 2.0**20]), np.tile(Y, 2)
    far = at_start(np.vstack([points(9), points(9) + 2.0**20])).fit(*wide)
    assert_allclose(singly(far, TEST), singly(at_start(points(9)).fit(X, Y), TEST), atol=1e-8)


def test_a_variance_that_rounding_would_swamp():
    z = points(5)
    gp = at_start(z, noise_variance=1e-18, jitter=0.0).fit(z, Y[:5])
    for std in (singly(gp, z, include_noise=False)[1], gp.predict(z, True, include_noise=False)[1]):
        assert ((std > 0.9e-9) & (std < 1e-7)).all()


@pytest.mark.parametrize(
    "row", [[[1, -2.0]], *(np.array([[1, -2]], kind) for kind in ("f8", ">f8", "f4", "i2"))]
)
def test_plain_numbers_need_no_pass(row, monkeypatch):
    gp = at_start(points(9)).fit(X, Y)
    expected = np.array(gp.predict([[1.0, -2.0], [0.0, 0.0]], return_std=True))[:, :1]
    monkeypatch.delattr(Passes, "map")
    assert_allclose(gp.predict(row, return_std=True), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_row_is_treated_as_in_a_pass(bad):
    gp = at_start(points(9), kernel=K.Matern32(columns=0)).fit(X, Y)
    with pytest.raises(ValueError, match="column 1, row 0"):
        gp.predict(np.array([[0.0, bad]]))
    with pytest.raises(ValueError, match="3 features"):
        gp.predict(np.zeros((1, 3)))
    assert np.isnan(gp.set_params(missing="drop").predict([[0.0, bad]], return_std=True)).all()


def test_it_follows_an_update_a_pickle_and_many_threads():
    gp = at_start(points(9)).fit(X[:100], Y[:100])
    before = singly(gp, TEST)
    assert_array_equal(singly(pickle.loads(pickle.dumps(gp)), TEST), before)
    expected = singly(at_start(points(9)).fit(X, Y), X)
    gp.update(X[100:], Y[100:])
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(singly, [gp] * 8, [X] * 8):
            assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("n", [15, 30, 60, 2000])
def test_almost_no_noise_and_points_that_the_rows_do_not_pin_down(n, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (n, 1))
    y = np.sin(x[:, 0]) + noise * rng.normal(size=n)
    inducing = np.linspace(-10, 20, 60)[:, None] if n > 256 else "auto"
    gp = dsgp.SparseGP(inducing=inducing, max_iter=30).fit(x, y)
    test = np.vstack([x[:3], [[15.0], [1e4]]])
    mean, covariance = gp.predict(test, return_cov=True)
    for found in (gp.predict(test, return_std=True), singly(gp, test)):
        assert_allclose(found, [mean, np.sqrt(covariance.diagonal())], rtol=1e-2, atol=1e-8)


class Warped(K.Sum):
    def matrix(self, a, b, space):
        value, inner = super().matrix(np.tanh(a), np.tanh(b), space)

        def backward(weights):
            found, da, db = inner(weights)
            return K.Gradients(found, da / np.cosh(a) ** 2, db / np.cosh(b) ** 2)

        return value, backward


def test_a_subclass_with_its_own_formula_inherits_no_short_cut():
    gp = dsgp.SparseGP(8, kernel=Warped(K.Matern32(), K.Matern52()), max_iter=3).fit(X, Y)
    assert_allclose(singly(gp, TEST), gp.predict(TEST, return_std=True), atol=1e-8)
