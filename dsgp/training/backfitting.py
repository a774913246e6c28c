"""Finds cell effects in what one latent function leaves unexplained, by backfitting.

A sweep replaces the expected log likelihood by a quadratic with the slope g and the curvature w at
each row, and then solves for one table at a time. Over a cell's rows, let W be the sum of w, and G
that of g with the cell's own effect taken out. If a table's effects have the prior N(0, t), the
cell's posterior has the precision W + 1 / t and the mean G / (W + 1 / t).

While tables and their t are being chosen, effects are drawn from that posterior, as in a Gibbs
sampler. Means would fit part of the noise, and so hide the evidence for every further table.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, combinations, takewhile

import numpy as np

from dsgp.likelihoods import Likelihood
from dsgp.preparation.cell_effects import Axes, Binned, Bins, CellEffects, cells
from dsgp.rows import Rows

#: A column of numbers is cut at quantiles into each of these counts of bins.
_BIN_COUNTS = (4, 16, 64, 256)
#: A table has at most this many cells, and at least this many rows for each.
_MOST_CELLS, _ROWS_A_CELL = 2**15, 2
#: Pairs are sought among this many columns.
_PAIRED_COLUMNS = 16
#: The sweeps that follow a change of tables or of rows.
_SWEEPS = 4
#: The prior variances t among which each table chooses.
_VARIANCES = 2.0 ** np.arange(-12, 2.5, 0.5)[:, None]
#: A table must raise the log marginal likelihood by this many nats.
_LEAST_EVIDENCE = 8.0
#: A row's curvature is raised until it asks for no longer a Newton step than this.
_LONGEST_STEP = 3.0
#: The prior precision of the factor, whose prior mean is 1.
_FACTOR_PRECISION = 10.0
#: Quadrature takes this many rows at a time.
_BLOCK = 4096


def column_bins(column: int, values: np.ndarray, ordered: bool) -> list[Bins]:
    """A column's sets of bins: at quantiles if it is `ordered`, and one for each repeated value."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2:
        return []
    margin = np.diff(distinct).min() / 4  # so that rounding moves no value into another bin
    below, found = np.cumsum(counts) / counts.sum(), []
    for count in (count for count in _BIN_COUNTS if ordered and 2 * count <= len(distinct)):
        firsts = np.unique(np.searchsorted(below, np.arange(count) / count, "right"))
        low = distinct[firsts] - margin
        found.append((low, np.append(low[1:], distinct[-1] + margin)))
    commonest = np.argsort(-counts, kind="stable")[: _MOST_CELLS - 1]
    repeated = distinct[np.sort(commonest[counts[commonest] > 1])]
    found.append((repeated - margin, repeated + margin))
    by_size = {len(low) + 1: (low, high) for low, high in found if len(low) > 1}
    return [Bins(column, size, *ends) for size, ends in by_size.items()]


