"""GPflow's SGPR and GPRFITC. Each timing is the better of a TensorFlow graph and XLA."""

from functools import partial

import gpflow
import numpy as np
import tensorflow as tf

from benchmarks.libraries.common import FEW_ROWS, centres, installed, read
from benchmarks.problem import NOISE
from benchmarks.timing import best_of, peak_mib, timed

MODES = {"graph": False, "XLA": True}
#: Rows in one call to predict: all at once would need gigabytes, and is slower.
BATCH = 4000


def versions():
    return installed("GPflow", "TensorFlow")


def _model(problem, rows=None):
    x, y = problem.data(rows)
    kernel = problem.kernel_from(lambda name, ls: getattr(gpflow.kernels, name)(lengthscales=ls))
    kind = {"vfe": gpflow.models.SGPR, "fitc": gpflow.models.GPRFITC}[problem.method]
    return kind((x, y[:, None]), kernel, problem.inducing(), noise_variance=NOISE)


def _better_mode(function, use, budget):
    """The timing of `use(compiled function)`, and its result."""
    found = {
        mode: best_of(partial(use, tf.function(function, jit_compile=jit)), budget)
        for mode, jit in MODES.items()
    }
    mode = min(found, key=lambda name: found[name][0])
    return {"seconds": found[mode][0], "mode": mode}, found[mode][1]


def evaluation(problem, budget):
    model = _model(problem)

    def differentiate():
        with tf.GradientTape() as tape:
            loss = model.training_loss()
        return loss, tape.gradient(loss, model.trainable_variables)

    timing, loss = _better_mode(differentiate, lambda compiled: float(compiled()[0]), budget)
    return timing | {"objective": -loss, "mib": peak_mib()}


def prediction(problem, budget):
    posterior, x = _model(problem, FEW_ROWS).posterior(), problem.data()[0]

    def predict(batch):
        mean, variance = posterior.predict_f(batch)
        return mean, tf.sqrt(variance + NOISE)

    def use(compiled):
        batches = (compiled(x[i : i + BATCH]) for i in range(0, len(x), BATCH))
        return [(mean.numpy(), std.numpy()) for mean, std in batches]

    timing, batches = _better_mode(predict, use, budget)
    return timing | {"std": float(batches[0][1][0, 0])}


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
