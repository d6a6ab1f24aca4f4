"""Map a continuous variable's support to the whole real line, where moves need not know about bounds.

A float cannot get arbitrarily near a bound, but a prior such as Beta(1, 0.01) has most of its mass
there. So the value stops just short of the bound while its coordinate z goes on, and the density of z
continues as the power law that it has become.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.inference.factors import Factor
    from tossup.random import Generator

_FARTHEST = 230.0  # log(1e100)


class Support:
    """The real line itself, a half line by log distance, or an interval by logit."""

    def __init__(self, factor: Factor) -> None:
        self._factor = factor
        self.pinned: Any = 0  # for each row of the latest values, how many have stopped short of a bound
        low, high = factor.bounds()
        self._ends: list[Floats] = [np.asarray(end, float) for end in (low, high) if np.isfinite(end).all()]
        if len(self._ends) != sum(bool(np.isfinite(end).any()) for end in (low, high)):
            raise ValueError("a distribution's support is bounded for some of its entries but not for others")
        self._rising = bool(np.isfinite(low).all())  # whether values rise with z
        self._width: Floats | float = high - low if len(self._ends) == 2 else 1.0
        with np.errstate(divide="ignore"):
            nearest = [np.clip(np.log(2.0**-46 * np.abs(end) / self._width), -_FARTHEST, None) for end in self._ends]
        self._limits = (nearest[0], -nearest[1] if len(nearest) == 2 else _FARTHEST) if nearest else (-np.inf, np.inf)

    def inside(self, x: Floats) -> Floats:
        """Move draws that rounded onto a bound, or overflowed, to where values stop."""
        if not self._ends:
            return np.clip(x, -1e300, 1e300)
        first, last = (self._value(np.asarray(limit)) for limit in self._limits)
        inner = np.clip(x, np.minimum(first, last), np.maximum(first, last))
        self._count_pinned(inner != x)
        return inner

    def coordinate(self, x: Floats, rng: Generator) -> Floats:
        """The coordinates of draws from the prior."""
        if not self._ends:
            return self.inside(x)
        inner = self.inside(x)
        z = self._coordinate(inner)
        if (inner != x).any():
            outward = np.sign(x - inner if self._rising else inner - x)
            beyond = rng.standard_gamma(1.0, x.shape) / self._decay(z, outward)
            z = np.where(outward == 0, z, z + outward * beyond)
        return z

    def evaluate(self, z: Floats) -> tuple[Floats, Floats]:
        """The values at `z`, and each row's log prior density with respect to z."""
        if not self._ends:
            return z.copy(), self._factor.row_log_density(z, z.shape)
        held = np.clip(z, *self._limits)
        x = self._value(held)
        terms = self._log_slope(x)
        if self._count_pinned(held != z):
            terms = terms - np.where(held == z, 0, np.abs(z - held) * self._decay(held, np.sign(z - held)))
        return x, self._factor.row_log_density(x, z.shape) + terms.sum(axis=1)

    def _count_pinned(self, pinned: Any) -> bool:
        self.pinned = pinned.sum(axis=1) if pinned.any() else 0
        return np.ndim(self.pinned) > 0

    def _value(self, z: Floats) -> Floats:
        if len(self._ends) == 1:
            gap: Floats = np.exp(z)
            return self._ends[0] + (gap if self._rising else -gap)
        gap = self._width / (1 + np.exp(np.abs(z)))
        value: Floats = np.where(z < 0, self._ends[0] + gap, self._ends[1] - gap)
        return value

    def _coordinate(self, x: Floats) -> Floats:
        first, *second = (np.log(np.abs(x - end)) for end in self._ends)
        return np.asarray(first - sum(second))

    def _log_slope(self, x: Floats) -> Floats:
        """log |dx/dz|, from x as it was rounded, so that it cancels a singular density exactly."""
        slope = np.abs(x - self._ends[0])
        return np.log(slope if len(self._ends) == 1 else slope / self._width * (self._ends[1] - x))

    def _decay(self, z: Floats, outward: Floats) -> Floats:
        """How fast the log density of z falls in the direction `outward`."""
        near, far = self._value(z - outward), self._value(z)
        with np.errstate(divide="ignore", invalid="ignore"):
            fall = self._factor.log_density(near) - self._factor.log_density(far)
            fall = fall + self._log_slope(near) - self._log_slope(far)
            rate = fall / np.abs(self._coordinate(far) - self._coordinate(near))
        return np.where(rate > 0, rate, np.inf)
