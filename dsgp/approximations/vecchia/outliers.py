"""Rows that their neighbours contradict. Each is given as much noise as explains it.

Student-t noise does the same: it is normal noise with a random variance for each row.
"""

from functools import partial
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.outliers import OUTLIER_Z, Outliers
from dsgp.approximations.vecchia.geometry import SearchSpace, cells
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.tiling import Tiling
from dsgp.data.tiles import Tile
from dsgp.rows import Rows

#: Z-scores are divided by their robust spread in the cell, or by this if that is less.
_LEAST_SPREAD = 0.5
#: A cell has at most this many rows, of which at most this share are outliers.
_CELL_ROWS, _MOST_OUTLIERS = 160, 0.2
#: An outlier's added variance is this many times its squared error.
_DISCOUNT = 100.0
_MEDIAN_ABSOLUTE_Z = 0.6745
#: The flops that take as long as reading a stored row.
_READING_FLOPS = 4000


def discount_outliers(prior: Prior, space: SearchSpace, rows: Rows) -> Rows:
    """The rows, with an `excess` variance that is above zero for the outliers."""
    rows, excess = rows.replace(excess=None), np.zeros(len(rows))
    for members in cells(space.of_rows(rows), _CELL_ROWS):
        excess[members] = prior.with_nugget(partial(_excess, prior, rows.take(members)))
    return rows.replace(excess=excess)


def _excess(prior: Prior, rows: Rows, nugget: float) -> np.ndarray:
    """Remove the row with the worst leave-one-out z-score until none is far out, then judge those.

    They go one at a time, because an outlier also gives its neighbours large z-scores.
    """
    kernel, u, _ = prior.parameters.kernel.split(rows.x)
    with blas.Workspace(tolerance=prior.tolerance) as space:
        k = kernel.cross(u, u, space)[0].copy()
    covariance = blas.add_to_diagonal(k, prior.noise(rows)[0] + nugget)
    factor = blas.solve_upper(blas.cholesky_upper(covariance.copy()), np.eye(len(rows)))
    precision, y = factor @ factor.T, rows.y - np.median(rows.y)
    kept, excess = np.ones(len(rows), bool), np.zeros(len(rows))
    while True:
        z = np.abs(precision @ y) / np.sqrt(np.where(kept, precision.diagonal(), np.inf))
        worst = int(np.nanargmax(z))
        if z[worst] < OUTLIER_Z * _LEAST_SPREAD or np.sum(~kept) >= int(_MOST_OUTLIERS * len(rows)):
            break
        kept[worst] = False
        blas.ger(precision, precision[worst] / -precision[worst, worst], precision[worst].copy())
        precision[worst] = precision[:, worst] = 0
    weights = covariance[~kept] @ precision
    errors = y[~kept] - weights @ y
    variances = covariance.diagonal()[~kept] - np.sum(weights * covariance[~kept], axis=1)
    spread = max(np.median(z[kept]) / _MEDIAN_ABSOLUTE_Z, _LEAST_SPREAD)
    excess[~kept] = _DISCOUNT * errors**2 * (errors**2 > (OUTLIER_Z * spread) ** 2 * variances)
    return excess


def outliers_in(tiling: Tiling, client: Any, tiles: list[Tile] | None = None) -> Outliers:
    """The rows that are discounted in all the tiles, or in some."""
    return tiling.tasks(_READING_FLOPS, client, tiles).reduce(_in_tile)


def _in_tile(tile: Tile) -> Outliers:
    rows = tile.read()
    found = rows.take(rows.excess > 0)
    return Outliers.none() + Outliers(len(found), found.number, found.excess)
