"""The two passes over a task's blocks of rows. Each returns sums, which add across tasks."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from dsgp import blas
from dsgp.blas import Workspace
from dsgp.data.source import Rows
from dsgp.kernels.base import Backward, DiagonalBackward, Values, prefixed
from dsgp.maths.methods import Method
from dsgp.maths.prior import Basis, Parameters, dots
from dsgp.maths.shelf import Shelf

Sums = dict[str, Any]


class Block(Protocol):
    @property
    def x(self) -> np.ndarray: ...
    @property
    def y(self) -> Any: ...
    @property
    def variance(self) -> np.ndarray | None: ...
    @property
    def row(self) -> np.ndarray: ...


def first_pass(
    basis: Basis, method: Method, blocks: Iterable[Block], shelf: Shelf | None = None
) -> Sums:
    """A (its upper triangle), b, c, the row count and the sum of d."""
    space, size = basis.workspace(), len(basis.whiten)
    a, b = np.zeros((size, size), space.dtype), np.zeros(size)
    c, residual, n = 0.0, 0.0, 0
    for block in blocks:
        space.reset()
        held = shelf and shelf.put(basis, block.row[0], block.x)
        v, d, _, _ = held or basis.project(block.x, space)
        s = checked_noise(noise_of(basis.parameters, block))
        w = method.weight(d, s)
        c += _absorb(a, b, space.copy(v) if held and np.ndim(w) else v, w, block.y)
        c -= np.sum(method.penalty(d, s, method.power)[0])
        residual += d.sum()
        n += len(d)
    return {"A": a.astype(float, copy=False), "b": b, "c": c, "residual": residual, "n": n}


def raw_pass(basis: Basis, blocks: Iterable[Block]) -> Sums:
    """Pass 1 where w = 1 / s, with k in place of v and no penalty. "prior" is sum w k_ii."""
    space, size, kernel = basis.workspace(), len(basis.whiten), basis.parameters.kernel
    a, b = np.zeros((size, size)), np.zeros(size)
    c, prior, n = 0.0, 0.0, 0
    for block in blocks:
        space.reset()
        k = kernel.cross(basis.parameters.inducing, block.x, space)[0]
        w = 1 / noise_of(basis.parameters, block)
        c += _absorb(a, b, k, w, block.y)
        prior += np.sum(w * kernel.variances(block.x)[0])
        n += len(block.x)
    return {"A": a, "b": b, "c": c, "prior": prior, "n": n}


def _absorb(a: np.ndarray, b: np.ndarray, v: np.ndarray, w: Any, y: np.ndarray) -> float:
    """Add a block to A and b, and return its share of c but for the penalty."""
    wy = w * y
    b += v @ wy.astype(v.dtype, copy=False)
    add_outer(a, v, w)
    return (np.log(w / (2 * np.pi)) - wy * y).sum() / 2


def second_pass(
    basis: Basis,
    method: Method,
    m: np.ndarray,
    b_inverse: np.ndarray,
    careful: bool,
    shelf: Shelf,
    blocks: Iterable[Block],
) -> Sums:
    """The rows' share of each gradient, their penalty, and an M x M sum for K_mm's share.

    That sum is S if `careful`. Otherwise it is Q = sum (2 g + w) v v' = 2 H + A, whose weights are
    never negative under any method, so that it takes one `syrk`.
    """
    space, size = basis.workspace(), len(basis.whiten)
    total = np.zeros((size, size), space.dtype)
    sums: Sums = {}
    for block in blocks:
        space.reset()
        found = shelf.take(block.row[0]) or basis.project(block.x, space, gradient=True)
        v, d, backward, diagonal_backward = found
        s = noise_of(basis.parameters, block)
        w = method.weight(d, s)
        p, p_by_d, p_by_s = method.penalty(d, s, method.power)
        t = np.matmul(b_inverse, v, out=space.array(v.shape))
        r, h = block.y - m @ v, dots(v, t)
        e = w * (w * (r * r + h) - 1) / 2
        g = method.power * e - p_by_d

        row_weights(t, basis, v, m, w * r, w, g, space)
        if careful:
            blas.gemm(total, t, v)
        else:
            add_outer(total, v, np.maximum(2 * g + w, 0))
        add_gradients(sums, backward, t, diagonal_backward, g)
        add_into(sums, {"noise_variance": (e - p_by_s).sum(), "penalty": np.sum(p)})
    return sums | {"S" if careful else "Q": total.astype(float, copy=False)}


def folded_pass(
    basis: Basis, method: Method, alpha: np.ndarray, folded: np.ndarray, blocks: Iterable[Block]
) -> Sums:
    """Pass 2 as dF/dk = w (r alpha + C k), with C = L^-T (fold I - B^-1) L^-1 given as `folded`."""
    space, kernel = basis.workspace(), basis.parameters.kernel
    sums: Sums = {}
    for block in blocks:
        space.reset()
        k, backward = kernel.cross(basis.parameters.inducing, block.x, space)
        diagonal, diagonal_backward = kernel.variances(block.x)
        w = np.broadcast_to(1 / noise_of(basis.parameters, block), len(diagonal))
        t = np.matmul(folded, k, out=space.array(k.shape))
        r, spread = block.y - alpha @ k, method.fold * diagonal - dots(k, t)  # h + fold d
        blas.ger(t, alpha, r)
        scale(t, w[0] if block.variance is None else w)
        add_gradients(sums, backward, t, diagonal_backward, w * method.fold / -2)
        add_into(sums, {"noise_variance": np.sum(w * (w * (r * r + spread) - 1)) / 2})
    return sums


def row_weights(
    t: np.ndarray,
    basis: Basis,
    v: np.ndarray,
    m: np.ndarray,
    wr: Any,
    w: Any,
    g: Any,
    space: Workspace,
) -> None:
    """Turn t from B^-1 v into dF/dk = L^-T [w r m - w B^-1 v - 2 g v]."""
    scale(t, -w)
    t += np.multiply(v, (-2 * g).astype(v.dtype), out=space.array(v.shape))
    blas.ger(t, m, wr)
    blas.trmm(basis.whiten, t, transpose=True)


def noise_of(parameters: Parameters, block: Block | Rows) -> Any:
    """s: the learned noise variance plus any known one."""
    learned = np.float64(parameters.noise_variance)
    return learned if block.variance is None else learned + block.variance


def checked_noise(s: Any) -> Any:
    """Rows can be conditioned on only if they have some noise."""
    if (s.min() if np.ndim(s) else s) == 0:
        raise ValueError("noise_variance is 0, so every row's y_variance must be above 0")
    return s


def scale(matrix: np.ndarray, weights: Any) -> None:
    """Multiply each column by its weight."""
    matrix *= np.asarray(weights, matrix.dtype)


def add_outer(total: np.ndarray, v: np.ndarray, w: Any) -> None:
    """Add sum w v v' to the upper triangle of total, for w >= 0. This may overwrite v."""
    if np.ndim(w):
        scale(v, np.sqrt(w))
    blas.syrk(total, v, 1.0 if np.ndim(w) else w)


def add_gradients(
    sums: Sums,
    backward: Backward,
    by_k: np.ndarray,
    diagonal_backward: DiagonalBackward,
    by_diagonal: np.ndarray,
) -> None:
    """Add what dF/dk_i and dF/dk_ii give for the inducing inputs and the kernel's parameters."""
    found = backward(by_k)
    add_into(sums, {"inducing": found.a} | prefixed("kernel", found.parameters))
    add_into(sums, prefixed("kernel", diagonal_backward(by_diagonal)))


def add_into(sums: Sums, terms: Values) -> None:
    for name, term in terms.items():
        sums[name] = sums[name] + term if name in sums else term
