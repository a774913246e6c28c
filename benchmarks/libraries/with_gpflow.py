"""GPflow's SGPR and GPRFITC. Each timing is the better of a TensorFlow graph and XLA."""

from functools import partial
from itertools import product

import gpflow
import numpy as np
import tensorflow as tf

from benchmarks.libraries.common import FEW_ROWS, centres, installed, read
from benchmarks.problem import NOISE
from benchmarks.timing import best_of, peak_mib, timed

MODES = {"graph": False, "XLA": True}
#: The rows in one call to predict are the fastest of these.
BATCHES = (1000, 4000, 20_000)


def versions():
    return installed("GPflow", "TensorFlow")


def _model(problem, rows=None):
    x, y = problem.data(rows)
    kernel = problem.kernel_from(lambda name, ls: getattr(gpflow.kernels, name)(lengthscales=ls))
    kind = {"vfe": gpflow.models.SGPR, "fitc": gpflow.models.GPRFITC}[problem.method]
    return kind((x, y[:, None]), kernel, problem.inducing(), noise_variance=NOISE)


def _compiled(function):
    return {mode: tf.function(function, jit_compile=jit) for mode, jit in MODES.items()}


def evaluation(problem, budget):
    model = _model(problem)

    def differentiate():
        with tf.GradientTape() as tape:
            loss = model.training_loss()
        return loss, tape.gradient(loss, model.trainable_variables)

    found = {mode: best_of(run, budget) for mode, run in _compiled(differentiate).items()}
    mode = min(found, key=lambda mode: found[mode][0])
    seconds, (loss, _) = found[mode]
    return {"seconds": seconds, "mode": mode, "objective": -float(loss), "mib": peak_mib()}


def prediction(problem, budget):
    posterior, x = _model(problem, FEW_ROWS).posterior(), problem.data()[0]

    def predict(batch):
        mean, variance = posterior.predict_f(batch)
        return mean, tf.sqrt(variance + NOISE)

    compiled = _compiled(predict)

    def run(x, mode, size):
        batches = (compiled[mode](x[i : i + size]) for i in range(0, len(x), size))
        return [(mean.numpy(), std.numpy()) for mean, std in batches]

    def trial(choice):
        return best_of(partial(run, x[: 2 * max(BATCHES)], *choice), budget / 4)[0]

    mode, size = min(product(MODES, BATCHES), key=trial)
    seconds, batches = best_of(partial(run, x, mode, size), budget, warm=True)
    return {"seconds": seconds, "mode": mode, "std": float(batches[0][1][0, 0])}


def fit(path, size, iterations):
    """Standardised data, a k-means start, lengthscales of sqrt(D), and L-BFGS."""
    split = read(path).standardised()
    width = split.x.shape[1]
    starting, z = timed(lambda: centres(split.x, size))
    kernel = gpflow.kernels.SquaredExponential(lengthscales=np.full(width, np.sqrt(width)))
    model = gpflow.models.SGPR((split.x, split.y[:, None]), kernel, z, noise_variance=NOISE)
    variables, loss = model.trainable_variables, model.training_loss
    start, optimiser = [variable.numpy() for variable in variables], gpflow.optimizers.Scipy()

    def train(mode, iterations):
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value)
        options, compiling = {"maxiter": iterations}, {"jit_compile": MODES[mode]}
        optimiser.minimize(loss, variables, options=options, tf_fun_args=compiling)

    # The optimiser keeps what it compiles, so this trial is also the warm-up.
    mode = min(MODES, key=lambda mode: best_of(partial(train, mode, 2), 0.5)[0])
    training, _ = timed(lambda: train(mode, iterations))
    mean, variance = (values.numpy()[:, 0] for values in model.predict_y(split.x_test))
    return {"seconds": starting + training, "mode": mode} | split.scores(mean, variance)
