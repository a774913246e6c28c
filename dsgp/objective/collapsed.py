"""One evaluation: pass 1, the M x M algebra, pass 2."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from dsgp import blas
from dsgp.kernels.base import Backward, Values, prefixed
from dsgp.maths.methods import Method
from dsgp.maths.posterior import SparsePosterior
from dsgp.maths.prior import Basis, Parameters
from dsgp.maths.sums import add_into, first_pass, folded_pass, second_pass

#: Up to this `rounding_risk`, the shorter forms of pass 2 are as good as the careful one.
SAFE_RISK = 1e-5
#: The same for float32, whose gradients only steer: they are then right to about 1%.
_SAFE_NARROW_RISK = 0.01


class Reduce(Protocol):
    def __call__(self, job: Callable[[Any], Any], *, products: float) -> Any:
        """Sum `job` over all rows. It costs `products` times M^2 flops a row."""


def condition(reduce: Reduce, method: Method, parameters: Parameters) -> SparsePosterior:
    """The posterior and the objective, in one pass."""
    with blas.one_thread:
        basis, _ = Basis.of(parameters)
        return SparsePosterior(
            basis, method, reduce(partial(first_pass, basis, method), products=2)
        )


def differentiate(
    reduce: Reduce, method: Method, parameters: Parameters, dtype: Any = np.float64
) -> tuple[SparsePosterior, Values]:
    """The posterior and the objective's gradient, in two passes with blocks of `dtype`."""
    with blas.one_thread:
        basis, backward = Basis.of(parameters)
        narrow = basis.narrowed(dtype)
        sums = reduce(partial(first_pass, narrow, method), products=2)
        posterior = SparsePosterior(basis, method, sums)
        m, b_inverse, whiten = posterior.m, blas.gram(posterior.root), basis.whiten
        identity = np.eye(len(m))
        careful = rounding_risk(posterior, dtype) > (
            SAFE_RISK if dtype == np.float64 else _SAFE_NARROW_RISK
        )

        if method.fold is not None and not careful:
            folded = blas.narrowed(blas.sandwich(whiten, method.fold * identity - b_inverse), dtype)
            job = partial(folded_pass, narrow, method, posterior.alpha.astype(dtype), folded)
            found = reduce(job, products=2)
            twice_h = -method.fold * sums["A"]
        else:
            terms = m.astype(dtype), blas.narrowed(b_inverse, dtype), careful
            found = reduce(partial(second_pass, narrow, method, *terms), products=5)
            if careful:
                by_k_mm = blas.trmm(whiten, found.pop("S").T.copy(), transpose=True).T.copy()
                return posterior, through_k_mm(found, backward, -by_k_mm)
            twice_h = found.pop("Q") - sums["A"]
        inner = blas.mirrored(twice_h) + identity - b_inverse - np.outer(m, m)
        return posterior, through_k_mm(found, backward, blas.sandwich(whiten, inner))


def through_k_mm(found: Values, backward: Backward, twice: np.ndarray) -> Values:
    """Add K_mm's share to the rows' gradients, given twice dF/dK_mm.

    Only the kernel's first argument is differentiated, as in the rows' share. Where `twice` comes
    from S, the rounding errors of the two shares then cancel.
    """
    parameters, by_first, _ = backward(twice)
    halves = {name: value / 2 for name, value in parameters.items()}
    add_into(found, {"inducing": by_first} | prefixed("kernel", halves))
    return found


def rounding_risk(posterior: SparsePosterior, dtype: Any) -> float:
    """eps cond(K_mm) variance / s, in which the last ratio is A's trace per row."""
    signal_to_noise = np.trace(posterior.sums["A"]) / posterior.sums["n"]
    return float(np.finfo(dtype).eps) * posterior.basis.condition * max(signal_to_noise, 1.0)
