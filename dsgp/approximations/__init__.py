"""The kinds of GP. Each owns its sums, its gradient, its posterior and its stored record."""

from dsgp.approximations.base import Approximation, Effort, Evaluation, Posterior
from dsgp.approximations.basis import Parameters
from dsgp.approximations.capped import Capped
from dsgp.approximations.collapsed.methods import METHODS
from dsgp.approximations.exact import Exact
from dsgp.approximations.variational import Variational
from dsgp.approximations.variational.full import FullVariational
from dsgp.likelihoods import Likelihood

__all__ = [
    "METHODS",
    "Approximation",
    "Effort",
    "Evaluation",
    "Parameters",
    "Posterior",
    "approximation_for",
]


def approximation_for(method: str, pep_power: float, likelihood: type[Likelihood]) -> Approximation:
    """The approximation that a method's name stands for, under this likelihood."""
    if method == "exact":
        return Exact() if likelihood.conjugate else FullVariational()
    if method == "vecchia":
        from dsgp.approximations.vecchia import Vecchia  # slow to import

        return Vecchia()
    if not likelihood.conjugate:
        return Variational()
    if method == "pep":
        return Capped(METHODS["pep"]._replace(power=float(pep_power)))
    # Under Gaussian noise, the best q of the "svgp" bound is the "vfe" posterior.
    return Capped(METHODS["vfe" if method == "svgp" else method])
