"""The one map-reduce and the one map over rows. The only layer that knows Dask's scheduler."""

from dsgp.passes.graph import Passes
from dsgp.passes.tasks import Block

__all__ = ["Block", "Passes"]
