"""Stacks of small matrices, against the same work done for one matrix at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from dsgp import kernels as K
from dsgp.approximations.vecchia.neighbours import _least
from dsgp.blas import Workspace
from dsgp.blas.batched import CholeskyStack, subtract_grams
from dsgp.sums import added
from tests.helpers import KERNELS


class Doubled(K.Matern32):
    """A user's kernel, which knows nothing of stacks."""

    def matrix(self, a, b, space):
        value, backward = K.Matern32(**self.values()).matrix(a, b, space)
        return 2 * value, lambda weights: backward(2 * weights)


@pytest.mark.parametrize("tolerance", [1e-10, 0.0])  # the second forbids expanding the square
@pytest.mark.parametrize("kernel", [*KERNELS, K.Warped(K.Matern12()), Doubled()], ids=repr)
def test_a_kernel_on_stacked_sets(kernel, tolerance):
    rng = np.random.default_rng(0)
    sets, weights = rng.normal(size=(4, 7, 3)), rng.normal(size=(4, 7, 7))
    sets[:, 1], weights = sets[:, 0], weights + weights.transpose(0, 2, 1)
    x = sets.reshape(-1, 3)
    kernel = kernel.resolve(K.Hint.of(x))
    value, backward = kernel.stacked(x, 7, Workspace(tolerance=tolerance, both=True))
    alone = [kernel.cross(rows, rows, Workspace(both=True)) for rows in sets]
    assert_allclose(value, np.vstack([matrix for matrix, _ in alone]), atol=1e-9)
    found, expected = backward(weights.reshape(-1, 7).copy()), {}
    for i, (_, own_backward) in enumerate(alone):
        own = own_backward(weights[i].copy())
        assert_allclose(found.a[7 * i :][:7], own.a, atol=1e-7)
        expected = added(expected, own.parameters)
    for name, gradient in expected.items():
        assert_allclose(found.parameters[name], gradient, atol=1e-7)


@pytest.mark.parametrize(("count", "k"), [(9, 5), (2, 5), (3, 50)])
def test_factors_and_solves(count, k):
    rng = np.random.default_rng(0)
    a, v = rng.normal(size=(count, k + 1, 2 * k)), rng.normal(size=(count, k + 1, 3))
    expected = a @ a.transpose(0, 2, 1)
    matrices = np.triu(expected + v @ v.transpose(0, 2, 1))
    subtract_grams(matrices, v)
    factors, b = CholeskyStack(matrices, k), rng.normal(size=(count, k, 4))
    assert_allclose(matrices[:, :, k], expected[:, :, k], atol=1e-10)
    lowers = [linalg.cholesky(matrix[:k, :k], lower=True) for matrix in expected]
    assert_allclose(factors.pivots, [lower.diagonal() for lower in lowers])
    for transpose in (False, True):
        solved = np.linalg.solve([lower.T if transpose else lower for lower in lowers], b)
        assert_allclose(factors.solve(b[..., 0], transpose=transpose), solved[..., 0])
        assert_allclose(factors.solve_columns(b.copy(), transpose=transpose), solved)


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("bad", [-1, np.nan])
def test_one_bad_matrix_is_an_error(count, bad):
    matrices = np.tile(np.eye(4), (count, 1, 1))
    matrices[-1, 1, 1] = bad
    with pytest.raises(np.linalg.LinAlgError):
        CholeskyStack(matrices, 4)


@pytest.mark.parametrize(("width", "k"), [(9, 9), (30, 8), (1013, 1), (1013, 17)])
def test_the_least_values_of_each_row(width, k):
    values = np.random.default_rng(0).integers(0, 300, (20, width)).astype(float)
    values[0].sort()
    values[1] = values[0, ::-1]
    places = _least(values, k)
    assert all(len(set(row)) == k for row in places)
    assert_array_equal(np.sort(np.take_along_axis(values, places, 1)), np.sort(values)[:, :k])
