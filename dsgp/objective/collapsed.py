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
from dsgp.maths.shelf import Shelf
from dsgp.maths.sums import Sums, add_into, first_pass, folded_pass, raw_pass, second_pass

#: Up to this `rounding_risk`, the shorter forms of pass 2 are as good as the careful one.
SAFE_RISK = 1e-5
#: The same for float32, whose gradients only steer: they are then right to about 1%.
_SAFE_NARROW_RISK = 0.01
#: Past this one, float32 gradients near an optimum are more than about a tenth wrong.
_NARROW_RISK = 3.0
#: Up to this one, a sum that is whitened late moves F by less than 1e-9 a row.
_RAW_RISK = 1e-7
#: Below this many entries of K_mn, a pass is too short to gain from that.
_RAW_ENTRIES = 2**22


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
    reduce: Reduce,
    method: Method,
    parameters: Parameters,
    n_rows: int,
    dtype: Any = np.float64,
    shelf: Shelf | None = None,
) -> tuple[SparsePosterior, Values]:
    """The posterior and the objective's gradient, in two passes with blocks of `dtype`.

    Raises FloatingPointError, as early as it can tell, if float32 would not do.
    """
    wide = dtype == np.float64
    shelf = shelf if shelf and method.fold is None else Shelf()
    shelf.clear()
    with blas.one_thread:
        basis, backward = Basis.of(parameters, 0.0 if wide else 1e-12)
        _checked_risk(basis, 1.0, dtype)
        narrow, whiten = basis.narrowed(dtype), basis.whiten
        if raw := wide and _may_whiten_late(basis, method, n_rows):
            sums = _whitened(reduce(partial(raw_pass, basis), products=1), whiten)
        else:
            sums = reduce(partial(first_pass, narrow, method, shelf=shelf), products=2)
        risk = _checked_risk(basis, np.trace(sums["A"]) / sums["n"], dtype)
        careful = risk > (SAFE_RISK if wide else _SAFE_NARROW_RISK)
        posterior = SparsePosterior(basis, method, sums)
        posterior.rough = raw or not wide
        m, b_inverse = posterior.m, blas.gram(posterior.root)

        if method.fold is not None and not careful:
            folded = blas.sandwich(whiten, blas.shifted(-b_inverse, method.fold))
            terms = posterior.alpha.astype(dtype), blas.narrowed(folded, dtype)
            found = reduce(partial(folded_pass, narrow, method, *terms), products=2)
            found["Q"] = (1 - method.fold) * sums["A"]
            penalty = method.fold * (sums["prior"] - np.trace(sums["A"])) / 2 if raw else 0.0
        else:
            terms = m.astype(dtype), blas.narrowed(b_inverse, dtype)
            found = reduce(partial(second_pass, narrow, method, *terms, careful, shelf), products=5)
            penalty = found.pop("penalty")
        if raw:
            posterior.objective -= float(penalty)

        if careful:
            twice = -blas.trmm_right(found.pop("S"), whiten)
        else:
            twice = blas.mirrored(found.pop("Q") - sums["A"])
            twice -= b_inverse
            blas.ger(blas.shifted(twice, 1.0), -m, m)
            blas.sandwich(whiten, twice)
        return posterior, through_k_mm(found, backward, twice)


def _may_whiten_late(basis: Basis, method: Method, n_rows: int) -> bool:
    """Whether to sum k k' and whiten that once. It saves M^2 flops a row, but squares cond(L)."""
    size, noise = len(basis.whiten), basis.parameters.noise_variance
    if method.power or not noise or n_rows < max(16 * size, _RAW_ENTRIES / size):
        return False
    risk = rounding_risk(basis, basis.parameters.prior_variance / noise, np.float64)
    return risk < min(_RAW_RISK, 0.1 / n_rows)  # the second keeps A's error far below B's I


def _whitened(raw: Sums, whiten: np.ndarray) -> Sums:
    a = np.triu(blas.sandwich(whiten, blas.mirrored(raw["A"]), transpose=True))
    return raw | {"A": a, "b": whiten @ raw["b"]}


def through_k_mm(found: Values, backward: Backward, twice: np.ndarray) -> Values:
    """Add K_mm's share to the rows' gradients, given twice dF/dK_mm.

    Only the kernel's first argument is differentiated, as in the rows' share. Where `twice` comes
    from S, the rounding errors of the two shares then cancel.
    """
    parameters, by_first, _ = backward(twice)
    halves = {name: value / 2 for name, value in parameters.items()}
    add_into(found, {"inducing": by_first} | prefixed("kernel", halves))
    return found


def rounding_risk(basis: Basis, signal_to_noise: float, dtype: Any) -> float:
    """eps cond(K_mm) variance / s. After pass 1, the last ratio is A's trace per row."""
    return float(np.finfo(dtype).eps) * basis.condition * max(signal_to_noise, 1.0)


def _checked_risk(basis: Basis, signal_to_noise: float, dtype: Any) -> float:
    risk = rounding_risk(basis, signal_to_noise, dtype)
    comfortable = risk < _NARROW_RISK and 1e-16 < basis.parameters.prior_variance < 1e16
    if dtype != np.float64 and not comfortable:
        raise FloatingPointError("K_mm is too ill-conditioned, large or small for float32")
    return risk
