"""Matrices in a GPU's memory, which the same formulas handle as they do NumPy's.

Only a block's large matrices, those from its workspace, lie on the device. What has one value for
each row or each inducing point stays in NumPy, and so do the transforms and the likelihoods.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partialmethod, wraps
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

F = TypeVar("F", bound=Callable[..., Any])

#: The device of the job that this thread is running, if it has one.
current_device: ContextVar["Device | None"] = ContextVar("device", default=None)
#: NumPy's functions, besides its ufuncs, that run on the device.
_FUNCTIONS = {np.clip, np.copyto, np.dot, np.einsum, np.shape, np.sum, np.vdot, np.where}
_ELEMENTWISE = {np.clip, np.where}
_UFUNC_METHODS = "__call__", "outer"


class Device:
    """Where blocks are computed. A subclass also has a method for each `device_routine`."""

    #: The module that does for the device's arrays what NumPy does for its own.
    xp: Any

    def upload(self, array: np.ndarray) -> Any:
        raise NotImplementedError

    def download(self, array: Any) -> np.ndarray:
        raise NotImplementedError

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> "DeviceMatrix":
        return DeviceMatrix(self.xp.empty(shape, dtype), self)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Inside, this thread's blocks are on the device. No matrix may be kept past the end."""
        token = current_device.set(self)
        try:
            yield
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            raise TypeError(
                "the kernel changes a matrix in a way that cannot be done on the GPU. Change it "
                "with operators, indexing or out=, or change a copy from np.array(matrix); or else "
                'set dsgp.device to "cpu" (--device cpu)'
            ) from error
        finally:
            current_device.reset(token)

    def operand(self, value: Any) -> Any:
        """An argument as `xp` takes it."""
        if isinstance(value, DeviceMatrix):
            return value.array
        if isinstance(value, np.ndarray):
            return self.upload(value) if value.ndim else value[()]
        return value

    def call(self, function: Any, arguments: Any, options: dict[str, Any], stays: bool) -> Any:
        """One of `xp`'s functions. With no `out`, the result is NumPy's unless it `stays`."""
        out = options.get("out")
        options = {name: self.operand(value) for name, value in options.items() if name != "out"}
        if isinstance(out, DeviceMatrix):
            function(*map(self.operand, arguments), out=out.array, **options)
            return out
        result = function(*map(self.operand, arguments), **options)
        if not isinstance(result, self.xp.ndarray):
            return result
        if out is not None:
            np.copyto(out, self.download(result))
            return out
        return DeviceMatrix(result, self) if stays and result.ndim else self.download(result)[()]


class DeviceMatrix(NDArrayOperatorsMixin):
    """An array on a device, which may be mixed with NumPy's.

    An element-wise result stays on the device. A sum or a matrix product comes back as a NumPy
    array, unless `out` is on the device. Anything else is done on a read-only copy in NumPy.
    """

    __slots__ = "array", "device"
    flags = SimpleNamespace(writeable=True, carray=True)  # no routine needs a certain order

    def __init__(self, array: Any, device: Device) -> None:
        self.array, self.device = array, device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def T(self) -> "DeviceMatrix":
        return DeviceMatrix(self.array.T, self.device)

    @property
    def ndim(self) -> int:
        return self.array.ndim

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        return self.device.call(self.array.__getitem__, [index], {}, stays=True)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.array[self.device.operand(index)] = self.device.operand(value)

    def _method(self, name: str, stays: bool, *arguments: Any, **options: Any) -> Any:
        return self.device.call(getattr(self.array, name), arguments, options, stays)

    astype = partialmethod(_method, "astype", True)
    clip = partialmethod(_method, "clip", True)
    copy = partialmethod(_method, "copy", True)
    fill = partialmethod(_method, "fill", True)
    sum = partialmethod(_method, "sum", False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A copy. Unless one was asked for it is read-only, since a change to it would be lost."""
        result = self.device.download(self.array).astype(dtype or self.dtype, copy=False)
        result.flags.writeable = bool(copy)
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = getattr(self.device.xp, ufunc.__name__, None)
        if method == "outer":
            function = getattr(function, "outer", None)
        if "out" in options and ufunc.nout == 1:
            options["out"] = options["out"][0]
        if not function or ufunc.nout > 1 or "where" in options or method not in _UFUNC_METHODS:
            return _in_numpy(getattr(ufunc, method), inputs, options)
        return self.device.call(function, inputs, options, stays=ufunc is not np.matmul)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name, device = function.__name__, self.device
        into_numpy = function is np.copyto and isinstance(arguments[0], np.ndarray)
        if function not in _FUNCTIONS or into_numpy:
            return _in_numpy(function, arguments, options)
        found = getattr(device, name, None) or getattr(device.xp, name)
        return device.call(found, arguments, options, stays=function in _ELEMENTWISE)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __bool__(self) -> bool:
        return bool(self.array)


def device_routine(routine: F) -> F:
    """Where an argument is a `DeviceMatrix`, call its device's method of this name instead."""

    @wraps(routine)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if type(argument) is DeviceMatrix:
                return getattr(argument.device, routine.__name__)(*arguments, **options)
        return routine(*arguments, **options)

    return cast(F, dispatch)


def _in_numpy(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """The slow route for what the device cannot do: the function, on copies in NumPy."""
    out = options.pop("out") if isinstance(options.get("out"), DeviceMatrix) else None
    if out is not None:
        options["out"] = np.array(out)
    result = function(*_copies(arguments), **{name: _copies(v) for name, v in options.items()})
    if out is None:
        return result
    out[...] = result
    return out


def _copies(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copies, value))
    return np.asarray(value) if isinstance(value, DeviceMatrix) else value
