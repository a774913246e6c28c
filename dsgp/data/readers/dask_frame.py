"""Dask data frames. One pass finds the partitions' lengths, and the kinds and levels of text."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from dsgp.compat import empty_frame
from dsgp.data.readers.dask_array import DaskField
from dsgp.data.readers.fields import Ref
from dsgp.data.readers.frames import Frame, Key, values_of
from dsgp.data.readers.table import Parsers
from dsgp.data.readers.zarr.guards import locations_in
from dsgp.data.schema import Column


class DaskFrame(Frame):
    def _headings(self, frame: Any) -> tuple[list[Any], list[str]]:
        return super()._headings(empty_frame(frame))

    def _partitions(self, keys: Sequence[Key]) -> list[Any]:
        return self.frame[[name for name, in_index in keys if not in_index]].to_delayed()

    def stored_values(self, name: str) -> Iterator[Any]:
        keys = self._keys_of([name])
        return (values_of(part.compute(), *keys) for part in self._partitions(keys))

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        self.locations = locations_in(self.frame)
        keys, parsers = self._keys_of(names), Parsers.of(names, self.options, known)
        parts = self._partitions(keys)
        labels = [f"{self.label}, partition {i}" for i in range(len(parts))]
        scans = dask.compute(*map(dask.delayed(partial(_scan, keys, parsers)), parts, labels))
        for _, found in scans:
            for parser, other in zip(parsers, found, strict=True):
                parser.merge(other)
        lengths = [n_rows for n_rows, _ in scans]
        info = parsers.finish(self.label, sum(lengths), not self.positional)

        parsed = map(dask.delayed(partial(_parse, keys, parsers)), parts, labels)
        blocks = [
            da.from_delayed(block, (n_rows, len(names)), np.float64)
            for block, n_rows in zip(parsed, lengths, strict=True)
        ]
        field = DaskField(da.concatenate(blocks), self.label, self.options)
        field.info = replace(info, layout=field.info.layout)
        return [[ref] for ref in field.refs]


def _parse(keys: list[Key], parsers: Parsers, part: Any, label: str) -> np.ndarray:
    return parsers.parse((values_of(part, key) for key in keys), lambda row: f"{label}, row {row}")


def _scan(keys: list[Key], parsers: Parsers, part: Any, label: str) -> tuple[int, Parsers]:
    """A partition's length, and copies of the parsers that have seen it."""
    parsers = deepcopy(parsers)
    return len(_parse(keys, parsers, part, label)), parsers
