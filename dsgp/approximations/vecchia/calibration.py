"""Error bars that follow how rough the data is near each row, with tails as heavy as the data's."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize

from dsgp.kernels.base import Values
from dsgp.likelihoods import Normal, Predictive, Targets
from dsgp.likelihoods.student import StudentNoise, StudentT
from dsgp.likelihoods.varying import VaryingNoise
from dsgp.rows import Rows
from dsgp.sums import Moments

#: A row's roughness is the mean squared z-score of this many of its nearest neighbours.
NEAREST = 4, 12, 40
#: One z-score counts as at most this in a roughness, and as this quantile in a pattern.
_LARGEST_Z, _PATTERN_QUANTILE = 8.0, 0.99
#: 1 / nu lies between these. A t with the first is as good as normal.
_LIGHTEST_TAIL, _HEAVIEST_TAIL = 1e-6, 1 / StudentNoise.floors["degrees_of_freedom"]
#: A range of the fitted rows' values leaves out this share at each end.
_OUTSIDE = 0.01
#: The logarithms of the base, the weights and the floor start here, and stay within this of 0.
_START, _LARGEST_LOG = np.log([0.4, 0.2, 0.2, 0.2, 0.01]), 12
#: An optimiser stops after this many iterations, or at this gain in log likelihood a row.
_ITERATIONS, _TOLERANCE = 40, 1e-5
#: Left to choose, each part must raise the log likelihood by this much, plus this much a row.
_CLEAR_GAIN, _CLEAR_GAIN_A_ROW = 6.0, 0.002
#: A pattern is sought in at most this many inputs.
_MOST_FEATURES = 80
#: The predicted mean is flat if its spread is below this share of the errors'.
_FLAT_MEAN = 0.25
_STORED = "base", "weights", "floor", "rises", "ends", "tail_weight", "reach", "ceiling"


class LeftOut(NamedTuple):
    """n rows, each predicted from all the others."""

    errors: np.ndarray
    total: np.ndarray  # the latent variance plus the learned noise
    known: np.ndarray  # the known noise variance
    roughness: np.ndarray  # (n, 3)
    features: np.ndarray  # (n, D + 1): the inputs, and the predicted mean


def roughness(z: np.ndarray) -> np.ndarray:
    """(n, 3), from the (n, k) z-scores of each row's neighbours, the nearest last."""
    squares = np.minimum(z**2, _LARGEST_Z**2) if z.shape[1] else np.ones((len(z), 1))
    return np.column_stack([squares[:, -count:].mean(axis=1) for count in NEAREST])


