"""A user's kernel gets no short cut that is wrong for it, and cannot crash or mislead a model."""

import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dsgp
from dsgp import kernels as K
from dsgp.blas import Workspace

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 3, (40, 1))
Y = np.cos(2 * X[:, 0]) + 0.1 * RNG.normal(size=40)
PLAIN = K.SquaredExponential(0.7, 1.0)


def fitted(kernel):
    options = {"noise_variance": 0.01, "trend": "zero", "jitter": 1e-10, "max_iter": 0}
    return dsgp.SparseGP(kernel=kernel, inducing=X, **options).fit(X, Y)


class Even(K.SquaredExponential):
    def matrix(self, a, b, space):
        (first, back1), (second, back2) = super().matrix(a, b, space), super().matrix(-a, b, space)

        def backward(weights):
            p, q = back1(weights.copy()), back2(weights)
            found = {name: p.parameters[name] + q.parameters[name] for name in p.parameters}
            return K.Gradients(found, p.a - q.a, p.b + q.b)

        return first + second, backward


class Swapped(K.SquaredExponential):
    def matrix(self, a, b, space):
        value, backward = super().matrix(b, a, space)

        def transposed(weights):
            found = backward(weights.T.copy())
            return K.Gradients(found.parameters, found.b, found.a)

        return value.T, transposed


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [(Even(0.7, 1.0), lambda a, b: PLAIN(a, b) + PLAIN(-a, b)), (Swapped(0.7, 1.0), PLAIN)],
    ids=["even", "swapped"],
)
def test_a_parents_matrix_may_be_called_on_other_points(kernel, formula):
    K.check_kernel(kernel)
    new = np.linspace(-3, 3, 13)[:, None]
    weights = np.linalg.solve(formula(X, X) + 0.01 * np.eye(40), formula(X, new))
    variance = np.diag(formula(new, new) - formula(new, X) @ weights)
    gp = fitted(kernel)
    mean, std = gp.predict(new, return_std=True)
    assert_allclose(mean, Y @ weights, atol=1e-4)
    assert_allclose(std**2, variance + 0.01, atol=1e-4)
    assert_allclose(gp.predict(new[:1]), mean[:1], atol=1e-6)


def test_short_cuts_are_kept_until_the_formula_changes():
    class Doubled(K.Sum):
        def matrix(self, a, b, space):
            return super().matrix(2 * a, 2 * b, space)

    for kernel in (PLAIN + PLAIN, PLAIN * PLAIN, type("Renamed", (K.Matern32,), {})()):
        assert kernel.shift_invariant
        assert kernel.one_sided
    for kernel in (Even(), Doubled(PLAIN, PLAIN)):
        assert not kernel.shift_invariant
        assert not kernel.one_sided


def test_a_parents_spectrum_and_derivative_are_not_used_for_a_new_formula():
    class Rough(K.SquaredExponential):
        profile = K.Matern12.profile

    with pytest.raises(TypeError, match="`features`"):
        fitted(Even()).sample(X, 1)
    with pytest.raises(TypeError, match="`derivative`"):
        fitted(Even()).predict_gradient(X, return_std=True)
    with pytest.raises(TypeError, match="`frequencies`"):
        fitted(Rough()).sample(X, 1)


@pytest.mark.parametrize("method", ["matrix", "diagonal"])
def test_a_wrong_shape_is_an_error(method):
    def short(self, *args):
        value, backward = getattr(K.Matern32, method)(self, *args)
        return value[:-1], backward

    kernel = type("Short", (K.Matern32,), {method: short})()
    for use in (fitted, K.check_kernel):
        with pytest.raises(ValueError, match=f"Short.{method} gave an array of shape"):
            use(kernel)


def test_a_matrix_in_another_precision_is_converted():
    class Single(K.SquaredExponential):
        def matrix(self, a, b, space):
            return super().matrix(a, b, Workspace(np.float32))

    found = [
        dsgp.SparseGP(5, kernel=k(0.7, 1), max_iter=0).fit(X, Y) for k in (Single, type(PLAIN))
    ]
    assert_allclose(found[0].predict(X), found[1].predict(X), atol=1e-3)


def test_another_class_of_the_same_name_does_not_load(tmp_path):
    gp = fitted(type("Mine", (K.Matern32,), {})() + K.Constant())
    gp.save(tmp_path / "mine.dsgp")
    for other in (K.Matern52, K.Constant):  # with the same fields, and with others
        type("Mine", (other,), {})
        with pytest.raises(TypeError, match=r"Mine .* does not compute the kernel that was saved"):
            dsgp.load(tmp_path / "mine.dsgp")
    type("Mine", (K.Matern32,), {})  # as when a notebook's cell is run again
    assert (dsgp.load(tmp_path / "mine.dsgp").predict(X) == gp.predict(X)).all()


def test_a_record_without_a_probe_needs_one_class_of_its_name():
    record = type("Older", (K.Matern32,), {})().resolve(K.Hint.of(X)).to_record()
    del record["probe"]
    assert type(K.Kernel.from_record(record)).__name__ == "Older"
    type("Older", (K.Matern52,), {"__module__": "elsewhere"})
    with pytest.raises(TypeError, match="import only one"):
        K.Kernel.from_record(record)


def test_only_equal_terms_of_a_sum_start_apart():
    class MyMatern32(K.Matern32):
        pass

    hint = K.Hint.of(X)
    three = (K.Matern32() + K.Matern32() + K.Matern32()).resolve(hint)
    lengths = [k.lengthscale[0] for k in (three.k1.k1, three.k1.k2, three.k2)]
    assert_allclose(lengths, X.std() / np.array([1, 4, 16]))
    assert_allclose((MyMatern32() + K.Matern32()).resolve(hint).k2.lengthscale, X.std())


def test_twenty_thousand_named_columns_resolve_quickly():
    names = tuple(f"c{i}" for i in range(20_000))
    ones = np.ones(len(names))
    hint = K.Hint(np.outer([0, 2], ones), np.zeros(2), 1, ones, ones, names, (), (*range(20_000),))
    started = time.process_time()
    assert K.Matern32(2.0, columns=names[::-1]).resolve(hint).columns[0] == 19_999
    assert time.process_time() - started < 3  # comparing every pair takes a minute
