"""The expectation of a user's function of one parameter, which may have steps and kinks.

The function is opaque and in Python, so the kernels' panels cannot follow it. It is integrated over the
probability in each tail instead, where every posterior looks alike, by splitting the panels on which it
is not smooth. Panels include their ends, so a step cannot hide between two of them.

A panel is a column of its side, its start and its width. The side is 0 for the lower tail and 1 for the upper, and
the others are in t, where that tail's probability is exp(-t). The tails are taken a stretch at a time: first to 1e-20,
and then by ten powers of ten.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from tossup._core.integrating.expectation import EDGES, Quantiles, add_up, integrate
from tossup.distributions import Discrete, Distribution

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from tossup._checks import Floats

_TOLERANCE = 1e-11  # for each panel, as a fraction of the expected size of the function
_MOST_PANELS = 600_000
_MOST_TERMS = 10_000_000
_STRETCHES = 11  # which reach a tail of 1e-120
_NARROWEST = 1e-13  # a panel that is not split again
_PARTS = 16  # of a panel that is split. A round costs about the same for any few hundred panels
_FEW_PANELS = 200  # with more than these to split, each is only halved


@cache
def _first_panels(stretch: int, sides: tuple[int, ...]) -> Floats:
    if stretch == 0:
        tails = np.r_[
            np.linspace(0.5, 0.002, 250), np.geomspace(0.0019, 1e-10, 300), np.geomspace(1e-10, 1e-20, 16)[1:]
        ]
    else:
        tails = np.geomspace(10.0 ** (-10 * stretch - 10), 10.0 ** (-10 * stretch - 20), 16)
    edges = -np.log(tails)
    edges = np.union1d(edges, EDGES[(edges[0] < 0.999 * EDGES) & (edges[-1] > EDGES)])  # none lies across two pieces
    return np.hstack([[np.full(len(edges) - 1, side), edges[:-1], np.diff(edges)] for side in sides])


class NotIntegrableError(ValueError):
    """The expectation could not be found to the promised accuracy."""


def expectation(distribution: Distribution) -> Callable[[Callable[[Floats], Floats]], float]:
    """What finds the expectation of a function under one distribution. Work is shared among the functions."""
    if not isinstance(distribution, Discrete):
        return Integral(distribution)

    def over_counts(function: Callable[[Floats], Floats]) -> float:
        low, high = float(distribution.ppf(1e-100)), float(distribution.isf(1e-100))
        if high - low > _MOST_TERMS:
            raise NotIntegrableError(f"would be a sum of over {_MOST_TERMS:,} terms")
        counts = np.arange(low, high + 1)
        return float(distribution.pmf(counts) @ function(counts))

    return over_counts


class Integral:
    """Under a continuous distribution."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._quantiles = Quantiles(distribution.ppf, distribution.isf, *map(float, distribution.bounds()))
        self._first_points = self._quantiles.at(_first_panels(0, (0, 1)))

    def __call__(self, function: Callable[[Floats], Floats]) -> float:
        total = size = 0.0
        sides: tuple[int, ...] = (0, 1)
        for stretch in range(_STRETCHES):
            part, size, far_sizes = self._stretch(function, stretch, sides, size)
            total += part
            sides = tuple(side for side in sides if far_sizes[side] > 10 * _TOLERANCE * size)
            if not sides:
                self._check_bounds(function, size)
                return total
        raise NotIntegrableError("does not converge in the posterior's tail, so its expectation may be infinite")

    def _check_bounds(self, function: Callable[[Floats], Floats], size: float) -> None:
        """Values nearer a bound than any float are taken at the nearest. Refuse if that could matter."""
        least, most = self._quantiles.least, self._quantiles.most
        for end, other, tail in [(least, most, self._distribution.cdf), (most, least, self._distribution.sf)]:
            inner = math.nextafter(end, other)
            mass = tail(inner) if abs(end) < 1e300 else 0
            if mass <= 1e-120:
                continue
            at_end, at_inner = function(np.array([end, inner])).tolist()
            if mass * abs(at_end - at_inner) > 10 * _TOLERANCE * size:
                raise NotIntegrableError(
                    f"changes faster near {end:.6g} than floats can follow, so its expectation may be infinite. "
                    "If it is not, write it in terms of the distance from that bound, such as the rate of failure"
                )

    def _stretch(
        self, function: Callable[[Floats], Floats], stretch: int, sides: tuple[int, ...], size: float
    ) -> tuple[float, float, tuple[float, float]]:
        """The function's integral; that of its size, added to `size`; and each side's in the last five decades."""
        panels = _first_panels(stretch, sides)
        points = self._quantiles.at(panels) if stretch else self._first_points
        far = (10 * stretch + 15) * math.log(10)
        total, far_low, far_high, used = 0.0, 0.0, 0.0, 0
        while True:
            values = np.ascontiguousarray(function(points.flatten())).reshape(points.shape)
            found = integrate(values, panels)
            sums = add_up(found, panels, far)
            rough = _to_split(points, values, panels, found[2], _TOLERANCE * (size + sums[1]))
            if len(rough):
                found[:, rough] = 0
                sums = add_up(found, panels, far)
            total, size, far_low, far_high = total + sums[0], size + sums[1], far_low + sums[2], far_high + sums[3]
            if not len(rough):
                return total, size, (far_low, far_high)
            panels = _split(panels[:, rough])
            points, used = self._quantiles.at(panels), used + panels.shape[1]
            if used > _MOST_PANELS or np.isnan(points).any():
                raise NotIntegrableError("has too many steps or wiggles to integrate; pass draws instead")


def _to_split(points: Floats, values: Floats, panels: Floats, roughness: Floats, allowed: float) -> NDArray[np.intp]:
    """The panels whose roughness is over that `allowed` by more than rounding explains."""
    rough: NDArray[np.intp] = (roughness > allowed).nonzero()[0]
    if not len(rough):
        return rough
    points, values, (_, starts, widths) = points[:, rough], values[:, rough], panels[:, rough]
    excess = roughness[rough] - allowed
    unresolved = excess * (widths < _NARROWEST)  # at a step, that is next to nothing
    if unresolved.max() > 100 * allowed:
        raise NotIntegrableError(
            f"has a pole near {points[0, unresolved.argmax()]:.6g}, so its expectation may be infinite"
        )
    return rough.compress((widths >= _NARROWEST) & (excess > 4 * _rounding(points, values) * np.exp(-starts) * widths))


def _split(panels: Floats) -> Floats:
    parts = _PARTS if panels.shape[1] < _FEW_PANELS else 2
    split = panels.repeat(parts, axis=1)
    split[2] /= parts
    split[1] += split[2] * (np.arange(split.shape[1]) % parts)
    return split


def _rounding(points: Floats, values: Floats) -> Floats:
    """The height of the steps that rounding the points makes in any function, which splitting would chase for ever."""
    grain, spread = np.spacing(np.abs(points).max(axis=0)), values.max(axis=0) - values.min(axis=0)
    is_smooth = np.abs(values[1:] - values[:-1]).max(axis=0) < spread / 2
    heights: Floats = is_smooth * spread * grain / np.maximum(np.abs(points[-1] - points[0]), grain)
    return heights
