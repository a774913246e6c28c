"""GPJax's collapsed bound, compiled with `jit`."""

import equinox as eqx
import gpjax as gpx
import jax
import jax.numpy as jnp

from benchmarks.libraries.common import FEW_ROWS, installed
from benchmarks.problem import NOISE
from benchmarks.timing import best_of

jax.config.update("jax_enable_x64", True)


def versions():
    return installed("GPJax", "JAX")


def _part(name, lengths):
    kind = gpx.kernels.RBF if name == "SquaredExponential" else getattr(gpx.kernels, name)
    return kind(lengthscale=jnp.asarray(lengths))


def _model(problem, rows=None):
    x, y = problem.data(rows)
    prior = gpx.gps.Prior(
        mean_function=gpx.mean_functions.Zero(), kernel=problem.kernel_from(_part)
    )
    model = prior * gpx.likelihoods.Gaussian(obs_stddev=NOISE**0.5)
    z = jnp.asarray(problem.inducing())
    family = gpx.variational_families.CollapsedVariationalGaussian(model=model, inducing_inputs=z)
    return family, gpx.Dataset(X=jnp.asarray(x), y=jnp.asarray(y[:, None]))


def evaluation(problem, budget):
    family, data = _model(problem)
    learned, rest = eqx.partition(family, eqx.is_array)

    @jax.jit
    @jax.value_and_grad
    def bound(learned, data):
        return gpx.objectives.collapsed_elbo(eqx.combine(learned, rest), data)

    seconds, (objective, _) = best_of(lambda: jax.block_until_ready(bound(learned, data)), budget)
    return {"seconds": seconds, "objective": float(objective)}


def prediction(problem, budget):
    family, data = _model(problem, FEW_ROWS)
    posterior, x = family.condition(data), problem.data()[0]

    @jax.jit
    def predict(x):
        latent = posterior(x, covariance="diagonal")
        return latent.mean, jnp.sqrt(latent.variance + NOISE)

    seconds, (_, std) = best_of(lambda: jax.block_until_ready(predict(x)), budget)
    return {"seconds": seconds, "std": float(std[0])}
