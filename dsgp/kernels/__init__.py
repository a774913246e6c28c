"""Covariance functions. Every value is in the data's own units."""

from dsgp.kernels.base import Gradients, Hint, Kernel
from dsgp.kernels.check import check_kernel
from dsgp.kernels.composite import Product, Projected, Sum
from dsgp.kernels.linear import Constant, Linear
from dsgp.kernels.shapes import (
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    SquaredExponential,
)
from dsgp.kernels.stationary import Profile, Stationary

__all__ = [
    "Constant",
    "Gradients",
    "Hint",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "Product",
    "Profile",
    "Projected",
    "RationalQuadratic",
    "SquaredExponential",
    "Stationary",
    "Sum",
    "check_kernel",
]
