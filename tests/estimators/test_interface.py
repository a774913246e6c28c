import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

import dsgp
from tests import dense
from tests.helpers import at_start, points

X, Y = dense.wavy(400)


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGP(12, max_iter=20).fit(X, Y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        dsgp.SparseGP(10, max_iter=5),
        dsgp.ExactGP(max_iter=3),
        dsgp.SparseGPClassifier(10, max_iter=2),
        dsgp.SparseGPPoissonRegressor(10, max_iter=5),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_rows_result_does_not_depend_on_its_companions(gp):
    x = np.vstack([points(5000), [[1e150, -1e150]]])
    whole = np.array(gp.predict(x, return_std=True))
    assert_allclose(gp.predict(x[::-1], return_std=True), whole[:, ::-1], atol=1e-10)
    for i in (0, 1, 4999, 5000):
        assert_allclose(gp.predict(x[[i]], return_std=True), whole[:, [i]], atol=1e-10)
    assert_allclose(gp.predict(x), whole[0], atol=1e-10)
    assert [part.shape for part in gp.predict(x[:0], return_std=True)] == [(0,), (0,)]
    assert gp.predict(x[:0], return_cov=True)[1].shape == (0, 0)


def test_metrics(gp):
    x, y = dense.wavy(30, seed=5)
    mean, std = gp.predict(x, return_std=True)

    def crps(mean, std, y):
        below = integrate.quad(lambda t: stats.norm.cdf(t, mean, std) ** 2, y - 20 * std, y)[0]
        return (
            below + integrate.quad(lambda t: stats.norm.sf(t, mean, std) ** 2, y, y + 20 * std)[0]
        )

    nlpd = -stats.norm.logpdf(y, mean, std).mean()
    low, high = stats.norm.interval(0.95, mean, std)
    held = (low < y) & (y < high)
    expected = {
        "rmse": metrics.root_mean_squared_error(y, mean),
        "mae": metrics.mean_absolute_error(y, mean),
        "r2": metrics.r2_score(y, mean),
        "smse": metrics.mean_squared_error(y, mean) / y.var(),
        "nlpd": nlpd,
        "msll": nlpd + stats.norm.logpdf(y, Y.mean(), Y.std()).mean(),
        "crps": np.mean([crps(*row) for row in zip(mean, std, y, strict=True)]),
        "coverage95": held.mean(),
        "worst_coverage95": np.repeat(held[np.argsort(mean)], 2).reshape(4, -1).mean(1).min(),
        "n": 30,
        "n_dropped": 0,
    }
    assert gp.evaluate(x, y) == pytest.approx(expected)
    assert gp.score(x, y) == pytest.approx(expected["r2"])


def test_results_for_a_store_are_lazy_and_hold_a_snapshot(store):
    gp = at_start(points(9)).fit(X, Y)
    expected = gp.predict(X, return_std=True)
    mean, std = gp.predict(store(X, chunk=70), return_std=True)
    gp.fit(X, -Y)
    assert isinstance(mean, dask.array.Array)
    assert_allclose([mean.compute(), std.compute()], expected, atol=1e-12)


def test_dropped_rows_keep_their_place_in_every_output():
    gp = at_start(points(9), missing="drop").fit(X, Y)
    x = X[:5].copy()
    x[3, 1] = np.inf
    calls = [
        gp.predict,
        gp.residual_variance,
        gp.predict_gradient,
        gp.sample,
        lambda x: gp.loo(x, Y[:5])[1],
        lambda x: gp.predict(x, return_cov=True)[1][:, 0],
    ]
    for call in calls:
        found, clean = call(x), call(X[:5])
        assert np.isnan(found[3]).all()
        assert_allclose(np.delete(found, 3, 0), np.delete(clean, 3, 0), atol=1e-10)
    assert gp.evaluate(x, Y[:5])["n_dropped"] == 1
    for call in (gp.evaluate, gp.objective):
        with pytest.raises(ValueError, match="no usable row"):
            call(x, Y[:5] * np.nan)


@pytest.mark.parametrize("bad", [-1.0, np.nan])
def test_a_bad_known_variance_is_named_by_row(bad):
    known = np.ones(400)
    known[321] = bad
    with pytest.raises(ValueError, match=r"y_variance.*row 321"):
        dsgp.SparseGP(5).fit(X, Y, y_variance=known)


def test_a_fit_with_known_noise_asks_for_it_again():
    gp = at_start(points(9)).fit(X, Y, y_variance=np.full(400, 0.1))
    for call in (gp.evaluate, gp.score, gp.objective, gp.loo, gp.update):
        with pytest.raises(ValueError, match="y_variance=0"):
            call(X, Y)
    assert gp.objective(X, Y, y_variance=0) == pytest.approx(
        at_start(points(9)).fit(X, Y).objective_
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_inducing": 0}, "n_inducing must be a whole number of at least 1"),
        ({"n_inducing": 2.5}, "n_inducing must be a whole number"),
        ({"method": "FITC"}, "method must be one of"),
        ({"method": "exact"}, "use dsgp.ExactGP"),
        ({"pep_power": 0}, "pep_power must be above 0"),
        ({"trend": None}, "trend must be one of"),
        ({"fixed": ["lengthscale"]}, "each name in fixed"),
        ({"inducing": "grid"}, "inducing must be one of"),
        ({"inducing": np.zeros((3, 5))}, r"shape \(M, 2\)"),
        ({"noise_variance": 0}, "cannot be learned"),
        ({"noise_variance": 0, "fixed": "noise"}, "only when y_variance is given"),
        ({"max_time": np.nan}, "max_time must be a number"),
        ({"missing": "skip"}, "missing must be one of"),
        ({"random_state": -1}, "random_state must be"),
        ({"inducing": np.zeros((3, 2)), "jitter": 0}, "raise the noise variance or the jitter"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        dsgp.SparseGP(**options).fit(X, Y)


def test_calls_before_fit(tmp_path):
    with pytest.raises(NotFittedError):
        dsgp.SparseGP().save(tmp_path / "none.dsgp")


def test_the_seed_decides_the_model():
    first, again, other = (
        dsgp.SparseGP(6, max_iter=3, random_state=s).fit(X, Y) for s in (1, 1, 2)
    )
    assert_array_equal(first.inducing_, again.inducing_)
    assert not np.array_equal(first.inducing_, other.inducing_)


def test_a_model_does_not_hold_the_data_or_share_the_users_arrays():
    z = points(9)
    gp = at_start(z).fit(*dense.wavy(50_000))
    expected = gp.predict(X)
    assert len(pickle.dumps(gp)) < 20_000
    z += 1
    gp.inducing_ += 1
    gp.kernel_.lengthscale *= 2
    assert_array_equal(gp.predict(X), expected)


def test_column_names_stay_text_in_html():
    frame = pd.DataFrame(X, columns=["<script>alert(1)</script>", "a&b"])
    html = dsgp.SparseGP(5, max_iter=2).fit(frame, Y).summary()._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in html
    assert "a&amp;b" in html


def test_progress_is_silent_unless_asked_for(capsys, monkeypatch):
    monkeypatch.setattr("dsgp.progress._DELAY", 0)
    dsgp.SparseGP(5, max_iter=2).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("dsgp.progress._LINE_INTERVAL", 0)
    dsgp.SparseGP(5, max_iter=2, verbose=True).fit(X, Y)
    out, err = capsys.readouterr()
    assert not out
    assert "all rows (400 rows), objective" in err
