"""The expectation of a user's function of one parameter, which may have steps and kinks.

The function is opaque Python code, so the kernels that compare arms cannot follow it. Instead we use

    E[g(X)] = integral from 0 to 1 of g(quantile(p)) dp,

in which every posterior looks alike. Each half of that range is a tail, and is integrated in t = -log(the tail's
probability), by adaptive Clenshaw-Curtis quadrature. A panel is split if the function is not smooth on it. The nodes
include a panel's ends, so a step cannot hide between two panels.

An array of panels has a column for each, and the rows side, start and width. The side is 0 for the lower tail and 1 for
the upper, and the other two are in t.

The tails are taken in stages. The first goes out to a probability of 1e-20, and each later one ten decades further. A
side is finished once the last five decades of a stage add nothing. Errors are measured against the function's size,
which is E[|g(X)|].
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
_NEGLIGIBLE = 10 * _TOLERANCE  # a part that is left out, as the same fraction
_MOST_PANELS = 600_000
_MOST_TERMS = 10_000_000  # of the sum for a discrete distribution
_DISCRETE_TAIL = 1e-100  # the probability that such a sum leaves out at each end
_STAGES = 11
_LAST_TAIL = 1e-120  # where those stages end
_POLE = 100  # a panel that cannot be split is a pole if it is still this many times too rough
_NARROWEST = 1e-13  # a panel that is not split again
_PARTS = 16  # of a panel that is split. A round costs about the same for any few hundred panels
_FEW_PANELS = 200  # with more than these to split, each is only halved


@cache
def _first_panels(stage: int, sides: tuple[int, ...]) -> Floats:
    """A stage's panels on the given sides, before any is split."""
    if stage == 0:
        # The panels in the body are short enough to see a spike that covers 0.04% of the probability.
        tails = np.r_[
            np.linspace(0.5, 0.002, 250), np.geomspace(0.0019, 1e-10, 300), np.geomspace(1e-10, 1e-20, 16)[1:]
        ]
    else:
        tails = np.geomspace(10.0 ** (-10 * stage - 10), 10.0 ** (-10 * stage - 20), 16)
    edges = -np.log(tails)
    # No panel may lie across two of the pieces on which the kernel interpolates quantiles.
    edges = np.union1d(edges, EDGES[(edges[0] < 0.999 * EDGES) & (edges[-1] > EDGES)])
    return np.hstack([[np.full(len(edges) - 1, side), edges[:-1], np.diff(edges)] for side in sides])


class NotIntegrableError(ValueError):
    """The expectation could not be found to the promised accuracy."""


def expectation(distribution: Distribution) -> Callable[[Callable[[Floats], Floats]], float]:
    """Return a callable that gives any function's expectation under the distribution. Its calls share their work."""
    if not isinstance(distribution, Discrete):
        return Integral(distribution)

    def over_counts(function: Callable[[Floats], Floats]) -> float:
        low, high = float(distribution.ppf(_DISCRETE_TAIL)), float(distribution.isf(_DISCRETE_TAIL))
        if high - low > _MOST_TERMS:
            raise NotIntegrableError(f"would be a sum of over {_MOST_TERMS:,} terms")
        counts = np.arange(low, high + 1)
        return float(distribution.pmf(counts) @ function(counts))

    return over_counts


class Integral:
    """Expectations under one continuous distribution."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._quantiles = Quantiles(distribution.ppf, distribution.isf, *map(float, distribution.bounds()))
        self._first_points = self._quantiles.at(_first_panels(0, (0, 1)))

    def __call__(self, function: Callable[[Floats], Floats]) -> float:
        total = size = 0.0
        sides: tuple[int, ...] = (0, 1)
        for stage in range(_STAGES):
            part, size, far_sizes = self._integrate_stage(function, stage, sides, size)
            total += part
            sides = tuple(side for side in sides if far_sizes[side] > _NEGLIGIBLE * size)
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
            if mass <= _LAST_TAIL:
                continue
            at_end, at_inner = function(np.array([end, inner])).tolist()
            if mass * abs(at_end - at_inner) > _NEGLIGIBLE * size:
                raise NotIntegrableError(
                    f"changes faster near {end:.6g} than floats can follow, so its expectation may be infinite. "
                    "If it is not, write it in terms of the distance from that bound, such as the rate of failure"
                )

    def _integrate_stage(
        self, function: Callable[[Floats], Floats], stage: int, sides: tuple[int, ...], size: float
    ) -> tuple[float, float, tuple[float, float]]:
        """Integrate over one stage, splitting panels until all are smooth.

        This returns the stage's integral, the function's size so far, and each side's size in the last five decades.
        """
        panels = _first_panels(stage, sides)
        points = self._quantiles.at(panels) if stage else self._first_points
        far_start = (10 * stage + 15) * math.log(10)
        total = far_low = far_high = 0.0
        panels_used = 0
        while True:
            values = np.ascontiguousarray(function(points.flatten())).reshape(points.shape)
            found = integrate(values, panels)
            part, part_size, low, high = add_up(found, panels, far_start)
            rough = _to_split(points, values, panels, roughness=found[2], allowed=_TOLERANCE * (size + part_size))
            if len(rough):  # these will be counted once they are split
                found[:, rough] = 0
                part, part_size, low, high = add_up(found, panels, far_start)
            total += part
            size += part_size
            far_low += low
            far_high += high
            if not len(rough):
                return total, size, (far_low, far_high)
            panels = _split(panels[:, rough])
            points = self._quantiles.at(panels)
            panels_used += panels.shape[1]
            if panels_used > _MOST_PANELS or np.isnan(points).any():
                raise NotIntegrableError("has too many steps or wiggles to integrate; pass draws instead")


def _to_split(points: Floats, values: Floats, panels: Floats, roughness: Floats, allowed: float) -> NDArray[np.intp]:
    """The panels whose roughness is over that `allowed` by more than rounding explains."""
    rough: NDArray[np.intp] = (roughness > allowed).nonzero()[0]
    if not len(rough):
        return rough
    points, values = points[:, rough], values[:, rough]
    _, starts, widths = panels[:, rough]
    excess = roughness[rough] - allowed
    unresolved = excess * (widths < _NARROWEST)  # at a step, that is next to nothing
    if unresolved.max() > _POLE * allowed:
        raise NotIntegrableError(
            f"has a pole near {points[0, unresolved.argmax()]:.6g}, so its expectation may be infinite"
        )
    from_rounding = 4 * _rounding(points, values) * np.exp(-starts) * widths
    return rough.compress((widths >= _NARROWEST) & (excess > from_rounding))


def _split(panels: Floats) -> Floats:
    """Cut each panel into equal parts."""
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
