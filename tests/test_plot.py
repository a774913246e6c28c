import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.dates import ConciseDateFormatter, num2date
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.exceptions import NotFittedError

import dsgp
from dsgp import plot

RNG = np.random.default_rng(0)
X = np.sort(RNG.uniform(1000, 1010, (3000, 1)), axis=0)
F = np.sin(X[:, 0])
Y = 50 + F + 0.3 * (X[:, 0] - 1000) + RNG.normal(0, 0.2, 3000)
ODD = r"$\oops_$"
TABLE = pd.DataFrame(
    {
        "when": pd.date_range("2024-01-01", periods=300, freq="h"),
        "site": RNG.choice(["north", "south"], 300, p=[0.3, 0.7]),
        "idle": RNG.normal(size=300),
        ODD: RNG.uniform(0, 5, 300),
    }
)
LEVEL = np.sin(TABLE[ODD]) + (TABLE.site == "north") + np.sin(np.arange(300) / 60)
TABLE[f"t{ODD}"] = LEVEL + RNG.normal(0, 0.1, 300)


@pytest.fixture(scope="module")
def line():
    return dsgp.SparseGP(12, trend="linear", max_iter=15).fit(X, Y)


@pytest.fixture(scope="module")
def wide():
    return dsgp.SparseGP(30, max_iter=30).fit(TABLE, f"t{ODD}")


@pytest.fixture
def ax():
    """Axes that must also render."""
    figure = Figure(dpi=30)
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png")


def drawn(ax, words):
    (found,) = (a for a in ax.get_children() if words in str(a.get_label()))
    return found


def band(ax, words, x):
    """The lower and upper edges at x."""
    across, up = drawn(ax, words).get_paths()[0].vertices.T
    return np.sort(np.unique(up[across == x]))


def test_a_curve_is_the_prediction_with_its_bands_and_inducing_points(line, ax):
    assert plot.fit(line, X[:50], Y[:50], ax=ax, limits={0: (998, 1012)}) is ax
    x, mean = drawn(ax, "mean").get_data()
    assert (x[0], x[-1]) == ax.get_xlim() == (998, 1012)
    assert_allclose(mean, line.predict(x[:, None]))
    for words, noisy in (("function", False), ("new row", True)):
        centre, std = line.predict(x[700:701, None], return_std=True, include_noise=noisy)
        assert_allclose(band(ax, words, x[700]), norm.ppf([0.025, 0.975], centre, std))
    assert_array_equal(drawn(ax, "inducing").get_xdata(), line.inducing_[:, 0])
    points = drawn(ax, "50 rows").get_offsets()
    assert_allclose(points[np.argsort(points[:, 0])], np.column_stack([X[:50], Y[:50]]))


def test_a_sorted_store_is_thinned_over_its_whole_length(line, ax, store, client):
    plot.fit(line, store(X, Y), ax=ax, max_points=200, client=client)
    x, y = np.asarray(drawn(ax, "200 of 3,000 rows").get_offsets()).T
    assert_allclose(y, np.interp(x, X[:, 0], Y))
    assert np.histogram(x, 4, (1000, 1010))[0].min() > 35
    assert_allclose(ax.get_xlim(), [999.7, 1010.3], atol=0.02)


def test_with_no_data_it_spans_the_training_rows(line):
    plt.switch_backend("agg")
    ax = plot.fit(line, show="std")
    plt.close(ax.figure)
    x, std = ax.lines[0].get_data()
    assert_allclose([x[0], x[-1]], [999.7, 1010.3], atol=0.05)
    assert_allclose(std, line.predict(x[:, None], return_std=True, include_noise=False)[1])


