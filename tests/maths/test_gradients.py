"""Gradients against finite differences, and against long double where those are too coarse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from dsgp.approximations.collapsed import short_cuts
from tests import dense
from tests.helpers import KERNELS, assert_gradients, at_start, exact_at_start, moved, points

X, Y = dense.wavy(600, 3)


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("known", [None, np.linspace(0, 1, 600)], ids=["learned", "known"])
@pytest.mark.parametrize("safe_risk", [0, 1], ids=["plain", "short"])
def test_every_method_in_each_form(method, known, safe_risk, monkeypatch):
    monkeypatch.setattr(short_cuts, "SAFE_RISK", safe_risk)
    gp = at_start(points(9), method=method, jitter=1e-3).fit(X[:, :2], Y, y_variance=known)
    names = {"inducing", "noise_variance", "kernel__lengthscale", "kernel__variance"}
    assert set(gp.objective(X[:, :2], Y, gradient=True, y_variance=known)[1]) == names
    assert_gradients(gp, X[:, :2], Y, y_variance=known)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("method", ["vfe", "fitc"])
def test_every_kernel(kernel, method):
    gp = at_start(points(6, 3), method=method, kernel=kernel, jitter=1e-3, noise_variance=0.3)
    assert_gradients(gp.fit(X, Y), X, Y, rtol=1e-4)


def test_exact_gp():
    assert_gradients(exact_at_start().fit(X[:, :2], Y), X[:, :2], Y)


@pytest.mark.parametrize("shape", [K.Matern12, K.Matern32, K.Matern52])
def test_points_that_nearly_coincide(shape):
    x = np.vstack([X[:40], X[:40] + 1e-9])
    y = np.tile(Y[:40], 2)
    gp = at_start(x[30:50], kernel=shape(1.0, 1.0)).fit(x, y)
    value, gradients = gp.objective(x, y, gradient=True)
    assert np.isfinite(value)
    assert all(np.abs(gradient).max() < 1e5 for gradient in gradients.values())
    up, down = (moved(gp, "kernel__lengthscale", s).fit(x, y).objective_ for s in (1e-6, -1e-6))
    assert_allclose(gradients["kernel__lengthscale"].sum(), (up - down) / 2e-6, rtol=1e-5)


def test_inputs_thousands_of_lengthscales_wide():
    """Two copies of a data set, far apart, are two independent problems."""
    x, y, z = X[:, :2], Y, points(9)
    near = at_start(z, jitter=1e-10).fit(x, y).objective(x, y, gradient=True)
    wide = np.vstack([x, x + 2.0**15]), np.tile(y, 2)
    far = (
        at_start(np.vstack([z, z + 2.0**15]), jitter=1e-10)
        .fit(*wide)
        .objective(*wide, gradient=True)
    )
    assert_allclose(far[0], 2 * near[0], rtol=1e-10)
    assert_allclose(far[1]["inducing"][9:], near[1]["inducing"], rtol=1e-7)
    assert_allclose(far[1]["kernel__lengthscale"], 2 * near[1]["kernel__lengthscale"], rtol=1e-7)


def long_vfe(x, y, z, length, noise, jitter):
    """The vfe bound for a unit squared exponential in one dimension, in complex long double."""

    def whitened(matrix, right):  # the Cholesky factor's diagonal, and its inverse times `right`
        both = np.hstack([matrix, right])
        for j in range(len(matrix)):
            both[j] /= np.sqrt(both[j, j])
            both[j + 1 :] -= np.outer(both[j, j + 1 : len(matrix)], both[j])
        return both.diagonal(), both[:, len(matrix) :]

    def k(a, b):
        return np.exp(-(((a[:, None] - b) / length) ** 2) / 2)

    eye = np.eye(len(z))
    v = whitened(k(z, z) + jitter * eye, k(z, x))[1]
    pivots, u = whitened(eye + v @ v.T / noise, (v @ y / noise)[:, None])
    return -np.log(pivots).sum() + (np.sum(u * u) - (y @ y + len(x) - np.sum(v * v)) / noise) / 2


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs a long double")
@pytest.mark.parametrize("jitter", [1e-6, 1e-8])
def test_gradients_when_k_mm_is_ill_conditioned(jitter):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 10, 1500), np.sort(rng.uniform(0, 10, 30))
    y = np.sin(x) + 1e-3 * rng.normal(size=len(x))
    gp = at_start(z[:, None], method="vfe", kernel=K.SquaredExponential(1.0, 1.0), jitter=jitter)
    found = (
        gp.set_params(noise_variance=1e-6)
        .fit(x[:, None], y)
        .objective(x[:, None], y, gradient=True)[1]
    )

    def derivative(dz, dlength):  # by a complex step, which has no cancellation
        step, wide = np.clongdouble(1e-30j), (x.astype(np.longdouble), y.astype(np.longdouble))
        return long_vfe(*wide, z + step * dz, 1 + step * dlength, 1e-6, jitter).imag * 1e30

    direction = np.sign(found["inducing"][:, 0])
    assert_allclose(np.abs(found["inducing"]).sum(), derivative(direction, 0), rtol=1e-3)
    assert_allclose(found["kernel__lengthscale"], derivative(0, 1), rtol=1e-4)


def test_dense_rows_with_almost_no_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (50_000, 1))
    y = np.sin(x[:, 0]) + 1e-3 * rng.normal(size=len(x))
    gp = dsgp.SparseGP(60).fit(x, y)
    assert_allclose(gp.noise_variance_**0.5, 1e-3, rtol=0.02)

    grid = np.linspace(0.1, 9.9, 200)[:, None]
    mean, std = gp.predict(grid, return_std=True, include_noise=False)
    assert std.min() > 1e-3 / np.sqrt(len(x))  # no model can know more than the mean of all rows
    assert std.max() < 2e-4
    assert np.abs((mean - np.sin(grid[:, 0])) / std).max() < 5
    far = gp.predict([[1e3]], return_std=True, include_noise=False)[1]
    assert_allclose(far**2, gp.kernel_.variance)

    values = [moved(gp, "kernel__lengthscale", i * 1e-12).fit(x, y).objective_ for i in range(3)]
    assert np.ptp(values) < 0.01
