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
from dsgp.approximations import METHODS, Effort
from dsgp.approximations.collapsed import short_cuts
from dsgp.approximations.collapsed.cache import ProjectionCache
from dsgp.approximations.collapsed.two_pass import TwoPass
from dsgp.data import MemorySource, Rows, Schema
from dsgp.passes import Passes
from tests import dense
from tests.helpers import NOISE, SE, assert_gradients, at_start, points


@pytest.fixture
def unwhitened_passes(monkeypatch):
    """Lets small problems whiten late, and counts the leaves that do."""
    calls, original = [], short_cuts.unwhitened_pass

    def unwhitened_pass(*arguments):
        calls.append(1)
        return original(*arguments)

    monkeypatch.setattr(short_cuts, "_LATE_WHITENING_ENTRIES", 0)
    monkeypatch.setattr(short_cuts, "unwhitened_pass", unwhitened_pass)
    return calls


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("known", [None, np.linspace(0, 1, 400)], ids=["learned", "known"])
def test_whitening_late(method, known, unwhitened_passes):
    (x, y), z = dense.wavy(400), points(9)
    gp = at_start(z, method=method).fit(x, y, y_variance=known)
    noise = NOISE + (0 if known is None else known)
    expected = dense.sparse(method, SE, z, x, y, noise, z, jitter=1e-8)[0]
    assert_allclose(gp.objective(x, y, gradient=True, y_variance=known)[0], expected, rtol=1e-10)
    assert bool(unwhitened_passes) == (method not in ("fitc", "pep"))
    assert_gradients(gp, x, y, y_variance=known)


@pytest.mark.parametrize("method", ["vfe", "tight"])
def test_whitening_late_is_right_wherever_it_is_allowed(method, unwhitened_passes, monkeypatch):
    (x, y), used = dense.wavy(20_000), []
    for length in np.geomspace(0.3, 2, 12):
        kernel = K.SquaredExponential(length, 1.0)
        gp = at_start(points(60), method=method, kernel=kernel, jitter=1e-10).fit(x, y)
        unwhitened_passes.clear()
        value, gradients = gp.objective(x, y, gradient=True)
        used.append(bool(unwhitened_passes))
        assert abs(value - gp.objective_) < 1e-8 * len(x)
        with monkeypatch.context() as patch:
            patch.setattr(short_cuts, "_LATE_WHITENING_RISK", 0)
            for name, plain in gp.objective(x, y, gradient=True)[1].items():
                assert_allclose(gradients[name], plain, 0, 1e-5 * np.abs(plain).max(), err_msg=name)
    assert used[0]
    assert not used[-1]


def test_a_fit_never_ends_on_a_sum_that_was_whitened_late(unwhitened_passes):
    x, y = dense.wavy(2000)
    gp = dsgp.SparseGP(6, max_iter=5).fit(x, y)
    assert unwhitened_passes
    assert gp.objective_ == gp.objective(x, y)


@pytest.mark.parametrize("method", ["tight", "fitc"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("capacity", [1, 2**30], ids=["some", "all"])
def test_the_projection_cache_changes_no_bit(method, dtype, capacity, monkeypatch):
    x, y = dense.wavy(20_000)
    gp = at_start(points(40), kernel=K.Matern32(0.5) + K.Linear()).fit(x, y)
    passes, take, hits = passes_over(x, y, 40), ProjectionCache.take, []

    def counted(cache, rows):
        found = take(cache, rows)
        hits.append(found is not None)
        return found

    monkeypatch.setattr(ProjectionCache, "take", counted)
    for shift in (0.0, 0.1):  # the second evaluation reuses the first one's buffers
        at = replace(gp._model.posterior.parameters, inducing=points(40) + shift)
        plain = short_cuts.FastTwoPass(passes, METHODS[method], at, Effort(dtype)).differentiate()
        assert not any(hits)
        hits.clear()
        held = short_cuts.FastTwoPass(passes, METHODS[method], at, Effort(dtype, capacity))
        assert_equal(held.differentiate()[:2], plain[:2])
        assert any(hits)
        assert all(hits) == (capacity > 1)
        hits.clear()


@pytest.mark.parametrize("method", dense.METHODS)
@pytest.mark.parametrize("length", [0.3, 0.85], ids=["short form", "plain form"])
def test_float32_gradients_are_within_a_hundredth_of_the_plain_ones(method, length):
    x, y = dense.wavy(5000)
    gp = at_start(points(30), kernel=K.SquaredExponential(length, 1.0), jitter=1e-6).fit(x, y)
    arguments = passes_over(x, y, 30), METHODS[method], gp._model.posterior.parameters
    plain = TwoPass(*arguments).differentiate()
    fast = short_cuts.FastTwoPass(*arguments, Effort(np.float32))
    found = fast.differentiate()
    assert (fast.risk > 0.01) == (length > 0.5)
    assert found.posterior is None
    assert found.objective != plain.objective
    for name, gradient in plain.gradients.items():
        assert np.linalg.norm(found.gradients[name] - gradient) < 0.01 * np.linalg.norm(gradient)


def test_two_workspaces_never_share_a_buffer():
    with blas.Workspace() as first, blas.Workspace() as second:
        assert not np.shares_memory(first.array((9, 9)), second.array((9, 9)))


def passes_over(x, y, n_inducing):
    return Passes(MemorySource(Rows(x, y), Schema.unnamed(2)), n_inducing)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 12), st.integers(500, 3000), st.booleans())
def test_a_thin_product_in_strips(rows, few, many, wide):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, few if wide else many))
    b = rng.normal(size=(few, many))
    a, b = (np.asfortranarray(a), b) if wide else (a, b.T)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blas.routines, "_UNPACKED", True)
        assert_allclose(blas.matmul_skinny(a, b, np.empty((rows, b.shape[1]))), a @ b, atol=1e-10)
