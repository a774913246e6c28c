"""A small record of a model's training rows, by which other rows are told from them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dsgp.approximations.base import refuse_unfitted
from dsgp.passes.reductions import Distinct, row_hashes
from dsgp.preparation.level_means import LevelMeans
from dsgp.rows import Rows
from dsgp.training.data import TrainingData

#: This many hashes are kept.
_KEPT = 1024
#: So that rounding changes no hash, an input loses this many bits, and a target is rounded to this
#: share of the targets' mean size.
_LOST_BITS, _TARGET_STEP = 28, 1e-3


@dataclass(frozen=True)
class Fingerprint:
    """The least hashes of the prepared rows. A row with a lesser hash than the last is judged.

    So of N training rows, each other row is found out with a probability of min(1, 1024 / N).
    """

    step: float  # to which targets are rounded
    hashes: np.ndarray  # in rising order

    @classmethod
    def of(cls, data: TrainingData) -> Self | None:
        """None if the sample is not all the rows, or if an input depends on its row's position."""
        rows, encoders = data.in_order, data.preparation.encoding.encoders
        if rows is None or any(isinstance(each, LevelMeans) for each in encoders):
            return None
        empty = cls(_TARGET_STEP * float(np.abs(rows.y).mean()) or 1.0, np.empty(0))
        return empty.including(empty.least(rows))

    def least(self, rows: Rows) -> Distinct:
        return Distinct(np.unique(self._hashed(rows))[:_KEPT], _KEPT)

    def including(self, least: Distinct) -> Self:
        return replace(self, hashes=(least + Distinct(self.hashes)).values)

    def check(self, rows: Rows) -> None:
        hashes = self._hashed(rows)
        judged = (hashes < self.hashes[-1]) | (len(self.hashes) < _KEPT)
        refuse_unfitted(judged & ~np.isin(hashes, self.hashes), rows)

    def to_record(self) -> dict[str, Any]:
        return {"step": self.step, "hashes": self.hashes}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(record["step"], record["hashes"])

    def _hashed(self, rows: Rows) -> np.ndarray:
        values = np.column_stack([rows.x, np.round(rows.y / self.step)]) + 0.0  # -0.0 becomes 0.0
        rounded = (values.view(np.uint64) + np.uint64(2 ** (_LOST_BITS - 1))) >> np.uint64(
            _LOST_BITS
        )
        return (row_hashes(rounded) >> np.uint64(11)).astype(float)  # the 53 bits of a float
