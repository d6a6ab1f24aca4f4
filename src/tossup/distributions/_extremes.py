"""Tails and quantiles that the kernels leave to SciPy.

The kernels decline shapes under 0.01, a t whose square overflows, and probabilities or quantiles near the ends of the
floats. SciPy's inverses fail at odd places, as ``betaincinv`` does when a is exactly 1000 and b is large, so each is
checked against the CDF.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.family import Family

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

    from tossup._checks import Floats

_FAR_SCORE = 1e100  # Past this, a t's tail equals its leading power. Soon after, SciPy's square of it overflows.
_LIGHT_DF = 10  # From this many degrees of freedom up, that tail is under the least float.
_TOLERANCE = 1e-9  # SciPy's quantile is accepted if its tail probability has at most this relative error.


def _as_student_t(family: Family, parameters: tuple[Floats, ...]) -> tuple[Floats, ...]:
    """The df, loc and scale. A normal is a t with infinite degrees of freedom."""
    return parameters[:3] if family == Family.STUDENT_T else (np.array(np.inf), *parameters)


def extreme_tail(family: Family, x: Floats, *parameters: Floats, upper: bool) -> Floats:
    """P(X > x) if `upper`, and otherwise P(X <= x)."""
    from scipy import special

    if family == Family.BETA:
        a, b = parameters
        return np.asarray((special.betaincc if upper else special.betainc)(a, b, x.clip(0, 1)), float)
    with np.errstate(over="ignore"):
        if family == Family.GAMMA:
            shape, rate = parameters
            scaled = np.maximum(x * rate, 0)
            return special.gammaincc(shape, scaled) if upper else special.gammainc(shape, scaled)
        df, loc, scale = _as_student_t(family, parameters)
        t = (loc - x if upper else x - loc) / scale
    is_far = (np.abs(t) > _FAR_SCORE) & (df < _LIGHT_DF)
    with np.errstate(all="ignore"):
        far = np.exp(df * (np.log(df) / 2 - np.log(np.abs(t))) - special.betaln(df / 2, 0.5)) / df
    return np.where(is_far, np.where(t < 0, far, 1 - far), special.stdtr(df, t))


def extreme_quantile(
    build: Callable[[list[Floats]], Any], family: Family, q: Floats, *parameters: Floats, upper: bool
) -> Floats:
    """The inverse of `extreme_tail`, for flat arrays. `build` makes a distribution from such parameters."""
    rate: Floats | float = 1.0
    if family == Family.GAMMA:  # Solve at a rate of 1, because a point times the rate may underflow.
        parameters, rate = (parameters[0], np.ones(len(q))), parameters[1]
    found = np.empty(len(q))
    is_flipped = q > 0.5  # Only the smaller tail has enough digits to check a quantile.
    for chosen, chances, is_upper in [(~is_flipped, q, upper), (is_flipped, 1 - q, not upper)]:
        picked = [values[chosen] for values in parameters]
        guess = _rough_quantile(family, chances[chosen], *picked, upper=is_upper)
        distribution = build(picked)
        tail = distribution.sf if is_upper else distribution.cdf
        found[chosen] = _verified_quantile(tail, distribution.bounds(), chances[chosen], guess, upper=is_upper)
    with np.errstate(over="ignore"):
        return found / rate


def _rough_quantile(family: Family, q: Floats, *parameters: Floats, upper: bool) -> Floats:
    from scipy import special

    if family == Family.BETA:
        a, b = parameters
        return np.asarray((special.betainccinv if upper else special.betaincinv)(a, b, q), float)
    with np.errstate(over="ignore"):
        if family == Family.GAMMA:
            shape, rate = parameters
            return (special.gammainccinv(shape, q) if upper else special.gammaincinv(shape, q)) / rate
        df, loc, scale = _as_student_t(family, parameters)
        return loc + (-scale if upper else scale) * special.stdtrit(df, q)


def _verified_quantile(
    tail: Callable[[Floats], Floats],
    bounds: tuple[Floats | float, Floats | float],
    q: Floats,
    guess: Floats,
    *,
    upper: bool,
) -> Floats:
    """`guess` where the `tail` confirms it, and elsewhere the result of bisecting the floats. `q` is at most 1/2."""
    low, high = bounds
    result = np.where(q == 0, high if upper else low, np.nan_to_num(guess, posinf=np.inf, neginf=-np.inf))
    wrong = ~(np.abs(tail(result) - q) <= _TOLERANCE * q + 1e-15 * q)
    if wrong.any():  # A guess also stands if its neighbouring floats lie on either side of the answer.
        ends = [tail(np.nextafter(result, end)) - q for end in bounds]
        wrong &= ~(np.sign(ends[0]) * np.sign(ends[1]) < 0)
    if not wrong.any():
        return result
    below, above = (_ordinal(np.full(q.shape, end).view(np.int64)) for end in bounds)
    for _ in range(64):  # Each step settles one of a float's bits.
        middle = (below >> 1) + (above >> 1) + (below & above & 1)  # their mean, without overflow
        found = tail(_ordinal(middle).view(float))
        reached = found <= q if upper else found >= q
        below = np.where(reached, below, middle)
        above = np.where(reached, middle, above)
    return np.where(wrong, _ordinal(above).view(float), result)


def _ordinal(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn floats' bits into integers that are in the floats' order, or back."""
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
