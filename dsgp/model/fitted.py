"""A fitted model: plain, immutable data, which never refers to the rows that it came from."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dsgp.data import Schema, Source, as_source
from dsgp.maths.likelihoods import Likelihood
from dsgp.maths.one_row import OneRow
from dsgp.maths.outputs import Outputs, prepared
from dsgp.maths.posterior import Posterior
from dsgp.maths.trend import Trend
from dsgp.model.settings import Settings, check_missing
from dsgp.passes import Passes


@dataclass(frozen=True)
class Report:
    """How the fit went, and what it saw."""

    n_rows: int
    n_dropped: int
    stop_reason: str
    n_iter: int
    history: list[dict[str, Any]]
    seconds: float
    target_mean: float
    target_variance: float
    #: Whether the rows came with known noise variances.
    known_variance: bool
    #: Measures on a sample of the training rows, from which the summary's advice is drawn.
    diagnostics: dict[str, Any]

    @property
    def converged(self) -> bool:
        return self.stop_reason in ("converged", "fixed")


@dataclass(frozen=True)
class Model:
    settings: Settings
    schema: Schema
    trend: Trend
    likelihood: Likelihood
    #: Of the target less the trend, given the inputs less the trend's origin.
    posterior: Posterior
    report: Report

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.posterior, self.trend, self.likelihood)

    @cached_property
    def one_row(self) -> OneRow | None:
        """None where a row's values must be converted first."""
        return OneRow(self.posterior, self.trend) if self.schema.all_numbers else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "one_row"}

    @property
    def inducing(self) -> np.ndarray:
        return self.posterior.parameters.inducing + self.trend.origin

    def source(
        self, X: Any, y: Any = None, y_variance: Any = None, *, target: bool, **options: bool
    ) -> Source:
        """A user's data, with its columns matched to the model's."""
        source = as_source(X, y, y_variance, target=target, schema=self.schema, **options)
        if target and self.report.known_variance and not source.has_variance:
            raise ValueError(
                "the model was fitted with y_variance, so these rows need one too; "
                "pass y_variance=0 (--y-variance 0) if they have no known noise"
            )
        return source

    def passes(self, source: Source, client: Any, missing: str) -> Passes:
        """Passes over the rows as the GP sees them."""
        size, drop = len(self.posterior.parameters.inducing), check_missing(missing)
        prepare = partial(prepared, self.trend, self.likelihood)
        return Passes(source, size, client=client, drop=drop, prepare=prepare)
