"""Text, blanks and longitudes, as a model takes them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dsgp.plot
from dsgp import ExactGP, SparseGP, SparseGPClassifier
from dsgp.preparation.level_means import LevelMeans, Scored
from dsgp.rows import Rows


def shops(n, n_shops, seed=0):
    """A table whose target is sin(x), plus an effect of the shop, plus noise of 0.1."""
    effects, rng = np.random.default_rng(0).normal(size=n_shops), np.random.default_rng(seed)
    x, shop = rng.uniform(-3, 3, n), rng.integers(n_shops, size=n)
    frame = pd.DataFrame({"x": x, "shop": [f"shop {i}" for i in shop]})
    return frame, np.sin(x) + effects[shop] + 0.1 * rng.normal(size=n)


def means_of(codes, y, classes=False):
    rows = Rows(codes[:, None], y, number=np.arange(len(y)))
    return LevelMeans.fit(codes, Scored.of(rows, classes))


def test_level_means_are_the_random_effects_models_best_predictions():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(40.0), 6)
    y = np.repeat(rng.normal(size=40), 6) + rng.normal(size=240)
    groups = y.reshape(40, 6)
    within, between = groups.var(axis=1, ddof=1).mean(), groups.mean(axis=1).var(ddof=1)
    expected = (1 - within / 6 / between) * (groups.mean(axis=1) - y.mean()) / y.std()
    found = means_of(codes, y)(np.array([*range(40), np.nan, 99]))[:, 0]
    assert_allclose(found, [*expected, 0, 0], atol=1e-6)

    y[0] = 1e9
    assert np.corrcoef(means_of(codes, y)(np.arange(1.0, 40))[:, 0], expected[1:])[0, 1] > 0.99


def test_each_of_several_classes_has_a_mean():
    codes = np.arange(900.0) % 9
    found = means_of(codes, codes % 3, classes=True)(np.arange(9.0))
    assert_array_equal(found.argmax(axis=1), np.arange(9) % 3)


def test_a_million_levels_make_a_small_encoder():
    codes = np.arange(2e6) % 1e6
    encoder = means_of(codes, np.sin(codes))
    assert len(pickle.dumps(encoder)) < 2e6


def test_many_levels_are_learned_and_saved(tmp_path):
    (X, y), (X_new, y_new) = shops(1500, 100), shops(500, 100, seed=1)
    gp = SparseGP(24, max_iter=30).fit(X, y)
    assert gp.input_names_ == ["x", "shop"]
    assert gp.evaluate(X_new, y_new)["rmse"] < 0.3
    assert gp.objective(X, y) == pytest.approx(gp.objective_)
    unseen = X_new.assign(shop="new")
    assert_allclose(gp.predict(unseen), np.sin(unseen.x) + y.mean(), atol=0.3)
    gp.save(tmp_path / "m.dsgp")
    assert_array_equal(dsgp.load(tmp_path / "m.dsgp").predict(X_new), gp.predict(X_new))


@pytest.mark.parametrize("rows_per_id", [1, 2])
def test_an_id_does_no_harm(rows_per_id):
    (X, y), (X_new, y_new) = shops(400, 1), shops(400, 1, seed=1)
    X["shop"], X_new["shop"] = [f"id {i // rows_per_id}" for i in range(400)], "id 999"
    gp, without = ExactGP().fit(X, y), ExactGP().fit(X[["x"]], y)
    scores, best = gp.evaluate(X_new, y_new), without.evaluate(X_new[["x"]], y_new)
    assert scores["nlpd"] < best["nlpd"] + 0.01
    assert np.std(gp.loo(X, y)[0] - y) == pytest.approx(0.1, rel=0.15)


def test_imputing_equals_a_fit_to_medians_and_indicators():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
    gap = rng.random(120) < 0.2
    y = X.c + 2 * gap + 0.1 * rng.normal(size=120)
    X.loc[gap, "a"], X.loc[gap, "b"], y[:3] = np.nan, np.inf, np.nan
    with pytest.warns(UserWarning, match="left out 3 of 120"):
        gp = ExactGP(missing="impute").fit(X, y)
    assert gp.input_names_ == ["a", "b", "c", "a is blank"]
    X = X.replace(np.inf, np.nan)
    by_hand = X.fillna(X[3:].median()).assign(gap=1.0 * gap)
    assert_allclose(gp.predict(X), ExactGP().fit(by_hand[3:], y[3:]).predict(by_hand), atol=1e-6)
    assert gp.predict(X[:1].assign(c=np.nan)) == gp.predict(X[:1].assign(c=X.c[3:].median()))


def test_blank_and_constant_columns_and_unseen_levels_do_no_harm(tmp_path):
    X, y = shops(200, 3)
    X.loc[:9, "shop"] = None
    X.assign(empty=np.nan, same=7.0, y=y).to_csv(tmp_path / "train.csv", index=False)
    gp = SparseGP(20, missing="impute").fit(tmp_path / "train.csv", "y")
    assert gp.n_rows_ == 200
    assert gp.score(X[10:].assign(empty=1e12, same=8.0), y[10:]) > 0.9
    assert np.isfinite(gp.predict(X.assign(empty=0, same=7, shop="new"))).all()


def test_a_model_fitted_without_blanks_can_impute_later():
    X, y = shops(60, 1)
    gp = ExactGP().fit(X[["x"]].to_numpy(), y).set_params(missing="impute")
    assert gp.predict([[np.nan]]) == pytest.approx(gp.predict([[X.x.median()]]))


def test_a_fitted_kernel_keeps_the_inputs_that_auto_gave_it():
    X, y = shops(150, 20)
    X["site"] = np.resize(["a", "b", "c"], 150)
    X["open"] = np.where(X.x > 0, "yes", "no")
    gp = SparseGPClassifier(12, kernel="auto", max_iter=0).fit(X, y > 0)
    assert gp.input_names_ == ["x", "shop", "site=a", "site=b", "site=c", "open=yes"]
    again = SparseGPClassifier(12, kernel=gp.kernel_, max_iter=0).fit(X, y > 0)
    assert again.input_names_ == gp.input_names_


@pytest.mark.parametrize("centre", [-105, 0, 180])
@pytest.mark.parametrize("west", [-180, 0])
def test_a_longitude_means_one_place_and_a_region_has_no_cut(centre, west):
    rng = np.random.default_rng(0)
    east, lat = rng.uniform(-10, 10, 60), rng.uniform(30, 40, 60)
    y = 0.5 * east + np.sin(lat / 3) + 0.05 * rng.normal(size=60)

    def table(west):
        return pd.DataFrame({"lat": lat, "Longitude": (centre + east - west) % 360 + west})

    gp = ExactGP(trend="linear").fit(table(west), y)
    unnamed = np.column_stack([lat, east])
    expected = ExactGP(trend="linear").fit(unnamed, y).predict(unnamed)
    assert gp._model.encoding.globe == (1, 0)
    for other in (-180, 0):
        assert_allclose(gp.predict(table(other)), expected, atol=1e-3)


def test_a_column_that_is_not_in_degrees_is_not_wrapped():
    X = pd.DataFrame({"long": np.linspace(0, 900, 30), "lat": np.arange(30.0) % 7})
    gp = ExactGP(max_iter=0).fit(X, X.long)
    assert gp._model.encoding.globe is None
    assert_allclose(np.sort(gp.inducing_[:, 0]), X.long)


def test_rows_with_blanks_are_written_with_no_warning(tmp_path):
    X, y = shops(60, 3)
    X.loc[:9, "x"] = np.nan
    gp = ExactGP(missing="impute").fit(X, y)
    gp.predict_to(X, tmp_path / "out.csv")
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["mean"], gp.predict(X))


def test_relevance_and_plots_are_by_column():
    X, y = shops(600, 60)
    X = X.assign(idle=np.arange(600) % 7, site=np.resize(["a", "b", "c"], 600))
    X.loc[:99, "idle"], y[:100] = np.nan, y[:100] + 2
    gp = SparseGP(24, missing="impute", max_iter=30).fit(X, y)
    assert list(gp.relevance_) == list(X)
    assert gp.relevance_["site"] < 0.1 < 0.4 < gp.relevance_["idle"]
    assert "site=" not in gp.summary()

    at = {"x": 0.5, "shop": "shop 3", "idle": 3, "site": "b"}
    axes = Figure().subplots(2)
    curve, levels = dsgp.plot.effects(gp, ax=axes, columns=["x", "shop"], at=at)
    x, mean = curve.lines[0].get_data()
    assert_allclose(mean, gp.predict(pd.DataFrame(at | {"x": x})))
    names = [text.get_text() for text in levels.get_xticklabels()]
    mean, std = gp.predict(pd.DataFrame(at | {"shop": names}), True, include_noise=False)
    assert_allclose(levels.lines[0].get_ydata(), mean)
    bars = np.array(levels.collections[0].get_segments())
    assert_allclose(bars[:, 1, 1], mean + 1.96 * std, atol=1e-3)
    assert "shop = shop " in dsgp.plot.fit(gp, X, y, ax=Figure().subplots()).get_title()


def test_effects_draws_each_of_several_classes():
    X, y = shops(200, 3)
    gp = SparseGPClassifier(8, max_iter=3).fit(X, np.digitize(y, [-0.5, 0.5]))
    (ax,) = dsgp.plot.effects(gp, ax=Figure().subplots(), columns="x", at={"shop": "shop 1"})
    rows = pd.DataFrame({"x": ax.lines[0].get_xdata(), "shop": "shop 1"})
    assert_allclose([line.get_ydata() for line in ax.lines], gp.predict_proba(rows).T)