@dataclass(frozen=True)
class Backfitting:
    """The rows of one latent function, with its (n,) moments at them."""

    likelihood: Likelihood
    rows: Rows
    binned: Binned
    mean: np.ndarray
    variance: np.ndarray
    #: The most cells of all tables together.
    budget: int

    def search(
        self, bins: list[Bins], rng: np.random.Generator, out_of_time: Callable[[], bool]
    ) -> CellEffects:
        """Try each column, then pairs of the columns that had effects or come first in `bins`."""

        def extended(effects: CellEffects, candidates: Iterable[Axes]) -> CellEffects:
            coarsest_first = takewhile(lambda _: not out_of_time(), sorted(candidates, key=_size))
            return self.settled(self._sweep(effects, rng, coarsest_first), rng)

        effects = extended(CellEffects(), [(each,) for each in bins])
        columns = dict.fromkeys(each.column for each in chain(*effects.tables, bins))
        paired = list(columns)[:_PAIRED_COLUMNS]
        pairs = combinations((each for each in bins if each.column in paired), 2)
        return self.settled(extended(effects, [(a, b) for a, b in pairs if a.column != b.column]))

    def settled(self, effects: CellEffects, rng: np.random.Generator | None = None) -> CellEffects:
        for _ in range(_SWEEPS):
            effects = self._sweep(effects, rng) if effects.tables else CellEffects()
        return effects

    def _sweep(
        self, effects: CellEffects, rng: np.random.Generator | None, candidates: Iterable[Axes] = ()
    ) -> CellEffects:
        """Move each effect to its mean given the others or, with `rng`, to a draw.

        With draws, each table also chooses its t, and is dropped if it explains too little. Each
        candidate that explains enough becomes a further table.
        """
        g, w = self._quadratic(effects)

        def add(change: np.ndarray) -> float:
            """Update g for a change at each row. Returns the step in the shift that follows it."""
            step = (g.sum() - w @ change) / w.sum()
            np.subtract(g, w * (change + step), out=g)
            return float(step)

        centred = self.mean - np.average(self.mean, weights=w)
        slope = g @ centred - _FACTOR_PRECISION * (effects.factor - 1)
        step = float(slope / (w @ centred**2 + _FACTOR_PRECISION))
        factor, shift = effects.factor + step, effects.shift + add(step * self.mean)

        tables, room = {}, self.budget
        for axes in chain(effects.tables, candidates):
            if (size := _size(axes)) > min(room, _MOST_CELLS, len(g) / _ROWS_A_CELL):
                continue
            cell = cells(axes, self.binned)
            before, variances = effects.tables.get(axes, np.zeros((2, size)))
            total_w = np.bincount(cell, w, size)
            total_g = np.bincount(cell, g, size) + total_w * before
            fitted, after = _fitted_cells(axes, cell), np.zeros(size)
            # The last cell is never fitted, so its variance is t.
            if prior := _likeliest(total_g[fitted], total_w[fitted]) if rng else variances[-1]:
                variance = 1 / (total_w + 1 / prior)
                mean = total_g * variance
                if rng:
                    mean, variance = rng.normal(mean, np.sqrt(variance)), 0 * variance
                tables[axes] = np.where(fitted, [mean, variance], [[0.0], [prior]]).astype(
                    np.float32
                )
                after, room = tables[axes][0], room - size
            if (change := after - before).any():
                shift += add(change[cell])
        return CellEffects(factor, shift, tables)

    def _quadratic(self, effects: CellEffects) -> tuple[np.ndarray, np.ndarray]:
        """g and w, scaled as in a quasi-likelihood so that the variance of g is about w."""
        rows = self.rows.replace(effects=effects.at(self.binned, len(self.rows)))
        mean, variance = rows.with_effects(self.mean, self.variance)
        g, w = np.empty((2, len(rows)))
        for start in range(0, len(rows), _BLOCK):
            at = slice(start, start + _BLOCK)
            _, g[at], w[at], *_ = self.likelihood.expected(rows.take(at), mean[at], variance[at])
        g, w = rows.weighted(g), rows.weighted(np.maximum(w, np.abs(g) / _LONGEST_STEP))
        scale = w.sum() / (g @ g or 1)
        return scale * g, scale * w


def _size(axes: Axes) -> int:
    return math.prod(bins.size for bins in axes)


def _fitted_cells(axes: Axes, cell: np.ndarray) -> np.ndarray:
    """Which cells have an effect: not those of a last bin, nor those that would tell of one row."""
    counts = np.bincount(cell, minlength=_size(axes)).reshape([bins.size for bins in axes])
    return np.pad(counts[(slice(-1),) * len(axes)] > 1, (0, 1)).ravel()


def _likeliest(g: np.ndarray, w: np.ndarray) -> float:
    """A table's t, from each cell's G and W. 0 if the evidence for the table is too weak."""
    gain = w * _VARIANCES
    evidence = np.sum(g**2 * _VARIANCES / (1 + gain) - np.log1p(gain), axis=1) / 2
    return float(_VARIANCES[evidence.argmax(), 0]) if evidence.max() > _LEAST_EVIDENCE else 0.0
