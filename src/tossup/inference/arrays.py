"""The arrays that a model is handed when it runs in NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tossup.distributions.ranges import ByParticle
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import refuse_masked

if TYPE_CHECKING:
    from collections.abc import Callable

ONE_AT_A_TIME = (
    "Either write it for all particles at once, with np.where in place of `if` and NumPy's functions in place of "
    "`math`'s; or pass vectorized=False to infer, which runs the model for one particle at a time"
)

_FACTORISING = (np.linalg.cholesky, np.linalg.solve, np.linalg.inv)
_JITTER = 256  # floats: well past what rounding moves a result by
_MOST_COUNT = 2**24  # past which a whole number is more likely a measurement that has run out of digits
_SMALLEST, _LARGEST = 1e-300, 1e300  # sizes beyond which a tape and NumPy underflow and overflow differently


class ManyParticlesError(ValueError, TypeError):
    """A model has used all of its particles as one number. NumPy raises either kind of error for that."""


class Latent(np.ndarray[Any, np.dtype[Any]], ByParticle):
    """An array with a row for each particle. A data frame's column meets it as a plain, flat array."""

    __array_priority__ = __pandas_priority__ = Traced.__array_priority__

    @classmethod
    def of(cls, result: Any) -> Any:
        """An operation's result, marked as differing by particle."""
        return result.view(cls) if type(result) is np.ndarray and result.ndim else result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))
        if "where" in options:
            options["where"] = plain(options["where"])
        found = getattr(ufunc, method)(*map(plain, inputs), **options)
        return self.of(found) if "out" not in options or type(found) is not np.ndarray else found.view(type(self))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        for values in args:
            refuse_masked(values)
        if function in _FACTORISING:
            return self.of(_where_possible(function, *map(plain, args), **options))
        return self.of(super().__array_function__(function, types, args, options))

    def _refuse(self) -> NoReturn:
        raise ManyParticlesError(f"the model uses a latent as one number, but it holds many particles. {ONE_AT_A_TIME}")

    def __bool__(self) -> bool:
        self._refuse()

    __float__ = __int__ = __index__ = _refuse


class Jittered(Latent):
    """One whose every result is moved by a little more than rounding (Parker, 1997), but for whole numbers.

    Where that changes what a model gives, NumPy cannot be said to have evaluated it.
    """

    @classmethod
    def of(cls, result: Any) -> Any:
        if type(result) is np.ndarray and result.dtype.kind == "f" and result.flags.owndata:
            size, gap = np.abs(result), np.abs(result - np.rint(result))
            jitter = _JITTER * np.spacing(size) * np.random.default_rng().choice([-1, 1], result.shape)
            moved = np.where((gap == 0) & (size < _MOST_COUNT), result, result + jitter)
            is_extreme = ((size > 0) & (size <= _SMALLEST)) | ((size >= _LARGEST) & (size < np.inf))
            is_nearly_one = (size < 1) & (1 - size < np.abs(jitter))  # a chance whose complement has no digits left
            result = np.where(is_extreme | is_nearly_one, np.nan, moved).astype(result.dtype)
        return super().of(result)


def plain(values: Any) -> Any:
    refuse_masked(values)
    return np.asarray(values) if hasattr(values, "__array__") and not isinstance(values, Traced) else values


def _where_possible(function: Callable[..., Any], matrices: Any, *others: Any, **options: Any) -> Any:
    """A matrix that cannot be factorised gives NaN, as it does on a tape, and does not take the others with it."""
    try:
        return function(matrices, *others, **options)
    except np.linalg.LinAlgError:
        if np.ndim(matrices) < 3:
            raise
    fails = np.zeros((*matrices.shape[:-2], 1, 1), bool)
    for index in np.ndindex(matrices.shape[:-2]):
        try:
            (function if function is np.linalg.cholesky else np.linalg.inv)(matrices[index], **options)
        except np.linalg.LinAlgError:
            fails[index] = True
    found = function(np.where(fails, np.eye(matrices.shape[-1]), matrices), *others, **options)
    return np.where(fails[..., 0] if others and np.ndim(others[0]) == 1 else fails, np.nan, found)
