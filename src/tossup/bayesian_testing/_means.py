"""The normal-inverse-Gamma model, of values or of their logs.

The variance has an inverse Gamma posterior, and given the variance, the mean is normal. The mean alone is then a
Student's t, so a `StudentT` holds all four parameters: `df`, `loc`, the count `n`, and ``scale**2 * n`` as the estimate
of the variance.
"""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.sampling import orders as order_kernels
from tossup.bayesian_testing._sums import statistics_of
from tossup.comparison.draws import draw_count
from tossup.distributions import Beta, Prior, Statistics, StudentT

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.random import Generator

_STEPS = np.linspace(0, 1, 401)[:, np.newaxis]
_SIMPSON = np.array([1.0, *[4.0, 2.0] * 199, 4.0, 1.0])  # the weights of Simpson's rule at _STEPS
_ONE_PRICE_VARIANCE = 1e-12  # Equal orders get this relative variance, since a t needs a positive scale.
_VARIANCE_CUT = 4  # The variance of logs is cut off at this multiple of its estimate; docs/migration.md says why.
_BORROWED_DF = 2  # A variance that is borrowed from the other variants is worth this many values.

# The range of the integral in `log_normal_mean`.
_DEVIATIONS = 9  # A normal's density has fallen to 1e-18 of its peak there.
_LOWEST_LOG_RATIO = 5  # Below exp(-5) of the estimate, the density is negligible at any shape.
_LARGE_SHAPE = 200  # From here up, the density is too narrow for the grid to reach all the way to the cut.


def posterior(variants: list[dict[str, Any]], keys: tuple[str, ...], *, orders: bool, logs: bool = False) -> StudentT:
    """The posterior for each variant's mean.

    A variant whose data and prior leave its mean or variance unknown borrows that from the others.
    `keys` name the count, sum and sum of squares. `orders` says that the values are those of buyers alone.
    """
    count, total, total_of_squares = keys
    data = [statistics_of(v[count], v[total], v[total_of_squares]) for v in variants]
    priors = []
    for v, own in zip(variants, data, strict=True):
        df = 2 * v["a_prior_ig"]
        loc = v["m_prior"]
        weight = v["w_prior"]
        squares = 2 * v["b_prior_ig"]
        has_spread = squares or own.squares or (weight and own.events and loc != own.mean)
        if not (has_spread and df + own.events >= 1):
            # Orders that are all alike have one price. Other constant values may be luck, such as no sales.
            sources = [own] if orders and own.events > 1 else data
            df += _BORROWED_DF
            squares += _BORROWED_DF * _typical_variance(sources, logs=logs, may_be_zero=orders and own.events > 0)
        if not weight + own.events:
            loc, weight = functools.reduce(operator.add, data).mean, 1
        priors.append((df, loc, weight, squares))
    prior = Prior(StudentT.family, tuple(zip(*priors, strict=True)))
    return StudentT.from_statistics(Statistics(*zip(*data, strict=True)), prior)


def _typical_variance(data: list[Statistics], *, logs: bool, may_be_zero: bool) -> float:
    """The variance within variants; or failing that, between them; or their mean squared."""
    everyone = functools.reduce(operator.add, data)
    df = sum(max(part.events - 1, 0) for part in data)
    size: float = (0 if logs else everyone.mean**2) or 1
    within: float = sum(part.squares for part in data) / max(df, 1)
    if df and may_be_zero:
        return within or _ONE_PRICE_VARIANCE * size
    return within or everyone.squares / max(everyone.events, 1) or size


def variance_of(means: StudentT) -> Floats:
    """The estimate of the values' variance."""
    return means.scale**2 * means.n


def most_variance(variance: Floats) -> Floats:
    """Where the variance of logs is cut off. Without a limit, the mean and the loss are infinite."""
    return _VARIANCE_CUT * np.maximum(1, variance)


def _for_kernel(means: StudentT, *, logs: bool) -> Floats:
    """The parameters that the kernel `orders` takes, with a row for each variant."""
    variance = variance_of(means)
    most = most_variance(variance) if logs else np.full_like(variance, np.inf)
    return np.array([means.df, means.loc, variance, means.n, most]).T.copy()


def draw(means: StudentT, draws: int, rng: Generator, *, logs: bool) -> tuple[Floats, Floats]:
    """One variant's means and variances. With `logs`, the variances are the logs', but the means are the values'."""
    mean, variance = np.empty((2, draw_count(draws, "sim_count", 0)))
    order_kernels.draw(rng.bit_generator, _for_kernel(means, logs=logs), logs, None, mean, variance)
    return mean, variance


def draw_revenues(chances: Beta, orders: StudentT, draws: int, rng: Generator, *, logs: bool) -> Floats:
    """The chance of an order times the mean order, with a row for each variant."""
    rows = np.empty((len(chances), draws))
    shapes = np.asarray(chances.parameters).T.tolist()
    for row, chance, parameters in zip(rows, shapes, _for_kernel(orders, logs=logs), strict=True):
        order_kernels.draw(rng.bit_generator, parameters, logs, tuple(chance), row, None)
    return rows


def log_normal_mean(means: StudentT) -> Floats:
    """E[exp(mu + variance / 2)], integrated over u, the log of the variance over its estimate."""
    shape, variance = means.df / 2, variance_of(means)
    reach = _DEVIATIONS / np.sqrt(shape)
    cut = np.log(most_variance(variance) / variance)
    bottom = -np.minimum(reach, _LOWEST_LOG_RATIO)
    top = np.where(shape < _LARGE_SHAPE, cut, np.minimum(cut, 3 * reach))  # The upper tail is the longer one.
    u = bottom + _STEPS * (top - bottom)
    log_density = -shape * (u + np.expm1(-u))
    log_value = means.loc + variance * np.exp(u) * (1 + 1 / means.n) / 2
    with np.errstate(over="ignore"):
        weighted, total = _SIMPSON @ np.exp([log_density + log_value, log_density])
    return np.asarray(weighted / total)
