"""Error bars that follow how rough the data is near each row, with tails as heavy as the data's."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import optimize

from dsgp.kernels.base import Values
from dsgp.likelihoods import Normal, Predictive
from dsgp.likelihoods.student import StudentT

#: A row's roughness is the mean squared z-score of this many of its nearest neighbours.
NEAREST = 4, 12, 40
#: One z-score counts as at most this.
_LARGEST_Z = 8.0
#: Tails are no heavier than those of a t with this many degrees of freedom.
_LEAST_NU = 2.5
#: The `reach` is this quantile of the variances that the calibration was fitted to.
_REACH_QUANTILE = 0.99
#: Left to choose, each part must raise the log likelihood by this much, plus this much a row.
_CLEAR_GAIN, _CLEAR_GAIN_A_ROW = 6.0, 0.002


def roughness(z: np.ndarray) -> np.ndarray:
    """(n, 3), from the (n, k) z-scores of each row's neighbours, the nearest last."""
    squares = np.minimum(z**2, _LARGEST_Z**2) if z.shape[1] else np.ones((len(z), 1))
    return np.column_stack([squares[:, -count:].mean(axis=1) for count in NEAREST])


@dataclass(frozen=True)
class Calibration:
    """The model's variance t of a new target becomes t (base + weights'roughness) + floor.

    It is fitted where rows have close neighbours, so it acts on no more of t than `reach`. Deep in
    a gap, the variance and the tails return to the model's own. The default changes nothing.
    """

    base: float = 1.0
    weights: tuple[float, ...] = (0.0,) * len(NEAREST)
    floor: float = 0.0
    #: 1 / nu for Student-t tails, and 0 for normal ones.
    tail_weight: float = 0.0
    reach: float = 1.0

    @property
    def varying(self) -> bool:
        return any(self.weights)

    def scale(self, total: np.ndarray, rough: np.ndarray) -> np.ndarray:
        """The factor on the latent variance and the learned noise, whose sum is `total`."""
        return 1 + (self.base + rough @ self.weights - 1) * self._share(total)

    def predictive(self, mean: Any, variance: np.ndarray, total: np.ndarray) -> Predictive:
        """The distribution with this calibrated variance, where the model's own was `total`."""
        if not self.tail_weight:
            return Normal(mean, variance)
        inverse_nu = np.maximum(self.tail_weight * self._share(total), 1e-6)
        return StudentT(mean, np.sqrt(variance * (1 - 2 * inverse_nu)), 1 / inverse_nu)

    def _share(self, total: np.ndarray) -> np.ndarray:
        return self.reach / np.maximum(total, self.reach)

    @classmethod
    def fit(
        cls, errors: np.ndarray, total: np.ndarray, known: Any, rough: np.ndarray, kinds: Any
    ) -> Self:
        """To the errors of rows that were left out, which have these known variances besides.

        `kinds` names the parts that are wanted, or is "auto" for those that clearly help.
        """
        reach, size = float(np.quantile(total, _REACH_QUANTILE)), np.median(errors**2) or 1e-300

        def loss(found: Self) -> float:
            variance = found.scale(total, rough) * total + found.floor + known
            return -float(found.predictive(0.0, variance, total).log_density(errors).sum())

        def best(start: Self, varying: bool, heavy: bool) -> Self:
            def at(p: np.ndarray) -> Self:
                base, *weights, floor = np.exp(p[1:]).tolist()
                found = replace(start, tail_weight=float(p[0]) * heavy, base=base)
                return (
                    replace(found, weights=tuple(weights), floor=floor * size) if varying else found
                )

            first = [0.1, *np.log([0.3 if varying else 1, 0.2, 0.2, 0.2, 0.01])]
            bounds = [(1e-3, 1 / _LEAST_NU), *[(-12, 12)] * (len(first) - 1)]
            return at(optimize.minimize(lambda p: loss(at(p)), first, bounds=bounds).x)

        plain = cls(reach=reach)
        if kinds != "auto":
            return best(plain, "varying" in kinds, "student-t" in kinds)
        penalty = _CLEAR_GAIN + _CLEAR_GAIN_A_ROW * len(errors)
        options = [plain, *(best(plain, *p) for p in ((True, False), (False, True), (True, True)))]
        return min(options, key=lambda c: loss(c) + penalty * (c.varying + bool(c.tail_weight)))

    def describe(self) -> list[tuple[str, str]]:
        parts = ["wider where the neighbours are rougher"] * self.varying
        if self.tail_weight:
            parts.append(f"with Student-t tails of {1 / self.tail_weight:.3g} degrees of freedom")
        return [("error bars", ", ".join(parts))] if parts else []

    def to_record(self) -> Values:
        return asdict(self)

    @classmethod
    def from_record(cls, record: Values) -> Self:
        weights = tuple(record["weights"])
        return cls(record["base"], weights, record["floor"], record["tail_weight"], record["reach"])
