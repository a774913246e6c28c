"""The choice of the kernel and of the count of inducing points."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp import ExactGP, SparseGP, SparseGPClassifier, SparseGPPoissonRegressor
from dsgp.cli import main
from dsgp.training import automatic


def ridge(n, seed=0):
    """A function that varies only across a slanted ridge."""
    x = np.random.default_rng(seed).uniform(-1, 1, (n, 4))
    return x, np.sin(3 * x.sum(axis=1))


def noisy(f, size=0.1):
    return f + size * np.random.default_rng(9).normal(size=len(f))


def test_a_slanted_ridge_gets_a_full_metric_which_can_be_passed_back(tmp_path):
    (x, f), (x_new, f_new) = ridge(500), ridge(500, 1)
    gp = SparseGP(16, kernel="auto", max_iter=25).fit(x, noisy(f))
    assert gp.score(x_new, f_new) > 0.99
    assert SparseGP(16, max_iter=25).fit(x, noisy(f)).score(x_new, f_new) < 0.8
    gp.save(tmp_path / "m.dsgp")
    loaded = dsgp.load(tmp_path / "m.dsgp")
    assert loaded.kernel == "auto"
    assert "a full metric" in loaded.summary()
    given = {"noise_variance": gp.noise_variance_, "inducing": gp.inducing_, "max_iter": 0}
    again = SparseGP(kernel=gp.kernel_, **given).fit(x, noisy(f))
    assert_allclose(again.predict(x_new), gp.predict(x_new), atol=1e-3)


@pytest.mark.parametrize("n", [5, 80])
def test_the_plain_kernel_stays_where_no_other_is_clearly_better(n):
    x = ridge(n)[0]
    y = noisy(np.sin(x[:, 0]), 0.3)
    assert_array_equal(ExactGP("auto").fit(x, y).predict(x), ExactGP().fit(x, y).predict(x))


@pytest.mark.parametrize("estimator", [SparseGPClassifier, SparseGPPoissonRegressor])
def test_classes_and_counts_gain_too(estimator):
    (x, f), (x_new, f_new), rng = ridge(600), ridge(600, 1), np.random.default_rng(2)
    classes = estimator is SparseGPClassifier
    y, y_new = (noisy(g, 0.3) > 0 if classes else rng.poisson(np.exp(1 + g)) for g in (f, f_new))
    auto, plain = (estimator(12, kernel=k, max_iter=8).fit(x, y) for k in ("auto", None))
    assert auto.evaluate(x_new, y_new)["nlpd"] < plain.evaluate(x_new, y_new)["nlpd"] - 0.1


@pytest.mark.parametrize(("frequency", "sizes"), [(1, [16]), (20, [64, 128])])
def test_inducing_points_grow_with_the_detail(frequency, sizes):
    x = np.random.default_rng(0).uniform(0, 7, (4000, 1))
    f = np.sin(frequency * x[:, 0])
    gp = SparseGP("auto", max_iter=6).fit(x, noisy(f))
    assert len(gp.inducing_) in sizes
    assert gp.score(x, f) > 0.99


def test_a_resumed_fit_keeps_its_choices(tmp_path, monkeypatch):
    x, f = ridge(200)
    gp = SparseGP(8, kernel="auto", max_iter=10)
    expected = gp.fit(x, noisy(f)).predict(x)
    gp.fit(x, noisy(f), checkpoint=tmp_path, callback=lambda record: record["iteration"] == 3)
    monkeypatch.delattr(automatic, "Holdout")
    assert_array_equal(gp.fit(x, noisy(f), checkpoint=tmp_path).predict(x), expected)


def test_the_command_takes_auto_and_impute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, f = ridge(40)
    x[0, 0] = np.nan
    pd.DataFrame(x, columns=list("abcd")).assign(y=f).to_csv("t.csv", index=False)
    command = "fit t.csv --y y -o m.dsgp -m auto --kernel auto --missing impute --max-iter 2"
    result = CliRunner().invoke(main, command.split())
    assert "chosen" in result.output
    assert dsgp.load("m.dsgp").n_rows_ == 40


def test_a_map_of_the_globe_has_no_step_at_the_dateline_and_one_value_at_a_pole():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 200), np.degrees(np.arcsin(rng.uniform(-1, 1, 200)))
    X = pd.DataFrame({"kind": rng.choice(list("abc"), 200), "lat": lat, "lon": lon})
    f = np.cos(np.radians(lat)) * np.sin(np.radians(lon - 40))
    gp = SparseGP(16, kernel="auto", max_iter=5).fit(X, noisy(f))
    assert gp.score(X, f) > 0.98
    assert "distance on the globe" in gp.summary()
    places = pd.DataFrame({"kind": "a", "lat": [9, 9, 90, 90], "lon": [179.999, -179.999, 0, 77]})
    west, east, pole, same_pole = gp.predict(places)
    assert (west, pole) == pytest.approx((east, same_pole), abs=1e-3)
