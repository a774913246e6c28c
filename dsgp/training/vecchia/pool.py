"""The rows in the driver's memory from which a Vecchia model's parameters are learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.approximations import Parameters
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia import condition, local_only
from dsgp.approximations.vecchia.blocks import Blocks, block_groups, regrouped
from dsgp.approximations.vecchia.geometry import SearchSpace
from dsgp.approximations.vecchia.outliers import discount_outliers
from dsgp.approximations.vecchia.posterior import Moments, VecchiaPosterior, in_order
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.tiling import Tiling
from dsgp.blas import on_threads
from dsgp.kernels import Kernel
from dsgp.rows import Rows
from dsgp.training.data import TrainingData
from dsgp.training.inducing import distinct

#: Choices are judged on this share of the rows, up to this many, which the optimiser does not see.
_HELD_OUT_SHARE, _HELD_OUT = 0.2, 1536
#: Data with no more inputs than this is a map or a series: its long ranges and gaps are modelled.
_MAP_INPUTS = 3
#: With no more rows than this, the held-out rows say little, and the last stage uses them too.
_SMALL = 2500
#: Each thinned sample has this many times fewer rows than the last, down to this many.
_THINNING, _THINNEST = 16, 256
#: The share of the optimiser's rows that the thinned samples have between them.
_THIN_SHARE = 0.3
#: Threads share blocks in groups of up to this many rows, and predictions in pieces of this many.
_GROUP_ROWS, _PIECE_ROWS = 5000, 768
#: No more rows than this stay with one thread.
_UNSHARED = 256
#: Targets are clipped at this share of either end before their spread is measured.
_WINSOR = 0.05


@dataclass(frozen=True, eq=False)
class Pool:
    data: TrainingData
    #: Rows at the source's own density, in random order: all of them, or patches.
    dense: Rows
    #: The numbers of the rows that are taken to be outliers, and so are not learned from.
    outliers: np.ndarray

    @classmethod
    def of(cls, data: TrainingData, rows: Rows) -> Self:
        """Of rows that are in random order."""
        return cls(data, without_copies(rows), np.empty(0, int))

    @property
    def is_map(self) -> bool:
        return self.dense.x.shape[1] <= _MAP_INPUTS

    @property
    def is_small(self) -> bool:
        return len(self.dense) <= _SMALL

    @property
    def is_large_table(self) -> bool:
        return not (self.is_map or self.is_small)

    @property
    def dtype(self) -> Any:
        """A small fit is cheap, and is climbed further than float32 would allow."""
        return np.float64 if self.is_small else np.float32

    @cached_property
    def held_out(self) -> Rows:
        return self.dense.take(slice(min(int(_HELD_OUT_SHARE * len(self.dense)), _HELD_OUT)))

    @cached_property
    def inliers(self) -> Rows:
        return self.dense.take(~np.isin(self.dense.number, self.outliers))

    @cached_property
    def spread(self) -> float:
        """A standard deviation of the targets that a few wild ones do not change."""
        y = self.data.sample.y
        return float(np.std(np.clip(y, *np.quantile(y, [_WINSOR, 1 - _WINSOR]))) or np.std(y))

    @cached_property
    def centre(self) -> float:
        """The targets' winsorised mean. It is not 0 if outliers have pulled the trend away."""
        if self.data.trend == "zero" or not len(self.outliers):
            return 0.0
        y = self.data.sample.y
        return float(np.mean(np.clip(y, *np.quantile(y, [_WINSOR, 1 - _WINSOR]))))

    def space(self, kernel: Kernel) -> SearchSpace:
        return SearchSpace.of(kernel, self.data.sample.x)

    def blocks(
        self,
        kernel: Kernel,
        n_neighbors: int,
        most_rows: int,
        all_rows: bool,
        group_rows: int | None = None,
    ) -> list[Blocks]:
        """About `most_rows` rows as blocks. The held-out rows are among them only if `all_rows`.

        Where the dense rows show only short ranges, blocks of thinned samples are added.
        """
        space, unseen = self.space(kernel), self.held_out.number[: 0 if all_rows else None]
        sizes, size = [], self.data.n_rows // _THINNING
        patchy = len(self.dense) < self.data.n_rows / 2 and not self.data.scan.complete
        while size >= _THINNEST and len(self.dense) > most_rows and (self.is_map or patchy):
            sizes.append(size)
            size //= _THINNING
        sizes = [size for size in sizes if size <= self.data.n_sample]
        levels = [(self.dense, most_rows * (1 - _THIN_SHARE if sizes else 1))]
        for size in sizes:  # from the end of the sample, whose first rows may be held out
            thinned = without_copies(self.data.sample.take(slice(-size, None)))
            levels.append((self.screened(thinned), most_rows * _THIN_SHARE / len(sizes)))
        groups: list[Blocks] = []
        for rows, share in levels:
            rows = rows.take(~np.isin(rows.number, np.append(unseen, self.outliers)))
            if not len(rows):
                continue
            rows, seed = rows.replace(y=rows.y - self.centre), self.data.seed
            points = space.of_rows(rows)
            groups += block_groups(rows, points, n_neighbors, space.dimension, seed, share)
        total = sum(len(group.rows) for group in groups)
        count = math.ceil(total / group_rows) if group_rows else _pieces(total, _GROUP_ROWS)
        return regrouped(groups, count)

    def screened(self, rows: Rows) -> Rows:
        """If there are outliers, the rows whose targets lie within the range of the inliers."""
        if not len(self.outliers):
            return rows
        margin, y = self.spread, self.inliers.y
        return rows.take((rows.y > y.min() - margin) & (rows.y < y.max() + margin))

    def with_outliers_found(self, parameters: Parameters) -> Self:
        prior = Prior(parameters, TrendBasis.of("zero", self.dense.x))
        excess = discount_outliers(prior, self.space(parameters.kernel), self.dense).excess
        return replace(self, outliers=self.dense.number[excess > 0])

    def posterior(self, parameters: Parameters, n_neighbors: int) -> VecchiaPosterior:
        """The posterior of the targets minus `centre`, given the inliers, with no other trend."""
        rows = self.inliers.replace(y=self.inliers.y - self.centre)
        tiling = Tiling.empty(self.space(parameters.kernel)).with_rows(rows, in_memory=True)
        prior = Prior(parameters, TrendBasis.of("zero", rows.x), self.dtype)
        return (condition if prior.n_features else local_only)(prior, tiling, n_neighbors)

    def transformed(self, data: TrainingData) -> Self:
        """The same rows, with their targets under the transform and the trend of `data`."""
        old = self.data.preparation
        x = self.dense.x + old.trend.origin
        observed = (
            self.dense.observed if old.transform else self.dense.y + old.trend.at(self.dense.x)
        )
        variance = self.dense.variance
        if old.transform:
            variance = old.transform.carried(variance, observed, -1)
        rows = self.dense.replace(x=x, y=observed, variance=variance, observed=None)
        return replace(
            self, data=data, dense=data.preparation.of_encoded(rows).replace(x=self.dense.x)
        )


