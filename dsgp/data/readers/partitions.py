"""The columns that a table's files have in their paths, as in `year=2024/month=3/part-0`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from dsgp.data.batches import BATCH_VALUES
from dsgp.data.boxes import overlaps
from dsgp.data.options import Options
from dsgp.data.readers.dataset import Table
from dsgp.data.readers.fields import Field, FieldInfo, Ref
from dsgp.data.readers.table import Parsers
from dsgp.data.schema import Column


class PartitionedTable(Table):
    """A table of several files, with a column for each name in their `name=value` folders.

    Unless `constants` is true, such a column is an input by default only if its value varies.
    """

    def __init__(
        self,
        table: Table,
        files: Sequence[str],
        folders: Sequence[Sequence[str]],
        options: Options,
        constants: bool,
    ) -> None:
        self.table, self.files, self.options = table, files, options
        self.label, self.positional = table.label, table.positional
        found = [_partition_values(names) for names in folders]
        keys = dict.fromkeys(key for values in found for key in values if key not in table.names)
        #: Each added column's value in each file, as text.
        self.values = [[values.get(key) for values in found] for key in keys]
        self.names = [*table.names, *keys]
        same = (key for key, v in zip(keys, self.values, strict=True) if len(set(v)) == 1)
        self.index = [*table.index, *(() if constants else same)]

    def match_case(self, wanted: Sequence[str]) -> None:
        super().match_case(wanted)
        self.table.names = self.names[: len(self.table.names)]

    def _added(self) -> dict[str, list[str | None]]:
        return dict(zip(self.names[len(self.table.names) :], self.values, strict=True))

    def columns(self, names: Sequence[str], known: Mapping[str, Column]) -> list[list[Ref]]:
        added = self._added()
        # Some stored column must be read, to count each file's rows.
        stored = [name for name in names if name not in added] or self.table.names[:1]
        found = dict(zip(stored, self.table.columns(stored, known), strict=True))
        self.rows_per_file = self.table.rows_per_file
        return [found.get(name) or self._field(name, added[name], known).refs for name in names]

    def _field(self, name: str, values: Sequence[str | None], known: Mapping[str, Column]) -> Field:
        parsers, edges = (
            Parsers.of([name], self.options, known),
            [0, *accumulate(self.rows_per_file)],
        )
        used = [value if n else None for value, n in zip(values, self.rows_per_file, strict=True)]
        numbers = parsers.parse([pa.array(used, pa.string())], self.files.__getitem__)
        info = parsers.finish(self.label, edges[-1], not self.positional, "folders")
        return _PartitionField(numbers, edges, info)

    def stored_values(self, name: str) -> Iterator[pa.Array]:
        if (values := self._added().get(name)) is None:
            return self.table.stored_values(name)
        return (
            pa.repeat(pa.scalar(value, pa.string()), min(n_rows - first, BATCH_VALUES))
            for value, n_rows in zip(values, self.rows_per_file, strict=True)
            for first in range(0, n_rows, BATCH_VALUES)
        )

    def is_untyped(self, name: str) -> bool:
        return name in self._added() or self.table.is_untyped(name)


class _PartitionField(Field):
    """`numbers` is (files, 1). Each is repeated over its file's rows, which lie between `edges`."""

    def __init__(self, numbers: np.ndarray, edges: Sequence[int], info: FieldInfo) -> None:
        self.numbers, self.edges, self.info = numbers, edges, info

    def read(self, start: int, stop: int) -> np.ndarray:
        found = np.array(overlaps(self.edges, start, stop), int).reshape(-1, 3)
        return np.repeat(self.numbers[found[:, 0]], found[:, 2] - found[:, 1], axis=0)


def _partition_values(folders: Sequence[str]) -> dict[str, str | None]:
    """The value that each `name=value` folder gives its column. None is a null."""
    names = dict.fromkeys(unquote(folder.partition("=")[0]) for folder in folders)
    hive = ds.HivePartitioning(pa.schema((name, pa.string()) for name in names))
    return names | ds.get_partition_keys(hive.parse("/".join([*folders, ""])))
