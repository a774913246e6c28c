"""Three or more classes."""

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn import metrics

import dsgp
from dsgp import kernels as K
from dsgp.cli import main
from tests.helpers import assert_gradients, points

X = points(900)
TRUE = special.softmax(np.column_stack([2 * X[:, 0], 2 * X[:, 1], 2 - (X**2).sum(1)]), axis=1)
CODES = (np.random.default_rng(0).random((900, 1)) > TRUE.cumsum(axis=1)).sum(axis=1)
NAMES = np.array(["east", "n/a-ish", "still"])
HELD = {"inducing": points(7), "kernel": K.Matern52(1.0, 1.5), "jitter": 1e-4, "max_iter": 0}


@pytest.fixture(scope="module")
def gp():
    return dsgp.SparseGPClassifier(12, max_iter=20).fit(X, NAMES[CODES])


def test_the_bound_is_that_of_a_binary_classifier_for_each_class():
    gp = dsgp.SparseGPClassifier(**HELD).fit(X, CODES)
    each = [dsgp.SparseGPClassifier(**HELD).fit(X, k == CODES) for k in range(3)]
    assert_allclose(gp.objective_, sum(one.objective_ for one in each))
    margins = np.column_stack([one.decision_function(X) for one in each])
    assert_allclose(gp.decision_function(X), margins, atol=1e-3)
    assert_gradients(gp, X, CODES, rtol=2e-3)


def test_the_probabilities_are_recovered_and_scored(gp):
    p, y = gp.predict_proba(X), NAMES[CODES]
    assert np.abs(p - TRUE).mean() < 0.035
    assert_allclose(p.sum(axis=1), 1)
    assert_array_equal(gp.predict(X), NAMES[p.argmax(axis=1)])
    scores = gp.evaluate(X, y)
    assert_allclose(scores["log_loss"], metrics.log_loss(y, p))
    assert_allclose(scores["accuracy"], metrics.accuracy_score(y, gp.predict(X)))
    assert_allclose(scores["brier"], ((p - np.eye(3)[CODES]) ** 2).sum(axis=1).mean())
    stated, seen = dsgp.plot.calibration(gp, X, y).containers[0][0].get_data()
    assert np.abs(stated - seen).mean() < 0.04


def test_the_default_kernel_copes_with_a_skewed_input():
    x = np.column_stack([np.exp(3 * X[:, 0]), X[:, 1]])
    gp = dsgp.SparseGPClassifier(12, max_iter=25).fit(x, CODES)
    assert np.abs(gp.predict_proba(x) - TRUE).mean() < 0.045


def test_the_order_of_the_labels_does_not_matter(gp):
    other = dsgp.SparseGPClassifier(12, max_iter=20).fit(X, np.array([7, -1, 3])[CODES])
    assert_allclose(other.predict_proba(X)[:, [2, 0, 1]], gp.predict_proba(X), atol=1e-4)


def test_minibatches_resume_from_a_checkpoint(tmp_path):
    gp = dsgp.SparseGPClassifier(8, batch_size=200, max_iter=10)
    whole = gp.fit(X, CODES).predict_proba(X)
    gp.fit(X, CODES, checkpoint=tmp_path, callback=lambda record: record["stage"] == "minibatches")
    assert_allclose(gp.fit(X, CODES, checkpoint=tmp_path).predict_proba(X), whole, atol=1e-8)
    assert np.abs(whole - TRUE).mean() < 0.05


def test_workers_find_a_class_that_the_sample_misses(client, store):
    x, y = np.tile(X, (80, 1)), np.tile(CODES, 80)
    y[1] = 9
    with pytest.warns(UserWarning, match="only one row may be a mistyped label: 9"):
        here, far = (
            dsgp.SparseGPClassifier(4, max_iter=0).fit(*data, client=on)
            for data, on in [((x, y), None), ([store(x, y, chunk=20_000)], client)]
        )
    assert far.classes_.tolist() == [0, 1, 2, 9]
    assert far.objective_ == here.objective_
    assert_array_equal(far.predict(store(X)).compute(), here.predict(X))


def test_outputs_have_a_column_for_each_class(gp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "wind": NAMES[CODES]})
    table.to_csv("rows.csv", index=False)
    for line in (
        "fit rows.csv --y wind --likelihood bernoulli -m 6 --max-iter 2 -o m.dsgp",
        "predict m.dsgp rows.csv -o out.csv",
    ):
        assert CliRunner().invoke(main, line.split(), catch_exceptions=False).exit_code == 0
    found = pd.read_csv("out.csv")
    assert list(found) == ["probability_east", "probability_n%2Fa-ish", "probability_still"]
    assert_allclose(found, dsgp.load("m.dsgp").predict_proba(table))
    gp.predict_to(X, "out.zarr")
    assert_allclose(zarr.open_group("out.zarr")[found.columns[1]][:], gp.predict_proba(X)[:, 1])


def test_too_many_classes_and_unseen_ones_are_refused(gp):
    with pytest.raises(ValueError, match="more than 100 classes"):
        dsgp.SparseGPClassifier().fit(X, np.arange(900) % 101)
    with pytest.raises(ValueError, match="row 1: 5 is not one of the classes, 0, 1, 2"):
        dsgp.SparseGPClassifier(**HELD).fit(X, CODES).evaluate(X[:2], [0, 5])
