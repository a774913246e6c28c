"""Textbook formulas on whole matrices, written without any of dsgp's code."""

import numpy as np
from scipy.stats import multivariate_normal

METHODS = ["tight", "vfe", "fitc", "pep", "dtc", "sor"]


def covariance(name, a, b, lengthscale, variance):
    r = np.sqrt((((a[:, None, :] - b[None, :, :]) / lengthscale) ** 2).sum(axis=-1))
    shapes = {
        "SquaredExponential": lambda: np.exp(-(r**2) / 2),
        "Matern12": lambda: np.exp(-r),
        "Matern32": lambda: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "Matern52": lambda: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    }
    return variance * shapes[name]()


def sparse(method, k, z, x, y, noise, test, *, jitter=0.0, power=0.5):
    """The objective, and the latent mean and covariance at `test`, for a zero prior mean."""
    k_mm = k(z, z)
    k_mm = k_mm + jitter * k_mm.diagonal().mean() * np.eye(len(z))

    def q(a, b):
        return k(a, z) @ np.linalg.solve(k_mm, k(z, b))

    noise = np.broadcast_to(noise, len(x))
    gap = np.diag(k(x, x) - q(x, x))
    marginal = q(x, x) + np.diag(noise + {"fitc": 1, "pep": power}.get(method, 0) * gap)
    objective = multivariate_normal(cov=(marginal + marginal.T) / 2).logpdf(y)
    if method == "vfe":
        objective -= np.sum(gap / noise) / 2
    if method == "tight":
        objective -= np.sum(np.log(1 + gap / noise)) / 2
    if method == "pep":
        objective -= (1 - power) / (2 * power) * np.sum(np.log(1 + power * gap / noise))
    prior = q(test, test) if method == "sor" else k(test, test)
    gain = np.linalg.solve(marginal, q(x, test)).T
    return objective, gain @ y, prior - gain @ q(x, test)


def exact(k, x, y, noise, test):
    marginal = k(x, x) + np.diag(np.broadcast_to(noise, len(x)))
    gain = np.linalg.solve(marginal, k(x, test)).T
    return multivariate_normal(cov=marginal).logpdf(y), gain @ y, k(test, test) - gain @ k(x, test)


def wavy(n, d=2, noise=0.1, seed=0):
    """Rows of a smooth function of the first inputs, plus noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, d))
    return x, np.sin(2 * x[:, 0]) + 0.5 * np.cos(x[:, min(1, d - 1)]) + noise * rng.normal(size=n)
