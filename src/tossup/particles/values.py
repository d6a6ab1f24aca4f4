"""Named values with a row for each particle, and the quantities that are read from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tossup._checks import Floats, real_array
from tossup._display import frozen

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


Quantity: TypeAlias = str | Callable[[Any], "ArrayLike"] | None

UNNAMED = "value"  # the name of a lone array, or of the one that a model returns
_KEPT = frozenset(map(np.dtype, [bool, np.int64]))


class Values:
    """The part of `Particles` that needs no weights."""

    _values: dict[str, NDArray[Any]]
    _named: bool  # whether they came as a mapping
    _derived: frozenset[str]

    def __len__(self) -> int:
        raise NotImplementedError

    @property
    def values(self) -> Mapping[str, NDArray[Any]]:
        """The raw values by name, without their weights. A lone array is named "value"."""
        values: Mapping[str, NDArray[Any]] = frozen(self._values)
        return values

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
            None if the arms are the last axis of a single value.
        draws : ndarray
            With shape ``(particles, ..., arms)``.
        """
        if (len(self._values) == 1 or self._derived == {UNNAMED}) and (only := self.evaluate()).ndim > 1:
            return None, np.asarray(only, dtype=float)
        names = [name for name, v in self._values.items() if not (name in self._derived and v.dtype == bool)]
        if len({name in self._derived for name in names}) != 1 or any(self._values[n].ndim > 1 for n in names):
            raise ValueError(
                f'say which of {list(self._values)} are the arms, as in particles[["a", "b"]] or particles["rates"]'
            )
        return names, np.array([self._values[name] for name in names], dtype=float).T


def as_column(values: ArrayLike, name: str) -> NDArray[Any]:
    """A read-only view with a first axis of particles. Booleans and int64 stay so, for indexing."""
    array: NDArray[Any] = values if type(values) is np.ndarray and values.dtype in _KEPT else real_array(values, name)
    array = array.view()
    if array.ndim == 0:
        raise ValueError(f"{name} must have a value for each particle, not just {array}")
    array.flags.writeable = False
    return array
