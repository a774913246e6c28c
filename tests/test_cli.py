import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose

import dsgp
from dsgp.cli import main
from tests import dense

X, Y = dense.wavy(500)
QUICK = "-m 8 --max-iter 5"


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, store):
    monkeypatch.chdir(tmp_path)
    store(X, Y, name="rows.zarr")
    columns = {
        "a": X[:, 0],
        "b": X[:, 1],
        "t": Y,
        "up": np.where(Y > 0, "yes", "no"),
        "n": np.round(np.exp(Y)),
    }
    pd.DataFrame(columns).to_csv("rows.csv", index=False)


@pytest.mark.filterwarnings("ignore:The noise has collapsed")
def test_fit_predict_evaluate_and_info_equal_the_library():
    options = "--method fitc --kernel matern32 --trend linear --seed 3"
    assert "fitc, 8 inducing points" in run(f"fit rows.zarr -o m.dsgp {QUICK} {options}").stdout
    kernel = dsgp.kernels.Matern32()
    gp = dsgp.SparseGP(8, max_iter=5, method="fitc", kernel=kernel, trend="linear", random_state=3)
    gp.fit(X, Y)
    assert json.loads(run("info m.dsgp --json").stdout)["objective"] == gp.objective_
    assert json.loads(run("evaluate m.dsgp rows.zarr --json").stdout) == gp.evaluate(X, Y)
    assert "coverage95" in run("evaluate m.dsgp rows.zarr").stdout

    assert not run("predict m.dsgp rows.zarr -o out.zarr").stdout
    out = zarr.open_group("out.zarr", mode="r")
    assert_allclose([out["mean"][:], out["std"][:]], gp.predict(X, return_std=True))
    run("predict m.dsgp rows.zarr -o out.csv --latent")
    assert_allclose(pd.read_csv("out.csv").T, gp.predict(X, return_std=True, include_noise=False))


def test_text_labels_survive_convert():
    run("convert rows.csv labels.zarr --x a,b --y up")
    run(f"fit labels.zarr --likelihood bernoulli -o m.dsgp {QUICK}")
    assert np.mean(dsgp.load("m.dsgp").predict(X) == np.where(Y > 0, "yes", "no")) > 0.9
    assert "text" in run("fit labels.zarr -o number.dsgp", 1).stderr


def test_info_takes_the_options_that_its_messages_name(tmp_path):
    (tmp_path / "days.csv").write_text("day,t\n01/02/2024,1\n01/03/2024,2\n")
    assert "--date-format" in run("info days.csv").stdout
    assert "2024-03-01" in run("info days.csv --date-format %d/%m/%Y").stdout


def test_update():
    run(f"fit rows.zarr -o m.dsgp {QUICK}")
    assert "--overwrite" in run("update m.dsgp rows.zarr", 1).stderr
    run("update m.dsgp rows.zarr -o more.dsgp")
    assert dsgp.load("more.dsgp").objective_ == dsgp.load("m.dsgp").update(X, Y).objective_


@pytest.mark.parametrize(
    ("likelihood", "y", "metric"), [("bernoulli", "up", "accuracy"), ("poisson", "n", "d2")]
)
def test_other_likelihoods(likelihood, y, metric):
    fitted = run(f"fit rows.csv --x a,b --y {y} --likelihood {likelihood} -o m.dsgp {QUICK}")
    assert "Inputs: a, b" in fitted.stderr
    assert json.loads(run("evaluate m.dsgp rows.csv --json").stdout)[metric] > 0.7
    run("predict m.dsgp rows.csv -o out.parquet")
    gp = dsgp.load("m.dsgp")
    expected = gp.predict_proba(X)[:, 1] if likelihood == "bernoulli" else gp.predict(X)
    assert_allclose(pd.read_parquet("out.parquet")["mean"], expected)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("fit rows.csv -o m.dsgp", 2, "--y is needed"),
        ("fit rows.zarr -o same --checkpoint same", 2, "different names"),
        ("fit rows.zarr -o m.dsgp --likelihood poisson --trend linear", 2, "trend must be"),
        ("fit rows.zarr", 2, "--output"),
        ("fit rows.zarr -o m.dsgp --method best", 2, "--method"),
        ("fit rows.zarr -o m.dsgp --method vfe --likelihood poisson", 2, "only one method"),
        ("fit rows.csv --y t -o rows.csv --overwrite", 2, "is the data"),
        ("fit typo.zarr -o m.dsgp", 1, "typo.zarr"),
        ("fit rows.zarr -o rows.csv", 1, "--overwrite"),
        ("fit rows.zarr -o nowhere/m.dsgp", 1, "no folder nowhere"),
        ("predict rows.csv rows.zarr -o out.csv", 1, "not a dsgp model"),
        ("predict m.dsgp rows.zarr -o out.txt", 2, ".zarr, .parquet or .csv"),
        ("info typo.dsgp", 1, "no dsgp model at typo.dsgp"),
    ],
)
def test_mistakes_get_one_message_and_change_nothing(line, code, message, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    result = run(line, code)
    assert message in result.stderr
    assert result.stderr.count("Error") == 1
    assert not result.stdout
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("--help", "numpy"), ("predict m.dsgp rows.zarr -o out.zarr", "sklearn scipy.optimize")],
)
def test_commands_import_only_what_they_need(line, unwanted):
    run(f"fit rows.zarr -o m.dsgp {QUICK}")
    command = [sys.executable, "-X", "importtime", "-m", "dsgp", *line.split()]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imported
    assert not [name for name in unwanted.split() if name in imported]
