"""Row sums for any likelihood: each row stands in A and b as a Gaussian site of precision w."""

from collections.abc import Iterable

import numpy as np

from dsgp.maths.likelihoods import Likelihood
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Basis, dots
from dsgp.maths.sums import Block, Sums, add_gradients, add_into, add_outer, noise_of, row_weights


def site_pass(
    basis: Basis, likelihood: Likelihood, near: Posterior | None, blocks: Iterable[Block]
) -> Sums:
    """A and b from the sites of a posterior at other parameters, or else from the targets alone.

    Sites change little with the parameters, so this lands close to the best q.
    """
    space, size = basis.workspace(), len(basis.whiten)
    a, sums = np.zeros((size, size)), {"b": np.zeros(size)}
    for block in blocks:
        mean, variance = near.moments(block.x) if near else (likelihood.rough(block.y), 0.01)
        found = likelihood.expected(block.y, mean, variance, noise_of(basis.parameters, block))
        v = basis.project(block.x, space).v
        sums["b"] += v @ (found.by_mean + found.w * mean)
        add_outer(a, v, found.w)
    return sums | {"A": a}


def bound_pass(
    basis: Basis,
    likelihood: Likelihood,
    m: np.ndarray,
    b_inverse: np.ndarray,
    gradient: bool,
    blocks: Iterable[Block],
) -> Sums:
    """At q = N(m, B^-1): the sum of E, the sums of its sites, and the rows' share of the gradients.

    "pull" is the sum of (dE/dmean) v, so that the sites' b is pull + A m.
    """
    space, size = basis.workspace(), len(basis.whiten)
    a = np.zeros((size, size))
    sums: Sums = {"pull": np.zeros(size), "E": 0.0, "residual": 0.0, "n": 0}
    gradients: Sums = {}
    for block in blocks:
        v, d, backward, diagonal_backward = basis.project(block.x, space, gradient=gradient)
        t = np.matmul(b_inverse, v, out=space.array(v.shape))
        s = noise_of(basis.parameters, block)
        value, by_mean, w, by_noise = likelihood.expected(block.y, m @ v, d + dots(v, t), s)
        add_into(sums, {"pull": v @ by_mean, "E": value.sum(), "residual": d.sum(), "n": len(d)})
        if gradient:
            g = np.broadcast_to(-w / 2, len(d))
            row_weights(t, basis, v, m, by_mean, w, g, space)
            add_gradients(gradients, backward, t, diagonal_backward, g)
            add_into(gradients, {"noise_variance": np.sum(by_noise)})
        add_outer(a, v, w)
    return sums | {"A": a, "gradients": gradients}
