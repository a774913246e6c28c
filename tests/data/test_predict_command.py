"""`predict_to`, `dsgp predict` and `dsgp update`, from file to file."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import dsgp
from dsgp.cli import main
from tests.cluster.helpers import until

X = np.linspace(0, 6, 100)
FRAME = pd.DataFrame({"x": X, "site": ["a", "b"] * 50, "t": np.sin(X)})


def run(command):
    return CliRunner().invoke(main, command.split(), color=True)


@pytest.fixture
def gp():
    gp = dsgp.SparseGP(8, max_iter=0, missing="drop").fit(FRAME, "t")
    gp.save("m.dsgp")
    FRAME.to_csv("new.csv", index=False)
    return gp


def test_results_can_be_joined_to_partitioned_data(gp):
    frame = FRAME.assign(month=np.arange(100) % 12 + 1, id=2**60 + np.arange(100))
    frame.to_parquet("data", partition_cols=["month"], index=False)
    assert run("predict m.dsgp data -o out.csv --keep id,month").exit_code == 0
    joined = pd.read_parquet("data").merge(pd.read_csv("out.csv"), on="id", validate="1:1")
    assert len(joined) == 100 and joined.month_x.tolist() == joined.month_y.tolist()
    np.testing.assert_allclose(joined["mean"], gp.predict(joined), atol=1e-9)


@pytest.mark.parametrize("name", ["out.zarr", "out.nc", "out.csv"])
def test_rows_with_no_result_are_counted_and_explained(gp, name):
    FRAME.assign(site="new").to_csv("unseen.csv", index=False)
    result = run(f"predict m.dsgp unseen.csv -o {name}")
    assert result.exit_code == 1 and "no usable row, of 100: 'site' is" in result.output
    assert not list(Path().glob("*out*"))
    some = FRAME.assign(site=["new"] * 7 + ["a"] * 93, x=np.where(X < 0.1, np.nan, X))
    with pytest.warns(UserWarning, match=r"7 of 100 rows.*'site'.*level.* in 7; 'x'.* in 2"):
        gp.predict_to(some, name)


def test_a_cloudy_file_is_filled_in_two_commands():
    lat, lon = np.linspace(40, 45, 12), np.linspace(0, 6, 15)
    truth = 280 + np.sin(lat / 2)[:, None] * np.cos(lon / 2)
    cloudy = np.where(np.random.default_rng(0).random(truth.shape) < 0.3, np.nan, truth)
    attributes = {"units": "K", "standard_name": "air_temperature"}
    grid = xr.Dataset({"t": (("lat", "lon"), cloudy, attributes)}, {"lat": lat, "lon": lon})
    grid.to_netcdf("cloudy.nc")
    assert run("fit cloudy.nc --y t -o m.dsgp -m 25 --max-iter 15 --missing drop").exit_code == 0
    assert run("predict m.dsgp cloudy.nc -o filled.nc --keep t").exit_code == 0
    dsgp.load("m.dsgp").predict_to(grid.drop_vars("t"), "bare.nc")
    for name in ("filled.nc", "bare.nc"):
        with netCDF4.Dataset(name) as file:
            np.testing.assert_allclose(file["mean"][:], truth, atol=0.05)
            assert file["mean"].units == file["std"].units == "K"
            assert file["mean"].standard_name == "air_temperature"
    np.testing.assert_array_equal(xr.load_dataset("filled.nc").t, cloudy)


def test_no_command_replaces_its_data(gp):
    os.link("new.csv", "readings")
    before = Path("new.csv").read_bytes()
    for command in ("update m.dsgp", "predict m.dsgp", "fit --y t"):
        for name in ("new.csv", "readings"):
            assert run(f"{command} {name} -o {name} --overwrite").exit_code
    with pytest.raises(ValueError, match="is the data"):
        gp.save("new.csv", overwrite=True)
    assert Path("new.csv").read_bytes() == Path("readings").read_bytes() == before


def command_that_pauses(name, command):
    """Start a command that, when it first reads rows, makes the file `name` and waits for `go`."""
    code = f"""
import pathlib, signal, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would have it ignored
from dsgp.cli import main
from dsgp.data.select.assemble import FieldSource
def read(*arguments, read=FieldSource.read):
    pathlib.Path({name!r}).touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return read(*arguments)
FieldSource.read = read
main()
"""
    return subprocess.Popen([sys.executable, "-c", code, *command.split()])


def test_of_two_updates_at_once_both_count_or_one_fails(gp, monkeypatch):
    monkeypatch.setattr("dsgp.data.storage.staging.WAIT_SECONDS", 0, raising=False)
    with command_that_pauses("reading", "update m.dsgp new.csv --overwrite") as first:
        try:
            until(Path("reading").exists)
            second = run("update m.dsgp new.csv --overwrite")
        finally:
            Path("go").touch()
    assert first.returncode == 0 and "another process is writing" in second.output
    assert dsgp.load("m.dsgp").n_rows_ == 200


def test_a_hangup_leaves_no_draft(gp):
    with command_that_pauses("reading", "predict m.dsgp new.csv -o out.csv --missing error") as it:
        try:
            until(Path("reading").exists)
            it.send_signal(signal.SIGHUP)
        finally:
            Path("go").touch()
    assert it.returncode == 128 + signal.SIGHUP
    assert sorted(path.name for path in Path().iterdir()) == ["go", "m.dsgp", "new.csv", "reading"]


def test_terminal_escapes_in_names_and_levels_are_spelt_out():
    escape = "\x1b]0;title\x07\x9b2J"
    frame = FRAME.assign(site=[f"a{escape}", "b"] * 50).rename(columns={"x": f"x{escape}"})
    frame.to_csv("a.csv", index=False)
    commands = ["info a.csv", "fit a.csv --y t -o m.dsgp -m 4 --max-iter 0", "info m.dsgp"]
    commands += ["convert a.csv a.zarr", "fit a.csv -o n.dsgp", "info m.dsgp --json"]
    for text in [*(run(command).output for command in commands), dsgp.load("m.dsgp").summary()]:
        assert "title" in text and not set(text) & set("\x1b\x07\x9b")
