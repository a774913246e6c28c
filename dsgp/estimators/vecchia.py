"""The regressor that keeps its rows, for the best predictions."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from dsgp.approximations.vecchia.posterior import VecchiaPosterior
from dsgp.approximations.vecchia.tiling import Tiling
from dsgp.estimators.regression import Regressor
from dsgp.kernels import Kernel
from dsgp.model.fitted import Model
from dsgp.model.several import Several
from dsgp.preparation import PowerTransform
from dsgp.training.settings import Settings


class VecchiaGP(Regressor):
    """GP regression by inducing points for what is global, and neighbours for the rest.

    Every row counts, so the error keeps falling as N grows. The model contains its training rows:
    in memory if they are few, and else in a store on disk. The arguments and attributes that are
    not listed here are those of `SparseGP`.

    Parameters
    ----------
    n_inducing : int or "auto"
        M, which may be 0. The inducing inputs are placed, and not learned.
    n_neighbors : int or "auto"
        The nearest training rows that each prediction is conditioned on. N or more gives the
        exact GP.
    kernel : dsgp.kernels.Kernel or "auto"
        "auto" chooses the smoothness, warps, metric and scales from the data.
    noise : {"auto", "gaussian", "varying", "student-t"} or both of the last two
        Whether error bars follow how rough the data is nearby, and whether they have heavy tails
        and outliers are discounted. "auto" discounts them only if that clearly helps.
    trend : {"constant", "zero", "linear"}
        The prior mean. It is estimated by generalised least squares, and counts in the error bars.
    temp_dir : path, optional
        Where the sorted rows of a large model are kept until it is saved. On a cluster, all workers
        must share it. By default TMPDIR.

    Attributes
    ----------
    kernel_, n_neighbors_, target_transform_, noise_
        What was chosen. Each can be passed back in.
    objective_
        The log density of all the training targets.
    """

    def __init__(
        self,
        n_inducing: int | str = "auto",
        *,
        n_neighbors: int | str = "auto",
        kernel: Kernel | str | None = "auto",
        noise: Any = "auto",
        noise_variance: float | None = None,
        target_transform: PowerTransform | str | None = "auto",
        trend: str = "constant",
        inducing: Any = "auto",
        fixed: Any = (),
        max_iter: int | None = None,
        tol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        jitter: float | str = "auto",
        missing: str = "impute",
        temp_dir: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_inducing = n_inducing
        self.n_neighbors = n_neighbors
        self.kernel = kernel
        self.noise = noise
        self.noise_variance = noise_variance
        self.target_transform = target_transform
        self.trend = trend
        self.inducing = inducing
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.warm_start = warm_start
        self.jitter = jitter
        self.missing = missing
        self.temp_dir = temp_dir
        self.random_state = random_state
        self.verbose = verbose

    def _settings(self) -> Settings:
        return replace(super()._settings(), method="vecchia")

    def _attributes(self, model: Model) -> dict[str, Any]:
        assert isinstance(model.posterior, VecchiaPosterior)
        chosen = {"n_neighbors": model.posterior.n_neighbors, "noise": model.posterior.noise_kinds}
        return super()._attributes(model) | chosen

    def _to_update(self) -> Any:
        """New tiles go to `temp_dir`, which a model's file does not hold."""
        return _with_tilings(self._model, partial(replace, temp_dir=self.temp_dir))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds all the rows, since the store on disk may not outlive this model."""
        state = dict(super().__getstate__())
        if model := state.get("_fitted"):
            state["_fitted"] = _with_tilings(model, Tiling.held)
        return state


def _with_tilings(model: Any, change: Callable[[Tiling], Tiling]) -> Any:
    if isinstance(model, Several):
        return replace(model, models=tuple(_with_tilings(each, change) for each in model.models))
    return replace(model, posterior=replace(model.posterior, tiling=change(model.posterior.tiling)))
