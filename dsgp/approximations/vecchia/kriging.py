"""The residual process at a batch of rows, given each row's own neighbours."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from dsgp.approximations.vecchia.neighbours import Neighbours
from dsgp.approximations.vecchia.prior import Prior
from dsgp.blas import Workspace
from dsgp.blas.batched import CholeskyStack, SharedCholesky

#: The sizes of group that are tried after 1. A group's rows share one call of the kernel.
_GROUP_SIZES = (4, 16, 64, 256)
#: A call of the kernel costs as much as this many entries, and an entry as much as copying two.
_CALL_ENTRIES, _COPY_COST = 20_000, 0.5


class Kriging:
    """For each of n rows with neighbours N: r = k_N* - V_N'v and the weights w = R_N^-1 r.

    `points` holds the neighbours, then the rows.
    """

    def __init__(self, prior: Prior, m: np.ndarray, x: np.ndarray, neighbours: Neighbours) -> None:
        self.prior, self.neighbours, self.index = prior, neighbours.rows, neighbours.index
        self.x = np.vstack([self.neighbours.x, x])
        self.points, self.own = prior.points(self.x), slice(len(self.neighbours), None)
        self.noise = prior.noise(self.neighbours)[0]
        self.factors, r, d = prior.with_nugget(partial(self._factorise, len(x)))
        self._whitened_r = self.factors.solve(r)
        #: (n,) d - r'w: the variance of the residual, given the neighbours.
        self.variance = np.maximum(d - np.einsum("ij,ij->i", self._whitened_r, self._whitened_r), 0)
        global_mean = self.points.features @ m
        errors = self.neighbours.y - global_mean[: len(self.neighbours)]
        #: (n, k) each neighbour's residual, standardised given those that are farther away.
        self.z = self.factors.solve(errors[self.index])
        self.mean = global_mean[self.own] + np.einsum("ij,ij->i", self._whitened_r, self.z)

    @cached_property
    def weights(self) -> np.ndarray:
        """(n, k)."""
        return self.factors.solve(self._whitened_r, transpose=True)

    @cached_property
    def error_operator(self) -> sparse.csr_array:
        """(n, points): from values at the points, each row's own less its neighbours' weighted."""
        n = len(self.index)
        columns = np.column_stack([self.index, len(self.neighbours) + np.arange(n)])
        return self.operator(np.column_stack([-self.weights, np.ones(n)]), columns)

    @cached_property
    def h(self) -> np.ndarray:
        """(n, M + p) v - V_N w: how the prediction's error depends on the coefficients' error."""
        features = self.points.features
        if len(self.index) == 1:  # for one row, making the sparse matrix costs more than using it
            return features[self.own] - self.weights @ features[self.index[0]]
        return self.error_operator @ features

    def operator(self, values: np.ndarray, columns: np.ndarray) -> sparse.csr_array:
        """The (n, points) matrix with these values in these columns of each row."""
        starts = values.shape[1] * np.arange(len(values) + 1)
        shape = len(values), len(self.x)
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=shape)

    def _factorise(self, n: int, nugget: float) -> tuple[CholeskyStack, np.ndarray, np.ndarray]:
        """The factors of R_N, and r and d, from the covariance of each row with its neighbours."""
        k = self.index.shape[1]
        members = np.column_stack([self.index, len(self.neighbours) + np.arange(n)])
        noise = np.append(self.noise + nugget, np.zeros(n))
        stack, r, d = np.empty((n, k, k)), np.empty((n, k)), np.empty(n)
        size = _group_size(members)
        with self.prior.workspace(self.points) as space:
            for start in range(0, n, size):
                group = slice(start, start + size)
                joint = self._joint(members[group], noise, space)
                stack[group], r[group], d[group] = joint[:, :k, :k], joint[:, :k, k], joint[:, k, k]
        return CholeskyStack(stack), r, d

    def _joint(self, members: np.ndarray, noise: np.ndarray, space: Workspace) -> np.ndarray:
        """For (g, k + 1) points, their (g, k + 1, k + 1) covariances."""
        space.reset()
        if len(members) == 1:
            index = members[0]
            return self.prior.residual_covariance(self.points, index, noise[index], space)[0][None]
        index, places = np.unique(members, return_inverse=True)
        r = self.prior.residual_covariance(self.points, index, noise[index], space)[0]
        places = places.reshape(members.shape)
        return r.take(places[:, :, None] * len(index) + places[:, None, :])


class SharedKriging(Kriging):
    """Where every row has all the training rows as its neighbours, one factor serves all."""

    def __init__(self, prior: Prior, m: np.ndarray, x: np.ndarray, neighbours: Neighbours) -> None:
        index = np.broadcast_to(np.arange(len(neighbours.rows)), neighbours.index.shape)
        super().__init__(prior, m, x, Neighbours(neighbours.rows, index))

    def _factorise(self, n: int, nugget: float) -> tuple[Any, np.ndarray, np.ndarray]:
        k, noise = len(self.neighbours), np.append(self.noise + nugget, np.zeros(n))
        space = self.prior.workspace(self.points)
        joint = self.prior.residual_covariance(self.points, slice(None), noise, space)[0]
        return SharedCholesky(joint[:k, :k].copy()), joint[k:, :k], joint.diagonal()[k:]


def _group_size(members: np.ndarray) -> int:
    """The size of group that makes the fewest kernel entries a row, judged on the first group."""

    def cost(size: int) -> float:
        group = members[:size]
        copied = _COPY_COST * members.shape[1] ** 2 * (size > 1)
        return (len(np.unique(group)) ** 2 + _CALL_ENTRIES) / len(group) + copied

    best = 1
    for size in _GROUP_SIZES[: 0 if len(members) == 1 else None]:
        if cost(size) > cost(best):
            break
        best = size
    return best
