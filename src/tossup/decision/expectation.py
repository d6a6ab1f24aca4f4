"""The expectation of a user's function of one parameter, which may have steps and kinks.

The function is opaque and in Python, so the kernels' panels cannot follow it. It is integrated over the
probability in each tail instead, where every posterior looks alike, by splitting the panels on which it
is not smooth. Panels include their ends, so a step cannot hide between two of them.
"""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np

from tossup.decision.quantiles import Quantiles, with_pieces
from tossup.distributions import Discrete, Distribution

if TYPE_CHECKING:
    from collections.abc import Callable

    from tossup._checks import Floats

_TOLERANCE = 1e-11  # for each panel, as a fraction of the expected size of the function
_MOST_PANELS = 300_000
_MOST_TERMS = 10_000_000

# The Clenshaw-Curtis rule on [0, 1], and the rows that give the two highest Chebyshev coefficients.
_ANGLES = np.linspace(np.pi, 0, 9)
_NODES = (1 + np.cos(_ANGLES)) / 2
_TO_CHEBYSHEV = np.linalg.inv(np.cos(np.outer(_ANGLES, np.arange(9))))
_WEIGHTS = np.array([1 / (1 - k * k) if k % 2 == 0 else 0 for k in range(9)]) @ _TO_CHEBYSHEV
_PARTS = 16  # of a panel that is split. A round costs about the same for any few hundred panels


@cache
def _first_panels(stretch: int) -> tuple[Floats, Floats]:
    """Where the tail probability is exp(-t): their starts in t, and their widths."""
    if stretch == 0:
        tails = np.r_[
            np.linspace(0.5, 0.002, 250), np.geomspace(0.0019, 1e-10, 300), np.geomspace(1e-10, 1e-20, 16)[1:]
        ]
    else:
        tails = np.geomspace(10.0 ** (-10 * stretch - 10), 10.0 ** (-10 * stretch - 20), 16)
    edges = with_pieces(-np.log(tails))
    return edges[:-1], np.diff(edges)


class NotIntegrableError(ValueError):
    """The expectation could not be found to the promised accuracy."""


class Expectation:
    """Expectations under one distribution. Quantiles on the first panels are shared among functions."""

    def __init__(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._first_points: dict[tuple[bool, int], Floats] = {}
        low, high = distribution.support()
        self._interior = np.nextafter(low, high), np.nextafter(high, low)

    @cached_property
    def _quantiles(self) -> list[Quantiles]:
        return [Quantiles(self._distribution, upper=upper) for upper in (False, True)]

    def __call__(self, function: Callable[[Floats], Floats]) -> float:
        if isinstance(self._distribution, Discrete):
            low, high = float(self._distribution.ppf(1e-100)), float(self._distribution.isf(1e-100))
            if high - low > _MOST_TERMS:
                raise NotIntegrableError(f"would be a sum of over {_MOST_TERMS:,} terms")
            counts = np.arange(low, high + 1)
            return float(self._distribution.pmf(counts) @ function(counts))
        return self._half(function, upper=False) + self._half(function, upper=True)

    def _half(self, function: Callable[[Floats], Floats], *, upper: bool) -> float:
        """Integrate over tail probabilities from 1/2 down to where the rest is negligible."""
        total = size = 0.0
        for stretch in range(11):
            part, part_size, last_size = self._stretch(function, size, (upper, stretch))
            total, size = total + part, size + part_size
            if last_size <= 10 * _TOLERANCE * size:
                self._check_bound(function, size, upper=upper)
                return total
        raise NotIntegrableError("does not converge in the posterior's tail, so its expectation may be infinite")

    def _check_bound(self, function: Callable[[Floats], Floats], size: float, *, upper: bool) -> None:
        """Values nearer a bound than any float are taken at the nearest. Refuse if that could matter."""
        x = np.array([self._interior[upper], np.nextafter(self._interior[upper], self._interior[not upper])])
        mass = (self._distribution.sf if upper else self._distribution.cdf)(x[1]) if np.abs(x[0]) < 1e300 else 0
        if mass > 1e-120 and mass * np.ptp(function(x)) > 10 * _TOLERANCE * size:
            raise NotIntegrableError(
                f"changes faster near {x[0]:.6g} than floats can follow, so its expectation may be infinite. "
                "If it is not, write it in terms of the distance from that bound, such as the rate of failure"
            )

    def _stretch(
        self, function: Callable[[Floats], Floats], known_size: float, key: tuple[bool, int]
    ) -> tuple[float, float, float]:
        """The integrals of the function and of its size; and of that over the last ten powers of ten."""
        starts, widths = _first_panels(key[1])
        last = starts[-1] + widths[-1] - 10 * np.log(10) - 1e-9
        total = size = last_size = 0.0
        used = 0
        while len(starts):
            t = starts[:, np.newaxis] + widths[:, np.newaxis] * _NODES
            x = None if used else self._first_points.get(key)
            if x is None:
                x = np.clip(self._quantiles[key[0]](t), *self._interior)
                self._first_points.setdefault(key, x)
            used += len(starts)
            if used > _MOST_PANELS or np.isnan(x).any():
                raise NotIntegrableError("has too many steps or wiggles to integrate; pass draws instead")
            values = function(x.flatten()).reshape(x.shape)
            masses = np.exp(-t) * widths[:, np.newaxis]
            terms = values * masses
            sizes = np.abs(terms) @ _WEIGHTS
            excess = np.abs(terms @ _TO_CHEBYSHEV[-2:].T) @ (1, 1) - _TOLERANCE * (known_size + size + sizes.sum())
            rough = np.flatnonzero((excess > 0) & (widths >= 1e-13))
            unresolved = excess * (widths < 1e-13)  # at a step, that is next to nothing
            if unresolved.max() > 100 * _TOLERANCE * (known_size + size + sizes.sum()):
                raise NotIntegrableError(
                    f"has a pole near {x[unresolved.argmax(), 0]:.6g}, so its expectation may be infinite"
                )
            if len(rough):
                rough = rough[excess[rough] > 4 * _rounding(x[rough], values[rough]) * masses[rough, 0]]
            terms[rough] = sizes[rough] = 0
            total, size = total + (terms @ _WEIGHTS).sum(), size + sizes.sum()
            last_size += sizes[starts >= last].sum()
            parts = _PARTS if len(rough) < 100 else 2
            starts = (starts[rough, np.newaxis] + np.outer(widths[rough], np.arange(parts) / parts)).ravel()
            widths = np.repeat(widths[rough] / parts, parts)
        return total, size, last_size


def _rounding(x: Floats, values: Floats) -> Floats:
    """The height of the steps that rounding x makes in any function, and which splitting would chase for ever."""
    grain, spread = np.spacing(np.abs(x).max(axis=1)), np.ptp(values, axis=1)
    is_smooth = np.abs(np.diff(values, axis=1)).max(axis=1) < spread / 2
    heights: Floats = is_smooth * spread * grain / np.maximum(np.abs(x[:, -1] - x[:, 0]), grain)
    return heights
