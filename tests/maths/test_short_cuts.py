"""Each short cut of an evaluation gives what the plain route gives."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

import dsgp
from dsgp import blas
from dsgp import kernels as K
from dsgp.data import MemorySource, Rows, Schema
from dsgp.maths.methods import METHODS
from dsgp.maths.shelf import Shelf
from dsgp.objective import collapsed
from dsgp.passes import Passes
from tests import dense
from tests.helpers import NOISE, SE, assert_gradients, at_start, points


@pytest.fixture
def raw_passes(monkeypatch):
    """Lets small problems whiten late, and counts the leaves that do."""
    calls, original = [], collapsed.raw_pass

    def raw_pass(*arguments):
        calls.append(1)
        return original(*arguments)

    monkeypatch.setattr(collapsed, "_RAW_ENTRIES", 0)
    monkeypatch.setattr(collapsed, "raw_pass", raw_pass)
    return calls


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("known", [None, np.linspace(0, 1, 400)], ids=["learned", "known"])
def test_whitening_late(method, known, raw_passes):
    (x, y), z = dense.wavy(400), points(9)
    gp = at_start(z, method=method).fit(x, y, y_variance=known)
    noise = NOISE + (0 if known is None else known)
    expected = dense.sparse(method, SE, z, x, y, noise, z, jitter=1e-8)[0]
    assert_allclose(gp.objective(x, y, gradient=True, y_variance=known)[0], expected, rtol=1e-10)
    assert bool(raw_passes) == (method not in ("fitc", "pep"))
    assert_gradients(gp, x, y, y_variance=known)


@pytest.mark.parametrize("method", ["vfe", "tight"])
def test_whitening_late_is_right_wherever_it_is_allowed(method, raw_passes, monkeypatch):
    (x, y), used = dense.wavy(20_000), []
    for length in np.geomspace(0.3, 2, 12):
        kernel = K.SquaredExponential(length, 1.0)
        gp = at_start(points(60), method=method, kernel=kernel, jitter=1e-10).fit(x, y)
        raw_passes.clear()
        value, gradients = gp.objective(x, y, gradient=True)
        used.append(bool(raw_passes))
        assert abs(value - gp.objective_) < 1e-9 * len(x)
        with monkeypatch.context() as patch:
            patch.setattr(collapsed, "_RAW_RISK", 0)
            for name, plain in gp.objective(x, y, gradient=True)[1].items():
                assert_allclose(gradients[name], plain, 0, 1e-5 * np.abs(plain).max(), err_msg=name)
    assert used[0]
    assert not used[-1]


def test_a_fit_never_ends_on_a_sum_that_was_whitened_late(raw_passes):
    x, y = dense.wavy(2000)
    gp = dsgp.SparseGP(6, max_iter=5).fit(x, y)
    assert raw_passes
    assert gp.objective_ == gp.objective(x, y)


@pytest.mark.parametrize("method", ["tight", "fitc"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("capacity", [1, 2**30], ids=["some", "all"])
def test_a_shelf_changes_no_bit(method, dtype, capacity):
    x, y = dense.wavy(20_000)
    gp = at_start(points(40), kernel=K.Matern32(0.5) + K.Linear()).fit(x, y)
    reduce, shelf = Passes(MemorySource(Rows(x, y), Schema.unnamed(2)), 40).reduce, Shelf(capacity)
    for shift in (0.0, 0.1):  # the second evaluation reuses the first one's buffers
        at = replace(gp._model.posterior.parameters, inducing=points(40) + shift)
        held, plain = (
            collapsed.differentiate(reduce, METHODS[method], at, len(x), dtype, each)
            for each in (shelf, None)
        )
        assert_equal((held[0].objective, held[1]), (plain[0].objective, plain[1]))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 12), st.integers(500, 3000), st.booleans())
def test_a_thin_product_in_strips(rows, few, many, wide):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, few if wide else many))
    b = rng.normal(size=(few, many))
    a, b = (np.asfortranarray(a), b) if wide else (a, b.T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blas.routines, "_UNPACKED", True)
        assert_allclose(blas.thin(a, b, np.empty((rows, b.shape[1]))), a @ b, atol=1e-10)
