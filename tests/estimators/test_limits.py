"""Wide data takes linear time, and what is past a limit is refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp.kernels import SquaredExponential
from tests import dense

X, Y = dense.wavy(60)


@pytest.mark.parametrize("classes", [0, 3])
def test_the_kernel_is_not_computed_once_for_each_input(classes, monkeypatch):
    x, matrix, calls = (
        np.random.default_rng(0).normal(size=(150, 500)),
        SquaredExponential.matrix,
        [],
    )
    monkeypatch.setattr(SquaredExponential, "matrix", lambda *a: calls.append(1) or matrix(*a))
    kernel = SquaredExponential(np.where(np.arange(500) == 77, 1, 1e3))
    kind = dsgp.SparseGPClassifier if classes else dsgp.SparseGP
    y = np.digitize(x[:, 77], [-0.5, 0.5]) if classes else np.sin(x[:, 77])
    shares = kind(8, kernel=kernel, max_iter=0).fit(x, y).relevance_
    assert len(calls) < 200
    assert shares.pop("x77") == 1
    assert 0 < min(shares.values()) <= max(shares.values()) < 0.01


def test_too_many_inputs_or_draws():
    with pytest.raises(ValueError, match="20,000 inputs, but the limit is 5,000"):
        dsgp.SparseGP().fit(np.zeros((5, 20_000)), np.arange(5))
    with pytest.raises(ValueError, match="1,000,000, but the limit is 100,000"):
        dsgp.SparseGP(5, max_iter=0).fit(X, Y).sample(X, 10**6)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (1e160, 1, "input 'x.' has a value of size"),
        (1, 1e160, "the target has a value of size"),
        (1e-170, 1, "input 'x.' varies by only"),
        (1, 1e-170, "the target varies by only"),
    ],
)
def test_values_whose_squares_do_not_fit(a, b, message):
    with pytest.raises(ValueError, match=message):
        dsgp.SparseGP(5).fit(a * X, b * Y)


@pytest.mark.parametrize("scale", [1e-110, 1e110])
def test_values_within_the_limits_fit_as_any_others(scale):
    gp, plain = (dsgp.SparseGP(5, max_iter=3).fit(a * X, a * Y) for a in (scale, 1))
    assert_allclose(gp.predict(scale * X) / scale, plain.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="the target has a value of size"):
        gp.update(scale * X, 1e160 * Y)
