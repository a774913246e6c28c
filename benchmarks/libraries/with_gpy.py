"""GPy's sparse GP, with its VarDTC and FITC inference."""

import GPy
import numpy as np
from GPy.inference.latent_function_inference import FITC, VarDTC

from benchmarks.libraries.common import FEW_ROWS, installed
from benchmarks.problem import NOISE
from benchmarks.timing import best_of

NAMES = {"SquaredExponential": "RBF", "Matern12": "Exponential"}


def versions():
    return installed("GPy", "NumPy")


def _part(name, lengths):
    return getattr(GPy.kern, NAMES.get(name, name))(len(lengths), lengthscale=lengths, ARD=True)


def _model(problem, rows=None):
    x, y = problem.data(rows)
    return GPy.core.SparseGP(
        x,
        y[:, None],
        problem.inducing(),
        problem.kernel_from(_part),
        GPy.likelihoods.Gaussian(variance=NOISE),
        inference_method={"vfe": VarDTC, "fitc": FITC}[problem.method](),
    )


def evaluation(problem, budget):
    model = _model(problem)  # which evaluates it once

    def differentiate():
        model.optimizer_array = model.optimizer_array + 1e-12  # GPy caches what has not changed
        return -np.asarray(model.objective_function()).item(), model.objective_function_gradients()

    seconds, (objective, _) = best_of(differentiate, budget, warm=True)
    return {"seconds": seconds, "objective": objective}


def prediction(problem, budget):
    model, x = _model(problem, FEW_ROWS), problem.data()[0]
    seconds, std = best_of(lambda: np.sqrt(model.predict(x.copy())[1]), budget)
    return {"seconds": seconds, "std": float(std[0, 0])}
