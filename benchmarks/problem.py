"""A generated problem, which every library builds for itself from the same few numbers."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

NOISE = 0.1


@dataclass(frozen=True)
class Problem:
    rows: int = 100_000
    inputs: int = 8
    size: int = 256
    method: str = "vfe"
    #: dsgp's class names, joined by " + " or by " * ".
    kernel: str = "SquaredExponential"

    def data(self, rows=None):
        """Standard normal inputs, and a smooth function of them with noise."""
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows or self.rows, self.inputs))
        signal = np.sin(x.sum(axis=1) / np.sqrt(self.inputs)) + np.cos(2 * x[:, 0])
        return x, signal + np.sqrt(NOISE) * rng.normal(size=len(x))

    def inducing(self):
        return np.random.default_rng(1).normal(size=(self.size, self.inputs))

    def kernel_from(self, make):
        """The kernel, from a function of a part's name and lengthscales. Every variance is 1."""
        lengths = np.sqrt(self.inputs) * np.linspace(0.75, 1.25, self.inputs)
        names = self.kernel.split()[::2]
        parts = [make(name, lengths * (1 + i)) for i, name in enumerate(names)]
        return reduce(operator.mul if "*" in self.kernel else operator.add, parts)

    @property
    def flops(self):
        """The arithmetic floor: the matrix products of one objective and gradient."""
        return self.rows * self.size**2 * (4 if self.method in ("vfe", "dtc", "sor") else 7)

    def __str__(self):
        kernel = "" if self.kernel == Problem.kernel else f", {self.kernel}"
        return f"{self.method}{kernel}, N={self.rows:,}, D={self.inputs}, M={self.size:,}"
