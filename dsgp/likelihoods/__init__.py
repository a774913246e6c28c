"""How a row's target depends on the latent function. Each likelihood is one file."""

from dsgp.likelihoods.base import Expectation, Likelihood, Predictive, Targets
from dsgp.likelihoods.bernoulli import Bernoulli
from dsgp.likelihoods.gaussian import Gaussian, Normal
from dsgp.likelihoods.one_vs_rest import OneVsRest
from dsgp.likelihoods.poisson import NegativeBinomial, Poisson
from dsgp.likelihoods.student import StudentNoise, StudentT
from dsgp.likelihoods.varying import VaryingNoise

#: The likelihoods of a number, by the names that `noise=` takes.
NOISES: dict[str, type[Gaussian]] = {
    kind.name: kind for kind in (Gaussian, VaryingNoise, StudentNoise)
}
_OTHERS: list[type[Likelihood]] = [Bernoulli, OneVsRest, Poisson, NegativeBinomial]
LIKELIHOODS: dict[str, type[Likelihood]] = {**NOISES, **{kind.name: kind for kind in _OTHERS}}
#: By the name that the settings give: the class whose `from_data` chooses a fit's likelihood.
FAMILIES = LIKELIHOODS | {"bernoulli": OneVsRest}

__all__ = [
    "FAMILIES",
    "LIKELIHOODS",
    "NOISES",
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
