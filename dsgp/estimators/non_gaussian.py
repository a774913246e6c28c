"""Sparse GPs for classes and for counts."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtr
from sklearn.base import ClassifierMixin, RegressorMixin

from dsgp.estimators.base import Estimator
from dsgp.kernels import Kernel
from dsgp.maths.likelihoods import Bernoulli
from dsgp.model import predict
from dsgp.model.fitted import Model
from dsgp.model.settings import Settings
from dsgp.passes import Passes


class _NonGaussian(Estimator):
    _likelihood: ClassVar[str]

    def __init__(
        self,
        n_inducing: int = 256,
        *,
        batch_size: int | str = "auto",
        kernel: Kernel | None = None,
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
    trend. Labels on disk are numbers or booleans; in memory they may also be strings.
    """

    _likelihood = "bernoulli"

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """As `SparseGP.fit`."""
        given = _in_memory(y)
        labels = None
        if given is not None and given.dtype.kind in "OUS":
            names, counts = np.unique(given[~_blank(given)], return_counts=True)
            labels = np.sort(names[np.argsort(-counts, kind="stable")[:2]])
            y = _coded(given, labels)
        super().fit(X, y, **options)
        if labels is None:
            labels = np.array(self._bernoulli.classes)
            whole = int if not (labels % 1).any() else float
            labels = labels.astype(whole if given is None else given.dtype)
        return self._adopt(replace(self._model, labels=np.array(labels.tolist())))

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

    def score(self, X: Any, y: Any = None, *, client: Any = None) -> float:
        """The accuracy of `evaluate`."""
        return float(self.evaluate(X, y, client=client)["accuracy"])

    @property
    def _bernoulli(self) -> Bernoulli:
        likelihood = self._model.likelihood
        assert isinstance(likelihood, Bernoulli)
        return likelihood

    def _margins(self, passes: Passes) -> Any:
        latent = predict.per_row(passes, self._model.outputs.latent, 2, 2)
        return self._bernoulli.margin(latent[:, 0], latent[:, 1])

    def _adopt(self, model: Model) -> Self:
        if model.labels is not None:
            self.classes_ = model.labels.copy()
        return super()._adopt(model)

    def _targets(self, X: Any, y: Any, y_variance: Any, client: Any) -> Passes:
        given, labels = _in_memory(y), self._model.labels
        if given is not None and labels is not None and given.dtype.kind in "OUS":
            y = _coded(given, labels)
            y = np.where(np.isnan(y), y, np.take(self._bernoulli.classes, y == 1))
        return super()._targets(X, y, y_variance, client)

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

    def score(self, X: Any, y: Any = None, *, client: Any = None) -> float:
        """The d2 of `evaluate`: the share of the deviance that is explained."""
        return float(self.evaluate(X, y, client=client)["d2"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


NON_GAUSSIAN: dict[str, type[Estimator]] = {
    kind._likelihood: kind for kind in (SparseGPClassifier, SparseGPPoissonRegressor)
}


def _in_memory(y: Any) -> np.ndarray | None:
    """Labels as an array, unless they are a name, on disk or in Dask."""
    listed = isinstance(y, np.ndarray | list | tuple) or hasattr(y, "to_numpy")
    return np.asarray(y) if listed and not hasattr(y, "compute") else None


def _blank(labels: np.ndarray) -> np.ndarray:
    named = np.vectorize(lambda v: isinstance(v, str | bytes | int | float) and v == v, "?")
    return ~named(labels.astype(object))


def _coded(given: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """0 and 1 for the two labels, and NaN for a blank."""
    codes, blank = np.full(given.shape, np.nan), _blank(given)
    for code, label in enumerate(labels):
        codes[~blank] = np.where(given[~blank] == label, code, codes[~blank])
    for row in np.flatnonzero(np.isnan(codes) & ~blank)[:1]:
        raise ValueError(
            f"y, row {row}: {str(given.flat[row])!r} is neither class, "
            f"{' or '.join(map(repr, labels.tolist()))}. Only binary classification is supported."
        )
    return codes
