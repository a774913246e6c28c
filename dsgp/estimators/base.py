"""What every estimator shares, whatever its likelihood."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import DataConversionWarning, NotFittedError

from dsgp.data import as_source
from dsgp.kernels import Kernel, SquaredExponential
from dsgp.model import file, predict, writing
from dsgp.model.advice import collapsed_noise, warn_if_overconfident
from dsgp.model.diagnosis import relevance
from dsgp.model.fit_several import fit_targets
from dsgp.model.fitted import Model
from dsgp.model.several import Several, each_target
from dsgp.model.summary import Summary, summary
from dsgp.passes import Passes
from dsgp.progress import Progress
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.controls import Controls, Record, Status
from dsgp.training.settings import Settings


class Estimator(BaseEstimator):
    kernel: Kernel | str | None
    missing: str
    verbose: bool | str
    _fitted: Model | Several
    noise_variance_: float

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        y_variance: Any = None,
        exposure: Any = None,
        client: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: Callable[[Record], Any] | None = None,
    ) -> Self:
        """Learn the parameters, and condition on every row.

        Parameters
        ----------
        X
            An array, a data frame, a path or URL, or what `open_data` returns.
        y
            The targets or their column's name, unless `X` names them. A regressor of numbers
            also takes (N, P) targets, or P names.
        sample_weight
            Each row's weight, or its column's name. 2 is the row twice, and 0 is no row.
        y_variance
            Each row's known noise variance, its column's name, or one number for all rows.
        exposure
            For counts: what the expected count is proportional to, in the same three forms.
        client
            The Dask client to run on; by default the current one, or else threads.
        checkpoint
            A folder that keeps the optimiser's state. If it holds one, the fit resumes.
        callback
            Called with each record of `history_`. Returning true stops the fit.
        """
        settings = self._settings()
        settings.check()
        if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; it is flattened"
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        previous = getattr(self, "_fitted", None) if settings.warm_start else None
        with Progress("fit", settings.verbose) as progress:
            kept = None if checkpoint is None else Checkpoint(checkpoint)
            controls = Controls(settings.max_time, kept, callback, partial(_show, progress))
            schema, labels = (
                previous and previous.schema,
                settings.likelihood_class.target == "class",
            )
            source = as_source(
                X,
                y,
                y_variance,
                target=True,
                sample_weight=sample_weight,
                exposure=exposure,
                schema=schema,
                labels=labels,
            )
            self._adopt(fit_targets(source, settings, controls, client, previous))
        self._report_dropped(self.n_dropped_, self.n_rows_)
        learned = self.history_ and "noise" not in settings.held
        for model in each_target(self._fitted):
            if learned and (collapse := collapsed_noise(model)):
                warnings.warn(collapse, stacklevel=2)
        return self

    def predict_to(
        self,
        X: Any,
        store: Any,
        *,
        keep: str | Sequence[str] | None = None,
        quantiles: Any = (),
        exceedance: Any = (),
        include_noise: bool = True,
        overwrite: bool = False,
        y_variance: Any = None,
        exposure: Any = None,
        client: Any = None,
    ) -> None:
        """Write `mean` and `std` to a zarr group, or to a `.nc`, `.parquet` or `.csv` file.

        `quantiles` and `exceedance` add columns such as `q0.95` and `p_above_30`.
        Three or more classes get a column `probability_<label>` each, and no others.
        `keep` names columns of `X` to copy beside them. An interrupted zarr output is resumed.
        """
        if not include_noise:
            warn_if_overconfident(self._model)
        passes = self._inputs(X, client, y_variance, include_noise, exposure)
        prediction = writing.prediction(self._model, include_noise, quantiles, exceedance)
        with Progress("predict", self.verbose) as progress:
            writing.write(
                self._model,
                passes,
                prediction,
                store,
                keep=keep,
                overwrite=overwrite,
                show=progress.share,
            )

    def objective(
        self,
        X: Any,
        y: Any = None,
        *,
        gradient: bool = False,
        sample_weight: Any = None,
        y_variance: Any = None,
        exposure: Any = None,
        client: Any = None,
    ) -> Any:
        """The method's log objective over these rows, at the fitted parameters. Higher is better.

        With `gradient=True`, also its gradients by `inducing`, `noise_variance` and each of the
        kernel's parameters, named as in `set_params`: `kernel__lengthscale`.
        """
        passes = self._targets(
            X, y, y_variance, client, training=True, sample_weight=sample_weight, exposure=exposure
        )
        return predict.objective(self._model, passes, gradient)

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        y_variance: Any = None,
        exposure: Any = None,
        client: Any = None,
    ) -> dict[str, Any]:
        """Held-out scores in one pass, with the counts `n` and `n_dropped`.

        For a number: rmse, mae, r2, smse, nlpd, msll and crps. For counts: rmse, mae, r2, deviance,
        d2 and nlpd. Both have coverage95, and worst_coverage95, its least over the quarters of the
        rows by predicted mean. For classes: accuracy, log_loss, nlpd and brier.
        """
        roles = {"sample_weight": sample_weight, "exposure": exposure}
        return predict.evaluate(self._model, self._targets(X, y, y_variance, client, **roles))

    def summary(self) -> Summary:
        """A readable report: the fit, the inputs that matter, and any advice."""
        return summary(self._model)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to one versioned file with no pickle in it, for `dsgp.load`."""
        settings = replace(self._model.settings, missing=self.missing, verbose=self.verbose)
        file.save(replace(self._model, settings=settings), path, overwrite)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. `kernel__lengthscale` and its like also reach the default kernel."""
        if params.get("kernel", self.kernel) is None and any("kernel__" in key for key in params):
            params["kernel"] = SquaredExponential()
        return super().set_params(**params)

    def _score(self, metric: str, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
        return float(
            np.nanmean(self.evaluate(X, y, sample_weight=sample_weight, **options)[metric])
        )

    def _report_dropped(self, dropped: int, kept: int) -> None:
        if dropped:
            message = f"left out {dropped:,} of {dropped + kept:,} rows for a missing value"
            warnings.warn(message, stacklevel=3)

    def _settings(self) -> Settings:
        return Settings(**copy.deepcopy(self.get_params(deep=False)))

    def _adopt(self, model: Model | Several) -> Self:
        """Take on a model, with copies of its values as the fitted attributes."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._fitted, report, models = model, model.report, each_target(model)
        found = [copy.deepcopy(self._attributes(each)) for each in models]
        if isinstance(model, Several):
            self.estimators_ = [clone(self)._adopt(each) for each in models]
            names = [name for name in found[0] if all(name in each for each in found)]
            found = [{name: _listed([each[name] for each in found]) for name in names}]
        for name, value in found[0].items():
            setattr(self, f"{name}_", value)
        self.objective_ = sum(each.objective for each in models)
        self.n_iter_, self.history_ = report.n_iter, [dict(each) for each in report.history]
        self.converged_, self.stop_reason_ = report.converged, report.stop_reason
        self.n_rows_, self.n_dropped_ = report.n_rows, report.n_dropped
        self.n_features_in_ = len(model.schema.columns)
        self.input_names_ = list(models[0].encoding.names)
        if model.schema.named:
            self.feature_names_in_ = np.array([c.name for c in model.schema.columns], dtype=object)
        return self

    def _attributes(self, model: Model) -> dict[str, Any]:
        """The fitted attributes of which each target has its own, without their last underscore."""
        parameters = model.posterior.parameters
        return model.likelihood.values() | {  # such as noise_variance
            "kernel": parameters.kernel,
            "inducing": model.inducing,
            "jitter": parameters.jitter,
            "relevance": relevance(model),
        }

    @property
    def _single_model(self) -> Model:
        if isinstance(model := self._model, Several):
            raise ValueError("this takes a model of one target: use one of gp.estimators_")
        return model

    @property
    def _model(self) -> Model | Several:
        if not hasattr(self, "_fitted"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._fitted

    def _inputs(
        self,
        X: Any,
        client: Any = None,
        y_variance: Any = None,
        noisy: bool = False,
        exposure: Any = None,
    ) -> Passes:
        model = self._model
        source = model.source(X, None, y_variance, target=False, noisy=noisy, exposure=exposure)
        return model.passes(source, client, self.missing)

    def _targets(
        self, X: Any, y: Any, y_variance: Any, client: Any, training: bool = False, **options: Any
    ) -> Passes:
        source = self._model.source(X, y, y_variance, target=True, **options)
        return self._model.passes(source, client, self.missing, training)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags


def _listed(values: list[Any]) -> Any:
    """The targets' values of an attribute, as an array if they are numbers."""
    return np.array(values) if isinstance(values[0], float) else values


def _show(progress: Progress, status: Status) -> None:
    text = status.stage + (f" ({status.rows:,} rows)" if status.rows else "")
    if status.objective_per_row is not None:
        text += f", objective {status.objective_per_row:.4f} a row"
    progress.show(status.fraction, text, status.seconds_left)
