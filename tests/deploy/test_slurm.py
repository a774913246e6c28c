"""The batch script with stand-ins for `srun` and `scontrol`, and the launcher's job script."""

import runpy
import signal
from subprocess import DEVNULL

import psutil
import pytest

from tests.cluster.helpers import OPTIONS, family, listening, until
from tests.deploy.helpers import DEPLOY, LOOPBACK, PATH, check_model, needs_openssl


@pytest.fixture
def submit(start, folder):
    """Runs the batch script as SLURM would, with these shell scripts in place of commands."""

    def submit(**commands):
        commands["srun"] = 'while [ "$1" != dask ]; do shift; done; exec "$@"'
        commands["scontrol"] = 'echo "$@" >scontrol.log'
        (folder / "bin").mkdir()
        for name, script in commands.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        env = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "1", "SLURM_CPUS_PER_TASK": "1"}
        env |= {"DSGP_DEPLOY": str(DEPLOY), "DSGP_INTERFACE": LOOPBACK}
        env |= {"PATH": f"{folder}/bin:{PATH['PATH']}"}
        arguments = "train.zarr", "-o", "model.dsgp", *OPTIONS
        return start("bash", DEPLOY / "slurm/fit.sbatch", *arguments, env=env, stderr=DEVNULL)

    return submit


@needs_openssl
def test_the_batch_script_fits_a_model(submit, folder):
    job, ports, members = submit(), {}, set()

    def finished():
        members.update(family(job.pid))
        ports.update(listening(members))
        return job.poll() is not None

    until(finished, 120)
    assert job.returncode == 0 and not (folder / "scontrol.log").exists()
    assert len(ports) >= 4 and all(ports.values()), ports
    check_model(folder)
    assert not list(folder.glob(".dsgp-run.*"))
    until(lambda: not listening(members))


@needs_openssl
@pytest.mark.parametrize(("status", "requeued"), [(75, True), (1, False)])
def test_it_requeues_an_unfinished_fit_only(submit, folder, status, requeued):
    assert submit(dask="", dsgp=f"exit {status}").wait(60) == status
    assert (folder / "scontrol.log").exists() == requeued


@needs_openssl
def test_the_warning_of_the_time_limit_stops_the_fit_and_requeues(submit, folder):
    job = submit(dask="", dsgp="trap 'exit 75' TERM; touch started; while :; do sleep 0.05; done")
    until((folder / "started").exists)
    job.send_signal(signal.SIGUSR1)
    assert job.wait(60) == 75
    assert (folder / "scontrol.log").read_text() == "requeue 7\n"


def test_the_launcher_asks_for_workers_that_use_tls_and_retire_in_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launcher = runpy.run_path(str(DEPLOY / "slurm/launch.py"))
    options = launcher["parse"](["train.zarr", "m.dsgp", "--cores", "4", "--interface", LOOPBACK])
    before = listening([psutil.Process()])
    with launcher["cluster_for"](options) as cluster:
        script, ports = cluster.job_script(), listening([psutil.Process()])
        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
    assert all(local for port, local in ports.items() if port not in before)
    for words in ("--cpus-per-task=4", "-t 00:60:00", "--lifetime 3060s", "--tls-key"):
        assert words in script
