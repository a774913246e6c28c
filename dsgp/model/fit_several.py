"""Fitting several targets: one fit to a weighted sum of them, then a short one for each.

A sum of draws from a GP is a draw from a GP with the same kernel. So one fit finds inducing
points and lengthscales that suit all the targets, which each then adjusts.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsgp.data import Column, MemorySource, Source
from dsgp.data.sentinels import check_targets
from dsgp.model.fit import fit
from dsgp.model.fitted import Model
from dsgp.model.several import Several, one_target
from dsgp.passes import Passes
from dsgp.passes.reductions import random_keys
from dsgp.rows import Rows
from dsgp.sums import added
from dsgp.training.adjust import SharedStart, shared_start_for
from dsgp.training.checkpoint import Checkpoint
from dsgp.training.controls import Controls
from dsgp.training.data import SCAN_SIZE, Reader
from dsgp.training.settings import Settings

MAX_TARGETS = 1000
#: The driver's sample has this many values. If that is all of them, the source is read only once.
_SAMPLE_VALUES = 2**23


def fit_targets(
    source: Source, settings: Settings, controls: Controls, client: Any, previous: Any
) -> Model | Several:
    """`fit`, for any number of targets."""
    schema, count = source.schema, len(source.schema.targets)
    if count < 2:
        return fit(source, settings, controls, client, previous)
    if settings.likelihood_class.target != "number":
        raise ValueError(f"y has {count} columns, but classes and counts must have one")
    if count > MAX_TARGETS:
        raise ValueError(f"y has {count:,} columns, and the limit is {MAX_TARGETS:,}")

    n_rows = source.n_rows
    share = _SAMPLE_VALUES / max(n_rows * len(schema.all_columns), 1)
    passes = Reader(source, n_rows, client, settings.missing).whole(SCAN_SIZE, None)
    sample, n_usable = _survey(passes, share)
    if share >= 1 and n_usable == n_rows:
        source = MemorySource(sample.replace(number=None), schema)

    train, starts = None, previous.models if previous else [None] * count
    if not previous and (shared := shared_start_for(settings)):
        _fit_mixture(shared, sample, source, settings, controls, client)
        train = shared.train
    models = [
        fit(
            one_target(source, p), settings, _own_controls(controls, p, count), client, start, train
        )
        for p, start in enumerate(starts)
    ]
    return Several(settings, schema, tuple(models), n_usable, passes.count_dropped(n_usable))


def _survey(passes: Passes, share: float) -> tuple[Rows, int]:
    """This share of the usable rows, and the count of them all. Every target must have some."""
    source = passes.source
    found = passes.reduce(partial(_draw, share), cost=0)
    for p, column in enumerate(source.schema.targets):
        if not (found and found["each"][p]):
            raise ValueError(
                f"the target {column.name or p!r} has no usable row, of {passes.n_rows}"
            )
    sample = Rows.join(found["sample"])
    for p, y in enumerate(sample.y.T):
        check_targets(y[~np.isnan(y)], one_target(source, p).schema)
    return sample, found["rows"]


def _draw(share: float, blocks: Iterable[Rows]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for rows in blocks:
        drawn = rows.take(random_keys(rows.number, 0) < share)
        each = np.count_nonzero(~np.isnan(rows.y), axis=0)
        found = added(found, {"sample": [drawn], "rows": len(rows), "each": each})
    return found


def _fit_mixture(
    shared: SharedStart,
    sample: Rows,
    source: Source,
    settings: Settings,
    controls: Controls,
    client: Any,
) -> None:
    """A fit to some of the sample, with half of any time limit, and a noise of its own."""
    whole = sample.take(~np.isnan(sample.y).any(axis=1))
    sample = whole if 2 * len(whole) > len(sample) else sample  # a gap adds noise to the sum
    wanted = shared.rows_needed(settings, source.n_rows)
    rows = sample.take(np.argsort(random_keys(sample.number, 1))[:wanted])
    rows = Rows(rows.x, _mixture(rows.y), weight=rows.weight)
    fit(
        MemorySource(rows, replace(source.schema, targets=(Column(""),))),
        replace(settings, noise_variance=None, fixed=settings.held - {"noise"}),
        replace(controls, max_time=controls.max_time and controls.max_time / 2),
        client,
        None,
        shared.learn,
    )


def _mixture(y: np.ndarray) -> np.ndarray:
    """A weighted sum of the (n, P) targets, in which one that is lacking counts as its mean."""
    known = np.ma.masked_invalid(y)
    known = known[:, known.ptp(axis=0).filled(0) > 0]
    if not known.size:
        return np.zeros(len(y))
    std = known.std(axis=0).data
    z = ((known - known.mean(axis=0)) / std).filled(0)
    correlation = z.T @ z / len(z)
    # Targets that are alike share a weight. Unequal weights keep a + b and a - b from hiding b.
    weights = np.linspace(1, 1.5, len(std)) / np.maximum((correlation**2).sum(axis=0), 1)
    for p in range(len(std)):  # the sign with which it does not cancel those before it
        weights[p] *= 1 if weights[:p] @ correlation[p, :p] >= 0 else -1
    # On a typical target's scale, to which any start values that the user gave refer.
    return z @ weights * (np.median(std) / np.std(z @ weights))


def _own_controls(controls: Controls, p: int, count: int) -> Controls:
    """Target p has a checkpoint of its own, and an equal share of the time that is left."""
    limit = controls.max_time and controls.elapsed + (controls.max_time - controls.elapsed) / (
        count - p
    )
    checkpoint = controls.checkpoint and Checkpoint(controls.checkpoint.folder / f"target-{p}")
    return replace(controls, checkpoint=checkpoint, max_time=limit)
