"""Every private name of Dask, xarray and zarr that dsgp uses.

None has a fallback: if a release drops one, the call fails instead of doing less.
"""

from collections.abc import Mapping
from typing import Any


def as_tasks(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    """A Dask graph in which every value is a task object, not a tuple."""
    from dask._task_spec import convert_legacy_graph

    return convert_legacy_graph(dict(graph))


def close_files(dataset: Any) -> None:
    """Close an xarray data set's files, which its next read reopens. `close` works only once."""
    dataset._close()
