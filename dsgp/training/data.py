"""The rows of a fit: the source, a random sample of it in memory, and minibatches."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dsgp.data import MemorySource, Schema, Source
from dsgp.kernels import Hint
from dsgp.kernels.base import Values
from dsgp.likelihoods import Likelihood, Targets
from dsgp.passes import Passes
from dsgp.passes.devices import chosen_device
from dsgp.passes.reductions import count_targets, distinct_rows
from dsgp.preparation import Encoding, PowerTransform, Preparation
from dsgp.robust import robust_mean_square, robust_std
from dsgp.rows import Prepare, Rows
from dsgp.sums import Moments
from dsgp.training.inducing import distinct
from dsgp.training.scan import DataScan, scan

#: A pass with no model is cut into the blocks of a model with this many inducing points.
SCAN_SIZE = 16
#: Start values are found from this many rows.
_HINT_ROWS = 2**14
#: Initial latent values that are made from classes or counts have at least this variance.
_LEAST_LATENT_VARIANCE = 0.1
#: The buffer of minibatches holds this many values, and is filled at most this many times.
_BUFFER_VALUES, _FILLS = 2**22, 3


class Reader:
    """Makes passes over the first `n_rows` of a source, or over rows held in memory."""

    def __init__(self, source: Source, n_rows: int, client: Any, missing: str) -> None:
        chosen_device()  # so that one that is not there is refused before any rows are read
        self.source, self.n_rows = source, n_rows
        self._passes = partial(Passes, client=client, drop=missing != "error")
        self._imputed = tuple(range(len(source.schema.columns))) if missing == "impute" else ()

    def whole(self, n_inducing: int, prepare: Prepare | None) -> Passes:
        return self._passes(
            self.source, n_inducing, n_rows=self.n_rows, prepare=prepare, imputed=self._imputed
        )

    def held(self, rows: Rows, n_inducing: int) -> Passes:
        """Over rows that an earlier pass checked. Only their preparation could spoil them."""
        rows = rows.replace(number=np.arange(len(rows)))
        spoilt = not all(np.isfinite(values).all() for values in rows.values().values())
        source = MemorySource(rows, Schema.unnamed(rows.x.shape[1]))
        return self._passes(source, n_inducing, check=spoilt)

    def survey(self, size: int, seed: int) -> Rows:
        """About `size` usable rows at random, as the source gives them."""
        with np.errstate(invalid="ignore"):  # the moments of an input with an infinity
            return scan(self.whole(SCAN_SIZE, None), size, seed).in_order()

    def count_targets(self, found: DataScan, most: int) -> dict[float, int]:
        """The rows that have each target. It takes a pass, unless the sample settles it."""
        counts = count_targets(most, [found.sample])
        if found.complete or len(counts) > most:
            return counts
        return self.whole(SCAN_SIZE, None).reduce(partial(count_targets, most), cost=0)

    def scan(self, encoding: Prepare, sample_size: int, seed: int) -> DataScan:
        found = scan(self.whole(SCAN_SIZE, encoding), sample_size, seed)
        if not found.complete or found.moments.n == self.n_rows:
            return found
        # Again without the dropped rows, so that the fit equals that of the filtered data.
        rows = found.in_order()
        again = scan(self.held(rows, SCAN_SIZE), sample_size, seed)
        return replace(again, sample=again.sample.replace(number=rows.number[again.sample.number]))


class TrainingData:
    """The rows as the GP sees them. If the sample is all of them, the source is not read again."""

    def __init__(
        self, reader: Reader, found: DataScan, preparation: Preparation, seed: int, trend: str
    ) -> None:
        """`trend` is the kind of the preparation's trend."""
        self.trend = trend
        self.reader, self.scan, self.preparation, self.seed = reader, found, preparation, seed
        self.n_rows, self.n_sample = found.moments.n, len(found.sample)
        order = found.order
        # Prepared in the source's order, so that an error names the first bad row.
        in_order = preparation.of_encoded(found.sample.take(order))
        #: In random order.
        self.sample = in_order.take(np.argsort(order))
        #: All rows, if the sample holds them.
        self.in_order = in_order if found.complete else None
        self._last: tuple[tuple[int, int], Passes] | None = None
        self._buffer: tuple[int, Rows] | None = None
        self._order: tuple[int, np.ndarray] | None = None

    def power_transform(self, power: float) -> PowerTransform:
        """Box-Cox if every target is above 0, or else Yeo-Johnson."""
        return PowerTransform.of(power, self.scan.sample, self.scan.moments.low[-1] > 0)

    def transformed(self, transform: PowerTransform | None) -> "TrainingData":
        """The same rows under another transform, or none. It reads nothing.

        The trend of a transformed target is fitted to the sample.
        """
        if transform == self.preparation.transform:
            return self
        if transform and self.scan.moments.low[-1] <= transform.lowest:
            raise ValueError(
                "a log or Box-Cox target_transform needs every target to be above 0, but the "
                f'least is {self.scan.moments.low[-1]:g}: use target_transform="power"'
            )
        return self._refitted(self.scan, replace(self.preparation, transform=transform))

    def with_noise(self, kind: type[Likelihood], values: Values) -> "TrainingData":
        """The same rows under another likelihood for a number, which starts at any `values`."""
        likelihood = kind.from_data(Targets(self.sample, self.scan.moments))
        preparation = replace(self.preparation, likelihood=likelihood.with_values(values))
        return self._refitted(self.scan, preparation)

    def subset(self, index: slice | np.ndarray) -> "TrainingData":
        """These rows of the sample, as if they were all the rows."""
        rows = self.scan.sample.take(index)
        # It keeps the least and greatest values of all rows, which decide the kind of transform.
        ends: Values = {"low": self.scan.moments.low, "high": self.scan.moments.high}
        moments = Moments.of(rows.x, rows.y, rows.weight)
        found = replace(self.scan, sample=rows, moments=replace(moments, **ends))
        return self._refitted(found, self.preparation)

    @cached_property
    def log_jacobian(self) -> float:
        """What the transform adds to an objective over all rows. It may take a pass."""
        if not (transform := self.preparation.transform):
            return 0.0
        if self.in_order:
            return transform.log_jacobian(self.in_order)
        return self.new_passes(self.n_rows, SCAN_SIZE).reduce(transform.total_log_jacobian, cost=0)

    def _refitted(self, found: DataScan, preparation: Preparation) -> "TrainingData":
        if preparation.likelihood.target == "number":
            trend = preparation.trend.refit(self.trend, self._moments(found, preparation))
            preparation = replace(preparation, trend=trend)
        return TrainingData(self.reader, found, preparation, self.seed, self.trend)

    def _moments(self, found: DataScan, preparation: Preparation) -> Moments:
        """Those to which the trend is fitted."""
        transform = preparation.transform
        rows = transform(found.sample) if transform else found.sample
        if preparation.likelihood.robust:
            return preparation.trend.robust_moments(self.trend, rows)
        return Moments.of(rows.x, rows.y, rows.weight) if transform else found.moments

    @cached_property
    def latent_sample(self) -> Rows:
        """The sample, with a guess at the latent function in place of each target."""
        return self.sample.replace(y=self.preparation.likelihood.initial_latent(self.sample))

    @cached_property
    def hint(self) -> Hint:
        """What a kernel is told of the data."""
        rows = self.latent_sample
        std = robust_std(rows.x, self.scan.moments.std[:-1])
        if self.preparation.likelihood.target == "number":
            moments = self._moments(self.scan, self.preparation)
            variance = robust_mean_square(rows.y, self.preparation.trend.unexplained(moments))
        else:
            variance = max(float(np.mean(rows.y**2)), _LEAST_LATENT_VARIANCE)
        hint = Hint(rows.x[:_HINT_ROWS], rows.y[:_HINT_ROWS], variance, std, np.ones_like(std))
        return with_names(hint, self.preparation.encoding, self.reader.source.schema.named)

    def passes(self, n: int, n_inducing: int) -> Passes:
        """Over all rows if n is `n_rows`, or else over the first n of the sample.

        The last one is kept, since it may have sent its rows to a cluster.
        """
        if not self._last or self._last[0] != (n, n_inducing):
            self._last = (n, n_inducing), self.new_passes(n, n_inducing)
        return self._last[1]

    def new_passes(self, n: int, n_inducing: int) -> Passes:
        if n < self.n_rows:
            return self.reader.held(self.sample.take(slice(n)), n_inducing).on_device()
        if self.in_order:
            return self.reader.held(self.in_order, n_inducing).on_device()
        return self.reader.whole(n_inducing, self.preparation).on_device()

    def batch(self, number: int, count: int, n: int, n_inducing: int) -> Passes:
        """Over a minibatch of n random rows, which is the same each time for the same number.

        Minibatches are cut from a buffer of random rows, so each is a fair sample of the whole,
        however the source is sorted and chunked. A read of the source fills it, at most `_FILLS`
        times for all `count` minibatches. Between fills it is shuffled and used again.
        """
        length = max(_BUFFER_VALUES // (self.sample.x.shape[1] + 2), self.n_sample, n)
        length = min(length, self.n_rows)
        epoch, place = divmod(number, length // n)
        fill = 0 if length == self.n_rows else epoch // (count // (length // n) // _FILLS + 1)
        if not self._buffer or self._buffer[0] != fill:
            self._buffer = None  # to free its memory first
            self._buffer = fill, self.in_order or self._random_rows(fill, length)
        rows = self._buffer[1]
        if not self._order or self._order[0] != epoch:
            self._order = epoch, np.random.default_rng(self.seed + 1 + epoch).permutation(len(rows))
        batch = rows.take(self._order[1].take(np.arange(place * n, place * n + n), mode="wrap"))
        return self.reader.held(batch, n_inducing).on_device()

    def distinct_inputs(self, limit: int) -> np.ndarray | None:
        """The source's distinct inputs, up to `limit` + 1. None if the sample alone has more."""
        x = self.sample.x[distinct(self.sample.x, limit + 1)]
        if len(x) > limit:
            return None
        if self.in_order:
            return x
        job = partial(distinct_rows, x.shape[1], limit + 1)  # a rare one may not have been drawn
        x = np.vstack([x, self.new_passes(self.n_rows, SCAN_SIZE).reduce(job, cost=0).values])
        return x[distinct(x, limit + 1)]

    def _random_rows(self, fill: int, length: int) -> Rows:
        seed, preparation = self.seed + 1 + fill, self.preparation
        return preparation.of_encoded(self.reader.scan(preparation.encoding, length, seed).sample)


def with_names(hint: Hint, encoding: Encoding, named: bool) -> Hint:
    """The hint, with each input's name, kind and source column."""
    return replace(
        hint,
        names=tuple(encoding.names) if named else (),
        is_time=tuple(column.kind == "time" for column in encoding.input_columns),
        owners=tuple(encoding.owners),
    )
