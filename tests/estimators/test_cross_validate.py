import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dsgp

GP = dsgp.SparseGP(8, max_iter=2)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    east, north = rng.uniform(0, 4, (2, 600))
    y = np.sin(east) + north + 0.1 * rng.normal(size=600)
    site = rng.choice([f"s{i}" for i in range(7)], 600)
    return pd.DataFrame({"east": east, "north": north, "site": site, "y": y})


def held_out(data, **options):
    """The inputs that each fold's model is asked about, after checking that it never saw them."""
    asked = []

    class Spy(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.seen_ = X.index
            return self

        def predict(self, X):
            assert sorted([*X.index, *self.seen_]) == list(range(600))
            asked.append(X)
            return np.zeros(len(X))

    dsgp.cross_validate(Spy(), data, "y", **options)
    assert sorted(pd.concat(asked).index) == list(range(600))
    return asked


@pytest.mark.parametrize("blocks", [None, "north", ["east", "north"]])
def test_each_fold_equals_a_fit_by_hand(frame, blocks):
    folds = dsgp.cross_validate(GP, frame, "y", blocks=blocks, n_splits=3)
    for scores, test in zip(folds, held_out(frame, blocks=blocks, n_splits=3), strict=True):
        gp = dsgp.SparseGP(8, max_iter=2).fit(frame.drop(test.index), "y")
        assert scores == {"n_train": 600 - len(test)} | gp.evaluate(frame.loc[test.index])
        assert abs(len(test) - 200) < 12


def test_blocks_are_whole(frame):
    ends = [(f.north.min(), f.north.max()) for f in held_out(frame, blocks="north")]
    assert np.all(np.diff(np.ravel(ends)) > 0)
    assert sum(f.site.nunique() for f in held_out(frame, blocks=frame.site.to_numpy())) == 7
    folds = pd.concat(held_out(frame, blocks=["east", "north"]), keys=range(5))
    place, fold = folds[["east", "north"]].to_numpy(), folds.index.get_level_values(0).to_numpy()
    nearest = np.argsort(np.linalg.norm(place[:, None] - place, axis=2), axis=1)[:, 1]
    assert np.mean(fold[nearest] == fold) > 0.8


def test_a_file_on_workers_and_a_column_that_is_no_input(frame, client, tmp_path):
    def folds(data, **options):
        data = dsgp.open_data(data, x=["east", "north"], y="y")
        return dsgp.cross_validate(GP, data, blocks="site", n_splits=2, **options)

    frame = frame.sort_values("site")
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    assert folds(tmp_path / "rows.parquet", client=client) == folds(frame)


def test_blocks_on_a_grid():
    values = np.random.default_rng(0).normal(size=(6, 8))
    grid = xr.DataArray(values, {"a": np.arange(6.0), "b": np.arange(8.0)}, name="y")
    folds = dsgp.cross_validate(GP, grid, n_splits=2, blocks=grid.b > 1)
    assert [fold["n"] for fold in folds] == [12, 36]


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize(
    "gp", [dsgp.SparseGP(8, max_iter=2, missing="impute"), dsgp.VecchiaGP(max_iter=1)]
)
def test_blanks_and_levels_that_a_fold_never_saw(frame, gp):
    frame["shop"] = [f"n{i % 200}" for i in range(600)]
    frame.loc[:9, ["east", "site"]], frame.loc[20, "y"] = np.nan, np.nan
    folds = dsgp.cross_validate(gp, frame, "y", blocks="shop", n_splits=2)
    assert sum(fold["n"] for fold in folds) == sum(fold["n_train"] for fold in folds) == 599
    (window,) = dsgp.walk_forward(gp, frame, "y", time=np.arange(600), n_splits=1, train_size=100)
    assert (window["n_train"], window["n"]) == (100, 300)


def test_whole_sites_are_held_out_where_the_site_is_an_input(frame):
    assert sum(f["n"] for f in dsgp.cross_validate(GP, frame, "y", blocks=[2], n_splits=2)) == 600
    frame.loc[5, "east"] = np.nan
    with pytest.raises(ValueError, match="row 5"):
        dsgp.cross_validate(GP, frame, "y", blocks="site", n_splits=2)


def test_a_pipeline_that_ends_in_a_gp_has_all_its_scores(frame):
    frame = frame.drop(columns="site")
    piped = dsgp.cross_validate(make_pipeline("passthrough", GP), frame, "y", n_splits=2)
    assert piped == dsgp.cross_validate(GP, frame, "y", n_splits=2)


def test_a_baseline_is_scored_by_the_same_keys(frame):
    columns = make_column_transformer((OneHotEncoder(), ["site"]), (StandardScaler(), ["north"]))
    model = make_pipeline(columns, LinearRegression())
    scores = dsgp.walk_forward(model, frame, "y", time="east", n_splits=1)[0]
    train, test = frame[frame.east <= scores["train_end"]], frame[frame.east > scores["train_end"]]
    error = model.fit(train, train.y).predict(test) - test.y
    assert (scores["rmse"], scores["n"]) == pytest.approx((np.sqrt(np.mean(error**2)), 300))

    x, y = frame[["east", "north"]].to_numpy(), frame.y.to_numpy()
    ridge, gp = (dsgp.cross_validate(m, x, y, n_splits=2)[0] for m in (BayesianRidge(), GP))
    assert ridge.keys() == gp.keys()
    assert 0.9 < ridge["coverage95"] <= 1


def test_a_baseline_classifier(frame):
    frame = frame.drop(columns="site").assign(y=np.where(frame.y > 2, "high", "low"))
    scores = dsgp.cross_validate(LogisticRegression(), frame, "y", blocks="east", n_splits=2)[0]
    test = frame.sort_values("east")[: scores["n"]]
    train = frame.drop(test.index)
    p = LogisticRegression().fit(train[["east", "north"]], train.y).predict_proba(test.iloc[:, :2])
    assert scores["log_loss"] == pytest.approx(log_loss(test.y, p))
    assert scores["brier"] == pytest.approx(brier_score_loss(test.y == "low", p[:, 1]))


def test_what_is_refused(frame, tmp_path):
    frame.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(TypeError, match="rows in memory"):
        dsgp.cross_validate(LinearRegression(), tmp_path / "rows.parquet", "y")
    with pytest.raises(ValueError, match="7 distinct values"):
        dsgp.cross_validate(GP, frame, "y", blocks="site", n_splits=8)
    with pytest.raises(ValueError, match="Did you mean 'north'"):
        dsgp.cross_validate(GP, frame, "y", blocks=["east", "nort"])
    with pytest.raises(ValueError, match="blocks has 5 rows"):
        dsgp.cross_validate(GP, frame, "y", blocks=np.arange(5))
