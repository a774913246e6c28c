"""A GPU gives the CPU's results.

Each comparison runs on a real card where there is one, and always on a device that keeps its
matrices in NumPy, which tests all but the calls of CuPy.
"""

import pickle
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import dsgp
from dsgp import blas
from dsgp import kernels as K
from dsgp.approximations import Effort
from dsgp.blas.cuda import cuda
from dsgp.blas.device import Device, DeviceMatrix
from dsgp.cli import main
from dsgp.data import MemorySource, Schema
from dsgp.passes import devices
from dsgp.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (700, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.2 * RNG.normal(size=len(X))
NEW = RNG.uniform(-2, 2, (450, 3))


class NumpyDevice(Device):
    xp = np
    upload = download = staticmethod(np.array)

    def __getattr__(self, name):
        routine = getattr(getattr(blas, name, None), "__wrapped__", None)
        if routine is None:
            raise AttributeError(name)

        def call(*arguments, **options):
            plain = [a.array if isinstance(a, DeviceMatrix) else a for a in arguments]
            result = routine(*plain, **options)
            return next((a for a, p in zip(arguments, plain, strict=True) if p is result), result)

        return call


def real_card():
    try:
        return cuda()
    except (ImportError, OSError) as error:
        pytest.skip(f"no GPU: {error}")


@pytest.fixture(params=["numpy", "cuda"])
def on_device(request, monkeypatch):
    """A function that calls another on the device, in several blocks, and checks that it did."""
    device = real_card() if request.param == "cuda" else NumpyDevice()
    made, empty = [], device.empty
    monkeypatch.setattr(device, "empty", lambda *shape: made.append(shape) or empty(*shape))
    monkeypatch.setattr(devices, "cuda", lambda: device)
    monkeypatch.setattr(devices, "_FEWEST_ENTRIES", 100)
    monkeypatch.setattr(devices, "_LONGEST_BLOCK", 400)

    def run(call, used=True):
        made.clear()
        with dask.config.set({"dsgp.device": "cuda"}):
            result = call()
        assert bool(made) == used
        return result

    return run


def assert_same(found, expected, tolerance=1e-8):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[name] for name in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for own, other in zip(found, expected, strict=True):
            assert_same(own, other, tolerance)
    else:
        assert isinstance(found, np.ndarray | np.generic | float | int)
        assert_allclose(found, expected, rtol=0, atol=tolerance * (1 + np.abs(expected).max()))


def compare(on_device, gp, y=Y, **columns):
    gp.fit(X, y, **columns)
    predict = getattr(gp, "predict_proba", lambda x: gp.predict(x, return_std=True))
    for call in (lambda: gp.objective(X, y, gradient=True, **columns), lambda: predict(NEW)):
        assert_same(on_device(call), call())


@pytest.mark.parametrize("method", ["tight", "vfe", "fitc", "pep", "dtc", "sor", "svgp"])
def test_methods(on_device, method):
    gp = dsgp.SparseGP(12, method=method, max_iter=0)
    compare(on_device, gp)
    compare(on_device, gp, y_variance=X[:, 2] ** 2 / 50, sample_weight=1 + np.arange(len(X)) % 3)


class Bessel(K.Stationary):
    """Matern 3/2 through functions that CuPy lacks, and with arrays that are not the space's."""

    def profile(self, distances, space):
        t = np.sqrt(distances.squared(3.0) + 1e-12)
        scale = self.variance * np.sqrt(2 / np.pi)
        slope = special.kv(0.5, t, out=space.array(t.shape)) * t.ravel().reshape(t.shape) ** 0.5
        return K.Profile(scale * t**1.5 * special.kv(1.5, t), scale * slope, -1.5)


@dataclass(eq=False, repr=False)
class PlainNumpy(K.Kernel):
    variance: float = 1.0
    learned = ("variance",)

    def start(self, hint):
        return {}

    def matrix(self, a, b, space):
        gaps = a[:, None] - b
        shape = np.exp(-np.sum(gaps**2, axis=2) / 2)

        def backward(weights):
            by_gaps = -self.variance * (weights * shape)[:, :, None] * gaps
            found = {"variance": np.sum(weights * shape)}
            return K.Gradients(found, by_gaps.sum(axis=1), -by_gaps.sum(axis=0))

        return self.variance * shape, backward


@pytest.mark.parametrize(
    "kernel",
    [
        K.Matern12(),
        K.Matern32(columns=[0, 1]) * K.RationalQuadratic(),
        K.Matern52() + K.Linear() + K.Constant(),
        K.SquaredExponential(lengthscale=[1e-5, 1, 1]) + K.Matern32(),  # needs differences
        K.Periodic(period=3.0),
        K.Warped(K.Projected(K.Matern12() + K.Linear(), rank=2)),
        Bessel(),
        PlainNumpy(),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_kernels(on_device, kernel):
    compare(on_device, dsgp.SparseGP(12, kernel=kernel, max_iter=0))


@pytest.mark.parametrize(
    ("gp", "y"),
    [
        (dsgp.SparseGP(12, noise="varying", trend="linear", max_iter=1), Y),
        (dsgp.SparseGP(12, noise="student-t", max_iter=0), Y),
        (dsgp.SparseGPClassifier(12, max_iter=0), np.digitize(Y, [-0.5, 0.5])),
        (dsgp.SparseGPPoissonRegressor(12, max_iter=0), RNG.poisson(np.exp(Y))),
    ],
    ids=["varying", "student", "classes", "counts"],
)
def test_likelihoods(on_device, gp, y):
    compare(on_device, gp, y)


def test_more_points_than_one_strip_of_a_triangle(on_device):
    compare(on_device, dsgp.SparseGP(300, kernel=K.Matern32(), max_iter=0))


@pytest.mark.parametrize("noise", [0.1, 1e-9])
def test_an_exact_gps_predictions(on_device, noise):
    gp = dsgp.ExactGP(kernel=K.Matern52(), noise_variance=noise, max_iter=0).fit(X[:99], X[:99, 0])
    assert_same(on_device(lambda: gp.predict(X, return_std=True)), gp.predict(X, return_std=True))


def test_other_outputs(on_device):
    gp = dsgp.SparseGP(12, max_iter=0).fit(X, Y)
    for call in (
        lambda: gp.predict(NEW),
        lambda: gp.predict_gradient(NEW, return_std=True),
        lambda: gp.loo(X, Y),
        lambda: gp.evaluate(X, Y)["nlpd"],
    ):
        assert_same(on_device(call), call())
    assert_same(on_device(lambda: gp.sample(NEW, 2), used=False), gp.sample(NEW, 2))


def test_float32_gradients_are_good_enough_to_steer(on_device):
    model = dsgp.SparseGP(12, kernel=K.Matern52(), max_iter=0).fit(X, Y)._model

    def gradients(dtype):
        passes = model.passes(MemorySource(Rows(X, Y), Schema.unnamed(3)), None, "error")
        differentiate = model.settings.approximation.differentiate
        return differentiate(passes, model.posterior.parameters, Effort(dtype)).gradients

    assert_same(on_device(lambda: gradients(np.float32)), gradients(np.float64), 1e-3)


def test_a_fit_is_the_cpus_and_repeats_and_keeps_no_trace_of_the_device(on_device):
    def fit():
        return dsgp.SparseGP(12, max_iter=5).fit(X, Y)

    first, second = on_device(fit), on_device(fit)
    assert_same(first.predict(NEW), fit().predict(NEW), 1e-6)
    assert_array_equal(first.predict(NEW), second.predict(NEW))
    assert b"blas" not in pickle.dumps(first)


def test_vecchia_stays_on_the_cpu(on_device):
    gp = dsgp.VecchiaGP(max_iter=0).fit(X, Y)
    assert_array_equal(on_device(lambda: gp.predict(NEW), used=False), gp.predict(NEW))


def test_workers_use_the_device_that_the_driver_chose(request, store):
    real_card()
    client = request.getfixturevalue("client")
    x = np.random.default_rng(1).uniform(-2, 2, (300_000, 3))
    gp, path = dsgp.SparseGP(32, max_iter=0).fit(X, Y), store(x, np.sin(x[:, 0]), 50_000)
    with dask.config.set({"dsgp.device": "cuda"}):
        found = gp.objective(path, gradient=True, client=client)
        assert_same(found, gp.objective(path, gradient=True), 0)
    assert_same(found, gp.objective(path, gradient=True))
    assert any(client.run(lambda: "cupy" in sys.modules).values())


def test_a_kernel_that_cannot_run_on_the_device_is_told_why(on_device):
    class Flattening(K.Stationary):
        def profile(self, distances, space):
            value = distances.squared(-0.5)
            np.exp(value.ravel(), out=value.ravel())
            value *= self.variance
            return K.Profile(value, value, -0.5)

    gp = dsgp.SparseGP(12, kernel=Flattening(), max_iter=0).fit(X, Y)
    with pytest.raises(TypeError, match="cannot be done on the GPU"):
        on_device(lambda: gp.predict(NEW))


def no_card():
    raise RuntimeError("cudaErrorNoDevice")


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, "needs cupy, from dsgp's 'gpu' extra"),
        (
            SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(memGetInfo=no_card))),
            "finds no usable GPU",
        ),
    ],
)
def test_a_missing_gpu_gives_one_message(cupy, message, monkeypatch, store, tmp_path):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(devices, "cuda", cuda.__wrapped__)
    with dask.config.set({"dsgp.device": "cuda"}), pytest.raises(Exception, match=message):
        dsgp.SparseGP(5).fit(X, Y)
    words = ["fit", store(X, Y), "-o", str(tmp_path / "model.dsgp"), "--device", "cuda"]
    result = CliRunner().invoke(main, words)
    assert result.exit_code == 1 and message in result.output
    assert devices.chosen_device() is None


def test_an_unknown_device_is_refused():
    with dask.config.set({"dsgp.device": "gpu"}), pytest.raises(ValueError, match='"cuda", not'):
        dsgp.SparseGP(5).fit(X, Y)
