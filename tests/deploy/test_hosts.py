import re
import shlex
import subprocess

import dask
import pytest
import yaml
from distributed import Client

from tests.cluster.helpers import free_port
from tests.deploy.helpers import DEPLOY, check_commands, needs_openssl


def make_key(folder):
    subprocess.run(["bash", DEPLOY / "make-tls.sh", folder], check=True)
    return yaml.safe_load((folder / "dask.yaml").read_text())


@needs_openssl
def test_the_commands_fit_a_model_and_admit_only_the_key(start, folder):
    make_key(folder / "tls")
    assert not (folder / "tls/key.pem").stat().st_mode & 0o077
    address = f"127.0.0.1:{free_port()}"
    page = (DEPLOY / "hosts/README.md").read_text()
    page = page.replace("head:8786", address).replace("node1", "127.0.0.1").replace(":8787", ":0")
    commands = map(shlex.split, re.findall(r"^(?:dask|dsgp) .*", page, re.M))
    check_commands(start, folder, *commands, env={"DASK_CONFIG": str(folder / "tls/dask.yaml")})

    with pytest.raises(OSError):
        Client(f"tcp://{address}", timeout=0.3)

    # This stranger trusts the scheduler, so it is the scheduler that refuses.
    stranger = make_key(folder / "other")["distributed"]["comm"]["tls"]
    stranger["ca-file"] = str(folder / "tls/cert.pem")
    settings = {f"distributed.comm.tls.{name}": value for name, value in stranger.items()}
    with dask.config.set(settings), pytest.raises(OSError):
        Client(f"tls://{address}", timeout=0.5)
