"""What a kernel is told about the data, to find the start values that the user left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dsgp.durations import is_duration, seconds
from dsgp.robust import robust_std


@dataclass(frozen=True)
class Hint:
    """A sample of the rows, and how long a lengthscale to guess for each input."""

    x: np.ndarray  # (n, D)
    y: np.ndarray  # (n,) less the trend
    variance: float  # for the kernel to explain
    spread: (
        np.ndarray
    )  # (D,) each input's standard deviation, far values aside; 0 for a constant one
    stretch: np.ndarray  # (D,) the guess at each lengthscale, in standard deviations
    names: tuple[str, ...] = ()  # empty where the data has no names
    is_time: tuple[bool, ...] = ()
    #: The user's column behind each input, where text makes several inputs of one.
    owners: tuple[int, ...] = ()
    #: Whether the kernel has been resolved before: its positions then count inputs, not the user's
    #: columns, and its lengths of time may be bare seconds.
    raw: bool = False
    #: A label for each input, or none. Inputs with one label share a lengthscale.
    ties: tuple[int, ...] = ()

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray | None = None, variance: float = 1.0) -> Self:
        y = np.zeros(len(x)) if y is None else y
        spread = robust_std(x, (x - x[0]).std(axis=0))
        return cls(x, y, variance, spread, np.ones(x.shape[1]))

    @property
    def scale(self) -> np.ndarray:
        """The spread; for a constant input, a length so long that the input has no effect."""
        return np.where(self.spread > 0, self.spread, 1e6 * np.maximum(np.abs(self.x[0]), 1))

    def take(self, positions: Sequence[int]) -> Self:
        index = list(positions)
        return replace(
            self,
            x=self.x[:, index],
            spread=self.spread[index],
            stretch=self.stretch[index],
            names=tuple(self.names[i] for i in index if self.names),
            is_time=tuple(self.is_time[i] for i in index if self.is_time),
            owners=tuple(self.owners[i] for i in index if self.owners),
            ties=tuple(self.ties[i] for i in index if self.ties),
        )

    @property
    def groups(self) -> list[list[int]]:
        """The inputs of each of the user's columns."""
        owners = self.owners if self.owners and not self.raw else range(len(self.spread))
        found: dict[int, list[int]] = {}
        for i, owner in enumerate(owners):
            found.setdefault(owner, []).append(i)
        return list(found.values())

    @property
    def tied_inputs(self) -> set[int]:
        """The inputs that share their lengthscale with another."""
        counts = Counter(self.ties)
        return {i for i, label in enumerate(self.ties) if counts[label] > 1}

    def positions(self, columns: Any) -> tuple[int, ...]:
        """The inputs that `columns=` names. A text column stands for all its indicators."""
        found: list[int] = []
        groups, by_name = self.groups, self._inputs_by_name()
        width = len(groups)
        for column in [columns] if np.isscalar(columns) else columns:
            if isinstance(column, str):
                matches = by_name.get(column, [])
            elif isinstance(column, int | np.integer) and not isinstance(column, bool):
                matches = groups[column] if -width <= column < width else []
            else:
                raise TypeError(f"columns= takes names or positions, not {column!r}")
            if not matches:
                known = ", ".join(self.names) or f"positions 0 to {width - 1}, with no names"
                raise ValueError(f"the kernel names column {column!r}, but the inputs are {known}")
            found += matches
        if not found or len(set(found)) < len(found):
            raise ValueError(f"columns={columns!r} must name at least one input, and each once")
        return tuple(found)

    def _inputs_by_name(self) -> dict[str, list[int]]:
        """The inputs of each name, and the indicators "column=level" of each text column."""
        whole: dict[str, list[int]] = {}
        indicators: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            whole.setdefault(name, []).append(i)
            for sign in re.finditer("=", name):
                indicators.setdefault(name[: sign.start()], []).append(i)
        return indicators | whole

    def lengths(self, name: str, given: Any) -> np.ndarray:
        """One length per input, from one value or one for each column; times in seconds."""
        width = len(self.spread)
        values = [given] * width if is_duration(given) or np.ndim(given) == 0 else list(given)
        if len(values) == len(self.groups) < width:
            by_input = {i: v for group, v in zip(self.groups, values, strict=True) for i in group}
            values = [by_input[i] for i in range(width)]
        if len(values) != width:
            raise ValueError(
                f"{name} has {len(values)} values, but the kernel has {width} inputs"
                + (f": {', '.join(self.names)}" if self.names else "")
            )
        for i, value in enumerate(values):
            column = repr(self.names[i]) if self.names else i
            on_time = bool(self.is_time) and self.is_time[i]
            if on_time and not is_duration(value) and not self.raw:
                raise ValueError(
                    f"{name}={value} has no unit, and column {column} holds times: "
                    'give a timedelta or a string such as "24h" for it'
                )
            if is_duration(value) and not on_time:
                raise ValueError(
                    f"{name}={value!r} is a duration, but column {column} does not hold times: "
                    "give a number for it, or choose the time column with columns="
                )
        return positive(name, [seconds(v) if is_duration(v) else v for v in values])


def start_variance(given: Any, hint: Hint) -> float:
    if np.ndim(given):
        raise ValueError(f"variance must be one number, not {given!r}")
    return hint.variance if given is None else positive("variance", given)


def finite(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A float copy of the value, which must be finite and of this shape."""
    array = np.array(value, dtype=float)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} must be a finite array of shape {shape}")
    return array


def positive(name: str, value: Any) -> Any:
    """The value as a float or a float array, which must be above zero."""
    array = np.array(value, dtype=float)
    if not (np.isfinite(array) & (array > 0)).all():
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return array if array.ndim else float(array)
