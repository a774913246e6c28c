"""The calls that read a regressor's predictive distribution."""

from typing import Any

from dsgp.estimators.base import Estimator
from dsgp.model import predict
from dsgp.model.advice import warn_if_overconfident


class Quantiles(Estimator):
    """Both take the keywords that `predict` has for its data, and return the same kind of array."""

    def predict_quantiles(self, X: Any, q: Any, *, include_noise: bool = True, **data: Any) -> Any:
        """(rows, len(q)) quantiles of a new observation or, without the noise, of the function.

        One probability gives (rows,).
        """
        if not include_noise:
            warn_if_overconfident(self._model)
        passes = self._inputs(X, noisy=include_noise, **data)
        return predict.quantiles(self._model, passes, q, include_noise)

    def predict_exceedance(
        self, X: Any, threshold: Any, *, include_noise: bool = True, **data: Any
    ) -> Any:
        """The (rows,) probability of a value above `threshold`. A list gives a column for each."""
        if not include_noise:
            warn_if_overconfident(self._model)
        passes = self._inputs(X, noisy=include_noise, **data)
        return predict.exceedance(self._model, passes, threshold, include_noise)
