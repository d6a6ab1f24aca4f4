"""`Moments`: all that the estimates need to know of a metric's values, in a form that can be added up.

Each independent unit has a vector of variables, z = (1, outcome, denominator, covariates...). A cell keeps the sum over
its units of the matrix z z'. That one matrix holds the number of units, every total, and all that is needed for
variances, covariances and regressions. The sum of the outcome's cubes adds its skewness. Two cells merge by adding
their sums, so any grouping can be made without going back to the rows.

Sums of squares lose their digits if the values lie far from 0, as timestamps do. So each variable is measured from an
origin near its values, and `about` moves sums from one origin to another.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tossup._checks import Floats
from tossup._core.models.accumulation import sum_rows_by_code

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# The positions of a unit's variables. COVARIATES is that of the first covariate, if there are any.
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
    """The sums over the units in each of some cells.

    Moments about the same origins also subtract, so a cell may hold what one day changed in its units' totals.
    """

    origins: Floats  # (cell, variable)
    products: Floats  # (cell, variable, variable): the sum over units of each product. Those with ONE are plain sums
    cubes: Floats  # (cell,): the sum of the outcome cubed, or NaN if the rows do not show it

    @classmethod
    def of_units(cls, outcomes: Floats, denominators: Floats) -> Self:
        """The moments of cells that have one unit each."""
        values = np.column_stack([np.ones(len(outcomes)), outcomes, denominators])
        return cls(np.zeros_like(values), values[:, :, np.newaxis] * values[:, np.newaxis], outcomes**3)

    @property
    def units(self) -> Floats:
        return self.products[:, ONE, ONE]

    def total(self, variable: int) -> Floats:
        return self.products[:, ONE, variable] + self.units * self.origins[:, variable]

    def means(self) -> Floats:
        """Each variable's mean, with axes (cell, variable)."""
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
        """The sum of cubes if `shift` were added to each outcome, by the binomial theorem."""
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

    def shared_origins(self, targets: Indices, size: int) -> Floats:
        """For each of `size` larger cells, the origins of one of the cells whose target it is."""
        origins = np.zeros((size, self.origins.shape[1]))
        origins[targets] = self.origins
        return origins

    def merged(self, targets: Indices, origins: Floats) -> Self:
        """Add each cell to the larger cell that is its target. `origins` are those of the larger cells."""
        moved, size = self.about(origins[targets]), len(origins)
        products = sum_rows_by_code(np.ascontiguousarray(moved.products).reshape(len(targets), -1), targets, size)
        cubes = sum_by_code(targets, moved.cubes, size)
        return type(self)(origins, products.reshape(size, *self.products.shape[1:]), cubes)

    def with_indicators(self, indicators: Floats) -> Self:
        """Append covariates that are constant within each cell. `indicators` has axes (cell, covariate)."""
        crossed = self.products[:, :, ONE, np.newaxis] * indicators[:, np.newaxis]
        own = self.units[:, np.newaxis, np.newaxis] * indicators[:, :, np.newaxis] * indicators[:, np.newaxis]
        products = np.block([[self.products, crossed], [crossed.swapaxes(1, 2), own]])
        return type(self)(np.hstack([self.origins, np.zeros_like(indicators)]), products, self.cubes)
