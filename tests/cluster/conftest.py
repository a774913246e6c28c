import logging
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from distributed import Client, LocalCluster

from dsgp.passes import layout
from tests.cluster import helpers


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return helpers.write(tmp_path_factory.mktemp("data") / "train.zarr", *helpers.rows())


@pytest.fixture(scope="session")
def reference(data):
    """The model that threads find, undisturbed."""
    return helpers.fit(data)


def local_cluster(n_workers, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
        **options,
    )


@pytest.fixture(scope="session")
def own_cluster():
    """Two worker processes that only these tests use, and may harm."""
    with local_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(own_cluster):
    with Client(own_cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def empty():
    """A client of a cluster that has no workers."""
    with local_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def many_tasks(monkeypatch):
    """Cut even these short passes into twelve tasks."""
    monkeypatch.setattr(layout, "task_count", lambda *_, **__: 12)


@pytest.fixture
def background():
    """Runs a call in a thread, and returns its future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def gate(client, many_tasks, tmp_path):
    gate = helpers.Gate(tmp_path / "gate")
    client.run(gate.install)
    yield gate
    gate.open()


@pytest.fixture
def start(tmp_path):
    """Starts a process in the test's folder. It and its children are killed afterwards."""
    started = []

    def start(*command, env=None, **options):
        environment = os.environ | (env or {})
        options = {"cwd": tmp_path, "text": True} | options
        started.append(subprocess.Popen(list(map(str, command)), env=environment, **options))
        return started[-1]

    yield start
    for process in started:
        for member in helpers.family(process.pid) if process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.communicate()
