"""Forked processes and threads get the serial results, and leave no trace in their process."""

import multiprocessing
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dsgp
from dsgp import forking
from dsgp.data import Rows, as_source
from dsgp.data.storage import spill
from tests.data.helpers import assert_rows, problem, write_group

X, Y = problem(50_000, 2)
GP = dsgp.SparseGP(32, max_iter=0)
LOCK = forking.Lock()
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def forked(function, items):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.map_async(function, items, chunksize=1).get(timeout=30)


def predict(data):
    return np.asarray(GP.predict(data))


def test_a_forked_pool_predicts_what_its_parent_does():
    GP.fit(X[:500], Y[:500])
    write_group("x.zarr", X=X[:2000])
    files = [f"{i}.parquet" for i in range(24)]
    for i, name in enumerate(files):  # the parent's spill is on disk after these 9 MB
        pd.DataFrame(X + i, columns=["a", "b"])[: 50_000 if i < 12 else 99].to_parquet(name)
    cases = [X, "x.zarr", *files]
    serial = list(map(predict, cases))
    for found, expected in zip(forked(predict, cases), serial, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_forked_pool_does_not_wait_on_its_parents_client(workers):
    GP.fit(X[:500], Y[:500])
    write_group("x.zarr", X=X[:2000])
    with workers.as_current():
        assert forked(score, ["x.zarr"]) == [2000]


def score(path):
    return GP.evaluate(path, Y[:2000])["n"]


def take_lock(_):
    with LOCK:
        return True


def test_a_lock_that_another_thread_holds_is_free_after_a_fork():
    held, done = threading.Event(), threading.Event()

    def hold():
        with LOCK:
            held.set()
            done.wait()

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    try:
        assert forked(take_lock, [0]) == [True]
    finally:
        done.set()


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_a_local_worker_reads_the_rows_that_the_driver_parsed(workers):
    pd.DataFrame(X[:99], columns=["a", "b"]).to_csv("a.csv", index=False)
    source = as_source("a.csv", target=False)
    Path("a.csv").unlink()
    assert_rows(Rows.join(workers.submit(list, source.parts([(9, 99)])[1][0]).result()), X[9:99])


def test_blocks_that_are_written_in_turn_and_outgrow_their_files(monkeypatch):
    monkeypatch.setattr(spill, "_FILE_BYTES", 2**16)
    monkeypatch.setattr(spill, "_FILE_SHARE", 0)
    monkeypatch.setattr(spill, "_MEMORY_BYTES", 2**14)
    others = []

    def pieces():
        for i, piece in enumerate(np.array_split(X, 100)):
            others.extend([(spill.Block([-piece]), -piece)] if i % 3 else [])
            yield piece

    whole = spill.Block(pieces())
    for start, stop in np.sort(np.random.default_rng(0).integers(0, len(X), (20, 2))):
        np.testing.assert_array_equal(whole[start:stop], X[start:stop])
    assert all(np.array_equal(block[:], values) for block, values in others)


def test_writing_from_threads_leaves_the_warning_filters_alone():
    gp = dsgp.SparseGP(4, max_iter=0).fit(X[:99], Y[:99])
    gp.predict_to(X[:99], "first.zarr")  # an import may add a filter
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: gp.predict_to(X[:99], f"{i}.zarr"), range(8)))
    assert warnings.filters == before


def test_no_module_swaps_the_warning_filters():
    modules = Path(dsgp.__file__).parent.rglob("*.py")
    assert not [path.name for path in modules if "catch_warnings" in path.read_text()]
