"""The speed and memory of reading data: `convert`, and passes over awkward zarr layouts.

python -m benchmarks.data_speed make FOLDER       about 4 GB of generated files
python -m benchmarks.data_speed convert FOLDER
python -m benchmarks.data_speed layouts FOLDER
"""

import argparse
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import peak_mib, timed

SMALL, LARGE, INPUTS = 2_000_000, 20_000_000, 8
#: The chunks of X and of y.
LAYOUTS = {
    "chunks of 65,536 rows": ((65_536, INPUTS), 65_536),
    "one chunk": ((SMALL, INPUTS), SMALL),
    "chunks of 50 rows": ((50, INPUTS), 50),
    "a chunk for each column": ((SMALL, 1), SMALL),
    "X by 1,000 and y by 777": ((1000, INPUTS), 777),
}


def make(folder):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet
    import zarr

    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(SMALL, INPUTS)).round(6)
    y = (np.sin(x).sum(axis=1) + 0.1 * rng.normal(size=SMALL)).round(6)
    table = pa.table({f"x{i}": x[:, i] for i in range(INPUTS)} | {"y": y})
    writers = {"csv": pa.csv.CSVWriter, "parquet": pa.parquet.ParquetWriter}
    for rows in (SMALL, LARGE):
        for ending, writer in writers.items():
            with writer(folder / f"{rows}.{ending}", table.schema) as out:
                for _ in range(rows // SMALL):
                    out.write_table(table)
    for i, (x_chunks, y_chunks) in enumerate(LAYOUTS.values()):
        group = zarr.open_group(folder / f"layout{i}.zarr", mode="w")
        group.create_array("X", data=x, chunks=x_chunks)
        group.create_array("y", data=y, chunks=(y_chunks,))


def convert_one(path):
    """Seconds for pyarrow to stream the file and for `convert`, and the latter's peak memory."""
    import pyarrow.csv
    import pyarrow.parquet
    import zarr  # noqa: F401

    from dsgp.data import convert, open_data

    def stream():
        if path.suffix == ".csv":
            return sum(map(len, pyarrow.csv.open_csv(path)))
        return sum(map(len, pyarrow.parquet.ParquetFile(path).iter_batches()))

    out = path.with_name("converted.zarr")
    ours = timed(lambda: convert(open_data(path, y="y"), out, overwrite=True))[0]
    peak = peak_mib()
    shutil.rmtree(out)
    return timed(stream)[0], ours, peak


def convert_all(folder):
    print("| file | rows | pyarrow reads, s | convert, s | share of its speed | peak MiB |")
    for ending in ("csv", "parquet"):
        for rows in (SMALL, LARGE):
            runs = []
            for _ in range(3):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    runs.append(fresh.submit(convert_one, folder / f"{rows}.{ending}").result())
            reader, ours, peak = np.median(runs, axis=0)
            times = f"{reader:.2f} | {ours:.2f} | {reader / ours:.0%}"
            print(f"| {ending} | {rows:,} | {times} | {peak:.0f} |", flush=True)


def layouts(folder):
    import dsgp
    from benchmarks.scale_tools import two_workers
    from dsgp.data import as_source

    rows = next(as_source(folder / "layout0.zarr", target=True).read(0, 5000))
    gp = dsgp.SparseGP(128, max_iter=0).fit(rows.x, rows.y)
    print("| layout | first pass, s | later passes, s | worker's peak MiB | objective |")
    for i, name in enumerate(LAYOUTS):
        with two_workers("auto") as client:
            objective = partial(gp.objective, client=client)
            objective(np.tile(rows.x, (60, 1)), np.tile(rows.y, 60))  # the workers' imports
            source = as_source(folder / f"layout{i}.zarr", target=True)
            seconds = [timed(partial(objective, source))[0] for _ in range(4)]
            peak = max(client.run(peak_mib).values())
            times = f"{seconds[0]:.2f} | {np.median(seconds[1:]):.2f}"
            print(f"| {name} | {times} | {peak:.0f} | {objective(source)!r} |", flush=True)


if __name__ == "__main__":
    steps = {"make": make, "convert": convert_all, "layouts": layouts}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    steps[arguments.step](arguments.folder)
