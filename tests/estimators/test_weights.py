"""A weight of 2 is the row twice, and a weight of 0 is no row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dsgp
from dsgp.training import scan
from tests import dense
from tests.helpers import NOISE, SE, assert_gradients, at_start, exact_at_start, points

X, Y = dense.wavy(60)
W = np.random.default_rng(1).integers(0, 4, 60)
Z, TEST = points(7), points(9, seed=2)


def repeated(*arrays):
    return [np.repeat(array, W, axis=0) for array in arrays]


@pytest.fixture
def unmerged(monkeypatch):
    """As for many rows, repeats stay apart, and so are a check on the weights."""
    monkeypatch.setattr(scan, "_MERGED_ROWS", 0)


@pytest.mark.parametrize("method", [*dense.METHODS, "exact"])
def test_each_method_against_dense_formulas_on_repeated_rows(method):
    gp = exact_at_start() if method == "exact" else at_start(Z, method=method)
    gp.fit(X, Y, sample_weight=W)
    if method == "exact":
        objective, mean, cov = dense.exact(SE, *repeated(X, Y), NOISE, TEST)
    else:
        objective, mean, cov = dense.sparse(
            method, SE, Z, *repeated(X, Y), NOISE, TEST, jitter=1e-8
        )
    assert_allclose(gp.objective_, objective)
    assert_allclose(
        np.c_[gp.predict(TEST, return_cov=True, include_noise=False)], np.c_[mean, cov], atol=1e-8
    )
    assert (gp.n_rows_, gp.n_dropped_) == (np.count_nonzero(W), 0)
    assert_gradients(gp, X, Y, sample_weight=W + 0.0)


@pytest.mark.parametrize(
    ("gp", "y"),
    [
        (at_start(Z, trend="linear"), Y),
        (at_start(Z, method="vfe", noise="varying"), Y),
        (at_start(Z, noise="student-t"), Y),
        (at_start(Z, target_transform=dsgp.PowerTransform(0.3), trend="constant"), np.exp(Y)),
        (dsgp.SparseGPClassifier(), Y > 0),
        (dsgp.SparseGPClassifier(), np.digitize(Y, [-0.3, 0.5])),
        (dsgp.SparseGPPoissonRegressor(dispersion=0.3), np.round(np.exp(Y))),
    ],
)
def test_each_likelihood_against_repeated_rows(unmerged, gp, y):
    gp.set_params(inducing=Z, kernel=at_start(Z).kernel, jitter=1e-8, max_iter=0)
    value, gradients = gp.fit(*repeated(X, y)).objective(*repeated(X, y), gradient=True)
    scores = gp.evaluate(*repeated(X, y)) | {"n": np.count_nonzero(W)}
    score = gp.score(*repeated(X, y))

    assert_allclose(gp.fit(X, y, sample_weight=W).objective_, value)
    for name, found in gp.objective(X, y, sample_weight=W, gradient=True)[1].items():
        assert_allclose(found, gradients[name], rtol=1e-3, atol=1e-3, err_msg=name)
    assert gp.evaluate(X, y, sample_weight=W) == pytest.approx(scores, rel=1e-4)
    assert gp.score(X, y, W) == pytest.approx(score, rel=1e-4)


def test_a_small_learned_fit_is_that_of_the_repeated_rows_in_any_order():
    weighted = dsgp.SparseGP(8).fit(X[::-1], Y[::-1], W[::-1])
    assert_array_equal(weighted.predict(TEST), dsgp.SparseGP(8).fit(*repeated(X, Y)).predict(TEST))


@pytest.mark.parametrize("make", [exact_at_start, lambda: at_start(Z)])
def test_update_and_a_saved_model_keep_the_weights(make, tmp_path):
    whole = make().fit(X, Y, W)
    make().fit(X[:30], Y[:30], W[:30]).save(tmp_path / "m.dsgp")
    gp = dsgp.load(tmp_path / "m.dsgp").update(X[30:], Y[30:], sample_weight=W[30:])
    assert_allclose(gp.objective_, whole.objective_)
    assert gp.evaluate(X, Y) == pytest.approx(whole.evaluate(X, Y))


@pytest.mark.parametrize("make", [exact_at_start, lambda: at_start(Z)])
def test_a_row_is_left_out_with_all_its_weight(make):
    mean, std = make().fit(X, Y, W + 0.5).loo(X, Y, sample_weight=W + 0.5)
    without = make().fit(X[1:], Y[1:], W[1:] + 0.5).predict(X[:1], return_std=True)
    assert_allclose([mean[:1], std[:1]], without)


def test_a_row_of_no_weight_is_not_missing_whatever_it_holds():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.where(W, Y, np.nan), "w": W})
    assert at_start(Z).fit(table, "y", "w").n_dropped_ == 0
    table.loc[np.argmax(W), "a"] = np.nan
    with pytest.raises(ValueError, match=f"row {np.argmax(W)}"):
        at_start(Z).fit(table, "y", "w")
    with pytest.warns(UserWarning, match="left out 1 of"):
        gp = at_start(Z, missing="drop").fit(table, "y", "w")
    assert gp.evaluate(table)["n_dropped"] == 1


@pytest.mark.parametrize(("weight", "message"), [(-W, "negative"), (0 * W, "weight of zero")])
def test_bad_weights_are_refused(weight, message):
    with pytest.raises(ValueError, match=message):
        at_start(Z).fit(X, Y, weight)
