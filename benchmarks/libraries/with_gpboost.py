"""GPBoost's Gaussian process, with a constant mean and on every core."""

import gpboost
import numpy as np

from benchmarks.libraries.common import installed
from benchmarks.timing import best_of, timed

_kept = {}


def versions():
    return installed("GPBoost", "NumPy")


def _fitted(split, approximation, kernel, iterations):
    """A function that gives the mean and variance of new observations."""
    centre, spread = split.x.mean(axis=0), split.x.std(axis=0)
    if kernel == "exponential":  # one lengthscale, so a map must keep its shape
        spread = spread.mean()
    model = gpboost.GPModel(
        gp_coords=(split.x - centre) / spread,
        cov_function=kernel,
        cov_fct_shape=0.5 if kernel == "exponential" else 1.5,
        gp_approx=approximation,
    )
    model.fit(split.y, X=np.ones((len(split.y), 1)), params={"maxit": iterations})

    def predict(x):
        places, ones = (x - centre) / spread, np.ones((len(x), 1))
        found = model.predict(gp_coords_pred=places, X_pred=ones, predict_var=True)
        return found["mu"], found["var"]

    return predict


def fit(split, approximation, kernel, iterations):
    seconds, found = timed(lambda: _fitted(split, approximation, kernel, iterations)(split.x_test))
    return split.scores(*found) | {"seconds": seconds}


def keep_model(split):
    """Fit the model that `prediction` uses. Its cost does not depend on the parameters' values."""
    _kept["predict"] = _fitted(split, "vecchia", "exponential", iterations=1)


def prediction(x, budget):
    return best_of(lambda: _kept["predict"](x), budget, warm=True)[0]
