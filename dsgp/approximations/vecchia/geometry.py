"""The space in which rows are near one another, and its division into cells."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy.spatial import cKDTree

from dsgp.kernels import Kernel
from dsgp.kernels.base import Values
from dsgp.passes.reductions import random_keys
from dsgp.rows import Rows

#: Distances use at most this many principal axes, which are found from this many rows.
_MOST_AXES, _AXIS_ROWS = 32, 4096
#: Ties in distance are broken by moving each training row up to this share of the data's extent.
_TIE_BREAK = 1e-9
#: An axis counts towards `dimension` if its spread is this share of the widest one's.
_WIDE_AXIS = 0.2
_STORED = "centre", "axes", "std"


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The kernel's own coordinates, centred and turned to their principal axes."""

    embed: Callable[[np.ndarray], Any]
    centre: np.ndarray  # (E,)
    axes: np.ndarray  # (E, at most _MOST_AXES)
    std: np.ndarray  # along each axis, the widest first
    #: For a kernel with cycles, the space without them, where some of the neighbours are found.
    acyclic: "SearchSpace | None" = None
    #: Tells this space from others in a process's cache.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, kernel: Kernel, x: np.ndarray) -> Self:
        """For rows like x, which are in random order."""
        x, acyclic = x[:_AXIS_ROWS], None
        if (u := kernel.embed_acyclic(x)) is not None:
            acyclic = cls(kernel.embed_acyclic, *_principal_axes(u))
        return cls(kernel.embed, *_principal_axes(kernel.embed(x)), acyclic)

    @property
    def dimension(self) -> int:
        """About how many directions the rows spread in."""
        return int(np.count_nonzero(self.std >= _WIDE_AXIS * self.std[0]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (self.embed(x) - self.centre) @ self.axes

    def of_rows(self, rows: Rows) -> np.ndarray:
        """The coordinates of training rows, each nudged by an amount that its number decides.

        On a grid many distances are equal. The nudge makes a row's nearest neighbours unique, so
        that they do not depend on the order of the search.
        """
        direction = np.sin(np.arange(1, len(self.std) + 1)) * _TIE_BREAK * (self.std[0] or 1.0)
        return self(rows.x) + random_keys(rows.number, 0)[:, None] * direction

    def box(self, rows: Rows, points: np.ndarray) -> np.ndarray:
        """(2, E): the least and greatest of the rows' `points`, and then of any acyclic ones."""
        if self.acyclic:
            points = np.hstack([points, self.acyclic.of_rows(rows)])
        return np.array([points.min(axis=0), points.max(axis=0)])

    def to_record(self) -> Values:
        acyclic = self.acyclic and self.acyclic.to_record()
        return {name: getattr(self, name) for name in _STORED} | {"acyclic": acyclic}

    @classmethod
    def from_record(cls, kernel: Kernel, record: Values) -> Self:
        acyclic = record["acyclic"]
        acyclic = acyclic and cls(kernel.embed_acyclic, *(acyclic[name] for name in _STORED))
        return cls(kernel.embed, record["centre"], record["axes"], record["std"], acyclic)


def _principal_axes(u: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points' centre, their widest axes, and the standard deviation along each."""
    centre = u.mean(axis=0)
    variances, axes = np.linalg.eigh((u - centre).T @ (u - centre) / len(u))
    std = np.sqrt(np.maximum(variances[::-1], 0))[:_MOST_AXES]
    return centre, axes[:, ::-1][:, :_MOST_AXES].copy(), std


def cells(points: np.ndarray, most: float) -> list[np.ndarray]:
    """The positions of the points in each cell. Cells that follow one another lie together.

    Each cell is halved across its widest axis, until none has more than `most` points.
    """
    if len(points) <= most:
        return [np.arange(len(points))]
    order = cKDTree(points, leafsize=max(int(most), 1)).indices
    sizes = np.array([len(points)])
    while sizes.max() > most:  # the same halves as the tree's
        sizes = np.column_stack([sizes // 2, sizes - sizes // 2]).ravel()
    return np.split(order, np.cumsum(sizes[sizes > 0])[:-1])


class Router:
    """Sends rows to cells of the space that each hold at most `most` points of a sample."""

    def __init__(self, space: SearchSpace, sample: Rows, most: int) -> None:
        self._space, self.n_cells = space, 0
        self._root = self._splits(cKDTree(space.of_rows(sample), leafsize=max(most, 1)).tree)

    def _splits(self, node: Any) -> Any:
        """A cell's number, or an axis, a value on it, and what lies below and above that."""
        if node.split_dim < 0:
            self.n_cells += 1
            return self.n_cells - 1
        return node.split_dim, node.split, self._splits(node.lesser), self._splits(node.greater)

    def __call__(self, rows: Rows) -> np.ndarray:
        columns = np.ascontiguousarray(self._space.of_rows(rows).T)
        found, pending = np.empty(len(rows), np.int32), [(self._root, np.arange(len(rows)))]
        while pending:
            node, members = pending.pop()
            if isinstance(node, int):
                found[members] = node
            elif len(members):
                below = columns[node[0]][members] < node[1]
                pending += [(node[2], members[below]), (node[3], members[~below])]
        return found


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)), by one matrix product about a's centre."""
    centre = a.mean(axis=0)
    return as_queries(a - centre) @ as_targets(b - centre)


def as_queries(a: np.ndarray) -> np.ndarray:
    """The left factor of the squared distances |a|^2 - 2 a'b + |b|^2."""
    return np.column_stack([-2 * a, np.ones(len(a)), np.einsum("ij,ij->i", a, a)])


def as_targets(b: np.ndarray) -> np.ndarray:
    """The right factor of the squared distances."""
    return np.vstack([b.T, np.einsum("ij,ij->i", b, b), np.ones(len(b))])
