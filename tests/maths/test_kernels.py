from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as reference
from sklearn.model_selection import GridSearchCV

import dsgp
from dsgp import kernels as K
from tests import dense
from tests.helpers import KERNELS, points

A, B = points(7, 3), points(9, 3, seed=2)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_conformance(kernel):
    K.check_kernel(kernel)
    assert np.linalg.eigvalsh(kernel(points(120, 3)))[0] > -1e-10


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (K.SquaredExponential([1, 2, 3], 2), 2 * reference.RBF([1, 2, 3])),
        (K.Matern12(0.7, 1), reference.Matern(0.7, nu=0.5)),
        (K.Matern32(0.7, 1), reference.Matern(0.7, nu=1.5)),
        (K.Matern52(0.7, 1), reference.Matern(0.7, nu=2.5)),
        (K.RationalQuadratic(0.7, 1, 0.4), reference.RationalQuadratic(0.7, 0.4)),
        (K.Linear(1, origin=0) + K.Constant(4), reference.DotProduct(2)),
        (K.Matern32(1, 1) * K.Linear(3, 0), reference.Matern(nu=1.5) * 3 * reference.DotProduct(0)),
    ],
)
def test_values_equal_scikit_learns(ours, theirs):
    assert_allclose(ours(A, B), theirs(A, B), atol=1e-12)


def test_periodic_is_a_product_over_the_inputs():
    theirs = reference.ExpSineSquared(2 * np.pi * 0.4 / 1.7, 1.7)
    expected = np.prod([theirs(A[:, [d]], B[:, [d]]) for d in range(3)], axis=0)
    assert_allclose(K.Periodic(1.7, 0.4, 1)(A, B), expected, atol=1e-12)


def test_columns_and_projection():
    assert_allclose(K.Matern32([1, 2], 1, columns=[2, 0])(A), K.Matern32([1, 2], 1)(A[:, [2, 0]]))
    p = points(2, 3)
    assert_allclose(K.Projected(K.Matern32(1, 1), 2, p)(A), K.Matern32(1, 1)(A @ p.T))


@dataclass(eq=False, repr=False)
class HeavyTailed(K.Stationary):
    error: float = 1.0

    def profile(self, distances, space):
        base = distances.squared(offset=1.0)
        value = np.divide(self.variance, base, out=space.array(base.shape))
        return K.Profile(value, value / base, -self.error)


def test_a_users_kernel_is_checked_fitted_and_saved(tmp_path):
    K.check_kernel(HeavyTailed())
    with pytest.raises(AssertionError, match="gradient by the first input"):
        K.check_kernel(HeavyTailed(error=1.01))
    x, y = dense.wavy(300)
    gp = dsgp.SparseGP(20, kernel=HeavyTailed(), max_iter=30).fit(x, y)
    assert gp.score(x, y) > 0.95
    gp.save(tmp_path / "own.dsgp")
    assert (dsgp.load(tmp_path / "own.dsgp").predict(x) == gp.predict(x)).all()


def test_fixed_and_tied_parameters():
    x, y = dense.wavy(300)
    kernel = K.Matern52(0.9, fixed="lengthscale") + K.SquaredExponential(ard=False)
    found = dsgp.SparseGP(12, kernel=kernel, max_iter=15).fit(x, y).kernel_
    assert found.k1.lengthscale.tolist() == [0.9, 0.9]
    assert isinstance(found.k2.lengthscale, float)
    assert kernel.k1.lengthscale == 0.9
    assert kernel.k2.lengthscale is None


def test_a_period_is_learned_and_carries_the_forecast():
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 30, 600))[:, None]

    def wave(t):
        return np.exp(np.sin(2 * np.pi * t[:, 0] / 2.5))

    gp = dsgp.SparseGP(16, kernel=K.Periodic(2.48)).fit(t, wave(t) + 0.05 * rng.normal(size=600))
    assert_allclose(gp.kernel_.period, 2.5, rtol=1e-3)
    assert_allclose(gp.predict(t + 30), wave(t + 30), atol=0.08)


def test_a_projection_finds_a_slanted_direction():
    rng = np.random.default_rng(0)
    x, direction = rng.normal(size=(800, 10)), rng.normal(size=10) / 3
    y = np.cos(1.5 * x @ direction) + 0.05 * rng.normal(size=800)
    found = dsgp.SparseGP(10, kernel=K.Projected(K.SquaredExponential(), 1)).fit(x, y).kernel_
    row = found.projection[0]
    assert abs(row @ direction) / np.linalg.norm(row) / np.linalg.norm(direction) > 0.999


def test_grid_search_over_a_kernels_parameter():
    x, y = dense.wavy(200, 1)
    gp = dsgp.SparseGP(15, max_iter=0)
    search = GridSearchCV(gp, {"kernel__lengthscale": [0.01, 0.7, 100]}, cv=2).fit(x, y)
    assert search.best_params_ == {"kernel__lengthscale": 0.7}


def test_lengths_on_a_time_column(tmp_path):
    t = np.datetime64("2024-01-01") + np.arange(100).astype("timedelta64[h]")[:, None]
    y = np.sin(np.arange(100) / 4)

    def fitted(kernel):
        return dsgp.SparseGP(10, kernel=kernel, max_iter=0).fit(t, y)

    for length in ("90min", "1.5h", timedelta(minutes=90), np.timedelta64(5400, "s")):
        assert fitted(K.Matern32(length)).kernel_.lengthscale == [5400]
    gp = fitted(K.Periodic("1d", timedelta(hours=3)))
    assert gp.kernel_.period == 86400
    assert fitted(gp.kernel_).objective_ == gp.objective_
    gp.save(tmp_path / "times.dsgp")
    assert dsgp.load(tmp_path / "times.dsgp").fit(t, y).objective_ == gp.objective_
    for kernel in (K.Matern32(24), K.Periodic(24), K.Matern32("24")):
        with pytest.raises(ValueError, match=r"unit|duration"):
            fitted(kernel)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (K.Matern32([1, 2, 3]), "3 values, but the kernel has 2 inputs"),
        (K.Matern32(-1), "lengthscale must be positive"),
        (K.Matern32(variance=np.nan), "variance must be positive"),
        (K.Matern32("2h"), "does not hold times"),
        (K.Matern32([1, 2], ard=False), "ties the lengthscales"),
        (K.Matern32(columns=[5]), "names column 5"),
        (K.Matern32(columns="a"), "no names"),
        (K.Matern32(fixed=["period"]), "cannot fix 'period'"),
        (K.Projected(K.Matern32(), 3), "rank must be from 1 to 2"),
    ],
)
def test_bad_kernels_are_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        dsgp.SparseGP(kernel=kernel).fit(*dense.wavy(20))
