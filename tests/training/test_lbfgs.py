import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import minimize, rosen, rosen_der

from dsgp.training.lbfgs import Lbfgs


def run(function, start, evaluations=2000):
    optimiser = Lbfgs(np.array(start, float), np.zeros(len(start), int), np.ones(len(start)))
    values = []
    while not optimiser.stuck and len(values) < evaluations:
        optimiser.tell(*function(optimiser.trial))
        values.append(optimiser.value)
    return optimiser, values


def test_it_needs_about_as_many_evaluations_as_scipy():
    start = np.tile([-1.2, 1], 5)
    theirs = minimize(rosen, start, jac=rosen_der, method="L-BFGS-B", tol=1e-14)
    optimiser, values = run(lambda x: (rosen(x), rosen_der(x)), start)
    assert_allclose(optimiser.x, theirs.x, atol=1e-6)
    assert np.argmax(np.array(values) < 1e-12) < 1.5 * theirs.nfev
    assert (np.diff(values) <= 0).all()


def test_it_backs_off_from_values_that_are_not_finite():
    calls = []

    def flaky(x):
        calls.append(x)
        return (np.nan, x * np.nan) if len(calls) in (3, 4, 9) else (rosen(x), rosen_der(x))

    assert_allclose(run(flaky, [-1.2, 1])[0].x, 1, atol=1e-6)


def test_it_stays_on_the_valid_side_of_a_wall():
    optimiser, _ = run(lambda x: (-x[0], np.array([-1.0])) if x[0] < 3 else (np.inf, None), [0])
    assert optimiser.stuck
    assert 2.999 < optimiser.x[0] < 3
