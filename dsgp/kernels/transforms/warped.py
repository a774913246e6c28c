"""A learned increasing, piecewise linear function of each input."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint, finite, positive
from dsgp.kernels.parameters import Values
from dsgp.kernels.transforms.base import Pullback, Transformed, require_kernel

#: The knots at evenly spaced quantiles, from an input's least value to its greatest.
_QUANTILE_KNOTS = 8
#: The most knots that are added where those miss the ranks, as at the edge of a gap or of outliers.
_EXTRA_KNOTS = 4
#: The error in a rank, as a share of the rows, that calls for such a knot.
_RANK_TOLERANCE = 0.04


@dataclass(eq=False, repr=False)
class Warped(Transformed):
    """kernel(w(x), w(x')), where w is an increasing, piecewise linear function of each input.

    w starts halfway between an input's plain values and their ranks, scaled so that its median
    slope is 1: the kernel's lengthscales are in about the input's own units. Beyond the outer
    knots, the outer segments continue. Inputs with fewer than three values are not warped, nor are
    those that a `Sphere` or a `Categorical` reads.

    Parameters
    ----------
    kernel : Kernel
    knots : (D, K) array, optional
        Increasing along each row, which is padded with its last value. An input whose knots are all
        equal is not warped. By default, quantiles of the data. Not learned.
    slopes : (D, K - 1) array, optional
        Learned. By default all 1 if `knots` is given.
    exclude : names or positions, optional
        Inputs to leave unwarped.
    prior_variance : float
        Of the normal prior on the log of each slope, about its start.
    """

    kernel: Kernel
    knots: Any = field(default=None, repr=False)
    slopes: Any = field(default=None, repr=False)
    exclude: Any = field(default=None, kw_only=True)
    prior_variance: float = field(default=1.0, kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ("slopes",)
    _derived: ClassVar[tuple[str, ...]] = ("start_slopes",)
    _start_slopes: ClassVar[Any] = None

    def start(self, hint: Hint) -> Values:
        require_kernel(self, self.kernel)
        none_excluded = self.exclude is None or not np.size(self.exclude)
        exclude = None if none_excluded else hint.positions(self.exclude)
        knots, slopes = self._from_data(hint) if self.knots is None else self._given(hint)
        knots[list(exclude or ())] = 0
        resumed = np.shape(self._start_slopes) == slopes.shape and self.slopes is not None
        found = {
            "knots": knots,
            "slopes": slopes,
            "exclude": exclude,
            "prior_variance": positive("prior_variance", self.prior_variance),
            "_start_slopes": self._start_slopes if resumed else slopes,
        }
        warped = self.with_attributes(**found).hint_for_parts(hint)
        return found | {"kernel": self.kernel.resolve(warped)}

    def hint_for_parts(self, hint: Hint) -> Hint:
        u = self.mapped(hint.x)
        return replace(hint, x=u, spread=np.where(self._warped, Hint.of(u).spread, hint.spread))

    def own_log_prior(self) -> tuple[float, Values]:
        moves = np.log(self.slopes / self._start_slopes)
        gradient = -moves / self.prior_variance
        return 0.5 * float(np.vdot(gradient, moves)), {"slopes": gradient / self.slopes}

    def own_coded_inputs(self) -> set[int]:
        return self.kernel.coded_inputs()

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        warped = self._warped
        warp = _Warps(self.knots[warped], self.slopes[warped])
        values = x.T[warped]
        segment = warp.segments(values)
        values -= warp.lefts.take(segment)  # now from the segment's left knot
        slope = warp.slopes.take(segment)
        heights = warp.heights()
        if not self.kernel.shift_invariant:  # otherwise values near zero keep more digits
            heights += warp.pivots
        u = x.astype(float)
        u.T[warped] = heights.take(segment) + slope * values

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            by_value, by_slopes, dx = du.T[warped], np.zeros_like(self.slopes), du.copy()
            by_slopes[warped] = warp.slope_gradients(segment, values, by_value)
            dx.T[warped] = by_value * slope
            return {"slopes": by_slopes}, dx

        return u, pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return self.transform(x)[1](np.ones(x.shape))[1] * direction  # du/dx is diagonal

    def inverse_lengths(self, width: int) -> np.ndarray:
        """The inner kernel's, times how much each warp spreads its knots."""
        before, after = (Hint.of(x).spread for x in (self.knots.T, self.mapped(self.knots.T)))
        gain = np.divide(after, before, out=np.ones(width), where=self._warped)
        return self.kernel.sensitivity(width) * gain

    def local_inverse_lengths(self, x: np.ndarray) -> np.ndarray:
        return self.tangent(x, self.kernel.local_sensitivity(self.mapped(x)))

    @property
    def _warped(self) -> np.ndarray:
        """(D,) whether each input is warped."""
        return self.knots[:, 0] < self.knots[:, -1]

    def _from_data(self, hint: Hint) -> tuple[np.ndarray, np.ndarray]:
        if self.slopes is not None:
            raise ValueError("Warped's slopes need the knots that they lie between")
        coded = self.kernel.resolve(hint).coded_inputs() | hint.tied_inputs
        warps = {i: _start(x) for i, x in enumerate(hint.x.T) if i not in coded}
        count = max([2, *(len(knots) for knots, _ in warps.values())])
        knots, slopes = np.zeros((len(hint.spread), count)), np.ones((len(hint.spread), count - 1))
        for i, (own_knots, own_slopes) in warps.items():
            knots[i, : len(own_knots)], knots[i, len(own_knots) :] = own_knots, own_knots[-1]
            slopes[i, : len(own_slopes)] = own_slopes
        return knots, slopes

    def _given(self, hint: Hint) -> tuple[np.ndarray, np.ndarray]:
        width, count = len(hint.spread), max((2, *np.shape(self.knots)[1:]))
        knots = finite("knots", self.knots, (width, count))
        if (np.diff(knots) < 0).any():
            raise ValueError("knots must increase along each row")
        slopes = np.ones((width, count - 1)) if self.slopes is None else self.slopes
        return knots, positive("slopes", finite("slopes", slopes, (width, count - 1)))


class _Warps:
    """W piecewise linear functions of S segments each. A function's middle knot is its pivot."""

    def __init__(self, knots: np.ndarray, slopes: np.ndarray) -> None:
        self.slopes, self.lefts, self.widths = slopes, knots[:, :-1], np.diff(knots)  # (W, S)
        self.real = self.lefts < knots[:, -1:]  # (W, S) false for the padding
        self.middle = self.real.sum(axis=1, keepdims=True) // 2  # (W, 1)
        self.pivots = np.take_along_axis(knots, self.middle, axis=1)  # (W, 1)

    def segments(self, values: np.ndarray) -> np.ndarray:
        """For (W, n) values, the flat index of each one's segment in a (W, S) array."""
        count, size = self.slopes.shape
        passed = np.zeros(values.shape, np.min_scalar_type(size))
        for knot in np.where(self.real, self.lefts, np.inf).T[1:]:
            passed += (values >= knot[:, None]).view(np.uint8)
        return passed + size * np.arange(count)[:, None]

    def heights(self) -> np.ndarray:
        """(W, S) the value at each segment's left knot, less that at the pivot."""
        rises = self.slopes * self.widths
        heights = np.cumsum(rises, axis=1) - rises
        return heights - np.take_along_axis(heights, self.middle, axis=1)

    def slope_gradients(
        self, segment: np.ndarray, offsets: np.ndarray, by_value: np.ndarray
    ) -> np.ndarray:
        """(W, S). A slope moves the values in its segment, and all those further from the pivot."""
        within, totals = (
            np.bincount(segment.ravel(), w.ravel(), self.slopes.size).reshape(self.slopes.shape)
            for w in (by_value * offsets, by_value)
        )
        up_to = np.cumsum(totals, axis=1)
        above_pivot = np.arange(self.slopes.shape[1]) >= self.middle
        return within + self.widths * (above_pivot * up_to[:, -1:] - up_to)


def _start(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One input's knots and slopes: a single knot and no slope, if it has under three values."""
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 3:
        return np.zeros(1), np.zeros(0)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)  # tied rows share their middle rank
    chosen = _knot_positions(values, counts, ranks)
    plain = np.std(column - column[0])
    ranked = np.sqrt(np.average((ranks - 0.5) ** 2, weights=counts))
    slopes = 1 / plain + np.diff(ranks[chosen]) / np.diff(values[chosen]) / ranked
    return values[chosen], slopes / np.median(slopes)


def _knot_positions(values: np.ndarray, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Which of an input's sorted distinct values are knots."""
    if len(values) <= _QUANTILE_KNOTS:
        return np.arange(len(values))
    # A value that many rows share counts for no more than one knot's worth of them.
    mass = np.cumsum(np.minimum(counts, counts.sum() / _QUANTILE_KNOTS))
    chosen = np.unique(np.searchsorted(mass, np.linspace(0, mass[-1], _QUANTILE_KNOTS)))
    for _ in range(_EXTRA_KNOTS):
        errors = np.abs(np.interp(values, values[chosen], ranks[chosen]) - ranks)
        if errors.max() < _RANK_TOLERANCE:
            break
        chosen = np.union1d(chosen, [errors.argmax()])
    return chosen
