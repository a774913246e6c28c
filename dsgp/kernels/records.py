"""Kernels as stored records. A record names its class: a file never makes dsgp import anything.

Two classes of a user's may share a name. So the record of one also holds the kernel's matrix at a
few probe points, and a class that computes anything else there is refused.
"""

from typing import TYPE_CHECKING

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.hint import Hint
from dsgp.kernels.parameters import Values

if TYPE_CHECKING:
    from dsgp.kernels.base import Kernel

#: The latest class of each stored name.
_CLASSES: dict[str, type["Kernel"]] = {}
#: For each stored name, the full names of the classes that have had it.
_DEFINITIONS: dict[str, set[str]] = {}
_USER = "user."


class MissingKernelError(ImportError, TypeError):
    """A record is sound, but the class that it was saved from is not the one imported, if any."""


def register(cls: type["Kernel"]) -> None:
    name = _stored_name(cls)
    _CLASSES[name] = cls
    _DEFINITIONS.setdefault(name, set()).add(f"{cls.__module__}.{cls.__qualname__}")


def probe_points(cls: type["Kernel"], hint: Hint) -> np.ndarray | None:
    """For a user's class, (5, D) points among the data, from far apart to close together."""
    if not _stored_name(cls).startswith(_USER):
        return None
    low, high = np.quantile(hint.x, [0.2, 0.9], axis=0)
    return low + np.outer([0, 0.001, 0.02, 0.2, 1], high - low)


def to_record(kernel: "Kernel") -> Values:
    params = kernel.get_params(deep=False)
    parts = {name: to_record(params.pop(name)) for name, _ in kernel._parts()}
    record = {
        "class": _stored_name(type(kernel)),
        "params": params,
        "parts": parts,
        "inputs": kernel._inputs,
    }
    derived = {key: getattr(kernel, f"_{key}") for key in kernel._derived}
    if derived := {key: value for key, value in derived.items() if value is not None}:
        record["derived"] = derived
    if kernel._probe is not None:
        record["probe"] = {"points": kernel._probe, "matrix": _at_probe(kernel)}
    return record


def from_record(record: Values) -> "Kernel":
    name = record["class"].removeprefix(_USER)
    if record["class"] not in _CLASSES:
        raise MissingKernelError(f"the kernel {name} is not one of dsgp's: import its class first")
    parts = {name: from_record(part) for name, part in record["parts"].items()}
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in record["params"].items()}
    definitions = sorted(_DEFINITIONS[record["class"]])
    another = MissingKernelError(
        f"the latest class named {name} ({' or '.join(definitions)}) does not compute the "
        "kernel that was saved: import the class as it was, and no other of that name"
    )
    try:
        kernel = _CLASSES[record["class"]](**params, **parts)
    except TypeError as error:  # the class has other fields
        if record["class"].startswith(_USER):
            raise another from error
        raise
    derived, probe = record.get("derived", {}), record.get("probe")
    vars(kernel).update({f"_{key}": derived.get(key) for key in kernel._derived})
    vars(kernel).update(_inputs=record["inputs"], _probe=probe and probe["points"])
    if probe:
        saved = probe["matrix"]
        if not np.allclose(_at_probe(kernel), saved, 0, 1e-6 * np.abs(saved).max(), equal_nan=True):
            raise another
    elif record["inputs"] is not None and len(definitions) > 1:
        raise MissingKernelError(
            f"the saved kernel {name} could be {' or '.join(definitions)}: import only one of them"
        )
    return kernel


def _stored_name(cls: type) -> str:
    built_in = cls.__module__.startswith(f"{__package__}.")
    return cls.__name__ if built_in else _USER + cls.__name__


def _at_probe(kernel: "Kernel") -> np.ndarray:
    return kernel.matrix(kernel._probe, kernel._probe, Workspace())[0]
