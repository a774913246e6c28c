"""Minibatches, classes and counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn import metrics

import dsgp
from dsgp import kernels as K
from dsgp.approximations import Effort
from dsgp.approximations.variational.bound import maximise
from dsgp.data import MemorySource, Rows, Schema
from dsgp.likelihoods.count_mixtures import PoissonLogNormal
from dsgp.passes import Passes
from tests import dense
from tests.helpers import assert_gradients, at_start, points

X, F = dense.wavy(800, noise=0)
RNG = np.random.default_rng(1)
LABELS = RNG.random(800) < stats.norm.cdf(2 * F)
COUNTS = RNG.poisson(np.exp(F + 1))
KINDS = [(dsgp.SparseGPClassifier, LABELS), (dsgp.SparseGPPoissonRegressor, COUNTS)]


def test_natural_gradients_reach_the_collapsed_bound_and_its_gradients():
    y = F + 0.1 * np.random.default_rng(1).normal(size=800)
    gp = at_start(points(9), method="vfe").fit(X, y)
    passes = Passes(MemorySource(Rows(X, y), Schema.unnamed(2)), 9)
    parameters = gp._model.posterior.parameters
    found = maximise(passes, parameters, Effort(), gradient=True)
    value, gradients = gp.objective(X, y, gradient=True)
    assert_allclose(found.posterior.objective, value, rtol=1e-10)
    for name, gradient in gradients.items():
        assert_allclose(found.gradients[name], gradient, rtol=1e-6)


def test_svgp_with_a_full_batch_is_vfe():
    x, y = dense.wavy(300)
    full = dsgp.SparseGP(8, method="svgp", batch_size=300).fit(x, y)
    assert_allclose(full.objective_, dsgp.SparseGP(8, method="vfe").fit(x, y).objective_)


def test_minibatches_alone_climb_to_the_bound_on_a_sorted_store(store):
    x, y = dense.wavy(100_000, 1)
    order = np.argsort(x[:, 0])
    path = store(x[order], y[order], chunk=7000)
    gp = dsgp.SparseGP(10, method="svgp", batch_size=1000, max_iter=0, warm_start=True).fit(path)
    start = gp.objective_
    gp.set_params(max_iter=600).fit(path)
    best = dsgp.SparseGP(10, method="vfe").fit(path).objective_
    assert {record["stage"] for record in gp.history_} == {"minibatches"}
    assert (best - start) / len(x) > 0.3
    assert (best - gp.objective_) / len(x) < 0.01
    assert_allclose(gp.objective(path), gp.objective_)


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_gradients(kind, y):
    gp = kind(inducing=points(7), kernel=K.Matern52(1.0, 1.5), jitter=1e-4, max_iter=0).fit(X, y)
    assert_gradients(gp, X, y, rtol=2e-3)


@pytest.mark.parametrize("batch_size", ["auto", 200])
def test_the_classifier_recovers_the_probabilities(batch_size):
    gp = dsgp.SparseGPClassifier(16, batch_size=batch_size).fit(X, LABELS)
    p = gp.predict_proba(X)
    assert np.abs(p[:, 1] - stats.norm.cdf(2 * F)).mean() < 0.04
    assert_allclose(p.sum(axis=1), 1)
    assert_array_equal(gp.predict(X), p[:, 1] > 0.5)
    loss = metrics.log_loss(LABELS, p)
    assert gp.evaluate(X, LABELS) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(LABELS, gp.predict(X)),
            "log_loss": loss,
            "nlpd": loss,
            "brier": metrics.brier_score_loss(LABELS, p[:, 1]),
            "n": 800,
            "n_dropped": 0,
        }
    )


def test_separable_classes():
    y = X[:, 0] + X[:, 1] > 0.3
    gp = dsgp.SparseGPClassifier(10).fit(X, y)
    assert gp.converged_
    assert gp.score(X, y) > 0.99
    assert gp.evaluate(X, y)["log_loss"] < 0.04


@pytest.mark.parametrize("level", [0.2, 100, 10_000])
def test_counts_small_and_large(level):
    rate = level * np.exp(F)
    y = np.random.default_rng(1).poisson(rate)
    gp = dsgp.SparseGPPoissonRegressor(30).fit(X, y)
    mean, std = gp.predict(X, return_std=True)
    assert gp.converged_
    assert np.median(np.abs(mean - rate) / np.sqrt(rate)) < 0.25
    assert_allclose(np.mean(((y - mean) / std) ** 2), 1, atol=0.2)
    scores = gp.evaluate(X, y)
    assert_allclose(scores["deviance"], metrics.mean_poisson_deviance(y, mean))
    assert_allclose(gp.score(X, y), metrics.d2_tweedie_score(y, mean, power=1))


@pytest.mark.parametrize(
    ("y", "mean", "variance"), [(0, 0.5, 2.0), (7, 1.0, 0.3), (10_000, 9.0, 0.1)]
)
def test_the_density_of_a_count(y, mean, variance):
    def integrand(f):
        return stats.poisson.pmf(y, np.exp(f)) * stats.norm.pdf(f, mean, variance**0.5)

    expected = integrate.quad(integrand, -12, 12, points=np.log(y + 1) + np.arange(-3, 4) / 30)[0]
    found = PoissonLogNormal(np.array([mean]), np.array([variance]), True).log_density(
        np.array([y])
    )
    assert_allclose(found, np.log(expected), atol=1e-5)


@pytest.mark.parametrize(
    "names", [("late", "on time"), ("0", "1"), (False, True), (-1, 1), (3.0, 7.0)]
)
def test_labels_come_back_as_given_also_from_a_file(names, tmp_path):
    y = pd.Series(np.where(LABELS, names[1], names[0]))
    gp = dsgp.SparseGPClassifier(8, max_iter=3).fit(X, y)
    plain = dsgp.SparseGPClassifier(8, max_iter=3).fit(X, LABELS)
    gp.save(tmp_path / "classes.dsgp")
    loaded = dsgp.load(tmp_path / "classes.dsgp")
    assert loaded.classes_.tolist() == list(names)
    assert (loaded.predict(X).dtype == bool) == (y.dtype == bool)
    assert_allclose(loaded.predict_proba(X), plain.predict_proba(X), atol=1e-8)
    assert loaded.score(X, y) == np.mean(loaded.predict(X) == y)


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_a_store_on_workers_gives_the_same_model(kind, y, client, store, tmp_path):
    x, y = np.tile(X, (50, 1)), np.tile(y, 50)
    here = kind(6, max_iter=2).fit(x, y)
    kind(6, max_iter=2).fit(store(x, y, chunk=7000), client=client).save(tmp_path / "far.dsgp")
    far = dsgp.load(tmp_path / "far.dsgp")
    assert far.objective_ == here.objective_
    assert_allclose(far.predict(store(X)).compute(), here.predict(X))


@pytest.mark.parametrize(
    ("kind", "y", "bad", "message"),
    [
        (*KINDS[0], 0.5, "0.5 is not one of the classes, 0, 1"),
        (*KINDS[1], -1, "-1 is negative"),
        (*KINDS[1], 2.5, "2.5 is not a whole number"),
    ],
)
def test_a_target_that_cannot_be_used_is_named_by_row(kind, y, bad, message):
    y = y.astype(float)
    y[613] = bad
    with pytest.raises(ValueError, match=f"row 613: {message}"):
        kind(5).fit(X, y)
