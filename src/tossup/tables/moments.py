"""`Moments`: all that the estimates need to know of a metric's values, in a form that merges."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tossup._checks import Floats
from tossup._core.models.accumulation import add_by_place

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# The variables of an independent unit. Any covariates follow them.
ONE, OUTCOME, DENOMINATOR, COVARIATES = range(4)


def sum_by_code(codes: Indices, values: NDArray[Any] | None = None, size: int = 0) -> Floats:
    """Each code's sum of the values, or its count."""
    return np.bincount(codes, values, size).astype(float, copy=False)


def least_by_code(codes: Indices, values: NDArray[Any]) -> NDArray[Any]:
    """Each code's least value. That of a code with no values means nothing."""
    least = np.empty(codes.max(initial=-1) + 1, values.dtype)
    least[codes] = values
    np.minimum.at(least, codes, values)
    return least


class Moments(NamedTuple):
    """Of the units in each of some cells. A metric's level is its total outcome over its total denominator.

    Variables are measured from an origin near their values, so that data near 1e9 keep their digits. Moments about the
    same origins add and subtract, so a cell may also hold what one day changed in its units' totals.
    """

    origins: Floats  # (cell, variable)
    products: Floats  # (cell, variable, variable): the sum over units of each product. Those with ONE are plain sums
    cubes: Floats  # (cell,): the sum of the outcome cubed, or NaN if the rows do not show it

    @classmethod
    def of_units(cls, outcomes: Floats, denominators: Floats) -> Self:
        """With one unit in each cell."""
        values = np.column_stack([np.ones(len(outcomes)), outcomes, denominators])
        return cls(np.zeros_like(values), values[:, :, np.newaxis] * values[:, np.newaxis], outcomes**3)

    @property
    def units(self) -> Floats:
        return self.products[:, ONE, ONE]

    def total(self, variable: int) -> Floats:
        return self.products[:, ONE, variable] + self.units * self.origins[:, variable]

    def means(self) -> Floats:
        """With axes (cell, variable)."""
        return self.origins + self.products[:, ONE] / self.units[:, np.newaxis]

    def comoments(self) -> Floats:
        """The sums of products of deviations from the means, with axes (cell, variable, variable)."""
        sums = self.products[:, ONE]
        return self.products - sums[:, :, np.newaxis] * (sums / self.units[:, np.newaxis])[:, np.newaxis]

    def squares(self, variable: int) -> Floats:
        """The sum of squared deviations from the mean."""
        sums = self.products[:, ONE, variable]
        return self.products[:, variable, variable] - sums * (sums / self.units)

    def central_cubes(self) -> Floats:
        """The sum of the outcome's cubed deviations from its mean."""
        return self._cubes_after(-self.products[:, ONE, OUTCOME] / self.units)

    def _cubes_after(self, shift: Floats) -> Floats:
        sums, squares = self.products[:, ONE, OUTCOME], self.products[:, OUTCOME, OUTCOME]
        return self.cubes + shift * (3 * squares + shift * (3 * sums + shift * self.units))

    def take(self, cells: Indices | slice) -> Self:
        return type(self)(self.origins[cells], self.products[cells], self.cubes[cells])

    def about(self, origins: Floats) -> Self:
        """The same moments, measured from other origins."""
        shifts = self.origins - origins
        if not shifts.any():
            return self
        half = self.products + shifts[:, :, np.newaxis] * self.products[:, np.newaxis, ONE]
        products = half + half[:, :, ONE, np.newaxis] * shifts[:, np.newaxis]
        return type(self)(origins, products, self._cubes_after(shifts[:, OUTCOME]))

    def shared_origins(self, places: Indices, size: int) -> Floats:
        """For each of `size` places, the origins of one of the cells that belong there."""
        origins = np.zeros((size, self.origins.shape[1]))
        origins[places] = self.origins
        return origins

    def merged(self, places: Indices, origins: Floats) -> Self:
        """The moments of all the cells that belong in each place, about that place's origins."""
        moved, size = self.about(origins[places]), len(origins)
        products = add_by_place(np.ascontiguousarray(moved.products).reshape(len(places), -1), places, size)
        cubes = sum_by_code(places, moved.cubes, size)
        return type(self)(origins, products.reshape(size, *self.products.shape[1:]), cubes)

    def with_indicators(self, indicators: Floats) -> Self:
        """With further covariates that are constant within each cell. They have axes (cell, covariate)."""
        crossed = self.products[:, :, ONE, np.newaxis] * indicators[:, np.newaxis]
        own = self.units[:, np.newaxis, np.newaxis] * indicators[:, :, np.newaxis] * indicators[:, np.newaxis]
        products = np.block([[self.products, crossed], [crossed.swapaxes(1, 2), own]])
        return type(self)(np.hstack([self.origins, 0 * indicators]), products, self.cubes)
