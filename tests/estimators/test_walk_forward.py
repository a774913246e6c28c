import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dsgp

GP = dsgp.SparseGP(8, max_iter=3)
START, DAY = np.datetime64("2024-01-01"), np.timedelta64(1, "D")


@pytest.fixture
def frame():
    """300 rows on each of 30 days, in no order."""
    rng = np.random.default_rng(0)
    day, a = rng.permutation(np.repeat(np.arange(30), 300)), rng.uniform(-2, 2, 9000)
    y = np.sin(2 * a) + day / 30 + 0.1 * rng.normal(size=9000)
    return pd.DataFrame(
        {"day": START + day * DAY, "a": a, "kind": rng.choice(["p", "q"], 9000), "y": y}
    )


def walk(data, estimator=GP, **options):
    data = dsgp.open_data(data, x=["a", "kind"], y="y")
    return dsgp.walk_forward(estimator, data, time="day", **{"n_splits": 2} | options)


def days(record):
    names = ("train_start", "train_end", "test_start", "test_end")
    return [int((record[name] - START) / DAY) for name in names]


def test_each_window_equals_a_fit_by_hand(frame):
    for record in walk(frame):
        train = frame[frame.day.between(record["train_start"], record["train_end"])]
        test = frame[frame.day.between(record["test_start"], record["test_end"])]
        gp = dsgp.SparseGP(8, max_iter=3).fit(train[["a", "kind"]], train.y)
        assert record.items() >= gp.evaluate(test[["a", "kind"]], test.y).items()
        assert record["n_train"] == len(train)
    assert not hasattr(GP, "kernel_")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (
            {"test_size": np.timedelta64(10 * 86400 * 10**9, "ns")},
            [[0, 9, 10, 19], [0, 19, 20, 29]],
        ),
        ({}, [[0, 9, 10, 19], [0, 19, 20, 29]]),
        ({"train_size": 5, "test_size": 3, "gap": 2}, [[17, 21, 24, 26], [20, 24, 27, 29]]),
        (
            {"train_size": "5d", "test_size": "72h", "gap": "2d"},
            [[17, 21, 24, 26], [20, 24, 27, 29]],
        ),
    ],
)
def test_the_bounds(frame, sizes, expected):
    assert [days(record) for record in walk(frame, **sizes)] == expected


def test_later_rows_change_nothing_earlier(frame):
    gp = dsgp.SparseGP(8, max_iter=3, missing="drop")
    before, late = walk(frame, gp), frame.day >= START + 20 * DAY
    frame.loc[late, ["a", "y"]] *= 100
    frame.loc[late & (frame.a > 0), "kind"] = "new"
    after = walk(frame, gp)
    assert after[0] == before[0]
    assert after[1]["n_dropped"] == (frame.kind == "new").sum()


def test_files_and_dask_frames_on_workers(frame, client, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    expected = walk(frame)
    assert walk(tmp_path / "rows.parquet", client=client) == expected
    assert walk(dask.dataframe.from_pandas(frame, npartitions=3)) == expected


@pytest.mark.filterwarnings("ignore:left out")
def test_a_grid_with_gaps():
    values = np.random.default_rng(0).normal(size=(12, 5))
    values[7, 2] = np.nan
    grid = xr.DataArray(values, {"day": START + np.arange(12) * DAY, "a": np.arange(5.0)}, name="y")
    gp = dsgp.SparseGP(4, max_iter=1, missing="drop")
    first = dsgp.walk_forward(gp, dsgp.open_data(grid, x="a"), time="day", n_splits=2)[0]
    assert (days(first), first["n_train"], first["n"], first["n_dropped"]) == (
        [0, 3, 4, 7],
        20,
        19,
        1,
    )


def test_a_bad_row_is_named_by_its_place_in_the_whole(frame):
    frame.loc[8765, "y"] = np.nan
    with pytest.raises(ValueError, match=r"row 8,?765"):
        walk(frame)


@pytest.mark.parametrize(
    "sizes", [{"n_splits": 40}, {"test_size": "20d"}, {"gap": 25}, {"gap": 0.5}]
)
def test_sizes_that_cannot_be_met(frame, sizes):
    with pytest.raises(ValueError, match="distinct times"):
        walk(frame, **sizes)
