"""Kernels of mapped inputs, against naive formulas and finite differences, and in a model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import dsgp
from dsgp import kernels as K
from dsgp.blas import Workspace
from tests.helpers import KERNELS

RNG = np.random.default_rng(0)
#: A skewed column, one of codes, and a plain one.
X = np.column_stack([RNG.lognormal(size=90), RNG.integers(0, 3, 90), RNG.normal(size=90)])
Y = np.log(X[:, 0]) * (X[:, 1] - 0.5) + np.sin(X[:, 2]) + 0.05 * RNG.normal(size=90)
A, B = X[:6] + 0.013, X[6:15] - 0.021

TRANSFORMED = [
    K.Warped(K.Matern32()),
    K.Warped(K.Linear() + K.Periodic(3.0, columns=2), exclude=2),
    K.Anisotropic(K.RationalQuadratic(columns=[2, 0])),
    K.Warped(K.Anisotropic(K.Matern32())),
    K.Warped(K.Anisotropic(K.Matern52(ard=False)), columns=[2, 0]),
    K.Sphere(K.Matern32() + K.Linear(), lon=0, lat=2),
    K.Sphere(K.Warped(K.Anisotropic(K.Matern52())), lon=2, lat=1),
    K.Seasonal(K.Matern32() + K.Matern52(columns=[0, 2]), [1.5, 4], time=2),
    K.Categorical(),
    K.Warped(K.Categorical(columns=1) * K.Matern32(columns=[0, 2])),
]


def moved(kernel):
    """Resolved, and with every parameter away from its start."""
    hint, rng = K.Hint.of(X, Y), np.random.default_rng(1)
    kernel = kernel.resolve(hint)
    values = kernel.values()
    for name, step in kernel.steps(hint).items():
        move = 0.3 * step.size * rng.normal(size=np.shape(values[name]))
        values[name] = values[name] * np.exp(move) if step.logarithmic else values[name] + move
    return kernel.with_values(values)


def matrix(kernel, a, b):
    return kernel.cross(a, b, Workspace())[0]


def warp(column, at=None):
    """The start of a column's warp."""
    kernel = K.Warped(K.Linear()).resolve(K.Hint.of(column[:, None]))
    return kernel.split((column if at is None else np.array(at))[:, None])[1][:, 0]


@pytest.mark.parametrize("kernel", TRANSFORMED, ids=repr)
def test_conformance_at_the_start_and_away_from_it(kernel):
    K.check_kernel(kernel)
    K.check_kernel(moved(kernel))


