"""From the user's rows to the rows that a GP sees."""

from dataclasses import dataclass

from dsgp.likelihoods import Likelihood
from dsgp.preparation.encoding import Encoding
from dsgp.preparation.transform import PowerTransform
from dsgp.preparation.trend import Trend
from dsgp.rows import Rows

__all__ = ["Encoding", "PowerTransform", "Preparation", "Trend"]


@dataclass(frozen=True)
class Preparation:
    """The steps that a fit settles before it trains. Every later pass applies the same ones."""

    encoding: Encoding
    likelihood: Likelihood
    trend: Trend
    transform: PowerTransform | None = None

    def __call__(self, rows: Rows) -> Rows:
        return self.of_encoded(self.encoding(rows))

    def of_encoded(self, rows: Rows) -> Rows:
        """The steps after `encoding`."""
        if rows.y is not None:
            rows = rows.replace(y=self.likelihood.encode(rows))
        return self.trend.remove(self.transform(rows) if self.transform else rows)
