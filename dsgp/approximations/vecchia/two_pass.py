"""The objective and its gradient as docs/maths.md writes them: pass 1, the finish, and pass 2.

S is a block's context followed by its own rows, R = U'U its residual covariance, and W the own
rows of U^-T. The targets are (n, P): P independent draws that share all the parameters.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dsgp import blas
from dsgp.approximations.basis import Basis, k_mm_gradients
from dsgp.approximations.vecchia.blocks import Blocks
from dsgp.approximations.vecchia.prior import Points, Prior
from dsgp.blas import Workspace
from dsgp.blas.batched import CholeskyStack
from dsgp.kernels.base import Backward, Values
from dsgp.kernels.parameters import prefixed
from dsgp.sums import Sums, added

#: This share of its diagonal is added to the trend's part of A, which may be all but singular.
_TREND_RIDGE = 1e-13


@dataclass(frozen=True, eq=False)
class BlockSums(Sums):
    A: np.ndarray  # (M + p, M + p): sum (W V')'(W V'), with the trend's basis beside V'
    b: np.ndarray  # (M + p, P): sum (W V')'(W y)
    square: np.ndarray  # (P,): sum |W y|^2
    log_norm: float  # sum log diag(W) - n log(2 pi) / 2
    n: int

    def negated(self) -> Self:
        return type(self)(-self.A, -self.b, -self.square, -self.log_norm, -self.n)

    def to_record(self) -> Values:
        found = {"A": self.A, "b": self.b, "square": self.square}
        return found | {"log_norm": self.log_norm, "n": self.n}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        return cls(record["A"], record["b"], record["square"], record["log_norm"], record["n"])


@dataclass(frozen=True, eq=False)
class GradientSums(Sums):
    gradients: Values  # the blocks' share of the gradient by each parameter
    by_v: np.ndarray  # (M, M): sum dF/dV V'
    #: The blocks' log density given the coefficients m.
    log_density: float


class Coefficients:
    """The finish: u and beta have the precision B = A + (I for u), and the mean m = B^-1 b."""

    def __init__(self, sums: BlockSums, n_inducing: int) -> None:
        self.sums, self.n_inducing = sums, n_inducing
        is_u = np.arange(len(sums.A)) < n_inducing
        prior_precision = np.where(is_u, 1.0, _TREND_RIDGE * sums.A.diagonal())
        self.factor = blas.cholesky_upper(blas.add_to_diagonal(sums.A.copy(), prior_precision))
        whitened = blas.solve_upper(self.factor, sums.b.copy(), transpose=True)
        #: (P,) y' Sigma^-1 y, with the trend at its best fit.
        self.square = sums.square - (whitened**2).sum(axis=0)
        self.m = blas.solve_upper(self.factor, whitened)
        self.half_log_det = float(np.log(self.factor.diagonal()[:n_inducing]).sum())

    @property
    def objective(self) -> float:
        return float(np.sum(self.sums.log_norm - self.half_log_det - self.square / 2))

    @cached_property
    def cov_factor(self) -> np.ndarray:
        """The upper triangular C with B^-1 = C C'. Its first M rows and columns are u's alone."""
        return blas.solve_upper(self.factor, np.eye(len(self.factor)))


def first_pass(prior: Prior, blocks: Blocks) -> BlockSums:
    rows, size = blocks.rows, prior.n_features
    points, s = prior.points(rows.x), prior.noise(rows)[0]
    columns = np.column_stack([points.features, rows.y])
    whitened, log_norm = [], _repeats(prior, blocks)[0]
    with prior.workspace(points) as space:
        for sets, n_context in blocks.stacks:
            factors = prior.with_nugget(partial(_factors, prior, points, s, sets, space))[0]
            solved = factors.solve_columns(columns.take(sets, axis=0))[:, n_context:]
            whitened.append(solved.reshape(-1, columns.shape[1]))
            log_norm += _log_norm(factors, n_context)
    stacked = np.concatenate(whitened, dtype=float)
    gram = stacked.T @ stacked
    square = gram.diagonal()[size:].copy()
    return BlockSums(gram[:size, :size], gram[:size, size:], square, log_norm, len(stacked))


def second_pass(
    prior: Prior, m: np.ndarray, cov_factor: np.ndarray, blocks: Blocks
) -> GradientSums:
    """`cov_factor` is the (M, M) C with C C' the covariance of u at the fitted trend."""
    rows, size, n_targets = blocks.rows, prior.n_inducing, m.shape[1]
    points, (s, noise_backward) = prior.points(rows.x), prior.noise(rows)
    scaled_factor = np.sqrt(n_targets) * cov_factor
    residuals = rows.y.reshape(len(rows), -1) - points.features @ m
    q = np.hstack([residuals, points.v @ scaled_factor])  # Q', as (n, P + M)
    by_u, by_v, by_s = np.empty(points.u.shape), np.empty(points.v.shape), np.empty(len(rows))
    inner: Values = {}
    log_density, by_repeats = _repeats(prior, blocks)
    log_density *= n_targets
    with prior.workspace(points) as space:
        for sets, n_context in blocks.stacks:
            factorise = partial(_factors, prior, points, s, sets, space, gradient=True)
            factors, backward = prior.with_nugget(factorise)
            whitened = factors.solve_columns(q.take(sets, axis=0))
            square = np.sum(whitened[:, n_context:, :n_targets] ** 2, dtype=float)
            log_density += n_targets * _log_norm(factors, n_context) - square / 2

            g, a = _derivative_by_k(factors, whitened, n_context, n_targets, space)
            by_s[sets] = g.diagonal(axis1=1, axis2=2)
            if size:  # dF/dV = (m e' - B^-1 V) W'W - 2 V G
                by_v[sets] = a @ np.hstack([m[:size], -scaled_factor]).T - 2 * g @ points.v[sets]
            found = backward(g.reshape(sets.size, -1))
            inner, by_u[sets.ravel()] = added(inner, found.parameters), 2 * found.a

    if points.cross_backward:  # dF/dK_mS = L^-T dF/dV
        found = points.cross_backward(prior.basis.whiten.T @ by_v.T)
        inner, by_u = added(inner, found.parameters), np.vstack([found.a, by_u + found.b])
    by_kernel, by_x = points.pullback(inner, by_u)
    gradients = {"inducing": by_x[:size]} | prefixed("kernel", by_kernel)
    gradients |= added(noise_backward(by_s), {k: n_targets * v for k, v in by_repeats.items()})
    return GradientSums(gradients, by_v.T @ points.v, log_density)


