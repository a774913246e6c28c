"""From a source and settings to a model."""

import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from dsgp import blas, memory
from dsgp.data import MemorySource, Rows, Schema, Source, as_source
from dsgp.kernels import Hint, SquaredExponential
from dsgp.maths.methods import method_named
from dsgp.maths.trend import Trend
from dsgp.model.diagnosis import diagnose
from dsgp.model.fitted import Model, Report
from dsgp.model.settings import Settings, digest
from dsgp.objective.collapsed import Reduce
from dsgp.passes import Passes
from dsgp.training import inducing, stages
from dsgp.training.problem import ExactProblem, Problem, SparseProblem
from dsgp.training.starts import Starts
from dsgp.training.survey import Survey, sample_size, survey
from dsgp.training.trainer import Controls, Result, Status, Trainer, conditioned

#: The survey's blocks are those of a model with this many inducing points.
_SURVEY_WIDTH = 16
#: Start values are found from this many rows.
_HINT_ROWS = 2**14


def fit(
    source: Source, settings: Settings, controls: Controls, client: Any, previous: Model | None
) -> Model:
    """Fit a model, starting from `previous` if there is one."""
    return _Fit(source, settings, controls, client, previous).model()


class _Fit:
    def __init__(
        self,
        source: Source,
        settings: Settings,
        controls: Controls,
        client: Any,
        previous: Model | None,
    ) -> None:
        self.source, self.schema, self.controls, self.client = (
            source,
            source.schema,
            controls,
            client,
        )
        self.exact, self.warm = settings.method == "exact", previous is not None
        self.settings = _warmed(settings, previous, source.schema) if previous else settings
        self.original = settings
        self.n_rows, self.seed = self._pinned()
        self.given = _given_inducing(self.settings.inducing, self.schema)
        self.size = min(settings.n_inducing, self.n_rows) if self.given is None else len(self.given)
        self.kernel = self.settings.kernel or SquaredExponential()
        self._check_early()
        self.survey = self._surveyed()
        self.trend = Trend.fit(
            settings.trend, self.survey.moments, shift=self.kernel.shift_invariant
        )
        self.sample: Rows = self.trend.remove(self.survey.sample)

    def _pinned(self) -> tuple[int, int]:
        """The row count and the seed, which a resumed fit takes from its checkpoint."""
        n_rows, seed, checkpoint = (
            self.source.n_rows,
            self.settings.seed(),
            self.controls.checkpoint,
        )
        if checkpoint:
            checkpoint.claim("another model", self.original.identity())
            if checkpoint.state:
                seed = checkpoint.stored("seed")
                if not self.source.in_memory and n_rows > checkpoint.stored("row count"):
                    n_rows = checkpoint.stored("row count")
                    warnings.warn(
                        f"the data has grown to {self.source.n_rows:,} rows since the checkpoint "
                        f"was made. The fit carries on with the first {n_rows:,}; `update` can "
                        "add the rest",
                        stacklevel=6,
                    )
            columns = digest(self.schema.to_json())
            checkpoint.claim("other data", {"seed": seed, "row count": n_rows, "columns": columns})
        return n_rows, seed

    def _check_early(self) -> None:
        """Refuse what can be refused before a pass over the data."""
        if self.exact:
            remedy = "use SparseGP, or at most {} rows"
            memory.check_square(f"an exact GP on {self.n_rows:,} rows", self.n_rows, 6, remedy)
        else:
            remedy = "use at most {}, and more rows rather than more inducing points"
            memory.check_square(f"a fit with {self.size:,} inducing points", self.size, 16, remedy)
        if self.settings.noise_variance == 0 and not self.source.has_variance:
            raise ValueError("noise_variance may be 0 only when y_variance is given")
        width = len(self.schema.input_names)
        self.kernel.resolve(self._named(Hint.of(np.vstack([np.zeros(width), np.eye(width)]))))

    def _passes(self, source: Source, size: int, **options: Any) -> Passes:
        n_rows = self.n_rows if source is self.source else None
        drop = self.settings.missing == "drop"
        return Passes(source, size, client=self.client, drop=drop, n_rows=n_rows, **options)

    def _surveyed(self) -> Survey:
        self.controls.show(Status("reading", self.n_rows))
        width, before = len(self.schema.input_names), self.controls.elapsed
        size = self.n_rows if self.exact else sample_size(self.size, width)
        found = survey(
            self._passes(self.source, _SURVEY_WIDTH).reduce, self.n_rows, size, self.seed
        )
        if not found.complete:
            self.controls.reading = self.controls.elapsed - before
        elif found.moments.n < self.n_rows:  # number the rows as if the dropped had never been
            kept = self._passes(MemorySource(found.in_order(), self.schema), _SURVEY_WIDTH)
            found = survey(kept.reduce, kept.n_rows, size, self.seed)
        if self.settings.noise_variance == 0 and found.least_variance == 0:
            raise ValueError("noise_variance is 0, so every row's y_variance must be above 0")
        if self.controls.checkpoint:
            values = digest([vars(found.moments), found.sample, found.least_variance])
            self.controls.checkpoint.claim("other data", {"values": values})
        return found

    def _named(self, hint: Hint) -> Hint:
        return replace(
            hint,
            names=tuple(self.schema.input_names) if self.schema.named else (),
            is_time=tuple(column.kind == "time" for column in self.schema.input_columns),
        )

    def _problem(self) -> Problem:
        found, settings = self.survey, self.settings
        rows = self.trend.remove(found.in_order()) if found.complete else None
        if self.exact:
            return ExactProblem(self.sample, rows)

        @lru_cache(maxsize=1)
        def reduce_over(n: int, size: int) -> Reduce:
            if n == found.moments.n and rows is None:
                return self._passes(self.source, size, prepare=self.trend.remove).reduce
            held = rows if rows and n == found.moments.n else self.sample.take(slice(n))
            return self._passes(MemorySource(held, self.schema), size).reduce

        method = method_named(settings.method, settings.pep_power)
        jitter = None if settings.jitter == "auto" else float(settings.jitter)
        return SparseProblem(method, reduce_over, found.moments.n, jitter, found.least_variance)

    def _starts(self, problem: Problem) -> Starts:
        settings, moments = self.settings, self.survey.moments
        x, y, _ = self.sample.take(slice(_HINT_ROWS))
        assert y is not None
        spread = moments.spread[:-1]
        hint = self._named(
            Hint(x, y, self.trend.unexplained(moments), spread, np.ones_like(spread))
        )
        z, fixed = settings.inducing, settings.held
        sites = inducing.distinct(self.sample.x, self.size + 1)
        if self.given is not None:
            z = self.given - self.trend.origin
        elif self.exact or len(sites) <= self.size:
            # With a point at every distinct input the model is exact, and nowhere is better.
            self.size = min(self.size, len(sites))
            z, fixed = self.sample.x[sites[: self.size]], fixed | {"inducing"}
        noise = None if settings.noise_variance is None else float(settings.noise_variance)
        return Starts(self.kernel, noise, z, fixed, self.sample, hint, moments.n, problem.jitter)

    def _trained(self, problem: Problem, starts: Starts) -> Result:
        settings = self.settings
        if settings.max_iter == 0 or starts.all_fixed:
            reason = "fixed" if starts.all_fixed else "max_iter"
            return Result(conditioned(problem, starts.plain(self.size)), reason, 0, [])
        placed = isinstance(starts.inducing, np.ndarray) or "inducing" in starts.fixed
        race_size = self.size if placed else min(self.size, stages.RACE_SIZE)
        plan = stages.plan(
            problem.n_rows,
            len(self.sample.x),
            self.size,
            problem.work,
            race_rows=512 if self.exact else max(2048, 8 * race_size),
            race_size=race_size,
            # A start that is given whole may be an optimum, which a sample would only spoil.
            direct=self.warm or (placed and self.survey.complete and not starts.open),
            max_iter=settings.max_iter,
            tol=settings.tol,
        )
        return Trainer(problem, starts, plan, self.controls).fit()

    def model(self) -> Model:
        with blas.one_thread:
            problem = self._problem()
            starts = self._starts(problem)
            result = self._trained(problem, starts)
            diagnostics = diagnose(result.posterior, self.trend, self.sample)
        moments = self.survey.moments
        report = Report(
            n_rows=moments.n,
            n_dropped=self.n_rows - moments.n,
            stop_reason=result.stop_reason,
            n_iter=result.n_iter,
            history=result.history,
            seconds=self.controls.elapsed,
            target_mean=float(moments.mean[-1]),
            target_variance=Trend.fit("constant", moments, shift=False).unexplained(moments),
            known_variance=self.source.has_variance,
            diagnostics=diagnostics,
        )
        return Model(self.original, self.schema, self.trend, result.posterior, report)


