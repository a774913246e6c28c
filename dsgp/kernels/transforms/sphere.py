"""Longitude and latitude as a point on the globe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import cosdg, sindg

from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint
from dsgp.kernels.parameters import Values
from dsgp.kernels.transforms.base import Pullback, Transformed, require_kernel

#: The Earth's mean radius, in kilometres.
_RADIUS = 6371.0
_KM_PER_DEGREE = _RADIUS * np.pi / 180


@dataclass(eq=False, repr=False)
class Sphere(Transformed):
    """The kernel with two columns, in degrees, replaced by a point on the globe.

    The kernel's first column is that point, named "globe", with one lengthscale in kilometres.
    The other columns follow in their order. Distance is along the chord, which keeps every kernel
    positive definite, and is within 1% of the great circle's up to 3,000 km.

    Parameters
    ----------
    kernel : Kernel
    lon, lat : name or position
        With `columns=`, a position counts among those columns.
    """

    kernel: Kernel
    lon: Any = "lon"
    lat: Any = "lat"

    def start(self, hint: Hint) -> Values:
        require_kernel(self, self.kernel)
        found = {name: _position(hint, name, getattr(self, name)) for name in ("lon", "lat")}
        if found["lon"] == found["lat"]:
            raise ValueError("lon and lat must be two different columns")
        furthest = np.abs(hint.x[:, found["lat"]]).max()
        if furthest > 90 and not hint.raw:
            raise ValueError(
                f"lat={self.lat!r} is {furthest:g} from the equator, but latitudes are degrees "
                "from -90 to 90: are lon and lat swapped?"
            )
        on_globe = self.with_attributes(**found).hint_for_parts(hint)
        return found | {"kernel": self.kernel.resolve(on_globe)}

    def hint_for_parts(self, hint: Hint) -> Hint:
        u = self.mapped(hint.x)
        spread = np.sqrt(np.sum(Hint.of(u[:, :3]).spread ** 2) / 2)  # along one of two directions
        stretch = np.sqrt(hint.stretch[self.lon] * hint.stretch[self.lat])
        others = self._others(len(hint.spread))
        moved = hint.take([self.lon] * 3 + others)
        moved.spread[:3], moved.stretch[:3] = spread, stretch
        names = moved.names and ("globe=x", "globe=y", "globe=z", *moved.names[3:])
        ties = moved.ties or (self.lon,) * 3 + tuple(others)
        owners = moved.owners or ties
        return replace(moved, x=u, names=names, ties=ties, owners=owners)

    def own_coded_inputs(self) -> set[int]:
        inner = self.kernel.coded_inputs()
        others = self._others(max(inner, default=0) + 3)
        return {self.lon, self.lat} | {others[i - 3] for i in inner if i >= 3}

    def transform(self, x: np.ndarray) -> tuple[np.ndarray, Pullback]:
        others = self._others(x.shape[1])
        point, by_lon, by_lat = _on_globe(x[:, self.lon], x[:, self.lat])

        def pullback(du: np.ndarray) -> tuple[Values, np.ndarray]:
            dx = np.empty(x.shape)
            dx[:, others] = du[:, 3:]
            dx[:, self.lon] = (du[:, :3] * by_lon).sum(axis=1)
            dx[:, self.lat] = (du[:, :3] * by_lat).sum(axis=1)
            return {}, dx

        return np.hstack([point, x[:, others]]), pullback

    def tangent(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        _, by_lon, by_lat = _on_globe(x[:, self.lon], x[:, self.lat])
        direction = np.broadcast_to(direction, x.shape)
        moves = by_lon * direction[:, [self.lon]] + by_lat * direction[:, [self.lat]]
        return np.hstack([moves, direction[:, self._others(x.shape[1])]])

    def local_inverse_lengths(self, x: np.ndarray) -> np.ndarray:
        found = super().local_inverse_lengths(x).copy()
        found[:, self._others(x.shape[1])] = self.kernel.local_sensitivity(self.mapped(x))[:, 3:]
        return found

    def _others(self, width: int) -> list[int]:
        return [i for i in range(width) if i not in (self.lon, self.lat)]


def _position(hint: Hint, name: str, column: Any) -> int:
    first, *more = hint.positions([column])
    if more or (hint.is_time and hint.is_time[first]):
        raise ValueError(f"{name}={column!r} must be one column of numbers, in degrees")
    return first


def _on_globe(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (n, 3) points in kilometres, and their derivatives by a degree of lon and of lat."""
    cos_lon, sin_lon, cos_lat, sin_lat = cosdg(lon), sindg(lon), cosdg(lat), sindg(lat)
    point = np.column_stack([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])
    east = np.column_stack([-point[:, 1], point[:, 0], np.zeros(len(lon))])
    north = np.column_stack([-sin_lat * cos_lon, -sin_lat * sin_lon, cos_lat])
    return _RADIUS * point, _KM_PER_DEGREE * east, _KM_PER_DEGREE * north
