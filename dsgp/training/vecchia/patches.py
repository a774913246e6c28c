"""Patches of a large source at its full density. Thinning would hide short ranges and the noise."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dsgp.approximations.vecchia.geometry import SearchSpace, squared_distances
from dsgp.passes import Passes
from dsgp.passes.reductions import random_keys
from dsgp.rows import Rows
from dsgp.sums import added
from dsgp.training.data import SCAN_SIZE, TrainingData

#: From rows to the (n, E) points between which distance is measured.
Place = Callable[[Rows], np.ndarray]

_PATCHES = 32
#: A patch's radius is first bounded by that of at least this many rows of the sample.
_LEAST_SAMPLED = 8


@dataclass(frozen=True)
class _Nearest:
    """Up to `most` of the rows nearest to each centre. Those of different blocks add."""

    rows: Rows
    centre: np.ndarray
    distance: np.ndarray
    most: int

    def __add__(self, other: "_Nearest") -> "_Nearest":
        rows = Rows.join([self.rows, other.rows])
        centre, distance = (
            np.append(self.centre, other.centre),
            np.append(self.distance, other.distance),
        )
        order = np.lexsort((distance, centre))
        rank = np.arange(len(order)) - np.searchsorted(centre[order], centre[order])
        kept = order[rank < self.most]
        return _Nearest(rows.take(kept), centre[kept], distance[kept], self.most)


def patches(data: TrainingData, space: SearchSpace) -> Rows:
    """The rows nearest to some random rows, shuffled: at most half as many as the sample."""
    passes, size = data.new_passes(data.n_rows, SCAN_SIZE), data.n_sample // (2 * _PATCHES)
    share = data.n_sample / data.n_rows
    rows = nearest_rows(passes, space.of_rows, data.sample, share, _PATCHES, size)[0]
    return rows.take(np.argsort(random_keys(rows.number, data.seed + 1)))


def nearest_rows(
    passes: Passes, place: Place, sample: Rows, share: float, n_patches: int, size: int
) -> tuple[Rows, np.ndarray]:
    """Up to `size` rows nearest to each of the first rows of a sample, and the patch of each.

    The sample is in random order, and has this share of all the rows.
    """
    points = place(sample)
    sampled = min(max(int(2 * size * share), _LEAST_SAMPLED), len(sample) - 1)
    centres = points[:n_patches]
    radii = [np.partition(np.sum((points - c) ** 2, axis=1), sampled)[sampled] for c in centres]
    slack = 1e-14 * np.sum(points.var(axis=0))  # the rounding error of squared distances
    job = partial(_nearest, place, centres, np.array(radii) + slack, size)
    found = passes.reduce(job, cost=0)["nearest"]
    return found.rows, found.centre


def _nearest(
    place: Place, centres: np.ndarray, radii: np.ndarray, most: int, blocks: Iterable[Rows]
) -> dict[str, _Nearest]:
    found: dict[str, _Nearest] = {}
    for rows in blocks:
        squares = squared_distances(centres, place(rows))
        inside = np.flatnonzero((squares <= radii[:, None]).any(axis=0))
        if len(inside):
            near = squares[:, inside]
            part = _Nearest(rows.take(inside), near.argmin(axis=0), near.min(axis=0), most)
            found = added(found, {"nearest": part})
    return found
