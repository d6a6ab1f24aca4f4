"""Named values with a row for each particle, and the quantities that are read from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import Floats, real_array
from tossup._display import frozen

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


Quantity: TypeAlias = str | Callable[[Any], "ArrayLike"] | None

Labels: TypeAlias = tuple[tuple[str, ...] | None, ...]  # for each axis of one particle's value

DRAW_AXES = ("chain", "draw", "sample")  # as ArviZ names them
UNNAMED = "value"  # the name of a lone array, or of the one that a model returns
_KEPT = frozenset(map(np.dtype, [bool, np.int64]))


class Values:
    """The part of `Particles` that needs no weights."""

    _values: dict[str, NDArray[Any]]
    _named: bool  # whether they came as a mapping
    _derived: frozenset[str]
    _labels: dict[str, Labels]

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def values(self) -> Mapping[str, NDArray[Any]]:
        """The raw values by name, without their weights. A lone array is named "value"."""
        values: Mapping[str, NDArray[Any]] = frozen(self._values)
        return values

    @property
    def labels(self) -> Mapping[str, Labels]:
        """For each value that has any, the names along each of its axes after the particles', or None."""
        return frozen(self._labels)

    def entries(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Go through every single number that a particle has.

        Yields
        ------
        label : str
            Such as "mu", "rates[2]" or "rates[France]".
        values : ndarray
            One for each particle.
        """
        for name, values in self._values.items():
            labels = self._labels.get(name) or (None,) * (values.ndim - 1)
            for index in np.ndindex(values.shape[1:]):
                places = (axis[i] if axis else str(i) for axis, i in zip(labels, index, strict=True))
                yield f"{name}[{', '.join(places)}]" if index else name, values[(slice(None), *index)]

    def _lookup(self, name: str) -> NDArray[Any]:
        if name not in self._values:
            raise ValueError(f"there is no value named {name!r}; the names are {list(self._values)}")
        return self._values[name]

    def argument(self) -> Any:
        """What a user's function of the values is given.

        Returns
        -------
        ndarray or mapping of str to ndarray
            The values, in the form in which they were passed in.
        """
        return self.values if self._named else next(iter(self._values.values()))

    def evaluate(self, quantity: Quantity = None) -> NDArray[Any]:
        """A quantity's value at each particle.

        Parameters
        ----------
        quantity : str or callable, optional
            As for `mean`.

        Returns
        -------
        ndarray
            Read-only, with the particles on its first axis.
        """
        if not callable(quantity):
            return self._lookup(self._name(quantity))
        result = as_column(quantity(self.argument()), "the function's result")
        if len(result) != len(self):
            raise ValueError(f"the function gave shape {result.shape} for {len(self):,} particles")
        return result

    def _name(self, name: str | None) -> str:
        if name is None and self._derived == {UNNAMED} and UNNAMED in self._values:
            return UNNAMED
        if name is None and len(self._values) != 1:
            raise ValueError(f"say which value to use: the names are {list(self._values)}")
        return next(iter(self._values)) if name is None else name

    def arms(self) -> tuple[list[str] | None, Floats]:
        """The values as arms to compare.

        Returns
        -------
        names : list of str or None
            None if the arms are the last axis of a single value, and it has no labels.
        draws : ndarray
            With shape ``(particles, ..., arms)``.
        """
        if (len(self._values) == 1 or self._derived == {UNNAMED}) and (only := self.evaluate()).ndim > 1:
            labels = self._labels.get(self._name(None), (None,))[-1]
            return list(labels) if labels else None, np.asarray(only, dtype=float)
        names = [name for name, v in self._values.items() if not (name in self._derived and v.dtype == bool)]
        if len({name in self._derived for name in names}) != 1 or any(self._values[n].ndim > 1 for n in names):
            raise ValueError(
                f'say which of {list(self._values)} are the arms, as in particles[["a", "b"]] or particles["rates"]'
            )
        return names, np.array([self._values[name] for name in names], dtype=float).T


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
) -> dict[str, Labels]:
    """Those that are passed, or else the coordinates of ArviZ's arrays that are not numbers."""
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
        if len(texts) >= column.ndim or any(a and len(a) != n for a, n in zip(texts, column.shape[1:], strict=True)):
            raise ValueError(f"the labels of {name!r} need a list for each axis of the shape {column.shape[1:]}")
        found[name] = tuple(texts)
    return found


def as_column(values: ArrayLike, name: str) -> NDArray[Any]:
    """A read-only view with a first axis of particles. Booleans and int64 stay so, for indexing."""
    array: NDArray[Any] = values if type(values) is np.ndarray and values.dtype in _KEPT else real_array(values, name)
    by_name = None if values is array else draws_first(values, array)
    array = (array if by_name is None else by_name).view()
    if array.ndim == 0:
        raise ValueError(f"{name} must have a value for each particle, not just {array}")
    array.flags.writeable = False
    return array
