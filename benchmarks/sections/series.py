"""Gaps and a forecast in ten million generated one-minute readings."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import dsgp
from benchmarks.report import duration
from benchmarks.timing import timed

READINGS, DAY, NOISE = 10**7, 1440, 0.1
#: The lengths of the gaps in minutes, and how many there are of each.
GAPS = {30: 100, 240: 40, DAY: 20}
#: The departures from the cycles have this standard deviation, and this memory in minutes.
WANDER, MEMORY = 0.3, 720


def readings(count):
    """The cycles, and the readings: a daily shape that a yearly one scales, and a weekly wave."""
    rng, days, rho = np.random.default_rng(0), np.arange(count) / DAY, np.exp(-1 / MEMORY)
    daily, weekly, yearly = (np.sin(2 * np.pi * days / period) for period in (1, 7, 365.25))
    cycles = np.exp(daily) * (1.5 + yearly / 2) + weekly / 2 + yearly
    wander = lfilter([WANDER * np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=count))
    return cycles, cycles + wander + NOISE * rng.normal(size=count)


def measure(bench):
    table, count = bench.table("series"), 10**5 if bench.quick else READINGS
    bench.versions["series"] = f"dsgp {dsgp.__version__}"
    cycles, y = readings(count)
    x = pd.DataFrame({"time": pd.date_range("2005-01-01", periods=count, freq="min")})
    starts = iter(np.random.default_rng(1).permutation(count // DAY - 2) * DAY)
    held = {
        f"gaps of {length:,} minutes": np.add.outer(
            [next(starts) + i * 97 % DAY for i in range(3 if bench.quick else n)], np.arange(length)
        ).ravel()
        for length, n in GAPS.items()
    }
    held["the next day"] = np.arange(count - DAY, count)
    seen = np.setdiff1d(np.arange(count), np.concatenate(list(held.values())))
    seconds, gp = timed(lambda: dsgp.VecchiaGP().fit(x.iloc[seen], y[seen]))
    for name, rows in held.items():
        found = gp.evaluate(x.iloc[rows], y[rows])
        cells = {
            "held out": name,
            "RMSE": f"{found['rmse']:.3f}",
            "inside 95%": f"{found['coverage95']:.1%}",
            "a straight line": _rmse(np.interp(rows, seen, y[seen]) - y[rows]),
            "the true cycles": _rmse(cycles[rows] - y[rows]),
            "the fit": duration(seconds),
        }
        table.add(cells)


def _rmse(errors):
    return f"{np.sqrt(np.mean(errors**2)):.3f}"
