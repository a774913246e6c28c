"""Finds a number, such as -999, that stands in a column for "not measured"."""

import re
from collections.abc import Collection

import numpy as np

from dsgp.data.schema import Schema

#: Customary codes: runs of nines or eights, the ends of integer types, and huge fill values.
_CODE = re.compile(r"-99(\.9+)?|-?(99+[789](\.9+)?|8888+|3276[78]|65535|214748364[78])")
_HUGE = 1e19
_FLOAT32_ERROR = float(np.finfo(np.float32).eps)
#: The span of the other values leaves out this share of them at each end.
_TAIL = 0.01
#: A sentinel lies this many spans from the other values. For a negative code, `_NEAR` is enough.
_FAR, _NEAR = 3.0, 0.5
#: A whole number that is no customary code must fill `_SHARE` of the rows, or it may be an
#: outlier. The column must have `_VARIED` other values, or it may be one class among a few.
_SHARE, _VARIED = 0.03, 10
#: Beside values that are never negative, a whole number this low is a code at any distance.
_LOW = -99


def find_sentinel(sample: np.ndarray, real: Collection[float] = ()) -> float | None:
    """The repeated value of a (n,) sample that looks like a code for a gap, unless it is `real`."""
    values, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    is_real = np.isclose(values[:, None], list(real), rtol=_FLOAT32_ERROR, atol=0).any(axis=1)
    is_code = np.array([_is_code(value) for value in values[counts > 1].tolist()], bool)
    others: np.ndarray = np.logical_not(is_real)
    others[np.flatnonzero(counts > 1)[is_code]] = False
    candidates = np.flatnonzero(~is_real)
    for at in candidates[[0, -1]] if len(candidates) else ():
        rest = others & (values != values[at])
        if counts[at] > 1 and rest.sum() > 1:
            share = counts[at] / counts.sum()
            if _stands_apart(float(values[at]), share, values[rest], counts[rest]):
                return float(values[at])
    return None


def check_targets(y: np.ndarray, schema: Schema) -> None:
    """Raise if a sample of the targets, (n,) or (n, P), holds a sentinel."""
    for i, sample in enumerate(y.reshape(len(y), -1).T if len(y) and not schema.labels else ()):
        if (value := find_sentinel(sample, schema.real_values)) is not None:
            name = (
                f" {schema.targets[i].name!r}" if schema.targets and schema.targets[i].name else ""
            )
            code = _spelt(value)
            raise ValueError(
                f"the target{name} is {code} in {np.mean(sample == value):.1%} of the rows, apart "
                "from all its other values, as a code for a gap would be. If it is one, pass "
                f'open_data(..., na_values={code}) and missing="drop" (--na-values {code} '
                f"--missing drop). If it is real, pass open_data(..., real_values={code}) "
                f"(--real-values {code})"
            )


def _stands_apart(value: float, share: float, rest: np.ndarray, counts: np.ndarray) -> bool:
    """Whether `value` is far from `rest`, the other distinct values in rising order."""
    low, high = np.quantile(np.repeat(rest, counts), [_TAIL, 1 - _TAIL])
    span = high - low or rest[-1] - rest[0]
    gap = max(rest[0] - value, value - rest[-1])
    alone_below_zero = value <= _LOW and rest[0] >= 0
    if _is_code(value):
        return alone_below_zero or gap > (_NEAR if value < 0 else _FAR) * span
    if value == 0 or not value.is_integer() or len(rest) < _VARIED:
        return False
    return share >= _SHARE and (alone_below_zero or gap > _FAR * span)


def _is_code(value: float) -> bool:
    if abs(value) < -_LOW:  # which spares most values the time to spell them
        return False
    return abs(value) > _HUGE or bool(_CODE.fullmatch(_spelt(value)))


def _spelt(value: float) -> str:
    """The shortest text that gives this value back, at the precision that it was stored in."""
    with np.errstate(over="ignore"):
        single = float(np.float32(value)) == value and (abs(value) > _HUGE or value % 1)
    return str(np.float32(value) if single else value).removesuffix(".0")
