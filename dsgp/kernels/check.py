"""The conformance test for kernels."""

from collections.abc import Callable

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.base import Kernel
from dsgp.kernels.hint import Hint


def check_kernel(kernel: Kernel, n_features: int = 3, *, random_state: int = 0) -> None:
    """Raise an AssertionError that names the fault, if a kernel has one.

    On random inputs with `n_features` columns, the kernel must be symmetric and positive
    semi-definite, agree with its own diagonal, work in float32, and give gradients that equal
    finite differences.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"{kernel!r} is not a dsgp.kernels.Kernel")
    rng = np.random.default_rng(random_state)
    a, b = rng.normal(size=(7, n_features)), rng.normal(size=(40, n_features))
    kernel = kernel.resolve(Hint.of(b, rng.normal(size=len(b))))
    b = 0.999 * b  # off the sample's own values, where a warp has its kinks

    def matrix(k: Kernel, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return k.cross(a, b, Workspace())[0]

    square, oblong = matrix(kernel, b, b), matrix(kernel, a, b)
    _agree("k(a, b) and the transpose of k(b, a)", oblong, matrix(kernel, b, a).T)
    _agree("the diagonal and the matrix", kernel.variances(b)[0], square.diagonal())
    eigenvalues = np.linalg.eigvalsh(square)
    if eigenvalues[0] < -1e-9 * eigenvalues[-1]:
        raise AssertionError(
            f"the kernel is not positive definite: eigenvalue {eigenvalues[0]:.3g}"
        )
    single = kernel.cross(a, b, Workspace(np.float32, 1e-5))[0]
    _agree("float32 and float64", single, oblong, 1e-3)
    # A fit meets these short cuts: reused buffers, a memo, and no gradient by the second input.
    quick = Workspace(tolerance=1e-12, both=not kernel.one_sided, memo={})
    kernel.cross(a, b[::-1].copy(), quick)
    quick.reset()
    again, quick_backward = kernel.cross(a, b, quick)
    _agree("a second block and a first", again, oblong)
    _agree("one row and a matrix", kernel.against(a, Workspace()).at(b[0])[0], oblong[:, 0])
    if kernel.shift_invariant:
        _agree("shifted and unshifted inputs", matrix(kernel, a + 1.5, b + 1.5), oblong)

    weights, row_weights = rng.normal(size=oblong.shape), rng.normal(size=len(b))
    found = kernel.cross(a, b, Workspace())[1](weights.copy())
    on_diagonal, of_prior = kernel.variances(b)[1](row_weights), kernel.log_prior()[1]

    for name, gradient in quick_backward(weights.copy()).parameters.items():
        _agree(f"the gradients by {name} in a fit and alone", gradient, found.parameters[name])

    def total(k: Kernel, a: np.ndarray, b: np.ndarray) -> float:
        return float(np.vdot(weights, matrix(k, a, b)))

    _gradient("the first input", found.a, a, lambda v: total(kernel, v, b))
    _gradient("the second input", found.b, b, lambda v: total(kernel, a, v))
    for name, value in kernel.values().items():

        def objective(v: np.ndarray, name: str = name) -> float:
            moved = kernel.with_values({name: v if v.ndim else float(v)})
            return total(moved, a, b) + row_weights @ moved.variances(b)[0] + moved.log_prior()[0]

        gradient = (
            found.parameters.get(name, np.zeros_like(value))
            + on_diagonal.get(name, 0)
            + of_prior[name]
        )
        _gradient(name, gradient, np.asarray(value), objective)


def _gradient(
    name: str, claimed: np.ndarray, at: np.ndarray, function: Callable[[np.ndarray], float]
) -> None:
    numeric = np.zeros(at.shape)
    for index in np.ndindex(at.shape):
        step = np.zeros(at.shape)
        step[index] = 1e-6 * (np.abs(at).max() or 1)
        numeric[index] = (function(at + step) - function(at - step)) / (2 * step[index])
    _agree(f"the gradient by {name} and finite differences", claimed, numeric, 1e-5)


def _agree(what: str, actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-9) -> None:
    if np.shape(actual) != np.shape(expected):
        raise AssertionError(f"{what} differ in shape: {np.shape(actual)} and {np.shape(expected)}")
    error = np.max(np.abs(actual - expected))
    if not error <= tolerance * max(np.max(np.abs(expected)), 1e-3):
        raise AssertionError(f"{what} differ by {error:.3g}")
