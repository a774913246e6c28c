"""The objective and its gradient as docs/maths.md writes them: pass 1, the finish, and pass 2.

`short_cuts.py` replaces steps of `TwoPass` with cheaper ones, where that is safe.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.base import Evaluation, require_rows
from dsgp.approximations.basis import Basis, Parameters, Projection, k_mm_gradients, row_gradients
from dsgp.approximations.collapsed.methods import Method
from dsgp.approximations.collapsed.posterior import PosteriorSums, SparsePosterior
from dsgp.blas import Workspace
from dsgp.kernels.base import Values
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.sums import Sums, added

#: Adds a block's term to pass 2's M x M sum, given that sum, dF/dk, v, w and g.
Accumulate = Callable[[np.ndarray, np.ndarray, np.ndarray, Any, Any], None]


@dataclass(frozen=True, eq=False)
class GradientSums(Sums):
    gradients: Values  # the rows' share of the gradient by each parameter
    matrix: Any  # (M, M): the sum from which K_mm's share follows
    penalty: float  # sum p


class TwoPass:
    """One evaluation of a collapsed objective over the rows of `passes`."""

    def __init__(
        self, passes: Passes, method: Method, parameters: Parameters, tolerance: float = 0.0
    ) -> None:
        self.passes, self.method = passes, method
        self.basis, self.k_mm_backward = Basis.of(parameters, tolerance)
        #: The basis that the tasks are sent.
        self.task_basis = self.basis

    def condition(self) -> SparsePosterior:
        sums = self.posterior_sums()
        require_rows(sums.n, self.passes)
        return SparsePosterior(self.basis, self.method, sums)

    def differentiate(self) -> Evaluation:
        posterior = self.condition()
        gradients, two_df_dkmm = self.row_shares(posterior, blas.gram(posterior.cov_factor))
        gradients = added(gradients, k_mm_gradients(self.k_mm_backward, two_df_dkmm))
        return Evaluation(posterior.objective, gradients, posterior)

    def posterior_sums(self) -> PosteriorSums:
        return self.passes.reduce(partial(first_pass, self.task_basis, self.method), cost=2)

    def row_shares(
        self, posterior: SparsePosterior, b_inverse: np.ndarray
    ) -> tuple[Values, np.ndarray]:
        """The rows' share of each gradient, and 2 dF/dK_mm = -S L^-1 with S = sum (dF/dk) v'."""
        sums = self.gradient_sums(posterior.m, b_inverse, _add_to_s)
        return sums.gradients, -blas.trmm_right(sums.matrix, self.basis.whiten)

    def gradient_sums(
        self, m: np.ndarray, b_inverse: np.ndarray, accumulate: Accumulate
    ) -> GradientSums:
        dtype = self.task_basis.whiten.dtype
        terms = m.astype(dtype), blas.as_dtype(b_inverse, dtype), accumulate
        job = partial(second_pass, self.task_basis, self.method, *terms)
        return self.passes.reduce(job, cost=5)


def first_pass(basis: Basis, method: Method, blocks: Iterable[Rows]) -> PosteriorSums:
    size = len(basis.whiten)
    a, b = np.zeros((size, size), basis.whiten.dtype), np.zeros(size)
    c, total_d, n = 0.0, 0.0, 0
    with basis.workspace() as space:
        for rows in blocks:
            v, d, _, _ = basis.project_rows(rows, space)
            s = basis.parameters.likelihood.positive_noise(rows)
            c += absorb(a, b, v, method.weight(d, s), rows, space)
            c -= rows.total(method.penalty(d, s, method.power)[0])
            total_d += d.sum()
            n += len(rows)
    return PosteriorSums(a.astype(float, copy=False), b, c, total_d, n)


def second_pass(
    basis: Basis,
    method: Method,
    m: np.ndarray,
    b_inverse: np.ndarray,
    accumulate: Accumulate,
    blocks: Iterable[Rows],
) -> GradientSums:
    matrix, penalty = np.zeros_like(basis.whiten), 0.0
    gradients: Values = {}
    with basis.workspace() as space:
        for rows in blocks:
            projection = v, d, _, _ = basis.project_rows(rows, space, gradient=True)
            s, noise_backward = basis.parameters.likelihood.noise(rows)
            w = method.weight(d, s)
            p, p_by_d, p_by_s = method.penalty(d, s, method.power)
            t = blas.matmul(b_inverse, v, space.array(v.shape))
            r, h = rows.y - m @ v, blas.column_dots(v, t)
            e = w * (w * (r * r + h) - 1) / 2
            g = method.power * e - p_by_d

            w, g, by_s = map(rows.weighted, (w, g, e - p_by_s))
            by_k = derivative_by_k(t, basis, v, m, w * r, w, g, space)
            accumulate(matrix, by_k, v, w, g)
            gradients = add_block_gradients(gradients, projection, by_k, g)
            gradients = added(gradients, noise_backward(by_s))
            penalty += rows.total(p)
    return GradientSums(gradients, matrix.astype(float, copy=False), penalty)


def absorb(
    a: np.ndarray, b: np.ndarray, v: np.ndarray, w: Any, rows: Rows, space: Workspace
) -> float:
    """Add a block to A and b, and return its share of c but for the penalty."""
    wy = w * rows.y
    c = rows.total(np.log(w / (2 * np.pi)) - wy * rows.y) / 2
    b += v @ rows.weighted(wy).astype(v.dtype, copy=False)
    w = rows.weighted(w)
    add_outer(a, v if v.flags.writeable or not np.ndim(w) else space.copy(v), w)
    return c


def derivative_by_k(
    t: np.ndarray,
    basis: Basis,
    v: np.ndarray,
    m: np.ndarray,
    wr: Any,
    w: Any,
    g: Any,
    space: Workspace,
) -> np.ndarray:
    """The (M, n) dF/dk = L^-T [w r m - w B^-1 v - 2 g v], written over t = B^-1 v."""
    scale_columns(t, -w)
    t += np.multiply(v, (-2 * g).astype(v.dtype), out=space.array(v.shape))
    blas.ger(t, m, wr)
    return blas.trmm(basis.whiten, t, transpose=True)


def add_block_gradients(total: Values, block: Projection, by_k: np.ndarray, g: Any) -> Values:
    return row_gradients(total, block.backward, by_k, block.diagonal_backward, g)


def add_outer(total: np.ndarray, v: np.ndarray, w: Any) -> None:
    """Add sum w v v' to the upper triangle of total, for w >= 0. An array w overwrites v."""
    if np.ndim(w):
        scale_columns(v, np.sqrt(w))
    blas.syrk(total, v, 1.0 if np.ndim(w) else w)


def scale_columns(matrix: np.ndarray, weights: Any) -> None:
    matrix *= np.asarray(weights, matrix.dtype)


def _add_to_s(total: np.ndarray, by_k: np.ndarray, v: np.ndarray, w: Any, g: Any) -> None:
    blas.gemm(total, by_k, v)
