"""The kernels among which `kernel="auto"` chooses."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dsgp.kernels import (
    Anisotropic,
    Hint,
    Kernel,
    Matern12,
    Matern32,
    Matern52,
    Sphere,
    SquaredExponential,
    Warped,
)
from dsgp.preparation import Encoding

#: From the roughest to the smoothest.
SHAPES = Matern12, Matern32, Matern52, SquaredExponential
#: A full metric is learned over at most this many inputs.
MOST_MIXED = 48
#: A second scale starts this many times as long as the first, with this share of its variance.
_LONG_SCALE, _LONG_SHARE = 8.0, 0.05


@dataclass(frozen=True)
class Candidate:
    """The structure of a kernel, with no values."""

    #: A position in `SHAPES`.
    smoothness: int = 1
    warps: bool = False
    metric: bool = False
    #: Whether a rough kernel of long range is added.
    second_scale: bool = False
    #: The inputs that it reads, if not all.
    columns: tuple[int, ...] | None = None
    #: The positions of the longitude and the latitude, for a kernel on the globe.
    globe: tuple[int, int] | None = None
    #: The inputs that are times or places, which are never warped.
    unwarped: tuple[int, ...] = ()

    @classmethod
    def plain(cls, encoding: Encoding) -> Self:
        times = tuple(i for i, column in enumerate(encoding.input_columns) if column.kind == "time")
        return cls(globe=encoding.globe, unwarped=times + (encoding.globe or ()))

    def kernel(self) -> Kernel:
        def term(shape: type[Kernel]) -> Kernel:
            return Anisotropic(shape()) if self.metric else shape()  # type: ignore[arg-type]

        kernel = term(SHAPES[self.smoothness])
        if self.second_scale:
            kernel += Matern12()
        if self.globe:
            kernel = Sphere(kernel, lon=self.globe[0], lat=self.globe[1])
        if self.warps:
            kernel = Warped(kernel, exclude=None if self.columns else self.unwarped or None)
        return replace(kernel, columns=self.columns)

    def start(self, hint: Hint, fitted: Kernel | None = None) -> Kernel:
        """The kernel, with the values that it shares with a `fitted` one of another structure."""
        kernel = self.kernel().resolve(replace(hint, raw=True, owners=()))
        known = {_role(name): value for name, value in (fitted.values() if fitted else {}).items()}
        if self.columns and fitted:
            lengths = 1 / fitted.sensitivity(len(hint.spread))[list(self.columns)]
            known = (
                known if fitted.columns else {"variance": known["variance"], "lengthscale": lengths}
            )
        if self.second_scale and "lengthscale" in known:
            known |= {f"k{i}__{name}": value for i in (1, 2) for name, value in known.items()}
            known["k2__lengthscale"] = _LONG_SCALE * known["lengthscale"]
            known["k2__variance"] = _LONG_SHARE * known["variance"]
        shared = {
            name: known[_role(name)]
            for name, value in kernel.values().items()
            if _role(name) in known and np.shape(known[_role(name)]) == np.shape(value)
        }
        return kernel.with_values(shared)

    def enriched(self, fitted: Kernel, hint: Hint) -> list[Self]:
        """This with learned inputs: first with warps and a metric, then with one of them."""
        n_inputs, rich = len(hint.spread), self
        warps, metric = n_inputs > len(self.unwarped), n_inputs > 1
        if n_inputs > MOST_MIXED and (self.globe or self.unwarped):
            metric = False
        elif n_inputs > MOST_MIXED:
            strongest = np.argsort(-fitted.sensitivity(n_inputs) * hint.spread)[:MOST_MIXED]
            rich = replace(self, columns=tuple(np.sort(strongest).tolist()))
        choices = dict.fromkeys([(warps, metric), (warps, False), (False, metric)])
        return [replace(rich, warps=w, metric=m) for w, m in choices if w or m]


def _role(name: str) -> str:
    """A parameter's name, less the prefixes of the transforms around it."""
    return name.replace("kernel__", "")
