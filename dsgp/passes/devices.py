"""The user's choice of device, and how rows are cut for a GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from dsgp.blas.cuda import cuda
from dsgp.blas.device import Device
from dsgp.data.source import Range
from dsgp.passes.layout import Layout, even_cuts

#: A pass with fewer kernel entries than this is quicker on the CPU.
_FEWEST_ENTRIES = 2**20
#: A block on a GPU has at most this many kernel entries, input values and rows.
_BLOCK_ENTRIES, _BLOCK_VALUES, _LONGEST_BLOCK = 2**26, 2**22, 2**17
#: To size tasks: the cores that a GPU is worth, and the flops that equal a row's work in NumPy.
_CORES, _HOST_FLOPS = 300, 3000


def chosen_device() -> Device | None:
    """The GPU if Dask's configuration asks for it, or None for the CPU."""
    import dask

    name = dask.config.get("dsgp.device", "cpu")
    if name not in ("cpu", "cuda"):
        raise ValueError(f'dsgp.device must be "cpu" or "cuda", not {name!r}')
    return cuda() if name == "cuda" else None


def layout_for(layout: Layout, n_rows: int, n_columns: int) -> Layout:
    """The cuts for a model's pass on the chosen device. Only those by inducing points can move."""
    suits = type(layout) is Layout and n_rows * layout.n_inducing >= _FEWEST_ENTRIES
    if not (suits and (device := chosen_device())):
        return layout
    rows = min(_BLOCK_ENTRIES // layout.n_inducing, _BLOCK_VALUES // n_columns, _LONGEST_BLOCK)
    return DeviceLayout(layout.n_inducing, rows, device)


@dataclass(frozen=True)
class DeviceLayout(Layout):
    """Each leaf is one block, long enough to fill the device."""

    most_rows: int
    device: Device

    cache_bytes: ClassVar[int] = 0

    def run(self, job: Callable[[Any], Any], rows: Any) -> Any:
        with self.device.running():
            return job(rows)

    def leaves(self, n_rows: int) -> list[Range]:
        return even_cuts(n_rows, max(math.ceil(n_rows / self.most_rows), 1))

    def block_sizes(self, n_rows: int) -> list[int]:
        return [stop - start for start, stop in self.leaves(n_rows) if stop > start]

    def row_flops(self, cost: float, n_columns: int) -> float:
        return super().row_flops(cost, n_columns) / _CORES + _HOST_FLOPS
