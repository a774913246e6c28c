"""Test functions of the literature on computer experiments."""

import numpy as np
from scipy.stats import qmc


def branin(x):
    a, b = x.T
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def branin_runs(n, seed):
    """A Latin hypercube over Branin's domain, and the function there."""
    x = qmc.LatinHypercube(2, seed=seed).random(n) * 15 + [-5, 0]
    return x, branin(x)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))
