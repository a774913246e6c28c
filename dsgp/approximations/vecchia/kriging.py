"""The residual process at a batch of rows, given each row's own neighbours."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from dsgp.approximations.vecchia.neighbours import Neighbours
from dsgp.approximations.vecchia.prior import Prior, stacks
from dsgp.blas import Workspace
from dsgp.blas.batched import CholeskyStack, SharedCholesky

#: From some of the rows, the factors of their R_N, their (n, k) r and their (n,) d, to results.
Use = Callable[[slice, Any, np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
#: Sets share one matrix if it has at most this share of the entries that theirs would have.
_OVERLAP = 0.8


class Kriging:
    """For each of n rows with neighbours N: r = k_N* - V_N'v and the weights w = R_N^-1 r.

    `points` holds the neighbours, then the rows.
    """

    def __init__(self, prior: Prior, m: np.ndarray, x: np.ndarray, neighbours: Neighbours) -> None:
        self.prior, self.neighbours, self.index = prior, neighbours.rows, neighbours.index
        self.x = np.vstack([self.neighbours.x, x])
        self.points, self.own = prior.points(self.x), slice(len(self.neighbours), None)
        self.noise = prior.noise(self.neighbours)[0]
        #: (n, k + 1) positions among the points: each row's neighbours, then the row.
        self._sets = np.column_stack([self.index, len(self.neighbours) + np.arange(len(x))])
        global_mean = self.points.features @ m
        #: (n, k) the neighbours' residuals.
        self.errors = (self.neighbours.y - global_mean[: len(self.neighbours)])[self.index]
        #: (n, k) w; (n, k) each neighbour's residual, standardised given those that are farther
        #: away; and (n,) d - r'w, the variance of the row's residual given its neighbours.
        self.weights, self.z, self.variance = self._with_factors(self._kriged)
        self.mean = global_mean[self.own] + np.einsum("ij,ij->i", self.weights, self.errors)

    def solve(self, b: np.ndarray) -> np.ndarray:
        """R_N^-1 b for each row of the (n, k) b. The factors are too large to keep."""

        def solved(rows: slice, factors: Any, *_: np.ndarray) -> tuple[np.ndarray]:
            return (factors.solve(factors.solve(b[rows]), transpose=True),)

        return self._with_factors(solved)[0]

    @cached_property
    def error_operator(self) -> sparse.csr_array:
        """(n, points): from values at the points, each row's own less its neighbours' weighted."""
        ones = np.ones(len(self.index))
        return self.operator(np.column_stack([-self.weights, ones]), self._sets)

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

    def _kriged(
        self, rows: slice, factors: Any, r: np.ndarray, d: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        whitened = factors.solve(r)
        variance = np.maximum(d - np.einsum("ij,ij->i", whitened, whitened), 0)
        return factors.solve(whitened, transpose=True), factors.solve(self.errors[rows]), variance

    def _with_factors(self, use: Use) -> list[np.ndarray]:
        """The results of `use` for all the rows."""
        noise = np.append(self.noise, np.zeros(len(self.index)))
        with self.prior.workspace(self.points) as space:
            found = [
                use(rows, *self.prior.with_nugget(partial(self._factorise, rows, noise, space)))
                for rows in self._stacks()
            ]
        return [np.concatenate(results) for results in zip(*found, strict=True)]

    def _stacks(self) -> list[slice]:
        return stacks(*self._sets.shape)

    def _factorise(
        self, rows: slice, noise: np.ndarray, space: Workspace, nugget: float
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """The factors of R_N, and r and d, from the covariance of each row with its neighbours."""
        space.reset()
        joint, k = self._covariances(self._sets[rows], noise + nugget, space), self.index.shape[1]
        return CholeskyStack(joint, k), joint[:, :k, k], joint[:, k, k] - nugget

    def _covariances(self, sets: np.ndarray, noise: np.ndarray, space: Workspace) -> np.ndarray:
        """Where the sets overlap much, each is read from the one matrix of all their points."""
        count, size = sets.shape
        covariances = partial(self.prior.residual_covariances, self.points)
        used = np.flatnonzero(np.bincount(sets.ravel()))
        if len(used) ** 2 > _OVERLAP * count * size**2:
            return covariances(sets, noise[sets], space)[0]
        whole, own = covariances(used[None], noise[used], space)[0], np.searchsorted(used, sets)
        places = space.stack(count, size, size, np.intp)
        np.add(len(used) * own[:, :, None], own[:, None], out=places)
        return whole.take(places, out=space.stack(count, size, size), mode="wrap")


class SharedKriging(Kriging):
    """Where every row has all the training rows as its neighbours, one factor serves all."""

    def __init__(self, prior: Prior, m: np.ndarray, x: np.ndarray, neighbours: Neighbours) -> None:
        index = np.broadcast_to(np.arange(len(neighbours.rows)), neighbours.index.shape)
        super().__init__(prior, m, x, Neighbours(neighbours.rows, index))

    def _stacks(self) -> list[slice]:
        return [slice(None)]

    def _factorise(
        self, rows: slice, noise: np.ndarray, space: Workspace, nugget: float
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        k, everyone = len(self.neighbours), np.arange(len(self.x))[None]
        joint = self.prior.residual_covariances(self.points, everyone, noise + nugget, space)[0][0]
        return SharedCholesky(joint[:k, :k].copy()), joint[:k, k:].T, joint.diagonal()[k:] - nugget
