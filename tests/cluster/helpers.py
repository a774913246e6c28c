"""Shared by the tests and their workers, so it imports nothing that a worker should not."""

import ipaddress
import os
import signal
import socket
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import zarr

import dsgp
from dsgp.data.source import Part

#: More than the driver keeps as a sample, so that the last stage reads the store on the workers.
N_ROWS = 60_000
SETTINGS = {"n_inducing": 8, "max_iter": 3}
OPTIONS = ["-m", "8", "--max-iter", "3"]


def rows(n=N_ROWS, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 2))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] ** 2 / 3 + 0.1 * rng.normal(size=n)


def write(path, x, y, chunk=7000):
    group = zarr.open_group(path, mode="w")
    group.create_array("X", data=x, chunks=(chunk, x.shape[1]))
    group.create_array("y", data=y, chunks=(chunk,))
    return str(path)


def fit(*data, **options):
    return dsgp.SparseGP(**SETTINGS).fit(*data, **options)


def bits(gp):
    """What two models share only if they are the same to the last bit."""
    mean, std = gp.predict(rows(50, seed=1)[0], return_std=True)
    path = [record["objective"] for record in gp.history_]
    return gp.objective_, gp.inducing_.tobytes(), mean.tobytes(), std.tobytes(), path


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def listening(processes):
    """For each port on which the processes listen, whether it is on loopback."""
    ports = {}
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for link in process.net_connections():
                if link.status == psutil.CONN_LISTEN:
                    ports[link.laddr] = ipaddress.ip_address(link.laddr.ip).is_loopback
    return ports


def held_keys(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


class Gate:
    """Stands between tasks and their rows: it notes each read, and holds it while it is shut."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir()

    def install(self):
        """In the calling process, until the next gate is installed."""

        def read(part):
            (self.folder / f"read-{os.getpid()}-{time.monotonic_ns()}").touch()
            until(lambda: not (self.folder / "shut").exists(), 120)
            return part.source.read(part.start, part.stop)

        Part.__iter__ = read

    def shut(self):
        for note in self.folder.glob("read-*"):
            note.unlink()
        (self.folder / "shut").touch()

    def open(self):
        (self.folder / "shut").unlink(missing_ok=True)

    @property
    def readers(self):
        """The process of each read since the gate was last shut."""
        return [int(note.name.split("-")[1]) for note in self.folder.glob("read-*")]


class DiesOnce:
    """Stands for a module's function. The first worker to finish a call is killed at once."""

    def __init__(self, module, name, marker):
        self.module, self.__name__, self.marker = module, name, marker

    def __call__(self, *args):
        result = getattr(import_module(self.module), self.__name__)(*args)
        with suppress(FileExistsError):
            self.marker.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return result
