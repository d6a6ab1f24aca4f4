"""The normal-inverse-Gamma model, of values or of their logs. A `StudentT` holds all four of its parameters."""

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


def posterior(variants: list[dict[str, Any]], keys: tuple[str, ...], *, orders: bool, logs: bool = False) -> StudentT:
    """A variant whose data and prior leave its mean or variance unknown borrows that from the others.

    `keys` name the count, sum and sum of squares. `orders` says that the values are those of buyers alone.
    """
    data = [statistics_of(v[keys[0]], v[keys[1]], v[keys[2]]) for v in variants]
    priors = []
    for v, own in zip(variants, data, strict=True):
        df, loc, weight, squares = 2 * v["a_prior_ig"], v["m_prior"], v["w_prior"], 2 * v["b_prior_ig"]
        has_spread = squares or own.squares or (weight and own.events and loc != own.mean)
        if not (has_spread and df + own.events >= 1):
            # Orders that are all alike have one price. Other constant values may be luck, such as no sales.
            sources = [own] if orders and own.events > 1 else data
            df += 2
            squares += 2 * _typical_variance(sources, logs=logs, may_be_zero=orders and own.events > 0)
        if not weight + own.events:
            loc, weight = functools.reduce(operator.add, data).mean, 1
        priors.append((df, loc, weight, squares))
    prior = Prior(StudentT.family, tuple(zip(*priors, strict=True)))
    return StudentT.from_statistics(Statistics(*zip(*data, strict=True)), prior)


def _typical_variance(data: list[Statistics], *, logs: bool, may_be_zero: bool) -> float:
    """The variance within variants; or failing that, between them; or their mean squared."""
    everyone, df = functools.reduce(operator.add, data), sum(max(part.events - 1, 0) for part in data)
    size: float = (0 if logs else everyone.mean**2) or 1
    within: float = sum(part.squares for part in data) / max(df, 1)
    if df and may_be_zero:
        return within or 1e-12 * size
    return within or everyone.squares / max(everyone.events, 1) or size


def variance_of(means: StudentT) -> Floats:
    """The estimate of the values' variance."""
    return means.scale**2 * means.n


def most_variance(variance: Floats) -> Floats:
    """Where the variance of logs is cut off. Without a limit, the mean and the loss are infinite."""
    return 4 * np.maximum(1, variance)


def _for_kernel(means: StudentT, *, logs: bool) -> Floats:
    """With a row for each variant."""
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
    rows, shapes = np.empty((len(chances), draws)), np.asarray(chances.parameters).T.tolist()
    for row, chance, parameters in zip(rows, shapes, _for_kernel(orders, logs=logs), strict=True):
        order_kernels.draw(rng.bit_generator, parameters, logs, tuple(chance), row, None)
    return rows


def log_normal_mean(means: StudentT) -> Floats:
    """E[exp(mu + variance / 2)], integrated over u, the log of the variance over its estimate."""
    shape, variance = means.df / 2, variance_of(means)
    reach, top = 9 / np.sqrt(shape), np.log(most_variance(variance) / variance)
    bottom = -np.minimum(reach, 5)
    u = bottom + _STEPS * (np.where(shape < 200, top, np.minimum(top, 3 * reach)) - bottom)
    log_density = -shape * (u + np.expm1(-u))
    log_value = means.loc + variance * np.exp(u) * (1 + 1 / means.n) / 2
    with np.errstate(over="ignore"):
        weighted, total = _SIMPSON @ np.exp([log_density + log_value, log_density])
    return np.asarray(weighted / total)
