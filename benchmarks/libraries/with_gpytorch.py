"""GPyTorch's SGPR and SVGP, as in its tutorials."""

from itertools import chain, count
from time import perf_counter

import gpytorch
import numpy as np
import torch

from benchmarks.libraries.common import FEW_ROWS, centres, installed, read
from benchmarks.problem import NOISE
from benchmarks.timing import best_of

torch.set_default_dtype(torch.float64)
SMOOTHNESS = {"Matern12": 0.5, "Matern32": 1.5, "Matern52": 2.5}
BATCH = 1024


def versions():
    return installed("GPyTorch", "torch")


def _part(name, lengths):
    if name in SMOOTHNESS:
        base = gpytorch.kernels.MaternKernel(SMOOTHNESS[name], ard_num_dims=len(lengths))
    else:
        base = gpytorch.kernels.RBFKernel(ard_num_dims=len(lengths))
    base.lengthscale = torch.tensor(lengths)
    return gpytorch.kernels.ScaleKernel(base).initialize(outputscale=1.0)


class Collapsed(gpytorch.models.ExactGP):
    def __init__(self, problem, rows=None):
        likelihood = gpytorch.likelihoods.GaussianLikelihood().initialize(noise=NOISE)
        super().__init__(*map(torch.tensor, problem.data(rows)), likelihood)
        kernel, z = problem.kernel_from(_part), torch.tensor(problem.inducing())
        self.covar_module = gpytorch.kernels.InducingPointKernel(kernel, z, likelihood)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.covar_module(x))


class Variational(gpytorch.models.ApproximateGP):
    def __init__(self, z):
        q = gpytorch.variational.CholeskyVariationalDistribution(len(z))
        super().__init__(gpytorch.variational.VariationalStrategy(self, torch.tensor(z), q))
        self.mean_module = gpytorch.means.ConstantMean()
        kernel = gpytorch.kernels.RBFKernel(ard_num_dims=z.shape[1])
        self.covar_module = gpytorch.kernels.ScaleKernel(kernel)

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean_module(x), self.covar_module(x))


def evaluation(problem, budget):
    model = Collapsed(problem).train()
    bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)

    def differentiate():
        model.zero_grad()
        per_row = bound(model(*model.train_inputs), model.train_targets)
        per_row.backward()
        return per_row.item() * problem.rows

    seconds, objective = best_of(differentiate, budget)
    return {"seconds": seconds, "objective": objective}


def prediction(problem, budget):
    model, x = Collapsed(problem, FEW_ROWS).eval(), torch.tensor(problem.data()[0])

    def predict():
        found = model.likelihood(model(x))
        return found.mean, found.stddev

    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        seconds, (_, std) = best_of(predict, budget)
    return {"seconds": seconds, "std": float(std[0])}


def svgp(path, size, labels, seconds):
    """The held-out log loss or RMSE after `seconds` of Adam at 0.01, from a k-means start."""
    split = read(path).standardised()
    x, y = torch.tensor(split.x), torch.tensor(split.y.astype(float))
    torch.manual_seed(0)
    kinds = gpytorch.likelihoods
    likelihood = kinds.BernoulliLikelihood() if labels else kinds.GaussianLikelihood()
    model = Variational(centres(split.x, size))
    bound = gpytorch.mlls.VariationalELBO(likelihood, model, num_data=len(y))
    optimiser = torch.optim.Adam(bound.parameters(), lr=0.01)
    # Indexing is several times as fast as the tutorial's DataLoader.
    batches = chain.from_iterable(torch.randperm(len(y)).split(BATCH) for _ in count())
    deadline = np.inf
    while perf_counter() < deadline:
        rows = next(batches)
        optimiser.zero_grad()
        (-bound(model(x[rows]), y[rows])).backward()
        optimiser.step()
        deadline = min(deadline, perf_counter() + seconds)  # the first step is the warm-up
    bound.eval()
    with torch.no_grad():
        found = [likelihood(model(part)) for part in torch.tensor(split.x_test).split(BATCH)]
        mean = torch.cat([part.mean for part in found]).numpy()
        variance = torch.cat([part.variance for part in found]).numpy()
    return split.log_loss(mean) if labels else split.scores(mean, variance)["rmse"]
