"""The Vecchia model against formulas on whole matrices."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from dsgp import kernels as K
from dsgp.approximations import Effort
from dsgp.approximations.vecchia import condition, sum_over_blocks
from dsgp.approximations.vecchia.blocks import block_groups
from dsgp.approximations.vecchia.two_pass import differentiate
from tests import dense
from tests.helpers import KERNELS, LENGTHS, NOISE, SE, exact_at_start, points
from tests.vecchia.helpers import at_start

X, Y = dense.wavy(400)
Z, TEST = points(7), points(30, seed=2)
KNOWN = np.linspace(0, 0.3, 400)


def low_rank(z, a, b):
    k_mm = SE(z, z)
    return SE(a, z) @ np.linalg.solve(k_mm + 1e-8 * k_mm[0, 0] * np.eye(len(z)), SE(z, b))


def implied_covariance(gp, noise):
    """Q + the covariance under which each block depends on its context alone."""
    tiling = gp._model.posterior.tiling
    residual = SE(X, X) - low_rank(Z, X, X) + np.diag(noise * np.ones(len(X)))
    regression, innovation = np.eye(len(X)), np.zeros((len(X), len(X)))
    for tile in tiling.tiles:
        rows, space = tile.read(), tiling.space
        for group in block_groups(rows, space.of_rows(rows), gp.n_neighbors_, space.dimension, 0):
            for start, own, stop in group.bounds:
                c, b = group.rows.number[start:own], group.rows.number[own:stop]
                weights = np.linalg.solve(residual[np.ix_(c, c)], residual[np.ix_(c, b)]).T
                regression[np.ix_(b, c)] = -weights
                innovation[np.ix_(b, b)] = residual[np.ix_(b, b)] - weights @ residual[np.ix_(c, b)]
    root = np.linalg.inv(regression)
    return low_rank(Z, X, X), root @ innovation @ root.T, residual


@pytest.mark.parametrize("known", [None, KNOWN], ids=["learned", "known"])
@pytest.mark.parametrize("tiles", ["one", "several"])
def test_objective_and_prediction(known, tiles, request):
    if tiles == "several":
        request.getfixturevalue("small_tiles")
    gp = at_start(20, Z).fit(X, Y, y_variance=known)
    assert (len(gp._model.posterior.tiling.tiles) > 1) == (tiles == "several")
    q, approximate, residual = implied_covariance(gp, NOISE + (0 if known is None else known))
    marginal = q + (approximate + approximate.T) / 2
    assert_allclose(gp.objective_, multivariate_normal(cov=marginal).logpdf(Y), rtol=1e-10)
    assert_allclose(gp.objective(X, Y, y_variance=known), gp.objective_, rtol=1e-13)

    mean, std = gp.predict(TEST, return_std=True, include_noise=False)
    for i, row in enumerate(TEST[:, None]):
        near = np.argsort(np.sum(((X - row) / LENGTHS) ** 2, axis=1))[:20]
        r = (SE(X[near], row) - low_rank(Z, X[near], row))[:, 0]
        w = np.linalg.solve(residual[np.ix_(near, near)], r)
        # The global part at the row, less its kriged value, is a linear function of that part.
        both, a = np.vstack([row, X[near]]), np.append(1, -w)
        with_y = a @ low_rank(Z, both, X)
        gain = np.linalg.solve(marginal, with_y)
        local = (SE(row, row) - low_rank(Z, row, row)).item() - r @ w
        assert_allclose(mean[i], gain @ Y + w @ Y[near], atol=1e-8)
        assert_allclose(std[i] ** 2, local + a @ low_rank(Z, both, both) @ a - gain @ with_y, 1e-6)


@pytest.mark.parametrize("inducing", [0, Z], ids=["M=0", "M=7"])
def test_all_neighbours_give_the_exact_gp(inducing):
    gp, exact = at_start(400, inducing).fit(X, Y), exact_at_start().fit(X, Y)
    objective, mean, covariance = dense.exact(SE, X, Y, NOISE, TEST)
    assert_allclose(gp.objective_, objective, rtol=1e-10)
    found = gp.predict(TEST, return_cov=True, include_noise=False)
    assert_allclose(found[0], mean, atol=1e-9)
    assert_allclose(found[1], covariance, atol=1e-9)
    for call, arguments in (("loo", (X[:40], Y[:40])), ("predict_gradient", (TEST, True))):
        assert_allclose(getattr(gp, call)(*arguments), getattr(exact, call)(*arguments), atol=1e-8)
    gradients = gp.objective(X, Y, gradient=True)[1]
    for name, gradient in exact.objective(X, Y, gradient=True)[1].items():
        assert_allclose(gradients[name], gradient, rtol=1e-6)


def test_no_neighbours_give_fitc():
    gp = at_start(0, Z).fit(X, Y)
    objective, mean, covariance = dense.sparse("fitc", SE, Z, X, Y, NOISE, TEST, jitter=1e-8)
    assert_allclose(gp.objective_, objective, rtol=1e-10)
    found = gp.predict(TEST, return_std=True, include_noise=False)
    assert_allclose(found, [mean, np.sqrt(covariance.diagonal())], atol=1e-9)


@pytest.mark.parametrize("trend", ["constant", "linear"])
def test_the_trend_is_that_of_universal_kriging(trend):
    def basis(x):
        return np.column_stack([np.ones(len(x)), x])[:, : 3 if trend == "linear" else 1]

    y, far = Y + 50 + 3 * X[:, 0], 2 * TEST
    precision = np.linalg.inv(SE(X, X) + NOISE * np.eye(400))
    beta_covariance = np.linalg.inv(basis(X).T @ precision @ basis(X))
    beta = beta_covariance @ basis(X).T @ precision @ y
    objective, mean, covariance = dense.exact(SE, X, y - basis(X) @ beta, NOISE, far)
    h = basis(far) - SE(far, X) @ precision @ basis(X)
    gp = at_start(400, Z, trend=trend).fit(X, y)
    found = gp.predict(far, return_cov=True, include_noise=False)
    assert_allclose(gp.objective_, objective, rtol=1e-9)
    assert_allclose(found[0], mean + basis(far) @ beta, rtol=1e-8)
    assert_allclose(found[1], covariance + h @ beta_covariance @ h.T, atol=1e-7)


@pytest.mark.parametrize("kernel", [*KERNELS, K.Warped(K.Anisotropic(K.Matern32()))], ids=repr)
def test_gradients_equal_finite_differences(kernel):
    x, y = dense.wavy(200, 3)
    weights, rng = np.linspace(0.5, 2, 200), np.random.default_rng(0)
    gp = at_start(16, points(5, 3), kernel=kernel, trend="linear", jitter=1e-3)
    gp.fit(x, y, sample_weight=weights)
    model, passes = gp._model, gp._targets(x, y, None, None, sample_weight=weights)
    effort, parameters = Effort(previous=model.posterior), model.posterior.parameters

    def objective(name, step):
        moved = parameters.with_values({name: parameters.values()[name] + step})
        return model.settings.approximation.condition(passes, moved, effort).objective

    for name, gradient in gp.objective(x, y, gradient=True, sample_weight=weights)[1].items():
        step = 1e-6 * rng.normal(size=np.shape(gradient))
        expected = (objective(name, step) - objective(name, -step)) / 2
        assert_allclose(np.sum(gradient * step), expected, 1e-4, 1e-10, err_msg=name)


@pytest.mark.parametrize("shape", [K.Matern12, K.Matern52])
@pytest.mark.parametrize(("noise", "close"), [(NOISE, 1e-4), (1e-5, 0)])
def test_float32_is_close_and_is_used_only_under_enough_noise(shape, noise, close):
    exact = at_start(48, Z, kernel=shape(LENGTHS, 1.0), noise_variance=noise).fit(X, Y)
    posterior, found = exact._model.posterior, []
    for dtype in (np.float64, np.float32):
        prior = replace(posterior.prior, dtype=dtype)
        value, gradients = differentiate(
            prior, partial(sum_over_blocks, posterior.tiling, 48, None)
        )
        moments = condition(prior, posterior.tiling, 48).moments(TEST)
        found.append([value, gradients["kernel__lengthscale"], *moments])
    assert (found[0][0] == found[1][0]) == (not close)
    for double, single in zip(*found, strict=True):
        assert_allclose(single, double, rtol=0, atol=10 * close * np.abs(double).max())


def test_rows_that_share_neighbours_get_what_each_gets_alone():
    gp, crowd = at_start(48, Z).fit(X, Y), TEST / 20
    alone = [gp.predict(row[None], return_std=True) for row in crowd]
    assert_allclose(gp.predict(crowd, return_std=True), np.hstack(alone), atol=1e-10)


def test_a_weight_of_two_is_the_row_twice():
    weights = np.random.default_rng(0).integers(1, 4, 100)
    x, y = X[:100].repeat(weights, axis=0), Y[:100].repeat(weights)
    gp = at_start(400).fit(X[:100], Y[:100], sample_weight=weights)
    objective, mean, _ = dense.exact(SE, x, y, NOISE, TEST)
    assert_allclose(gp.objective_, objective, rtol=1e-10)
    assert_allclose(gp.predict(TEST), mean, atol=1e-9)


def test_slopes_and_covariance_agree_with_predictions():
    gp = at_start(24, Z, trend="linear").fit(X, Y)
    (slopes, std), step = gp.predict_gradient(TEST, return_std=True), np.array([1e-5, 0])
    assert_allclose(slopes[:, 0], (gp.predict(TEST + step) - gp.predict(TEST - step)) / 2e-5, 1e-5)
    for i in range(5):
        pair = np.array([TEST[i] + 10 * step, TEST[i] - 10 * step])
        covariance = gp.predict(pair, return_cov=True, include_noise=False)[1]
        assert_allclose(std[i, 0], np.sqrt([1, -1] @ covariance @ [1, -1]) / 2e-4, rtol=1e-3)
    covariance = gp.predict(TEST, return_cov=True)[1]
    assert_allclose(np.sqrt(covariance.diagonal()), gp.predict(TEST, return_std=True)[1])
    assert np.linalg.eigvalsh(covariance).min() > 0.99 * NOISE


@pytest.mark.parametrize("inducing", [0, Z], ids=["M=0", "M=7"])
def test_draws_have_the_posteriors_moments_and_are_one_function(inducing):
    gp, test = at_start(24, inducing, trend="constant").fit(X[:150], Y[:150]), 1.2 * TEST
    draws = gp.sample(test, 4000)
    mean, covariance = gp.predict(test, return_cov=True, include_noise=False)
    std = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=1) - mean) / std).max() < 0.07
    assert np.abs((np.cov(draws) - covariance) / np.outer(std, std)).max() < 0.12
    assert_allclose(gp.sample(test[5:9], 3), draws[5:9, :3], atol=1e-8)