@pytest.mark.parametrize("kernel", TRANSFORMED, ids=repr)
def test_derivatives_equal_finite_differences(kernel):
    kernel, direction, h = moved(kernel), np.array([0.3, -1.0, 0.6]), 1e-5
    found = kernel.cross_derivative(A, B, direction, Workspace())
    up, down = B + h * direction, B - h * direction
    slope = (matrix(kernel, A, up) - matrix(kernel, A, down)) / (2 * h)
    assert_allclose(found.slope, slope, rtol=1e-4, atol=1e-6)
    second = matrix(kernel, up, up) - 2 * matrix(kernel, up, down) + matrix(kernel, down, down)
    assert_allclose(found.curvature, second.diagonal() / (4 * h * h), rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("kernel", TRANSFORMED, ids=repr)
def test_random_features_average_to_the_kernel(kernel):
    kernel = moved(kernel)
    features = kernel.cross_features(A, 8000, np.random.default_rng(0))(B)
    expected = matrix(kernel, B, B)
    assert_allclose(features.T @ features, expected, atol=0.1 * expected.max())


@pytest.mark.parametrize("kernel", TRANSFORMED + KERNELS, ids=repr)
def test_split_gives_the_same_matrix_and_gradients(kernel):
    kernel, weights = moved(kernel), np.random.default_rng(2).normal(size=(len(A), len(B)))
    expected, backward = kernel.cross(A, B, Workspace())
    inner, u, pullback = kernel.split(np.vstack([A, B]))
    assert not isinstance(inner, K.Transformed)
    value, inner_backward = inner.cross(u[: len(A)], u[len(A) :], Workspace())
    assert_allclose(value, expected, atol=1e-10)
    found = inner_backward(weights.copy())
    gradients = pullback(found.parameters, np.vstack([found.a, found.b]))
    assert gradients.keys() == kernel.values().keys() == kernel.log_prior()[1].keys()
    for name, gradient in backward(weights).parameters.items():
        assert_allclose(gradients[name], gradient, rtol=1e-7, atol=1e-9)
    assert_allclose(kernel.split(B)[1], u[len(A) :], atol=1e-10)
    assert_allclose(kernel.embed(np.vstack([A, B]))[len(A) :], kernel.embed(B), atol=1e-10)


@pytest.mark.parametrize(
    "kernel",
    [
        K.Matern32(columns=[2, 0]),
        K.Periodic(1.7),
        K.Projected(K.Matern12(), 2),
        K.Warped(K.Anisotropic(K.Matern32())),
        K.Sphere(K.Matern52(), lon=0, lat=2),
        K.Periodic(1.7, columns=0) * K.SquaredExponential(columns=2) + K.Constant(),
        K.Categorical(columns=1),
    ],
    ids=repr,
)
def test_distance_in_the_embedding_orders_rows_as_the_correlation_does(kernel):
    kernel = moved(kernel)
    std = np.sqrt(kernel.variances(X)[0])
    correlation = (matrix(kernel, X, X) / np.outer(std, std)).ravel()
    order = cdist(kernel.embed(X), kernel.embed(X)).ravel().argsort()
    assert np.diff(correlation[order]).max() < 1e-9


def test_a_faint_term_does_not_decide_the_neighbours():
    kernel = K.Matern32(0.1, 1e-8, columns=0) + K.Matern32(1, 1, columns=2)
    u = kernel.resolve(K.Hint.of(X)).embed(X)
    assert_allclose(cdist(u, u), cdist(X[:, 2:], X[:, 2:]), atol=0.02)


@pytest.mark.parametrize("kernel", [TRANSFORMED[i] for i in (1, 3, 6, -1)], ids=repr)
def test_a_model_fits_draws_differentiates_and_is_saved(kernel, tmp_path):
    gp = dsgp.SparseGP(15, kernel=kernel, max_iter=8).fit(X, Y)
    assert gp.objective_ > dsgp.SparseGP(15, kernel=kernel, max_iter=0).fit(X, Y).objective_
    mean, std = gp.predict(B, return_std=True)
    assert_allclose(np.ravel(gp.predict(B[:1], return_std=True)), [mean[0], std[0]], rtol=1e-6)
    draws = gp.sample(B, 1000, random_state=0)
    assert_allclose(draws.mean(axis=1), mean, atol=0.2 * std.max())
    slopes = [(gp.predict(B + h) - gp.predict(B - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert_allclose(gp.predict_gradient(B, return_std=True)[0].T, slopes, rtol=1e-3, atol=1e-4)
    gp.save(tmp_path / "model.dsgp")
    for copy in (dsgp.load(tmp_path / "model.dsgp"), pickle.loads(pickle.dumps(gp))):
        assert (copy.predict(B) == gp.predict(B)).all()
        assert copy.kernel_.log_prior()[0] == gp.kernel_.log_prior()[0]
    again = dsgp.SparseGP(15, kernel=gp.kernel_, max_iter=0).fit(X, Y).kernel_
    assert_allclose(again(B), gp.kernel_(B), atol=1e-10)


def test_priors_are_normal():
    start = K.Warped(K.Anisotropic(K.Matern32())).resolve(K.Hint.of(X, Y))
    kernel = moved(start)
    of_slopes = stats.norm.logpdf(np.log(kernel.slopes / start.slopes)) - stats.norm.logpdf(0)
    entry = stats.norm(0, 0.1**0.5)
    of_mixing = entry.logpdf(kernel.kernel.mixing) - entry.logpdf(0)
    assert_allclose(kernel.log_prior()[0], of_slopes.sum() + of_mixing.sum())
    assert moved(K.Matern32()).log_prior() == (0, {"lengthscale": 0, "variance": 0})


def test_a_warp_interpolates_its_knots_and_continues_beyond_them():
    kernel = K.Warped(K.Matern32(1, 1), [[0, 1, 3, 3]], [[2, 0.5, 9]])
    u = np.interp(X[:, 2:] * 3, [-20, 1, 21], [-40, 2, 12])
    assert_allclose(kernel(X[:, 2:] * 3), K.Matern32(1, 1)(u), atol=1e-12)


def test_a_warp_starts_halfway_to_the_ranks():
    column = np.random.default_rng(0).lognormal(size=2000)
    halfway = stats.zscore(column) + stats.zscore(stats.rankdata(column))
    assert_allclose(stats.zscore(warp(column)), stats.zscore(halfway), atol=0.15)


@pytest.mark.parametrize("far", [[1e12], [-1e9, 1e6], [-9999.0] * 100], ids=len)
def test_far_values_neither_squash_the_others_nor_set_the_scale(far):
    bulk = np.random.default_rng(0).uniform(size=1000)
    u = warp(np.append(bulk, far))
    assert_allclose(u[:1000] - u[:1000].mean(), bulk - bulk.mean(), atol=0.08)
    assert u.std() < 3 * bulk.std()


def test_inducing_points_move_in_local_lengthscales():
    x = X.copy()
    x[3, 0] = 1e9
    gp = dsgp.SparseGP(20, kernel=K.Warped(K.Matern52()), max_iter=40).fit(x, Y)
    assert gp.score(x[4:], Y[4:]) > 0.95
    kernel = moved(K.Sphere(K.Warped(K.SquaredExponential()), 1, 2) + K.Constant())
    rates = np.linalg.norm(kernel.embed(B + np.array([1e-6, 0, 0])) - kernel.embed(B), axis=1)
    assert_allclose(kernel.local_sensitivity(B)[:, 0], rates / 1e-6, rtol=1e-5)


def test_warps_of_ties_and_times():
    rng = np.random.default_rng(0)
    for plain in (np.full(50, 7.0), rng.integers(0, 2, 50) * 3.0):
        assert warp(plain, [-1.0, 0.4, 9.0]).tolist() == [-1.0, 0.4, 9.0]
    mostly_zero = rng.exponential(size=1000) * (rng.uniform(size=1000) < 0.1)
    assert (np.diff(warp(mostly_zero, np.linspace(-5, 50, 500))) > 0).all()
    assert K.Warped(K.Linear()).resolve(K.Hint.of(mostly_zero[:, None])).knots.size > 4
    times = 1.7e9 + 60.0 * np.arange(500)
    assert_allclose(warp(times, times + 86400), times + 86400, rtol=0, atol=1)


def test_excluded_columns_and_degrees_are_not_warped():
    for kernel in (K.Warped(K.Linear(), exclude=[0, 2]), K.Warped(K.Sphere(K.Matern32(), 0, 2))):
        assert (moved(kernel).mapped(B)[:, [0, 2]] == B[:, [0, 2]]).all()


def test_the_full_metric_is_a_mahalanobis_distance():
    kernel = moved(K.Anisotropic(K.SquaredExponential()))
    factor = (np.eye(3) + kernel.mixing) @ np.diag(1 / kernel.kernel.lengthscale)
    r = cdist(A, B, "mahalanobis", VI=factor.T @ factor)
    assert_allclose(kernel(A, B), kernel.kernel.variance * np.exp(-(r**2) / 2), atol=1e-12)
    assert_allclose(kernel.sensitivity(3), np.sqrt(np.diag(factor.T @ factor)))
    off = kernel.with_values({"kernel__lengthscale": np.array([1, 1e12, 1])})
    assert_allclose(off(A, B + np.array([0, 50, 0])), off(A, B), atol=1e-9)


def test_the_sphere_measures_chords_in_kilometres():
    rng = np.random.default_rng(0)
    x = rng.uniform([-90, 0, -180], [90, 1, 360], (20, 3))
    chord = 2 * 6371 * np.sin(haversine_distances(np.radians(x[:, [0, 2]])) / 2)
    r = np.hypot(chord / 4000, cdist(x[:, 1:2], x[:, 1:2]) / 0.7)
    assert_allclose(K.Sphere(K.Matern12([4000, 0.7], 1), lon=2, lat=0)(x), np.exp(-r), atol=1e-12)
    same = K.Sphere(K.Matern12(1, 1), 0, 1)([[180, 10], [3, 90]], [[-180, 10], [-120, 90]])
    assert same.diagonal().tolist() == [1, 1]


def test_a_map_has_no_step_at_the_dateline():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform([0, -60, -180], [1, 60, 180], (200, 3)))
    table.columns = ["depth", "lat", "lon"]
    y = np.sin(np.radians(table.lon)) + table.depth + 0.02 * rng.normal(size=200)
    kernel = K.Sphere(K.Matern52(columns="globe") + K.Matern52(columns="depth"))
    gp = dsgp.SparseGP(25, kernel=kernel, max_iter=15).fit(table, y)
    assert gp.kernel_.kernel.k1.lengthscale.shape == (1,)
    sides = gp.predict(pd.DataFrame({"depth": 0.5, "lat": 0, "lon": [179.999, -179.999]}))
    assert_allclose(sides, 0.5, atol=0.05)
    assert abs(sides[0] - sides[1]) < 1e-3


def test_levels_have_the_coregionalisation_matrix_and_an_unseen_one_is_typical():
    w, own = np.array([[1.0, 0], [-0.5, 1], [0.3, 2]]), np.array([0.1, 0.2, 0.3])
    b = w @ w.T + np.diag(own)
    expected = np.block([[b, b.mean(axis=1)[:, None]], [b.mean(axis=0), np.trace(b) / 3]])
    assert_allclose(K.Categorical(loadings=w, variance=own)(np.eye(4, 3)), expected)
    coded = K.Categorical(loadings=w, variance=own, codes=[7, 2, 3])
    assert_allclose(coded([[7], [2], [3], [5]]), expected, atol=1e-15)


def test_a_product_with_levels_cokriges():
    rng = np.random.default_rng(0)
    t = np.append(rng.uniform(0, 10, 120), rng.uniform(0, 5, 40))
    table = pd.DataFrame({"t": t, "what": ["a"] * 120 + ["b"] * 40})
    y = np.where(table.what == "a", 1, -2) * np.sin(2 * t) + 0.05 * rng.normal(size=160)
    kernel = K.Categorical(columns="what") * K.SquaredExponential(columns="t")
    gp = dsgp.SparseGP(30, kernel=kernel, trend="zero", max_iter=60).fit(table, y)
    unmeasured = pd.DataFrame({"t": np.linspace(6, 9.5, 20), "what": "b"})
    assert_allclose(gp.predict(unmeasured), -2 * np.sin(2 * unmeasured.t), atol=0.25)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (K.Warped("matern"), "takes a kernel"),
        (K.Warped(K.Linear(), slopes=[[1]]), "need the knots"),
        (K.Warped(K.Linear(), [[1, 0]] * 3), "must increase"),
        (K.Warped(K.Linear(), [[0, 1]] * 3, [[-1]] * 3), "slopes must be positive"),
        (K.Anisotropic(K.Linear()), "one stationary kernel"),
        (K.Anisotropic(K.Matern32(), np.eye(2)), r"shape \(3, 3\)"),
        (K.Sphere(K.Matern32(), 0, 0), "two different columns"),
        (K.Sphere(K.Matern32(), 2, 0), "swapped"),
        (K.Categorical(), "reads one column"),
        (K.Categorical(columns=2), "whole numbers"),
        (K.Categorical(0, columns=1), "rank must be"),
    ],
)
def test_bad_transforms_are_refused(kernel, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dsgp.SparseGP(5, kernel=kernel).fit(X * [100, 1, 1], Y)
