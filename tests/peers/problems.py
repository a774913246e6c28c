"""The kernels on which dsgp is compared with GPflow, which names its kernels as dsgp does."""

import operator
from functools import reduce

FIRST = {"lengthscale": [0.8, 1.3, 2.1], "variance": 1.7}
SECOND = {"lengthscale": [2.5, 0.9, 1.4], "variance": 0.6}

#: Each kernel's parts, and what joins them.
KERNELS = {
    "squared-exponential": ([("SquaredExponential", FIRST)], None),
    "matern12": ([("Matern12", FIRST)], None),
    "matern32": ([("Matern32", FIRST)], None),
    "matern52": ([("Matern52", FIRST)], None),
    "rational-quadratic": ([("RationalQuadratic", FIRST | {"alpha": 1.5})], None),
    "sum": ([("SquaredExponential", FIRST), ("Matern32", SECOND)], operator.add),
    "product": ([("Matern52", FIRST), ("SquaredExponential", SECOND)], operator.mul),
}
LIKELIHOOD_KERNELS = ("squared-exponential", "matern32")
NOISE = 0.09
#: A share of K_mm's mean diagonal. It is small because dsgp's gradients follow it as the variance
#: moves, while GPflow's jitter is a constant.
JITTER = 1e-11


def build(name, make):
    """The named kernel, from a function of each part's class name and values."""
    parts, join = KERNELS[name]
    return reduce(join, [make(kind, values) for kind, values in parts])