@dataclass(frozen=True)
class Calibration:
    """The model's variance t of a new target becomes t (base g + weights'roughness) e + floor.

    g is the `pattern`, which serves noise that varies along an input that the neighbours ignore.
    log e is linear in log t, since a row that nearly repeats another may be far surer than t says,
    and in the predicted mean.

    It is fitted where rows have close neighbours, so it acts on no more of t than `reach`. Deep in
    a gap, the variance and the tails return to the model's own. The default changes nothing.
    """

    base: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(NEAREST)
    floor: float = 0.0
    #: (2,): how much log e rises from one of `ends` to the other, along log t and along the mean.
    rises: np.ndarray = field(default_factory=lambda: np.zeros(2))
    #: (2, 2): the low ends of those two, then the high ends. Beyond them, e is flat.
    ends: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))
    #: 1 / nu for Student-t tails, and 0 for normal ones.
    tail_weight: float = 0.0
    reach: float = 1.0
    #: No t is raised above this. The factors could multiply to far more than any fitted row has.
    ceiling: float = 0.0
    #: Its noise variance at a row's features is g. None for a g of 1.
    pattern: VaryingNoise | None = None

    @property
    def varying(self) -> bool:
        return any(self.weights)

    def scale(self, total: np.ndarray, rough: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The factor on the latent variance and the learned noise, whose sum is `total`."""
        if not self.varying:
            return 1 + (self.base - 1) * self._share(total)
        local = self._terms(rough, features) @ (self.base, *self.weights)
        e = np.exp(self._places(total, features) @ self.rises)
        scale = 1 + (local * e - 1) * self._share(total)
        if not self.ceiling:
            return scale
        return np.minimum(scale, np.maximum(self.ceiling / np.maximum(total, 1e-300), 1))

    def _terms(self, rough: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(n, 4): g, and the roughness."""
        g = self.pattern.noise(Rows(features))[0] if self.pattern else np.ones(len(rough))
        return np.column_stack([g, rough])

    def _places(self, total: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(n, 2): where each row lies between the `ends`, from -1/2 to 1/2."""
        low, high = self.ends
        inside = np.clip(_levels(total, features), low, high) - (low + high) / 2
        return inside / np.where(high > low, high - low, 1)

    def predictive(self, mean: Any, variance: np.ndarray, total: np.ndarray) -> Predictive:
        """The distribution with this calibrated variance, where the model's own was `total`."""
        if not self.tail_weight:
            return Normal(mean, variance)
        inverse_nu = np.maximum(self.tail_weight * self._share(total), _LIGHTEST_TAIL)
        return StudentT(mean, np.sqrt(variance * (1 - 2 * inverse_nu)), 1 / inverse_nu)

    def _share(self, total: np.ndarray) -> np.ndarray:
        return self.reach / np.maximum(total, self.reach)

    def widened(self, factor: float) -> Self:
        """With variances this many times as large."""
        weights = tuple(factor * weight for weight in self.weights)
        return replace(
            self,
            base=factor * self.base,
            weights=weights,
            floor=factor * self.floor,
            ceiling=factor * self.ceiling,
        )

    @classmethod
    def fit(cls, rows: LeftOut, kinds: Any) -> "Calibration":
        """`kinds` names the parts that are wanted, or is "auto" for those that clearly help."""
        # Leaving a row out moves its mean away from its target. If the mean is otherwise flat, that
        # shift gives the row's error away, which it cannot do for a new row.
        if rows.features[:, -1].std() < _FLAT_MEAN * rows.errors.std():
            rows = rows._replace(features=np.column_stack([rows.features[:, :-1], 0 * rows.total]))
        plain = cls(
            ends=np.quantile(_levels(rows.total, rows.features), [_OUTSIDE, 1 - _OUTSIDE], axis=0),
            reach=float(np.quantile(rows.total, 1 - _OUTSIDE)) or 1.0,
        )
        if kinds == "auto":
            varying, heavy = [False, True], [False, True]
        else:
            varying, heavy = ["varying" in kinds], ["student-t" in kinds]
        starts = {v: replace(plain, pattern=_pattern(rows)) if v else plain for v in varying}
        options = [
            starts[v]._fitted(rows, v, h) if v or h else plain for v in varying for h in heavy
        ]
        penalty = _CLEAR_GAIN + _CLEAR_GAIN_A_ROW * len(rows.errors)
        best = min(
            options, key=lambda c: c._loss(rows) + penalty * (c.varying + (c.tail_weight > 0))
        )
        scaled = rows.total * best.scale(rows.total, rows.roughness, rows.features)
        return replace(best, ceiling=float(np.quantile(scaled, 1 - _OUTSIDE)))

    def _fitted(self, rows: LeftOut, varying: bool, heavy: bool) -> "Calibration":
        """With the likeliest values for these parts, under a standard normal prior on the rises.

        The few rows beyond the reach are given the same tails as the rest.
        """
        n, typical = len(rows.errors), float(np.median(rows.errors**2)) or 1e-300
        terms = self._terms(rows.roughness, rows.features)
        places = self._places(rows.total, rows.features) * varying
        scaled = np.minimum(rows.total, self.reach)
        unscaled = rows.total - scaled + rows.known
        units = np.array([1, *[varying] * len(NEAREST), typical * varying])

        def loss(p: np.ndarray) -> tuple[float, np.ndarray]:
            tail, sizes, rises = p[0], units * np.exp(p[1:-2]), p[-2:]
            tilted = scaled * np.exp(places @ rises)
            local = tilted * (terms @ sizes[:-1])
            variance = local + sizes[-1] + unscaled
            s = variance * (1 - 2 * tail)  # the square of the t's scale
            noise, each = StudentNoise(0.0, 1 / tail), Rows(places, rows.errors, s)
            found = noise.expected(each, 0.0, 0.0)
            by_variance = (1 - found.w * rows.errors**2) / (2 * variance)
            by_tail = found.gradients["degrees_of_freedom"] / tail**2
            by_tail -= 2 * (by_variance @ variance) / (1 - 2 * tail)
            by_sizes = np.append((by_variance * tilted) @ terms, by_variance.sum())
            by_rises = (by_variance * local) @ places + rises
            gradient = np.concatenate([[by_tail * heavy], by_sizes * sizes, by_rises])
            return (rises @ rises / 2 - found.value.sum()) / n, gradient / n

        tails = _LIGHTEST_TAIL, _HEAVIEST_TAIL if heavy else _LIGHTEST_TAIL
        bounds = [tails, *[(-_LARGEST_LOG, _LARGEST_LOG)] * (len(_START) + 2)]
        p = _minimum(loss, np.concatenate([[np.mean(tails)], _START, [0, 0]]), bounds)
        base, *weights, floor = (units * np.exp(p[1:-2])).tolist()
        found: Values = {"base": base, "weights": tuple(weights), "floor": floor, "rises": p[-2:]}
        return replace(self, tail_weight=float(p[0]) * heavy, **found)

    def _loss(self, rows: LeftOut) -> float:
        """Minus the log likelihood."""
        scaled = self.scale(rows.total, rows.roughness, rows.features) * rows.total
        found = self.predictive(0.0, scaled + self.floor + rows.known, rows.total)
        return -float(found.log_density(rows.errors).sum())

    def describe(self) -> list[tuple[str, str]]:
        parts = ["wider where the data is rougher"] * self.varying
        if self.tail_weight:
            parts.append(f"with Student-t tails of {1 / self.tail_weight:.3g} degrees of freedom")
        return [("error bars", ", ".join(parts))] if parts else []

    def to_record(self) -> Values:
        found = {name: getattr(self, name) for name in _STORED}
        return found | {"pattern": self.pattern and self.pattern.to_record()["fields"]}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        found: Values = {name: record[name] for name in _STORED}
        found["weights"] = tuple(record["weights"])
        return cls(**found, pattern=record["pattern"] and VaryingNoise(**record["pattern"]))


def _levels(total: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(n, 2): log t, and the predicted mean."""
    return np.column_stack([np.log(np.maximum(total, 1e-300)), features[:, -1]])


def _pattern(rows: LeftOut) -> VaryingNoise | None:
    """The pattern in the squared z-scores, if each half of the rows shows the other's."""
    if rows.features.shape[1] > _MOST_FEATURES:
        return None
    squares = rows.errors**2 / (rows.total + rows.known)
    squares = np.minimum(squares, np.quantile(squares, _PATTERN_QUANTILE))
    squares /= squares.mean() or 1
    both = Rows(rows.features, squares)
    flat = VaryingNoise.from_data(Targets(both, Moments.of(both.x, both.y), (), True))
    ramps, gain = flat.ramps(both.x), 0.0
    halves = slice(0, None, 2), slice(1, None, 2)
    for seen, unseen in (halves, halves[::-1]):
        g = _fitted_pattern(flat, ramps[seen].copy(), squares[seen]).learned_noise(ramps[unseen])[0]
        gain += np.sum(squares[unseen] * (1 - 1 / g) - np.log(g)) / 2
    return _fitted_pattern(flat, ramps, squares) if gain > _CLEAR_GAIN else None


def _fitted_pattern(flat: VaryingNoise, ramps: np.ndarray, squares: np.ndarray) -> VaryingNoise:
    """The likeliest variances for normal values with these squares, whose mean is near 1."""

    def at(p: np.ndarray) -> VaryingNoise:
        rises = p[1:].reshape(flat.noise_rises.shape)
        return replace(flat, noise_variance=float(np.exp(p[0])), noise_rises=rises)

    def loss(p: np.ndarray) -> tuple[float, np.ndarray]:
        found = at(p)
        (g, backward), (log_prior, by_prior) = found.learned_noise(ramps), found.log_prior()
        by = backward((1 - squares / g) / (2 * g))
        by_rises = by["noise_rises"] - by_prior["noise_rises"]
        gradient = np.append(by["noise_variance"] * found.noise_variance, by_rises)
        return (np.sum(squares / g + np.log(g)) / 2 - log_prior) / len(g), gradient / len(g)

    return at(_minimum(loss, np.zeros(1 + flat.noise_rises.size)))


def _minimum(loss: Callable[..., Any], start: np.ndarray, bounds: Any = None) -> np.ndarray:
    """Of a loss for each row, which also returns its gradient."""
    offset = loss(start)[0]  # SciPy's tolerance is relative, and so would follow the target's units

    def shifted(p: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(p)
        return value - offset, gradient

    options = {"maxiter": _ITERATIONS, "ftol": _TOLERANCE}
    return optimize.minimize(
        shifted, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
