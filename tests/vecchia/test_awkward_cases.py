"""Odd data and odd arguments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import kernels as K
from tests import dense
from tests.vecchia.helpers import at_start

X, Y = dense.wavy(150)


def pure_noise(seed):
    rng = np.random.default_rng(seed)
    return [(rng.uniform(size=(n, 2)), rng.normal(size=n)) for n in (200, 500)]


@pytest.mark.parametrize("seed", [3, 6])
def test_pure_noise_gets_honest_error_bars_and_advice(seed):
    train, test = pure_noise(seed)
    gp = dsgp.VecchiaGP().fit(*train)
    assert gp.evaluate(*test)["coverage95"] > 0.9
    advice = " ".join(gp.summary().split("\n\n")[-1].split())
    assert "explains almost nothing" in advice and "inducing" not in advice


def test_error_bars_hold_on_a_wide_table_of_few_rows():
    rng = np.random.default_rng(230)
    X = rng.normal(size=(1700, 30))
    X[:, 10:] = X[:, 10:] > 1.2
    y = X[:, 0] + X[:, 1] ** 2 / 2 + X[:, 10:] @ rng.normal(size=20) * 0.2
    y += 0.4 * rng.standard_t(4, len(X))
    gp = dsgp.VecchiaGP().fit(X[:200], y[:200])
    assert 0.91 < gp.evaluate(X[200:], y[200:])["coverage95"] < 0.99


def test_a_target_of_two_values_has_no_transform_and_no_outliers():
    gp = dsgp.VecchiaGP(trend="linear").fit(X, 1.0 * (np.quantile(Y, 0.96) < Y))
    assert gp.target_transform_ is None and not len(gp.outliers_)


def test_a_target_that_is_mostly_zero_has_no_transform():
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (400, 2))
    y = np.maximum(np.sin(X[:, 0]) + X[:, 1] / 3 - 0.5, 0) ** 2
    assert dsgp.VecchiaGP().fit(X, y).target_transform_ is None


def test_a_learned_power_leaves_fixed_values_alone():
    options = {"target_transform": "power", "noise_variance": 0.01, "kernel": K.Matern32(1.0, 2.0)}
    noise, kernel, both = (
        dsgp.VecchiaGP(**options, fixed=fixed).fit(X, np.exp(2 * Y))
        for fixed in ("noise", "kernel", ("noise", "kernel"))
    )
    assert noise.noise_variance_ == both.noise_variance_ == 0.01
    assert kernel.kernel_.variance == both.kernel_.variance == 2.0
    assert max(gp.target_transform_.power for gp in (noise, kernel, both)) < 0.5


def test_with_no_neighbours_and_no_points_slopes_are_the_priors():
    gp = at_start(0, kernel=K.SquaredExponential(0.5, 4.0)).fit(X, Y)
    slope, std = gp.predict_gradient(X[:3], return_std=True)
    assert_array_equal(slope, 0)
    assert_allclose(std, 2 / 0.5)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.filterwarnings("ignore:the new rows contradict")
@pytest.mark.parametrize("max_iter", [0, 3])
def test_student_t_discounts_even_a_few_outliers_and_those_of_updates(max_iter, tmp_path):
    x, y = dense.wavy(2020)
    y[[5, 77, 2003, 2015]] += 2, 2.5, 3, 3.5
    gp = at_start(16, noise="student-t", max_iter=max_iter).fit(x[:2000], y[:2000])
    assert gp.outliers_.tolist() == [77, 5]
    gp.update(x[2000:2010], y[2000:2010]).save(tmp_path / "model.dsgp")
    gp = dsgp.load(tmp_path / "model.dsgp").update(x[2010:], y[2010:])
    assert gp.outliers_.tolist() == [2015, 2003, 77, 5]
    assert "on the fit: 4." in " ".join(gp.summary().split())


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.filterwarnings("ignore:left out")
def test_a_fit_of_rows_on_disk_is_resumed(tmp_path):
    x, y = dense.wavy(2000)
    y[::7] = np.nan
    gp = dsgp.VecchiaGP(4, n_neighbors=16, max_iter=1)
    expected, half = gp.fit(x, y).objective_, len(gp.history_) // 2

    def crash(record):
        if record["iteration"] == half:
            raise KeyError

    with pytest.raises(KeyError):
        gp.fit(x, y, checkpoint=tmp_path / "checkpoint", callback=crash)
    assert gp.fit(x, y, checkpoint=tmp_path / "checkpoint").objective_ == expected
    assert_allclose(gp.objective(x, y), expected, rtol=1e-12)
