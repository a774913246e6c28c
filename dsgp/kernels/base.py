"""What all kernels share: named parameters, a choice of columns, + and *."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels.hint import Hint

Values = dict[str, Any]  # a float or an array for each parameter's name


class Gradients(NamedTuple):
    """The gradient of sum(G * k(a, b)), for a matrix of weights G."""

    parameters: Values
    a: np.ndarray
    b: np.ndarray


Backward = Callable[[np.ndarray], Gradients]
DiagonalBackward = Callable[[np.ndarray], Values]


class Derivative(NamedTuple):
    """A kernel, and its derivatives as b moves along a direction."""

    value: np.ndarray  # k(a, b)
    slope: np.ndarray  # its derivative by b
    variance: Any  # k(b, b)
    rise: Any  # the derivative of k(b, b') by b', at b' = b
    curvature: Any  # that by both b and b': the prior variance of the function's derivative


#: From n rows to (count, n) features, whose products sum to the kernel on average.
Features = Callable[[np.ndarray], np.ndarray]


class Step(NamedTuple):
    """How an optimiser should move a parameter: by what amount, and whether in its logarithm."""

    size: Any = 1.0
    logarithmic: bool = True


@dataclass(eq=False, repr=False)
class Kernel:
    """A covariance function.

    A subclass is a dataclass that lists its `learned` fields and defines `start`, `matrix` and
    `diagonal`. These see only the kernel's own columns.

    Parameters
    ----------
    columns : names or positions, optional
        The inputs that the kernel reads; by default, all.
    fixed : names
        The kernel's own parameters to hold at their start values.
    """

    columns: Any = field(default=None, kw_only=True)
    fixed: Any = field(default=(), kw_only=True)

    learned: ClassVar[tuple[str, ...]] = ()
    classes: ClassVar[dict[str, type["Kernel"]]] = {}
    #: Once every value is filled in, the names of the inputs that it was filled in for, if any.
    _inputs: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        Kernel.classes[cls._class_name()] = cls
        methods = cls.matrix, cls.diagonal, cls.cross, cls.variances
        if not all(method.__module__.startswith("dsgp.kernels.") for method in methods):
            # A parent's short cuts stand for its own formulas, and not for the ones written here.
            cls.one_sided, cls.against = Kernel.one_sided, Kernel.against  # type: ignore

    def start(self, hint: Hint) -> Values:
        """A start value for each field that needs one: the user's, or one found from `hint`."""
        raise NotImplementedError

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        """k(a, b) in an array from `space`, and a function from weights to gradients.

        That function may overwrite the weights, and needs the matrix to be left as it is.
        """
        raise NotImplementedError

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        """k(x, x) for each row, and a function from a weight for each row to gradients."""
        raise NotImplementedError

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        """Needed only for the std of `predict_gradient`."""
        raise TypeError(f"{type(self).__name__} does not define `derivative`, which this needs")

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        """Random features for rows near a, each unbiased by itself. Needed only for `sample`."""
        raise TypeError(f"{type(self).__name__} does not define `features`, which this needs")

    def inverse_lengths(self, width: int) -> np.ndarray:
        """How fast the correlation falls along each of `width` inputs; 0 if it does not."""
        return np.zeros(width)

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        """Steps for the parameters that are not best moved by factors of e."""
        return {}

    @property
    def shift_invariant(self) -> bool:
        """Whether adding a constant to an input leaves the kernel as it is."""
        return False

    @property
    def one_sided(self) -> bool:
        """Whether it finds its parameters' gradients without those by its second argument."""
        return False

    # The same, on all the columns of the data.

    def cross(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        if self.columns is None:
            return self.matrix(a, b, space)
        value, backward = self.matrix(self.own(a), self.own(b), space)

        def widened(weights: np.ndarray) -> Gradients:
            parameters, da, db = backward(weights)
            return Gradients(parameters, self.widen(da, a.shape[1]), self.widen(db, b.shape[1]))

        return value, widened

    def against(self, a: np.ndarray, space: Workspace) -> "Against":
        return Against(self, a, space)

    def variances(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        return self.diagonal(self.own(x))

    def cross_derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        return self.derivative(self.own(a), self.own(b), self.own(direction), space)

    def cross_features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        return partial(chain, self.own, self.features(self.own(a), count, rng))

    def sensitivity(self, width: int) -> np.ndarray:
        own_width = width if self.columns is None else len(self.columns)
        return self.widen(self.inverse_lengths(own_width), width)

    def own(self, x: np.ndarray) -> np.ndarray:
        """The kernel's own columns of x."""
        return x if self.columns is None else x.take(self.columns, axis=-1)

    def widen(self, own: np.ndarray, width: int) -> np.ndarray:
        """Values for the kernel's own columns, with zeros for the others."""
        if self.columns is None:
            return own
        full = np.zeros((*own.shape[:-1], width))
        full[..., list(self.columns)] = own
        return full

    def __call__(self, a: Any, b: Any = None) -> np.ndarray:
        """The covariance matrix between the rows of a and of b, which defaults to a."""
        a = np.asarray(a, dtype=float)
        b = a if b is None else np.asarray(b, dtype=float)
        return self.resolve(Hint.of(a)).cross(a, b, Workspace())[0]

    # Parameters. Those of a part are named as in scikit-learn: `k1__lengthscale`.

    def resolve(self, hint: Hint) -> Self:
        """A copy that is ready to compute: values filled in, checked, and times in seconds."""
        unknown = set(self._fixed_names()) - set(self.learned)
        if unknown:
            raise ValueError(
                f"{type(self).__name__} cannot fix {', '.join(map(repr, sorted(unknown)))}: "
                f"its parameters are {', '.join(self.learned) or 'those of its parts'}"
            )
        result, names = copy.copy(self), list(hint.names)
        hint = replace(hint, raw=self._inputs is not None)
        if self._inputs and names and self._inputs != names:  # find the same inputs in other data
            chosen = (
                range(len(self._inputs))
                if self.columns is None
                else np.ravel(self.columns).tolist()
            )
            result.columns = [self._inputs[c] if isinstance(c, int) else c for c in chosen]
        if result.columns is not None:
            result.columns = hint.positions(result.columns)
            hint = hint.take(result.columns)
        vars(result).update(self.start(hint), fixed=self._fixed_names(), _inputs=names)
        return result

    def values(self) -> Values:
        found = {name: getattr(self, name) for name in self.learned}
        for prefix, part in self._parts():
            found |= prefixed(prefix, part.values())
        return found

    def with_values(self, values: Values) -> Self:
        result = copy.copy(self)
        vars(result).update({name: values[name] for name in self.learned if name in values})
        for prefix, part in self._parts():
            setattr(result, prefix, part.with_values(unprefixed(prefix, values)))
        return result

    def steps(self, hint: Hint) -> dict[str, Step]:
        """A step for each parameter that is not fixed."""
        hint = hint if self.columns is None else hint.take(self.columns)
        special, fixed = self.own_steps(hint), self._fixed_names()
        found = {name: special.get(name, Step()) for name in self.learned if name not in fixed}
        for prefix, part in self._parts():
            found |= prefixed(prefix, part.steps(self.hint_for_parts(hint)))
        return found

    def hint_for_parts(self, hint: Hint) -> Hint:
        return hint

    def _fixed_names(self) -> tuple[str, ...]:
        return (self.fixed,) if isinstance(self.fixed, str) else tuple(sorted(self.fixed or ()))

    def _parts(self) -> Iterator[tuple[str, "Kernel"]]:
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Kernel))

    def get_params(self, deep: bool = True) -> Values:
        found = {f.name: getattr(self, f.name) for f in sorted(fields(self), key=_keywords_last)}
        if deep:
            for prefix, part in self._parts():
                found |= prefixed(prefix, part.get_params())
        return found

    def set_params(self, **params: Any) -> Self:
        for key, value in sorted(params.items(), key=lambda item: "__" in item[0]):
            name, _, rest = key.partition("__")
            if name not in self.get_params(deep=False):
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}")
            if rest:
                value = copy.copy(getattr(self, name)).set_params(**{rest: value})
            setattr(self, name, value)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    # Storage, by class name: a file never makes dsgp import or run anything.

    @classmethod
    def _class_name(cls) -> str:
        built_in = cls.__module__.startswith("dsgp.kernels.")
        return cls.__name__ if built_in else f"user.{cls.__name__}"

    def to_record(self) -> Values:
        params = self.get_params(deep=False)
        parts = {name: params.pop(name).to_record() for name, _ in self._parts()}
        return {
            "class": self._class_name(),
            "params": params,
            "parts": parts,
            "inputs": self._inputs,
        }

    @staticmethod
    def from_record(record: Values) -> "Kernel":
        if record["class"] not in Kernel.classes:
            name = record["class"].removeprefix("user.")
            raise TypeError(f"the kernel {name} is not one of dsgp's: import its class first")
        parts = {name: Kernel.from_record(part) for name, part in record["parts"].items()}
        params = {k: tuple(v) if isinstance(v, list) else v for k, v in record["params"].items()}
        kernel = Kernel.classes[record["class"]](**params, **parts)
        vars(kernel)["_inputs"] = record["inputs"]
        return kernel

    def __add__(self, other: "Kernel") -> "Kernel":
        return Kernel.classes["Sum"](self, other) if isinstance(other, Kernel) else NotImplemented  # type: ignore

    def __mul__(self, other: "Kernel") -> "Kernel":
        if not isinstance(other, Kernel):
            return NotImplemented
        return Kernel.classes["Product"](self, other)  # type: ignore

    def __repr__(self) -> str:
        defaults = {f.name: f.default for f in fields(self)}
        shown = (
            f"{name}={_short(value)}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Against:
    """A kernel between fixed points and one row at a time. A subclass may take a short cut."""

    def __init__(self, kernel: Kernel, a: np.ndarray, space: Workspace) -> None:
        self.kernel, self.a, self.space = kernel, a, space

    def at(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """k(a, x) as a vector, and k(x, x)."""
        k = self.kernel.cross(self.a, x[None], self.space)[0]
        return k.ravel(), float(self.kernel.variances(x[None])[0][0])


def chain(inner: Callable[[np.ndarray], Any], outer: Features, x: np.ndarray) -> np.ndarray:
    return outer(inner(x))


def prefixed(prefix: str, values: Values) -> Values:
    return {f"{prefix}__{name}": value for name, value in values.items()}


def unprefixed(prefix: str, values: Values) -> Values:
    start = f"{prefix}__"
    return {k.removeprefix(start): v for k, v in values.items() if k.startswith(start)}


def _keywords_last(item: Any) -> tuple[bool, bool]:
    return bool(item.kw_only), item.name in ("columns", "fixed")


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        formats: Any = {"float": "{:.4g}".format}
        text = np.array2string(value, separator=", ", formatter=formats, threshold=12)
        return " ".join(text.split())
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
