"""What is left in a fit's residuals: likeness of neighbours, far targets, and unused inputs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from dsgp.approximations import Posterior
from dsgp.kernels import Hint, Kernel
from dsgp.rows import Rows
from dsgp.training.data import SCAN_SIZE, TrainingData
from dsgp.training.inducing import distinct

#: Residuals are found for this many random rows, a block at a time.
_RANDOM_ROWS, _BLOCK = 4096, 1024
#: They are also found for this many of the most extreme targets, and of the closest pairs of rows.
_EXTREMES, _PAIRS = 32, 2048
#: Pairs are sought among this many rows in up to this many dimensions, where a tree is quick. In
#: more, they are sought among `_RANDOM_ROWS`, in the widest of them.
_POOL, _FEW_DIMENSIONS, _MOST_DIMENSIONS = 2**17, 3, 8
#: A coordinate is ignored if its spread is below this share of the widest one's.
_NARROW = 1e-3
#: An input is switched off below this share of the greatest inverse lengthscale.
_SWITCHED_OFF = 0.1
#: Residuals are clipped at this quantile of their size, so that a few cannot make a correlation.
_CLIP = 0.98
#: Neighbours are alike at this correlation, if it is this many standard errors above zero.
_LEAST_CORRELATION, _SIGNIFICANCE = 0.1, 4
#: The standardised residuals' scale is found from this quantile of their size.
_BULK = 0.8
#: An outlier is this many of those scales away, and this share of the targets' own scale.
_OUTLYING, _VISIBLE = 6, 0.1
#: Outliers matter if they add this share to the others' squared residuals. This many are named.
_HARM, _NAMED = 0.25, 5
#: The residuals are regressed on this many cosines of each input's ranks.
COSINES = 4


def examine(posterior: Posterior, data: TrainingData) -> dict[str, Any]:
    """Measures for the summary, from the sample. A far target that it missed costs one read."""
    likelihood = posterior.parameters.likelihood
    sample = data.sample if likelihood.target == "number" else data.latent_sample
    rows = sample.take(slice(int(posterior.diagnosis_share * _RANDOM_ROWS)))
    residuals, latent = _residuals(posterior, rows)
    groups = data.preparation.encoding.reported.values()
    dependence = _dependence(rows.x, _clipped(residuals))
    found = {
        "dependence": np.array([dependence[inputs].max(initial=0) for inputs in groups]),
        "error": float(np.mean(_clipped(residuals) ** 2)),
        "neighbors": None,
        "far_targets": [],
    }
    if likelihood.target == "number" and len(rows) > COSINES:
        if likelihood.conjugate:
            found["far_targets"] = _far_targets(posterior, data, rows, residuals, latent)
        if not posterior.uses_neighbors:
            found["neighbors"] = _neighbors(posterior, sample, data.hint.scale, (residuals, latent))
    return found


def _residuals(posterior: Posterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's residual and latent variance: given the other rows, if that has a closed form."""
    blocks = [rows.take(slice(start, start + _BLOCK)) for start in range(0, len(rows), _BLOCK)]
    exact = posterior.parameters.likelihood.conjugate
    found = [posterior.left_out(each) if exact else posterior.moments(each.x) for each in blocks]
    # Of several latent functions, as for many classes, the average is taken.
    mean, variance = np.concatenate(found, axis=-1).reshape(2, -1, len(rows)).mean(axis=1)
    lost = posterior.above_prior(rows.x, variance)  # to rounding, where there is almost no noise
    return np.where(lost, 0, rows.y - mean), variance


def _clipped(residuals: np.ndarray) -> np.ndarray:
    centred = residuals - np.median(residuals)
    limit = np.quantile(np.abs(centred), _CLIP, method="lower")
    clipped = np.clip(centred, -limit, limit)
    return clipped - clipped.mean()


