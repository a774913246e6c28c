"""Error bars that follow how rough the data is near each row, with tails as heavy as the data's."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import optimize

from dsgp.kernels.base import Values
from dsgp.likelihoods import Normal, Predictive, Targets
from dsgp.likelihoods.student import StudentT
from dsgp.likelihoods.varying import VaryingNoise
from dsgp.rows import Rows
from dsgp.sums import Moments

#: A row's roughness is the mean squared z-score of this many of its nearest neighbours.
NEAREST = 4, 12, 40
#: One z-score counts as at most this in a roughness, and as this quantile in a pattern.
_LARGEST_Z, _PATTERN_QUANTILE = 8.0, 0.99
#: Tails are no heavier than those of a t with this many degrees of freedom.
_LEAST_NU = 2.5
#: The `reach` is this quantile of the variances that the calibration was fitted to.
_REACH_QUANTILE = 0.99
#: Left to choose, each part must raise the log likelihood by this much, plus this much a row.
_CLEAR_GAIN, _CLEAR_GAIN_A_ROW = 6.0, 0.002
#: A pattern is sought in at most this many inputs, in at most this many iterations.
_MOST_FEATURES, _PATTERN_ITERATIONS = 80, 40
#: The predicted mean is flat if its spread is below this share of the errors'.
_FLAT_MEAN = 0.25
_STORED = "base", "weights", "floor", "tail_weight", "reach"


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
    """The model's variance t of a new target becomes t (base g + weights'roughness) + floor.

    g is the `pattern`, which serves noise that varies along an input that the neighbours ignore.

    It is fitted where rows have close neighbours, so it acts on no more of t than `reach`. Deep in
    a gap, the variance and the tails return to the model's own. The default changes nothing.
    """

    base: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(NEAREST)
    floor: float = 0.0
    #: 1 / nu for Student-t tails, and 0 for normal ones.
    tail_weight: float = 0.0
    reach: float = 1.0
    #: Its noise variance at a row's features is g. None for a g of 1.
    pattern: VaryingNoise | None = None

    @property
    def varying(self) -> bool:
        return any(self.weights)

    def scale(self, total: np.ndarray, rough: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The factor on the latent variance and the learned noise, whose sum is `total`."""
        return self._scale(total, rough, self._g(features))

    def _g(self, features: np.ndarray) -> Any:
        return self.pattern.noise(Rows(features))[0] if self.pattern else 1.0

    def _scale(self, total: np.ndarray, rough: np.ndarray, g: Any) -> np.ndarray:
        return 1 + (self.base * g + rough @ self.weights - 1) * self._share(total)

    def predictive(self, mean: Any, variance: np.ndarray, total: np.ndarray) -> Predictive:
        """The distribution with this calibrated variance, where the model's own was `total`."""
        if not self.tail_weight:
            return Normal(mean, variance)
        inverse_nu = np.maximum(self.tail_weight * self._share(total), 1e-6)
        return StudentT(mean, np.sqrt(variance * (1 - 2 * inverse_nu)), 1 / inverse_nu)

    def _share(self, total: np.ndarray) -> np.ndarray:
        return self.reach / np.maximum(total, self.reach)

    def widened(self, factor: float) -> Self:
        """With variances this many times as large."""
        weights = tuple(factor * weight for weight in self.weights)
        return replace(self, base=factor * self.base, weights=weights, floor=factor * self.floor)

    @classmethod
    def fit(cls, rows: LeftOut, kinds: Any) -> "Calibration":
        """`kinds` names the parts that are wanted, or is "auto" for those that clearly help."""
        plain = cls(reach=float(np.quantile(rows.total, _REACH_QUANTILE)) or 1.0)
        penalty = _CLEAR_GAIN + _CLEAR_GAIN_A_ROW * len(rows.errors)
        if kinds == "auto":
            varying, heavy = [False, True], [False, True]
        else:
            varying, heavy = ["varying" in kinds], ["student-t" in kinds]
        options = [plain._refitted(rows, v, h) for v in varying for h in heavy]
        if True in varying and rows.features.shape[1] <= _MOST_FEATURES:
            patterned = replace(plain, pattern=_pattern(rows))
            options += [patterned._refitted(rows, True, h) for h in heavy if patterned.pattern]
        return min(
            options, key=lambda c: c._loss(rows) + penalty * (c.varying + (c.tail_weight > 0))
        )

    def _refitted(self, rows: LeftOut, varying: bool, heavy: bool) -> "Calibration":
        """With the likeliest values for these parts."""
        if not (varying or heavy):
            return self
        typical = float(np.median(rows.errors**2)) or 1e-300
        g = self._g(rows.features)

        def at(p: np.ndarray) -> "Calibration":
            base, *weights, floor = np.exp(p[1:]).tolist()
            found = replace(self, tail_weight=float(p[0]) * heavy, base=base)
            return (
                replace(found, weights=tuple(weights), floor=floor * typical) if varying else found
            )

        first = [0.1, *np.log([0.3 if varying else 1, 0.2, 0.2, 0.2, 0.01])]
        bounds = [(1e-3, 1 / _LEAST_NU), *[(-12, 12)] * (len(first) - 1)]
        return at(
            optimize.minimize(lambda p: at(p)._loss(rows, g), first, bounds=bounds, tol=1e-5).x
        )

    def _loss(self, rows: LeftOut, g: Any = None) -> float:
        """Minus the log likelihood. `g` saves computing the pattern again."""
        g = self._g(rows.features) if g is None else g
        scaled = self._scale(rows.total, rows.roughness, g) * rows.total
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


