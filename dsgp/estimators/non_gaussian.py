"""Sparse GPs for classes and for counts."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import ClassifierMixin, RegressorMixin

from dsgp.estimators.base import Estimator
from dsgp.kernels import Kernel
from dsgp.likelihoods import Bernoulli
from dsgp.model import predict
from dsgp.model.fitted import Model
from dsgp.passes import Passes
from dsgp.training.settings import Settings


class _NonGaussian(Estimator):
    _likelihood: ClassVar[str]

    def __init__(
        self,
        n_inducing: int = 256,
        *,
        batch_size: int | str = "auto",
        kernel: Kernel | str | None = None,
        trend: str = "constant",
        inducing: Any = "auto",
        fixed: Any = (),
        max_iter: int | None = None,
        tol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        jitter: float | str = "auto",
        missing: str = "error",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_inducing = n_inducing
        self.batch_size = batch_size
        self.kernel = kernel
        self.trend = trend
        self.inducing = inducing
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.warm_start = warm_start
        self.jitter = jitter
        self.missing = missing
        self.random_state = random_state
        self.verbose = verbose

    def _settings(self) -> Settings:
        return replace(super()._settings(), method="svgp", likelihood=self._likelihood)


class SparseGPClassifier(ClassifierMixin, _NonGaussian):
    """Two classes, with the probability Phi(f(x)) for the second (Hensman et al. 2015).

    The arguments are those of `SparseGP` with `method="svgp"`, less the noise and the linear
    trend. Labels are numbers, booleans or text.
    """

    _likelihood = "bernoulli"

    def decision_function(self, X: Any, *, client: Any = None) -> Any:
        """z, such that the second class has the probability Phi(z)."""
        passes = self._inputs(X, client)
        return passes.source.shaped(self._margins(passes), "decision")

    def predict_proba(self, X: Any, *, client: Any = None) -> Any:
        """(rows, 2) probabilities, in the order of `classes_`."""
        passes = self._inputs(X, client)
        return passes.source.shaped(ndtr(self._margins(passes)[:, None] * [-1, 1]), "probability")

    def predict(self, X: Any, *, client: Any = None) -> Any:
        """The likelier class. Under `missing="drop"`, NaN for a row with a missing input."""
        passes, choices = self._inputs(X, client), self.classes_
        margins = self._margins(passes)
        found = np.where(margins > 0, choices[1:], choices[:1])
        if self.missing == "drop" and (not passes.source.in_memory or np.isnan(margins).any()):
            found = found.astype(float if choices.dtype.kind in "iuf" else object)
            found = np.where(np.isnan(margins), np.nan, found)
        return passes.source.shaped(found, "class")

    def score(
        self, X: Any, y: Any = None, sample_weight: None = None, *, client: Any = None
    ) -> float:
        """The accuracy of `evaluate`."""
        return self._score("accuracy", X, y, sample_weight, client=client)

    def _margins(self, passes: Passes) -> Any:
        return predict.per_row(passes, self._model.outputs.margin, 1, 2)[:, 0]

    def _adopt(self, model: Model) -> Self:
        super()._adopt(model)
        assert isinstance(model.likelihood, Bernoulli)
        self.classes_ = np.array(model.likelihood.labels)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class SparseGPPoissonRegressor(RegressorMixin, _NonGaussian):
    """Counts, with the rate exp(f(x)).

    The arguments are those of `SparseGP` with `method="svgp"`, less the noise and the linear
    trend. Among whole numbers a fraction is refused; targets that are mostly fractions are
    taken as rates.
    """

    _likelihood = "poisson"

    def predict(
        self, X: Any, return_std: bool = False, *, include_noise: bool = True, client: Any = None
    ) -> Any:
        """The expected count, and the std of a new count or, without the noise, of its rate."""
        found = predict.mean_and_std(self._model, self._inputs(X, client), include_noise)
        return found if return_std else found[0]

    def score(
        self, X: Any, y: Any = None, sample_weight: None = None, *, client: Any = None
    ) -> float:
        """The d2 of `evaluate`: the share of the deviance that is explained."""
        return self._score("d2", X, y, sample_weight, client=client)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


NON_GAUSSIAN: dict[str, type[Estimator]] = {
    kind._likelihood: kind for kind in (SparseGPClassifier, SparseGPPoissonRegressor)
}
