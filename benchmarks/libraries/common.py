"""What the libraries' modules share."""

from importlib.metadata import version

import numpy as np
from scipy.cluster.vq import kmeans2

from benchmarks.datasets import Split

#: The training rows of a model whose predictions are timed.
FEW_ROWS = 4096


def installed(name, *under):
    """A library's version, and those of what it computes with."""
    return f"{name} {version(name)} ({', '.join(f'{n} {version(n)}' for n in under)})"


def read(path):
    with np.load(path) as file:
        return Split(**file)


def centres(x, size):
    """The usual start for inducing inputs: k-means, on at most 20,000 rows."""
    rng = np.random.default_rng(0)
    return kmeans2(x[rng.permutation(len(x))[:20_000]], size, minit="points", seed=rng)[0]
