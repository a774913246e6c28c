"""Where and how a fit runs, and what befalls its workers, changes no bit of the model."""

import errno
import os
import signal

import dask
import dask.array as da
import pytest
import zarr
from distributed import Client

from dsgp.passes import graph
from tests.cluster.helpers import N_ROWS, bits, fit, rows, until, write


@pytest.mark.parametrize("config", [{"scheduler": "sync"}, {"num_workers": 5}])
def test_any_local_scheduler(data, reference, config):
    with dask.config.set(config):
        assert bits(fit(data)) == bits(reference)


def test_another_chunking_on_a_cluster(client, many_tasks, reference, tmp_path):
    path = write(tmp_path / "other.zarr", *rows(), chunk=777)
    assert bits(fit(path, client=client)) == bits(reference)


def test_a_dask_array_on_a_cluster(client, many_tasks, reference):
    x, y = rows()
    found = fit(da.from_array(x, (9000, 1)), da.from_array(y, 25_000), client=client)
    assert bits(found) == bits(reference)


def test_rows_in_memory_sent_to_a_cluster(client, gate, reference, monkeypatch):
    monkeypatch.setattr(graph, "_WORTH_SENDING", 0)
    x, y = rows()
    assert reference.objective(x, y, client=client) == reference.objective_
    assert len(set(gate.readers)) == 2


def test_the_current_client_is_used(own_cluster, gate, data, reference):
    with Client(own_cluster):
        assert reference.objective(data) == reference.objective_
    assert gate.readers


@pytest.fixture
def held_fit(client, gate, data, background):
    """A fit in its last stage, with each worker held in one task and more tasks to come."""
    records = []

    def shut_once(record):
        if record["rows"] == N_ROWS:
            records.append(record)
            if len(records) == 1:
                gate.shut()

    fitting = background(fit, data, client=client, callback=shut_once)
    until(lambda: fitting.done() or (records and len(set(gate.readers)) == 2))
    assert not fitting.done(), fitting.result()
    return fitting


def test_a_worker_killed_in_a_pass(held_fit, client, gate, reference):
    def holders(dask_scheduler):
        tasks = [t for t in dask_scheduler.tasks.values() if t.who_has]  # None, if no one holds it
        return [w.address for t in tasks if "parameters" in t.prefix.name for w in t.who_has]

    until(lambda: len(client.run_on_scheduler(holders)) == 2)
    for pid in client.run(os.getpid).values():  # both, so that the parameters are lost too
        os.kill(pid, signal.SIGKILL)
    gate.open()
    assert bits(held_fit.result(60)) == bits(reference)


def test_a_worker_added_and_another_retired_in_a_pass(
    held_fit, own_cluster, client, gate, reference
):
    before = set(client.nthreads())
    own_cluster.scale(3)
    client.wait_for_workers(3, timeout=60)
    (added,) = set(client.nthreads()) - before

    def finished(dask_worker):
        return dask_worker.state.executed_count

    # The first two are still held, so the newcomer can only have taken tasks that were theirs.
    until(lambda: client.run(finished, workers=[added])[added])
    leaving = min(before)
    name = client.scheduler_info()["workers"][leaving]["name"]
    client.retire_workers([leaving], close_workers=False)
    gate.open()
    assert bits(held_fit.result(60)) == bits(reference)
    own_cluster.sync(own_cluster.scale_down, [name])
    assert leaving not in client.nthreads()


def test_a_store_appended_to_during_the_fit(client, reference, tmp_path):
    path = write(tmp_path / "growing.zarr", *rows())
    group, (x, y) = zarr.open_group(path), rows(100, seed=2)

    def append(record):
        group["X"].append(x)
        group["y"].append(y + 50)

    found = fit(path, client=client, callback=append)
    assert group["y"].shape[0] > found.n_rows_ == N_ROWS
    assert bits(found) == bits(reference)


def test_a_passing_read_error_in_a_store(client, data, reference, tmp_path):
    def fail_twice():
        import io  # zarr reads a chunk through pathlib, which calls io.open

        real, failures = io.open, []

        def flaky(path, *args, **options):
            if str(path).startswith(f"{data}/X/c"):
                failures.append(path)
                (tmp_path / f"failure-{len(failures)}").touch()
                if len(failures) == 2:
                    io.open = real
                raise OSError(errno.EIO, "Input/output error")
            return real(path, *args, **options)

        io.open = flaky

    client.run(fail_twice)
    assert reference.objective(data, client=client) == reference.objective_
    assert (tmp_path / "failure-2").exists()


def test_a_passing_error_in_a_dask_array(client, reference, tmp_path):
    def fail_once(block):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise OSError(errno.EIO, "Input/output error")
        return block

    x, y = rows()
    flaky = da.from_array(x, (20_000, 2)).map_blocks(fail_once, meta=x[:0])
    assert reference.objective(flaky, da.from_array(y), client=client) == reference.objective_
    assert (tmp_path / "failed").exists()
