"""A fitted model: plain, immutable data, which never refers to the source that it came from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.approximations import Posterior
from dsgp.data import Schema, Source, as_source
from dsgp.likelihoods import Likelihood
from dsgp.model.outputs import OneRow, Outputs
from dsgp.passes import Passes
from dsgp.preparation import Encoding, Preparation, Trend
from dsgp.training.settings import Settings, check_missing

_REPORT_KEYS = (
    *("n_rows", "n_dropped", "stop_reason", "n_iter", "history", "seconds"),
    *("target_mean", "target_variance", "known_variance", "diagnostics"),
)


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

    def to_record(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _REPORT_KEYS}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{key: record[key] for key in _REPORT_KEYS})

    @property
    def converged(self) -> bool:
        return self.stop_reason in ("converged", "fixed")


@dataclass(frozen=True)
class Model:
    settings: Settings
    schema: Schema
    encoding: Encoding
    trend: Trend
    #: Of the target less the trend, given the inputs less the trend's origin.
    posterior: Posterior
    report: Report

    @property
    def likelihood(self) -> Likelihood:
        return self.posterior.parameters.likelihood

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.posterior, self.trend)

    @cached_property
    def one_row(self) -> OneRow | None:
        """None where a row's values must be converted first."""
        return OneRow.of(self.posterior, self.trend) if self.schema.all_numbers else None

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
        prepare = Preparation(self.encoding, self.likelihood, self.trend)
        return Passes(source, size, client=client, drop=drop, prepare=prepare)
