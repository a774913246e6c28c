"""The rows of a fit: the source, a random sample of it in memory, and minibatches."""

from functools import partial
from typing import Any

import numpy as np

from dsgp.data import MemorySource, Rows, Source
from dsgp.maths.likelihoods import Likelihood
from dsgp.maths.outputs import prepared
from dsgp.maths.tallies import distinct_rows
from dsgp.maths.trend import Trend
from dsgp.objective.collapsed import Reduce
from dsgp.passes import Block, Passes
from dsgp.training.inducing import distinct
from dsgp.training.survey import Survey, survey

#: The survey's blocks are those of a model with this many inducing points.
_SURVEY_WIDTH = 16


class Reader:
    """The first `n_rows` of a source, wherever passes over it run."""

    def __init__(self, source: Source, n_rows: int, client: Any, drop: bool) -> None:
        self.source, self.n_rows = source, n_rows
        self._passes = partial(Passes, client=client, drop=drop)

    def whole(self, size: int, prepare: Any = None) -> Passes:
        return self._passes(self.source, size, n_rows=self.n_rows, prepare=prepare)

    def held(self, rows: Rows, size: int) -> Passes:
        return self._passes(MemorySource(rows, self.source.schema), size)

    def survey(self, size: int, seed: int) -> Survey:
        found = survey(self.whole(_SURVEY_WIDTH).reduce, self.n_rows, size, seed)
        if not found.complete or found.moments.n == self.n_rows:
            return found
        # Again without the dropped rows, so that the fit equals that of the filtered data.
        again = survey(
            self.held(found.in_order(), _SURVEY_WIDTH).reduce, found.moments.n, size, seed
        )
        return again.numbered(np.sort(found.numbers))


class Feed:
    """The rows as the GP sees them. If the sample is all of them, the source is not read again."""

    def __init__(
        self, reader: Reader, found: Survey, trend: Trend, likelihood: Likelihood, seed: int
    ) -> None:
        self._reader, self._seed = reader, seed
        self._prepare = partial(prepared, trend, likelihood)
        self.n_rows, self.n_sample = found.moments.n, len(found.numbers)
        order = np.argsort(found.numbers)
        in_order = self._prepared(found, order)  # so that the first bad row is the one named
        self.sample = in_order.take(np.argsort(order))
        self.in_order = in_order if found.complete else None
        self._last: tuple[tuple[int, int], Reduce] | None = None
        self._buffer: tuple[int, Rows] | None = None

    def over(self, n: int, size: int) -> Reduce:
        """The last one is kept, since it may have sent its rows to a cluster."""
        if not self._last or self._last[0] != (n, size):
            self._last = (n, size), self._over(n, size).reduce
        return self._last[1]

    def batch(self, number: int, n: int, size: int) -> Reduce:
        """Minibatches are cut from a buffer of random rows, which one read of the source refills.

        So each is a fair sample of the whole, however the source is sorted and chunked.
        """
        length = self.n_rows if self.in_order else max(self.n_sample, n)
        refill, place = divmod(number, length // n)
        if not self._buffer or self._buffer[0] != refill:
            self._buffer = refill, self._drawn(refill, length)
        rows = self._buffer[1]
        return self._reader.held(
            rows.take(np.arange(place * n, place * n + n) % len(rows.x)), size
        ).reduce

    def sites(self, size: int) -> np.ndarray | None:
        """If the sample has no more than `size` distinct inputs, up to one more of the source's."""
        x = self.sample.x[distinct(self.sample.x, size + 1)]
        if len(x) > size:
            return None
        if self.in_order:
            return x
        job = partial(distinct_rows, x.shape[1], size + 1)  # a rare one may not have been drawn
        x = np.vstack(
            [x, self._reader.whole(_SURVEY_WIDTH, self._prepare).reduce(job, products=0).values]
        )
        return x[distinct(x, size + 1)]

    def threads(self, n: int, size: int) -> int:
        return self._over(n, size).threads(products=4)

    def _over(self, n: int, size: int) -> Passes:
        if n < self.n_rows:
            return self._reader.held(self.sample.take(slice(n)), size)
        if self.in_order:
            return self._reader.held(self.in_order, size)
        return self._reader.whole(size, self._prepare)

    def _drawn(self, refill: int, length: int) -> Rows:
        seed = self._seed + 1 + refill
        if self.in_order:
            return self.in_order.take(np.random.default_rng(seed).permutation(self.n_rows))
        return self._prepared(self._reader.survey(length, seed), slice(None))

    def _prepared(self, found: Survey, order: Any) -> Rows:
        x, y, variance = found.sample.take(order)
        return self._prepare(Block(x, y, variance, found.numbers[order])).rows
