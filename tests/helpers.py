"""Short ways to make models at known parameters."""

from functools import partial

import numpy as np

import dsgp
from dsgp import kernels as K
from tests import dense

LENGTHS, VARIANCE, NOISE = np.array([0.7, 1.3]), 1.7, 0.05
SE = partial(dense.covariance, "SquaredExponential", lengthscale=LENGTHS, variance=VARIANCE)

#: One of each kind, for inputs with three columns.
KERNELS = [
    K.SquaredExponential(),
    K.Matern12(),
    K.Matern32(ard=False),
    K.Matern52(columns=[2, 0]),
    K.RationalQuadratic(alpha=0.8),
    K.Periodic(2.3),
    K.Periodic([1.5, 2.5], columns=[0, 1]),
    K.Linear(),
    K.Linear(ard=False, origin=0.0) + K.Constant(),
    K.Projected(K.Matern32(), 2),
    K.Projected(K.Linear() + K.Matern52(), 2),
    K.Linear(columns=0) * K.Periodic(1.3, columns=1) + K.Matern32(),
]


def start_values():
    """The arguments with which a model stays at the parameters of SE above."""
    return {
        "kernel": K.SquaredExponential(LENGTHS, VARIANCE),
        "noise_variance": NOISE,
        "trend": "zero",
        "jitter": 1e-8,
        "max_iter": 0,
    }


def at_start(z, **options):
    return dsgp.SparseGP(inducing=z, **start_values() | options)


def exact_at_start(**options):
    kernel = K.SquaredExponential(LENGTHS, VARIANCE)
    return dsgp.ExactGP(kernel, noise_variance=NOISE, trend="zero", max_iter=0, **options)


def points(n, d=2, seed=1):
    return np.random.default_rng(seed).uniform(-2, 2, (n, d))


def moved(gp, name, change):
    """An unfitted copy of a model at its fitted parameters, with one of them changed."""
    copy = type(gp)(**gp.get_params(deep=False))
    values = {"kernel": gp.kernel_.with_values({}), "max_iter": 0}
    for key in ("inducing", "noise_variance", "dispersion"):
        if key in copy.get_params():
            values[key] = getattr(gp, f"{key}_")
    copy.set_params(**values)
    return copy.set_params(**{name: copy.get_params()[name] + change})


def assert_gradients(gp, x, y, rtol=1e-5, **data):
    """Each gradient against a central difference along a random direction."""
    rng = np.random.default_rng(0)
    value, gradients = gp.objective(x, y, gradient=True, **data)
    np.testing.assert_allclose(value, gp.objective_, rtol=1e-9)
    largest = max(np.abs(gradient).max() for gradient in gradients.values())
    for name, gradient in gradients.items():
        step = 1e-5 * rng.normal(size=np.shape(gradient))
        up, down = (moved(gp, name, sign * step).fit(x, y, **data).objective_ for sign in (1, -1))
        np.testing.assert_allclose(
            np.sum(gradient * step), (up - down) / 2, rtol, 1e-13 * largest + 1e-12, err_msg=name
        )
