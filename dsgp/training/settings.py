"""An estimator's arguments, checked."""

import hashlib
import json
from dataclasses import dataclass, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from dsgp.approximations import METHODS, Approximation, approximation_for
from dsgp.approximations.unknown_mean import WithUnknownMean
from dsgp.durations import seconds
from dsgp.kernels import Kernel, SquaredExponential
from dsgp.likelihoods import FAMILIES, NOISES, Likelihood
from dsgp.preparation.transform import PowerTransform, transform_from_record
from dsgp.preparation.trend import TRENDS
from dsgp.training.inducing import STRATEGIES

#: The budget of `n_inducing="auto"`.
MOST_AUTO_INDUCING = 1024
#: These say when to stop or what to show, not what the model is.
_INCIDENTAL = ("max_iter", "tol", "max_time", "verbose", "warm_start")
#: The methods that are defined for Gaussian noise alone.
_CONJUGATE_ONLY = ("fitc", "pep", "dtc", "sor")
_SINCE_VERSION_2 = ("n_neighbors", "noise", "target_transform", "dispersion", "unknown_mean")


@dataclass(frozen=True)
class Settings:
    """The arguments of any estimator, under the names by which they are stored.

    `ExactGP` has the method "exact".
    """

    likelihood: str = "gaussian"
    n_inducing: int | str = 256
    method: str = "tight"
    pep_power: float = 0.5
    batch_size: int | str = "auto"
    kernel: Kernel | str | None = None
    noise_variance: float | None = None
    trend: str = "constant"
    inducing: Any = "auto"
    fixed: Any = ()
    max_iter: int | None = None
    tol: float | None = None
    max_time: float | None = None
    warm_start: bool = False
    jitter: float | str = "auto"
    missing: str = "error"
    random_state: Any = 0
    verbose: bool | str = "auto"
    # Format version 1 had none of these. Each default is what a version 1 model did.
    n_neighbors: int | str = "auto"
    noise: Any = "gaussian"
    target_transform: Any = None
    dispersion: Any = None
    unknown_mean: bool = False
    #: This one is a path, and so is never stored.
    temp_dir: Any = None

    @property
    def held(self) -> frozenset[str]:
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed or ())

    @property
    def likelihood_class(self) -> type[Likelihood]:
        return FAMILIES[self.likelihood]

    @property
    def approximation(self) -> Approximation:
        return approximation_for(self.method, self.pep_power, self.likelihood_class)

    @property
    def fitted_approximation(self) -> Approximation:
        """What updates and loads the model's posterior, once `approximation` has trained it."""
        wrapped = self.unknown_mean and self.trend != "zero"
        return WithUnknownMean(self.approximation) if wrapped else self.approximation

    @property
    def automatic_kernel(self) -> bool:
        """Whether the kernel is to be chosen from the data."""
        return self.kernel == "auto"

    @property
    def noises(self) -> list[str]:
        """The kinds of noise among which a fit may choose. A warm start gives the last fit's."""
        if self.noise != "auto":
            return [getattr(self.noise, "name", self.noise)]
        any_noise = self.method not in _CONJUGATE_ONLY
        return [name for name, kind in NOISES.items() if kind.conjugate or any_noise]

    @property
    def start_kernel(self) -> Kernel:
        """The given kernel, or else the default one."""
        return self.kernel if isinstance(self.kernel, Kernel) else SquaredExponential()

    def inducing_count(self, n_rows: int) -> int:
        """M, unless the rows turn out to have fewer distinct inputs. For "auto", the most."""
        given = isinstance(self.inducing, np.ndarray)
        most = MOST_AUTO_INDUCING if self.n_inducing == "auto" else int(self.n_inducing)
        return len(self.inducing) if given else min(most, n_rows)

    def check(self) -> None:
        if self.method == "vecchia":
            self._check_vecchia()
        else:
            self._check_inducing_only()
        number = self.likelihood_class.target == "number"
        one_of("trend", self.trend, TRENDS if number else TRENDS[:2])
        if not isinstance(self.target_transform, PowerTransform):
            one_of("target_transform", self.target_transform, (None, "log", "power", "auto"))
        check_missing(self.missing)
        one_of("unknown_mean", self.unknown_mean, (True, False))
        one_of("verbose", self.verbose, ("auto", True, False))
        for name in sorted(self.held):
            one_of("each name in fixed", name, ("inducing", "kernel", "noise"))
        if isinstance(self.inducing, str):
            one_of("inducing", self.inducing, ("auto", *STRATEGIES))
        if not (isinstance(self.kernel, Kernel | None) or self.automatic_kernel):
            raise TypeError(
                f'kernel must be from dsgp.kernels, such as Matern32(), or "auto", '
                f"not {self.kernel!r}"
            )
        at_least("batch_size", self.batch_size, Integral, 1, "auto")
        at_least("max_iter", self.max_iter, Integral, 0, None)
        at_least("dispersion", self.dispersion, Real, 0, "auto", None)
        at_least("jitter", self.jitter, Real, 0, "auto")
        for name in ("noise_variance", "tol", "max_time"):
            at_least(name, getattr(self, name), Real, 0, None)
        if not (isinstance(self.pep_power, Real) and 0 < self.pep_power <= 1):
            raise ValueError(
                f"pep_power must be above 0 and at most 1, not {self.pep_power!r}; "
                'its limit at 0 is method="vfe"'
            )
        if self.noise_variance == 0 and "noise" not in self.held:
            raise ValueError('a noise_variance of 0 cannot be learned from: add "noise" to fixed')

    def _check_inducing_only(self) -> None:
        if self.method != "exact":
            one_of("method", self.method, (*METHODS, "svgp"))
        at_least("n_inducing", self.n_inducing, Integral, 1, "auto")
        one_of("noise", self.noise, (*NOISES, "auto"))
        if self.method in _CONJUGATE_ONLY and not NOISES[self.noises[0]].conjugate:
            raise ValueError(
                f'method="{self.method}" has no form for noise="{self.noise}": leave method out'
            )

    def _check_vecchia(self) -> None:
        at_least("n_inducing", self.n_inducing, Integral, 0, "auto")
        at_least("n_neighbors", self.n_neighbors, Integral, 0, "auto")
        both = ["varying", "student-t"]
        if not (isinstance(self.noise, tuple | list) and sorted(self.noise) == sorted(both)):
            one_of("noise", self.noise, ("auto", "gaussian", *both, tuple(both)))

    def check_weight(self, given: bool) -> None:
        if given and not self.approximation.takes_weights:
            raise ValueError(f'the method "{self.method}" does not take sample_weight')

    def check_exposure(self, given: bool) -> None:
        if given and self.likelihood_class.target != "count":
            raise ValueError(
                "exposure is for counts: use SparseGPPoissonRegressor (--likelihood poisson)"
            )

    def to_record(self) -> dict[str, Any]:
        record = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "temp_dir"}
        if isinstance(self.kernel, Kernel):
            record["kernel"] = self.kernel.to_record()
        if isinstance(self.target_transform, PowerTransform):
            record["target_transform"] = self.target_transform.to_record()
        record["fixed"] = sorted(self.held)
        if not isinstance(self.random_state, Integral):
            record["random_state"] = None
        return _storable(record)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        kernel = record["kernel"]
        kernel = Kernel.from_record(kernel) if isinstance(kernel, dict) else kernel
        built: dict[str, Any] = {"kernel": kernel, "fixed": tuple(record["fixed"])}
        built["target_transform"] = transform_from_record(record.get("target_transform"))
        return cls(**record | built)

    def identity(self) -> dict[str, str | None]:
        """A digest of each setting that shapes the model.

        One that version 1 lacks is None at its default, as it is in a checkpoint of that version.
        """
        record = {k: v for k, v in self.to_record().items() if k not in _INCIDENTAL}
        unset = (k for k in _SINCE_VERSION_2 if record[k] == getattr(Settings, k))
        return {k: digest(v) for k, v in record.items()} | dict.fromkeys(unset)