def finish_gradients(prior: Prior, sums: GradientSums) -> Values:
    """Adds K_mm's share: 2 dF/dK_mm = -L^-T sym(sum dF/dV V') L^-1."""
    if not prior.n_inducing:
        return sums.gradients
    basis, backward = Basis.of(prior.parameters)
    two_df_dkmm = -blas.sandwich(basis.whiten, (sums.by_v + sums.by_v.T) / 2)
    return added(sums.gradients, k_mm_gradients(backward, two_df_dkmm))


def differentiate(prior: Prior, reduce: Any, n_targets: int = 1) -> tuple[float, Values]:
    """F and its gradients. `reduce(job)` is the sum of `job(blocks)` over all groups of blocks.

    With no inducing points and no trend there are no coefficients to find, and no pass 1.
    """
    size = prior.n_inducing
    if not prior.n_features:
        sums = reduce(partial(second_pass, prior, np.empty((0, n_targets)), np.empty((0, 0))))
        return sums.log_density, sums.gradients
    found = Coefficients(reduce(partial(first_pass, prior)), size)
    sums = reduce(partial(second_pass, prior, found.m, found.cov_factor[:size, :size]))
    return found.objective, finish_gradients(prior, sums)


def _derivative_by_k(
    factors: CholeskyStack, whitened: np.ndarray, n_context: int, n_targets: int, space: Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """Each block's G = dF/dK_SS = (a'a + a'p + p'a - P W'W) / 2, and a', from U^-T Q'.

    Here a = Q W'W and p = Q W0'W0, where W0 is the context's rows of U^-T.
    """
    count, n, width = whitened.shape
    own, context, n_own = slice(n_context, None), slice(n_context), n - n_context
    left = space.stack(count, n, 2 * width + n_own)
    a, p, w = np.split(left, [width, 2 * width], axis=2)
    left.fill(0)
    a[:, own], p[:, context] = whitened[:, own], whitened[:, context]
    w[:, range(n_context, n), range(n_own)] = 1
    factors.solve_columns(left, transpose=True)  # now a', p' and W'
    right = np.multiply(left, -n_targets / 2, out=space.stack(*left.shape))
    right[:, :, :width], right[:, :, width : 2 * width] = (a + p) / 2, a / 2
    return np.matmul(left, right.transpose(0, 2, 1), out=space.stack(count, n, n)), a


def _factors(
    prior: Prior,
    points: Points,
    s: np.ndarray,
    sets: np.ndarray,
    space: Workspace,
    nugget: float,
    gradient: bool = False,
) -> tuple[CholeskyStack, Backward]:
    """Start a new stack of blocks in `space`, with their U."""
    space.reset()
    r, backward = prior.residual_covariances(points, sets, s[sets] + nugget, space, gradient)
    return CholeskyStack(r, sets.shape[1]), backward


def _repeats(prior: Prior, blocks: Blocks) -> tuple[float, Values]:
    """The log density of w equal rows less that of their mean, summed; and its gradients."""
    if blocks.rows.weight is None:
        return 0.0, {}
    rows = blocks.rows.take(blocks.own)
    (s, backward), w = prior.parameters.likelihood.noise(rows), rows.weighted(1.0)
    return -float(np.sum((w - 1) * np.log(2 * np.pi * s) + np.log(w))) / 2, backward(
        (1 - w) / (2 * s)
    )


def _log_norm(factors: CholeskyStack, n_context: int) -> float:
    pivots = factors.pivots[:, n_context:]
    return float(-np.log(pivots).sum(dtype=float) - pivots.size * np.log(2 * np.pi) / 2)
