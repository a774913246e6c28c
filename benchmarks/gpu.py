"""dsgp beside GPyTorch on one GPU, and beside itself on the CPU: python -m benchmarks.gpu"""

import argparse
from contextlib import suppress
from dataclasses import replace
from functools import partial

import cupy
import dask
import gpytorch
import numpy as np
import torch
from cupyx.scipy.linalg import solve_triangular
from dask.system import CPU_COUNT

import dsgp
from benchmarks.libraries import with_dsgp, with_gpytorch
from benchmarks.libraries.common import FEW_ROWS, centres, installed
from benchmarks.problem import NOISE, Problem
from benchmarks.timing import best_of, timed
from dsgp import blas
from dsgp.approximations import Parameters
from dsgp.approximations.trend_basis import TrendBasis
from dsgp.approximations.vecchia.blocks import block_groups
from dsgp.approximations.vecchia.prior import Prior
from dsgp.approximations.vecchia.two_pass import first_pass
from dsgp.blas.cuda import cuda
from dsgp.kernels import Hint, Matern32
from dsgp.likelihoods.gaussian import Gaussian
from dsgp.rows import Rows

MILLION = Problem(1_000_000)
#: The seconds for which a call is repeated, and the most that GPyTorch's fit may take.
BUDGET, LONGEST_FIT = 1.0, 30.0
#: GPyTorch's fit ends once its held-out RMSE is within this factor of dsgp's.
AS_GOOD = 1.001


def compare(title, ours, theirs):
    """Print a row. Each side gives its seconds and then a value, which should agree."""
    with dask.config.set({"dsgp.device": "cuda"}):
        gpu = list(ours().values())
    cupy.get_default_memory_pool().free_all_blocks()
    other, ratio = "out of memory", ""
    with torch.device("cuda"), suppress(torch.OutOfMemoryError):
        seconds, value = theirs(gpu[1]).values()
        other, ratio = f"{seconds:.3g} s ({value:.9g})", f"{seconds / gpu[0]:.1f}"
    torch.cuda.empty_cache()
    cpu = list(ours().values())
    own = " | ".join(f"{found[0]:.3g} s ({found[1]:.9g})" for found in (cpu, gpu))
    print(f"| {title} | {own} | {other} | {ratio} |", flush=True)


def evaluations():
    sizes = [replace(MILLION, size=size) for size in (256, 512)]
    sizes += [Problem(500_000, size=1024), replace(MILLION, size=1024)]
    for problem in (*sizes, replace(MILLION, size=512, kernel="Matern52")):
        compare(
            f"objective and gradient: {problem}",
            partial(with_dsgp.evaluation, problem, BUDGET),
            lambda _, problem=problem: with_gpytorch.evaluation(problem, BUDGET),
        )


def gpytorch_moments(model, x):
    """From NumPy to NumPy, as dsgp's are."""
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        found = model.likelihood(model(torch.tensor(x)))
        return found.mean.cpu().numpy(), found.stddev.cpu().numpy()


def gpytorch_prediction(problem, _):
    model, x = with_gpytorch.Collapsed(problem, FEW_ROWS).eval(), problem.data()[0]
    seconds, (_, std) = best_of(partial(gpytorch_moments, model, x), BUDGET)
    return {"seconds": seconds, "std": std[0]}


def predictions():
    for problem in (replace(MILLION, size=size) for size in (256, 1024)):
        compare(
            f"mean and std: {problem}",
            partial(with_dsgp.prediction, problem, BUDGET),
            partial(gpytorch_prediction, problem),
        )


def fits():
    problem = replace(MILLION, size=512)
    x, y = problem.data()
    x_test, y_test = replace(problem, rows=problem.rows + 20_000).data()
    x_test, y_test = x_test[problem.rows :], y_test[problem.rows :]

    def rmse(mean):
        return np.sqrt(np.mean((mean - y_test) ** 2))

    def ours():
        gp = dsgp.SparseGP(problem.size, method="vfe", kernel=dsgp.kernels.SquaredExponential())
        return {"seconds": timed(lambda: gp.fit(x, y))[0], "rmse": rmse(gp.predict(x_test))}

    def theirs(wanted):
        """Adam at 0.1 from k-means. The time of the checks on held-out rows is not counted."""
        seconds, z = timed(lambda: centres(x, problem.size))
        model = with_gpytorch.Collapsed(problem)
        model.covar_module.inducing_points.data = torch.tensor(z)
        bound = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser, found = torch.optim.Adam(model.parameters(), lr=0.1), np.inf

        def step():
            optimiser.zero_grad()
            (-bound(model.train()(*model.train_inputs), model.train_targets)).backward()
            optimiser.step()
            torch.cuda.synchronize()

        while found > AS_GOOD * wanted and seconds < LONGEST_FIT:
            seconds += timed(step)[0]
            found = rmse(gpytorch_moments(model.eval(), x_test)[0])
        return {"seconds": seconds, "rmse": found}

    compare(f"fit (held-out RMSE): {problem}", ours, theirs)


def vecchia_blocks():
    """The whole of pass 1 on one core, and only its kernels, factors and solves on the card."""
    x, y = Problem(20_000, 2).data()
    kernel = Matern32(lengthscale=0.3, variance=1.0).resolve(Hint.of(x))
    prior = Prior(Parameters(kernel, x[:0], Gaussian(NOISE)), TrendBasis.of("constant", x))

    def on_core(groups):
        with blas.one_thread:
            return [first_pass(prior, blocks) for blocks in groups]

    def on_card(groups):
        with cuda().running():
            for blocks in groups:
                for start, _, stop in blocks.bounds:
                    rows = blocks.rows.take(slice(start, stop))
                    space = blas.Workspace(tolerance=prior.tolerance, device=cuda())
                    k = kernel.cross(rows.x, rows.x, space)[0].array
                    factor = cupy.linalg.cholesky(k + NOISE * cupy.eye(len(k)))
                    solve_triangular(factor, cupy.asarray(rows.y), lower=True).get()

    for n_neighbors in (32, 128):
        groups = list(block_groups(Rows(x, y), x, n_neighbors, 2, seed=0))
        core, card = (best_of(partial(run, groups), 0.2)[0] for run in (on_core, on_card))
        print(f"Vecchia, {n_neighbors} neighbours: one core {core:.3g} s, the card {card:.3g} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (evaluations, predictions, fits, vecchia_blocks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    print(f"{torch.cuda.get_device_name()}, {CPU_COUNT} cores, CuPy {cupy.__version__}")
    print(f"{installed('GPyTorch', 'torch')}, NumPy {np.__version__}")
    print("| work | dsgp, CPU | dsgp, GPU | GPyTorch, GPU | ratio |\n|---|---|---|---|---|")
    for name in chosen:
        parts[name]()
