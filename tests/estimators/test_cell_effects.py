"""Random effects for the detail that a classifier's or a count model's GP cannot follow."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import dsgp
from dsgp.approximations.variational.posterior import cavity
from dsgp.likelihoods import Gaussian
from dsgp.preparation.cell_effects import CellEffects, binned
from dsgp.rows import Rows
from dsgp.training.backfitting import Backfitting, column_bins

QUICK = {"n_inducing": 8, "kernel": "auto", "max_iter": 4}
RNG = np.random.default_rng(0)
N, TRAIN, TEST = 8000, slice(6000), slice(6000, None)
DAY, ROUTE = RNG.integers(60, size=N), RNG.integers(4, size=N)
X = pd.DataFrame({"day": DAY, "route": np.array(list("abcd"))[ROUTE], "load": RNG.normal(size=N)})
SMOOTH = 0.8 * X.load.to_numpy()
F = SMOOTH + RNG.normal(0, 0.7, 60)[DAY] + RNG.normal(0, 0.7, (60, 4))[DAY, ROUTE]
NOISE = RNG.normal(size=N)
LATE = F + NOISE > 0


def best_log_loss(f, y):
    return -special.log_ndtr(np.where(y, f, -f))[TEST].mean()


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGPClassifier(**QUICK).fit(X[TRAIN], LATE[TRAIN])


def test_backfitting_reaches_the_means_of_the_dense_mixed_model():
    columns, y = np.column_stack([DAY, ROUTE])[:1500].astype(float), (F + NOISE)[:1500]
    (day,), (route,) = (column_bins(i, columns[:, i], ordered=False) for i in (0, 1))
    fit = Backfitting(Gaussian(1.0), Rows(columns, y), binned(columns), 0 * y, 0 * y, 10_000)
    priors = {(day,): 0.4, (day, route): 0.6}
    sizes = {(day,): day.size, (day, route): day.size * route.size}
    effects = CellEffects(tables={a: np.tile([[0], [t]], sizes[a]) for a, t in priors.items()})
    for _ in range(40):
        effects = fit.settled(effects)
    found = effects.at(binned(columns), len(y))[:, 1]

    same_day = DAY[:1500, None] == DAY[:1500]
    same_cell = same_day & (ROUTE[:1500, None] == ROUTE[:1500])
    same_cell &= same_cell.sum(axis=0) > 1
    kernel, noise = 1e4 + 0.4 * same_day + 0.6 * same_cell, np.mean((y - found) ** 2)
    assert_allclose(found, kernel @ np.linalg.solve(kernel + noise * np.eye(1500), y), atol=0.01)


def test_the_cavity_is_about_a_fit_without_the_row():
    x, y = X[["load"]].to_numpy()[:40], RNG.poisson(np.exp(2 + F[:40] / 4))
    given = {"kernel": dsgp.kernels.Matern32(0.5, 1.0), "inducing": x[::3], "max_iter": 0}
    model = dsgp.SparseGPPoissonRegressor(**given, dispersion=0.1, trend="zero")
    found = cavity(model.fit(x, y)._model.posterior, model._model.prepare()(Rows(x, 1.0 * y)))
    for i in np.argsort(-np.abs(x[:, 0]))[:3]:
        without = model.fit(np.delete(x, i, 0), np.delete(y, i))._model
        expected = without.posterior.moments(without.prepare()(Rows(x[[i]])).x)
        assert_allclose(np.array(found)[:, [i]], expected, rtol=0.05, atol=0.02)


def test_effects_of_a_column_and_of_a_pair_are_found(gp):
    assert gp.evaluate(X[TEST], LATE[TEST])["log_loss"] < best_log_loss(F, LATE) + 0.05
    assert best_log_loss(SMOOTH / np.sqrt(2), LATE) > best_log_loss(F, LATE) + 0.12
    assert "day by route" in gp.summary()
    assert gp.relevance_["day"] > 0.5


def test_a_new_day_gets_the_prior_and_rounding_changes_nothing(gp):
    later = gp.decision_function(X[TEST].assign(day=61))
    assert np.abs(later - SMOOTH[TEST] / np.sqrt(2)).mean() < 0.2
    rounded = X[TEST].assign(day=DAY[TEST] * (1 - 1e-7))
    assert_allclose(gp.predict_proba(rounded), gp.predict_proba(X[TEST]), atol=1e-5)


def test_a_file_gives_the_same_model_and_it_is_saved_whole(gp, tmp_path):
    X.assign(late=LATE)[TRAIN].to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    dsgp.SparseGPClassifier(**QUICK).fit(tmp_path / "rows.parquet", "late").save(tmp_path / "m")
    assert_array_equal(dsgp.load(tmp_path / "m").predict_proba(X), gp.predict_proba(X))


def test_a_smooth_function_and_a_column_of_ids_get_no_effects():
    rows = X.assign(id=np.arange(N), pair=np.arange(N) // 2)[:2000]
    gp = dsgp.SparseGPClassifier(**QUICK | {"max_iter": 15}).fit(rows, (SMOOTH + NOISE > 0)[:2000])
    assert "cell effects" not in gp.summary()


def test_each_of_three_classes_has_effects():
    y = np.digitize(F + NOISE, [-0.8, 0.8])
    gp = dsgp.SparseGPClassifier(**QUICK).fit(X[TRAIN], y[TRAIN])
    truth = np.diff(special.ndtr(np.array([-np.inf, -0.8, 0.8, np.inf]) - F[:, None]))
    best = -np.log(truth[np.arange(N), y])[TEST].mean()
    assert gp.evaluate(X[TEST], y[TEST])["log_loss"] < best + 0.1


def test_counts_have_effects_and_then_the_spread_that_is_left():
    y = np.random.default_rng(1).poisson(np.exp(F))
    gp = dsgp.SparseGPPoissonRegressor(**QUICK).fit(X[TRAIN], y[TRAIN])
    best = -stats.poisson.logpmf(y, np.exp(F))[TEST].mean()
    assert gp.evaluate(X[TEST], y[TEST])["nlpd"] < best + 0.06
    mean, std = gp.predict(X[TEST], return_std=True)
    assert_allclose([mean.sum() / y[TEST].sum(), np.std((y[TEST] - mean) / std)], 1, atol=0.07)
