"""The one record in which rows travel, from a file to a model's sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

_ARRAYS = (
    *("x", "y", "variance", "weight", "exposure"),
    *("number", "observed", "group", "excess", "effects"),
)
_fields = attrgetter(*_ARRAYS)
_NEUTRAL = {"variance": 0.0, "weight": 1.0, "exposure": 1.0, "excess": 0.0}


@dataclass(frozen=True, slots=True, eq=False)
class Rows:
    """Rows in float64, with NaN for a missing value. Never write into these arrays.

    A field that the data does not have is None.
    """

    #: (n, D) inputs. As a source gives them, a text column is one column of level codes.
    x: np.ndarray
    #: (n,) targets, or (n, P) for several.
    y: Any = None
    #: (n,) known noise variances.
    variance: np.ndarray | None = None
    #: (n,) sample weights: a weight of 2 stands for the row twice.
    weight: np.ndarray | None = None
    #: (n,) exposures, to which an expected count is proportional.
    exposure: np.ndarray | None = None
    #: (n,) positions in the source. A pass fills them in.
    number: Any = None
    #: (n,) the targets as they were read, once a transform has replaced y.
    observed: Any = None
    #: (n,) the group that each row is averaged in, or NaN for none.
    group: Any = None
    #: (n,) the noise variance that a model has added for the rows that it takes to be outliers.
    excess: Any = None
    #: (n, 3), or (n, K, 3) for K latent functions: what a model's cell effects do to the function
    #: at each row. They are a factor, and then a mean and a variance to add.
    effects: Any = None

    def __len__(self) -> int:
        return len(self.x)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that are present, by name."""
        return {k: v for k, v in zip(_ARRAYS, _fields(self), strict=True) if v is not None}

    def values(self) -> dict[str, np.ndarray]:
        """The fields that were read from the data, and in which a blank is a missing value."""
        return {k: v for k, v in self.arrays().items() if k not in ("number", "observed", "group")}

    def weighted(self, values: Any) -> Any:
        """A value for each row, or one for all, times each row's weight."""
        return values if self.weight is None else self.weight * values

    def total(self, values: np.ndarray) -> Any:
        """The sum of a value for each row, with each row counted by its weight."""
        return np.add.reduce(self.weighted(values), axis=None)

    def with_effects(self, mean: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        """The latent function's moments at these rows, after any `effects`."""
        if self.effects is None:
            return mean, variance
        factor, added_mean, added_variance = self.effects.T
        return factor * mean + added_mean, factor**2 * variance + added_variance

    def quantiles(self, values: np.ndarray, levels: Any) -> np.ndarray:
        """The least of the rows' values that has each share of the weight at or below it."""
        order = np.argsort(values)
        below = np.cumsum(self.weighted(np.ones(len(self)))[order])
        return values[order[np.searchsorted(below, np.multiply(levels, below[-1]))]]

    def replace(self, **arrays: Any) -> "Rows":
        return Rows(**self.arrays() | arrays)

    def take(self, index: Any) -> "Rows":
        return Rows(**{name: values[index] for name, values in self.arrays().items()})

    @staticmethod
    def join(pieces: Sequence["Rows"]) -> "Rows":
        """The pieces one after another. A field that only some have is neutral in the others."""
        if len(pieces) == 1:
            return pieces[0]
        found = [piece.arrays() for piece in pieces]

        def joined(name: str) -> np.ndarray:
            return np.concatenate(
                [f[name] if name in f else np.full(len(f["x"]), _NEUTRAL[name]) for f in found]
            )

        return Rows(**{name: joined(name) for name in set().union(*found)})


#: A step that is applied to each block of a pass, before the job sees it.
Prepare = Callable[[Rows], Rows]
