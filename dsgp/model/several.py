"""Several targets: a model for each, behind one object."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dsgp.data import Schema, Source
from dsgp.model.fitted import Model, Report
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.training.settings import Settings


class TargetPasses(NamedTuple):
    """Passes over the rows as the source gives them, and as each target's model sees them."""

    unprepared: Passes
    each: list[Passes]


@dataclass(frozen=True)
class Several:
    settings: Settings
    schema: Schema
    models: tuple[Model, ...]
    #: The rows that have any target, and those that were left out of every model.
    n_rows: int
    n_dropped: int
    one_row: ClassVar[None] = None

    @property
    def names(self) -> list[str]:
        """The targets' names or, if they have none, their positions."""
        return [column.name or str(p) for p, column in enumerate(self.schema.targets)]

    @property
    def report(self) -> Report:
        """That of the least finished target, with the row counts of all."""
        reports = (model.report for model in self.models)
        least = min(
            reports, key=lambda report: (report.stop_reason != "max_time", report.converged)
        )
        return replace(least, n_rows=self.n_rows, n_dropped=self.n_dropped)

    def seeds(self, seed: int) -> list[int]:
        """A seed for each target, so that their draws are independent."""
        return np.random.SeedSequence(seed).generate_state(len(self.models)).tolist()

    def source(self, X: Any, y: Any = None, y_variance: Any = None, **options: Any) -> Source:
        options["ignored"] = set.intersection(*(each.encoding.ignored for each in self.models))
        return replace(self.models[0], schema=self.schema).source(X, y, y_variance, **options)

    def passes(self, source: Source, client: Any, missing: str, training: bool = False) -> Any:
        each = [
            model.passes(one_target(source, p), client, missing, training)
            for p, model in enumerate(self.models)
        ]
        return TargetPasses(self.models[0].passes(source, client, missing, prepared=False), each)

    def updated(self, models: Iterable[Model], passes: TargetPasses) -> "Several":
        used = passes.unprepared.reduce(_count, cost=0)
        n_rows, n_dropped = (
            self.n_rows + used,
            self.n_dropped + passes.unprepared.count_dropped(used),
        )
        return Several(self.settings, self.schema, tuple(models), n_rows, n_dropped)


def one_target(source: Source, p: int) -> Source:
    """The rows that have target p, with that target alone."""
    return source.selecting(source.schema.targets[p], partial(_with_target, p))


def _with_target(p: int, rows: Rows) -> Rows:
    rows = rows.replace(y=rows.y[:, p].copy())
    lacking = np.isnan(rows.y)
    return rows.take(~lacking) if lacking.any() else rows


def _count(blocks: Iterable[Rows]) -> int:
    return sum(map(len, blocks))


def stacked(results: Sequence[Any]) -> Any:
    """The targets' per-row results as one, in which the targets' axis follows the rows'."""
    first = results[0]
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*results, strict=True)))
    if not hasattr(first, "dims"):
        return np.stack(results, axis=1)
    import xarray

    last = [dim for dim in first.dims if dim == f"{first.name}_index"]
    return xarray.concat(results, "target").transpose(..., "target", *last)


def each_target(model: Model | Several) -> tuple[Model, ...]:
    return model.models if isinstance(model, Several) else (model,)


def by_key(results: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Each value as a (P,) array, with NaN for a target that lacks it."""
    keys = max(results, key=len)
    return {key: np.array([each.get(key, np.nan) for each in results]) for key in keys}


def per_target(combine: Callable[[list[Any]], Any] = stacked) -> Callable[[Any], Any]:
    """Lets a function of a model and its passes take `Several`, by calling it for each target."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(model: Model | Several, passes: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(model, Model):
                return function(model, passes, *args, **kwargs)
            pairs = zip(model.models, passes.each, strict=True)
            return combine([function(*pair, *args, **kwargs) for pair in pairs])

        return call

    return decorate
