"""vfe, fitc and the exact GP against GPflow's SGPR, GPRFITC and GPR."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from tests.peers.problems import KERNELS, NOISE
from tests.peers.recorded import GPFLOW, SPARSE, X_NEW, X, untrained

Y = np.array(GPFLOW["y"])


@pytest.fixture(params=[f"{m} {k}" for m in ("vfe", "fitc", "exact") for k in KERNELS])
def pair(request):
    method, kernel = request.param.split()
    settings = untrained(kernel) | {"noise_variance": NOISE}
    if method == "exact":
        gp = dsgp.ExactGP(**settings)
    else:
        gp = dsgp.SparseGP(method=method, **SPARSE, **settings)
    return gp.fit(X, Y), GPFLOW[request.param]


def test_objective_and_gradients(pair):
    gp, expected = pair
    objective, gradients = gp.objective(X, Y, gradient=True)
    assert_allclose([gp.objective_, objective], expected["objective"], rtol=0, atol=1e-7)
    assert gradients.keys() == expected["gradients"].keys()
    for name, gradient in expected["gradients"].items():
        assert_allclose(gradients[name], gradient, rtol=0, atol=1e-7, err_msg=name)


@pytest.mark.parametrize(("noisy", "variance"), [(True, "variance"), (False, "latent_variance")])
def test_predictions(pair, noisy, variance):
    gp, expected = pair
    mean, std = gp.predict(X_NEW, return_std=True, include_noise=noisy)
    assert_allclose(mean, expected["mean"], rtol=0, atol=1e-7)
    assert_allclose(std**2, expected[variance], rtol=0, atol=1e-7)
