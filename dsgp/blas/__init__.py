"""Matrix routines, their thread limit and their buffers."""

from dsgp.blas.routines import (
    add_to_diagonal,
    as_dtype,
    cho_solve,
    cholesky,
    column_dots,
    dot,
    gemm,
    ger,
    gram,
    invert_triangle,
    lower_gram,
    matmul_skinny,
    sandwich,
    symmetrise,
    syrk,
    trmm,
    trmm_right,
)
from dsgp.blas.threads import one_thread
from dsgp.blas.workspace import Workspace, free_idle_buffers

__all__ = [
    "Workspace",
    "add_to_diagonal",
    "as_dtype",
    "cho_solve",
    "cholesky",
    "column_dots",
    "dot",
    "free_idle_buffers",
    "gemm",
    "ger",
    "gram",
    "invert_triangle",
    "lower_gram",
    "matmul_skinny",
    "one_thread",
    "sandwich",
    "symmetrise",
    "syrk",
    "trmm",
    "trmm_right",
]
