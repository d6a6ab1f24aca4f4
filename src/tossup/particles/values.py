"""How the values of particles, and the labels of their axes, are read from NumPy's arrays or ArviZ's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import real_array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


Quantity: TypeAlias = str | Callable[[Any], "ArrayLike"] | None

AxisLabels: TypeAlias = tuple[tuple[str, ...] | None, ...]  # for each axis of one particle's value

DRAW_AXES = ("chain", "draw", "sample")  # as ArviZ names them
DEFAULT_NAME = "value"  # the name of a lone array, or of the one that a model returns
_KEPT_DTYPES = frozenset(map(np.dtype, [bool, np.int64]))


def draws_first(values: Any, array: NDArray[Any]) -> NDArray[Any] | None:
    """ArviZ's arrays name their axes, in any order. Gives their numbers with one first axis of draws, or None."""
    dims = list(getattr(values, "dims", ()))
    of_draws = [dims.index(name) for name in DRAW_AXES if name in dims]
    if not of_draws:
        return None
    array = np.moveaxis(array, of_draws, range(len(of_draws)))
    return array.reshape(-1, *array.shape[len(of_draws) :])


def read_labels(
    given: Mapping[str, Any], columns: Mapping[str, NDArray[Any]], labels: Mapping[str, Any]
) -> dict[str, AxisLabels]:
    """The labels of each value's axes: those that are passed, or else ArviZ's coordinates that are not integers."""
    found = {}
    for name, column in columns.items():
        axes = labels.get(name)
        if column.ndim == 1 and axes is None:
            continue
        if axes is None and not set(getattr(given[name], "dims", ())).isdisjoint(DRAW_AXES):
            coordinates = [given[name][dim].values for dim in given[name].dims if dim not in DRAW_AXES]
            axes = [None if each.dtype.kind in "iu" else each for each in coordinates]
        if axes is None or all(axis is None for axis in axes):
            continue
        texts = [None if axis is None else tuple(map(str, axis)) for axis in axes]
        texts += [None] * (column.ndim - 1 - len(texts))
        fits = len(texts) == column.ndim - 1 and all(
            not names or len(names) == length for names, length in zip(texts, column.shape[1:], strict=True)
        )
        if not fits:
            raise ValueError(f"the labels of {name!r} need a list for each axis of the shape {column.shape[1:]}")
        found[name] = tuple(texts)
    return found


def as_column(values: ArrayLike, name: str) -> NDArray[Any]:
    """A read-only view with a first axis of particles. Booleans and int64 stay so, for indexing."""
    array = values if type(values) is np.ndarray and values.dtype in _KEPT_DTYPES else real_array(values, name)
    if array is not values and (reordered := draws_first(values, array)) is not None:
        array = reordered
    array = array.view()
    if array.ndim == 0:
        raise ValueError(f"{name} must have a value for each particle, not just {array}")
    array.flags.writeable = False
    return array
