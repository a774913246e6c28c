"""A fitted model: plain, immutable data, which never refers to the source that it came from."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.approximations import Posterior
from dsgp.data import Schema, Source, as_source
from dsgp.likelihoods import Likelihood
from dsgp.model.extrapolation import InputRanges, RangeCheck
from dsgp.model.fingerprint import Fingerprint
from dsgp.model.outputs import OneRow, Outputs
from dsgp.model.transformed import TransformedOutputs
from dsgp.passes import Passes
from dsgp.preparation import Encoding, PowerTransform, Preparation, Trend
from dsgp.preparation.encoding import has_many_levels
from dsgp.rows import Prepare
from dsgp.training.settings import Settings, check_missing

_REPORT_KEYS = (
    *("n_rows", "weight", "n_dropped", "stop_reason", "n_iter", "history", "seconds"),
    *("target_mean", "target_variance", "known_variance", "diagnostics", "log_jacobian"),
)


@dataclass(frozen=True)
class Report:
    """How the fit went, and what it saw."""

    n_rows: int
    #: The sum of the rows' weights.
    weight: float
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
    #: What the target's transform adds to the posterior's objective.
    log_jacobian: float
    ranges: InputRanges
    #: None where there are so many rows that leaving one out changes nothing.
    fingerprint: Fingerprint | None

    def to_record(self) -> dict[str, Any]:
        parts = {
            "ranges": vars(self.ranges),
            "fingerprint": self.fingerprint and self.fingerprint.to_record(),
        }
        return {key: getattr(self, key) for key in _REPORT_KEYS} | parts

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(
            **{key: record[key] for key in _REPORT_KEYS},
            ranges=InputRanges(**record["ranges"]),
            fingerprint=record["fingerprint"] and Fingerprint.from_record(record["fingerprint"]),
        )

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
    #: Applied to the target before the trend is taken off.
    transform: PowerTransform | None

    @property
    def objective(self) -> float:
        """The log objective of the training targets, in their own units."""
        return self.posterior.objective + self.report.log_jacobian

    def log_jacobian(self, passes: Passes) -> float:
        """What the transform adds to an objective over these rows."""
        return passes.reduce(self.transform.total_log_jacobian, cost=0) if self.transform else 0.0

    @property
    def likelihood(self) -> Likelihood:
        return self.posterior.parameters.likelihood

    @cached_property
    def outputs(self) -> Outputs:
        if self.transform:
            widths = self.report.ranges.high - self.report.ranges.low
            return TransformedOutputs(self.posterior, self.trend, self.transform, widths)
        return Outputs(self.posterior, self.trend)

    @cached_property
    def one_row(self) -> OneRow | None:
        """None where a row's values, or its results, must be converted."""
        plain = self.schema.all_numbers and self.encoding.is_identity and not self.transform
        return OneRow.of(self.posterior, self.trend, self.report.ranges.limits()) if plain else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "one_row"}

    @property
    def inducing(self) -> np.ndarray:
        return self.posterior.parameters.inducing + self.trend.origin

    def source(
        self, X: Any, y: Any = None, y_variance: Any = None, *, target: bool, **options: Any
    ) -> Source:
        """A user's data, with its columns matched to the model's."""
        options.setdefault("ignored", self.encoding.ignored)
        source = as_source(X, y, y_variance, target=target, schema=self.schema, **options)
        if target and self.report.known_variance and not source.has_variance:
            raise ValueError(
                "the model was fitted with y_variance, so these rows need one too; "
                "pass y_variance=0 (--y-variance 0) if they have no known noise"
            )
        self.settings.check_exposure(source.has_exposure)
        self.settings.check_weight(source.has_weight)
        if (exposure := self.schema.exposure) and not source.has_exposure:
            remedy = "pass exposure=1 (--exposure 1) for counts in one unit of it"
            if target:
                raise ValueError(
                    f"the model was fitted with an exposure, so these rows need one too; {remedy}"
                )
            if exposure.name:
                message = f"the data lacks the exposure {exposure.name!r}, which is taken to be 1"
                warnings.warn(message, stacklevel=4)
        return source

    def prepare(self, training: bool = False) -> Prepare:
        encoding = replace(self.encoding, training=training)
        preparation = Preparation(encoding, self.likelihood, self.trend, self.transform)
        return RangeCheck(preparation, self.report.ranges)

    def passes(
        self,
        source: Source,
        client: Any,
        missing: str,
        training: bool = False,
        prepared: bool = True,
    ) -> Passes:
        """Passes over the rows as the GP sees them. If `training`, they are those of the fit."""
        layout, drop = self.posterior.layout, check_missing(missing)
        prepare = self.prepare(training) if prepared else None
        # Among many levels, new rows are bound to bring new ones.
        imputed = tuple(
            i
            for i, column in enumerate(self.schema.columns)
            if missing == "impute" or (has_many_levels(column) and not training)
        )
        passes = Passes(source, layout, client=client, drop=drop, prepare=prepare, imputed=imputed)
        return passes.on_device()
