"""Arrays and nested lists in memory."""

from typing import Any

import numpy as np

from dsgp.data.fields import Field, MemoryField


def array_field(values: Any, role: str, name: str = "") -> Field:
    """Anything that NumPy can make an array of, as numbers or times. `role` is for messages."""
    if hasattr(values, "tocsr") or hasattr(values, "todense"):
        raise TypeError(f"{role} is sparse, but dense data is required: use {role}.toarray()")
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biuf":
        values = values.astype(np.float64).filled(np.nan)
    values = np.asarray(values)
    if values.dtype.kind in "OSUT":
        values = _from_objects(values, role)
    if values.ndim == 0 or (role == "X" and values.ndim == 1 and values.dtype.kind in "biuf"):
        raise ValueError(
            f"Expected a 2D array of (rows, columns) for {role}, but its shape is {values.shape}. "
            "Reshape your data with .reshape(-1, 1) for one column, or .reshape(1, -1) for one row"
        )
    if values.ndim == 2 and not values.shape[1]:
        raise ValueError(
            f"{role} has 0 feature(s) (shape={values.shape}) while a minimum of 1 is required."
        )
    return MemoryField(values, role, name)


def _from_objects(values: np.ndarray, role: str) -> np.ndarray:
    if values.size and hasattr(values.flat[0], "isoformat"):
        return values.astype("datetime64[us]")
    try:
        return values.astype(np.float64)
    except ValueError as error:
        raise ValueError(f"{role}: {error}. Pass text or times in a data frame") from None
