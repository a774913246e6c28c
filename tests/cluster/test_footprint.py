"""What dsgp uses, and leaves behind, on the driver and on a cluster."""

import gc
import os
import platform
import resource
import shutil
import sys
import time
from subprocess import PIPE
from unittest import mock

import dask
import numpy as np
import psutil
import pytest
from distributed import Client
from threadpoolctl import threadpool_info, threadpool_limits

import dsgp
from dsgp import archive
from dsgp.cli.cluster import connect
from dsgp.data import as_source
from dsgp.passes import Passes, graph, layout
from tests.cluster.helpers import family, fit, held_keys, listening, rows, until, write


def test_workers_share_a_pass_evenly(client, data):
    def count(blocks):
        return {os.getpid(): sum(len(block.x) for block in blocks)}

    for _ in range(5):
        shares = Passes(as_source(data, target=True), 512, client=client).reduce(count, cost=5)
        assert len(shares) == 2 and min(shares.values()) > 0.3 * sum(shares.values())


def test_partial_sums_do_not_pile_up(client, monkeypatch, tmp_path):
    def held(blocks):
        from distributed import get_worker

        time.sleep(0.004)  # or the workers would outrun the scheduler
        return [len(get_worker().data)]

    monkeypatch.setattr(layout, "leaves", lambda n, width: layout.even_cuts(n, 512))
    monkeypatch.setattr(layout, "task_count", lambda *_, **__: 512)
    source = as_source(write(tmp_path / "small.zarr", *rows(1024)), target=True)
    found = Passes(source, 8, client=client).reduce(held, cost=2)
    assert len(found) == 512 and np.median(found) < 64


def new_pages(client, data):
    """The most pages that a worker maps for fifty temporary arrays of 256 pages each."""

    def count(blocks):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(50):
            np.ones(2**17)
        return [resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before]

    return max(Passes(as_source(data, target=True), 8, client=client).reduce(count, cost=2))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a setting of glibc's allocator")
def test_only_workers_that_dsgp_starts_are_tuned(client, data):
    def release_large_arrays():
        """Whether freed arrays go back to the system at once, as under Dask's own setting."""
        before = psutil.Process().memory_info().rss
        arrays = [np.ones(2**17) for _ in range(40)]
        del arrays
        return psutil.Process().memory_info().rss - before < 2**23

    client.scheduler_comm.recent_message_log.append("the user's own")
    new_pages(client, data)
    assert all(client.run(release_large_arrays).values())
    assert "the user's own" in client.scheduler_comm.recent_message_log

    with mock.patch.dict(os.environ):  # in which a local cluster leaves its workers' settings
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        with connect(1) as started:
            assert new_pages(started, data) < 5 * 256


def test_workers_import_no_upper_layer(client, many_tasks, data, tmp_path):
    gp = fit(data, client=client)
    gp.evaluate(data, client=client)
    gp.predict_to(data, tmp_path / "out.zarr", client=client)
    client.compute(gp.predict(data, client=client), sync=True)
    for modules in client.run(lambda: list(sys.modules)).values():
        assert "dsgp.approximations.collapsed.two_pass" in modules
        upper = "sklearn", "dsgp.estimators", "dsgp.cli"
        assert not [name for name in modules if name.startswith(upper)]


def test_a_hundred_fits_leave_nothing(client, monkeypatch):
    def usage():
        gc.collect()
        return psutil.Process().memory_info().rss, len(gc.get_objects())

    monkeypatch.setattr(graph, "_WORTH_SENDING", 0)
    x, y = rows(2000)
    for i in range(100):
        dsgp.SparseGP(inducing=x[:8], max_iter=0).fit(x, y, client=client)
        if i == 9:
            before = client.run(usage)
    until(lambda: not held_keys(client), 10)
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))
    for worker, (memory, objects) in client.run(usage).items():
        assert memory < before[worker][0] + 2**24 and objects < 1.1 * before[worker][1]


def test_single_rows_need_neither_the_store_nor_the_scheduler(own_cluster, reference, tmp_path):
    path = write(tmp_path / "train.zarr", *rows())
    x = rows(1000, seed=3)[0]
    with Client(own_cluster) as client:
        gp = fit(path)
        shutil.rmtree(path)
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        means = [gp.predict(row[None])[0] for row in x]
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == before
    np.testing.assert_allclose(means, reference.predict(x), rtol=0, atol=1e-10)


def test_what_cannot_fit_in_memory_is_refused_at_once(reference):
    x, y = rows(1_000_000)
    with pytest.raises(ValueError, match=r"150,000 inducing points needs.*TiB.*at most \d"):
        dsgp.SparseGP(150_000).fit(x, y)
    with pytest.raises(ValueError, match=r"1,000,000 rows needs.*TiB.*at most \d"):
        reference.predict(x, return_cov=True)


def test_a_saved_model_in_a_fresh_process(start, reference, tmp_path):
    path, x = tmp_path / "model.dsgp", rows(20)[0]
    reference.save(path)
    code = f"import dsgp; print(dsgp.load('model.dsgp').predict({x.tolist()}).tolist())"
    output, _ = start(sys.executable, "-c", code, stdout=PIPE).communicate(timeout=60)
    assert output.strip() == str(reference.predict(x).tolist())

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut short"):
        dsgp.load(path)
    archive.write(path, "dsgp model", 99, {})
    with pytest.raises(ValueError, match=r"newer format.*upgrade dsgp"):
        dsgp.load(path)


def test_blas_is_limited_in_every_pass_and_restored_after_it(data, many_tasks):
    def limits(blocks=None):
        return [lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"]

    passes = Passes(as_source(data, target=True), 8)
    with threadpool_limits(3, "blas"):
        before = limits()
        for scheduler in ["threads", "sync", "threads"]:
            with dask.config.set(scheduler=scheduler):
                assert set(passes.reduce(limits, cost=2)) == {1}
            assert limits() == before


def test_a_local_cluster_listens_on_loopback_only():
    before = listening(family(os.getpid()))
    with connect(1):
        ports = listening(family(os.getpid()))
    opened = {port: local for port, local in ports.items() if port not in before}
    assert len(opened) >= 3 and all(opened.values()), opened
