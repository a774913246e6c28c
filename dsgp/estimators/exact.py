"""The full GP regressor."""

from dataclasses import replace
from typing import Any

from dsgp.estimators.regression import Regressor
from dsgp.kernels import Kernel
from dsgp.preparation import PowerTransform
from dsgp.training.settings import Settings


class ExactGP(Regressor):
    """The full GP, in O(N^3) time and O(N^2) memory: for up to about 10,000 rows.

    The arguments and attributes are those of `SparseGP`. A saved model holds the training rows.
    """

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        *,
        noise: str = "gaussian",
        noise_variance: float | None = None,
        target_transform: PowerTransform | str | None = None,
        trend: str = "constant",
        unknown_mean: bool = False,
        fixed: Any = (),
        max_iter: int | None = None,
        tol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        missing: str = "error",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.noise_variance = noise_variance
        self.target_transform = target_transform
        self.trend = trend
        self.unknown_mean = unknown_mean
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.warm_start = warm_start
        self.missing = missing
        self.random_state = random_state
        self.verbose = verbose

    def _settings(self) -> Settings:
        return replace(super()._settings(), method="exact")
