"""A fault that cannot be mended ends in one message with the remedy."""

import os
import signal
import sys
from subprocess import DEVNULL, PIPE

import dask
import numpy as np
import pytest
from click.testing import CliRunner
from distributed import Client
from distributed.core import Status

import dsgp
from dsgp.cli import main
from dsgp.data import as_source
from dsgp.passes import Passes
from tests.cluster.conftest import local_cluster
from tests.cluster.helpers import OPTIONS, fit, free_port, held_keys, rows, until, write


@pytest.fixture
def impatient():
    with dask.config.set({"dsgp.timeout": "500ms"}):
        yield


def failure(data, tmp_path, *options):
    """The one line with which `dsgp fit` fails."""
    model = tmp_path / "model.dsgp"
    result = CliRunner().invoke(main, ["fit", data, "-o", str(model), *OPTIONS, *options])
    assert (result.exit_code, result.stdout, model.exists()) == (1, "", False)
    (line,) = result.stderr.splitlines()
    return line


def test_no_workers(empty, data, impatient):
    with pytest.raises(RuntimeError, match=r"has no workers after 0.5 s. Start some"):
        fit(data, client=empty)
    until(lambda: not held_keys(empty))


def test_an_adaptive_cluster_is_asked_for_a_worker(data, reference):
    with (
        local_cluster(0, processes=False, protocol="tcp") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        assert reference.objective(data, client=client) == reference.objective_


def test_too_few_workers(client, data, tmp_path):
    options = "--scheduler", client.scheduler.address, "--wait-for-workers", "3"
    message = failure(data, tmp_path, *options, "--wait-timeout", "1")
    assert "only 2 of 3 workers after 1 s" in message and "--wait-timeout" in message


def test_no_scheduler_at_the_address(data, tmp_path, monkeypatch):
    address = f"tcp://127.0.0.1:{free_port()}"
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    message = failure(data, tmp_path, "--wait-timeout", "0.3")
    assert f"no Dask scheduler answered at {address}" in message


def test_no_scheduler_file(data, tmp_path):
    path = str(tmp_path / "scheduler.json")
    message = failure(data, tmp_path, "--scheduler-file", path, "--wait-timeout", "0.3")
    assert f"no scheduler wrote its address to {path}" in message


def test_a_scheduler_that_freezes_and_then_dies(start, background, data, tmp_path):
    address = f"tcp://127.0.0.1:{free_port()}"
    scheduler = start(
        *(sys.executable, "-m", "dask", "scheduler", "--host", address, "--no-dashboard"),
        *("--dashboard-address", "127.0.0.1:0"),
        stderr=DEVNULL,
    )
    client = Client(address, set_as_default=False, timeout=60)
    scheduler.send_signal(signal.SIGSTOP)
    with (
        dask.config.set({"dsgp.timeout": 0.5}),
        pytest.raises(ConnectionError, match=r"lost the Dask scheduler \(no answer for 0.5 s"),
    ):
        fit(data, client=client)

    scheduler.send_signal(signal.SIGCONT)
    with dask.config.set({"dsgp.timeout": 600}):
        fitting = background(fit, data, client=client)
        until(lambda: held_keys(client))
        scheduler.kill()
        with pytest.raises(ConnectionError, match=r"lost the Dask scheduler.*connect anew"):
            fitting.result(20)
    client.close()


def test_the_command_says_once_that_it_lost_the_scheduler(start, data, tmp_path):
    with local_cluster(1, processes=False, protocol="tcp") as cluster:
        options = "-o", "model.dsgp", "-m", "8", "--scheduler", cluster.scheduler_address
        command = start(sys.executable, "-m", "dsgp", "fit", data, *options, stderr=PIPE)
        until(lambda: cluster.scheduler.n_tasks)
    lines = command.communicate(timeout=25)[1].splitlines()
    first, last = (line for line in lines if not line.startswith("fit "))
    assert (command.returncode, first) == (1, "1 worker, 1 thread")
    assert last.startswith("Error: lost the Dask scheduler")


def test_a_closed_client(own_cluster, data):
    with Client(own_cluster, set_as_default=False) as client:
        pass
    with pytest.raises(ConnectionError, match="the client is closed"):
        fit(data, client=client)


def test_a_cluster_in_place_of_a_client(own_cluster, data):
    with pytest.raises(TypeError, match=r"not a LocalCluster: pass Client\("):
        fit(data, client=own_cluster)


@pytest.mark.parametrize(
    ("spoil", "mend", "complaint"),
    [
        ("dsgp.__version__ = '0.0.1'", "dsgp.__version__ = {!r}", "has dsgp 0.0.1"),
        (
            "sys.kept, sys.modules['dsgp'] = dsgp, None",
            "sys.modules['dsgp'] = sys.kept",
            "cannot import dsgp",
        ),
    ],
)
def test_a_worker_with_another_dsgp_or_none(client, data, spoil, mend, complaint):
    worker = max(client.nthreads())
    client.run(exec, f"import sys, dsgp; {spoil}", {}, workers=[worker])
    try:
        with pytest.raises(RuntimeError, match=f"worker at {worker} {complaint}.*same version"):
            fit(data, client=client)
    finally:
        mend = f"import sys; dsgp = sys.modules['dsgp']; {mend.format(dsgp.__version__)}"
        client.run(exec, mend, {}, workers=[worker])


def test_a_scheduler_without_dsgp(start, data, tmp_path):
    (tmp_path / "dsgp.py").write_text("raise ModuleNotFoundError('No module named dsgp')")
    address = f"tcp://127.0.0.1:{free_port()}"
    start(
        *(sys.executable, "-m", "dask", "scheduler", "--host", address, "--no-dashboard"),
        *("--dashboard-address", "127.0.0.1:0"),
        stderr=DEVNULL,
    )
    message = failure(data, tmp_path, "--scheduler", address)
    assert f"scheduler at {address} cannot import dsgp" in message


def test_a_kernel_that_workers_cannot_import(client, data, tmp_path, monkeypatch):
    code = "from dsgp.kernels import Matern32\nclass Mine(Matern32): pass\n"
    (tmp_path / "my_kernel.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    from my_kernel import Mine

    workers = client.run(os.getpid)
    with pytest.raises(ImportError, match=r"my_kernel.*client.upload_file"):
        dsgp.SparseGP(8, kernel=Mine(), max_iter=0).fit(data, client=client)
    assert client.run(os.getpid) == workers


def test_workers_without_the_data(client, reference, tmp_path):
    path = tmp_path / "local.zarr"
    source = as_source(write(path, *rows(1000)), target=True)
    path.rename(tmp_path / "elsewhere.zarr")
    with pytest.raises(FileNotFoundError, match=r"local.zarr.*use a shared disk or a URL"):
        reference.objective(source, client=client)


def test_an_allocation_that_fails(client, data):
    passes = Passes(as_source(data, target=True), 8, client=client)
    with pytest.raises(MemoryError, match=r"a worker ran out of memory.*--memory-limit"):
        passes.reduce(lambda blocks: np.empty(2**60, np.uint8), cost=2)


def test_a_worker_killed_for_its_memory(data):
    def hoard(blocks):
        held = np.ones(2**26)
        until(lambda: not held[0])

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        local_cluster(1, memory_limit="400MiB") as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(RuntimeError, match=r"2 workers died.*out of memory.*--memory-limit"),
    ):
        Passes(as_source(data, target=True), 8, client=client).reduce(hoard, cost=2)


def test_workers_paused_for_their_memory(client, gate, background, data, reference, impatient):
    def limit(n_bytes, dask_worker):
        manager = dask_worker.memory_manager
        manager.memory_spill_fraction, manager.memory_limit = False, n_bytes

    def statuses():
        return set(client.run(lambda dask_worker: dask_worker.status).values())

    gate.shut()
    scoring = background(reference.objective, data, client=client)
    until(lambda: len(set(gate.readers)) == 2)
    try:
        client.run(limit, 2**20, workers=[max(client.nthreads())])
        with pytest.raises(RuntimeError, match=r"is out of memory.*paused.*--memory-limit"):
            scoring.result(60)
        client.run(limit, 2**20)
        until(lambda: statuses() == {Status.paused})
        with pytest.raises(RuntimeError, match="is out of memory"):
            reference.objective(data, client=client)
    finally:
        client.run(limit, 2**34)
        until(lambda: statuses() == {Status.running})


def test_an_interrupt_cancels_the_tasks(client, gate, background, data, reference):
    def interrupt():
        until(lambda: len(set(gate.readers)) == 2)
        os.kill(os.getpid(), signal.SIGINT)

    gate.shut()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    background(interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:  # kept, as Jupyter keeps the last traceback
        reference.objective(data, client=client)
    signal.signal(signal.SIGINT, before)
    until(lambda: not held_keys(client), 10)
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.ready)).values()))
    gate.open()
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    assert len(gate.readers) == 2 and caught.traceback
    assert reference.objective(data, client=client) == reference.objective_
