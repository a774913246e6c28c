"""The shuffle gives each bucket's rows in the source's order, in one round or in two."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dsgp import disk
from dsgp.data import as_source
from dsgp.passes import Passes, shuffle

N_BUCKETS = 23


def route(rows):
    return (rows.x[:, 0] * N_BUCKETS).astype(np.int32)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("rounds", [1, 2])
def test_buckets_hold_their_rows_in_order(rounds, ordered, tmp_path, monkeypatch, many_tasks):
    monkeypatch.setattr(shuffle, "_MOST_SLICES", 10**6 if rounds == 1 else 100)
    x = np.random.default_rng(0).random((4000, 2))
    x = x[(x[:, 0] < 0.3) | (x[:, 0] > 0.6)]  # which leaves a whole group of buckets empty
    x = np.sort(x, axis=0) if ordered else x
    passes = Passes(as_source(x, x[:, 1], target=True), 8)
    with disk.TemporaryFolder(tmp_path) as folder:
        buckets = shuffle.shuffle(passes, route, N_BUCKETS, 100, folder)
        found = [bucket.read() for bucket in buckets]
        on_disk = sum(len(np.load(path)) for path in folder.path.iterdir())
    homes = (x[:, 0] * N_BUCKETS).astype(int)
    for rows, home in zip(found, np.unique(homes), strict=True):
        assert_array_equal(rows.number, np.flatnonzero(homes == home))
        assert_array_equal(rows.x, x[homes == home])
        assert_array_equal(rows.y, x[homes == home, 1])
    assert on_disk == len(x)
    if not ordered:  # a bucket is spread over every file of its round
        assert (max(len(bucket.slices) for bucket in buckets) < 12) == (rounds == 2)
