"""Ways to choose inducing inputs from a sample of rows, which is in random order."""

from collections.abc import Callable

import numpy as np

from dsgp.blas import Workspace, column_dots
from dsgp.kernels import Hint, Kernel, Transformed
from dsgp.rows import Rows

#: Smola and Bartlett's count: the best of 59 is among the best 5%, 95 times in 100.
_CANDIDATES = 59
#: How often k-means moves its centres.
_LLOYD_STEPS = 6
#: To k-means, a standard deviation of an input is at least this distance, so that rows which differ
#: only in inputs that the kernel ignores are still told apart.
_LEAST_SENSITIVITY = 1e-3


def distinct(x: np.ndarray, count: int) -> np.ndarray:
    """The positions of the first `count` distinct rows, or of all of them if there are fewer."""
    size = 2 * count
    while True:
        rows = np.ascontiguousarray(x[:size] + 0.0)  # -0.0 becomes 0.0
        first = np.unique(rows.view(f"V{rows.shape[1] * 8}"), return_index=True)[1]
        if len(first) >= count or size >= len(x):
            return np.sort(first)[:count]
        size *= 4


def choose(
    strategy: str, rows: Rows, count: int, kernel: Kernel, noise: float, pool: int
) -> np.ndarray:
    """`count` inducing inputs, chosen among about `pool` of the rows."""
    keep = np.union1d(np.arange(min(pool, len(rows.x))), distinct(rows.x, count))
    return STRATEGIES[strategy](rows.take(keep), count, kernel, noise)


def further(points: np.ndarray, x: np.ndarray, count: int, kernel: Kernel) -> np.ndarray:
    """Up to `count` of the rows x: all of them, or those that `points` explain least."""
    if len(x) <= count:
        return x
    greedy = _Greedy(Rows(np.vstack([points, x])), len(points) + count, kernel)
    is_old = np.arange(len(greedy.x)) < len(points)
    n_old = np.count_nonzero(greedy.available & is_old)
    for step in range(min(n_old + count, np.count_nonzero(greedy.available))):
        greedy.pick(np.where(is_old == (step < n_old), greedy.d, -1))
    return greedy.x[greedy.picked[n_old:]]


def _random(rows: Rows, count: int, kernel: Kernel, noise: float) -> np.ndarray:
    return rows.x[distinct(rows.x, count)]


def _kmeans(rows: Rows, count: int, kernel: Kernel, noise: float) -> np.ndarray:
    """Cluster centres, with distances as the kernel measures them."""
    x, spread = rows.x, Hint.of(rows.x).spread
    least = _LEAST_SENSITIVITY / np.where(spread > 0, spread, 1)
    middle = np.median(x[:3], axis=0)  # near the rows, even if one of them is far from the rest
    origin = np.where(np.abs(x[0] - middle) * least < 1, x[0], middle)
    if not _has_transform(kernel):
        scale = np.maximum(kernel.sensitivity(x.shape[1]), least)
        return origin + _centres((x - origin) * scale, count) / scale
    # A transform cannot be undone, so each centre is replaced by the nearest row that is left.
    x = x[distinct(x, len(x))]
    points = np.hstack([kernel.embed(x) - kernel.embed(origin[None]), (x - origin) * least])
    free, picked = np.ones(len(x), bool), []
    for centre in _centres(points, count):
        picked.append(np.argmin(np.where(free, np.square(points - centre).sum(axis=1), np.inf)))
        free[picked[-1]] = False
    return x[picked]


def _has_transform(kernel: Kernel) -> bool:
    parts = (part for part in vars(kernel).values() if isinstance(part, Kernel))
    return isinstance(kernel, Transformed) or any(map(_has_transform, parts))


def _centres(points: np.ndarray, count: int) -> np.ndarray:
    """The (count, E) centres of clusters of (n, E) points, by Lloyd's algorithm."""
    from scipy.cluster.vq import vq

    centres = _spread_out(points, count).copy()
    for _ in range(_LLOYD_STEPS):  # as SciPy's kmeans2, which warns of each empty cluster
        nearest, sums = vq(points, centres)[0], np.zeros_like(centres)
        np.add.at(sums, nearest, points)
        sizes = np.bincount(nearest, minlength=count)[:, None]
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return centres


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """k-means++ seeds. In few dimensions, random ones leave gaps that no later step closes."""
    columns, picked = np.ascontiguousarray(points.T), [0]
    nearest = np.full(len(points), np.inf)
    for share in np.random.default_rng(0).random(count - 1):  # the rows' order holds the seed
        gaps = columns - columns[:, picked[-1:]]
        total = np.minimum(nearest, column_dots(gaps, gaps), out=nearest).cumsum()
        picked.append(int(np.searchsorted(total, share * total[-1])))
    return points[picked]


