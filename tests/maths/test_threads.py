"""Large square matrices are shared among threads, and no bit depends on how many there are."""

import multiprocessing
import threading

import dask
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import blas
from dsgp import kernels as K


def on_any_threads(compute):
    """What `compute` returns, once that is found to be the same on 1, 2 and 5 threads."""
    found = []
    for count in (1, 2, 5):
        with dask.config.set(num_workers=count), blas.one_thread:
            found.append(compute())
    for other in found[1:]:
        for first, second in zip(found[0], other, strict=True):
            assert_array_equal(first, second)
    return found[0]


def covariance(n):
    x = np.random.default_rng(n).normal(size=(n, 3))
    return K.Matern32(1.0, 1.0)(x) + 0.01 * np.eye(n)


@pytest.mark.parametrize("n", [1, 40, 769, 900])
def test_square_algebra_is_scipys(n):
    matrix, middle = covariance(n), np.random.default_rng(0).normal(size=(n, n))

    def compute():
        lower = blas.cholesky(np.tril(matrix) + np.triu(middle, 1))  # which must not be read
        inverse = blas.invert_triangle(lower)
        sandwiches = (blas.sandwich(lower, middle.copy(), transpose=t) for t in (False, True))
        return lower, inverse, blas.gram(inverse), *sandwiches

    lower = scipy.linalg.cholesky(matrix, lower=True)
    inverses = scipy.linalg.inv(lower), scipy.linalg.inv(matrix)
    expected = lower, *inverses, lower.T @ middle @ lower, lower @ middle @ lower.T
    for ours, theirs in zip(on_any_threads(compute), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("value", [-1.0, np.nan])
@pytest.mark.parametrize("place", [(3, 3), (799, 799), (700, 5)])
def test_a_large_matrix_that_is_not_positive_definite_is_refused(value, place):
    matrix = np.eye(800) / 2
    matrix[place] = value
    with pytest.raises(np.linalg.LinAlgError), np.errstate(all="ignore"):
        blas.cholesky(matrix)


def test_a_large_exact_gp_has_the_dense_objective_and_gradient():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(830, 2))
    y = np.sin(x @ [1, 2]) + rng.normal(0, 0.3, 830)

    def compute():
        kernel = K.SquaredExponential([0.7, 0.7], 1.5)
        gp = dsgp.ExactGP(kernel, noise_variance=0.1, trend="zero", max_iter=0).fit(x, y)
        objective, gradients = gp.objective(x, y, gradient=True)
        by_kernel = gradients["kernel__variance"], gradients["kernel__lengthscale"]
        return objective, *by_kernel, *gp.predict(x[:9] + 0.1, return_std=True)

    objective, by_variance, by_length, *_ = on_any_threads(compute)
    squares = (x[:, None] - x) ** 2
    k = 1.5 * np.exp(-squares.sum(axis=2) / (2 * 0.7**2))
    precision = scipy.linalg.inv(k + 0.1 * np.eye(830))
    log_det = np.linalg.slogdet(precision / (2 * np.pi))[1]
    by_log_k = k * (np.outer(precision @ y, precision @ y) - precision) / 2
    assert_allclose(objective, (log_det - y @ precision @ y) / 2, rtol=1e-9)
    assert_allclose(by_variance, by_log_k.sum() / 1.5, rtol=1e-6)
    assert_allclose(by_length, np.einsum("ij,ijk->k", by_log_k, squares) / 0.7**3, rtol=1e-6)


def meet(_=None):
    """Two items can finish only if they run at the same time."""
    barrier = threading.Barrier(2, timeout=20)
    with dask.config.set(num_workers=2):
        return sorted(blas.on_threads(lambda _: barrier.wait(), range(2)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_run_at_once_also_after_a_fork():
    assert meet() == [0, 1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet).get(60) == [0, 1]


def test_nested_calls_finish_in_order_and_pass_on_errors():
    with dask.config.set(num_workers=2):
        table = blas.on_threads(lambda i: blas.on_threads(lambda j: i * j, range(5)), range(7))
        assert_array_equal(table, np.outer(range(7), range(5)))
        with pytest.raises(ZeroDivisionError):
            blas.on_threads(lambda i: 1 / (i - 1), range(4))
