"""The summary's advice, tested by following it."""

import re
import warnings

import numpy as np
import pytest
from scipy.special import ndtr

import dsgp
from dsgp.kernels import Matern52
from tests import dense
from tests.surfaces import rmse


def said(gp):
    return " ".join(gp.summary().split())


def black_scholes(x):
    spot, time, volatility, rate = (np.array([50, 0.1, 0.1, 0]) + x * [100, 1.9, 0.4, 0.02]).T
    d = (np.log(spot / 100) + (rate + volatility**2 / 2) * time) / (volatility * time**0.5)
    return spot * ndtr(d) - 100 * np.exp(-rate * time) * ndtr(d - volatility * time**0.5)


def slight(x):
    return np.sin(4 * x[:, 0]) + 0.02 * x[:, 1]


@pytest.mark.parametrize(
    ("f", "n_inputs", "noise", "kept"),
    [(black_scholes, 5, 0.01, 4), (slight, 3, 0.001, 2), (slight, 3, 0.2, 1)],
)
def test_leaving_out_inputs_as_advised_does_no_harm(f, n_inputs, noise, kept):
    rng = np.random.default_rng(0)
    x = rng.random((1200, n_inputs))
    y = f(x[:, :4]) + rng.normal(0, noise, len(x))
    gp = dsgp.ExactGP().fit(x[:200], y[:200])
    names = re.search(r"strongest first: (.*?)\. The other .* can be left out", said(gp))[1]
    columns = sorted(int(name[1:]) for name in names.split(", "))
    assert columns == list(range(kept))
    fewer = dsgp.ExactGP().fit(x[:200, columns], y[:200])
    before, after = gp.evaluate(x[200:], y[200:]), fewer.evaluate(x[200:, columns], y[200:])
    assert after["rmse"] < 1.03 * before["rmse"]


def test_inputs_that_the_fit_misses_are_not_called_useless():
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 30))
    gp = dsgp.SparseGP(16).fit(x, np.square(x).sum(axis=1))
    assert min(gp.relevance_.values()) < 0.03
    assert "left out" not in said(gp)
    assert "so keep them" in said(gp)


def test_more_inducing_points_help_until_they_are_no_longer_asked_for():
    x, y = dense.wavy(1600, noise=0.05)
    errors, size = [], 5
    while size:
        gp = dsgp.SparseGP(size, max_iter=40).fit(x[:800], y[:800])
        errors.append(gp.evaluate(x[800:], y[800:])["rmse"])
        size = int((re.findall(r"Try n_inducing=(\d+)", said(gp)) or [0])[0])
    assert len(errors) > 1
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.055
    assert "too coarse" not in said(gp)


@pytest.mark.parametrize(("n", "value"), [(150, 99.9), (150, -1e7), (60_000, 4e4)])
def test_a_far_target_is_named_and_dropping_it_mends_the_fit(n, value):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (n, 2))
    f = 6 * np.sin(x[:, 0] / 2) + 3 * np.cos(x[:, 1] / 2)
    y = f + rng.normal(size=n)
    y[41] = value
    advice = said(dsgp.SparseGP(16, max_iter=15).fit(x, y))
    assert re.findall(r"row (\d+) \(", advice) == ["41"]
    assert "left out" not in advice
    gp = dsgp.SparseGP(16, max_iter=15).fit(np.delete(x, 41, 0), np.delete(y, 41))
    assert rmse(gp.predict(x), f) < 0.6
    assert "Outliers" not in said(gp)
    if n < 1000:
        assert rmse(dsgp.SparseGP(16, noise="student-t", max_iter=30).fit(x, y).predict(x), f) < 0.6


@pytest.mark.parametrize(("side", "wavelength"), [(60, 12), (1000, 8)])
def test_detail_between_neighbours_is_reported_however_small_the_sample(side, wavelength, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.permutation(np.indices((side, side), float).reshape(2, -1).T)
    detail = np.prod(np.sin(2 * np.pi * x / wavelength), axis=1)
    f = 3 * np.sin(3 * x[:, 0] / side) + 3 * x[:, 1] / side + detail
    dsgp.SparseGP(8, max_iter=5).fit(x, f + rng.normal(0, 0.1, len(x))).save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp")
    assert re.search("too coarse.*too confident.*VecchiaGP", said(gp))
    with pytest.warns(UserWarning, match="too confident"):
        mean, std = gp.predict(x[:500], return_std=True, include_noise=False)
    assert np.mean(np.abs(mean - f[:500]) < 2 * std) < 0.7
    with pytest.warns(UserWarning, match="too confident"):
        gp.sample(x[:3])


def test_the_model_that_is_advised_for_detail_follows_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 60, (2500, 2))
    y = x[:, 0] / 10 + np.prod(np.sin(x / 2), axis=1) + rng.normal(0, 0.1, len(x))
    coarse = dsgp.SparseGP(8).fit(x[500:], y[500:])
    plain = {"kernel": Matern52(), "noise": "gaussian", "target_transform": None}
    fine = dsgp.VecchiaGP(8, n_neighbors=16, max_iter=15, **plain).fit(x[500:], y[500:])
    assert "VecchiaGP (" in said(coarse)
    assert "too coarse" not in said(fine)
    assert fine.evaluate(x[:500], y[:500])["rmse"] < coarse.evaluate(x[:500], y[:500])["rmse"] / 2


def test_repeated_rows_and_varying_noise_are_not_taken_for_detail():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1500, 1))
    y = np.sin(x[:, 0]) + 0.1 * np.exp(x[:, 0] / 2) * rng.normal(size=len(x))
    gp = dsgp.SparseGP(10).fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert not re.search("coarse|Outliers", said(gp))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        gp.sample(x[:3])