def _warmed(settings: Settings, previous: Model, schema: Schema) -> Settings:
    """The settings with the last fit's parameters as the start."""
    if previous.schema.input_names != schema.input_names:
        raise ValueError("warm_start needs the same inputs as the last fit: set it to False")
    found, before, now = (
        previous.posterior.parameters,
        previous.settings.identity(),
        settings.identity(),
    )

    def kept(*names: str) -> bool:  # a start that the user has changed since is the newer word
        return all(before[name] == now[name] for name in names)

    start: dict[str, Any] = {}
    if kept("kernel"):
        start["kernel"] = found.kernel
    if kept("noise_variance"):
        start["noise_variance"] = found.noise_variance
    if kept("inducing", "n_inducing") and settings.method != "exact":
        whole = not isinstance(settings.inducing, str) or len(found.inducing) == settings.n_inducing
        start["inducing"] = previous.inducing if whole else settings.inducing
    return replace(settings, **start)


def _given_inducing(given: Any, schema: Schema) -> np.ndarray | None:
    """The user's inducing inputs, as numbers laid out like `inducing_` or as data like X."""
    if isinstance(given, str):
        return None
    width = len(schema.input_names)
    if hasattr(given, "columns") or np.asarray(given).dtype.kind == "M":
        source = as_source(given, target=False, schema=schema)
        given = Rows.join(list(source.read(0, source.n_rows))).x
    z = np.array(given, dtype=float, order="C")
    if z.ndim != 2 or z.shape[1] != width or not len(z) or not np.isfinite(z).all():
        raise ValueError(
            f"inducing must be a finite array of shape (M, {width}), but has shape {z.shape}"
        )
    return z
