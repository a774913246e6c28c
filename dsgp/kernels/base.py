"""What every kernel computes, on its own choice of the data's columns.

In shapes, a is (m, D), b and x are (n, D), and `width` is D, the number of inputs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dsgp.blas import Workspace
from dsgp.kernels import records
from dsgp.kernels.hint import Hint
from dsgp.kernels.parameters import Parameterised, Step, Values, prefixed
from dsgp.kernels.parameters import unprefixed as unprefixed

#: The rows in each block of k(x, x), where only its diagonal is wanted.
_DIAGONAL_ROWS = 128


class Gradients(NamedTuple):
    """The gradient of sum(G * k(a, b)), for an (m, n) matrix of weights G."""

    parameters: Values
    a: np.ndarray  # (m, D)
    b: np.ndarray  # (n, D); may have no rows if the kernel is `one_sided` and not `space.both`


class Derivative(NamedTuple):
    """A kernel, and its derivatives as b moves along a direction."""

    value: np.ndarray  # (m, n) k(a, b)
    slope: np.ndarray  # (m, n) its derivative by b
    variance: Any  # (n,) or a float, like those below: k(b, b)
    rise: Any  # the derivative of k(b, b') by b', at b' = b
    curvature: Any  # that by both b and b': the prior variance of the function's derivative


Backward = Callable[[np.ndarray], Gradients]
DiagonalBackward = Callable[[np.ndarray], Values]
#: From n rows to (count, n) features, whose products sum to the kernel on average.
Features = Callable[[np.ndarray], np.ndarray]
#: From the gradients by an inner kernel's parameters and by its rows u, to those by the outer
#: kernel's parameters and by its rows x.
SplitBackward = Callable[[Values, np.ndarray], tuple[Values, np.ndarray]]


@dataclass(eq=False, repr=False)
class Kernel(Parameterised):
    """A covariance function.

    A subclass is a dataclass that lists its `learned` fields and defines `start`, `matrix` and,
    for speed, `diagonal`. These see only the kernel's own columns.

    Parameters
    ----------
    columns : names or positions, optional
        The inputs that the kernel reads; by default, all.
    fixed : names
        The kernel's own parameters to hold at their start values.
    """

    columns: Any = field(default=None, kw_only=True)
    fixed: Any = field(default=(), kw_only=True)

    #: Once resolved, the names of the inputs that it was resolved for; empty if they had none.
    _inputs: ClassVar[Any] = None
    #: Once a user's kernel is resolved, the points at which its record is checked.
    _probe: ClassVar[Any] = None
    #: The record's keys for what `start` finds and is no argument. Each is the attribute `_key`.
    _derived: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        records.register(cls)
        short_cuts = "one_sided", "against", "shift_invariant", "constant_variance", "peel"
        derived = "diagonal", "derivative", "features", "takes_stacks"
        drop_outdated(cls, Kernel, ("matrix", "cross"), short_cuts + derived)
        drop_outdated(cls, Kernel, ("diagonal", "variances"), ("against", "peel"))

    # What a subclass defines, on its own columns.

    def start(self, hint: Hint) -> Values:
        """A start value for each field that needs one: the user's, or one found from `hint`."""
        raise NotImplementedError

    def matrix(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        """k(a, b) in an (m, n) array from `space`, and a function from weights to gradients.

        That function may overwrite the weights, and needs the matrix to be left as it is.
        """
        raise NotImplementedError

    def diagonal(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        """k(x, x) as (n,), and a function from (n,) weights to gradients.

        By default it is read from blocks of `matrix`, which is slow.
        """
        value = np.empty(len(x))
        for rows in diagonal_blocks(len(x)):
            value[rows] = self._checked_matrix(x[rows], x[rows], Workspace())[0].diagonal()

        def backward(weights: np.ndarray) -> Values:
            total: Values = {}
            for rows in diagonal_blocks(len(x)):
                found = self.matrix(x[rows], x[rows], Workspace())[1](np.diag(weights[rows]))
                total = {name: total.get(name, 0) + g for name, g in found.parameters.items()}
            return total

        return value, backward

    def derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        """Needed only for the std of `predict_gradient`. `direction` is (D,) or (n, D)."""
        raise TypeError(f"{type(self).__name__} does not define `derivative`, which this needs")

    def features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        """Random features for rows near a, each unbiased by itself. Needed only for `sample`."""
        raise TypeError(f"{type(self).__name__} does not define `features`, which this needs")

    def inverse_lengths(self, width: int) -> np.ndarray:
        """How fast the correlation falls along each input, as (D,); 0 where it does not."""
        return np.zeros(width)

    def local_inverse_lengths(self, x: np.ndarray) -> np.ndarray:
        """`inverse_lengths` near each row, as (n, D). Under a warp it differs from row to row."""
        return np.broadcast_to(self.inverse_lengths(x.shape[1]), x.shape)

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        """What `embed` returns: x in lengthscales, or x itself if the kernel has none."""
        inverse = self.inverse_lengths(x.shape[1])
        return x * inverse if inverse.any() else x

    def own_steps(self, hint: Hint) -> dict[str, Step]:
        """Steps for the parameters that are not best moved by factors of e."""
        return {}

    def hint_for_parts(self, hint: Hint) -> Hint:
        """The data as the kernel's parts see it."""
        return hint

    def own_coded_inputs(self) -> set[int]:
        """The inputs that must reach the kernel unwarped, such as degrees and codes."""
        return set()

    @property
    def shift_invariant(self) -> bool:
        """Whether adding a constant to an input leaves the kernel as it is."""
        return False

    @property
    def constant_variance(self) -> bool:
        """Whether k(x, x) is the same for every x."""
        return self.shift_invariant

    @property
    def one_sided(self) -> bool:
        """Whether it finds its parameters' gradients without those by its second argument."""
        return False

    @property
    def takes_stacks(self) -> bool:
        """Whether `matrix` heeds `space.set_size`. If not, it is called for one set at a time."""
        return False

    # What a model calls, on all the columns of the data.

    def cross(self, a: np.ndarray, b: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        """`matrix`, on all the columns."""
        if self.columns is None:
            return self._checked_matrix(a, b, space)
        value, backward = self._checked_matrix(self.own(a), self.own(b), space)

        def widened(weights: np.ndarray) -> Gradients:
            parameters, da, db = backward(weights)
            return Gradients(parameters, self.widen(da, a.shape[1]), self.widen(db, b.shape[1]))

        return value, widened

    def stacked(self, x: np.ndarray, size: int, space: Workspace) -> tuple[np.ndarray, Backward]:
        """For x made of sets of `size` rows: each set's own matrix, as (sets * size, size).

        The weights of each set must be symmetric.
        """
        space.set_size = size
        try:
            return self.cross(x, x, space)
        finally:
            space.set_size = 0

    def variances(self, x: np.ndarray) -> tuple[np.ndarray, DiagonalBackward]:
        """`diagonal`, on all the columns."""
        value, backward = self.diagonal(self.own(x))
        self._check_shape("diagonal", value, (len(x),))
        return value, backward

    def against(self, a: np.ndarray, space: Workspace) -> "RowEvaluator":
        """The kernel between a and one row at a time."""
        return RowEvaluator(self, a, space)

    def cross_derivative(
        self, a: np.ndarray, b: np.ndarray, direction: np.ndarray, space: Workspace
    ) -> Derivative:
        """`derivative`, on all the columns."""
        found = self.derivative(self.own(a), self.own(b), self.own(direction), space)
        self._check_shape("derivative", found.slope, (len(a), len(b)))
        return found._replace(slope=space.adopt(found.slope))

    def cross_features(self, a: np.ndarray, count: int, rng: np.random.Generator) -> Features:
        """`features`, on all the columns."""
        return partial(self._checked_features, self.features(self.own(a), count, rng), count)

    def sensitivity(self, width: int) -> np.ndarray:
        """`inverse_lengths`, on all the columns."""
        own_width = width if self.columns is None else len(self.columns)
        return self.widen(self.inverse_lengths(own_width), width)

    def local_sensitivity(self, x: np.ndarray) -> np.ndarray:
        """`local_inverse_lengths`, on all the columns."""
        return self.widen(self.local_inverse_lengths(self.own(x)), x.shape[1])

    def coded_inputs(self) -> set[int]:
        """`own_coded_inputs`, as positions among all the columns."""
        return {i if self.columns is None else self.columns[i] for i in self.own_coded_inputs()}

    def scaled(self, factor: float) -> Self:
        """A resolved kernel times a number, as far as its variances are free."""
        free = "variance" in self.learned and "variance" not in self._fixed_names()
        own = {"variance": factor * self.values()["variance"]} if free else {}
        return self.with_attributes(**own, **{k: part.scaled(factor) for k, part in self._parts()})

    def embed(self, x: np.ndarray) -> np.ndarray:
        """(n, E) coordinates in which nearer rows are more correlated. Each is of its row alone."""
        return self.coordinates(self.own(x))

    def embed_acyclic(self, x: np.ndarray) -> np.ndarray | None:
        """For a kernel with cycles, `embed` without them: it finds the rows nearest in time."""
        return None

    def split(
        self, x: np.ndarray
    ) -> tuple["Kernel", np.ndarray, Callable[[Values, np.ndarray], Values]]:
        """Apply the outer transforms once, for rows that will be used in many blocks.

        Returns `inner`, the (n, E) rows u and `pullback`. inner(u[i], u[j]) is k(x[i], x[j]), and
        pullback(gradients by inner's parameters, gradient by u) is the gradient by this kernel's.
        """
        inner, u, backward = self.peel(x)
        return inner, u, lambda gradients, du: backward(gradients, du)[0]

    def peel(self, x: np.ndarray) -> tuple["Kernel", np.ndarray, SplitBackward]:
        """`split`, with a pullback that also returns the gradient by x."""
        return self, x, lambda gradients, du: (gradients, du)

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

    def resolve(self, hint: Hint) -> Self:
        """A copy that is ready to compute: values filled in, checked, and times in seconds."""
        unknown = set(self._fixed_names()) - set(self.learned)
        if unknown:
            raise ValueError(
                f"{type(self).__name__} cannot fix {', '.join(map(repr, sorted(unknown)))}: "
                f"its parameters are {', '.join(self.learned) or 'those of its parts'}"
            )
        columns, names = self.columns, list(hint.names)
        hint = replace(hint, raw=self._inputs is not None)
        if self._inputs and names and self._inputs != names:  # find the same inputs in other data
            chosen = range(len(self._inputs)) if columns is None else np.ravel(columns).tolist()
            columns = [self._inputs[c] if isinstance(c, int) else c for c in chosen]
        if columns is not None:
            columns = hint.positions(columns)
            hint = hint.take(columns)
        found = {"columns": columns} | self.start(hint) | {"fixed": self._fixed_names()}
        probe = records.probe_points(type(self), hint)
        return self.with_attributes(**found, _inputs=names, _probe=probe)

    def steps(self, hint: Hint) -> dict[str, Step]:
        """A step for each parameter that is not fixed."""
        hint = hint if self.columns is None else hint.take(self.columns)
        special, fixed = self.own_steps(hint), self._fixed_names()
        found = {name: special.get(name, Step()) for name in self.learned if name not in fixed}
        for prefix, part in self._parts():
            found |= prefixed(prefix, part.steps(self.hint_for_parts(hint)))
        return found

    def to_record(self) -> Values:
        return records.to_record(self)

    @staticmethod
    def from_record(record: Values) -> "Kernel":
        return records.from_record(record)

    def __add__(self, other: "Kernel") -> "Kernel":
        from dsgp.kernels.composite import Sum

        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        from dsgp.kernels.composite import Product

        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def _fixed_names(self) -> tuple[str, ...]:
        return (self.fixed,) if isinstance(self.fixed, str) else tuple(sorted(self.fixed or ()))

    # What a subclass returns goes to BLAS as a pointer, where a wrong shape would corrupt memory.

    def _checked_matrix(
        self, a: np.ndarray, b: np.ndarray, space: Workspace
    ) -> tuple[np.ndarray, Backward]:
        if space.set_size and not self.takes_stacks:
            return self._set_by_set(a, space)
        value, backward = self.matrix(a, b, space)
        self._check_shape("matrix", value, (len(a), space.set_size or len(b)))
        return space.adopt(value), backward

    def _set_by_set(self, x: np.ndarray, space: Workspace) -> tuple[np.ndarray, Backward]:
        size, space.set_size = space.set_size, 0
        sets = x.reshape(-1, size, x.shape[1])
        values, backwards = zip(*(self._checked_matrix(a, a, space) for a in sets), strict=True)
        space.set_size = size

        def backward(weights: np.ndarray) -> Gradients:
            each = zip(backwards, weights.reshape(-1, size, size), strict=True)
            found, by_sets, _ = zip(*(back(own) for back, own in each), strict=True)
            by_x = np.vstack(by_sets)
            return Gradients({name: sum(g[name] for g in found) for name in found[0]}, by_x, by_x)

        return np.concatenate(values, out=space.array((len(x), size))), backward

    def _checked_features(self, features: Features, count: int, x: np.ndarray) -> np.ndarray:
        value = features(self.own(x))
        self._check_shape("features", value, (count, len(x)))
        return value

    def _check_shape(self, method: str, value: np.ndarray, shape: tuple[int, ...]) -> None:
        if np.shape(value) != shape:
            raise ValueError(
                f"{type(self).__name__}.{method} gave an array of shape {np.shape(value)}, "
                f"where {shape} is needed"
            )


class RowEvaluator:
    """A kernel between fixed points and one row at a time. A subclass may take a short cut."""

    def __init__(self, kernel: Kernel, a: np.ndarray, space: Workspace) -> None:
        self.kernel, self.a, self.space = kernel, a, space

    def at(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        """For a (D,) row, k(a, x) as (m,), and k(x, x)."""
        k = self.kernel.cross(self.a, x[None], self.space)[0]
        return k.ravel(), float(self.kernel.variances(x[None])[0][0])


def drop_outdated(
    cls: type, base: type, formulas: tuple[str, ...], dependents: tuple[str, ...]
) -> None:
    """Where `cls` overrides a parent's formula, do not let it inherit what follows from that one.

    Each dependent that is not overridden with the formula goes back to `base`'s default.
    """
    lineage = [vars(parent) for parent in cls.__mro__[: cls.__mro__.index(base)]]
    definers = [i for i, names in enumerate(lineage) if not names.keys().isdisjoint(formulas)]
    if len(definers) > 1:
        for name in dependents:
            if not any(name in names for names in lineage[: definers[0] + 1]):
                setattr(cls, name, vars(base)[name])


def diagonal_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _DIAGONAL_ROWS) for start in range(0, n_rows, _DIAGONAL_ROWS))
