"""The arrays that a model is handed when it runs in NumPy, and how pandas and Polars columns combine with them."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.inference.tracing import Traced

if TYPE_CHECKING:
    from collections.abc import Callable

_OPERATORS = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne array_ufunc"


class Latent(np.ndarray[Any, np.dtype[Any]]):
    """An array with a row for each particle. A data frame's column meets it as a plain, flat array."""

    __array_priority__ = __pandas_priority__ = Traced.__array_priority__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))
        if "where" in options:
            options["where"] = plain(options["where"])
        return _wrapped(getattr(ufunc, method)(*map(plain, inputs), **options))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        return _wrapped(super().__array_function__(function, types, args, options))


def plain(values: Any) -> Any:
    return np.asarray(values) if hasattr(values, "__array__") and not isinstance(values, Traced) else values


def _wrapped(result: Any) -> Any:
    return result.view(Latent) if type(result) is np.ndarray else result


def _yielding(operator: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(operator)
    def method(*args: Any, **options: Any) -> Any:
        return NotImplemented if any(isinstance(arg, Latent | Traced) for arg in args) else operator(*args, **options)

    return method


@functools.cache
def _patch(series: type) -> None:
    for name in _OPERATORS.split():
        setattr(series, f"__{name}__", _yielding(getattr(series, f"__{name}__")))


def make_polars_yield() -> None:
    """Let ``column * latent`` reach the latent's own operator.

    pandas yields to a higher priority, but Polars has no such protocol and raises an error. So its operators are
    wrapped, once. They change only for our own two types.
    """
    if "polars" in sys.modules:
        _patch(sys.modules["polars"].Series)
