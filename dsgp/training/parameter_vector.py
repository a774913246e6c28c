"""Parameters in the data's units, as the unitless vector that an optimiser moves."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsgp.approximations.basis import Parameters
from dsgp.kernels.base import Step, Values, prefixed
from dsgp.kernels.hint import Hint
from dsgp.sums import added

#: An inducing input's natural step is a lengthscale, up to this many standard deviations.
_LONGEST_STEP = 1.0


@dataclass(frozen=True)
class ParameterVector:
    """The vector is zero at `origin`. The noise variance stays above `noise_floor`."""

    origin: Parameters
    steps: dict[str, Step]  # of the free parameters, with the inducing inputs last
    noise_floor: float

    @classmethod
    def at(cls, origin: Parameters, hint: Hint, fixed: Collection[str], floor: float) -> Self:
        steps: dict[str, Step] = {}
        if "kernel" not in fixed:
            steps |= prefixed("kernel", origin.kernel.steps(hint))
        if "noise" not in fixed:
            steps |= origin.likelihood.steps()
            origin = origin.with_values({"noise_variance": max(origin.noise_variance, 2 * floor)})
        if "inducing" not in fixed:
            steps["inducing"] = Step(hint.spread, logarithmic=False)
        return cls(origin, steps, floor)

    @cached_property
    def _origins(self) -> dict[str, np.ndarray]:
        values = self.origin.values()
        return {name: np.asarray(values[name]) for name in self.steps}

    def groups(self) -> np.ndarray:
        """For each coordinate, 0 for a hyperparameter, or its inducing input's number from 1."""
        hyper = np.zeros(sum(v.size for k, v in self._origins.items() if k != "inducing"), int)
        size, width = self.origin.inducing.shape if "inducing" in self.steps else (0, 0)
        return np.append(hyper, np.repeat(np.arange(1, size + 1), width))

    def units(self, parameters: Parameters) -> np.ndarray:
        """Each coordinate's natural step at these parameters."""
        units = np.ones(sum(value.size for value in self._origins.values()))
        if "inducing" in self.steps:
            z, spread = parameters.inducing, self.steps["inducing"].size
            inverse_length = parameters.kernel.local_sensitivity(z) * spread
            units[-z.size :].reshape(z.shape)[:] = 1 / np.hypot(inverse_length, 1 / _LONGEST_STEP)
        return units

    def parameters(self, vector: np.ndarray, jitter: float) -> tuple[Parameters, Values]:
        """The parameters at a vector, and the derivative of each by its coordinate."""
        origins, values, slopes, start = self._origins, {}, {}, 0
        floors = self.origin.likelihood.floors | {"noise_variance": self.noise_floor}
        for name, step in self.steps.items():
            origin, floor = origins[name], floors.get(name, 0.0)
            move = vector[start : start + origin.size].reshape(origin.shape)
            value, slopes[name] = _moved(origin - floor, step, move)
            values[name] = value + floor if origin.ndim else float(value + floor)
            start += move.size
        return self.origin.with_values(values | {"jitter": jitter}), slopes

    def to_record(self) -> Values:
        steps = {name: [step.size, step.logarithmic] for name, step in self.steps.items()}
        return {"origin": self.origin.to_record(), "steps": steps, "noise_floor": self.noise_floor}

    @classmethod
    def from_record(cls, record: Values) -> Self:
        steps = {name: Step(*step) for name, step in record["steps"].items()}
        return cls(Parameters.from_record(record["origin"]), steps, record["noise_floor"])


def with_prior(parameters: Parameters, objective: float, gradients: Values) -> tuple[float, Values]:
    """What an optimiser climbs: the objective plus the log priors, and its gradients."""
    log_prior, by_name = parameters.kernel.log_prior()
    noise_prior, by_noise = parameters.likelihood.log_prior()
    gradients = added(gradients, prefixed("kernel", by_name) | by_noise)
    return objective + log_prior + noise_prior, gradients


def chain_rule(gradients: Values, slopes: Values) -> np.ndarray:
    """Gradients by parameter name, as the gradient by the vector."""
    return np.concatenate([np.empty(0), *(np.ravel(gradients[k] * v) for k, v in slopes.items())])


def _moved(origin: Any, step: Step, move: np.ndarray) -> tuple[Any, Any]:
    """The value after a move, and its derivative by the move."""
    if not step.logarithmic:
        return origin + step.size * move, step.size
    value = origin * np.exp(step.size * move)
    return value, value * step.size
