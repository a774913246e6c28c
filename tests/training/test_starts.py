"""Default fits find the optimum that a well-informed start finds."""

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from dsgp.data.source import Part
from tests import dense
from tests.surfaces import branin_runs, rmse


@pytest.mark.parametrize("kind", [dsgp.ExactGP, dsgp.SparseGP])
@pytest.mark.parametrize(("seed", "n_inputs"), [(0, 1), (2, 1), (7, 1), (1, 3)])
def test_detail_at_the_spacing_of_the_rows(kind, seed, n_inputs):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 100, (100, n_inputs))
    y = x[:, 0] * np.sin(x[:, 0]) + rng.normal(0, 2, 100)
    informed = dsgp.ExactGP(K.SquaredExponential([2, 500, 500][:n_inputs])).fit(x, y)
    assert kind().fit(x, y).objective_ > informed.objective_ - 1


def test_few_runs_without_noise():
    for seed in range(10):
        x, y = branin_runs(20, seed)
        informed = dsgp.ExactGP(K.SquaredExponential([4.3, 20], 1e5), noise_variance=1e-4)
        assert dsgp.ExactGP().fit(x, y).objective_ > informed.fit(x, y).objective_ - 0.1


@pytest.mark.parametrize(
    ("far", "row", "kernel"),
    [(999999, 17, None), (-1e30, 0, None), (1e9, 5, K.Warped(K.SquaredExponential()))],
)
def test_one_far_input_does_no_harm(far, row, kernel):
    rng = np.random.default_rng(0)
    x, test = rng.uniform(-3, 3, (600, 2)), rng.uniform(-3, 3, (99, 2))
    y = np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + rng.normal(0, 0.1, 600)
    x[row, 0] = far
    gp = dsgp.SparseGP(50, kernel=kernel, max_iter=60).fit(x, y)
    assert rmse(gp.predict(test), np.sin(2 * test[:, 0]) * np.cos(test[:, 1])) < 0.05


def test_a_far_target_of_known_variance_does_no_harm():
    x, y = dense.wavy(300)
    clean, known = dsgp.SparseGP(20, trend="zero").fit(x, y), np.zeros(300)
    y[7], known[7] = 1e9, 1e20
    gp = dsgp.SparseGP(20, trend="zero").fit(x, y, y_variance=known)
    assert rmse(gp.predict(x), clean.predict(x)) < 0.02


def test_inducing_points_are_spread_as_a_warped_kernel_measures():
    x = np.exp(np.random.default_rng(0).uniform(-6, 6, (1500, 1)))
    gp = dsgp.SparseGP(12, kernel=K.Warped(K.SquaredExponential()), max_iter=0)
    gp.fit(x, np.sin(np.log(x[:, 0])))
    u, z = (gp.kernel_.embed(points)[:, 0] for points in (x, gp.inducing_))
    assert np.abs(u[:, None] - z).min(axis=1).mean() < 1.5 * np.ptp(u) / 12 / 4


def test_a_callback_has_the_users_blas_threads():
    def threads():
        found = threadpoolctl.ThreadpoolController().select(user_api="blas")
        return {library["num_threads"] for library in found.info()}

    seen = []
    with threadpoolctl.threadpool_limits(2, "blas"):
        dsgp.SparseGP(5, max_iter=2).fit(*dense.wavy(50), callback=lambda _: seen.append(threads()))
        assert seen[0] == seen[-1] == threads() == {2}


@pytest.mark.parametrize("buffer", [2**22, 2**16])
def test_minibatches_read_the_source_a_few_times(buffer, store, monkeypatch):
    x, y = dense.wavy(100_000, noise=0.3)
    path, read, rows = store(x, y, chunk=25_000), Part.__iter__, []

    def counted(part):
        rows.append(0 if part.source.in_memory else part.stop - part.start)
        return read(part)

    monkeypatch.setattr(Part, "__iter__", counted)
    monkeypatch.setattr("dsgp.training.data._BUFFER_VALUES", buffer, raising=False)
    gp = dsgp.SparseGP(16, method="svgp").fit(path)
    assert 2 <= sum(rows) / len(x) <= 5
    assert_allclose(gp.noise_variance_**0.5, 0.3, rtol=0.1)
