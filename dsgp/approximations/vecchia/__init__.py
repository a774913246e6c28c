"""Inducing points for what is global, and each row's neighbours for the rest.

This is the full-scale Vecchia approximation (Gyger, Furrer and Sigrist 2025), in blocks (Guinness
2018). The model keeps its training rows, sorted into tiles.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dsgp.approximations.base import Approximation, Effort, Evaluation, Posterior, require_rows
from dsgp.approximations.basis import Parameters
from dsgp.approximations.outliers import Outliers
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia.blocks import Blocks, block_groups
from dsgp.approximations.vecchia.calibration import Calibration
from dsgp.approximations.vecchia.geometry import SearchSpace
from dsgp.approximations.vecchia.outliers import discount_outliers, outliers_in
from dsgp.approximations.vecchia.posterior import VecchiaPosterior
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.tiling import Tiling, memory_rows
from dsgp.approximations.vecchia.two_pass import BlockSums, Coefficients, differentiate, first_pass
from dsgp.blas import on_threads
from dsgp.data.tiles import Tile
from dsgp.kernels.base import Values
from dsgp.passes import Passes
from dsgp.rows import Prepare, Rows
from dsgp.sums import added

#: The flops that take as long as a row of pass 1 does, at the largest blocks.
_ROW_FLOPS = 4e5


class Vecchia(Approximation):
    """`condition` and `differentiate` order the rows as the posterior in `effort.previous` did."""

    takes_weights: ClassVar[bool] = True

    def condition(self, passes: Passes, parameters: Parameters, effort: Effort) -> Posterior:
        like, tiling = self._sorted_like(effort.previous, passes)
        prior = replace(like.prior, parameters=parameters)
        return condition(prior, tiling, like.n_neighbors, passes.client, like.robust)

    def differentiate(self, passes: Passes, parameters: Parameters, effort: Effort) -> Evaluation:
        like, tiling = self._sorted_like(effort.previous, passes)
        over_blocks = partial(sum_over_blocks, tiling, like.n_neighbors, passes.client)
        return Evaluation(*differentiate(Prior(parameters, like.prior.trend), over_blocks), None)

    def update(self, posterior: VecchiaPosterior, passes: Passes) -> tuple[Posterior, int]:
        """The sums of the tiles that change are taken out, and those of the new tiles put in."""
        prior, old, k = posterior.prior, posterior.tiling, posterior.n_neighbors
        finish = tile_finish(prior, old.space, posterior.robust)
        renumbered = passes.then(partial(_renumbered, posterior.next_number))
        tiling = replace(old, least_capacity=k).extended(renumbered, finish, _n_inputs(prior))
        before, after = ({tile.name: tile for tile in each.tiles} for each in (old, tiling))
        gone = [tile for name, tile in before.items() if name not in after]
        new = [tile for name, tile in after.items() if name not in before]
        if not new:
            return posterior, 0
        over = partial(sum_over_blocks, tiling, k, passes.client, partial(first_pass, prior))
        sums = over(new)
        if len(gone) < len(before):
            sums += posterior.coefficients.sums
            sums = sums + over(gone).negated() if gone else sums
        if discounted := posterior.discounted:
            discounted -= outliers_in(tiling, passes.client, gone) if gone else Outliers.none()
            discounted += outliers_in(tiling, passes.client, new)
        updated = replace(
            posterior,
            discounted=discounted,
            tiling=tiling,
            coefficients=Coefficients(sums, prior.n_inducing),
            next_number=posterior.next_number + passes.n_rows,
        )
        return updated, tiling.n_rows - old.n_rows

    def load(self, record: Values, path: Path) -> Posterior:
        parameters = Parameters.from_record(record["parameters"])
        prior = Prior(parameters, TrendBasis.from_record(record["trend_basis"]))
        return VecchiaPosterior(
            prior,
            Tiling.from_record(record["tiling"], parameters.kernel, path, _n_inputs(prior)),
            Coefficients(BlockSums.from_record(record["sums"]), prior.n_inducing),
            record["n_neighbors"],
            Calibration.from_record(record["calibration"]),
            record["discounted"] and Outliers(**record["discounted"]),
            record["next_number"],
        )

    def sample_size(self, n_rows: int, n_inducing: int, n_inputs: int) -> int:
        return memory_rows(n_inputs)

    def _sorted_like(self, like: Any, passes: Passes) -> tuple[VecchiaPosterior, Tiling]:
        space = like.tiling.space
        finish = tile_finish(like.prior, space, like.robust)
        empty = Tiling.empty(space, like.tiling.temp_dir, like.n_neighbors)
        tiling = empty.extended(passes, finish, _n_inputs(like.prior))
        require_rows(tiling.n_rows, passes)
        return like, tiling


def condition(
    prior: Prior, tiling: Tiling, n_neighbors: int, client: Any = None, robust: bool = False
) -> VecchiaPosterior:
    """The posterior given the tiles, with error bars that are not yet calibrated."""
    sums = sum_over_blocks(tiling, n_neighbors, client, partial(first_pass, prior))
    coefficients = Coefficients(sums, prior.n_inducing)
    discounted = outliers_in(tiling, client) if robust else None
    return VecchiaPosterior(prior, tiling, coefficients, n_neighbors, Calibration(), discounted, 0)


def local_only(prior: Prior, tiling: Tiling, n_neighbors: int) -> VecchiaPosterior:
    """`condition` for a prior with no coefficients, which needs no pass. It has no objective."""
    sums = BlockSums(np.empty((0, 0)), np.empty((0, 1)), np.zeros(1), np.nan, tiling.n_rows)
    return VecchiaPosterior(
        prior, tiling, Coefficients(sums, 0), n_neighbors, Calibration(), None, 0
    )


def tile_finish(prior: Prior, space: SearchSpace, robust: bool) -> Prepare | None:
    """What is done to a tile's rows before they are stored."""
    return partial(discount_outliers, prior, space) if robust else None


def sum_over_blocks(
    tiling: Tiling,
    n_neighbors: int,
    client: Any,
    job: Callable[[Blocks], Any],
    tiles: list[Tile] | None = None,
) -> Any:
    """The sum of `job` over the blocks of all the tiles, or of some. Contexts stay in a tile."""
    first, *others = tiles or tiling.tiles
    lone = first.in_memory and not others  # so the driver's threads may share its blocks
    over_tile = partial(_sum_over_tile, tiling.space, n_neighbors, job, lone)
    return tiling.tasks(_ROW_FLOPS, client, tiles).reduce(over_tile)


def _sum_over_tile(
    space: SearchSpace, n_neighbors: int, job: Callable[[Blocks], Any], lone: bool, tile: Tile
) -> Any:
    rows = tile.read()
    groups = block_groups(rows, space.of_rows(rows), n_neighbors, space.dimension, seed=0)
    return reduce(added, on_threads(job, list(groups)) if lone else map(job, groups))


def _n_inputs(prior: Prior) -> int:
    return prior.parameters.inducing.shape[1]


def _renumbered(first: int, rows: Rows) -> Rows:
    return rows.replace(number=rows.number + first)
