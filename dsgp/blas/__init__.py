"""Matrix routines, their thread limit and their buffers."""

from dsgp.blas.routines import (
    cholesky,
    dot,
    gemm,
    ger,
    gram,
    inverted,
    lower_gram,
    mirrored,
    narrowed,
    sandwich,
    shifted,
    solved,
    syrk,
    thin,
    trmm,
    trmm_right,
)
from dsgp.blas.threads import one_thread
from dsgp.blas.workspace import Pool, Workspace

__all__ = [
    "Pool",
    "Workspace",
    "cholesky",
    "dot",
    "gemm",
    "ger",
    "gram",
    "inverted",
    "lower_gram",
    "mirrored",
    "narrowed",
    "one_thread",
    "sandwich",
    "shifted",
    "solved",
    "syrk",
    "thin",
    "trmm",
    "trmm_right",
]
