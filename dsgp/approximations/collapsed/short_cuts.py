"""Cheaper forms of `TwoPass`'s steps, and the conditions under which each is safe.

docs/maths.md derives them: float32 blocks, the projection cache, late whitening, and the short
and folded forms of pass 2.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dsgp import blas
from dsgp.approximations.base import Effort, Evaluation
from dsgp.approximations.basis import Basis, Parameters, row_gradients
from dsgp.approximations.collapsed.cache import CachingBasis, ProjectionCache
from dsgp.approximations.collapsed.methods import Method
from dsgp.approximations.collapsed.posterior import PosteriorSums, SparsePosterior
from dsgp.approximations.collapsed.two_pass import TwoPass, absorb, add_outer, scale_columns
from dsgp.kernels.base import Values
from dsgp.passes import Passes
from dsgp.rows import Rows
from dsgp.sums import Sums, added

#: Up to this `rounding_risk`, the short and folded forms of pass 2 are as good as the plain one.
SAFE_RISK = 1e-5
#: The same for float32, whose gradients only steer: they are then right to about 1%.
_SAFE_FLOAT32_RISK = 0.01
#: Past this risk, float32 gradients near an optimum are more than about a tenth wrong.
_MOST_FLOAT32_RISK = 3.0
#: Up to this risk, a sum that is whitened late moves F by no more than about that much a row.
_LATE_WHITENING_RISK = 1e-7
#: Below this many entries of K_mn, a pass is too short to gain from late whitening.
_LATE_WHITENING_ENTRIES = 2**22


@dataclass(frozen=True, eq=False)
class UnwhitenedSums(Sums):
    A: np.ndarray  # (M, M): the upper triangle of sum w k k'
    b: np.ndarray  # (M,): sum w y k
    c: float  # without the penalty
    prior: float  # sum w k_ii
    n: int


class FastTwoPass(TwoPass):
    """Raises FloatingPointError, as early as it can tell, if float32 would not do."""

    def __init__(
        self, passes: Passes, method: Method, parameters: Parameters, effort: Effort
    ) -> None:
        self.dtype, self.float64 = effort.dtype, effort.dtype == np.float64
        super().__init__(passes, method, parameters, 0.0 if self.float64 else 1e-12)
        self._checked_risk(signal_to_noise=1.0)
        self.cache = ProjectionCache(effort.cache_bytes if method.fold is None else 0)
        whiten = blas.as_dtype(self.basis.whiten, self.dtype)
        self.task_basis = CachingBasis(parameters, whiten, self.basis.memo, self.cache)
        #: Set if pass 1 was whitened late. Its c then lacks the penalty, which pass 2 finds.
        self.unwhitened: UnwhitenedSums | None = None
        self.penalty = 0.0

    def differentiate(self) -> Evaluation:
        with self.cache:
            objective, gradients, posterior = super().differentiate()
        if self.unwhitened:
            return Evaluation(objective - float(self.penalty), gradients, None)
        return Evaluation(objective, gradients, posterior if self.float64 else None)

    def posterior_sums(self) -> PosteriorSums:
        if self._may_whiten_late():
            raw = self.unwhitened = self.passes.reduce(partial(unwhitened_pass, self.basis), cost=1)
            whiten = self.basis.whiten
            a = np.triu(blas.sandwich(whiten, blas.symmetrise(raw.A), transpose=True))
            sums = PosteriorSums(a, whiten @ raw.b, raw.c, n=raw.n)
        else:
            sums = super().posterior_sums()
        self.risk = self._checked_risk(signal_to_noise=np.trace(sums.A) / max(sums.n, 1))
        return sums

    def gradient_sums(self, *terms: Any) -> Any:
        sums = super().gradient_sums(*terms)
        self.penalty = sums.penalty
        return sums

    def row_shares(
        self, posterior: SparsePosterior, b_inverse: np.ndarray
    ) -> tuple[Values, np.ndarray]:
        if self.risk > (SAFE_RISK if self.float64 else _SAFE_FLOAT32_RISK):
            return super().row_shares(posterior, b_inverse)
        a, m, fold = posterior.sums.A, posterior.m, self.method.fold
        if fold is None:
            sums = self.gradient_sums(m, b_inverse, _add_to_q)
            gradients, q = sums.gradients, sums.matrix
        else:
            gradients, q = self._folded_gradients(posterior, b_inverse, fold), (1 - fold) * a
        # 2 dF/dK_mm = L^-T (I - B^-1 - m m' + Q - A) L^-1
        middle = blas.symmetrise(q - a)
        middle -= b_inverse
        blas.ger(blas.add_to_diagonal(middle, 1.0), -m, m)
        return gradients, blas.sandwich(self.basis.whiten, middle)

    def _folded_gradients(
        self, posterior: SparsePosterior, b_inverse: np.ndarray, fold: float
    ) -> Values:
        if self.unwhitened:
            self.penalty = fold * (self.unwhitened.prior - np.trace(posterior.sums.A)) / 2
        folded = blas.sandwich(self.basis.whiten, blas.add_to_diagonal(-b_inverse, fold))
        terms = posterior.alpha.astype(self.dtype), blas.as_dtype(folded, self.dtype)
        return self.passes.reduce(partial(folded_pass, self.task_basis, fold, *terms), cost=2)

    def _may_whiten_late(self) -> bool:
        """Whether to sum k k' and whiten it once. It saves M^2 flops a row, but squares cond(L)."""
        parameters, n_rows = self.basis.parameters, self.passes.n_rows
        size, noise = len(parameters.inducing), parameters.noise_variance
        if self.passes.source.has_weight or not parameters.likelihood.constant_noise:
            return False  # since the risk below would need the rows' largest precision
        long_enough = n_rows >= max(16 * size, _LATE_WHITENING_ENTRIES / size)
        if self.method.power or not (self.float64 and noise and long_enough):
            return False
        risk = rounding_risk(self.basis, parameters.prior_variance / noise, np.float64)
        return risk < min(_LATE_WHITENING_RISK, 0.1 / n_rows)  # A's error must stay far below I

    def _checked_risk(self, signal_to_noise: float) -> float:
        risk = rounding_risk(self.basis, signal_to_noise, self.dtype)
        in_range = 1e-16 < self.basis.parameters.prior_variance < 1e16
        if not (self.float64 or (risk < _MOST_FLOAT32_RISK and in_range)):
            raise FloatingPointError("K_mm is too ill-conditioned, large or small for float32")
        return risk


