"""What a default fit finds by itself, on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from sklearn.utils.estimator_checks import parametrize_with_checks

import dsgp
from dsgp import kernels as K
from dsgp.cli import main
from tests import dense
from tests.vecchia.helpers import exponential_field


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_a_cloudy_field():
    side, rng = 110, np.random.default_rng(1)
    x, field = exponential_field(side, 25.0, seed=1)
    clouds = gaussian_filter(rng.normal(size=(side, side)), 4).ravel()
    clear = clouds < np.quantile(clouds, 0.7)
    gp = dsgp.VecchiaGP().fit(x[clear], (field + 0.1 * rng.normal(size=len(x)))[clear])
    assert_allclose(gp.noise_variance_**0.5, 0.1, rtol=0.2)
    mean, std = gp.predict(x, return_std=True, include_noise=False)
    for part in (clear, ~clear):
        assert 0.92 < np.mean(np.abs(field - mean)[part] < 1.96 * std[part]) < 0.98

    def semivariance(values):
        return np.mean(np.diff(values.reshape(side, side, -1), axis=0) ** 2) / 2

    assert_allclose(semivariance(gp.sample(x, 2)), semivariance(field), rtol=0.2)


def test_a_field_that_is_stretched_along_a_diagonal():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (1500, 2))
    truth = K.Anisotropic(K.Matern32(0.1, 1.0), [[0.0, 1.0], [0.1, -1.1]])(x)
    f = np.linalg.cholesky(truth + 1e-4 * np.eye(1500)) @ rng.normal(size=1500)
    gp, plain = (dsgp.VecchiaGP(kernel=k).fit(x[:1000], f[:1000]) for k in ("auto", K.Matern32()))
    assert "full metric" in gp.summary()
    assert rmse(gp.predict(x[1000:]), f[1000:]) < 0.6 * rmse(plain.predict(x[1000:]), f[1000:])


def test_a_few_runs_of_a_simulator_get_the_smoothest_kernel():
    x, test = np.random.default_rng(0).uniform(-2, 2, (2, 60, 2))
    gp = dsgp.VecchiaGP().fit(x, np.sin(x[:, 0]) * x[:, 1])
    assert "SquaredExponential" in repr(gp.kernel_)
    assert rmse(gp.predict(test), np.sin(test[:, 0]) * test[:, 1]) < 1e-3


@pytest.mark.parametrize("seed", [0, 2, 7])
def test_detail_as_fine_as_the_spacing_of_few_rows(seed):
    rng = np.random.default_rng(seed)
    x, test = rng.uniform(0, 100, (2, 100, 1))
    gp = dsgp.VecchiaGP().fit(x, (x * np.sin(x))[:, 0] + 2 * rng.normal(size=100))
    assert rmse(gp.predict(test), (test * np.sin(test))[:, 0]) < 10


def test_what_was_chosen_can_be_passed_back_in():
    x, y = dense.wavy(600)
    gp = dsgp.VecchiaGP().fit(x, np.exp(2 * y))
    assert gp.target_transform_.power < 0.2
    assert gp.predict_quantiles(x, [0.001]).min() > 0
    names = "kernel", "n_neighbors", "target_transform", "noise", "noise_variance", "inducing"
    again = dsgp.VecchiaGP(**{name: getattr(gp, f"{name}_") for name in names}, max_iter=0)
    assert_allclose(again.fit(x, np.exp(2 * y)).predict(x[:50]), gp.predict(x[:50]), rtol=1e-6)


@pytest.mark.parametrize("size", [4.0, 1e4])
def test_wild_targets_are_named_and_do_little_harm(size):
    (x, y), (test, truth) = dense.wavy(3000, 4), dense.wavy(1000, 4, seed=1)
    wild, spoilt = np.arange(0, 3000, 50), y.copy()
    spoilt[wild] = size * np.random.default_rng(0).choice([-1, 1, 2], 60)
    gp = dsgp.VecchiaGP().fit(x, spoilt)
    assert_array_equal(np.sort(gp.outliers_), wild)
    assert f"{gp.outliers_[0]}" in gp.summary()
    scores = gp.evaluate(test, truth)
    assert scores["rmse"] < 0.11
    assert 0.92 < scores["coverage95"] < 0.98


def test_error_bars_follow_noise_that_varies():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (6000, 2))
    y = np.sin(2 * x[:, 1]) + np.where(x[:, 0] > 0, 0.5, 0.05) * rng.normal(size=6000)
    gp = dsgp.VecchiaGP().fit(x[:4000], y[:4000])
    assert "varying" in gp.noise_
    low, high = gp.predict_quantiles(x[4000:], [0.05, 0.95]).T
    inside = (low < y[4000:]) & (y[4000:] < high)
    for half in (x[4000:, 0] > 0, x[4000:, 0] < 0):
        assert 0.86 < inside[half].mean() < 0.95


@pytest.mark.parametrize("n_rows", [300, 2500])
def test_copies_of_rows_do_not_collapse_the_noise(n_rows):
    x, y = dense.wavy(n_rows)
    gp = dsgp.VecchiaGP(kernel=K.Matern52()).fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert_allclose(gp.noise_variance_**0.5, 0.1, rtol=0.15)
    assert 0.91 < gp.evaluate(*dense.wavy(1000, seed=1))["coverage95"] < 0.98


def test_a_resumed_fit_ends_at_the_same_model(tmp_path):
    x, y = dense.wavy(300, 4)
    whole, seen = dsgp.VecchiaGP().fit(x, y), []
    for stop in (7, len(whole.history_) // 2):
        gp = dsgp.VecchiaGP().fit(
            x, y, checkpoint=tmp_path, callback=lambda r, s=stop: r["iteration"] == s
        )
        assert (gp.stop_reason_, len(gp.history_)) == ("callback", stop)
    resumed = dsgp.VecchiaGP().fit(x, y, checkpoint=tmp_path, callback=seen.append)
    assert seen[0]["iteration"] == stop + 1
    assert resumed.objective_ == whole.objective_


def test_a_large_table_is_polished_by_minibatches_and_resumes_among_them(tmp_path):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(3200, 4))
    f = np.sin(normal @ [1.5, -1.5, 1, 0.5])  # a slanted ridge, behind skewed inputs
    x, y = np.exp(normal[:2700]), f[:2700] + 0.1 * rng.normal(size=2700)
    whole = dsgp.VecchiaGP(max_iter=30).fit(x, y)
    assert rmse(whole.predict(np.exp(normal[2700:])), f[2700:]) < 0.1
    assert [record["stage"] for record in whole.history_[-30:]] == ["last"] * 30
    stop, gp = len(whole.history_) - 10, dsgp.VecchiaGP(max_iter=30)
    gp.fit(x, y, checkpoint=tmp_path, callback=lambda record: record["iteration"] == stop)
    assert gp.fit(x, y, checkpoint=tmp_path).objective_ == whole.objective_


@pytest.mark.parametrize("transform", ["auto", "power"])
def test_heavy_tails_under_a_transform_do_not_throw_the_mean(transform):
    rng = np.random.default_rng(2)
    sites, visited = rng.uniform(-2, 2, (450, 4)), rng.integers(0, 450, 1200)
    x = sites[visited] + 0.01 * rng.normal(size=(1200, 4))
    capped = np.minimum(np.exp(np.sin(2 * sites[:, 0]) + 1.2 * rng.normal(size=450)), 8)
    y = capped[visited] * np.exp(0.03 * rng.normal(size=1200))
    gp = dsgp.VecchiaGP(target_transform=transform).fit(x[:600], y[:600])
    assert rmse(gp.predict(x[600:]), y[600:]) < 0.65 * y.std()


@pytest.mark.parametrize(
    ("seed", "n", "width", "varying"), [(0, 500, 2, True), (3, 200, 12, False)]
)
def test_a_few_huge_targets_do_not_cost_a_lognormal_its_transform(seed, n, width, varying):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, width))
    noise = (0.25 * (2.2 + x[:, 0]) if varying else 0.6) * rng.normal(size=n)
    gp = dsgp.VecchiaGP().fit(x, np.exp(1.5 * np.sin(x[:, 0]) + x[:, 1] + noise))
    assert gp.target_transform_.power < 0.25


def test_no_time_still_gives_a_model_and_a_warm_start_goes_on():
    x, y = dense.wavy(500)
    gp = dsgp.VecchiaGP(max_time=0, warm_start=True).fit(x, y)
    assert (gp.stop_reason_, gp.n_rows_) == ("max_time", 500)
    before = gp.objective_
    assert gp.set_params(max_time=None).fit(x, y).objective_ > before


def test_a_raw_table_in_two_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), rng = dense.wavy(900), np.random.default_rng(0)
    site = rng.integers(0, 70, 900)
    table = pd.DataFrame({"id": [f"row{i}" for i in range(900)], "a": x[:, 0], "b": x[:, 1]})
    table = table.assign(site=[f"s{i}" for i in site], y=y + site % 2)
    table.loc[::20, "b"] = np.nan
    table[:700].to_csv("train.csv", index=False)
    table[700:].to_csv("test.csv", index=False)
    for line in (
        "fit train.csv --y y --method vecchia -o m.dsgp",
        "predict m.dsgp test.csv --keep id -o out.csv",
        "info m.dsgp",
    ):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == 0, result.output
    assert "all 700 training rows" in result.output
    found = pd.read_csv("out.csv").merge(table, on="id")
    assert len(found) == 200
    assert rmse(found["mean"], found.y) < 0.35


@parametrize_with_checks([dsgp.VecchiaGP(max_iter=3)])
def test_scikit_learn(estimator, check):
    check(estimator)
