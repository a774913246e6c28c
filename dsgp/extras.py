"""Imports of optional libraries."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra of dsgp installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, from dsgp's '{extra}' extra: "
            f'run  pip install ".[{extra}]"  in a clone of dsgp'
        ) from error
