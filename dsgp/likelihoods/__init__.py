"""How a row's target depends on the latent function. Each likelihood is one file."""

from dsgp.likelihoods.base import Expectation, Likelihood, Predictive, Targets
from dsgp.likelihoods.bernoulli import Bernoulli
from dsgp.likelihoods.gaussian import Gaussian, Normal
from dsgp.likelihoods.poisson import Poisson
from dsgp.likelihoods.student import StudentT

LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Gaussian, Bernoulli, Poisson)
}

__all__ = [
    "LIKELIHOODS",
    "Bernoulli",
    "Expectation",
    "Gaussian",
    "Likelihood",
    "Normal",
    "Poisson",
    "Predictive",
    "StudentT",
    "Targets",
]