def test_the_exact_gp_has_no_inducing_points_and_known_noise_widens_the_band(ax):
    gp = dsgp.ExactGP(max_iter=5).fit(X[::100], Y[::100], y_variance=0.25)
    plot.fit(gp, X[::100], Y[::100], ax=ax)
    assert [each.get_label() for each in ax.lines] == ["mean"]
    x = drawn(ax, "mean").get_xdata()[900]
    centre, std = gp.predict([[x]], return_std=True, y_variance=0.25)
    assert_allclose(band(ax, "average noise", x), norm.ppf([0.025, 0.975], centre, std))


def test_a_slice_over_time_holds_the_other_columns(wide, ax):
    plot.fit(wide, TABLE, ax=ax, columns="when", at={"site": "north", ODD: 2})
    when, mean = drawn(ax, "mean").get_data()
    rows = pd.DataFrame({"when": when, "site": "north", "idle": TABLE.idle.median(), ODD: 2.0})
    assert_allclose(mean, wide.predict(rows))
    assert ax.get_title() == f"at site = north, idle = {TABLE.idle.median():.4g}, {ODD} = 2"
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("when", f"t{ODD}")
    assert isinstance(ax.xaxis.get_major_formatter(), ConciseDateFormatter)
    days, moved = np.asarray(drawn(ax, "moved onto the slice").get_offsets()).T
    assert num2date(days.min()) == pd.Timestamp("2024-01-01", tz="UTC")
    truth = np.sin(2) + 1 + np.sin((days - days.min()) * 24 / 60)
    assert np.std(moved - truth) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("when", ["2024-01-05T06", pd.Timestamp("2024-01-05 07:00+01:00")])
def test_a_time_can_be_held(wide, ax, when):
    plot.fit(wide, TABLE, ax=ax, columns=-1, at={"when": when})
    assert ax.get_title().startswith("at when = 2024-01-05T06:00, site = south")


def test_with_no_data_a_slice_is_through_the_middle_of_the_training_rows(wide, ax):
    title = plot.fit(wide, ax=ax).get_title()
    assert title == f"at site = south, idle = {TABLE.idle.median():.4g}"


