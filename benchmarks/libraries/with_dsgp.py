"""dsgp, through its public interface."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache

import numpy as np
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_info, threadpool_limits

import dsgp
from benchmarks.libraries.common import FEW_ROWS, installed, read
from benchmarks.problem import NOISE
from benchmarks.timing import best_of, peak_mib, timed

warnings.filterwarnings("ignore", "The noise has collapsed")


def versions():
    blas = next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})
    words = [blas.get(key) for key in ("internal_api", "version", "architecture")]
    return (
        f"{installed('dsgp', 'NumPy', 'SciPy', 'Dask', 'zarr')} on {' '.join(filter(None, words))}"
    )


def _part(name, lengths):
    kernels = dsgp.kernels
    if name == "Linear":
        return kernels.Linear()
    if name == "Projected":
        return kernels.Projected(kernels.SquaredExponential(), rank=3)
    period = {"period": 10.0} if name == "Periodic" else {}
    return getattr(kernels, name)(lengthscale=lengths, variance=1.0, **period)


def _model(problem, rows=FEW_ROWS):
    gp = dsgp.SparseGP(
        method=problem.method,
        kernel=problem.kernel_from(_part),
        noise_variance=NOISE,
        inducing=problem.inducing(),
        trend="zero",
        max_iter=0,
    )
    return gp.fit(*problem.data(rows))


def dgemm_rate(budget):
    """Flops a second, from one single-threaded matrix product on each core at once."""
    n, repeats = 1536, 3
    matrices = np.random.default_rng(0).normal(size=(CPU_COUNT, 3, n, n))

    def multiply(own):
        for _ in range(repeats):
            np.matmul(own[0], own[1], out=own[2])

    with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        seconds, _ = best_of(lambda: list(pool.map(multiply, matrices)), budget)
    return CPU_COUNT * repeats * 2 * n**3 / seconds


def evaluation(problem, budget, store=None, cluster=False):
    """On arrays in memory or a zarr store; on threads or two worker processes."""
    from benchmarks.scale_tools import two_workers  # Dask's cluster would add to others' peaks

    gp, data = _model(problem), [store] if store else problem.data()
    with two_workers(None) if cluster else nullcontext() as client:
        # Nothing is compiled, so the first call may count; new workers still have to import.
        seconds, (objective, _) = best_of(
            lambda: gp.objective(*data, gradient=True, client=client), 2 * budget, warm=not cluster
        )
        peaks = list(client.run(peak_mib).values()) if cluster else [peak_mib()]
    return {"seconds": seconds, "objective": float(objective), "mib": peaks}


def prediction(problem, budget):
    gp, x = _model(problem), problem.data()[0]
    seconds, (_, std) = best_of(lambda: gp.predict(x, return_std=True), budget)
    return {"seconds": seconds, "std": float(std[0])}


def save(problem, path):
    _model(problem).save(path)


def loo_and_prediction(problem, budget):
    gp, (x, y) = _model(problem, problem.rows), problem.data()
    calls = (lambda: gp.loo(x, y), lambda: gp.predict(x, return_std=True))
    return [best_of(call, budget)[0] for call in calls]


def draws(problem, count):
    gp, x = _model(problem), problem.data()[0]
    return {"seconds": timed(lambda: gp.sample(x, count))[0], "mib": peak_mib()}


@cache
def _warm_up():
    """Import whatever a fit imports."""
    x = np.random.default_rng(0).normal(size=(3000, 2))
    dsgp.SparseGP(32, max_iter=2).fit(x, x[:, 0] * x[:, 1])


def fit(path, size, store=None, labels=False, **settings):
    """A fit with default settings but those given, on the split's rows or a store of them."""
    _warm_up()
    if store:
        dsgp.open_data(store)  # which imports zarr
    split = read(path)
    gp = (dsgp.SparseGPClassifier if labels else dsgp.SparseGP)(size, **settings)
    seconds, _ = timed(lambda: gp.fit(store) if store else gp.fit(split.x, split.y))
    if labels:
        return {"seconds": seconds, "nlpd": split.log_loss(gp.predict_proba(split.x_test)[:, 1])}
    mean, std = gp.predict(split.x_test, return_std=True)
    found = {"seconds": seconds, "relevance": list(gp.relevance_.values())}
    return found | split.scores(mean, std**2)


def classify(split, size, **settings):
    """The seconds taken, and each class's probability at the test rows."""
    gp = dsgp.SparseGPClassifier(size, **settings)
    return timed(lambda: gp.fit(split.x, split.y).predict_proba(split.x_test))


def count(split, size, **settings):
    """The mean and standard deviation of each test count."""
    gp = dsgp.SparseGPPoissonRegressor(size, **settings)
    return gp.fit(split.x, split.y).predict(split.x_test, return_std=True)