def rounding_risk(basis: Basis, signal_to_noise: float, dtype: Any) -> float:
    """eps cond(K_mm) variance / s. After pass 1, the last ratio is A's trace per row."""
    return float(np.finfo(dtype).eps) * basis.condition_number * max(signal_to_noise, 1.0)


def unwhitened_pass(basis: Basis, blocks: Iterable[Rows]) -> UnwhitenedSums:
    """Pass 1 for a method with w = 1 / s, with k in place of v."""
    size, parameters = len(basis.whiten), basis.parameters
    a, b = np.zeros((size, size)), np.zeros(size)
    c, prior, n = 0.0, 0.0, 0
    with basis.workspace() as space:
        for rows in blocks:
            w = 1 / parameters.likelihood.noise(rows)[0]
            c += absorb(a, b, basis.cross(rows.x, space)[0], w, rows, space)
            prior += rows.total(w * parameters.kernel.variances(rows.x)[0])
            n += len(rows)
    return UnwhitenedSums(a, b, c, prior, n)


def folded_pass(
    basis: Basis, fold: float, alpha: np.ndarray, folded: np.ndarray, blocks: Iterable[Rows]
) -> Values:
    """Pass 2 as dF/dk = w (r alpha + C k), with C = L^-T (fold I - B^-1) L^-1 given as `folded`."""
    gradients: Values = {}
    with basis.workspace() as space:
        for rows in blocks:
            k, backward = basis.cross(rows.x, space)
            diagonal, diagonal_backward = basis.parameters.kernel.variances(rows.x)
            s, noise_backward = basis.parameters.likelihood.noise(rows)
            w = np.broadcast_to(1 / s, len(rows))
            t = blas.matmul(folded, k, space.array(k.shape))
            r = rows.y - alpha @ k
            variance = fold * diagonal - blas.column_dots(k, t)  # h + fold d
            blas.ger(t, alpha, r)
            scale_columns(t, rows.weighted(1 / s))
            by_s = rows.weighted(w * (w * (r * r + variance) - 1) / 2)
            g = rows.weighted(w * fold / -2)
            gradients = row_gradients(gradients, backward, t, diagonal_backward, g)
            gradients = added(gradients, noise_backward(by_s))
    return gradients


def _add_to_q(total: np.ndarray, by_k: np.ndarray, v: np.ndarray, w: Any, g: Any) -> None:
    """Q = sum (2 g + w) v v'. Under every method its weights are not negative: it is one syrk."""
    add_outer(total, v, np.maximum(2 * g + w, 0))