def left_out(posterior: VecchiaPosterior, rows: Rows) -> Moments:
    """`left_out_moments` for rows that need not be the posterior's own."""
    return in_pieces(posterior, rows.x, lambda i: posterior.left_out_moments(rows.take(i), False))


def in_pieces(
    posterior: VecchiaPosterior, x: np.ndarray, job: Callable[[np.ndarray], Moments]
) -> Moments:
    """The job's moments for all of x. Threads give it the positions of rows that lie together."""
    order = np.argsort(posterior.tiling.space(x)[:, 0])
    pieces = np.array_split(order, min(_pieces(len(x), _PIECE_ROWS), len(x)))
    return Moments.from_columns(
        in_order(on_threads(lambda i: (i, np.column_stack(job(i))), pieces))
    )


def _pieces(n_rows: int, most: int) -> int:
    """A power of two, to suit the cores. Few long pieces spend least time waiting for the GIL."""
    return 2 ** math.ceil(math.log2(max(n_rows / most, 2))) if n_rows > _UNSHARED else 1


def without_copies(rows: Rows) -> Rows:
    """One of each set of identical rows, which would otherwise drive the noise to zero.

    Where most inputs come with several different targets, equal targets are chance, and all stay.
    """
    unique = distinct(np.column_stack([rows.x, rows.y]), len(rows))
    if len(distinct(rows.x, len(rows))) < len(unique) / 2:
        return rows
    rows = rows.take(unique)  # a weight above 1 also stands for copies
    return rows if rows.weight is None else rows.replace(weight=np.minimum(rows.weight, 1))
