"""A power transform of the target, and predictions carried back through it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import special

from dsgp.likelihoods.base import Predictive, gauss_hermite, refuse_targets
from dsgp.rows import Rows

#: Between these powers the inverse is finite everywhere, so every mean exists.
POWERS = 0.0, 2.0
#: Moments are integrals out to this many standard deviations. Heavy tails are cut off there.
_REACH = 7.0
_nodes, _weights = gauss_hermite(48)
_near = np.abs(_nodes[:, 0]) < _REACH
SCORES, SCORE_WEIGHTS = _nodes[_near], _weights[_near] / _weights[_near].sum()


@dataclass(frozen=True)
class PowerTransform:
    """z = centre + scale * g((y - centre) / scale), whose slope is 1 at `centre`.

    With no `scale` it is Box-Cox, for a positive target: the scale is `centre`, and
    g(u) = ((1 + u)^power - 1) / power, which is a logarithm at power 0. With a `scale`, g is
    Yeo-Johnson's. At power 1 both leave y as it is.
    """

    power: float
    centre: float = 1.0
    scale: float | None = None

    def __post_init__(self) -> None:
        if not POWERS[0] <= self.power <= POWERS[1]:
            raise ValueError(f"a transform's power must be from 0 to 2, not {self.power!r}")
        if not (0 < self._unit < np.inf and np.isfinite(self.centre)):
            raise ValueError("a transform's scale, or with no scale its centre, must be above 0")

    @classmethod
    def of(cls, power: float, rows: Rows, positive: bool) -> Self:
        """The transform that is centred on these targets, whatever wild values they have."""
        low, middle, high = rows.quantiles(rows.y, special.ndtr([-1, 0, 1])).tolist()
        scale = (high - low) / 2 or float(np.std(rows.y)) or 1.0
        return cls(float(power), middle, None if positive else scale)

    @property
    def lowest(self) -> float:
        """Every target must be above this."""
        return 0.0 if self.scale is None else -np.inf

    @property
    def _unit(self) -> float:
        return self.centre if self.scale is None else self.scale

    def forward(self, y: Any) -> np.ndarray:
        if self.scale is None:
            g = special.boxcox(np.maximum(y, 0) / self.centre, self.power)
        else:
            sign, size, power = self._sides(y)
            g = sign * special.boxcox1p(size, power)
        return self.centre + self._unit * g

    def inverse(self, z: Any) -> np.ndarray:
        """Box-Cox gives 0 for any z below its range."""
        if self.scale is None:
            g = np.maximum(z / self.centre - 1, -1 / self.power if self.power else -np.inf)
            return self.centre * special.inv_boxcox(g, self.power)
        sign, size, power = self._sides(z)
        return self.centre + self.scale * sign * special.inv_boxcox1p(size, power)

    def log_slope(self, y: Any) -> np.ndarray:
        """log dz/dy, whose sum is the log Jacobian. It is 0 for a y that is out of range."""
        if self.scale is None:
            return (self.power - 1) * np.log(np.where(y > 0, y / self.centre, 1))
        _, size, power = self._sides(y)
        return (power - 1) * np.log1p(size)

    def _sides(self, values: Any) -> tuple[Any, Any, Any]:
        """Each value's side of the centre, its standardised distance, and that side's power."""
        u = (values - self.centre) / self._unit
        return np.sign(u), np.abs(u), np.where(u < 0, 2 - self.power, self.power)

    def __call__(self, rows: Rows) -> Rows:
        """Rows with z as their targets. A known variance is carried through by the slope."""
        if rows.y is None:
            return rows
        variance = self.carried(rows.variance, rows.y)
        return rows.replace(y=self.forward(rows.y), variance=variance, observed=rows.y)

    def carried(self, variance: np.ndarray | None, y: np.ndarray, sign: int = 1) -> Any:
        """A variance of y as one of z or, with a `sign` of -1, the other way."""
        return None if variance is None else variance * np.exp(2 * sign * self.log_slope(y))

    def log_jacobian(self, rows: Rows) -> float:
        """Of transformed rows. A target that is out of range is refused."""
        problem = "is not above 0, as a Box-Cox or log target_transform needs"
        refuse_targets(rows.observed <= self.lowest, rows.replace(y=rows.observed), problem)
        return float(rows.total(self.log_slope(rows.observed)))

    def total_log_jacobian(self, blocks: Iterable[Rows]) -> float:
        return sum(map(self.log_jacobian, blocks))

    def predictive(self, inner: Predictive) -> "Transformed":
        """The distribution of y, given that of z."""
        return Transformed(inner, self)

    def describe(self) -> str:
        name = f"{'Box-Cox' if self.scale is None else 'Yeo-Johnson'}, power {self.power:.2g}"
        name = "log" if self.scale is None and not self.power else name
        return f"{name}. The kernel and the noise have the target's units near {self.centre:.4g}"

    def to_record(self) -> dict[str, Any]:
        return asdict(self)


def transform_from_record(record: Any) -> Any:
    """A stored transform. A name, or None, is stored as it is."""
    return PowerTransform(**record) if isinstance(record, dict) else record


class Transformed(Predictive):
    """Probabilities and quantiles are exact. Moments are by quadrature over the quantiles."""

    def __init__(self, inner: Predictive, transform: PowerTransform) -> None:
        self.inner, self.transform = inner, transform

    @cached_property
    def inner_nodes(self) -> np.ndarray:
        """(K, n): z's quantiles at the normal `SCORES`."""
        low, middle, high = self.inner.quantile(special.ndtr([[-1], [0], [1]]))
        reach = _REACH * (high - low) / 2
        return np.clip(self.inner.quantile(special.ndtr(SCORES)), middle - reach, middle + reach)

    @cached_property
    def nodes(self) -> np.ndarray:
        return self.transform.inverse(self.inner_nodes)

    @property
    def mean(self) -> np.ndarray:
        return SCORE_WEIGHTS @ self.nodes

    @property
    def variance(self) -> np.ndarray:
        return SCORE_WEIGHTS @ (self.nodes - self.mean) ** 2

    def log_density(self, y: np.ndarray) -> np.ndarray:
        """At a Box-Cox target of 0 or less, the log probability of that."""
        with np.errstate(all="ignore"):
            found = self.inner.log_density(self.transform.forward(y)) + self.transform.log_slope(y)
            outside = y <= self.transform.lowest
            return np.where(outside, np.log(self.cdf(y)), found) if outside.any() else found

    def cdf(self, y: Any) -> np.ndarray:
        return np.where(y < self.transform.lowest, 0.0, self.inner.cdf(self.transform.forward(y)))

    def quantile(self, q: Any) -> np.ndarray:
        return self.transform.inverse(self.inner.quantile(q))