def _dependence(x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each input, a statistic that is chi-squared if the residuals do not depend on it."""
    n = len(x)
    cosines = np.cos(np.pi * np.outer(np.arange(1, COSINES + 1), (np.arange(n) + 0.5) / n))
    scores = residuals / (np.linalg.norm(residuals) or 1)
    return np.array(
        [2 * np.sum((cosines @ scores[np.argsort(c, kind="stable")]) ** 2) for c in x.T]
    )


def _neighbors(
    posterior: Posterior, sample: Rows, scale: np.ndarray, known: tuple[np.ndarray, np.ndarray]
) -> dict[str, float] | None:
    """How alike the residuals of the closest rows are, or None if they are no more so than chance.

    `known` is what `_residuals` gave for the sample's first rows.

    Of n random rows out of N, about n^2 / N pairs are adjacent in the whole data, so the closest
    pairs show far finer detail than the sample's usual spacing does.
    """
    for pairs in _closest_pairs(posterior.parameters.kernel, sample.x[:_POOL], scale):
        used, at = np.unique(pairs, return_inverse=True)
        if used[-1] < len(known[0]):
            residuals, latent = (values[used] for values in known)
        else:
            residuals, latent = _residuals(posterior, sample.take(used))
        both = _clipped(residuals)[at].reshape(2, -1)
        variance = float(np.mean(both**2))
        products = both.prod(axis=0) / (variance or 1)
        correlation = float(products.mean())
        error = np.linalg.norm(products) / len(products)  # its standard error, were it zero
        if correlation > max(_LEAST_CORRELATION, _SIGNIFICANCE * error):
            shared, allowed = correlation * variance, float(latent.mean())
            return {"correlation": correlation, "covariance": shared, "latent": allowed}
    return None


def _closest_pairs(kernel: Kernel, x: np.ndarray, scale: np.ndarray) -> Iterable[np.ndarray]:
    """(2, pairs) row positions: as the kernel measures distance, then in standard deviations.

    The second finds detail along an input that the kernel has switched off.
    """
    from scipy.spatial import KDTree

    sensitivity = kernel.sensitivity(len(scale)) * scale
    metrics: list[Callable[[np.ndarray], np.ndarray]] = [kernel.embed]
    if sensitivity.min() < _SWITCHED_OFF * sensitivity.max():
        metrics.append(lambda rows: rows / scale)
    for coordinates in metrics:
        spread = Hint.of(coordinates(x[:_BLOCK])).spread
        widest = np.argsort(-spread)[:_MOST_DIMENSIONS]
        widest = widest[spread[widest] > _NARROW * spread.max()]
        kept = distinct(x, _POOL if len(widest) <= _FEW_DIMENSIONS else _RANDOM_ROWS)
        if len(widest) and len(kept) > 1:
            points = coordinates(x[kept])[:, widest]
            gaps, nearest = KDTree(points, balanced_tree=False).query(points, 2, eps=1)
            own = np.arange(len(points))
            other = np.where(nearest[:, 0] == own, nearest[:, 1], nearest[:, 0])
            once = (own < other) | (other[other] != own)
            closest = np.flatnonzero(once)[np.argsort(gaps[once, 1], kind="stable")[:_PAIRS]]
            yield kept[np.stack([closest, other[closest]])]


def _far_targets(
    posterior: Posterior, data: TrainingData, rows: Rows, residuals: np.ndarray, latent: np.ndarray
) -> list[dict[str, float]]:
    """The worst rows, if a few far targets inflate the noise. `rows` are the sample's first."""
    counts = np.full(len(rows), data.n_rows / len(rows))  # the rows for which each one stands
    n_random = len(rows)
    if extremes := _extremes(data, n_random):
        more, their_latent = _residuals(posterior, extremes)
        rows, counts = Rows.join([rows, extremes]), np.append(counts, np.ones(len(extremes)))
        residuals, latent = np.append(residuals, more), np.append(latent, their_latent)
    z = residuals / np.sqrt(latent + posterior.noise(rows).variance)
    z, scale = _deviations(z, n_random)
    far = (z > _OUTLYING * scale) & (
        np.abs(residuals) > _VISIBLE * _deviations(rows.y, n_random)[1]
    )
    if not scale or counts[far] @ z[far] ** 2 < _HARM * data.n_rows * scale**2:
        return []
    # An outlier spoils the predictions of its neighbours, which are then off too, but by less.
    worst = [i for i in np.argsort(-z * far)[:_NAMED] if far[i] and z[i] > z[far].max() * 2 / 3]
    y = rows.y + data.preparation.trend.at(rows.x) if rows.observed is None else rows.observed
    return [{"row": int(rows.number[i]), "target": float(y[i])} for i in worst]


def _deviations(values: np.ndarray, n_random: int) -> tuple[np.ndarray, float]:
    """Distances from the median, and a standard deviation from the bulk of the first values."""
    sizes = np.abs(values - np.median(values[:n_random]))
    return sizes, np.quantile(sizes[:n_random], _BULK) / special.ndtri((1 + _BULK) / 2)


def _extremes(data: TrainingData, skipped: int) -> Rows:
    """The most extreme targets of the sample after its first rows, and any far beyond it."""
    sample, moments = data.sample, data.scan.moments
    found = [sample.take(slice(skipped, None))]
    if moments.high[-1] - moments.low[-1] > _OUTLYING * np.ptp(data.scan.sample.y):
        job = partial(_beyond, np.abs(sample.y).max())
        found += data.new_passes(data.n_rows, SCAN_SIZE).reduce(job, cost=0)
    return _most_extreme(Rows.join([_most_extreme(rows) for rows in found]))


def _most_extreme(rows: Rows) -> Rows:
    return rows.take(np.argsort(-np.abs(rows.y))[:_EXTREMES])


def _beyond(size: float, blocks: Iterable[Rows]) -> list[Rows]:
    return [rows.take(far) for rows in blocks if (far := np.abs(rows.y) > size).any()]
