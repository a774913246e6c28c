"""Kernels, starts and warm starts on data whose columns have names, times and text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import dsgp
from dsgp import kernels as K

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "c": RNG.choice(["u", "v", "w"], 150),
        "t": pd.date_range("2024-01-01", periods=150, freq="h"),
        "a": RNG.normal(size=150),
    }
)
Y = np.sin(np.arange(150) * np.pi / 12) + FRAME.a + (FRAME.c == "u") + RNG.normal(0, 0.1, 150)
REORDERED = FRAME[["a", "t", "c"]]
KERNEL = K.Periodic("24h", columns="t") + K.Linear(columns="a", fixed={"variance"}) + K.Matern32()


@pytest.mark.parametrize("kernel", [None, KERNEL])
def test_a_fitted_kernel_finds_its_columns_in_other_data(kernel, tmp_path):
    dsgp.ExactGP(kernel, max_iter=3).fit(FRAME, Y).save(tmp_path / "first.dsgp")
    gp = dsgp.load(tmp_path / "first.dsgp")
    again = dsgp.ExactGP(gp.kernel_, noise_variance=gp.noise_variance_, max_iter=0)
    assert_allclose(again.fit(REORDERED, Y).objective_, gp.objective_)
    with pytest.raises(ValueError, match="names column 'a'"):
        again.fit(FRAME.rename(columns={"a": "b"}), Y)


def test_a_fitted_kernel_still_takes_durations():
    kernel = dsgp.SparseGP(8, kernel=KERNEL, max_iter=0).fit(FRAME, Y).kernel_
    gp = dsgp.SparseGP(8, kernel=clone(kernel).set_params(k1__k1__period="12h"), max_iter=0)
    assert gp.fit(FRAME, Y).kernel_.k1.k1.period == 43200


def test_positions_and_lists_count_the_users_columns():
    def lengths(kernel):
        return dsgp.SparseGP(8, kernel=kernel, max_iter=0).fit(FRAME, Y).kernel_.sensitivity(5)

    assert_allclose(lengths(K.Matern32(0.5, columns=[2])), [0, 0, 0, 0, 2])
    assert_allclose(lengths(K.Matern32([1, "2s", 4])), [1, 1, 1, 0.5, 0.25])


def test_a_warm_start_matches_columns_by_name():
    gp = dsgp.SparseGP(8, max_iter=3, warm_start=True).fit(FRAME, Y)
    rows = FRAME.c != "w"
    expected = gp.set_params(max_iter=0).kernel_.lengthscale
    assert_allclose(gp.fit(REORDERED[rows], Y[rows]).kernel_.lengthscale, expected)


def test_inducing_inputs_given_as_a_frame(tmp_path):
    gp = dsgp.SparseGP(inducing=REORDERED[::10], max_iter=2)
    gp.fit(FRAME, Y, checkpoint=tmp_path).save(tmp_path / "model.dsgp")
    assert clone(dsgp.load(tmp_path / "model.dsgp")).fit(FRAME, Y).objective_ == gp.objective_


def test_periods_are_times():
    months = pd.period_range("2020-01", periods=40, freq="M")
    gp = dsgp.SparseGP(8, max_iter=3).fit(pd.DataFrame({"t": months}), np.sin(np.arange(40) / 5))
    expected = gp.predict(pd.DataFrame({"t": months.to_timestamp()}))
    assert_allclose(gp.predict(pd.DataFrame({"t": months.asfreq("D", "start")})), expected)


def test_loo_keeps_a_tables_empty_row_in_its_place(tmp_path):
    (tmp_path / "rows.csv").write_text("a,t\n1,1\n2,3\n,\n3,2\n4,5\n")
    data = dsgp.open_data(tmp_path / "rows.csv", y="t")
    mean, _ = dsgp.SparseGP(missing="drop", max_iter=0).fit(data).loo(data)
    assert np.isnan(mean.compute()).tolist() == [False, False, True, False, False]
