"""Row sums for any likelihood: each row stands in A and b as a Gaussian site of precision w.

With K latent functions, each array of sums has a first axis of length K. With one, the index k
of a latent function is the empty tuple.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.base import Posterior
from dsgp.approximations.basis import Basis
from dsgp.approximations.collapsed.posterior import PosteriorSums
from dsgp.approximations.collapsed.two_pass import add_block_gradients, add_outer
from dsgp.kernels.base import Values
from dsgp.rows import Rows
from dsgp.sums import Sums, added

#: With no posterior to start from, f is taken to be this close to each row's initial value.
_INITIAL_VARIANCE = 0.01


@dataclass(frozen=True, eq=False)
class BoundSums(Sums):
    expected: float  # sum E
    A: np.ndarray  # (M, M): the upper triangle of sum w v v'
    uncounted: Any  # (M, M) or 0: sum (1 - share) w v v', for the gradient
    mean_gradient: np.ndarray  # (M,): sum (dE/dmean) v. The sites' b is this plus A m
    gradients: Values  # the rows' share of the gradient by each parameter
    d: float  # sum d
    n: int


def site_pass(basis: Basis, previous: Posterior | None, blocks: Iterable[Rows]) -> PosteriorSums:
    """A and b from the sites of a posterior at other parameters, or else from the targets alone.

    Sites change little with the parameters, so this lands close to the best q.
    """
    size, likelihood, n = len(basis.whiten), basis.parameters.likelihood, 0
    shape = likelihood.latent_shape
    a, b = np.zeros((*shape, size, size)), np.zeros((*shape, size))
    with basis.workspace() as space:
        for rows in blocks:
            moments = previous.moments(rows.x) if previous else None
            v = basis.project(rows.x, space).v
            scratch = space.array(v.shape)
            for k in np.ndindex(shape):
                factor, seen = likelihood.factor(rows, k)
                if moments:
                    mean, variance = moments[0][k], moments[1][k]
                else:
                    mean, variance = factor.initial_latent(seen), np.array(_INITIAL_VARIANCE)
                found = factor.expected(seen, mean, variance).weighted(rows)
                b[k] += v @ (found.by_mean + found.w * mean)
                scratch[:] = v
                add_outer(a[k], scratch, found.w)
            n += len(rows)
    return PosteriorSums(a, b, n=n)


def bound_pass(
    basis: Basis, m: np.ndarray, b_inverse: np.ndarray, gradient: bool, blocks: Iterable[Rows]
) -> BoundSums:
    """The sums at q = N(m, B^-1). The gradients are those at fixed q."""
    likelihood = basis.parameters.likelihood
    a, mean_gradient = np.zeros_like(b_inverse), np.zeros_like(m)
    expected, uncounted, total_d, n = 0.0, 0.0, 0.0, 0
    gradients: Values = {}
    with basis.workspace() as space:
        for rows in blocks:
            projection = v, d, _, _ = basis.project(rows.x, space, gradient=gradient)
            t, scratch, by_v = (space.array(v.shape) for _ in range(3))
            by_v[:], by_d = 0, np.zeros(len(rows))
            for k in np.ndindex(likelihood.latent_shape):
                factor, seen = likelihood.factor(rows, k)
                np.matmul(b_inverse[k], v, out=t)
                found = factor.bound(seen, m[k] @ v, blas.column_dots(v, t), d).weighted(rows)
                mean_gradient[k] += v @ found.by_mean
                expected += found.value.sum()
                scratch[:] = v
                add_outer(a[k], scratch, found.w)
                if gradient:  # dF/dv = (dE/dmean) m + w (share v - B^-1 v)
                    by_rest = found.w if found.share is None else found.w * found.share
                    by_v -= np.multiply(t, found.w, out=t)
                    by_v += np.multiply(v, by_rest, out=scratch)
                    blas.ger(by_v, m[k], found.by_mean)
                    by_d -= by_rest / 2
                    if found.share is not None:
                        uncounted += np.multiply(v, found.w - by_rest, out=scratch) @ v.T
                    gradients = added(gradients, found.gradients)
            if gradient:
                by_k = blas.trmm(basis.whiten, by_v, transpose=True)
                gradients = add_block_gradients(gradients, projection, by_k, by_d)
            total_d, n = total_d + d.sum(), n + len(rows)
    return BoundSums(expected, a, uncounted, mean_gradient, gradients, total_d, n)
