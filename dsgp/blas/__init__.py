"""Matrix routines, their threads and their buffers."""

from dsgp.blas.routines import (
    add_to_diagonal,
    as_dtype,
    cho_solve,
    cholesky_upper,
    column_dots,
    dot,
    gemm,
    ger,
    matmul,
    matmul_skinny,
    solve_upper,
    squared_distances,
    symmetrise,
    syrk,
    trmm,
)
from dsgp.blas.square import (
    cholesky,
    gram,
    invert_triangle,
    lower_gram,
    sandwich,
    trmm_left,
    trmm_right,
)
from dsgp.blas.threads import on_threads, one_thread
from dsgp.blas.workspace import Workspace, free_idle_buffers

__all__ = [
    "Workspace",
    "add_to_diagonal",
    "as_dtype",
    "cho_solve",
    "cholesky",
    "cholesky_upper",
    "column_dots",
    "dot",
    "free_idle_buffers",
    "gemm",
    "ger",
    "gram",
    "invert_triangle",
    "lower_gram",
    "matmul",
    "matmul_skinny",
    "on_threads",
    "one_thread",
    "sandwich",
    "solve_upper",
    "squared_distances",
    "symmetrise",
    "syrk",
    "trmm",
    "trmm_left",
    "trmm_right",
]
