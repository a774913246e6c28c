"""The variance of a weighted sum of predictions' errors, in time about linear in the rows.

The error is a'(f + noise) over the rows and their neighbours, with a = C'w as in `covariance`. The
parts from the noise and from the global coefficients are exact. That from the residual process is
a sum over pairs of cells of nearby rows: every near pair, and a weighted sample of the far ones.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsgp.approximations.posterior import prior_variance_of_sum
from dsgp.approximations.vecchia.geometry import cells
from dsgp.blas import Workspace

if TYPE_CHECKING:
    from dsgp.approximations.vecchia.posterior import VecchiaPosterior

#: Every pair is summed if the rows and their neighbours are no more than this many points.
_EXACT_POINTS = 2**15
#: A cell's rows have up to this many points to themselves.
_CELL_POINTS = 256
#: A cell is paired with this many nearest, then with one in each such growth of the rank.
_NEAR_CELLS, _RANK_RATIO = 12, 1.5
#: A cell is drawn as if it had at least this share of the largest one's variance.
_LEAST_SHARE = 1e-6


class _Cell(NamedTuple):
    """Some rows' share of the error, over the p points that they involve."""

    u: np.ndarray  # (p, E): the points as the inner kernel sees them
    a: np.ndarray  # (p,)
    labels: np.ndarray  # (p,): a training row's number, or a negative one for a row of the sum
    noise: np.ndarray  # (p,)
    h: np.ndarray  # (M + trend,): a' features
    centre: np.ndarray  # in the search space


def variance_of_sum(posterior: "VecchiaPosterior", x: np.ndarray, weights: np.ndarray) -> float:
    parts, size = list(_cells(posterior, x, weights)), posterior.prior.n_inducing
    kernel = posterior.prior.points(x[:1]).kernel
    u, a, labels, noise = (np.concatenate(field) for field in list(zip(*parts, strict=True))[:4])
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    a, h = np.bincount(places, a), np.sum([cell.h for cell in parts], axis=0)
    total = a**2 @ noise[firsts] + posterior.global_variance(h[None])[0]
    if len(firsts) <= _EXACT_POINTS:
        return float(total + prior_variance_of_sum(kernel, u[firsts], a) - h[:size] @ h[:size])

    space = Workspace(tolerance=posterior.prior.tolerance)

    def covariance(p: _Cell, q: _Cell) -> float:
        space.reset()
        return float(p.a @ kernel.cross(p.u, q.u, space)[0] @ q.a - p.h[:size] @ q.h[:size])

    own = np.array([covariance(cell, cell) for cell in parts])
    std = np.sqrt(np.maximum(own, _LEAST_SHARE * own.max() + np.finfo(float).tiny))
    pairs = _pairs(np.array([cell.centre for cell in parts]), std).items()
    between = sum(count * covariance(parts[i], parts[j]) for (i, j), count in pairs)
    return float(total + own.sum() + between)


def _cells(posterior: "VecchiaPosterior", x: np.ndarray, weights: np.ndarray) -> Iterator[_Cell]:
    for batch, kriging in posterior.krigings(x):
        scale = posterior.scale(x[batch], posterior.moments_of(kriging))
        w, places = weights[batch] * np.sqrt(scale), posterior.tiling.space(x[batch])
        labels = np.append(kriging.neighbours.number, -1 - batch)
        noise = np.append(kriging.noise, np.zeros(len(batch)))
        for rows in cells(places, max(_CELL_POINTS * len(batch) / len(labels), 1)):
            a = w[rows] @ kriging.error_operator[rows]
            used, h = np.flatnonzero(a), w[rows] @ kriging.h[rows]
            if len(used):
                own = (values[used] for values in (kriging.points.u, a, labels, noise))
                yield _Cell(*own, h, places[rows].mean(axis=0))  # type: ignore[call-arg]


def _pairs(centres: np.ndarray, std: np.ndarray) -> dict[tuple[int, int], float]:
    """Pairs of different cells, and how many ordered pairs each stands for.

    Within a range of ranks by distance, a partner is drawn in proportion to its `std`.
    """
    n, rng = len(centres), np.random.default_rng(0)
    growing = _NEAR_CELLS * _RANK_RATIO ** np.arange(np.log(n) / np.log(_RANK_RATIO))
    edges = np.unique(np.minimum(np.append(np.arange(_NEAR_CELLS), growing), n - 1).astype(int))
    counts: dict[tuple[int, int], float] = {}
    for i, centre in enumerate(centres):
        others = np.argsort(np.sum((centres - centre) ** 2, axis=1))
        others = others[others != i]
        sums = np.append(0, np.cumsum(std[others]))
        drawn = others[np.searchsorted(sums[1:], rng.uniform(sums[edges[:-1]], sums[edges[1:]]))]
        for j, count in zip(drawn, np.diff(sums[edges]) / std[drawn], strict=True):
            pair = min(i, j), max(i, j)
            counts[pair] = counts.get(pair, 0) + count
    return counts
