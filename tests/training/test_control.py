"""What the user can say about where a fit starts and when it stops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import kernels as K
from dsgp.approximations.collapsed import Collapsed
from dsgp.training.controls import Controls
from dsgp.training.problem import Problem
from tests import dense
from tests.helpers import points

X, Y = dense.wavy(500)


def values(gp):
    kernel = np.append(gp.kernel_.lengthscale, gp.kernel_.variance)
    return {"inducing": gp.inducing_, "kernel": kernel, "noise": gp.noise_variance_}


def test_a_given_start_is_the_start():
    z = points(8)
    gp = dsgp.SparseGP(inducing=z, kernel=K.Matern32(0.3, 2), noise_variance=0.7, max_iter=0)
    found = values(gp.fit(X, Y))
    assert_array_equal(found["inducing"], z)
    assert (found["kernel"].tolist(), found["noise"]) == ([0.3, 0.3, 2], 0.7)
    assert (gp.n_iter_, gp.converged_, gp.history_) == (0, False, [])
    start = gp.objective_
    gp.set_params(max_iter=3).fit(X, Y)
    assert {record["start"] for record in gp.history_} == {"given"}
    assert gp.objective_ > start


@pytest.mark.parametrize("held", ["inducing", "kernel", "noise"])
def test_fixed_holds_one_part_and_frees_the_rest(held):
    start = values(dsgp.SparseGP(8, max_iter=0).fit(X, Y))
    end = values(dsgp.SparseGP(8, fixed=(held,), max_iter=10).fit(X, Y))
    assert [name for name in start if np.array_equal(start[name], end[name])] == [held]


def test_everything_fixed():
    gp = dsgp.SparseGP(8, fixed=("inducing", "kernel", "noise")).fit(X, Y)
    assert (gp.stop_reason_, gp.n_iter_) == ("fixed", 0)


def test_convergence_is_a_flat_gradient():
    gp = dsgp.SparseGP(8).fit(X, Y)
    assert (gp.stop_reason_, gp.converged_) == ("converged", True)
    value, gradients = gp.objective(X, Y, gradient=True)
    assert_allclose([value, gp.history_[-1]["objective"]], gp.objective_, rtol=1e-9)
    assert np.abs(gradients["kernel__lengthscale"] * gp.kernel_.lengthscale).max() / len(X) < 1e-3
    assert len(dsgp.SparseGP(8, tol=1e-2).fit(X, Y).history_) < len(gp.history_)


def test_max_iter():
    gp = dsgp.SparseGP(20, max_iter=3).fit(X, Y)
    assert (gp.stop_reason_, gp.converged_, gp.n_iter_) == ("max_iter", False, 3)


def test_a_callback_sees_each_record_and_stops_the_fit():
    seen = []
    gp = dsgp.SparseGP(8).fit(X, Y, callback=lambda record: seen.append(record) or len(seen) == 4)
    assert gp.history_ == seen
    assert (len(seen), gp.stop_reason_, gp.converged_) == (4, "callback", False)
    assert_allclose(gp.objective_, seen[-1]["objective"])


@pytest.mark.parametrize(("cores", "limit"), [(1, 0.5), (100, 0.1)])
def test_max_time_leaves_room_for_the_last_pass(cores, limit, monkeypatch):
    """On a clock that counts a microsecond a row, and shares all rows among the cores."""
    clock = [0.0]

    def timed(function, passes):
        def wrapped(*arguments):
            result = function(*arguments)
            n = arguments[1].n_rows
            clock[0] += passes * 1e-6 * n / (cores if n == 200_000 else 1)
            return result

        return wrapped

    monkeypatch.setattr(Problem, "threads", lambda _, n, size: cores if n == 200_000 else 1)
    monkeypatch.setattr(Controls, "elapsed", property(lambda _: clock[0]))
    monkeypatch.setattr(Collapsed, "differentiate", timed(Collapsed.differentiate, 3))
    monkeypatch.setattr(Collapsed, "condition", timed(Collapsed.condition, 1))
    gp = dsgp.SparseGP(8, max_time=limit).fit(*dense.wavy(200_000))
    assert (gp.stop_reason_, gp.converged_, gp.n_rows_) == ("max_time", False, 200_000)
    assert 0.8 * limit < clock[0] <= limit


def test_warm_start_goes_on_from_the_last_fit():
    gp = dsgp.SparseGP(8, warm_start=True, max_iter=2).fit(X, Y)
    before, value = values(gp), gp.objective_
    gp.set_params(max_iter=0).fit(X, Y)
    assert all(np.array_equal(before[name], now) for name, now in values(gp).items())
    assert gp.set_params(max_iter=2).fit(X, Y).objective_ > value
    assert len(gp.set_params(n_inducing=12).fit(X, Y).inducing_) == 12


@pytest.mark.parametrize("first", [(X * [0, 1], Y), (X, 0 * Y + 1)])
def test_a_warm_start_does_not_inherit_what_was_constant(first):
    assert dsgp.SparseGP(10, warm_start=True).fit(*first).fit(X, Y).score(X, Y) > 0.95


def test_a_checkpoint_outranks_a_warm_start(tmp_path):
    gp = dsgp.SparseGP(8, max_iter=8, warm_start=True)
    gp.fit(X, Y, checkpoint=tmp_path, callback=lambda record: record["iteration"] == 20)
    whole = dsgp.SparseGP(8, max_iter=8).fit(X, Y)
    assert gp.fit(X, Y, checkpoint=tmp_path).objective_ == whole.objective_


@pytest.mark.parametrize("failure", [np.nan, np.inf, "singular"])
def test_a_failed_evaluation_is_backed_off_from(failure, monkeypatch):
    start = {"inducing": points(8), "kernel": K.SquaredExponential(1.0)}
    real, calls = Collapsed.differentiate, []

    def flaky(*arguments):
        calls.append(None)
        found = real(*arguments)
        if len(calls) == 3:
            if failure == "singular":
                raise np.linalg.LinAlgError
            return found._replace(objective=failure)
        return found

    monkeypatch.setattr(Collapsed, "differentiate", flaky)
    gp = dsgp.SparseGP(**start).fit(X, Y)
    assert gp.converged_
    assert gp.score(X, Y) > 0.95
    assert pytest.approx(gp.objective_) == max(
        record["objective_per_row"] for record in gp.history_
    ) * len(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dsgp.SparseGP(8, max_iter=12),
        lambda: dsgp.SparseGP(8, max_iter=12, method="svgp", batch_size=100),
        lambda: dsgp.SparseGPPoissonRegressor(8, max_iter=6),
        lambda: dsgp.ExactGP(max_iter=5),
    ],
)
def test_a_fit_resumed_again_and_again_is_the_same_fit(make, tmp_path):
    x, y = X[:200], np.round(np.exp(Y[:200]))
    whole = make().fit(x, y)
    for _ in range(100):
        gp = make().fit(x, y, checkpoint=tmp_path, callback=lambda r: r["iteration"] % 4 == 0)
        if gp.stop_reason_ != "callback":
            break
    assert gp.objective_ == whole.objective_
    assert_array_equal(gp.predict(x), whole.predict(x))
