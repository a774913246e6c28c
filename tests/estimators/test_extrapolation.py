"""A prediction far outside the training range says so, once, and no other does."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dsgp import SparseGP
from dsgp.cli import main

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"depth": RNG.uniform(0, 9, 200), "celsius": RNG.uniform(0, 30, 200)})
KELVIN = X.assign(celsius=X.celsius + 273)
FAR = "'celsius' far outside its training range"


@pytest.fixture(scope="module")
def gp():
    return SparseGP(8, max_iter=3).fit(X, np.sin(X.depth) + X.celsius)


def test_far_rows_are_warned_of_once_a_call(gp):
    many = np.tile(KELVIN, (500, 1))
    for rows in (many, many[:1]):
        with pytest.warns(UserWarning, match=FAR) as said:
            gp.predict(rows, return_std=True)
        assert len(said) == 1


def test_a_lazy_result_warns_when_it_is_computed(gp):
    lazy = gp.predict(da.from_array(np.tile(KELVIN, (500, 1)), chunks=(9000, 2)))
    with pytest.warns(UserWarning, match=FAR) as said:
        lazy.compute()
    assert len(said) == 1


def test_the_command_says_so(gp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gp.save("m.dsgp")
    KELVIN.to_csv("new.csv", index=False)
    with warnings.catch_warnings(action="always", category=UserWarning):
        result = CliRunner().invoke(main, ["predict", "m.dsgp", "new.csv", "-o", "out.csv"])
    assert result.output.count(FAR) == 1


def test_held_out_rows_of_a_heavy_tail_are_not_far():
    x = np.random.default_rng(1).lognormal(0, 1.5, (1500, 20))
    x[-1, 0] = 3 * x[:, 0].max()
    gp = SparseGP(4, max_iter=0).fit(x[:1200], x[:1200, 0])
    assert np.isfinite(gp.predict(x[1200:])).all()


def test_a_forecast_is_not_far_and_updates_extend_the_range():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=400)})
    gp = SparseGP(8, max_iter=0).fit(days[:100], np.arange(100.0))
    gp.predict(days[100:200])
    with pytest.warns(UserWarning, match="2024-01-01 to 2024-04-09"):
        gp.predict(days[300:])
    with warnings.catch_warnings(action="ignore"):
        gp.update(days[100:300], np.arange(100.0, 300))
    gp.predict(days[300:])
