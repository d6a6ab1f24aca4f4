"""What a bandit has seen, or some part of it, as a value that adds and ages."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.serving import rows as kernels

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats

Name = str | int

# The columns of a row, as in the kernels' `Tally`.
TRIALS, EVENTS, OPENED = range(3)
MEAN, SQUARES, LOSSES, LARGEST, LARGEST_WEIGHT = range(kernels.BINARY_WIDTH, kernels.REAL_WIDTH)


class Evidence(NamedTuple):
    names: tuple[Name, ...]
    rows: Floats  # one of delays, and then one for each name
    time: float  # to which it has been aged; or NaN, if nothing in it depends on the time

    @classmethod
    def none(cls, width: int) -> Evidence:
        return cls((), np.zeros((1, width)), math.nan)

    def places(self, names: Sequence[Name]) -> NDArray[np.intp]:
        """The row of delays, and then that of each name or -1."""
        own = {name: place for place, name in enumerate(self.names, 1)}
        return np.array([0, *(own.get(name, -1) for name in names)], np.intp)

    def on(self, names: tuple[Name, ...]) -> Evidence:
        """With a row for just these names."""
        if names == self.names:
            return self
        places = self.places(names)
        return Evidence(names, np.where(places[:, np.newaxis] < 0, 0.0, self.rows[places]), self.time)

    def without(self, names: Collection[Name]) -> Evidence:
        return self.on(tuple(name for name in self.names if name not in names)) if names else self

    def trimmed(self) -> Evidence:
        """Without the arms that have nothing."""
        kept = np.count_nonzero(self.rows, axis=1) > 0
        kept[0] = True
        return Evidence(
            tuple(name for name, k in zip(self.names, kept[1:], strict=True) if k), self.rows[kept], self.time
        )

    def plus(self, other: Evidence, half_life: float, *, remove: bool = False) -> Evidence:
        """At the later of their times. What is removed must have been added."""
        names = self.names if other.names == self.names else tuple(dict.fromkeys(self.names + other.names))
        time = other.time if math.isnan(self.time) or other.time > self.time else self.time
        total = Evidence(names, self.on(names)._aged(time, half_life), time)
        kernels.add(total.rows, total.places(other.names), other._aged(time, half_life), remove)
        return total

    def _aged(self, time: float, half_life: float) -> Floats:
        rows = self.rows.copy()
        if time > self.time:
            kernels.age(rows, time - self.time, half_life)
        return rows

    def totals(self) -> Floats:
        """Each arm's total reward."""
        rows = self.rows[1:]
        if rows.shape[1] == kernels.BINARY_WIDTH:
            return rows[:, EVENTS]
        return rows[:, EVENTS] * rows[:, MEAN] + rows[:, LARGEST] * rows[:, LARGEST_WEIGHT]
