"""Row sums for any likelihood: each row stands in A and b as a Gaussian site of precision w."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dsgp import blas
from dsgp.approximations.base import Posterior
from dsgp.approximations.basis import Basis
from dsgp.approximations.collapsed.posterior import PosteriorSums
from dsgp.approximations.collapsed.two_pass import add_block_gradients, add_outer, derivative_by_k
from dsgp.kernels.base import Values
from dsgp.rows import Rows
from dsgp.sums import Sums, added

#: With no posterior to start from, f is taken to be this close to each row's initial value.
_INITIAL_VARIANCE = 0.01


@dataclass(frozen=True, eq=False)
class BoundSums(Sums):
    expected: float  # sum E
    A: np.ndarray  # (M, M): the upper triangle of sum w v v'
    mean_gradient: np.ndarray  # (M,): sum (dE/dmean) v. The sites' b is this plus A m
    gradients: Values  # the rows' share of the gradient by each parameter
    d: float  # sum d
    n: int


def site_pass(basis: Basis, previous: Posterior | None, blocks: Iterable[Rows]) -> PosteriorSums:
    """A and b from the sites of a posterior at other parameters, or else from the targets alone.

    Sites change little with the parameters, so this lands close to the best q.
    """
    size, likelihood, n = len(basis.whiten), basis.parameters.likelihood, 0
    a, b = np.zeros((size, size)), np.zeros(size)
    with basis.workspace() as space:
        for rows in blocks:
            if previous:
                mean, variance = previous.moments(rows.x)
            else:
                mean, variance = likelihood.initial_latent(rows), np.array(_INITIAL_VARIANCE)
            found = likelihood.expected(rows, mean, variance)
            v = basis.project(rows.x, space).v
            b += v @ (found.by_mean + found.w * mean)
            add_outer(a, v, found.w)
            n += len(rows)
    return PosteriorSums(a, b, n=n)


def bound_pass(
    basis: Basis, m: np.ndarray, b_inverse: np.ndarray, gradient: bool, blocks: Iterable[Rows]
) -> BoundSums:
    """The sums at q = N(m, B^-1). The gradients are those at fixed q."""
    size, likelihood = len(basis.whiten), basis.parameters.likelihood
    a, mean_gradient = np.zeros((size, size)), np.zeros(size)
    expected, total_d, n = 0.0, 0.0, 0
    gradients: Values = {}
    with basis.workspace() as space:
        for rows in blocks:
            projection = v, d, _, _ = basis.project(rows.x, space, gradient=gradient)
            t = np.matmul(b_inverse, v, out=space.array(v.shape))
            found = likelihood.expected(rows, m @ v, d + blas.column_dots(v, t))
            mean_gradient += v @ found.by_mean
            expected, total_d, n = expected + found.value.sum(), total_d + d.sum(), n + len(rows)
            if gradient:
                g = np.broadcast_to(-found.w / 2, len(rows))
                by_k = derivative_by_k(t, basis, v, m, found.by_mean, found.w, g, space)
                gradients = add_block_gradients(gradients, projection, by_k, g)
                gradients = added(gradients, found.gradients)
            add_outer(a, v, found.w)
    return BoundSums(expected, a, mean_gradient, gradients, total_d, n)