def test_by_default_a_map_is_over_the_two_strongest_columns(wide, ax):
    plot.fit(wide, TABLE, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("when", ODD)
    assert_array_equal(drawn(ax, "inducing").get_ydata(), wide.inducing_[:, -1])


@pytest.mark.parametrize("show", ["mean", "std"])
def test_the_contours_of_a_grid_lie_at_their_levels(ax, show):
    a, b = np.linspace(0, 3, 15), np.linspace(10, 12, 12)
    values = np.sin(2 * a)[:, None] + b + np.random.default_rng(1).normal(0, 0.1, (15, 12))
    field = xr.DataArray(values, {"a": a, "b": b}, name="t")
    gp = dsgp.SparseGP(9, max_iter=10).fit(field)
    contours = plot.fit(gp, field, ax=ax, show=show).collections[0]
    corners = pd.DataFrame(contours.get_paths()[4].vertices, columns=["a", "b"])
    found = gp.predict(corners, return_std=True, include_noise=False)[show == "std"]
    low, high = contours.levels[4:6]
    assert_allclose([found.min(), found.max()], [low, high], atol=0.05 * (high - low))


def test_a_classifier_shows_its_probability_and_how_often_it_comes_true(ax):
    x, up = X[::3], (F + np.random.default_rng(1).normal(0, 0.5, 3000) > 0)[::3]
    gp = dsgp.SparseGPClassifier(8, max_iter=10).fit(x, np.where(up, 7, 3))
    plot.fit(gp, x, np.where(up, 7, 3), ax=ax)
    grid, p = drawn(ax, "mean").get_data()
    assert_allclose(p, gp.predict_proba(grid[:, None])[:, 1])
    low, high = band(ax, "function", grid[500])
    assert 0 < low < p[500] < high < 1
    assert ax.get_ylabel() == "P(y = 7)"
    assert set(drawn(ax, "1,000 rows").get_offsets()[:, 1]) == {0, 1}

    ax.clear()
    stated, seen = plot.calibration(gp, x, np.where(up, 7, 3), ax=ax).lines[0].get_data()
    p = gp.predict_proba(x)[:, 1]
    assert_allclose([stated[-1], seen[-1]], [p[p >= 0.9].mean(), up[p >= 0.9].mean()])


def test_counts_are_calibrated_unless_they_are_overdispersed(ax):
    rng, rate = np.random.default_rng(1), np.exp(1 + F)
    gp = dsgp.SparseGPPoissonRegressor(8, max_iter=10).fit(X, rng.poisson(rate))
    plot.calibration(gp, X, rng.poisson(rate), ax=ax)
    plot.calibration(gp, X, rng.poisson(rate * rng.exponential(size=3000)), ax=ax)
    right, wrong = (each for each in ax.lines if "rows" in each.get_label())
    assert_allclose(right.get_ydata(), right.get_xdata(), atol=0.03)
    assert wrong.get_ydata()[95] < 0.8
    grid, mean = drawn(plot.fit(gp, ax=ax), "mean").get_data()
    assert_allclose(mean, gp.predict(grid[:, None]))


def test_calibration_counts_every_row_of_a_store(line, ax, store, client):
    known = np.linspace(0, 0.1, 3000)
    plot.calibration(line, store(X, Y, y_variance=known), ax=ax, client=client)
    levels, covered = ax.lines[0].get_data()
    mean, std = line.predict(X, return_std=True, y_variance=known)
    inside = np.abs(Y - mean) / std < norm.ppf(0.5 + levels[:, None] / 2)
    assert_allclose(covered, inside.mean(axis=1))
    assert covered[95] == line.evaluate(X, Y, y_variance=known)["coverage95"]


def test_history_has_every_iteration(line, ax):
    points = np.vstack([each.get_xydata() for each in plot.history(line, ax=ax).lines])
    points = points[np.isfinite(points[:, 0])]
    expected = [(r["iteration"], r["objective_per_row"]) for r in line.history_]
    assert_array_equal(points[np.argsort(points[:, 0])], expected)
    assert ax.get_legend().get_texts()[-1].get_text() == "all rows (3,000 rows)"


def test_relevance_has_the_strongest_first(wide, ax):
    plot.relevance(wide, ax=ax, top=4)
    names = [each.get_text() for each in ax.get_yticklabels()]
    assert set(names) == {"when", "site=north", "site=south", ODD}
    assert [bar.get_width() for bar in ax.patches] == sorted(wide.relevance_.values())[:0:-1]
    assert [bar.get_width() for bar in ax.patches] == [wide.relevance_[name] for name in names]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "nope"}, "no column 'nope': choose from when, site"),
        ({"columns": [0, 2, 3]}, "one or two different columns"),
        ({"columns": "site"}, "use at={'site': 'north'}"),
        ({"columns": "idle", "at": {"idle": 1}}, "both columns and at"),
        ({"at": {"site": "east"}}, "no level 'east'"),
        ({"at": {"when": 5}}, "needs a time"),
        ({"limits": {"idle": (0, 1)}}, "not an axis"),
        ({"limits": {ODD: (1, 0)}}, "low then high"),
        ({"show": "median"}, "show must be"),
        ({"X": TABLE[:0]}, "no rows"),
    ],
)
def test_a_wrong_call_says_what_to_change(wide, options, message):
    with pytest.raises(ValueError, match=message):
        plot.fit(wide, **options)


def test_there_must_be_something_to_draw():
    with pytest.raises(NotFittedError):
        plot.relevance(dsgp.SparseGP())
    with pytest.raises(ValueError, match="no iterations"):
        plot.history(dsgp.SparseGP(4, max_iter=0).fit(X, Y))


def test_matplotlib_is_needed_only_to_draw(line, monkeypatch):
    code = "import sys, dsgp.plot; sys.exit(bool({'matplotlib', 'sklearn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.fit(line)
