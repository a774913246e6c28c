"""Several targets in one fit."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import dsgp
from dsgp import kernels as K
from dsgp.cli import main
from tests.helpers import at_start, exact_at_start, points

SCALES, NOISES = np.array([1e-3, 1, 1e4]), np.array([0.01, 0.1, 0.5])


def table(n, seed):
    x = points(n, 2, seed)
    f = np.column_stack([np.sin(1.5 * x[:, 0] + p) * np.cos(x[:, 1] - p) for p in range(3)])
    return x, SCALES * (5 + f + NOISES * np.random.default_rng(seed).normal(size=f.shape))


(X, WHOLE), (X_NEW, Y_NEW) = table(600, 0), table(300, 1)
Y = WHOLE.copy()
Y[::3, 1], Y[X[:, 0] > 1, 2] = np.nan, np.nan
HAS = ~np.isnan(Y)


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGP(24).fit(X, Y)


@pytest.mark.parametrize("new", [lambda: dsgp.SparseGP(24), dsgp.ExactGP])
def test_each_target_is_about_as_accurate_as_alone_and_has_its_own_noise(new):
    x, y, has = X[:300], Y[:300], HAS[:300]
    together = new().fit(x, y)
    alone = [new().fit(x[has[:, p]], y[has[:, p], p]) for p in range(3)]
    nlpd = [one.evaluate(X_NEW, Y_NEW[:, p])["nlpd"] for p, one in enumerate(alone)]
    assert_allclose(together.evaluate(X_NEW, Y_NEW)["nlpd"], nlpd, atol=0.06)
    assert_allclose(together.noise_variance_**0.5, SCALES * NOISES, rtol=0.2)
    assert (together.n_rows_, together.n_dropped_) == (300, 0)


@pytest.mark.parametrize("seed", [0, 1, 4])
def test_a_target_finds_an_input_that_the_others_hide(seed):
    x, rng = points(600, 4, seed), np.random.default_rng(seed)
    f = np.column_stack([np.sin(3 * x[:, p]) for p in range(4)])
    gp = dsgp.SparseGP(10).fit(x, f + rng.normal(0, 0.05, f.shape))
    assert np.all(np.std(gp.predict(x) - f, axis=0) < 0.03)


@pytest.mark.filterwarnings("ignore:the new rows contradict")
@pytest.mark.parametrize("new", [lambda: at_start(points(9)), exact_at_start])
def test_every_call_gives_what_separate_models_do(new):
    y, x = Y / SCALES - 5, X_NEW[:7]
    gp = new().fit(X[:400], y[:400]).update(X[400:], y[400:])
    assert gp.n_rows_ == 600
    objective = 0
    for p in range(3):
        own = X[HAS[:, p]], y[HAS[:, p], p]
        one = new().fit(*own)
        objective += one.objective_
        for call in (
            lambda m: m.predict(x),
            lambda m: m.predict(x[:1], return_std=True)[1],
            lambda m: m.predict_quantiles(x, [0.1, 0.9]),
            lambda m: m.predict_exceedance(x, 0.2),
            lambda m: m.predict_gradient(x),
            lambda m: m.predict_average(x)["std"],
        ):
            assert_allclose(call(gp)[:, p], call(one), atol=1e-8)
        covariance = gp.predict(x, return_cov=True)[1][..., p]
        assert_allclose(covariance, one.predict(x, return_cov=True)[1], atol=1e-8)
        assert_allclose(gp.loo(X, y)[0][HAS[:, p], p], one.loo(*own)[0], atol=1e-8)
        assert_allclose(gp.evaluate(X, y)["nlpd"][p], one.evaluate(*own)["nlpd"])
    assert_allclose([gp.objective_, gp.objective(X, y)], objective)


def test_a_vecchia_model_keeps_each_targets_rows(tmp_path):
    y = np.column_stack([Y[:200], Y[:200, 0]])
    gp = dsgp.VecchiaGP(max_iter=3).fit(X[:150], y[:150]).update(X[150:200], y[150:])
    gp.save(tmp_path / "rows.dsgp")
    loaded = pickle.loads(pickle.dumps(dsgp.load(tmp_path / "rows.dsgp")))
    assert_allclose(loaded.predict(X_NEW, True), gp.predict(X_NEW, True))
    assert [one.n_rows_ for one in loaded.estimators_] == (~np.isnan(y)).sum(axis=0).tolist()
    assert np.all(np.std(gp.predict(X_NEW)[:, :3] - Y_NEW, axis=0) < SCALES * (NOISES + 0.15))


def test_draws_are_independent_between_targets(gp):
    draws = gp.sample(X_NEW[:2], 400)
    assert draws.shape == (2, 3, 400)
    assert_allclose(np.corrcoef(draws[0]), np.eye(3), atol=0.2)
    assert_allclose(draws.std(axis=2), gp.predict(X_NEW[:2], True, include_noise=False)[1], 0.3)


def test_scores_and_files(gp, tmp_path):
    assert_allclose(gp.score(X_NEW, Y_NEW), metrics.r2_score(Y_NEW, gp.predict(X_NEW)))
    scores = gp.evaluate(X[::3], Y[::3])
    assert_array_equal(scores["n"], HAS[::3].sum(axis=0))
    assert_array_equal(np.isnan(scores["rmse"]), [False, True, False])
    gp.save(tmp_path / "three.dsgp")
    loaded = dsgp.load(tmp_path / "three.dsgp")
    assert_allclose(loaded.predict(X_NEW, True), gp.predict(X_NEW, True))
    assert loaded.summary().count("noise sd") == 3
    assert_allclose(loaded.estimators_[1].predict(X_NEW), gp.predict(X_NEW)[:, 1])
    assert loaded.set_params(warm_start=True, max_iter=2).fit(X, Y).objective_ >= gp.objective_


def test_a_store_on_workers_gives_the_same_model(client, store, monkeypatch):
    monkeypatch.setattr("dsgp.model.fit_several._SAMPLE_VALUES", 1500)
    here = dsgp.SparseGP(8, max_iter=3).fit(X, Y)
    far = dsgp.SparseGP(8, max_iter=3).fit(store(X, Y, chunk=250), client=client)
    assert far.objective_ == here.objective_
    assert_allclose(far.predict(store(X_NEW)).compute(), here.predict(X_NEW))


def test_cross_validation_scores_each_target():
    data = dsgp.open_data({"u": X[:, 0], "v": X[:, 1], "a": Y[:, 0], "b": Y[:, 1]}, y=["a", "b"])
    folds = dsgp.cross_validate(dsgp.SparseGP(16, max_iter=5), data, n_splits=2)
    assert_array_equal(folds[0]["n"] + folds[1]["n"], [600, 400])
    assert np.all(folds[0]["r2"] > 0.8)


def test_a_checkpoint_resumes(gp, tmp_path):
    stopped = dsgp.SparseGP(24).fit(
        X, Y, checkpoint=tmp_path, callback=lambda r: r["iteration"] > 5
    )
    assert stopped.stop_reason_ == "callback"
    assert_allclose(stopped.fit(X, Y, checkpoint=tmp_path).objective_, gp.objective_, rtol=1e-3)


def test_a_grid_gets_a_dimension_of_targets():
    u, v = np.linspace(0, 3, 12), np.linspace(0, 3, 9)
    a = xr.DataArray(np.sin(u)[:, None] * v, {"u": u, "v": v})
    grid = xr.Dataset({"a": a, "b": 2 - a})
    gp = dsgp.SparseGP(12, max_iter=5).fit(dsgp.open_data(grid, y=["a", "b"]))
    assert gp.predict_quantiles(grid, [0.5]).dims == ("u", "v", "target", "quantile_index")
    assert_allclose(gp.predict(grid), np.stack([a, 2 - a], axis=-1), atol=0.1)


def test_the_command_line(tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(np.hstack([X, Y[:, :2]]), columns=["u", "v", "a", "b"])
    rows.to_csv("rows.csv", index=False)
    assert "with the target b" in run("fit rows.csv --y a,b -m 8 --max-iter 3 -o m.dsgp")
    run("predict m.dsgp rows.csv --quantiles 0.9 -o out.csv")
    found, gp = pd.read_csv("out.csv"), dsgp.load("m.dsgp")
    assert list(found) == ["mean_a", "std_a", "q0.9_a", "mean_b", "std_b", "q0.9_b"]
    assert_allclose(found[["std_a", "std_b"]], gp.predict(rows, return_std=True)[1])
    scores = json.loads(run("evaluate m.dsgp rows.csv --json"))
    assert (scores["target"], scores["n"]) == (["a", "b"], [600, 400])
    assert run("evaluate m.dsgp rows.csv").split()[:3] == ["target", "a", "b"]
    assert json.loads(run("info m.dsgp --json"))["targets"] == ["a", "b"]
    run("update m.dsgp rows.csv -o new.dsgp")
    assert dsgp.load("new.dsgp").n_rows_ == 1200


def test_rows_and_targets_that_cannot_be_used():
    gp, y = dsgp.SparseGP(5, max_iter=1), Y.copy()
    y[7] = np.nan
    with pytest.raises(ValueError, match=r"row 7.*missing"):
        gp.fit(X, y)
    with pytest.warns(UserWarning, match="left out 1 of 600 rows"):
        gp.set_params(missing="drop").fit(X, y)
    y[:, 1] = np.nan
    with pytest.raises(ValueError, match="the target 1 has no usable row"):
        gp.fit(X, y)
    with pytest.raises(ValueError, match="classes and counts must have one"):
        dsgp.SparseGPPoissonRegressor().fit(X, np.ones((600, 2)))


def test_scaling_a_kernel():
    x = points(5, 3)
    for kernel in (K.Linear() * K.Periodic(1.3) + K.Constant(), K.Warped(K.Matern32())):
        resolved = kernel.resolve(K.Hint.of(x))
        assert_allclose(resolved.scaled(7)(x), 7 * resolved(x))


def test_a_large_table_of_targets_shares_one_vecchia_search():
    x, rng = points(2800, 4), np.random.default_rng(0)
    f = np.column_stack([np.sin(x[:, 0] + x[:, 1]), 50 * np.cos(x[:, 1] - x[:, 2])])
    y = f + rng.normal(0, [0.05, 10], f.shape)
    gp = dsgp.VecchiaGP().fit(x[:2600], y[:2600])
    assert_allclose(gp.noise_variance_**0.5, [0.05, 10], rtol=0.15)
    assert np.all(np.std(gp.predict(x[2600:]) - f[2600:], axis=0) < [0.025, 4])
