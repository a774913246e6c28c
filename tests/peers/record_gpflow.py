"""Write gpflow.json. Run it in an environment with GPflow: python -m tests.peers.record_gpflow"""

import json
from pathlib import Path

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.quadrature import NDiagGHQuadrature

from tests.peers.problems import JITTER, KERNELS, LIKELIHOOD_KERNELS, NOISE, build


def draw_data():
    rng = np.random.default_rng(0)
    x, z, x_new = (rng.normal(size=(rows, 3)) for rows in (40, 7, 5))
    f = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2]
    y = f + 0.3 * rng.normal(size=len(x))
    labels, counts = f + rng.normal(size=len(x)) > 0, rng.poisson(np.exp(f + 1))
    data = {"x": x, "z": z, "x_new": x_new, "y": y, "labels": labels, "counts": counts}
    return {name: values.astype(float).round(3) for name, values in data.items()}


def part(kind, values):
    values = dict(values)
    kernel = getattr(gpflow.kernels, kind)(lengthscales=values.pop("lengthscale"), **values)
    # From norms and a product, r is about 1e-8 where it should be 0, which Matern12 would show.
    kernel.scaled_squared_euclid_dist = lambda a, b=None: tf.reduce_sum(
        kernel.scale(a[:, None] - (a if b is None else b)[None]) ** 2, axis=-1
    )
    return kernel


def kernel_with_jitter(name, z):
    kernel = build(name, part)
    gpflow.config.set_default_jitter(JITTER * float(np.mean(kernel(z, full_cov=False))))
    return kernel


def kernel_parameters(kernel, prefix="kernel"):
    """By the names of dsgp's gradients."""
    if isinstance(kernel, gpflow.kernels.Combination):
        first, second = kernel.kernels
        return kernel_parameters(first, f"{prefix}__k1") | kernel_parameters(
            second, f"{prefix}__k2"
        )
    names = {"lengthscale": "lengthscales", "variance": "variance", "alpha": "alpha"}
    return {f"{prefix}__{k}": getattr(kernel, v) for k, v in names.items() if hasattr(kernel, v)}


def gradients(model):
    """Of the objective, by the parameters themselves and not their unconstrained forms."""
    named = kernel_parameters(model.kernel) | {"noise_variance": model.likelihood.variance}
    if hasattr(model, "inducing_variable"):
        named["inducing"] = model.inducing_variable.Z
    with tf.GradientTape(persistent=True) as tape:
        objective = model.maximum_log_likelihood_objective()
        values = {name: tf.convert_to_tensor(parameter) for name, parameter in named.items()}
    return {
        name: tape.gradient(objective, parameter.unconstrained_variable)
        / tape.gradient(values[name], parameter.unconstrained_variable)
        for name, parameter in named.items()
    }


def predictions(model, x):
    (mean, variance), (latent_mean, latent_variance) = model.predict_y(x), model.predict_f(x)
    return {
        "mean": mean[:, 0],
        "variance": variance[:, 0],
        "latent_mean": latent_mean[:, 0],
        "latent_variance": latent_variance[:, 0],
    }


def regression(method, name, data):
    pair, kernel = (data["x"], data["y"][:, None]), kernel_with_jitter(name, data["z"])
    if method == "exact":
        model = gpflow.models.GPR(pair, kernel, noise_variance=NOISE)
    else:
        kind = {"vfe": gpflow.models.SGPR, "fitc": gpflow.models.GPRFITC}[method]
        model = kind(pair, kernel, data["z"], noise_variance=NOISE)
    found = {"objective": model.maximum_log_likelihood_objective(), "gradients": gradients(model)}
    return found | predictions(model, data["x_new"])


def variational(kind, name, data):
    """SVGP at the best q(u) for a fixed kernel and inducing inputs."""
    quadrature = NDiagGHQuadrature(1, 100)
    if kind == "bernoulli":
        y = data["labels"]
        likelihood = Probit(invlink=normal_cdf, quadrature=quadrature)
    else:
        y, likelihood = data["counts"], gpflow.likelihoods.Poisson(quadrature=quadrature)
    pair = (data["x"], y[:, None])
    model = gpflow.models.SVGP(kernel_with_jitter(name, data["z"]), likelihood, data["z"])
    optimiser, loss = gpflow.optimizers.NaturalGradient(0.3), model.training_loss_closure(pair)
    step = tf.function(lambda: optimiser.minimize(loss, [(model.q_mu, model.q_sqrt)]))
    for _ in range(500):
        before = model.q_mu.numpy()
        step()
    assert np.abs(model.q_mu.numpy() - before).max() < 1e-12, "q(u) has not converged"
    densities = model.predict_log_density(pair)
    found = {"objective": model.elbo(pair), "nlpd": -tf.reduce_mean(densities)}
    return found | predictions(model, data["x_new"])


def normal_cdf(f):
    """GPflow's own link is squashed into [0.001, 0.999]."""
    return 0.5 * tf.math.erfc(-f / np.sqrt(2))


class Probit(gpflow.likelihoods.Bernoulli):
    def _scalar_log_prob(self, X, F, Y):
        """By symmetry, since 1 - p rounds to 0 at the outer quadrature points."""
        return tf.math.log(self.invlink((2 * Y - 1) * F))


def main():
    data = draw_data()
    record = {"version": gpflow.__version__, **data}
    for method in ("vfe", "fitc", "exact"):
        record |= {f"{method} {name}": regression(method, name, data) for name in KERNELS}
    for kind in ("bernoulli", "poisson"):
        record |= {f"{kind} {name}": variational(kind, name, data) for name in LIKELIHOOD_KERNELS}
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, default=lambda v: np.asarray(v).tolist())}"
        for key, value in record.items()
    ]
    Path(__file__).with_name("gpflow.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
