"""Weights, exposures and several targets, from every kind of source to `Rows`."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from dsgp.cli import main
from dsgp.data import Data, Schema, as_source, convert, open_data
from dsgp.data.select.roles import choose_roles
from tests.data.helpers import assert_rows, read, rows_of

FRAME = pd.DataFrame(np.arange(60.0).reshape(10, 6), columns=["u", "a", "w", "b", "e", "v"])
X, Y = FRAME[["u", "v"]].to_numpy(), FRAME[["a", "b"]].to_numpy()
ROLES = {"y": ["a", "b"], "sample_weight": "w", "exposure": "e"}


def assert_filled(source):
    rows = rows_of(source)
    assert (source.has_weight, source.has_exposure, source.has_variance) == (True, True, False)
    assert_rows(rows, X, Y)
    assert_array_equal(np.c_[rows.weight, rows.exposure], FRAME[["w", "e"]])


def test_roles_by_name_are_remembered_and_are_never_inputs():
    FRAME.to_csv("a.csv", index=False)
    line = "convert a.csv a.zarr --y a,b --sample-weight w --exposure e"
    assert "with the targets a, b" in CliRunner().invoke(main, line.split()).stderr
    sources = [
        open_data(data, **ROLES) for data in (FRAME, "a.csv", xr.Dataset.from_dataframe(FRAME))
    ]
    for data in (*sources, "a.zarr"):
        assert_filled(source := as_source(data, target=True))
        schema = Schema.from_json(json.loads(json.dumps(source.schema.to_json())))
        assert schema.names == ["u", "v", "a", "b", "w", "e"]
        assert_filled(as_source(FRAME[FRAME.columns[::-1]], target=True, schema=schema))
    assert "column 'b', row 3" in source.locate("y", 3, 1)

    rows = read(FRAME, target=False, schema=schema)
    assert (rows.y, rows.weight, rows.exposure.tolist()) == (None, None, FRAME.e.tolist())
    assert_rows(read(X, FRAME[["b", "a"]], schema=schema), X, Y)
    with pytest.raises(ValueError, match="y has 1 columns, but had 2"):
        read(FRAME, "a", schema=schema)


@pytest.mark.parametrize("kind", [np.asarray, da.from_array])
def test_roles_as_arrays(kind):
    given = {"sample_weight": kind(FRAME.w.to_numpy()), "exposure": FRAME.e}
    assert_filled(as_source(X, kind(Y), target=True, **given))
    convert(open_data(X, y=kind(Y), **given), "a.zarr")
    assert_filled(as_source("a.zarr", target=True))
    assert read(X, kind(Y[:, :1])).y.shape == (10,)
    assert rows_of(as_source(X, target=False, exposure=2)).exposure.tolist() == [2] * 10


def test_several_targets_on_a_grid():
    grid = xr.Dataset({name: (("i", "j"), FRAME[name].to_numpy().reshape(2, 5)) for name in "abw"})
    rows = rows_of(as_source(grid, ["a", "b"], target=True, sample_weight=2 * grid.w))
    assert_rows(rows, np.indices((2, 5)).reshape(2, -1).T, Y)
    assert_array_equal(rows.weight, 2 * FRAME.w)


def test_the_callers_roles_come_before_the_models_and_the_formats():
    schema = as_source(FRAME, "a", "w", target=True).schema
    usual = {"y": ["y"], "y_variance": ["y_variance"]}

    def chosen(names, **given):
        roles = choose_roles(Data(None, **given), names, usual, schema)
        return roles["y"] + roles["y_variance"]

    assert chosen(["a", "w", "y", "y_variance"]) == ["a", "w"]
    assert chosen(["a", "y", "y_variance"]) == ["a", "y_variance"]
    assert chosen(["a", "w"], y="w") == ["w"]
    with pytest.raises(ValueError, match="'w' is an input, so it cannot also be exposure"):
        chosen(["w"], x=["w"], exposure="w")
