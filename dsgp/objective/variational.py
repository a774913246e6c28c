"""The bound of Hensman et al. (2013) for any likelihood, with q(u) moved by natural gradients."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dsgp import blas
from dsgp.kernels.base import Backward, Values
from dsgp.maths.likelihoods import Likelihood
from dsgp.maths.methods import METHODS
from dsgp.maths.posterior import Posterior, SparsePosterior
from dsgp.maths.prior import Basis, Parameters
from dsgp.maths.sites import bound_pass, site_pass
from dsgp.maths.sums import Sums
from dsgp.objective.collapsed import Reduce, through_k_mm


class Bound(NamedTuple):
    """The bound at one q, and where a full natural-gradient step would take that q."""

    posterior: SparsePosterior  # whose objective is the bound
    target: Sums
    gradients: Values


def normal(basis: Basis, sites: Sums) -> SparsePosterior:
    """q, from its A and b."""
    return SparsePosterior(basis, METHODS["vfe"], {"A": sites["A"], "b": sites["b"], "c": 0.0})


def towards(sites: Sums, target: Sums, share: float) -> Sums:
    """A natural-gradient step."""
    return {name: (1 - share) * sites[name] + share * target[name] for name in ("A", "b")}


def bound(
    reduce: Reduce,
    likelihood: Likelihood,
    q: SparsePosterior,
    backward: Backward | None,
    scale: float = 1.0,
) -> Bound:
    """One pass, with gradients at fixed q if there is a `backward`. Rows count `scale` times."""
    m, b_inverse = q.m, blas.gram(q.root)
    job = partial(bound_pass, q.basis, likelihood, m, b_inverse, backward is not None)
    sums = reduce(job, products=5)
    a, pull = blas.mirrored(sums["A"]), sums["pull"]
    divergence = (np.trace(b_inverse) + m @ m - len(m)) / 2 + q.half_log_det
    q.objective = float(scale * sums["E"] - divergence)
    q.sums |= {"residual": sums["residual"], "n": sums["n"]}

    gradients = sums["gradients"]
    if backward:
        # The adjoint of the Cholesky factorisation, applied to the sum of (dF/dv) v'.
        outer = np.outer(m, pull) + a - b_inverse @ a
        by_k_mm = blas.sandwich(q.basis.whiten, blas.mirrored(np.tril(outer)))
        gradients = {k: scale * v for k, v in through_k_mm(gradients, backward, -by_k_mm).items()}
    return Bound(q, {"A": scale * sums["A"], "b": scale * (pull + a @ m)}, gradients)


def maximise(
    reduce: Reduce,
    likelihood: Likelihood,
    parameters: Parameters,
    near: Posterior | None,
    *,
    gradient: bool,
    tolerance: float = 1e-11,
    passes: int = 300,
) -> Bound:
    """The bound at its best q: until a further step would gain less than `tolerance` a row."""
    with blas.one_thread, np.errstate(all="ignore"):
        basis, backward = Basis.of(parameters)

        def at(sites: Sums) -> Bound | None:
            try:
                found = bound(
                    reduce, likelihood, normal(basis, sites), backward if gradient else None
                )
            except np.linalg.LinAlgError:
                return None
            return found if np.isfinite(found.posterior.objective) else None

        best = at(reduce(partial(site_pass, basis, likelihood, near), products=4))
        if best is None and near is not None:
            best = at(reduce(partial(site_pass, basis, likelihood, None), products=2))
        if best is None:
            raise np.linalg.LinAlgError("the bound is not finite")
        share = 1.0
        for _ in range(passes):
            q = best.posterior
            if share * _promise(q, best.target) < tolerance * q.sums["n"]:
                break
            # A full step overshoots on large counts and on separable classes.
            found = at(towards(q.sums, best.target, share))
            if found is not None and found.posterior.objective > q.objective:
                gained = found.posterior.objective - q.objective
                ample = gained > share * _promise(q, best.target) / 2
                best, share = found, min(share * 1.5, 1.0) if ample else share * 0.7
            else:
                share /= 3
        return best


def _promise(q: SparsePosterior, target: Sums) -> float:
    """Half the squared natural gradient: what a full step would gain, were the bound quadratic."""
    change = blas.mirrored(target["A"] - q.sums["A"])
    by_mean = q.root @ (target["b"] - q.sums["b"] - change @ q.m)
    by_precision = blas.trmm(q.root, blas.trmm(q.root, change).T.copy())
    return float(by_mean @ by_mean / 2 + np.vdot(by_precision, by_precision) / 4)
