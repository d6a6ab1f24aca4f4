"""Checks on input, with errors that name the argument, the arm and the value."""

from __future__ import annotations

import numbers
import operator
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tossup._core.models import arrays

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

Floats = NDArray[np.float64]

_FLOAT = np.dtype(np.float64)
_LARGEST_FLOAT = int(sys.float_info.max)


class ArmError(ValueError):
    """A fault at one index of an array whose last axis is the arms."""

    def __init__(self, index: tuple[int, ...], problem: str, names: Sequence[str] | None = None) -> None:
        super().__init__(index, problem, names)
        self.index, self.problem, self.names = index, problem, names

    def __str__(self) -> str:
        if not self.index:
            return f"the arm {self.problem}"
        *experiment, arm = self.index
        place = f"arm {arm if self.names is None else self.names[arm]!r}"
        if experiment:
            place += f" of experiment {experiment[0] if len(experiment) == 1 else tuple(experiment)}"
        return f"{place} {self.problem}"


def listing(values: Iterable[object], most: int = 40) -> str:
    """The values for an error message: the first `most`, and a count of the rest."""
    shown = list(map(repr, values))
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most:,} more"
    return text


def require(valid: ArrayLike, problem: str, *values: ArrayLike) -> None:
    """Raise for the first arm that is not `valid`, formatting its `values` into `problem`."""
    valid = np.asarray(valid)
    if not valid.all():
        index = tuple(int(i) for i in np.unravel_index(np.argmin(valid), valid.shape))
        shown = (f"{np.broadcast_to(value, valid.shape)[index]:.15g}" for value in values)
        raise ArmError(index, problem.format(*shown))


def real_array(value: ArrayLike, name: str) -> Floats:
    """`value` as float64, without a copy where possible. Masked entries and None become NaN."""
    if type(value) is np.ndarray and value.dtype is _FLOAT:
        return value
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if array.dtype.kind == "O":
        not_real = [item for item in array.flat if item is not None and not _is_real(item)]
        if not_real:
            raise TypeError(f"{name} must hold real numbers, not {not_real[0]!r}")
    elif array.dtype.kind not in "biuf":
        example = f", such as {array.flat[0]!s}" if array.size else ""
        raise TypeError(f"{name} must hold real numbers, not values of type {array.dtype.name}{example}")
    try:
        array = array.astype(np.float64, copy=False)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for a float") from error
    return np.asarray(array.filled(np.nan) if hasattr(array, "filled") else array)


def _is_real(item: object) -> bool:
    # Decimal is a Number but not a Real, and NumPy's bool is neither.
    return isinstance(item, numbers.Real | np.bool_) or (
        isinstance(item, numbers.Number) and not isinstance(item, numbers.Complex)
    )


def broadcast(names: Sequence[str], *values: ArrayLike) -> list[Floats]:
    """The values as read-only float64 arrays of one shape."""
    columns = [real_array(value, name) for name, value in zip(names, values, strict=True)]
    shape = common_shape(names, columns)
    return [np.broadcast_to(column, shape) for column in columns]


def common_shape(names: Sequence[str], arrays: Sequence[Floats]) -> tuple[int, ...]:
    """The shape that the arrays broadcast to."""
    try:
        return np.broadcast_shapes(*[array.shape for array in arrays])
    except ValueError:
        named = dict(zip(names, arrays, strict=True))
        shapes = " and ".join(f"{name} {array.shape}" for name, array in named.items() if array.ndim)
        raise ValueError(f"the shapes of {shapes} do not match") from None


def stack(names: Sequence[str], *values: ArrayLike) -> Floats:
    """Broadcast the values together into a new float64 array, along a new first axis."""
    stacked = arrays.stack(values)
    return np.array(broadcast(names, *values), order="C") if stacked is None else stacked


def real_number(value: Any, name: str) -> float:
    """`value` as a finite float."""
    array = real_array(value, name)
    if array.ndim:
        raise TypeError(f"{name} must be one number, not an array of shape {array.shape}")
    if not np.isfinite(array):
        raise ValueError(f"{name} must be finite, not {value!r}")
    return float(array)


def fraction(value: Any, name: str) -> float:
    """`value` as a float strictly between 0 and 1."""
    number = value if type(value) is float else real_number(value, name)
    if not 0 < number < 1:
        raise ValueError(f"{name} must be between 0 and 1, such as 0.95, not {value!r}")
    return number


def whole_number(value: Any, name: str, least: int = 0, most: int = _LARGEST_FLOAT) -> int:
    """`value` as an int from `least` to `most`. Floats such as 1e6 are accepted."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if least <= number <= most:
        return number
    bound = f"at least {least}" if number < least else f"at most {most:.4g}"
    # Python refuses to write out an integer of thousands of digits, and hundreds would bury the message.
    shown = "a number too large for a float" if abs(number) > _LARGEST_FLOAT else repr(value)
    raise ValueError(f"{name} must be {bound}, not {shown}")


def points(x: ArrayLike, name: str = "x") -> Floats:
    """Where to evaluate a distribution: any real numbers but NaN."""
    if (type(x) is float and x == x) or (type(x) is int and abs(x) < 2**63):  # Only NaN differs from itself.
        return np.array(x, float)
    x = real_array(x, name)
    if np.isnan(x).any():
        raise ValueError(f"{name} must not be NaN")
    return x


def probabilities(q: ArrayLike, name: str = "q") -> Floats:
    """`q` as floats from 0 to 1, inclusive."""
    q = real_array(q, name)
    if not arrays.within(q, 0, 1) and (outside := ~((q >= 0) & (q <= 1))).any():
        raise ValueError(f"{name} must be from 0 to 1, not {q[outside][0]:g}")
    return q
