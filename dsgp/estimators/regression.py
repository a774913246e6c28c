"""The calls of a fitted GP whose target is a number."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from dsgp.data import plain_row
from dsgp.estimators.quantiles import Quantiles
from dsgp.model import predict, writing
from dsgp.model.advice import warn_if_overconfident
from dsgp.model.average import average
from dsgp.model.coefficients import trend_coefficients
from dsgp.model.fitted import Model
from dsgp.model.update import update
from dsgp.progress import Progress
from dsgp.training.settings import seed_of


class Regressor(RegressorMixin, Quantiles):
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
        if not include_noise and (return_std or return_cov):
            warn_if_overconfident(self._model)
        if y_variance is None and not return_cov and (x := plain_row(X)) is not None:
            row = self._model.one_row
            if row and (found := row.predict(x, return_std, include_noise)):
                return found if return_std else found[0]
        passes = self._inputs(X, client, y_variance, include_noise and (return_std or return_cov))
        if return_cov:
            return predict.mean_and_covariance(self._model, passes, include_noise)
        if return_std:
            return predict.mean_and_std(self._model, passes, include_noise)
        return predict.mean(self._model, passes, include_noise)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        y_variance: Any = None,
        client: Any = None,
    ) -> float:
        """The r2 of `evaluate`, or its mean over several targets."""
        return self._score("r2", X, y, sample_weight, y_variance=y_variance, client=client)

    def loo(
        self,
        X: Any,
        y: Any = None,
        *,
        include_noise: bool = True,
        sample_weight: Any = None,
        y_variance: Any = None,
        client: Any = None,
    ) -> tuple[Any, ...]:
        """For each training row, the mean and std given all the others, in closed form.

        The parameters and the trend stay as fitted. Rows that were not fitted are refused.
        A row is left out with all its weight.
        """
        passes = self._targets(
            X, y, y_variance, client, training=True, sample_weight=sample_weight, row_for_row=True
        )
        return predict.left_out(self._model, passes, include_noise)

    def sample(
        self,
        X: Any,
        n_samples: int = 1,
        *,
        include_noise: bool = False,
        random_state: Any = 0,
        y_variance: Any = None,
        client: Any = None,
    ) -> Any:
        """(rows, n_samples) draws of the function or, with the noise, of new observations.

        A seed is one function, at any rows.
        """
        if not include_noise:
            warn_if_overconfident(self._model)
        passes = self._inputs(X, client, y_variance, include_noise)
        return predict.sample(self._model, passes, n_samples, seed_of(random_state), include_noise)

    def sample_to(
        self,
        X: Any,
        store: Any,
        n_samples: int = 1,
        *,
        include_noise: bool = False,
        random_state: Any = 0,
        keep: str | Sequence[str] | None = None,
        overwrite: bool = False,
        y_variance: Any = None,
        client: Any = None,
    ) -> None:
        """Write the draws of `sample` as `sample_0`, `sample_1`, ..., as `predict_to` writes."""
        if not include_noise:
            warn_if_overconfident(self._model)
        passes = self._inputs(X, client, y_variance, include_noise)
        draws = writing.draws(self._model, n_samples, seed_of(random_state), include_noise)
        with Progress("sample", self.verbose) as progress:
            options: dict[str, Any] = {"keep": keep, "overwrite": overwrite, "show": progress.share}
            writing.write(self._model, passes, draws, store, **options)

    def predict_average(
        self, X: Any, groups: Any = None, weights: Any = None, *, client: Any = None
    ) -> dict[str, np.ndarray]:
        """The `mean` and `std` of the function's weighted average over each group of rows.

        `groups` and `weights` are each a column's name, an array or, on a grid, a DataArray. A row
        whose group is blank is in none. Each result has a value for each group, in the sorted
        order of `group`, and `n` counts its rows. Without `groups`, all rows are one group.
        """
        warn_if_overconfident(self._model)
        return average(self._model, X, groups, weights, client, self.missing)

    def predict_gradient(self, X: Any, return_std: bool = False, *, client: Any = None) -> Any:
        """The (rows, D) derivative of the mean, per second on a time column; and its std."""
        return predict.slopes(self._model, self._inputs(X, client), return_std)

    def update(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        y_variance: Any = None,
        client: Any = None,
    ) -> Self:
        """Absorb new rows at the fitted parameters and trend, without the old rows."""
        before = self._model.report
        passes = self._targets(X, y, y_variance, client, sample_weight=sample_weight)
        self._adopt(update(self._to_update(), passes))
        self._report_dropped(self.n_dropped_ - before.n_dropped, self.n_rows_ - before.n_rows)
        return self

    def _to_update(self) -> Any:
        return self._model

    def _attributes(self, model: Model) -> dict[str, Any]:
        return super()._attributes(model) | {
            "target_transform": model.transform,
            "noise": model.likelihood.name,
            "outliers": np.array(model.report.diagnostics.get("outliers", ()), int),
            **{f"trend_{k}": v for k, v in trend_coefficients(model)._asdict().items()},
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
