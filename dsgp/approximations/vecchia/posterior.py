"""Predictions from the global coefficients and each row's nearest training rows."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple
from zipfile import ZipFile

import numpy as np
from scipy import sparse

from dsgp.approximations.base import Posterior, refuse_unfitted
from dsgp.approximations.outliers import Outliers
from dsgp.approximations.posterior import without_own_row
from dsgp.approximations.trend_basis import TrendEstimate
from dsgp.approximations.vecchia.calibration import NEAREST, Calibration, roughness
from dsgp.approximations.vecchia.draws import KrigedDraws
from dsgp.approximations.vecchia.kriging import Kriging, SharedKriging
from dsgp.approximations.vecchia.neighbours import Neighbours, batches
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.sum_variance import variance_of_sum
from dsgp.approximations.vecchia.tiling import Tiling
from dsgp.approximations.vecchia.two_pass import Coefficients
from dsgp.blas import Workspace
from dsgp.data.tiles import add_group
from dsgp.kernels.base import Values
from dsgp.likelihoods import Predictive
from dsgp.passes import Passes
from dsgp.passes.layout import Layout, LongBlocks
from dsgp.rows import Rows

#: A block of a pass is sorted by tile, so the longer it is, the less often a tile is read.
_BLOCK_VALUES = 2**20
#: The rows whose slopes share one call of the kernel, and the rows of a strip of a covariance.
_SLOPE_ROWS, _STRIP = 16, 256
#: A row is taken out of the coefficients only if this share of its precision is then left.
_LEAST_LEFT = 1e-6
_COARSE_NEIGHBOURS = 16


class Moments(NamedTuple):
    """The latent mean and variance at n rows, before calibration."""

    mean: np.ndarray
    variance: np.ndarray
    #: (n, 3) what the calibration is told of each row's neighbours.
    roughness: np.ndarray

    @classmethod
    def from_columns(cls, table: np.ndarray) -> "Moments":
        return cls(table[:, 0], table[:, 1], table[:, 2:])


@dataclass(eq=False)
class VecchiaPosterior(Posterior):
    prior: Prior
    tiling: Tiling
    coefficients: Coefficients
    n_neighbors: int
    calibration: Calibration
    #: The rows that are discounted as outliers. None if no row is, nor any that will be added.
    discounted: Outliers | None
    #: Above the number of every training row.
    next_number: int

    uses_neighbors: ClassVar[bool] = True
    diagnosis_share: ClassVar[float] = 0.2

    def __post_init__(self) -> None:
        self.parameters, self.objective = self.prior.parameters, self.coefficients.objective
        self._m = self.coefficients.m[:, 0]

    @property
    def robust(self) -> bool:
        return self.discounted is not None

    @property
    def layout(self) -> Layout:
        k, size = min(self.n_neighbors, self.tiling.n_rows), self.prior.n_inducing
        rows = _BLOCK_VALUES // (self.parameters.inducing.shape[1] + 2)
        return LongBlocks(max(size, 1), rows, 5e5 + k * k * (k / 3 + 2 * size + 200))

    def krigings(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, Kriging]]:
        """For each batch of nearby rows: their positions in x, and their kriging."""
        shared = self.n_neighbors >= self.tiling.n_rows
        kind = SharedKriging if shared else Kriging
        for batch, neighbours in self._batches(x, self.n_neighbors):
            yield batch, kind(self.prior, self._m, x[batch], neighbours)

    def _batches(self, x: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, Neighbours]]:
        return batches(self.tiling, x, k, x.shape[1] + self.prior.n_features)

    def by_row(self, x: np.ndarray, result: Callable[[Kriging], np.ndarray]) -> np.ndarray:
        """`result` of each batch, in the order of x."""
        return in_order([(batch, result(kriging)) for batch, kriging in self.krigings(x)])

    def global_variance(self, h: np.ndarray) -> np.ndarray:
        """h'B^-1 h for each row of h."""
        return np.sum((h @ self.coefficients.cov_factor) ** 2, axis=1)

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self.by_row(x, lambda kriging: kriging.mean)

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = self.predictive(Rows(x), 0.0, noisy=False)
        return found.mean, found.variance

    def predictive(
        self, rows: Rows, trend: Any, noisy: bool, left_out: bool = False, strict: bool = True
    ) -> Predictive:
        found = self.left_out_moments(rows, strict) if left_out else self._moments(rows.x)
        scale = self.scale(rows.x, found)
        variance = scale * found.variance + (self._noise_variance(rows, scale) if noisy else 0)
        return self.calibration.predictive(found.mean + trend, variance, self._total(found))

    def scale(self, x: np.ndarray, moments: Moments) -> np.ndarray:
        """The calibration's factor on the variance at each row."""
        features = np.column_stack([x, moments.mean])
        return self.calibration.scale(self._total(moments), moments.roughness, features)

    def _total(self, moments: Moments) -> np.ndarray:
        return moments.variance + self.parameters.noise_variance

    def left_out(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        found = self.predictive(rows, 0.0, noisy=False, left_out=True, strict=False)
        return found.mean, found.variance

    def noise(self, rows: Rows) -> Predictive:
        found = self._moments(rows.x)
        variance = self._noise_variance(rows, self.scale(rows.x, found))
        return self.calibration.predictive(np.zeros(len(rows)), variance, self._total(found))

    def _noise_variance(self, rows: Rows, scale: np.ndarray) -> np.ndarray:
        known = 0.0 if rows.variance is None else rows.variance
        return scale * self.parameters.noise_variance + self.calibration.floor + known

    def _moments(self, x: np.ndarray) -> Moments:
        found = self.by_row(x, lambda kriging: np.column_stack(self.moments_of(kriging)))
        return Moments.from_columns(found)

    def moments_of(self, kriging: Kriging) -> Moments:
        variance, z = kriging.variance + self.global_variance(kriging.h), kriging.z
        if isinstance(kriging, SharedKriging) and self.calibration.varying:  # z is in another order
            fewer = min(2 * NEAREST[-1], self.tiling.n_rows - 1)
            z = replace(self, n_neighbors=fewer).by_row(kriging.x[kriging.own], attrgetter("z"))
        return Moments(kriging.mean, variance, roughness(z))

    def left_out_moments(self, rows: Rows, strict: bool = True) -> Moments:
        """At training rows, given all the others.

        If `strict`, a row that is not among the training rows is refused.
        """
        pieces, k = [], self.n_neighbors
        for batch, neighbours in self._batches(rows.x, k + 1):
            own = rows.take(batch)
            others, found = _without_own(own, neighbours, strict)
            kriging = Kriging(self.prior, self._m, own.x, others)
            # Given its neighbours, the row measured h'(coefficients) with this precision.
            precision = 1 / (kriging.variance + self.prior.noise(own)[0])
            h = self.global_variance(kriging.h)
            precision *= found & (1 - precision * h > _LEAST_LEFT)
            mean, h = without_own_row(own.y, kriging.mean, h, precision)
            columns = mean, kriging.variance + h, roughness(kriging.z)
            pieces.append((batch, np.column_stack(columns)))
        return Moments.from_columns(in_order(pieces))

    def moments_across_gaps(self, x: np.ndarray, shores: np.ndarray) -> Moments:
        """As if each row lay in a gap, whose nearest shore is at that row of `shores`.

        Of the training rows around the shore, it is given the half that are farthest from it.
        """
        pieces, space = [], self.tiling.space
        for batch, (rows, index) in self._batches(shores, 2 * self.n_neighbors):
            distances = np.sum((space(rows.x)[index] - space(x[batch])[:, None]) ** 2, axis=2)
            index = np.take_along_axis(index, np.argsort(-distances), 1)[:, : self.n_neighbors]
            kriging = Kriging(self.prior, self._m, x[batch], Neighbours(rows, index))
            pieces.append((batch, np.column_stack(self.moments_of(kriging))))
        return Moments.from_columns(in_order(pieces))

    def covariance(self, x: np.ndarray) -> np.ndarray:
        """The covariance of the predictions' errors: C R C' + H B^-1 H', with C = [-w, 1]."""
        batch_list, krigings = zip(*self.krigings(x), strict=True)
        order = np.argsort(np.concatenate(batch_list))
        # A training row that is in several batches is one point, with one draw of the noise.
        labels = [
            np.append(kriging.neighbours.number, -1 - batch)
            for kriging, batch in zip(krigings, batch_list, strict=True)
        ]
        _, firsts, places = np.unique(
            np.concatenate(labels), return_index=True, return_inverse=True
        )
        merge = sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)))
        c = (sparse.block_diag([k.error_operator for k in krigings], "csr") @ merge)[order].tocsc()
        points = self.prior.points(np.vstack([k.x for k in krigings])[firsts])
        noise = np.concatenate([np.append(k.noise, np.zeros(len(k.index))) for k in krigings])

        h = c @ points.features
        explained, unsure = h[:, : self.prior.n_inducing], h @ self.coefficients.cov_factor
        result = unsure @ unsure.T - explained @ explained.T + (c * noise[firsts] @ c.T).toarray()
        for start in range(0, len(firsts), _STRIP):
            strip, space = slice(start, start + _STRIP), Workspace(tolerance=self.prior.tolerance)
            result += c[:, strip] @ (c @ points.kernel.cross(points.u, points.u[strip], space)[0]).T
        result = (result + result.T) / 2
        # Scaled to the calibrated variances, which also mends a diagonal that is lost in rounding.
        own = np.vstack([np.column_stack(self.moments_of(kriging)) for kriging in krigings])
        found = Moments.from_columns(own[order])
        variance = self.scale(x, found) * found.variance
        scale = np.sqrt(variance / np.maximum(result.diagonal(), 1e-300)) * (result.diagonal() > 0)
        result *= np.outer(scale, scale)
        np.fill_diagonal(result, variance)
        return result

    def variance_of_sum(self, x: np.ndarray, weights: np.ndarray) -> float:
        return variance_of_sum(self, x, weights)

    def estimated_trend(self) -> TrendEstimate:
        own = slice(self.prior.n_inducing, None)
        return TrendEstimate(self.prior.trend, self._m[own], self.coefficients.cov_factor[own])

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """With each row's neighbours held as they are."""
        return self.by_row(x, self._slopes)

    def _slopes(self, kriging: Kriging) -> np.ndarray:
        """The mean is k_N*'alpha + (m - V_N alpha)'v + beta'phi, with alpha = R_N^-1 e_N."""
        prior, size, x = self.prior, self.prior.n_inducing, kriging.x[kriging.own]
        alpha = kriging.operator(kriging.solve(kriging.errors), kriging.index)
        on_inducing = (self._m[:size] - alpha @ kriging.points.v) @ prior.basis.whiten
        slopes = np.empty(x.shape)
        for rows, used, centres in self._slope_groups(kriging):
            weights = np.vstack([on_inducing[rows].T, alpha[rows][:, used].toarray().T])
            backward = self.parameters.kernel.cross(centres, x[rows], Workspace())[1]
            slopes[rows] = backward(np.ascontiguousarray(weights)).b
        return slopes + prior.trend.matrix @ self._m[size:]

    def slope_variance(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.by_row(x, lambda kriging: self._slope_variance(kriging, direction))

    def _slope_variance(self, kriging: Kriging, direction: np.ndarray) -> np.ndarray:
        """As the latent variance, with the kernel at the row replaced by its derivative."""
        prior, size, x = self.prior, self.prior.n_inducing, kriging.x[kriging.own]
        v, r, d = np.empty((len(x), size)), np.empty(kriging.index.shape), np.empty(len(x))
        for rows, used, centres in self._slope_groups(kriging):
            found = self.parameters.kernel.cross_derivative(
                centres, x[rows], direction, Workspace()
            )
            v[rows] = found.slope[:size].T @ prior.basis.whiten.T
            residual = found.slope[size:].T - v[rows] @ kriging.points.v[used].T
            r[rows] = np.take_along_axis(residual, np.searchsorted(used, kriging.index[rows]), 1)
            d[rows] = found.curvature - np.sum(v[rows] ** 2, axis=1)
        solved = kriging.solve(r)
        weights = kriging.operator(solved, kriging.index)
        own = np.hstack([v, np.tile(direction @ prior.trend.matrix, (len(x), 1))])
        local = np.maximum(d - np.sum(solved * r, axis=1), 0)
        return local + self.global_variance(own - weights @ kriging.points.features)

    def _slope_groups(self, kriging: Kriging) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Some rows, the neighbours that they use, and the inducing inputs followed by those."""
        for start in range(0, len(kriging.index), _SLOPE_ROWS):
            rows = slice(start, start + _SLOPE_ROWS)
            used = np.union1d(kriging.index[rows], [0])  # never none, even with no neighbours
            yield rows, used, np.vstack([self.parameters.inducing, kriging.x[used]])

    def draws(self, count: int, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        return KrigedDraws(self, count, seed)

    @property
    def noise_kinds(self) -> Any:
        """As the argument `noise` gives them."""
        heavy = self.calibration.tail_weight or self.robust
        kinds = ("varying",) * self.calibration.varying + ("student-t",) * bool(heavy)
        return kinds if len(kinds) > 1 else (*kinds, "gaussian")[0]

    def describe(self) -> list[tuple[str, str]]:
        found = [
            ("neighbours", f"{min(self.n_neighbors, self.tiling.n_rows):,} for each prediction"),
            (
                "contains",
                f"all {self.tiling.n_rows:,} training rows, so share it as you would them",
            ),
        ]
        return found + self.calibration.describe()

    def outliers(self, passes: Passes) -> Outliers | None:
        return self.discounted

    def coarse(self) -> Posterior:
        return replace(self, n_neighbors=min(self.n_neighbors, _COARSE_NEIGHBOURS))

    def to_record(self) -> Values:
        return {
            "parameters": self.parameters.to_record(),
            "trend_basis": self.prior.trend.to_record(),
            "tiling": self.tiling.to_record(),
            "sums": self.coefficients.sums.to_record(),
            "n_neighbors": self.n_neighbors,
            "calibration": self.calibration.to_record(),
            "discounted": self.discounted and asdict(self.discounted),
            "next_number": self.next_number,
        }

    def add_members(self, archive: ZipFile) -> None:
        add_group(archive, self.tiling.tiles)


def in_order(pieces: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Results for batches of rows, given with the rows' positions, in the order of the rows."""
    values = np.concatenate([values for _, values in pieces])
    result = np.empty_like(values)
    result[np.concatenate([batch for batch, _ in pieces])] = values
    return result


def _without_own(rows: Rows, neighbours: Neighbours, strict: bool) -> tuple[Neighbours, np.ndarray]:
    """Each row's neighbours less the row itself, or else the farthest; and whether it was there."""
    same = neighbours.rows.y[neighbours.index] == rows.y[:, None]
    which, place = np.nonzero(same)
    same[which, place] = (neighbours.rows.x[neighbours.index[which, place]] == rows.x[which]).all(1)
    found = same.any(axis=1)
    # Among very many repeats of its inputs, a row need not be one of its own nearest.
    strangers = ~(found | (neighbours.rows.x[neighbours.index[:, 0]] == rows.x).all(axis=1))
    refuse_unfitted(strangers & strict, rows)
    kept = np.arange(same.shape[1]) != same.argmax(axis=1)[:, None]
    return Neighbours(neighbours.rows, neighbours.index[kept].reshape(len(rows), -1)), found
