"""Fit on some rows and score on others, however they were picked."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from dsgp.data import Data, Schema, Source, as_source
from dsgp.data.subset import Selection, Subset, with_levels
from dsgp.estimators.base import Estimator
from dsgp.passes import Passes
from dsgp.passes.reductions import count_picked, used_levels
from dsgp.training.data import SCAN_SIZE
from dsgp.training.settings import check_missing
from dsgp.validation.baselines import InMemory


class Validation:
    def __init__(self, estimator: Any, data: Any, y: Any, client: Any) -> None:
        self._estimator, self._client = estimator, client
        self.source = as_source(data, y, target=True, labels=is_classifier(estimator))
        self._drop = check_missing(estimator.missing) if isinstance(estimator, Estimator) else True
        self._in_memory = None
        if not isinstance(estimator, Estimator):
            self._in_memory = InMemory(estimator, Data.of(data).source, self.source)

    def passes(self, keys: Source) -> Passes:
        """Over the keys. A blank one is refused, or else its row is in no split."""
        return Passes(keys, SCAN_SIZE, client=self._client, drop=self._drop)

    def scores(
        self, keys: Source, picks: Sequence[Selection], *, impute: bool = False
    ) -> Iterator[dict[str, Any]]:
        """`n_train` and the scores of each split. `picks` are training and test rows in turn.

        With `impute`, a model scores the levels that it has not seen, where it would refuse them.
        """
        if self._in_memory:
            rows = self.passes(keys).gather()
            numbers = (rows.number[pick(rows.x)] for pick in picks)
            yield from map(self._in_memory.score, numbers, numbers)
            return
        counts = np.array(self.passes(keys).reduce(partial(count_picked, picks), cost=0))
        for i in range(0, len(picks), 2):
            train, test = (
                partial(Subset, self.source, keys, picks[j], counts[:, [0, 1, 2 + j]])
                for j in (i, i + 1)
            )
            schema = self._with_own_levels(train(self.source.schema))
            model = clone(self._estimator).fit(train(schema), client=self._client)
            if impute and not self._drop:
                model.set_params(missing="impute")
            yield {"n_train": model.n_rows_} | model.evaluate(test(schema), client=self._client)

    def _with_own_levels(self, train: Source) -> Schema:
        """The schema with only the levels that the rows of a fit have."""
        columns = train.schema.columns
        if not (text := [i for i, column in enumerate(columns) if column.levels]):
            return train.schema
        imputed = tuple(range(len(columns))) if self._estimator.missing == "impute" else ()
        passes = Passes(train, SCAN_SIZE, client=self._client, drop=self._drop, imputed=imputed)
        used = passes.reduce(partial(used_levels, text), cost=0)
        codes = {i: each.values[np.isfinite(each.values)] for i, each in used.items()}
        return with_levels(train.schema, codes)
