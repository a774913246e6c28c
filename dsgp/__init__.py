"""Sparse Gaussian process regression on Dask, for data that does not fit in memory."""

from importlib import import_module
from typing import Any

from dsgp._version import __version__

# Imported on first use, so that workers and `dsgp --help` never load scikit-learn.
_HOMES = {
    "ExactGP": "dsgp.estimators.exact",
    "PowerTransform": "dsgp.preparation",
    "SparseGP": "dsgp.estimators.sparse",
    "SparseGPClassifier": "dsgp.estimators.non_gaussian",
    "SparseGPPoissonRegressor": "dsgp.estimators.non_gaussian",
    "cross_validate": "dsgp.validation.folds",
    "VecchiaGP": "dsgp.estimators.vecchia",
    "load": "dsgp.estimators.loading",
    "open_data": "dsgp.data",
    "walk_forward": "dsgp.validation.windows",
}
_MODULES = ("kernels", "plot")

__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _MODULES:
        return import_module(f"dsgp.{name}")
    raise AttributeError(f"module 'dsgp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
