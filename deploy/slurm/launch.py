"""Fit from a login or interactive node, on workers that dask-jobqueue submits as SLURM jobs."""

import argparse
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import dsgp


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("data", help="a store that every node can read")
    parser.add_argument("model", help="the model file to write")
    parser.add_argument("-m", "--n-inducing", type=int, default=256, help="inducing points")
    parser.add_argument("--jobs", type=int, default=4, help="jobs to keep running, a worker each")
    parser.add_argument("--cores", type=int, default=8, help="for each job")
    parser.add_argument("--memory", default="8GiB", help="for each job")
    parser.add_argument("--minutes", type=int, default=60, help="each job's time limit")
    parser.add_argument("--partition", help="the queue to submit to")
    parser.add_argument("--interface", help="the network that joins the nodes, such as ib0")
    parser.add_argument("--patience", default="12h", help="how long to wait with no workers")
    return parser.parse_args(arguments)


def cluster_for(options: argparse.Namespace) -> SLURMCluster:
    lifetime = 60 * options.minutes
    return SLURMCluster(
        cores=options.cores,
        processes=1,
        memory=options.memory,
        walltime=f"00:{options.minutes}:00",
        queue=options.partition,
        interface=options.interface,
        security=True,  # a new TLS key, which only this user can read
        shared_temp_directory=str(Path.cwd()),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        # Lets a worker reuse the memory of its temporary arrays.
        job_script_prologue=[
            "export MALLOC_TRIM_THRESHOLD_=67108864 MALLOC_MMAP_THRESHOLD_=33554432"
        ],
        worker_extra_args=[
            *("--dashboard-address", "127.0.0.1:0"),
            # Workers retire in good order before the limit, and not all at once.
            *("--lifetime", f"{0.85 * lifetime:.0f}s"),
            *("--lifetime-stagger", f"{0.05 * lifetime:.0f}s"),
        ],
    )


def main() -> None:
    options = parse()
    if Path(options.model).exists():
        raise SystemExit(f"{options.model} exists: name another file")
    with (
        dask.config.set({"dsgp.timeout": options.patience}),
        cluster_for(options) as cluster,
        Client(cluster),
    ):
        # Unlike `scale`, `adapt` replaces the jobs that expire.
        cluster.adapt(minimum_jobs=options.jobs, maximum_jobs=options.jobs)
        gp = dsgp.SparseGP(options.n_inducing, verbose=True)
        gp.fit(options.data, checkpoint=f"{options.model}.checkpoint").save(options.model)
    print(gp.summary())


if __name__ == "__main__":
    main()
