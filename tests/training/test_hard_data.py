"""Data on which GP fits go wrong, under default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel

import dsgp
from dsgp import kernels as K
from dsgp.approximations.collapsed import Collapsed
from tests import dense
from tests.helpers import points


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def as_exact(gp, x, y):
    return dsgp.ExactGP(gp.kernel_, noise_variance=gp.noise_variance_, max_iter=0).fit(x, y)


def test_the_exact_gp_and_a_dense_bound_reach_scikit_learns_optimum():
    x, y = dense.wavy(150, 1, noise=0.3)
    theirs = GaussianProcessRegressor(1.0 * RBF() + WhiteKernel(), alpha=0).fit(x, y - y.mean())
    best = theirs.log_marginal_likelihood_value_
    assert_allclose(dsgp.ExactGP().fit(x, y).objective_, best, atol=1e-4)
    assert best - 0.01 < dsgp.SparseGP(15, method="vfe").fit(x, y).objective_ <= best + 1e-6


def test_the_exact_gp_races_on_a_sample_and_ends_on_all_rows():
    x, y = dense.wavy(900)
    gp = dsgp.ExactGP().fit(x, y)
    assert {record["rows"] for record in gp.history_} == {512, 900}
    assert_allclose(gp.noise_variance_**0.5, 0.1, rtol=0.1)
    assert_array_equal(gp.inducing_, x)


@pytest.mark.parametrize("method", ["tight", "fitc"])
def test_few_distinct_sites_cap_m_and_give_the_exact_gp(method, rng):
    x = np.repeat(points(12), 100, axis=0)
    y = np.sin(x[:, 0]) + 0.1 * rng.normal(size=len(x))
    gp = dsgp.SparseGP(40, method=method).fit(x, y)
    exact, test = as_exact(gp, x, y), points(20, seed=3)
    assert len(gp.inducing_) == 12
    assert_allclose(gp.objective_, exact.objective_, atol=1e-3)
    assert_allclose(
        gp.predict(test, return_std=True), exact.predict(test, return_std=True), atol=2e-3
    )


def test_a_rare_site_counts_although_the_sample_misses_it(rng):
    x = rng.integers(0, 10, (300_000, 1)).astype(float)
    x[777] = 50
    gp = dsgp.SparseGP(20, max_iter=5).fit(x, np.sin(x[:, 0]) + 0.01 * rng.normal(size=len(x)))
    assert sorted(gp.inducing_[:, 0]) == [*range(10), 50]
    assert_allclose(gp.predict([[50]]), np.sin(50), atol=0.05)


@pytest.mark.filterwarnings("ignore:left out")
def test_dropping_rows_of_a_large_source_equals_filtering_them():
    x, y = dense.wavy(50_000)
    y[1000:2500] = np.nan
    dropped = dsgp.SparseGP(8, missing="drop", max_iter=5).fit(x, y)
    filtered = dsgp.SparseGP(8, max_iter=5).fit(x[~np.isnan(y)], y[~np.isnan(y)])
    assert_allclose(dropped.inducing_, filtered.inducing_, atol=1e-8)


def test_the_fitted_parameters_reproduce_the_fit():
    x, y = dense.wavy(120, noise=0.03)
    gp = dsgp.SparseGP(20).fit(x, y)
    start = {"kernel": gp.kernel_, "inducing": gp.inducing_, "noise_variance": gp.noise_variance_}
    again = dsgp.SparseGP(**start, max_iter=0).fit(x, y)
    assert (again.objective_, again.jitter_) == (gp.objective_, gp.jitter_)


@pytest.mark.parametrize("kind", [dsgp.SparseGP, dsgp.ExactGP])
def test_a_linear_kernel_on_one_site(kind):
    assert_allclose(kind(kernel=K.Linear()).fit(np.ones((3, 2)), [1, 2, 6]).predict([[1, 1]]), 3)


@pytest.mark.parametrize("n", [1, 2, 25])
def test_more_inducing_points_than_rows(n):
    x, y = dense.wavy(n)
    gp = dsgp.SparseGP().fit(x, y)
    assert len(gp.inducing_) == n
    assert_allclose(gp.predict(points(9)), as_exact(gp, x, y).predict(points(9)), atol=1e-3)


def test_epoch_times_fit_as_they_do_from_zero(rng):
    ms = 1000 * np.arange(400)[:, None]
    y = np.sin(ms[:, 0] / 2e4) + 0.1 * rng.normal(size=400)
    expected = dsgp.SparseGP(20).fit(ms, y).predict(ms)
    assert rmse(expected, np.sin(ms[:, 0] / 2e4)) < 0.03
    epoch = ms + 1_700_000_000_000
    for x in (epoch, epoch.astype(float)):
        assert_array_equal(dsgp.SparseGP(20).fit(x, y).predict(x), expected)
    x = epoch.astype("datetime64[ms]")
    assert_allclose(dsgp.SparseGP(20).fit(x, y).predict(x), expected, atol=1e-3)


def test_huge_pure_noise(rng):
    x, y = rng.normal(size=(40, 2)), 1e5 * rng.normal(size=40)
    gp = dsgp.SparseGP(10).fit(x, y)
    assert gp.objective_ >= dsgp.SparseGP(10, max_iter=0).fit(x, y).objective_
    assert_allclose(gp.predict(points(9), return_std=True)[1], y.std(), rtol=0.3)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_an_exact_plane(scale):
    x, test = points(3000), 0.9 * points(50, seed=2)
    gp = dsgp.SparseGP(20).fit(x, scale * (x @ [2, -1] + 3))
    mean, std = gp.predict(test, return_std=True)
    assert_allclose(mean / scale, test @ [2, -1] + 3, atol=2e-3)
    assert ((std > 0) & (std / scale < 0.01)).all()


def test_the_units_of_a_column_change_nothing():
    x, y = dense.wavy(400)
    units = np.array([2.0**-13, 2.0**20])
    plain, scaled = (dsgp.SparseGP(12).fit(x * u, y) for u in (1, units))
    assert_allclose(scaled.predict(x * units), plain.predict(x), atol=1e-9)
    odd = dsgp.SparseGP(12).fit(x * [1e-4, 1e6], y)
    assert_allclose(odd.predict(x * [1e-4, 1e6]), plain.predict(x), atol=2e-3)


def test_three_inputs_among_sixty_are_found(rng):
    x = rng.normal(size=(3000, 60))
    f = np.sin(2 * x[:, 7]) * x[:, 31] + 0.5 * np.cos(2 * x[:, 52])
    gp = dsgp.SparseGP(40).fit(x, f + 0.1 * rng.normal(size=3000))
    assert {name for name, share in gp.relevance_.items() if share > 0.03} == {"x7", "x31", "x52"}
    assert rmse(gp.predict(x), f) < 0.2
    assert "The other 57 have almost no effect" in " ".join(gp.summary().split())


def test_fast_variation_along_one_input_is_found(rng):
    x = rng.uniform(0, 1, (6000, 3))
    f = np.sin(2 * np.pi * 14 * x[:, 1]) + x[:, 0] / 2
    gp = dsgp.SparseGP(64).fit(x, f + 0.3 * rng.normal(size=len(x)))
    assert rmse(gp.predict(x), f) < 0.15


@pytest.mark.parametrize("value", [0.1, 0.0, -3e9])
def test_a_constant_target(value):
    gp = dsgp.SparseGP(10).fit(points(200), np.full(200, value))
    mean, std = gp.predict(points(9, seed=2), return_std=True)
    assert_allclose(mean, value, rtol=1e-12)
    assert np.isfinite(std).all()
    assert "target is constant" in gp.summary()


def test_a_constant_column_is_harmless():
    x, y = dense.wavy(300)
    wide = np.column_stack([x, np.full(300, 0.1)])
    gp = dsgp.SparseGP(12).fit(wide, y)
    assert_allclose(gp.predict(wide), dsgp.SparseGP(12).fit(x, y).predict(x), atol=2e-3)
    assert_allclose(gp.predict(wide + np.array([0, 0, 5])), gp.predict(wide), atol=1e-6)


@pytest.mark.parametrize("trend", ["constant", "linear"])
def test_every_output_is_in_the_datas_units(trend):
    x, y = dense.wavy(300)
    test, a, b = points(6), 250, 0.02
    one = dsgp.SparseGP(10, trend=trend, max_iter=4).fit(x, y)
    two = dsgp.SparseGP(10, trend=trend, max_iter=4).fit(b * x, a * y + 9000)

    def same(first, second):
        assert_allclose(second, first, rtol=1e-5, atol=1e-7 * np.abs(first).max())

    same(one.predict(test) * a, two.predict(b * test) - 9000)
    same(one.predict(test, return_std=True)[1] * a, two.predict(b * test, return_std=True)[1])
    same(one.predict(test, return_cov=True)[1] * a**2, two.predict(b * test, return_cov=True)[1])
    same(one.sample(test, 2) * a, two.sample(b * test, 2) - 9000)
    same(np.array(one.predict_gradient(test, True)) * a / b, two.predict_gradient(b * test, True))
    same(one.objective_ - 300 * np.log(a), two.objective_)
    same(one.noise_variance_ * a**2, two.noise_variance_)
    same(one.kernel_.variance * a**2, two.kernel_.variance)
    same(one.kernel_.lengthscale * b, two.kernel_.lengthscale)
    same(one.inducing_ * b, two.inducing_)
    first = one.objective(x, y, gradient=True)[1]
    second = two.objective(b * x, a * y + 9000, gradient=True)[1]
    same(first["inducing"] / b, second["inducing"])
    same(first["noise_variance"] / a**2, second["noise_variance"])


@pytest.mark.filterwarnings("ignore:The noise has collapsed")
@pytest.mark.parametrize("method", [*dense.METHODS, "svgp"])
def test_a_linear_trend_carries_on_far_away(method, rng):
    x = rng.uniform(-10, 10, (400, 1))
    y = 50 * x[:, 0] + np.cos(2 * x[:, 0]) + 0.1 * rng.normal(size=400)
    gp = dsgp.SparseGP(25, method=method, trend="linear", max_iter=30).fit(x, y)
    far = 10 + 30 * gp.kernel_.lengthscale
    assert_allclose(gp.predict([far]), 50 * far, rtol=1e-3)


def test_fitcs_collapsed_noise_is_named_and_the_default_has_none(rng):
    x = rng.uniform(0, 6, (120, 2))
    y = np.sin(2 * x[:, 0]) + np.cos(x[:, 1]) + 0.3 * rng.normal(size=120)
    with pytest.warns(UserWarning, match='noise has collapsed.*method="tight"'):
        gp = dsgp.SparseGP(30, method="fitc").fit(x, y)
    assert "The noise has collapsed" in gp.summary()
    default = dsgp.SparseGP(30).fit(x, y)
    assert "collapsed" not in default.summary()
    assert_allclose(default.noise_variance_**0.5, 0.3, rtol=0.15)


def test_intervals_hold_their_share_through_every_stage(store):
    x, y = dense.wavy(70_000, noise=0.5)
    gp = dsgp.SparseGP(24).fit(store(x[:60_000], y[:60_000], chunk=7000))
    assert_allclose(gp.evaluate(x[60_000:], y[60_000:])["coverage95"], 0.95, atol=0.01)
    assert [*dict.fromkeys(record["rows"] for record in gp.history_)] == [2048, 8192, 60_000]
    assert_allclose(gp.objective(x[:60_000], y[:60_000]), gp.objective_, rtol=1e-12)


def test_float32_steering_ends_at_a_float64_model(monkeypatch):
    (x, y), differentiate, used = dense.wavy(3000, 5), Collapsed.differentiate, []

    def noted(self, passes, parameters, effort):
        found = differentiate(self, passes, parameters, effort)
        used.append(effort.dtype)
        return found

    monkeypatch.setattr(Collapsed, "differentiate", noted)
    gp = dsgp.SparseGP(128, kernel=K.Matern32(), max_iter=15).fit(x, y)
    assert used.count(np.float32) > 10
    assert used[-1] == np.float64
    assert gp.objective(x, y) == gp.objective_
    assert gp.score(x, y) > 0.97


def test_the_summary_says_when_nothing_is_explained_or_m_is_too_small(rng):
    x = rng.uniform(-2, 2, (1500, 2))
    assert "explains almost nothing" in dsgp.SparseGP(8).fit(x, rng.normal(size=1500)).summary()
    y = np.sin(2 * x[:, 0]) * np.cos(2 * x[:, 1]) + 0.05 * rng.normal(size=1500)
    assert "More inducing points would help" in dsgp.SparseGP(12).fit(x, y).summary()
    assert "More inducing points" not in dsgp.SparseGP(70, max_iter=60).fit(x, y).summary()


def test_an_input_too_weak_for_the_race_to_see(rng):
    x = rng.uniform(-2, 2, (70_000, 3))
    weak = 0.05 * np.cos(1.5 * x[:, 1])
    f = np.sin(2 * x[:, 0]) + weak
    gp = dsgp.SparseGP(32).fit(x, f + 0.5 * rng.normal(size=len(x)))
    assert rmse(gp.predict(x), f) < weak.std() / 2
