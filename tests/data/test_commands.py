import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import dsgp
from dsgp.cli import main
from tests.data.helpers import assert_rows, problem, read, write_group

X, Y = problem(600, 2)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": ["u", "v", "w"] * 200, "t": Y})
TABLE.loc[5, "b"] = np.nan
QUICK = "-m 8 --max-iter 2"


def run(line, status=0):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == status, result.output
    return result


def test_a_table_with_blanks_and_text_from_file_to_predictions():
    TABLE.to_csv("data.csv", index=False)
    assert "row 5 (line 7), column 'b'" in run("fit data.csv --y t -o model.dsgp", 1).stderr
    run(f"fit data.csv --y t -o model.dsgp --missing drop {QUICK}")
    expected = np.transpose(dsgp.load("model.dsgp").predict(TABLE, return_std=True))
    assert np.flatnonzero(np.isnan(expected[:, 0])).tolist() == [5]

    TABLE[["site", "b", "a"]].to_parquet("new.parquet")
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet}
    readers["zarr"] = lambda name: xr.open_zarr(name).to_dataframe()
    for ending, reader in readers.items():
        run(f"predict model.dsgp new.parquet -o out.{ending}")
        assert_allclose(reader(f"out.{ending}")[["mean", "std"]], expected, rtol=1e-9)
        assert "overwrite" in run(f"predict model.dsgp new.parquet -o out.{ending}", 1).stderr
    TABLE[["site", "a"]].to_csv("short.csv")
    assert "no column 'b'" in run("predict model.dsgp short.csv -o other.csv", 1).stderr
    assert "holds the input" in run("predict model.dsgp data.csv -o data.csv --overwrite", 1).stderr


@pytest.mark.filterwarnings("ignore:left out")
def test_a_converted_table_gives_the_same_model():
    TABLE.to_csv("data.csv", index=False)
    assert "Inputs: a, b, site" in run("convert data.csv data.zarr --y t").stderr
    assert "overwrite" in run("convert data.csv data.zarr --y t", 1).stderr
    run(f"fit data.csv --y t -o first.dsgp --missing drop {QUICK}")
    run(f"fit data.zarr -o second.dsgp --missing drop {QUICK}")
    assert dsgp.load("first.dsgp").objective_ == dsgp.load("second.dsgp").objective_


def test_convert_takes_the_options_that_its_messages_name():
    Path("data.csv").write_text("day;a\n01/02/1970;1.500\n")
    assert "--date-format" in run("convert data.csv out.zarr", 1).stderr
    assert "--decimal" in run("convert data.csv out.zarr --date-format %d/%m/%Y", 1).stderr
    run("convert data.csv out.zarr --date-format %d/%m/%Y --decimal ,")
    assert_rows(read("out.zarr", target=False), [[31 * 86400, 1500]])

    write_group("data.zarr", 300, X=X, y=np.append(Y[:300], np.zeros(300)))
    assert "--absent-chunks fill" in run("convert data.zarr copy.zarr", 1).stderr
    run("convert data.zarr copy.zarr --absent-chunks fill")
    assert zarr.open_array("copy.zarr/y", mode="r")[299:301].tolist() == [Y[299], 0]


def test_info_shows_rows_kinds_missing_counts_and_chunks():
    write_group("data.zarr", 250, b=TABLE.b.to_numpy(), t=Y)
    header, _, first, _ = run("info data.zarr").stdout.splitlines()
    assert "600 rows, 2 columns" in header
    assert first.split()[:4] == ["b", "number", "600", "1"]
    assert "chunks of (250,)" in first
    TABLE.to_csv("data.csv", index=False)
    found = json.loads(run("info data.csv --json").stdout)
    assert [c["missing"] for c in found["columns"]] == TABLE.isna().sum().tolist()
    assert found["columns"][2]["levels"] == ["u", "v", "w"]
