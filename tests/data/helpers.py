import pickle
from itertools import pairwise

import numpy as np
import zarr

from dsgp.data import Rows, as_source


def problem(n=2000, d=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d))
    return x, 50 + np.sin(x).sum(axis=1)


def write_group(path, chunks=500, zarr_format=3, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, values in arrays.items():
        group.create_array(name, data=values, chunks=(chunks, *values.shape[1:]))
    return group


def rows_of(source, seed=0, get=None):
    """All rows as tasks get them: at arbitrary ranges, through the graph, and pickled."""
    cuts = np.random.default_rng(seed).integers(0, source.n_rows, 4)
    ranges = list(pairwise(sorted({0, *cuts.tolist(), source.n_rows})))
    graph, parts = source.parts(ranges)
    if graph:
        import dask

        parts = (get or dask.get)(graph, [part.key for part in parts])
    batches = [batch for part in parts for batch in pickle.loads(pickle.dumps(part))]
    for batch in batches:
        assert batch.x.dtype == np.float64
        assert batch.x.flags.c_contiguous
    rows = Rows.join(batches)
    return rows.replace(x=np.column_stack(list(map(one_hot, rows.x.T, source.schema.columns))))


def one_hot(values, column):
    """Text as an indicator for each level, all NaN where it is missing. Numbers as they are."""
    if column.kind != "text":
        return values
    return (values[:, None] == np.arange(len(column.levels))) + 0 * values[:, None]


def read(*data, target=True, schema=None):
    return rows_of(as_source(*data, target=target, schema=schema))


def assert_rows(rows, x, y=None):
    np.testing.assert_array_equal(rows.x, np.asarray(x, float))
    if y is not None:
        np.testing.assert_array_equal(rows.y, y)
