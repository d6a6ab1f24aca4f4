"""Monte Carlo estimates, which carry their standard errors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats


class Estimate(np.ndarray[Any, np.dtype[np.float64]]):
    """An array of Monte Carlo estimates, with their standard errors in `std_error`.

    Indexing and arithmetic give plain arrays, to which those errors would not apply.
    """

    std_error: Floats

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __copy__(self) -> Any:
        return estimate(np.array(self), self.std_error) if hasattr(self, "std_error") else np.array(self)

    def __deepcopy__(self, memo: object, /) -> Any:
        return self.__copy__()

    def __reduce__(self) -> Any:
        plain = np.asarray(self)
        return (estimate, (plain, self.std_error)) if hasattr(self, "std_error") else plain.__reduce__()

    def __repr__(self) -> str:
        if not hasattr(self, "std_error"):  # A view, such as a transpose, has no errors of its own.
            return repr(np.asarray(self))
        errors = np.array2string(self.std_error, separator=", ", formatter={"float_kind": "{:.2g}".format})
        return f"Estimate({np.array2string(np.asarray(self), separator=', ')}, std_error={errors})"


class ScalarEstimate(float):
    """One Monte Carlo estimate, with its standard error in `std_error`."""

    std_error: float


def estimate(value: ArrayLike, std_error: ArrayLike) -> Any:
    """Attach standard errors to values. The result is a `ScalarEstimate` for one number, and else an `Estimate`."""
    array = np.asarray(value, dtype=float)
    if array.ndim == 0:
        scalar = ScalarEstimate(array)
        scalar.std_error = float(np.asarray(std_error))
        return scalar
    result = array.view(Estimate)
    result.std_error = np.asarray(std_error, dtype=float)
    return result
