"""Tails and quantiles, where SciPy's own cannot be taken as they come.

Its incomplete Gamma series stops too early in the lower tail of large shapes: ``gammainc(1e9, x)`` is too
small by a factor of three at five standard deviations. ``betainc(1e12, 1e12, x)`` is off by 0.003 near the centre. Its
inverses fail at odd places, as ``betaincinv`` does when a is exactly 1000 and b is large, so each is checked against
its CDF.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions.density import Distribution

_LARGE = 1e5
_HUGE = 1e8
_FAR = 3e-5  # the mass beyond four standard deviations


def _log_lower_tail(shape: Floats, x: Floats) -> tuple[Floats, Floats]:
    """log P(shape, x) and its slope, by Temme's uniform expansion (DLMF 8.12)."""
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


def beta_tail(a: Floats, b: Floats, x: Floats, *, upper: bool) -> Floats:
    """Where both shapes are huge, it is a normal tail at Barndorff-Nielsen's modified root of the deviance."""
    from scipy import special

    a, b, x = np.broadcast_arrays(a, b, np.clip(x, 0, 1))
    huge = np.minimum(a, b) > _HUGE
    function: np.ufunc = special.betaincc if upper else special.betainc
    result = np.array(function(np.where(huge, 1, a), b, x))
    if not huge.any():
        return result[()]
    a, b, x = a[huge], b[huge], x[huge]
    p, q = 1 / (1 + b / a), 1 / (1 + a / b)
    deviation = np.sqrt(p * q / (a + b))
    with np.errstate(all="ignore"):  # past 1e30 or so, every float but the mean is in a tail
        z = np.clip(np.nan_to_num(np.where(p < q, x - p, q - (1 - x)) / deviation), -45, 45)
    down, up = -1 / np.sqrt(a / q), 1 / np.sqrt(b / p)  # a deviation, over p and over q
    bend = sum(2 / (j + 3) * (q * down * (z * down) ** j + p * up * (z * up) ** j) for j in range(6))
    stretch = np.sqrt(1 + z * bend)
    root = z * stretch - bend * (1 - z * bend / 2) / (2 * stretch)
    result[huge] = special.ndtr(-root if upper else root)
    return result[()]


def verified_quantile(distribution: Distribution, q: Floats, guess: Floats, *, upper: bool) -> Floats:
    """`guess` where the CDF confirms it, and elsewhere the result of bisecting the floats."""
    low, high = distribution.support()
    result = np.where(q == 0, high if upper else low, np.where(q == 1, low if upper else high, guess))
    miss = np.abs(distribution._tail(result, upper=upper) - q)
    wrong = ~(miss <= 1e-9 * np.minimum(q, 1 - q) + 1e-15 * q)
    if wrong.any():  # beside a bound, no float may be any nearer
        ends = [distribution._tail(np.nextafter(result, end), upper=upper) - q for end in (low, high)]
        wrong = wrong & ~(np.sign(ends[0]) * np.sign(ends[1]) < 0)
    if wrong.any():
        q, low, high, *parameters = (
            np.broadcast_to(v, wrong.shape)[wrong] for v in (q, low, high, *distribution._parameters)
        )
        doubtful, (below, above) = distribution._like(parameters, None), _ordinal(np.array([low, high]).view(np.int64))
        for _ in range(64):
            middle = (below >> 1) + (above >> 1) + (below & above & 1)
            with np.errstate(over="ignore"):
                tail = doubtful._tail(_ordinal(middle).view(float), upper=upper)
            reached = tail <= q if upper else tail >= q
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        result[wrong] = _ordinal(above).view(float)
    return result[()]


def _ordinal(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn floats' bits into integers that are in the floats' order, or back."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
