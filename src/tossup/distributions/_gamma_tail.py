"""The incomplete Gamma function and its inverse.

SciPy's are used except far in the lower tail of large shapes. Its series stops too early there:
``gammainc(1e9, x)`` is too small by a factor of three at five standard deviations.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tossup._checks import Floats

_LARGE = 1e5
_FAR = 3e-5  # the mass beyond four standard deviations


def _log_lower_tail(shape: Floats, x: Floats) -> tuple[Floats, Floats]:
    """log P(shape, x) and its slope, by Temme's uniform expansion (DLMF 8.12.4, 8.12.8 and 8.12.10)."""
    from scipy import special

    mu = (x - shape) / shape
    eta = -np.sqrt(2 * (mu - np.log1p(mu)))
    series = 1 / mu - 1 / eta + (1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu)) / shape
    z = eta * np.sqrt(shape)
    ratio = np.sqrt(np.pi / 2) * special.erfcx(-z / np.sqrt(2)) - series / np.sqrt(shape)  # P / phi(z)
    return np.log(ratio / np.sqrt(2 * np.pi)) - z * z / 2, np.sqrt(shape) / (x * ratio)


def gamma_tail(shape: Floats, x: Floats, *, upper: bool) -> Floats:
    from scipy import special

    shape, x = np.broadcast_arrays(shape, np.maximum(x, 0))
    result = np.array((special.gammaincc if upper else special.gammainc)(shape, x))
    far = (shape > _LARGE) & (x < shape - 4 * np.sqrt(shape)) & (x > shape / 2)
    lower = np.exp(_log_lower_tail(shape[far], x[far])[0])
    result[far] = 1 - lower if upper else lower
    return result[()]


def gamma_quantile(shape: Floats, q: Floats, *, upper: bool) -> Floats:
    from scipy import special

    shape, q = np.broadcast_arrays(shape, q)
    result = np.array((special.gammainccinv if upper else special.gammaincinv)(shape, q))
    lower = np.asarray(1 - q if upper else q)
    far = (shape > _LARGE) & (lower < _FAR) & (lower > 0)
    shape, lower = shape[far], lower[far]
    x = shape * (1 - 1 / (9 * shape) + special.ndtri(lower) / (3 * np.sqrt(shape))) ** 3  # Wilson-Hilferty
    for _ in range(3):
        log_tail, slope = _log_lower_tail(shape, x)
        x -= (log_tail - np.log(lower)) / slope
    result[far] = x
    return result[()]
