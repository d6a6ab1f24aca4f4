"""The delta models by integration. A variant's value is its chance of an order times its mean order.

The logs of those two factors add, so their characteristic functions multiply. Each comes from a density on evenly
spaced nodes, and their product is the Fourier series of the density of the value's log. That needs densities that are
smooth and die away at both ends, as they do from one or two hundred orders. `integrated` gives None for any others,
which are sampled.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.bayesian_testing._means import most_variance, variance_of
from tossup.bayesian_testing._solvers import Answer, Options
from tossup.distributions import Beta, Gamma, StudentT

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats

_MASS = 1 - 2e-11  # of each factor, between its first node and its last
_NORMAL_REACH = 6.7  # deviations, within which a normal has that mass
_NOISE = 1e-8  # densities and series must die away to this, and a chance under it is 0
_LEAST_TAIL = 1e-4  # of an interval, so that the noise hardly moves its ends
_MOST_VARIANTS = 32  # with more, the product of their CDFs is too steep for the grid
_SKEW_ROOM = 1.1  # the reaches of normal factors add in squares, and skewed ones need this much more
_HARMONICS_PER_REACH = 10  # a normal's series has died away after 7, and a skewed one's takes longer
_LARGEST_LOG = 700  # of a float

_NODES = np.linspace(0, 1, 48)  # A normal within that mass then has 3.5 nodes for each deviation.
_ALTERNATING = (-1.0) ** np.arange(len(_NODES))
_GRID = np.arange(256) / 256  # the points of one period, at which the series are summed


class _Factor(NamedTuple):
    """The log of a factor, as a mixture of normals with evenly spaced means. Arrays have axes (variant, node)."""

    means: Floats
    weights: Floats
    variances: Floats | None  # None for a mixture of points


def integrated(chances: Beta, orders: StudentT, options: Options, *, logs: bool) -> Answer | None:
    """The answer, or None if it must be sampled. With `logs`, `orders` is the posterior for the logs of the orders."""
    if options.tail < _LEAST_TAIL or len(chances) > _MOST_VARIANTS:
        return None
    with np.errstate(all="ignore"):  # an unsuitable factor gives NaN, which fails the checks
        order = _log_normal_order(orders) if logs else _normal_order(orders)
        chance = None if order is None else _chance(chances)
    if order is None or chance is None:
        return None

    # Choose one period that holds every variant, and enough harmonics to resolve the narrowest.
    lows = chance.means[:, 0] + order.means[:, 0]
    highs = chance.means[:, -1] + order.means[:, -1]
    squared_reaches = sum((factor.means[:, -1] - factor.means[:, 0]) ** 2 / 4 for factor in (chance, order))
    if order.variances is not None:
        squared_reaches += _NORMAL_REACH**2 * order.variances[:, len(_NODES) // 2]
    centres = (lows + highs) / 2
    reaches = _SKEW_ROOM * np.sqrt(squared_reaches)
    low = float((centres - reaches).min())
    high = float((centres + reaches).max())
    harmonics = _HARMONICS_PER_REACH * (high - low) / reaches.min()
    fits_grid = harmonics < len(_GRID) / 4  # The products of two series must fit it too.
    if not (fits_grid and max(-low, high) < _LARGEST_LOG):
        return None
    frequencies = 2 * np.pi / (high - low) * np.arange(1, math.ceil(harmonics) + 1)
    series = _characteristic(chance, low, frequencies) * _characteristic(order, 0, frequencies)
    density_at_ends = 1 + 2 * series.real.sum(axis=1)
    if abs(series[:, -2:]).max() > _NOISE or density_at_ends.max() > _NOISE * harmonics:
        return None
    return _answer(series, low, high - low, options)


def _between(low: Floats, high: Floats) -> Floats:
    return low[:, np.newaxis] + (high - low)[:, np.newaxis] * _NODES


def _factor(means: Floats, log_density: Floats, variances: Floats | None = None) -> _Factor | None:
    """None unless the nodes resolve the density, whose alternating sum then vanishes."""
    weights = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    roughness = abs(weights @ _ALTERNATING) + weights[:, 0] + weights[:, -1]
    return _Factor(means, weights, variances) if roughness.max() < _NOISE else None


def _chance(chances: Beta) -> _Factor | None:
    logs = _between(*np.log(chances.interval(_MASS)))
    a, b = np.asarray(chances.parameters)[..., np.newaxis]
    return _factor(logs, a * logs + (b - 1) * np.log1p(-np.exp(logs)))


def _normal_order(orders: StudentT) -> _Factor | None:
    logs = _between(*np.log(orders.interval(_MASS)))
    df, loc, scale, _ = np.asarray(orders.parameters)[..., np.newaxis]
    return _factor(logs, logs - (df + 1) / 2 * np.log1p(((np.exp(logs) - loc) / scale) ** 2 / df))


def _log_normal_order(logs: StudentT) -> _Factor | None:
    """Given the variance of the logs, the log of the mean order is normal."""
    df, loc, _, n = np.asarray(logs.parameters)[..., np.newaxis]
    estimate = variance_of(logs)
    least_precision, most_precision = Gamma(logs.df / 2, logs.df / 2).interval(_MASS)
    ratios = _between(1 / most_precision, np.minimum(1 / least_precision, most_variance(estimate) / estimate))
    variances = estimate[:, np.newaxis] * ratios
    return _factor(loc + variances / 2, -(df / 2 + 1) * np.log(ratios) - df / 2 / ratios, variances / n)


def _characteristic(factor: _Factor, origin: float, frequencies: Floats) -> NDArray[np.complex128]:
    """E[exp(-i frequency (x - origin))], with axes (variant, frequency). Each is a multiple of the first."""
    turns = np.exp(-1j * frequencies[0] * (factor.means - origin))
    waves = turns[:, np.newaxis].repeat(len(frequencies), axis=1).cumprod(axis=1)
    if factor.variances is not None:
        waves *= np.exp((frequencies**2 / -2)[:, np.newaxis] * factor.variances[:, np.newaxis])
    found: NDArray[np.complex128] = (waves @ factor.weights[..., np.newaxis])[..., 0]
    spacing = factor.means[:, 1:2] - factor.means[:, :1]
    found[spacing * frequencies > np.pi] = 0  # beyond the nodes' Nyquist frequency there are only aliases
    return found


def _answer(series: NDArray[np.complex128], low: float, period: float, options: Options) -> Answer:
    """Sum the series on the grid, and integrate. A place u from 0 to 1 stands for the value exp(low + period u)."""
    angles = 2j * np.pi * np.arange(1, series.shape[1] + 1)
    terms = np.zeros((2, len(series), len(_GRID) // 2 + 1), complex)
    terms[0, :, 1 : len(angles) + 1], terms[1, :, 1 : len(angles) + 1] = series, series / angles
    density, integral = np.fft.irfft(terms, norm="forward")  # each without its constant term
    masses = (1 + density) / len(_GRID)
    cdf = _GRID + (integral - integral[:, :1])

    # A variant wins at a place if a value there beats all of the others.
    beaten = np.maximum(1 - cdf if options.min_is_best else cdf, _NOISE**2)
    wins = masses * (beaten.prod(axis=0) / beaten)
    gains = np.expm1(period * _GRID)  # over the least value, as shares of it
    chances = wins.sum(axis=1)
    losses = abs((wins.sum(axis=0) - masses) @ gains)
    chances[chances < _NOISE], losses[chances > 1 - _NOISE] = 0, 0

    # The ends of the intervals are interpolated on the grid, and then refined on the series itself.
    targets = np.array([options.tail, 1 - options.tail])
    places = np.array([np.interp(targets, np.maximum.accumulate(row), _GRID) for row in cdf])
    for _ in range(2):  # Newton's steps, each of which squares an error of about 1e-2 deviations
        waves = np.exp(places[..., np.newaxis] * angles)
        heights, integrals = 2 * (waves @ terms[:, :, 1 : len(angles) + 1, np.newaxis])[..., 0].real
        places -= (places + integrals - integral[:, :1] - targets) / (1 + heights)
    lows, highs = np.exp(low + period * places).T.tolist()
    return Answer(np.minimum(chances, 1).tolist(), (math.exp(low) * losses).tolist(), lows, highs)
