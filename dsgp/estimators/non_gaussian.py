"""Sparse GPs for classes and for counts."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from dsgp.estimators.base import Estimator
from dsgp.estimators.quantiles import Quantiles
from dsgp.kernels import Kernel
from dsgp.likelihoods.bernoulli import Classes
from dsgp.likelihoods.poisson import Poisson
from dsgp.model import predict
from dsgp.model.fitted import Model
from dsgp.passes import Passes
from dsgp.training.settings import Settings


class _NonGaussian(Estimator):
    _likelihood: ClassVar[str]

    def __init__(
        self,
        n_inducing: int | str = 256,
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
    """Up to 100 classes, with a probit link (Hensman et al. 2015).

    Of two classes, the second has the probability Phi(f(x)). Of more, each has a latent function
    that tells it from the rest, and these share the inducing points and the kernel, which by
    default is then `Warped(Matern32())`.

    The arguments are those of `SparseGP` with `method="svgp"`, less the noise and the linear
    trend. Labels are numbers, booleans or text.
    """

    _likelihood = "bernoulli"
    classes_: np.ndarray

    def decision_function(self, X: Any, *, client: Any = None) -> Any:
        """z, such that a class has the probability Phi(z) against the rest.

        It is (rows,) for the second of two classes, and (rows, classes) for more.
        """
        passes, shape = self._inputs(X, client), self._single_model.likelihood.latent_shape
        count = math.prod(shape)
        found = predict.per_row(passes, self._single_model.outputs.margin, count, 2 * count)
        return passes.source.shaped(found if shape else found[:, 0], "decision")

    def predict_proba(self, X: Any, *, client: Any = None) -> Any:
        """(rows, classes) probabilities, in the order of `classes_`."""
        passes = self._inputs(X, client)
        return passes.source.shaped(self._probabilities(passes), "probability")

    def predict(self, X: Any, *, client: Any = None) -> Any:
        """The likeliest class. Under `missing="drop"`, NaN for a row with a missing input."""
        passes = self._inputs(X, client)
        p, labels, lazy = self._probabilities(passes), self.classes_, not passes.source.in_memory
        dropped = np.isnan(p[:, 0])
        if self.missing == "drop" and (lazy or dropped.any()):
            labels = np.append(
                labels.astype(float if labels.dtype.kind in "iuf" else object), np.nan
            )
        codes: Any = np.where(dropped, -1, p.argmax(axis=1))
        found = codes.map_blocks(labels.take, meta=labels[:0]) if lazy else labels[codes]
        return passes.source.shaped(found, "class")

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, client: Any = None
    ) -> float:
        """The accuracy of `evaluate`."""
        return self._score("accuracy", X, y, sample_weight, client=client)

    def _probabilities(self, passes: Passes) -> Any:
        count = len(self.classes_)
        return predict.per_row(passes, self._single_model.outputs.probabilities, count, count)

    def _attributes(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.likelihood, Classes)
        return super()._attributes(model) | {"classes": np.array(model.likelihood.labels)}


class SparseGPPoissonRegressor(RegressorMixin, Quantiles, _NonGaussian):
    """Counts, with the mean exposure * exp(f(x)) and the variance mean + dispersion * mean^2.

    A number fixes `dispersion`, and None is the plain Poisson. If it is "auto" it is learned, and
    is then in `dispersion_`. Where the counts clearly call for it, `variance_power_` then replaces
    the 2, and the log rate of a new count has normal noise of the variance `rate_noise_`.

    The other arguments are those of `SparseGP` with `method="svgp"`, less the noise and the linear
    trend. Among whole numbers a fraction is refused; targets that are mostly fractions are
    taken as rates.
    """

    _likelihood = "poisson"

    def __init__(
        self,
        n_inducing: int | str = 256,
        *,
        dispersion: float | str | None = "auto",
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
        super().__init__(
            n_inducing=n_inducing,
            batch_size=batch_size,
            kernel=kernel,
            trend=trend,
            inducing=inducing,
            fixed=fixed,
            max_iter=max_iter,
            tol=tol,
            max_time=max_time,
            warm_start=warm_start,
            jitter=jitter,
            missing=missing,
            random_state=random_state,
            verbose=verbose,
        )
        self.dispersion = dispersion

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        include_noise: bool = True,
        exposure: Any = None,
        client: Any = None,
    ) -> Any:
        """The expected count, and the std of a new count or, without the noise, of its rate.

        With no exposure, given here or found in `X`, they are those of an exposure of 1.
        """
        passes = self._inputs(X, client, exposure=exposure)
        found = predict.mean_and_std(self._model, passes, include_noise)
        return found if return_std else found[0]

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        exposure: Any = None,
        client: Any = None,
    ) -> float:
        """The d2 of `evaluate`: the share of the deviance that is explained."""
        return self._score("d2", X, y, sample_weight, exposure=exposure, client=client)

    def _attributes(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.likelihood, Poisson)
        return super()._attributes(model) | model.likelihood.predictive_spread._asdict()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


NON_GAUSSIAN: dict[str, type[Estimator]] = {
    kind._likelihood: kind for kind in (SparseGPClassifier, SparseGPPoissonRegressor)
}
