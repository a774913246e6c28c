"""What a fitted model gives for a block of rows, from which the trend has been removed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsgp.maths.draws import Draws
from dsgp.maths.likelihoods import Likelihood
from dsgp.maths.methods import Method
from dsgp.maths.posterior import Posterior
from dsgp.maths.prior import Basis
from dsgp.maths.sums import Block, Sums, add_into, checked_noise, first_pass, noise_of
from dsgp.maths.trend import Moments, Trend


def prepared(trend: Trend, likelihood: Likelihood, block: Any) -> Any:
    """A block of the user's rows as the GP sees them."""
    if block.y is not None:
        block = block._replace(y=likelihood.encoded(block.y, block.row))
    return trend.remove(block)


@dataclass(frozen=True)
class Outputs:
    """Each method is a job: it gives a row of results for each row, or sums over blocks."""

    posterior: Posterior
    trend: Trend
    likelihood: Likelihood

    def mean(self, block: Block) -> np.ndarray:
        return (self.posterior.mean(block.x) + self.trend.at(block.x))[:, None]

    def latent(self, block: Block) -> np.ndarray:
        """The latent function's mean and variance."""
        return np.column_stack(self._latent(block))

    def predict(self, noisy: bool, block: Block) -> np.ndarray:
        """The mean and the standard deviation."""
        return self._predictive(*self._latent(block), noisy, block)

    def left_out(self, noisy: bool, block: Block) -> np.ndarray:
        mean, variance = self.posterior.left_out(
            block.x, block.y, checked_noise(self._noise(block))
        )
        return self._predictive(mean + self.trend.at(block.x), variance, noisy, block)

    def residual(self, block: Block) -> np.ndarray:
        basis = self.posterior.basis
        return basis.project(block.x, basis.workspace()).d[:, None]

    def slopes(self, with_std: bool, block: Block) -> np.ndarray:
        """The derivative by each input, and if asked then each derivative's standard deviation."""
        slopes = self.posterior.slopes(block.x)
        if self.trend.slope is not None:
            slopes += self.trend.slope
        directions = np.eye(block.x.shape[1]) if with_std else ()
        stds = (np.sqrt(self.posterior.slope_variance(block.x, each)) for each in directions)
        return np.column_stack([slopes, *stds])

    def score(self, blocks: Iterable[Block]) -> Sums:
        sums: Sums = {}
        for block in blocks:
            y = block.y + self.trend.at(block.x)
            add_into(sums, self.likelihood.scores(y, *self._latent(block), self._noise(block)))
            add_into(sums, {"targets": Moments.of_targets(y)})
        return sums

    def _latent(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.posterior.moments(block.x)
        return mean + self.trend.at(block.x), variance

    def _noise(self, block: Block) -> Any:
        return noise_of(self.posterior.parameters, block)

    def _predictive(self, mean: Any, variance: Any, noisy: bool, block: Block) -> np.ndarray:
        result = np.empty((len(mean), 2))
        result[:, 0], variance = self.likelihood.predictive(
            mean, variance, self._noise(block), noisy
        )
        result[:, 1] = np.sqrt(variance)
        return result


def draw(draws: Draws, trend: Trend, block: Block) -> np.ndarray:
    return draws(block.x) + np.reshape(trend.at(block.x), (-1, 1))


def absorbed(basis: Basis, method: Method, trend: Trend, blocks: Iterable[Block]) -> Sums:
    """The sums of pass 1, and the moments of the targets."""
    seen: Sums = {}

    def noted(block: Block) -> Block:
        add_into(seen, {"targets": Moments.of_targets(block.y + trend.at(block.x))})
        return block

    return first_pass(basis, method, map(noted, blocks)) | seen
