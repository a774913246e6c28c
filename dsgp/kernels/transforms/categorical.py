"""A learned covariance between the levels of one column."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint, finite, positive
from dsgp.kernels.linear import Linear
from dsgp.kernels.parameters import Step, Values
from dsgp.kernels.transforms.base import Pullback, Transformed

_DEFAULT_RANK = 4
#: The most distinct codes that a numeric column may have.
_MOST_CODES = 1000
#: Each level's start variance is drawn towards that of all rows, with the weight of this many.
_PRIOR_ROWS = 2
#: The start of the loadings after the first, in the level's standard deviations. At 0 they would
#: have no gradient.
_SMALL_LOADING = 0.1


@dataclass(eq=False, repr=False)
class Categorical(Transformed):
    """B[level, level'], for the covariance B = loadings loadings' + diag(variance) of L levels.

    The column is text, which reaches a kernel as an indicator for each level, or whole numbers.
    An unseen level is like a typical one: it has the levels' mean variance, and covaries with each
    as their mean does. In a product with another kernel, this is the intrinsic coregionalisation
    model.

    Parameters
    ----------
    rank : int, optional
        The number of loadings for each level; by default 4, or L if that is less.
    loadings : (L, rank) array, optional
    variance : number, or one for each level, optional
        What each level does not share with the others.
    codes : whole numbers, optional
        The levels of a numeric column; by default, those in the data.
    """

    rank: Any = None
    loadings: Any = field(default=None, repr=False)
    variance: Any = None
    codes: Any = field(default=None, kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ("loadings", "variance")

    @property
    def covariance(self) -> np.ndarray:
        """B, as (L, L), in the order of the indicators or of `codes`."""
        return self.loadings @ self.loadings.T + np.diag(self.variance)

    def start(self, hint: Hint) -> Values:
        codes = self._start_codes(hint)
        members = np.abs(self.with_attributes(codes=codes)._indicators(hint.x)[0])
        count, rank = members.shape[1], self.rank
        if rank is None:
            given = np.shape(self.loadings)[1:]
            rank = given[0] if given else min(count, _DEFAULT_RANK)
        if not isinstance(rank, int | np.integer) or rank < 1:
            raise ValueError(f"rank must be a whole number from 1, not {rank!r}")
        # Half of each level's variance starts as shared by all levels, and half as its own.
        squares = hint.y**2 / np.mean(hint.y**2) if hint.y.any() else np.ones(len(hint.y))
        share = (squares @ members + _PRIOR_ROWS) / (members.sum(axis=0) + _PRIOR_ROWS)
        half = hint.variance * share / 2
        if self.loadings is None:
            cosines = np.cos(np.pi * np.outer((np.arange(count) + 0.5) / count, np.arange(rank)))
            cosines[:, 1:] *= _SMALL_LOADING
            loadings = np.sqrt(half)[:, None] * cosines
        else:
            loadings = finite("loadings", self.loadings, (count, int(rank)))
        variance = half if self.variance is None else positive("variance", self.variance)
        if np.shape(variance) not in ((), (count,)):
            raise ValueError(f"variance needs one value, or one for each of {count} levels")
        return {"codes": codes, "loadings": loadings, "variance": variance * np.ones(count)}

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        std = np.sqrt(np.sum(self.loadings**2, axis=1) + self.variance)
        return {"loadings": Step(std[:, None], logarithmic=False)}

    def own_coded_inputs(self) -> set[int]:
        return {0} if self.codes is not None else set()  # indicators are never warped

    @property
    def inner(self) -> Kernel:
        return Linear(1.0, 0.0, ard=False)

    def from_inner(self, gradients: Values) -> Values:
        return {}

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """u is the level's row of the factor, and is affine in the indicators."""
        indicators, by_code = self._indicators(x)
        factor = self._factor()
        weights = np.column_stack([indicators, 1 - indicators.sum(axis=1)])

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            dx = du @ (factor[:-1] - factor[-1]).T
            if by_code is not None:
                dx = (dx * by_code).sum(axis=1, keepdims=True)
            return self._factor_gradients(factor, weights.T @ du), dx

        return weights @ factor, pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        by_code, factor = self._indicators(x)[1], self._factor()
        return (direction if by_code is None else direction * by_code) @ (factor[:-1] - factor[-1])

    def inverse_lengths(self, width: int) -> np.ndarray:
        """How far each level is from the levels' mean, in typical standard deviations."""
        factor = self._factor()
        gaps = np.linalg.norm(factor[:-1, :-1] - factor[-1, :-1], axis=1)
        gaps /= np.linalg.norm(factor[-1])
        return gaps if self.codes is None else np.array([2 * gaps.mean()])

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """Unit vectors, whose squared distance is 2 (1 - correlation)."""
        u = self.mapped(x)
        return u / np.linalg.norm(u, axis=1, keepdims=True)

    def _factor(self) -> np.ndarray:
        """(L + 1, rank + L + 1) rows whose dot products are B, with an unseen level's last.

        That one is the levels' mean, plus their root mean square distance from it along an axis of
        its own.
        """
        seen = np.hstack([self.loadings, np.diag(np.sqrt(self.variance))])
        factor = np.zeros((len(seen) + 1, seen.shape[1] + 1))
        factor[:-1, :-1], factor[-1, :-1] = seen, seen.mean(axis=0)
        factor[-1, -1] = np.sqrt(seen.var(axis=0).sum())
        return factor

    def _factor_gradients(self, factor: np.ndarray, by_factor: np.ndarray) -> Values:
        count, rank = self.loadings.shape
        deviations = (factor[:-1, :-1] - factor[-1, :-1]) / (factor[-1, -1] or 1.0)
        through_unseen = by_factor[-1, :-1] + by_factor[-1, -1] * deviations
        by_seen = by_factor[:-1, :-1] + through_unseen / count
        by_variance = by_seen[:, rank:].diagonal() / (2 * np.sqrt(self.variance))
        return {"loadings": by_seen[:, :rank], "variance": by_variance}

    def _indicators(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The (n, L) indicators, and for a column of codes their derivatives by the code.

        Inducing points move between whole numbers, so a code's indicator falls smoothly to 0 there.
        """
        if self.codes is None:
            return x, None
        angle = np.pi * np.clip(x - self.codes, -1, 1)
        return (1 + np.cos(angle)) / 2, -np.pi / 2 * np.sin(angle) * (np.abs(angle) < np.pi)

    def _start_codes(self, hint: Hint) -> np.ndarray | None:
        """The codes of a single numeric column; None for indicators."""
        x = hint.x
        from_table = bool(hint.owners) and not hint.raw
        if x.shape[1] > 1:
            one_hot = np.isin(x, (0, 1)).all() and x.sum(axis=1).max() <= 1
            if self.codes is not None or (from_table and not one_hot):
                raise ValueError(
                    "Categorical reads one column, of text or of whole numbers: name it with "
                    "columns=, and multiply two kernels for two columns"
                )
            return None
        given = np.ravel(x if self.codes is None else self.codes).astype(float)
        codes = np.unique(given.round()) if self.codes is None else given
        fractional = (given % 1).any() and (from_table or self.codes is not None)
        if fractional or not len(np.unique(codes)) == len(codes) <= _MOST_CODES:
            raise ValueError(
                f"Categorical needs text, or at most {_MOST_CODES:,} distinct whole numbers"
            )
        return codes
