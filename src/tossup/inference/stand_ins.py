"""Let a trace follow SciPy's `logsumexp`, `softmax` and distributions, which would turn a latent into a plain array.

SciPy has no hook for that, and must not be changed. So the trace runs a copy of the model function, and of the helpers
that it calls, in which the names of those things mean stand-ins. The tape is then checked against the real function.
"""

from __future__ import annotations

import builtins
import sys
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.inference.catalogue import formula
from tossup.inference.tracing import Traced, UntraceableError
from tossup.inference.tracing.symbolic import LIBRARIES

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_MODULES = ("scipy", "scipy.special", "scipy.stats")
_METHODS = ("pdf", "pmf", "cdf", "sf", "logpdf", "logpmf", "logcdf", "logsf")
_MAX_DEPTH = 6  # Helpers that call helpers are followed this far, which bounds the search.


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    if return_sign:
        raise UntraceableError("logsumexp cannot be traced with return_sign")
    a = np.stack(a) if isinstance(a, list | tuple) else a
    terms: Any = a * 1.0 if b is None else a + np.log(b)
    return np.logaddexp.reduce(terms, axis=axis, keepdims=keepdims)  # type: ignore[call-overload]


def _log_softmax(x: Any, axis: Any = None) -> Any:
    return x - _logsumexp(x, axis, keepdims=True)


_SPECIAL: dict[str, Callable[..., Any]] = {
    "logsumexp": _logsumexp,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis=None: np.exp(_log_softmax(x, axis)),
}


def _has_trace(*values: Any) -> bool:
    return any(_has_trace(*each) if type(each) in (list, tuple) else isinstance(each, Traced) for each in values)


def _traced_or_real(traced: Callable[..., Any], real: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return (traced if _has_trace(*args, *options.values()) else real)(*args, **options)


class _Module:
    """Stands for one of SciPy's modules, and gives stand-ins for what is in it."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return with_stand_ins(getattr(self._module, name))


class _Frozen:
    """Stands for a frozen distribution. It is also far quicker to make than SciPy's."""

    def __init__(self, family: Any, *args: Any, **kwds: Any) -> None:
        self.dist, self.args, self.kwds = family, args, kwds
        self.rvs = None  # `recipe_for` knows a frozen distribution by these four attributes.

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(self._method, name)
        return partial(getattr(self.dist, name), *self.args, **self.kwds)

    def _method(self, name: str, x: Any) -> Any:
        if _has_trace(x, *self.args, *self.kwds.values()):
            return formula(self, name, x)
        return getattr(self.dist, name)(x, *self.args, **self.kwds)


class _Family:
    """Stands for a family, such as `scipy.stats.norm`."""

    def __init__(self, family: Any) -> None:
        self._family = family

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for SciPy's."""
        return type(self._family)

    def __call__(self, *args: Any, **kwds: Any) -> _Frozen:
        return _Frozen(self._family, *args, **kwds)

    def __getattr__(self, name: str) -> Any:
        real = getattr(self._family, name)
        if name not in _METHODS:
            return real
        return partial(_traced_or_real, lambda x, *args, **kwds: formula(self(*args, **kwds), name, x), real)


def with_stand_ins(value: Any, callers: tuple[Any, ...] = ()) -> Any:
    """The value itself, unless it is one of those things of SciPy's, or a function that leads to one."""
    special, stats = sys.modules.get("scipy.special"), sys.modules.get("scipy.stats")
    if isinstance(value, ModuleType):
        return _Module(value) if value.__name__ in _MODULES else value
    if special and (name := next((name for name in _SPECIAL if value is getattr(special, name)), None)):
        return partial(_traced_or_real, _SPECIAL[name], value)
    if stats and issubclass(type(value), stats.rv_continuous | stats.rv_discrete):
        return _Family(value)
    if stats and isinstance(value, stats.distributions.rv_frozen):
        return _Frozen(value.dist, *value.args, **value.kwds)
    if type(value) is partial:
        function = with_stand_ins(value.func, callers)
        return value if function is value.func else partial(function, *value.args, **value.keywords)
    if isinstance(value, MethodType):
        owner = with_stand_ins(value.__self__, callers)
        if owner is not value.__self__:
            return getattr(owner, value.__name__)
        function = with_stand_ins(value.__func__, callers)
        return value if function is value.__func__ else MethodType(function, owner)
    if isinstance(value, FunctionType) and value not in callers and len(callers) < _MAX_DEPTH:
        package = (value.__module__ or "").partition(".")[0]
        if package not in LIBRARIES and package not in sys.stdlib_module_names:
            return _copy(value, (*callers, value))
    return value


def _names(code: CodeType) -> Iterator[str]:
    """The global names and attributes that this code uses, or that any function defined within it does."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _import(*args: Any, **options: Any) -> Any:
    return with_stand_ins(builtins.__import__(*args, **options))


def _copy(function: FunctionType, callers: tuple[Any, ...]) -> FunctionType:
    """A copy whose globals and closure hold stand-ins; or the function itself, if it needs none."""
    names = set(_names(function.__code__))
    changed = {}
    for name in names & function.__globals__.keys():
        original = function.__globals__[name]
        stand_in = with_stand_ins(original, callers)
        if stand_in is not original:
            changed[name] = stand_in
    if not names.isdisjoint(_MODULES):  # The function imports SciPy within its own body.
        changed["__builtins__"] = vars(builtins) | {"__import__": _import}
    closure = function.__closure__ or ()
    cells = tuple(_cell(cell, callers) for cell in closure)
    if not changed and all(new is old for new, old in zip(cells, closure, strict=True)):
        return function
    copy = FunctionType(function.__code__, function.__globals__ | changed, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _cell(cell: CellType, callers: tuple[Any, ...]) -> CellType:
    try:
        contents = cell.cell_contents
    except ValueError:  # The variable has yet to be assigned.
        return cell
    stand_in = with_stand_ins(contents, callers)
    return cell if stand_in is contents else CellType(stand_in)
