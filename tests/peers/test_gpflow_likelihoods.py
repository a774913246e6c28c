"""The classifier and the Poisson regressor against GPflow's SVGP at its best q(u)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from tests.peers.problems import LIKELIHOOD_KERNELS
from tests.peers.recorded import GPFLOW, SPARSE, X_NEW, X, untrained


@pytest.mark.parametrize("kernel", LIKELIHOOD_KERNELS)
def test_classifier(kernel):
    y, expected = np.array(GPFLOW["labels"], dtype=int), GPFLOW[f"bernoulli {kernel}"]
    gp = dsgp.SparseGPClassifier(**SPARSE, **untrained(kernel)).fit(X, y)
    assert gp.objective_ == pytest.approx(expected["objective"], abs=1e-6)
    assert_allclose(gp.predict_proba(X_NEW)[:, 1], expected["mean"], atol=1e-5)
    assert gp.evaluate(X, y)["nlpd"] == pytest.approx(expected["nlpd"], abs=1e-5)


@pytest.mark.parametrize("kernel", LIKELIHOOD_KERNELS)
def test_poisson_regressor(kernel):
    y, expected = np.array(GPFLOW["counts"], dtype=int), GPFLOW[f"poisson {kernel}"]
    gp = dsgp.SparseGPPoissonRegressor(dispersion=0, **SPARSE, **untrained(kernel)).fit(X, y)
    assert gp.objective_ == pytest.approx(expected["objective"], abs=1e-6)
    assert_allclose(gp.predict(X_NEW), expected["mean"], rtol=1e-5)
    assert gp.evaluate(X, y)["nlpd"] == pytest.approx(expected["nlpd"], abs=1e-4)
