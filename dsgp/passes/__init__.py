"""The one map-reduce and the one map over rows. The only layer that knows Dask's scheduler."""

from dsgp.passes.graph import Passes, Tasks

__all__ = ["Passes", "Tasks"]
