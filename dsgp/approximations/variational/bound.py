"""The bound F = sum E - KL(q || prior), and natural-gradient steps towards its best q."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dsgp import blas, memory
from dsgp.approximations.base import Effort, Posterior, require_rows
from dsgp.approximations.basis import Basis, Parameters, k_mm_gradients
from dsgp.approximations.collapsed.posterior import PosteriorSums
from dsgp.approximations.variational.posterior import Q, q_from_sites
from dsgp.approximations.variational.sites import bound_pass, site_pass
from dsgp.kernels.base import Backward, Values
from dsgp.passes import Passes
from dsgp.sums import added

#: The step's length is scaled by these after a good gain, a poor gain, and (as a divisor) a loss.
_LONGER, _SHORTER, _RETREAT = 1.5, 0.7, 3
#: The M x M matrices that the driver holds for each latent function.
_MATRICES = 12


class Bound(NamedTuple):
    """The bound at one q, and where a full natural-gradient step would take that q."""

    posterior: Q  # whose objective is the bound
    target: PosteriorSums
    gradients: Values


def natural_step(sites: PosteriorSums, target: PosteriorSums, share: float) -> PosteriorSums:
    """A and b, moved this share of the way to the target's."""
    rest = 1 - share
    return PosteriorSums(rest * sites.A + share * target.A, rest * sites.b + share * target.b)


def bound(passes: Passes, q: Q, k_mm_backward: Backward | None, scale: float = 1.0) -> Bound:
    """One pass, with gradients if there is a `k_mm_backward`. Each row counts `scale` times."""
    latents, b_inverse = list(np.ndindex(q.m.shape[:-1])), np.empty_like(q.cov_factor)
    for k in latents:
        b_inverse[k] = blas.gram(q.cov_factor[k])
    job = partial(bound_pass, q.basis, q.m, b_inverse, k_mm_backward is not None)
    sums = passes.reduce(job, cost=5 * len(latents))

    divergence, b, outer = np.sum(q.half_log_det), np.empty_like(q.m), -sums.uncounted
    for k in latents:
        m, a = q.m[k], blas.symmetrise(sums.A[k])
        divergence += (np.trace(b_inverse[k]) + m @ m - len(m)) / 2
        b[k] = sums.mean_gradient[k] + a @ m
        if k_mm_backward:  # sum (dF/dv) v'
            outer = outer + np.outer(m, sums.mean_gradient[k]) + a - b_inverse[k] @ a
    q.objective = float(scale * sums.expected - divergence)
    q.sums = replace(q.sums, d=sums.d, n=sums.n)

    gradients = sums.gradients
    if k_mm_backward:  # by the adjoint of the Cholesky factorisation
        two_df_dkmm = -blas.sandwich(q.basis.whiten, blas.symmetrise(np.tril(outer)))
        gradients = added(gradients, k_mm_gradients(k_mm_backward, two_df_dkmm))
        gradients = {name: scale * value for name, value in gradients.items()}
    return Bound(q, PosteriorSums(scale * sums.A, scale * b), gradients)


def maximise(passes: Passes, parameters: Parameters, effort: Effort, *, gradient: bool) -> Bound:
    """The bound at its best q: until a further step would gain less than the tolerance a row."""
    size, count = len(parameters.inducing), math.prod(parameters.likelihood.latent_shape)
    what = f"a fit of {count} latent functions with {size:,} inducing points"
    memory.check_square(what, size, _MATRICES * count, "use at most {}")
    basis, k_mm_backward = Basis.of(parameters)

    def at(sites: PosteriorSums) -> Bound | None:
        try:
            found = bound(passes, q_from_sites(basis, sites), k_mm_backward if gradient else None)
        except np.linalg.LinAlgError:
            return None
        return found if np.isfinite(found.posterior.objective) else None

    def starting_from(previous: Posterior | None) -> Bound | None:
        sites = passes.reduce(partial(site_pass, basis, previous), cost=4 if previous else 2)
        require_rows(sites.n, passes)
        return at(sites)

    with np.errstate(all="ignore"):
        best = (effort.previous and starting_from(effort.previous)) or starting_from(None)
        if best is None:
            raise np.linalg.LinAlgError("the bound is not finite")
        share = 1.0
        for _ in range(effort.max_passes):
            q = best.posterior
            predicted = share * _predicted_gain(q, best.target)
            if predicted < effort.tolerance * q.sums.n:
                break
            # A full step overshoots on large counts and on separable classes.
            found = at(natural_step(q.sums, best.target, share))
            if found is not None and found.posterior.objective > q.objective:
                good = found.posterior.objective - q.objective > predicted / 2
                best, share = found, min(share * _LONGER, 1.0) if good else share * _SHORTER
            else:
                share /= _RETREAT
        return best


def _predicted_gain(q: Q, target: PosteriorSums) -> float:
    """Half the squared natural gradient: what a full step would gain, were the bound quadratic."""
    gain = 0.0
    for k in np.ndindex(q.m.shape[:-1]):
        change, factor = blas.symmetrise(target.A[k] - q.sums.A[k]), q.cov_factor[k]
        by_mean = factor @ (target.b[k] - q.sums.b[k] - change @ q.m[k])
        by_precision = blas.trmm(factor, blas.trmm(factor, change).T.copy())
        gain += float(by_mean @ by_mean / 2 + np.vdot(by_precision, by_precision) / 4)
    return gain
