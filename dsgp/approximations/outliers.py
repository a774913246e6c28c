"""The training rows that a fit with heavy-tailed noise all but ignores."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgp.rows import Rows

#: An outlier is this many noise scales from what the other rows predict, f's spread included.
OUTLIER_Z = 5.0
#: How many outliers a model keeps, and how many its summary names.
_KEPT, _NAMED = 1000, 10


@dataclass(frozen=True)
class Outliers:
    """How many there are, and the worst of them. Those of different rows add."""

    count: int
    number: np.ndarray  # of the worst, in order
    distance: np.ndarray

    @classmethod
    def none(cls) -> "Outliers":
        return cls(0, np.empty(0, int), np.empty(0))

    def __add__(self, other: "Outliers") -> "Outliers":
        number = np.append(self.number, other.number)
        distance = np.append(self.distance, other.distance)
        worst = np.lexsort([number, -distance])[:_KEPT]
        return Outliers(self.count + other.count, number[worst], distance[worst])

    def __sub__(self, some: "Outliers") -> "Outliers":
        kept = ~np.isin(self.number, some.number)
        return Outliers(self.count - some.count, self.number[kept], self.distance[kept])

    def to_diagnostics(self) -> dict[str, Any]:
        return {"n_outliers": self.count, "outliers": self.number}


def far_rows(posterior: Any, blocks: Iterable[Rows]) -> Outliers:
    """Those of the posterior's training rows that the others contradict."""
    found = Outliers.none()
    for rows in blocks:
        mean, variance = posterior.left_out(rows)
        s = posterior.parameters.likelihood.noise(rows)[0]
        distance = np.abs(rows.y - mean) / np.sqrt(variance + s)
        far = distance > OUTLIER_Z
        found += Outliers(int(far.sum()), rows.number[far], distance[far])
    return found


def outlier_notes(diagnostics: dict[str, Any]) -> list[str]:
    if not (count := diagnostics.get("n_outliers")):
        return []
    named = ", ".join(map(str, diagnostics["outliers"][:_NAMED]))
    return [
        f"Rows treated as outliers, which have little effect on the fit: {count:,}. The worst "
        f"first, counting from 0: {named}{', and more in outliers_' * (count > _NAMED)}."
    ]
