"""zarr arrays and groups, however they are chunked."""

from typing import Any

import numpy as np
import zarr

from dsgp.data.fields import Arrays, Dataset, Field, as_numbers, kind_of
from dsgp.data.location import Location


class ZarrField(Field):
    def __init__(self, array: Any) -> None:
        self.array, self.label = array, f"array {array.basename!r}"
        self.describe_array(array.basename, array.shape, kind_of(array.dtype, self.label))
        self.step = array.chunks[0]

    def read(self, start: int, stop: int) -> np.ndarray:
        return as_numbers(self.array[start:stop])


def open_zarr(source: Any, absent_chunks: str) -> Dataset | Field:
    node = zarr.open(source.store(), mode="r") if isinstance(source, Location) else source
    if isinstance(node, zarr.Array):
        return ZarrField(node)
    return Arrays(str(source), sorted(node.array_keys()), lambda name: ZarrField(node[name]))
