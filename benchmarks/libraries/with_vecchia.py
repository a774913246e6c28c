"""dsgp's `VecchiaGP`, with default settings."""

import subprocess
import sys
from functools import cache, partial
from time import perf_counter

import numpy as np
import pandas as pd
from dask.system import CPU_COUNT

import dsgp
from benchmarks.libraries.with_dsgp import versions  # noqa: F401
from benchmarks.timing import best_of, timed
from dsgp.approximations.vecchia import sum_over_blocks
from dsgp.approximations.vecchia.two_pass import first_pass


@cache
def _warm_up():
    """Import whatever a fit imports."""
    x = np.random.default_rng(0).normal(size=(100, 2))
    dsgp.VecchiaGP(max_iter=1).fit(x, x[:, 0] * x[:, 1]).predict(x, return_std=True)


def fit(split, quantiles=()):
    """Held-out scores, and the seconds of a fit and of its test predictions with std."""
    _warm_up()
    gp = dsgp.VecchiaGP()
    seconds, (mean, _) = timed(lambda: gp.fit(split.x, split.y).predict(split.x_test, True))
    bounds = gp.predict_quantiles(split.x_test, quantiles).T if quantiles else None
    return gp.evaluate(split.x_test, split.y_test) | {
        "seconds": seconds,
        "mean": mean,
        "bounds": bounds,
    }


def fit_by_commands(split, folder, quantiles):
    """The same for a table, from CSV files to predictions beside their IDs in two commands."""
    train, test, model, out = (folder / n for n in ("train.csv", "test.csv", "gp.dsgp", "out.csv"))
    split.x.assign(target=split.y).to_csv(train, index_label="id")
    split.x_test.assign(target=split.y_test).to_csv(test, index_label="id")
    columns = "--keep", "id", "--quantiles", ",".join(map(str, quantiles))
    commands = [
        ["fit", train, "--y", "target", "--exclude", "id", "--method", "vecchia", "-o", model],
        ["predict", model, test, *columns, "-o", out],
    ]
    began = perf_counter()
    for command in commands:
        subprocess.run([sys.executable, "-m", "dsgp", *command, "--overwrite"], check=True)
    seconds = perf_counter() - began
    gp, found = dsgp.load(model), pd.read_csv(out, index_col="id").loc[split.x_test.index]
    if gp.n_rows_ != len(split.y) or found["mean"].isna().any():
        raise RuntimeError("some rows were not used, or not predicted")
    bounds = found[[f"q{q}" for q in quantiles]].to_numpy().T
    return gp.evaluate(test) | {
        "seconds": seconds,
        "mean": found["mean"].to_numpy(),
        "bounds": bounds,
    }


_kept = dsgp.VecchiaGP()


def keep_model(split):
    """Fit the model that `prediction` and `tile_pass` use."""
    _kept.fit(split.x, split.y)


def prediction(x, budget):
    return best_of(lambda: _kept.predict(x, return_std=True), budget, warm=True)[0]


def _counted(prior, blocks):
    """The flops of the blocks' matrix algebra in pass 1, and one core's seconds for all of it."""
    n = np.array([stop - start for start, _, stop in blocks.bounds], float)
    m, columns = prior.n_inducing, prior.n_features + 1
    # Whitening K_mn, V'V, the Cholesky factor and the solve; then the Gram matrix.
    flops = np.sum(n * m**2 + n**2 * m + n**3 / 3 + n**2 * columns) + blocks.n_own * columns**2
    return np.array([flops, timed(lambda: first_pass(prior, blocks))[0]])


def tile_pass(budget):
    """Pass 1's flops, its seconds, and the seconds of those that are spent inside the blocks."""
    posterior = _kept._model.posterior
    job = partial(_counted, posterior.prior)
    work = partial(sum_over_blocks, posterior.tiling, posterior.n_neighbors, None, job)
    seconds, (flops, core_seconds) = best_of(work, budget)
    return flops, seconds, core_seconds / CPU_COUNT
