"""Named parameters. Those of a part are named as in scikit-learn: `k1__lengthscale`."""

import copy
from collections.abc import Iterator
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

Values = dict[str, Any]  # a float or an array for each parameter's name


class Step(NamedTuple):
    """How an optimiser should move a parameter: by what amount, and whether in its logarithm."""

    size: Any = 1.0
    logarithmic: bool = True


@dataclass(eq=False, repr=False)
class Parameterised:
    """A dataclass with `learned` fields. Fields that hold another of its kind are its parts."""

    learned: ClassVar[tuple[str, ...]] = ()

    def _parts(self) -> Iterator[tuple[str, Any]]:
        return ((k, v) for k, v in vars(self).items() if isinstance(v, Parameterised))

    def values(self) -> Values:
        """The learned parameters, with those of the parts."""
        found = {name: getattr(self, name) for name in self.learned}
        for prefix, part in self._parts():
            found |= prefixed(prefix, part.values())
        return found

    def with_values(self, values: Values) -> Self:
        """A copy with those of its learned parameters replaced that `values` names."""
        own = {name: values[name] for name in self.learned if name in values}
        parts = {name: part.with_values(unprefixed(name, values)) for name, part in self._parts()}
        return self.with_attributes(**own, **parts)

    def with_attributes(self, **attributes: Any) -> Self:
        result = copy.copy(self)
        vars(result).update(attributes)
        return result

    def log_prior(self) -> tuple[float, Values]:
        """The log prior density up to a constant, and its gradient by every name in `values`."""
        density, own = self.own_log_prior()
        gradients = dict.fromkeys(self.learned, 0.0) | own
        for prefix, part in self._parts():
            of_part, by_part = part.log_prior()
            density += of_part
            gradients |= prefixed(prefix, by_part)
        return density, gradients

    def own_log_prior(self) -> tuple[float, Values]:
        """`log_prior` without the parts. A parameter that is left out has a flat prior."""
        return 0.0, {}

    def occurrences(self, other: "Parameterised") -> int:
        """How many times the class and arguments of `other` occur in this and in its parts."""
        if type(self) is type(other):
            mine, theirs = self.get_params(), other.get_params()
            if mine.keys() == theirs.keys() and all(_alike(v, theirs[k]) for k, v in mine.items()):
                return 1
        return sum(part.occurrences(other) for _, part in self._parts())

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

    def __repr__(self) -> str:
        defaults = {f.name: f.default for f in fields(self) if f.repr}
        shown = (
            f"{name}={_short(value)}"
            for name, value in self.get_params(deep=False).items()
            if name in defaults and repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def prefixed(prefix: str, values: Values) -> Values:
    return {f"{prefix}__{name}": value for name, value in values.items()}


def unprefixed(prefix: str, values: Values) -> Values:
    start = f"{prefix}__"
    return {k.removeprefix(start): v for k, v in values.items() if k.startswith(start)}


def _alike(first: Any, second: Any) -> bool:
    if isinstance(first, Parameterised):
        return type(first) is type(second)
    return np.array_equal(np.asarray(first, dtype=object), np.asarray(second, dtype=object))


def _keywords_last(item: Field) -> tuple[bool, bool]:
    return bool(item.kw_only), item.name in ("columns", "fixed")


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        formats: Any = {"float": "{:.4g}".format}
        text = np.array2string(value, separator=", ", formatter=formats, threshold=12)
        return " ".join(text.split())
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