def check_missing(missing: Any) -> bool:
    """Whether rows with a missing value that is not filled in are dropped."""
    one_of("missing", missing, ("error", "drop", "impute"))
    return bool(missing != "error")


def seed_of(random_state: Any) -> int:
    """A whole number as it is, or else one drawn from the generator, or afresh for None."""
    if random_state is None or isinstance(
        random_state, np.random.RandomState | np.random.Generator
    ):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    at_least("random_state", random_state, Integral, 0, None)
    return int(random_state)


def digest(value: Any) -> str:
    """A hash of a record of JSON values and arrays."""

    def hashed(array: Any) -> Any:
        array = np.asarray(array)
        return (
            [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
            if array.ndim
            else array.item()
        )

    return hashlib.sha256(json.dumps(value, default=hashed, sort_keys=True).encode()).hexdigest()[
        :32
    ]


def _storable(value: Any) -> Any:
    """The value with each duration as a string, and each sequence as a list."""
    if isinstance(value, timedelta | np.timedelta64):
        return f"{seconds(value):.9f}s"
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, dict):
        return {name: _storable(item) for name, item in value.items()}
    if isinstance(value, str) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufM"):
        return value
    return [_storable(item) for item in value] if np.iterable(value) else value


def one_of(name: str, value: Any, choices: Any) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def at_least(name: str, value: Any, kind: type, least: int, *special: Any) -> None:
    if isinstance(value, str | None) and value in special:
        return
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value < np.inf:  # type: ignore
        wanted = "a whole number" if kind is Integral else "a number"
        others = "".join(f", or {item!r}" for item in special)
        raise ValueError(f"{name} must be {wanted} of at least {least}{others}, not {value!r}")
