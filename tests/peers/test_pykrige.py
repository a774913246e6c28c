"""An unknown mean against PyKrige's ordinary and universal kriging, and against dense formulas."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp.kernels import Matern12, Matern52

PYKRIGE = json.loads(Path(__file__).with_name("pykrige.json").read_text())
X, Y, X_NEW = (np.array(PYKRIGE[name]) for name in ("x", "y", "x_new"))
FIXED = {"kernel": Matern12(1.5, 2.0), "noise_variance": 0.1, "max_iter": 0}
MODELS = {
    "exact": partial(dsgp.ExactGP, unknown_mean=True),
    "sparse": partial(dsgp.SparseGP, inducing=X, jitter=1e-12, unknown_mean=True),
    "vecchia": partial(dsgp.VecchiaGP, 5, n_neighbors=45, noise="gaussian", target_transform=None),
}


@pytest.mark.parametrize("trend", ["constant", "linear"])
@pytest.mark.parametrize("model", MODELS)
def test_kriging_and_its_coefficients(model, trend, tmp_path):
    MODELS[model](trend=trend, **FIXED).fit(X[:35], Y[:35]).save(tmp_path / "model.dsgp")
    updated = dsgp.load(tmp_path / "model.dsgp").update(X[35:], Y[35:])
    phi = np.column_stack([np.ones(len(X)), X])[:, : 1 if trend == "constant" else 3]
    sigma = 2 * np.exp(-np.linalg.norm(X[:, None] - X, axis=2) / 1.5) + 0.1 * np.eye(len(X))
    covariance = np.linalg.inv(phi.T @ np.linalg.solve(sigma, phi))
    beta = covariance @ phi.T @ np.linalg.solve(sigma, Y)
    for gp in (MODELS[model](trend=trend, **FIXED).fit(X, Y), updated):
        mean, std = gp.predict(X_NEW, return_std=True)
        assert_allclose(mean, PYKRIGE[trend]["mean"], rtol=1e-6)
        assert_allclose(std**2, PYKRIGE[trend]["variance"], rtol=1e-6)
        assert_allclose([gp.trend_intercept_, *gp.trend_coef_][: len(beta)], beta, rtol=1e-6)
        stds = [gp.trend_intercept_std_, *gp.trend_coef_std_][: len(beta)]
        assert_allclose(stds, np.sqrt(covariance.diagonal()), rtol=1e-6)


def test_coefficients_are_in_the_units_of_inputs_far_from_zero():
    x = X + np.array([1e4, 0])
    gp = dsgp.ExactGP(trend="linear", **FIXED).fit(x, Y)
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), Y)[0]
    assert_allclose([gp.trend_intercept_, *gp.trend_coef_], expected, rtol=1e-6)
    assert gp.trend_coef_std_ is None


@pytest.mark.parametrize("model", ["exact", "sparse"])
def test_the_other_calls_count_the_trend(model):
    gp = MODELS[model](trend="linear", **FIXED | {"kernel": Matern52(1.5, 2.0)}).fit(X, Y)
    mean, covariance = gp.predict(X_NEW, return_cov=True, include_noise=False)
    assert_allclose(np.sqrt(covariance.diagonal() + 0.1), gp.predict(X_NEW, return_std=True)[1])
    draws = gp.sample(X_NEW, 2000)
    assert_allclose(draws.mean(axis=1), mean, atol=0.2)
    assert_allclose(np.cov(draws), covariance, atol=0.1 * covariance.max())
    many = np.tile(X_NEW, (300, 1))
    assert_allclose(gp.predict_average(many)["std"], np.sqrt(covariance.mean()))

    ends, contrast = X_NEW[0] + np.array([[-5e-4, 0], [5e-4, 0]]), np.array([-1e3, 1e3])
    mean, covariance = gp.predict(ends, return_cov=True, include_noise=False)
    slope, std = gp.predict_gradient(X_NEW[:1], return_std=True)
    expected = contrast @ mean, np.sqrt(contrast @ covariance @ contrast)
    assert_allclose([slope[0, 0], std[0, 0]], expected, rtol=1e-4)
    without = MODELS[model](trend="linear", **FIXED | {"kernel": gp.kernel_}).fit(X[:-1], Y[:-1])
    assert_allclose(gp.loo(X, Y)[0][-1], without.predict(X[-1:]), atol=0.01)


@pytest.mark.parametrize("model", [dsgp.ExactGP, partial(dsgp.SparseGP, 20)])
def test_a_wild_target_does_not_move_the_mean_under_heavy_tails(model):
    wild = np.where(np.arange(len(Y)) == 3, 40, Y)
    options = {"unknown_mean": True, "noise": "student-t", **FIXED}
    clean, found = (model(**options).fit(X, y).trend_intercept_ for y in (Y, wild))
    assert found == pytest.approx(clean, abs=0.3)
