"""Three or more classes, each told from the rest by a latent function of its own."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import special

from dsgp.kernels import Kernel, Matern32, Warped
from dsgp.likelihoods.base import Likelihood, Predictive, Scores, Targets
from dsgp.likelihoods.bernoulli import Bernoulli, Classes, Probit
from dsgp.rows import Rows

MAX_CLASSES = 100
#: With more than this share of fractions among them, targets are taken to be measurements.
_CONTINUOUS_SHARE = 0.05


@dataclass(frozen=True)
class NormalisedProbits(Predictive):
    """Each class's probability against the rest, scaled so that a row's add up to 1."""

    #: (n, K): class k has the probability Phi(margin[:, k]) against the rest.
    margin: np.ndarray

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        return special.log_softmax(special.log_ndtr(self.margin), axis=1)

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.log_probabilities)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.log_probabilities[np.arange(len(y)), y.astype(int)]


@dataclass(frozen=True)
class OneVsRest(Classes):
    """Class c has the probability p_c / sum p_k, where p_k = Phi(offset_k + f_k).

    Training maximises a lower bound on that, p_c prod (1 - p_k) over the other classes k, which
    is a product of K Bernoulli likelihoods.
    """

    name: ClassVar[str] = "one-vs-rest"

    #: (K,)
    offset: np.ndarray
    #: (K,): a different number for each class, whose changes the kernel is started from.
    class_scores: np.ndarray

    @classmethod
    def from_data(cls, targets: Targets) -> Classes:
        """The Bernoulli likelihood, if there are just two classes."""
        sample = targets.sample.y
        if len(np.unique(sample)) > 2 and np.mean(sample % 1 != 0) > _CONTINUOUS_SHARE:
            raise ValueError(
                "Unknown label type: continuous. A classifier needs classes; "
                "for a number, use SparseGP"
            )
        found = targets.count_values(MAX_CLASSES)
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y holds more than {MAX_CLASSES} classes, which is the limit: merge the rare ones "
                "or, if y is a number, use SparseGP"
            )
        if len(found) > 2:  # a stray fraction is no class, so `encode` refuses it by its row
            found = {value: count for value, count in found.items() if not value % 1}
        classes = tuple(sorted(found))
        if len(classes) < 2:
            raise ValueError("y holds one class, and a classifier needs two or more")
        if len(classes) == 2:
            return Bernoulli.of(classes, targets)
        shares = np.array([found[value] for value in classes]) / sum(found.values())
        offset = special.ndtri(shares if targets.centred else np.full(len(shares), 1 / len(shares)))
        ranks = np.argsort(np.argsort(shares, kind="stable"))
        centred = ranks - shares @ ranks
        likelihood = cls(classes, targets.labels, offset, centred / np.sqrt(shares @ centred**2))
        labels = dict(zip(classes, likelihood.labels, strict=True))
        if single := [repr(label) for value, label in labels.items() if found[value] == 1]:
            message = f"a class that has only one row may be a mistyped label: {', '.join(single)}"
            warnings.warn(message, stacklevel=5)
        return likelihood

    @property
    def latent_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.classes),)

    def default_kernel(self) -> Kernel:
        """One kernel must suit every class's boundary, so it is rough and can stretch an input."""
        return Warped(Matern32())

    def factor(self, rows: Rows, latent: tuple[int, ...]) -> tuple[Likelihood, Rows]:
        is_class = (rows.y == latent[0]).astype(float)
        return Bernoulli((0, 1), (), float(self.offset[latent])), rows.replace(y=is_class)

    def initial_latent(self, rows: Rows) -> np.ndarray:
        return self.class_scores[rows.y.astype(int)]

    def predictive(self, rows: Rows, mean: Any, variance: Any, noisy: bool) -> Predictive:
        return NormalisedProbits(Probit(mean.T + self.offset, variance.T, noisy).margin)

    def scores(self, y: np.ndarray, predictive: Any) -> Scores:
        loss, is_class = -predictive.log_density(y), y[:, None] == range(len(self.classes))
        return {
            "accuracy": predictive.margin.argmax(axis=1) == y,
            "log_loss": loss,
            "nlpd": loss,
            "brier": np.sum((is_class - predictive.probabilities) ** 2, axis=1),
        }

    def describe(self) -> tuple[str, str]:
        return "likelihood", f"{len(self.classes)} classes, each against the rest"