def _pattern(rows: LeftOut) -> VaryingNoise | None:
    """The pattern in the squared z-scores, if each half of the rows shows the other's."""
    squares = rows.errors**2 / (rows.total + rows.known)
    squares = np.minimum(squares, np.quantile(squares, _PATTERN_QUANTILE))
    features = rows.features.copy()
    # Leaving a row out moves its mean away from its target. If the mean is otherwise flat, that
    # shift gives the row's error away, which it cannot do for a new row.
    if features[:, -1].std() < _FLAT_MEAN * rows.errors.std():
        features[:, -1] = 0
    both, gain = Rows(features, squares / (squares.mean() or 1)), 0.0
    halves = both.take(slice(0, None, 2)), both.take(slice(1, None, 2))
    for seen, unseen in (halves, halves[::-1]):
        g = _fitted_pattern(seen).noise(unseen)[0]
        gain += np.sum(unseen.y - unseen.y / g - np.log(g)) / 2
    return _fitted_pattern(both) if gain > _CLEAR_GAIN else None


def _fitted_pattern(rows: Rows) -> VaryingNoise:
    """The likeliest variances for normal values whose squares are `rows.y`, of mean 1."""
    flat = VaryingNoise.from_data(Targets(rows, Moments.of(rows.x, rows.y), (), True))

    def at(p: np.ndarray) -> VaryingNoise:
        rises = p[1:].reshape(flat.noise_rises.shape)
        return replace(flat, noise_variance=float(np.exp(p[0])), noise_rises=rises)

    def loss(p: np.ndarray) -> tuple[float, np.ndarray]:
        found = at(p)
        (g, backward), (log_prior, by_prior) = found.noise(rows), found.log_prior()
        by = backward((1 - rows.y / g) / (2 * g))
        by_rises = by["noise_rises"] - by_prior["noise_rises"]
        gradient = np.append(by["noise_variance"] * found.noise_variance, by_rises)
        return np.sum(rows.y / g + np.log(g)) / 2 - log_prior, gradient

    start, options = np.zeros(1 + flat.noise_rises.size), {"maxiter": _PATTERN_ITERATIONS}
    return at(optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)