class _Greedy:
    """The rows in the whitened basis of the points picked so far: a pivoted Cholesky factor."""

    def __init__(self, rows: Rows, count: int, kernel: Kernel) -> None:
        self.x, self.kernel = rows.x, kernel
        self.v = np.empty((count, len(rows.x)))
        self.d = kernel.variances(rows.x)[0].copy()
        self.floor = 1e-10 * self.d.mean()
        self.available = np.zeros(len(rows.x), bool)
        self.available[distinct(rows.x, len(rows.x))] = True
        self.picked: list[int] = []

    def additions(self, candidates: np.ndarray) -> np.ndarray:
        """The row that each candidate would add to v."""
        v = self.v[: len(self.picked)]
        k = self.kernel.cross(self.x[candidates], self.x, Workspace(tolerance=1e-12))[0]
        unexplained = self.d[candidates, None]
        return (
            (k - v[:, candidates].T @ v)
            * (unexplained > self.floor)
            / np.sqrt(unexplained + self.floor)
        )

    def pick(self, scores: np.ndarray) -> np.ndarray:
        best = int(np.argmax(np.where(self.available, scores, -np.inf)))
        row = self.v[len(self.picked)] = self.additions(np.array([best]))[0]
        self.d = np.maximum(self.d - row**2, 0)
        self.available[best] = False
        self.picked.append(best)
        return row


def _variance(rows: Rows, count: int, kernel: Kernel, noise: float) -> np.ndarray:
    """Each time, the row that the points so far explain least (Burt et al. 2020)."""
    greedy = _Greedy(rows, count, kernel)
    for _ in range(count):
        greedy.pick(np.maximum(greedy.d, greedy.floor))
    return rows.x[greedy.picked]


class _Fitted(_Greedy):
    """Also keeps the `dtc` posterior up to date: u = chol(B)^-1 v, and the residuals r."""

    def __init__(self, rows: Rows, count: int, kernel: Kernel, noise: float) -> None:
        super().__init__(rows, count, kernel)
        assert rows.y is not None
        self.w = np.ones(len(rows.x)) / (noise + (0 if rows.variance is None else rows.variance))
        self.u, self.r, self.h = np.empty_like(self.v), rows.y.copy(), np.zeros(len(rows.x))

    def overlap(self, additions: np.ndarray, known: int) -> tuple[np.ndarray, np.ndarray]:
        """The row that each addition would add to chol(B), and its diagonal entry squared."""
        shared = (additions * self.w) @ self.u[:known].T
        return shared, np.maximum(1 + additions**2 @ self.w - (shared**2).sum(axis=-1), 1)

    def pick(self, scores: np.ndarray) -> np.ndarray:
        known, row = len(self.picked), super().pick(scores)
        shared, pivot = self.overlap(row, known)
        u = self.u[known] = (row - shared @ self.u[:known]) / np.sqrt(pivot)
        self.r -= u * ((row * self.w) @ self.r / np.sqrt(pivot))
        self.h += u**2
        return row


def _information_gain(rows: Rows, count: int, kernel: Kernel, noise: float) -> np.ndarray:
    """Each time, the row whose own target would move the posterior most (Seeger et al. 2003)."""
    fit = _Fitted(rows, count, kernel, noise)
    for _ in range(count):
        gap, leverage = fit.d * fit.w, np.minimum(fit.h * fit.w, 1)
        ratio = 1 + gap * (1 - leverage)  # of the determinants of the new and old precisions
        shift = (1 + gap * leverage) * gap * fit.w * (fit.r / ratio) ** 2
        fit.pick(np.log(ratio) + (2 + gap) / ratio + shift)  # twice the divergence, plus 2
    return rows.x[fit.picked]


def _smola_bartlett(rows: Rows, count: int, kernel: Kernel, noise: float) -> np.ndarray:
    """Each time, the candidate that most improves the penalised fit (Smola and Bartlett 2001)."""
    fit = _Fitted(rows, count, kernel, noise)
    for known in range(count):
        candidates = np.roll(np.flatnonzero(fit.available), -known * _CANDIDATES)[:_CANDIDATES]
        additions = fit.additions(candidates)
        scores = np.full(len(rows.x), -1.0)
        scores[candidates] = (additions @ (fit.w * fit.r)) ** 2 / fit.overlap(additions, known)[1]
        fit.pick(scores)
    return rows.x[fit.picked]


STRATEGIES: dict[str, Callable[[Rows, int, Kernel, float], np.ndarray]] = {
    "random": _random,
    "kmeans": _kmeans,
    "variance": _variance,
    "info-gain": _information_gain,
    "smola-bartlett": _smola_bartlett,
}
