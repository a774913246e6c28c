import os
import shutil
import socket
import sysconfig
from pathlib import Path
from subprocess import DEVNULL, PIPE

import psutil
import pytest

import dsgp
from tests.cluster.helpers import OPTIONS, bits, family, fit, listening

DEPLOY = Path(__file__).parents[2] / "deploy"
#: Finds this environment's `dask` and `dsgp`, whether or not it is activated.
PATH = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
LOOPBACK = next(
    name
    for name, addresses in psutil.net_if_addrs().items()
    if any(a.family == socket.AF_INET and a.address == "127.0.0.1" for a in addresses)
)
needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")


def check_model(folder):
    assert bits(dsgp.load(folder / "model.dsgp")) == bits(fit(folder / "train.zarr"))


def check_commands(start, folder, scheduler, worker, fitter, env=None):
    """Run a recipe's commands, on one worker and with a small model."""
    env = PATH | (env or {})
    servers = [start(*command, env=env, stderr=DEVNULL) for command in (scheduler, worker)]
    fitting = start(*fitter, *OPTIONS, "--wait-for-workers", 1, env=env, stdout=PIPE, stderr=PIPE)
    _, errors = fitting.communicate(timeout=120)
    assert fitting.returncode == 0 and "1 worker, " in errors, errors
    check_model(folder)
    ports = listening(member for server in servers for member in family(server.pid))
    assert len(ports) >= 4 and all(ports.values()), ports
