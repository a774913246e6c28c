"""Models of few rows and little noise: their variances, updates and leave-one-out results."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from tests import dense
from tests.helpers import points
from tests.surfaces import branin_runs

pytestmark = pytest.mark.filterwarnings("ignore:some rows have")


def long_double_moments(gp, x, y, test):
    """The latent mean and std, by elimination in extended precision."""
    both = np.vstack([x, test]).astype(np.longdouble) / gp.kernel_.lengthscale
    k = gp.kernel_.variance * np.exp(-np.square(both[:, None] - both).sum(axis=2) / 2)
    k[range(len(x)), range(len(x))] += gp.noise_variance_
    rest = np.append(y, np.zeros(len(test))).astype(np.longdouble)
    for i in range(len(x)):
        share = k[i + 1 :, i] / k[i, i]
        rest[i + 1 :] -= share * rest[i]
        k[i + 1 :] -= np.outer(share, k[i])
    return -rest[len(x) :].astype(float), np.sqrt(k.diagonal()[len(x) :]).astype(float)


def test_error_bars_without_noise_are_those_of_long_double():
    (x, y), test = branin_runs(50, 0), branin_runs(100, 1)[0]
    gp = dsgp.ExactGP().fit(x, y)
    std = gp.predict(test, return_std=True, include_noise=False)[1]
    ratio = std / long_double_moments(gp, x, y, test)[1]
    assert np.all((ratio > 0.5) & (ratio < 2))
    assert_allclose(np.median(ratio), 1, atol=0.1)
    assert gp.predict(test[:1], return_std=True, include_noise=False)[1] > 0


def test_loo_without_noise_is_that_of_long_double():
    x, y = branin_runs(40, 0)
    kernel = K.SquaredExponential([4.5, 30], 1e6)
    gp = dsgp.ExactGP(kernel, noise_variance=1e-7, trend="zero", max_iter=0).fit(x, y)
    mean, std = gp.loo(x[:8], y[:8], include_noise=False)
    for i in range(8):
        true_mean, true_std = long_double_moments(gp, np.delete(x, i, 0), np.delete(y, i), x[[i]])
        assert_allclose([mean[i], std[i]], [*true_mean, *true_std], atol=0.02 * true_std[0])


@pytest.mark.parametrize("method", ["tight", "vfe", "fitc"])
def test_a_point_at_every_row_is_the_exact_gp_at_any_noise(method, tmp_path):
    x = np.array([[1.0], [3], [5], [6], [7], [8]])
    y, options = x[:, 0] * np.sin(x[:, 0]), {"noise_variance": 1e-10, "fixed": "noise"}
    exact = dsgp.ExactGP(**options).fit(x, y)
    dsgp.SparseGP(method=method, **options).fit(x, y).save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp")
    assert_allclose([gp.objective_, gp.objective(x, y)], exact.objective_, atol=1e-5)
    assert_allclose(gp.predict(x + 0.4, True), exact.predict(x + 0.4, True), atol=1e-3)
    assert gp.residual_variance(x).max() < 1e-8 < gp.residual_variance(x + 0.4).min()


@pytest.mark.parametrize(
    ("gp", "n"), [(dsgp.ExactGP(), 40), (dsgp.SparseGP(), 40), (dsgp.SparseGP(8), 3000)]
)
def test_loo_refuses_rows_that_were_not_fitted(gp, n, tmp_path):
    x, y = dense.wavy(n + 60)
    gp.set_params(max_iter=5, trend="linear").fit(x[:n], y[:n]).save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp")
    for other in (x[n:], y[n:]), (x[:n], y[:n] + 0.1):
        with pytest.raises(ValueError, match=r"trained on, and row \d+ is not"):
            gp.loo(*other)
    assert_allclose(gp.loo(x[30::-3], y[30::-3])[0], gp.loo(x[:n], y[:n])[0][30::-3])
    assert np.isfinite(gp.update(x[n:], y[n:]).loo(x, y)).all()


@pytest.mark.parametrize("kind", [dsgp.ExactGP, dsgp.SparseGP])
def test_update_says_when_the_parameters_were_wrong(kind):
    gp = kind().fit(*branin_runs(10, 0))
    with pytest.warns(UserWarning, match="contradict the fitted parameters"):
        gp.update(*branin_runs(30, 50))
    assert gp.evaluate(*branin_runs(200, 9))["coverage95"] < 0.5
    assert "contradict" in gp.summary()


@pytest.mark.parametrize(("shift", "noise", "count"), [(0, 0, 500), (1, 0, 1), (0, 0.2, 500)])
def test_update_says_when_the_new_rows_differ_and_only_then(shift, noise, count):
    x, y = dense.wavy(1000)
    gp = dsgp.SparseGP(24, max_iter=30).fit(x[count:], y[count:])
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        gp.update(x[:count], y[:count] + np.random.default_rng(1).normal(shift, noise, count))
    assert any("contradict" in str(each.message) for each in said) == bool(shift or noise)


@pytest.mark.filterwarnings("ignore:the new rows contradict")
def test_adding_the_most_uncertain_point_never_picks_one_twice():
    gp, (x, y), picked = dsgp.SparseGP().fit(*branin_runs(10, 2)), branin_runs(300, 9), set()
    for _ in range(30):
        picked.add(best := gp.predict(x, return_std=True)[1].argmax())
        gp.update(x[[best]], y[[best]])
    assert (len(picked), len(gp.inducing_)) == (30, 40)


@pytest.mark.filterwarnings("ignore:the new rows contradict")
@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize(("new", "size"), [(15, 25), (200, 40)])
def test_a_capped_m_grows_and_keeps_what_the_old_rows_said(repeats, new, size):
    x = np.vstack([np.repeat(points(10), repeats, axis=0), points(new, seed=2)])
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, len(x))
    start = {"kernel": K.SquaredExponential(1.5, 1), "noise_variance": 0.01, "trend": "zero"}
    gp = dsgp.SparseGP(40, max_iter=0, **start).fit(x[:-new], y[:-new]).update(x[-new:], y[-new:])
    exact = dsgp.ExactGP(max_iter=0, **start).fit(x, y)
    assert len(gp.inducing_) == size
    assert_allclose(gp.predict(x, True), exact.predict(x, True), atol=2e-3)
    assert_allclose(gp.objective_, exact.objective_, atol=0.1)
