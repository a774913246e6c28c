"""Each greedy rule against the same rule done by brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from dsgp.data import Rows
from dsgp.training import inducing
from tests import dense
from tests.helpers import LENGTHS, NOISE, SE, VARIANCE

X, Y = dense.wavy(50)  # so few that every row is a candidate for Smola and Bartlett


def unexplained(chosen, i):
    z = X[chosen]
    return VARIANCE - (SE(X[[i]], z) @ np.linalg.solve(SE(z, z), SE(z, X[[i]]))).item()


def penalised_fit(chosen, i):
    z = X[[*chosen, i]]
    q = SE(X, z) @ np.linalg.solve(SE(z, z), SE(z, X))
    return -Y @ np.linalg.solve(q + NOISE * np.eye(len(X)), Y)


def information(chosen, i):
    """KL from the posterior in which row i sees its own function value, to the present one."""
    z = X[[*chosen, i]]
    design = np.zeros((len(X), len(z)))
    design[:, :-1] = np.linalg.solve(SE(z[:-1], z[:-1]), SE(z[:-1], X)).T
    own = design.copy()
    own[i] = np.eye(len(z))[-1]
    old, new = (np.linalg.inv(SE(z, z)) + d.T @ d / NOISE for d in (design, own))
    shift = np.linalg.solve(old, design.T @ Y / NOISE) - np.linalg.solve(new, own.T @ Y / NOISE)
    ratio = np.linalg.solve(new, old)
    return np.trace(ratio) - np.linalg.slogdet(ratio)[1] + shift @ old @ shift


@pytest.mark.parametrize(
    ("strategy", "score"),
    [("variance", unexplained), ("smola-bartlett", penalised_fit), ("info-gain", information)],
)
def test_greedy_choices(strategy, score):
    chosen = []
    for _ in range(6):
        chosen.append(
            max((i for i in range(50) if i not in chosen), key=lambda i: score(chosen, i))
        )
    kernel = K.SquaredExponential(LENGTHS, VARIANCE)
    assert_allclose(inducing.choose(strategy, Rows(X, Y), 6, kernel, NOISE, 100), X[chosen])


@pytest.mark.parametrize("strategy", ["auto", *inducing.STRATEGIES])
def test_sorted_rows_are_covered_from_end_to_end(strategy, store):
    x = np.linspace(0, 100, 100_000)[:, None]
    path = store(x, np.sin(x[:, 0] / 3), chunk=7000)
    gp = dsgp.SparseGP(30, inducing=strategy, kernel=K.SquaredExponential(4.0), max_iter=0)
    z = np.unique(gp.fit(path).inducing_)
    assert len(z) == 30
    assert np.diff([0, *z, 100]).max() < 20
