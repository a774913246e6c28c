"""Error bars that are fitted to errors of known distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from dsgp.approximations.vecchia.calibration import Calibration, LeftOut


def left_out(n, seed, variance, unit=1.0, nu=5):
    """`variance` gives the errors' true one from the model's, the mean and the roughness."""
    rng = np.random.default_rng(seed)
    total, mean = np.exp(rng.uniform(-4, 0, n)), rng.uniform(-3, 3, n)
    rough = rng.chisquare([4, 12, 40], (n, 3)) / [4, 12, 40]
    errors = rng.standard_t(nu, n) * np.sqrt(variance(total, mean, rough) * (nu - 2) / nu)
    features = np.column_stack([rng.normal(size=n), unit * mean])
    return LeftOut(unit * errors, unit**2 * total, np.zeros(n), rough, features)


def predictive(found, rows):
    variance = rows.total * found.scale(rows.total, rows.roughness, rows.features) + found.floor
    return found.predictive(0.0, variance, rows.total)


@pytest.mark.parametrize(
    "variance",
    [
        lambda total, mean, rough: total**2 * rough[:, 0],  # near repeats are surer than they seem
        lambda total, mean, rough: total * rough[:, 0] * np.exp(mean / 4),
    ],
)
def test_intervals_hold_in_each_quarter_by_the_variance_and_by_the_mean(variance):
    found = Calibration.fit(left_out(3000, 0, variance), "auto")
    new = left_out(20_000, 1, variance)
    inside = np.abs(new.errors) < predictive(found, new).quantile(0.95)
    for by in (new.total, new.features[:, -1]):
        assert_allclose(inside[np.argsort(by)].reshape(4, -1).mean(axis=1), 0.9, atol=0.02)


def test_the_tails_and_scale_are_the_likeliest_in_any_units():
    def loss(p):
        scale = np.sqrt(p[0] * rows.total * (1 - 2 * p[1]))
        return -stats.t.logpdf(rows.errors, 1 / p[1], scale=scale).sum()

    for unit in (1e-9, 1, 1e9):
        rows = left_out(1500, 0, lambda total, mean, rough: 2 * total, unit)
        best = optimize.minimize(loss, [2, 0.2], method="Nelder-Mead").x
        found = Calibration.fit(rows, "auto")
        assert not found.varying
        assert_allclose([found.base, found.tail_weight], best, rtol=0.03)


def test_error_bars_that_are_right_are_left_alone():
    rows = left_out(1500, 0, lambda total, mean, rough: total, nu=1e9)
    assert_allclose(predictive(Calibration.fit(rows, "auto"), rows).variance, rows.total)


def test_no_variance_is_raised_far_beyond_those_that_were_fitted():
    rows = left_out(1500, 0, lambda total, mean, rough: total * rough[:, 0] * np.exp(mean / 2))
    found = Calibration.fit(rows, "auto")
    wild = rows._replace(roughness=np.full_like(rows.roughness, 64))
    assert predictive(found, wild).variance.max() < 1.01 * predictive(found, rows).variance.max()
    assert predictive(found, wild).variance.mean() > 5 * predictive(found, rows).variance.mean()
