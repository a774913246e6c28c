"""Jobs that read no rows and use no CPU, for the workers of `scale_cluster`."""

import time
from typing import Any, Self

import numpy as np


class Sum:
    """Is as large as a matrix on the wire, and costs nothing to make or to add."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix

    def __add__(self, other: Self) -> Self:
        return self

    def __sizeof__(self) -> int:
        return self.matrix.nbytes


def sleep(parameters: np.ndarray, seconds: float, blocks: Any) -> Sum:
    time.sleep(seconds)
    return Sum(parameters[0])


def nothing(blocks: Any) -> int:
    return 0
