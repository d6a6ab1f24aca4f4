"""Thousands of one distribution's quantiles, from a few hundred of SciPy's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.distributions import Distribution

# Pieces of t, where the tail's probability is exp(-t). Each is as long as it is far from the singularity at t = 0.
_EDGES = np.log(2) * 2.0 ** np.arange(8)
_ORDER = 16
_NODES = np.cos(np.pi * (np.arange(_ORDER) + 0.5) / _ORDER)
_TO_CHEBYSHEV = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, _ORDER - 1))
_TO_POWERS = np.array([np.pad(np.polynomial.chebyshev.cheb2poly(row), (0, _ORDER))[:_ORDER] for row in np.eye(_ORDER)])
_TOLERANCE = 1e-11


class Quantiles:
    """Those of one tail. They are interpolated on each piece where that is seen to be exact, and computed elsewhere.

    The curve is of the log of the distance to the bound, or with none, of something like it. Either is nearly straight.
    """

    def __init__(self, distribution: Distribution, *, upper: bool) -> None:
        self._exact, self._side = distribution.isf if upper else distribution.ppf, 1 if upper else -1
        x = self._exact(np.exp(-np.outer(_EDGES[:-1], 1.5 + _NODES / 2)))
        self._bound = float(distribution.support()[upper])
        self._centre, self._width = x[0, -1], abs(x[1, 0] - x[0, -1])
        with np.errstate(all="ignore"):
            is_bounded = np.isfinite(self._bound)
            reach = np.abs(x - self._bound) if is_bounded else np.hypot(x - self._centre, self._width)
            curve = np.log(reach) if is_bounded else np.arcsinh((x - self._centre) / self._width)
            series = curve @ _TO_CHEBYSHEV.T
            rounding = 4 * (np.spacing(np.abs(x)) / reach + np.spacing(np.abs(curve))).min(axis=1)
            allowed = _TOLERANCE * np.minimum(np.ptp(curve, axis=1), 1) + rounding
            self._is_smooth = np.append(np.abs(series[:, -2:]).max(axis=1) < allowed, False)
            self._powers = (series @ _TO_POWERS).T[::-1, :, np.newaxis]

    def __call__(self, t: Floats) -> Floats:
        """Each row of `t` is a short panel."""
        piece = np.searchsorted(_EDGES[1:], t[:, t.shape[1] // 2])
        fits = self._is_smooth[piece] & (t[:, 0] >= 0.999 * _EDGES[piece]) & (t[:, -1] <= 2.001 * _EDGES[piece])
        if not fits.all():
            x = np.empty(t.shape)
            x[~fits] = self._exact(np.exp(-t[~fits]))
            x[fits] = self(t[fits]) if fits.any() else 0
            return x
        u, (first, *powers) = t * (2 / _EDGES[piece, np.newaxis]) - 3, self._powers[:, piece]
        curve = np.repeat(first, t.shape[1], axis=1)
        for coefficient in powers:
            curve *= u
            curve += coefficient
        is_bounded = np.isfinite(self._bound)
        found: Floats = (
            self._bound - self._side * np.exp(curve) if is_bounded else self._centre + self._width * np.sinh(curve)
        )
        return found


def with_pieces(edges: Floats) -> Floats:
    """So that no panel lies across two pieces."""
    return np.union1d(edges, _EDGES[(edges[0] < 0.999 * _EDGES) & (edges[-1] > _EDGES)])
