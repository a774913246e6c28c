"""The calls of a fitted GP with Gaussian noise, sparse or exact."""

from typing import Any

from sklearn.base import RegressorMixin

from dsgp.estimators.base import Estimator
from dsgp.model import predict
from dsgp.progress import Progress


class Regressor(RegressorMixin, Estimator):
    """Every call takes `client=`, and gives numbers in the data's own units."""

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
        y_variance: Any = None,
        client: Any = None,
    ) -> Any:
        """The mean, and if asked the standard deviation or covariance of new observations.

        `include_noise=False` gives the spread of the latent function. Results are NumPy arrays
        for data in memory, lazy Dask arrays for data on disk or in Dask, and DataArrays for a
        grid. A covariance is always NumPy.
        """
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        passes = self._inputs(X, client, y_variance)
        if return_cov:
            return predict.mean_and_covariance(self._model, passes, include_noise)
        if return_std:
            return predict.mean_and_std(self._model, passes, include_noise)
        return predict.mean(self._model, passes)

    def predict_to(
        self,
        X: Any,
        store: Any,
        *,
        include_noise: bool = True,
        overwrite: bool = False,
        y_variance: Any = None,
        client: Any = None,
    ) -> None:
        """Write arrays `mean` and `std` to a zarr group. An interrupted call is resumed."""
        passes = self._inputs(X, client, y_variance)
        with Progress("predict", self.verbose) as progress:
            predict.write(self._model, passes, store, include_noise, overwrite, progress.share)

    def objective(
        self,
        X: Any,
        y: Any = None,
        *,
        gradient: bool = False,
        y_variance: Any = None,
        client: Any = None,
    ) -> Any:
        """The method's log objective over these rows, at the fitted parameters. Higher is better.

        With `gradient=True`, also its gradients by `inducing`, `noise_variance` and each of the
        kernel's parameters, named as in `set_params`: `kernel__lengthscale`.
        """
        return predict.objective(self._model, self._targets(X, y, y_variance, client), gradient)

    def evaluate(
        self, X: Any, y: Any = None, *, y_variance: Any = None, client: Any = None
    ) -> dict[str, Any]:
        """rmse, mae, r2, smse, nlpd, msll, crps, coverage95, n and n_dropped, in one pass."""
        return predict.evaluate(self._model, self._targets(X, y, y_variance, client))

    def score(self, X: Any, y: Any = None, *, y_variance: Any = None, client: Any = None) -> float:
        """The r2 of `evaluate`."""
        return float(self.evaluate(X, y, y_variance=y_variance, client=client)["r2"])
