"""Default fits of a field with detail at every scale, from disk, on two workers of 1 GiB each."""

import argparse
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates

import dsgp
from benchmarks import scale_tools as tools
from benchmarks.libraries.with_dsgp import versions
from benchmarks.report import Table
from benchmarks.timing import peak_mib, timed

NOISE, TEST_ROWS = 0.01, 20_000
#: The field is a sum of LAYERS copies of one periodic texture, each turned and BAND times finer
#: than the last. The texture has SIDE² pixels, and LONGEST to LONGEST * BAND waves across it.
LAYERS, BAND, SIDE, LONGEST = 3, 32, 1024, 4


@cache
def texture():
    """Random waves with variance 1 in all, whose power falls as an exponential kernel's does."""
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2))
    amplitude = waves.clip(1) ** -1.5 * (waves >= LONGEST) * (waves < LONGEST * BAND)
    white = np.random.default_rng(0).normal(size=waves.shape)
    values = np.fft.ifft2(np.fft.fft2(white) * amplitude).real
    return (values / values.std()).astype("float32")


def field(n, seed):
    """n random places in the unit square, and the field there with noise."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((n, 2)), NOISE * rng.normal(size=n)
    for layer in range(LAYERS):
        place = (x[:, 0] + 1j * x[:, 1]) * np.exp(1j * layer) * BAND**layer * SIDE / LONGEST
        values = map_coordinates(texture(), [place.real, place.imag], order=1, mode="grid-wrap")
        y += values / BAND ** (layer / 2)
    return x, y


class OutOfTime(BaseException):
    """Ends a fit as Ctrl-C would."""


def _interrupt(*_):
    raise OutOfTime


def measure(path, n, options):
    """Fit one model, and save its row: first the time, and then the scores too."""
    gp = dsgp.VecchiaGP(temp_dir=options.folder) if options.model == "vecchia" else dsgp.SparseGP()
    gp.set_params(verbose=True)
    table = Table("scale", {"dsgp": versions()}, options.trial)
    cells = {"fit": f"`{type(gp).__name__}()`, {n:,} rows"}
    with tools.two_workers("1GiB") as client:
        workers = client.run(os.getpid)

        def save(seconds, rmse="", coverage="", scoring=""):
            assert client.run(os.getpid) == workers, "a worker was restarted"
            table.add(
                cells
                | {"time": seconds, "test RMSE": rmse, "inside 95%": coverage, "scoring": scoring}
                | {"a worker's peak": f"{max(map(tools.peak_mib, workers.values())):.0f} MiB"}
                | {"the driver's peak": f"{peak_mib():.0f} MiB"}
            )

        signal.signal(signal.SIGALRM, _interrupt)
        signal.alarm(options.stop_after)
        try:
            seconds, _ = timed(lambda: gp.fit(path, client=client))
        except OutOfTime:
            return save(f"over {options.stop_after} s")
        signal.alarm(0)
        save(f"{seconds:.0f} s")
        scoring, scores = timed(lambda: gp.evaluate(*field(TEST_ROWS, 0), client=client))
        rmse, coverage = f"{scores['rmse']:.4f}", f"{scores['coverage95']:.1%}"
        return save(f"{seconds:.0f} s", rmse, coverage, f"{scoring:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the stores: 70 MB a million rows at most")
    parser.add_argument("--model", choices=["vecchia", "sparse"], default="vecchia")
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 10, 100])
    parser.add_argument("--stop-after", type=int, default=0, help="the seconds that a fit may take")
    parser.add_argument("--stores-only", action="store_true", help="write the stores, and stop")
    parser.add_argument("--trial", action="store_true", help="the docs stay as they are")
    options = parser.parse_args()
    for n in (round(10**6 * millions) for millions in options.millions):
        path = tools.store(options.folder, n, field)
        if not options.stores_only:
            # A new driver for each size, so that its peak is that fit's alone.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver:
                driver.submit(measure, path, n, options).result()


if __name__ == "__main__":
    main()
