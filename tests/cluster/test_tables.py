"""Encoded columns and the warning of far rows, on worker processes."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dsgp import SparseGP


def test_text_and_blanks_give_the_same_model_and_far_rows_are_warned_of(client, tmp_path):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(900, size=20_000), rng.uniform(0, 5, 20_000)
    table = pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": x, "y": np.sin(shop) + np.sin(x)})
    table.loc[::50, "x"] = np.nan
    table.to_parquet(tmp_path / "train.parquet")
    table.assign(x=x + 100).to_parquet(tmp_path / "far.parquet")
    here, there = (
        SparseGP(8, missing="impute", max_iter=2).fit(tmp_path / "train.parquet", "y", client=c)
        for c in (None, client)
    )
    assert_array_equal(here.predict(table), there.predict(table))

    with pytest.warns(UserWarning, match="'x' far outside"):
        there.predict_to(tmp_path / "far.parquet", tmp_path / "out.zarr", client=client)
    with warnings.catch_warnings(record=True, action="default") as said:
        client.compute(there.predict(tmp_path / "far.parquet")).result()
    assert sum("far outside" in str(each.message) for each in said) == 1
