"""One fit of eight targets, beside a fit of each by itself."""

import numpy as np
from sklearn.base import clone

import dsgp
from benchmarks.report import duration
from benchmarks.timing import timed

N_TARGETS, N_INPUTS, TEST_ROWS = 8, 4, 2000
CASES = {
    "`SparseGP(128)`": (dsgp.SparseGP(128), 20_000),
    "`SparseGP(64)`": (dsgp.SparseGP(64), 5000),
    "`ExactGP()`": (dsgp.ExactGP(), 1500),
    "`VecchiaGP()`": (dsgp.VecchiaGP(), 6000),
}


def rows(count):
    """Each target is its own sum of waves, with its own scale and noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (count, N_INPUTS))
    waves = np.sin(
        x @ rng.normal(size=(N_INPUTS, 6 * N_TARGETS)) + rng.uniform(0, 7, 6 * N_TARGETS)
    )
    f = waves.reshape(count, N_TARGETS, -1).sum(axis=2)
    noise = np.linspace(0.1, 0.5, N_TARGETS) * rng.normal(size=f.shape)
    return x, (f + noise) * np.geomspace(1, 1000, N_TARGETS)


def measure(bench):
    table = bench.table("targets")
    bench.versions["targets"] = f"dsgp {dsgp.__version__}"
    for name in filter(bench.wants, CASES):
        model, count = CASES[name]
        x, y = rows(TEST_ROWS + (100 if bench.quick else count))
        clone(model).fit(x[:100], y[:100, 0])  # for its imports
        seconds, errors = _fit(model, x, y)
        alone, own_errors = np.transpose([_fit(model, x, column) for column in y.T])
        cells = {
            "model": name,
            "rows": f"{len(x) - TEST_ROWS:,}",
            "one target": duration(alone.mean()),
            "eight targets": duration(seconds),
            "eight over one": f"{seconds / alone.mean():.1f}",
            "worst ratio of RMSEs": f"{np.max(errors / own_errors):.2f}",
        }
        table.add(cells)


def _fit(model, x, y):
    """The seconds of a fit, and its RMSE for each target."""
    seconds, gp = timed(lambda: clone(model).fit(x[TEST_ROWS:], y[TEST_ROWS:]))
    return seconds, gp.evaluate(x[:TEST_ROWS], y[:TEST_ROWS])["rmse"]
