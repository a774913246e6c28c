"""Covariance functions. Every value is in the data's own units."""

from dsgp.kernels.base import Gradients, Hint, Kernel
from dsgp.kernels.check import check_kernel
from dsgp.kernels.composite import Product, Sum
from dsgp.kernels.linear import Constant, Linear
from dsgp.kernels.shapes import (
    Matern12,
    Matern32,
    Matern52,
    RationalQuadratic,
    SquaredExponential,
)
from dsgp.kernels.stationary import Profile, Stationary
from dsgp.kernels.transforms.anisotropic import Anisotropic
from dsgp.kernels.transforms.base import Transformed
from dsgp.kernels.transforms.categorical import Categorical
from dsgp.kernels.transforms.periodic import Periodic
from dsgp.kernels.transforms.projected import Projected
from dsgp.kernels.transforms.seasonal import Seasonal
from dsgp.kernels.transforms.sphere import Sphere
from dsgp.kernels.transforms.warped import Warped

__all__ = [
    "Anisotropic",
    "Categorical",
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
    "Seasonal",
    "Sphere",
    "SquaredExponential",
    "Stationary",
    "Sum",
    "Transformed",
    "Warped",
    "check_kernel",
]
