"""Signs in a sample of detail too fine for a long lengthscale to feel, and the lengths to try.

Lengths are in standard deviations of the inputs.
"""

import numpy as np

from dsgp.kernels import Hint
from dsgp.robust import inliers
from dsgp.training.inducing import distinct

#: The lengthscale that points can just follow, in distances to a point's second neighbour.
_SPACINGS = 1.25
#: The spacing is measured at this many of the points.
_PROBES = 64
#: At most this many inputs are returned by each test.
_MOST_INPUTS = 2
#: Many bins are compared with this many. Each holds at least this many rows on average.
_COARSE_BINS, _ROWS_A_BIN = 8, 4
#: The bins span these quantiles of this many rows.
_SPAN, _SPAN_ROWS = (0.002, 0.998), 2048
#: Fine bins must gain this many standard errors, and this share of the target's variance.
_BIN_SIGNIFICANCE, _LEAST_GAIN = 5, 0.02
#: In an input's order, adjacent rows are compared with rows these many places apart.
_LAGS = (3, 4, 5, 6)


def spacing(x: np.ndarray, n_points: int) -> float:
    """The shortest lengthscale that this many of the (n, D) rows can follow."""
    from scipy.spatial.distance import cdist

    points = x[distinct(x, n_points)] if x.size else x[:1]
    if len(points) < 3:
        return 1.0
    second_neighbour = np.partition(cdist(points[:_PROBES], points), 2)[:, 2]
    return _SPACINGS * float(np.median(second_neighbour))


def by_bins(hint: Hint, n_points: int) -> dict[int, float]:
    """The inputs along which many bins explain more than few, each with the bins' width."""
    x, y = hint.x, hint.y
    bins = min(n_points, len(y) // _ROWS_A_BIN) // _COARSE_BINS * _COARSE_BINS
    if bins <= _COARSE_BINS:
        return {}
    gains, widths = np.zeros(x.shape[1]), np.ones(x.shape[1])
    for d in np.flatnonzero(hint.spread):
        low, high = np.quantile(inliers(x[:_SPAN_ROWS, d]), _SPAN)
        if high == low:
            continue
        fine = np.clip((x[:, d] - low) * (bins / (high - low)), 0, bins - 1).astype(int)
        (near, many), (far, few) = (
            within_groups(fine, y),
            within_groups(fine // (bins // _COARSE_BINS), y),
        )
        if many > few and near > 0:
            ratio = (far - near) / (many - few) / (near / (len(y) - many))  # an F statistic
            if ratio > 1 + _BIN_SIGNIFICANCE * np.sqrt(2 / (many - few)):
                gains[d] = (1 - 1 / ratio) * (far - near) / (len(y) * hint.variance)
        widths[d] = (high - low) / bins / hint.spread[d]
    return {d: widths[d] for d in _best(gains, _LEAST_GAIN)}


def by_neighbors(hint: Hint) -> dict[int, float]:
    """For few rows: the inputs along which adjacent targets are more alike than those a few apart.

    One standard error is enough, since a start that is not needed costs little here.
    """
    n, varying = len(hint.y), hint.spread > 0
    if n <= 2 * max(_LAGS) or varying.sum() < 2 or not np.ptp(hint.y):
        return {}
    scores = (hint.y - hint.y.mean()) / hint.y.std()
    ordered = scores[np.argsort(hint.x, axis=0, kind="stable")]  # (n, D)
    adjacent, *apart = (np.mean((ordered[k:] - ordered[:-k]) ** 2, axis=0) / 2 for k in (1, *_LAGS))
    gains = varying * (1 - adjacent / np.mean(apart, axis=0)) * np.sqrt(n)
    return {d: 2 * spacing(hint.x[:, [d]] / hint.spread[d], n) for d in _best(gains, 1)}


def _best(gains: np.ndarray, least: float) -> list[int]:
    return [int(d) for d in np.argsort(-gains)[:_MOST_INPUTS] if gains[d] > least]


def within_groups(groups: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """The sum of squares about the groups' means, and the number of groups."""
    counts = np.bincount(groups)
    means = np.bincount(groups, y) / np.maximum(counts, 1)
    return float(np.sum((y - means[groups]) ** 2)), int(np.count_nonzero(counts))
