"""The arrays that a model is handed when it runs in NumPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tossup.distributions.ranges import ByParticle
from tossup.inference.tracing import Traced
from tossup.inference.tracing.symbolic import refuse_masked

if TYPE_CHECKING:
    from collections.abc import Callable

VECTORISING_ADVICE = (
    "Either write it for all particles at once, with np.where in place of `if` and NumPy's functions in place of "
    "`math`'s; or pass vectorized=False to infer, which runs the model for one particle at a time"
)

_FACTORISING = (np.linalg.cholesky, np.linalg.solve, np.linalg.inv)
# A jittered result moves by this many floats, which is well past what rounding moves it by.
_JITTER = 256
# A whole number is taken to be exact, and is not jittered, up to this size. A larger one has more likely run out of
# digits.
_MAX_COUNT = 2**24
# Beyond these sizes, a tape and NumPy underflow and overflow differently.
_SMALLEST, _LARGEST = 1e-300, 1e300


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
            options["out"] = tuple(map(_as_plain_array, options["out"]))
        if "where" in options:
            options["where"] = _as_plain_array(options["where"])
        result = getattr(ufunc, method)(*map(_as_plain_array, inputs), **options)
        if "out" in options and type(result) is np.ndarray:
            return result.view(type(self))  # It must stay the array that was written to, so it is never jittered.
        return self.of(result)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        for values in args:
            refuse_masked(values)
        if function in _FACTORISING:
            return self.of(_where_possible(function, *map(_as_plain_array, args), **options))
        return self.of(super().__array_function__(function, types, args, options))

    def _refuse(self) -> NoReturn:
        raise ManyParticlesError(
            f"the model uses a latent as one number, but it holds many particles. {VECTORISING_ADVICE}"
        )

    def __bool__(self) -> bool:
        self._refuse()

    __float__ = __int__ = __index__ = _refuse


class Jittered(Latent):
    """An array whose every result is moved by a little more than rounding: Monte Carlo arithmetic (Parker, 1997).

    Where that changes what a model gives, NumPy's own answer has lost its digits, and cannot be held against a tape.
    """

    @classmethod
    def of(cls, result: Any) -> Any:
        if type(result) is np.ndarray and result.dtype.kind == "f" and result.flags.owndata:
            size = np.abs(result)
            is_count = (result == np.rint(result)) & (size < _MAX_COUNT)
            jitter = _JITTER * np.spacing(size) * np.random.default_rng().choice([-1, 1], result.shape)
            moved = np.where(is_count, result, result + jitter)
            is_extreme = ((size > 0) & (size <= _SMALLEST)) | ((size >= _LARGEST) & (size < np.inf))
            is_nearly_one = (size < 1) & (1 - size < np.abs(jitter))  # One minus it has no digits left.
            result = np.where(is_extreme | is_nearly_one, np.nan, moved).astype(result.dtype)
        return super().of(result)


def _as_plain_array(values: Any) -> Any:
    refuse_masked(values)
    return np.asarray(values) if hasattr(values, "__array__") and not isinstance(values, Traced) else values


def _where_possible(function: Callable[..., Any], matrices: Any, *others: Any, **options: Any) -> Any:
    """A matrix that cannot be factorised gives NaN, as it does on a tape, and does not take the others with it."""
    try:
        return function(matrices, *others, **options)
    except np.linalg.LinAlgError:
        if np.ndim(matrices) < 3:
            raise
    factorise = function if function is np.linalg.cholesky else np.linalg.inv
    fails = np.zeros((*matrices.shape[:-2], 1, 1), bool)
    for index in np.ndindex(matrices.shape[:-2]):
        try:
            factorise(matrices[index], **options)
        except np.linalg.LinAlgError:
            fails[index] = True
    result = function(np.where(fails, np.eye(matrices.shape[-1]), matrices), *others, **options)
    gives_vectors = bool(others) and np.ndim(others[0]) == 1  # as `solve` does for a vector
    return np.where(fails[..., 0] if gives_vectors else fails, np.nan, result)
