"""What an experiment's other segments say of each one's lifts: the prior that its own data then update.

On the scale of the level, arm i in segment s is ``level[s] + effect[i] + noise``, where the noise has an unknown spread
that the segments share. The other segments are taken as normal on that scale, about a fit to all of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.distributions import Beta, Statistics, StudentT
from tossup.distributions.pooled import Spreads

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import Integrable, LiftPrior
    from tossup.tables.layout import Layout

DESCRIPTION = "each segment's lifts are pooled with the others'"

# Spreads are multiples of a typical segment's error, with the log-logistic prior of DuMouchel (1994).
_SPREADS = np.array([1 / 32, 1 / 16, 1 / 8, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 8, 16, 32, 128])
_CHANCES = -np.diff(1 / (1 + np.sqrt(_SPREADS[1:] * _SPREADS[:-1])), prepend=1, append=0)
# A segment may also be an exception, however alike the rest are.
_EXCEPTIONS, _EXCEPTION_CHANCES = np.array([3.0, 10.0, 100.0]), np.array([0.01, 0.007, 0.003])
_VAGUE = 4.0  # the variance of an arm's overall effect, where there is no lift prior
_MOST_EXPERIMENTS = 50_000


class Linear(NamedTuple):
    """The data as normal measurements, with axes (segment, arm). One that is absent has no precision."""

    values: Floats
    precisions: Floats
    unit: Floats  # what 1 stands for in each segment
    unit_variance: Floats
    lift: float  # how far a lift of 1 moves a value


def segment_spreads(
    family: type[Integrable],
    data: Statistics,
    valid: NDArray[np.bool_],
    layout: Layout,
    parent: NDArray[np.intp],
    prior: LiftPrior | None,
) -> Spreads:
    """With an entry for each of the layout's rows, and then for each spread. Each day uses the data up to it."""
    if (count := layout.experiment[-1] + 1) > _MOST_EXPERIMENTS:
        raise ValueError(f"segments times days come to {count:,}, but at most {_MOST_EXPERIMENTS:,} can be pooled")
    found = np.zeros((3, len(valid), len(_SPREADS) + len(_EXCEPTIONS)))
    first = np.searchsorted(layout.experiment, np.arange(count))
    until = np.where(layout.is_latest[first], np.inf, np.roll(layout.day[first], -1))[layout.experiment]
    for rows in np.split(np.arange(len(valid)), np.flatnonzero(np.diff(parent)) + 1):
        rows, days = rows[valid[rows]], layout.day[rows]
        for day in np.unique(days):
            known = rows[(layout.day[rows] <= day) & (day < until[rows])]
            if not len(known):
                continue
            cell = tuple(np.unique(codes[known], return_inverse=True)[1] for codes in (layout.segment, layout.variant))
            table = np.zeros((4, cell[0].max() + 1, cell[1].max() + 1))
            table[:, cell[0], cell[1]] = np.broadcast_arrays(*data.take(known))
            linear = (
                _of_means(Statistics(*table)) if family is StudentT else _of_rates(table[0], table[1], family is Beta)
            )
            due = np.where(layout.is_latest[known], day == days.max(), layout.day[known] == day)
            found[:, known[due]] = np.moveaxis(_from_the_others(linear, prior)[..., cell[0], cell[1]], 1, 2)[:, due]
    return Spreads(*found)


def _of_rates(events: Floats, trials: Floats, is_binomial: bool) -> Linear:
    """The working values of a logistic or Poisson regression on segment and arm."""
    overall = (events.sum() + 0.5) / (trials.sum() + is_binomial)
    level = np.full((len(events), 1), np.log(overall / (1 - is_binomial * overall)))
    effect = np.zeros(events.shape[1])
    for step in range(41):
        rate = 1 / (np.exp(-level - effect) + is_binomial)
        miss, precisions = events - trials * rate, trials * rate * (1 - is_binomial * rate) + 1e-300
        if step == 40:
            break
        if step % 2:
            effect += np.clip((miss.sum(axis=0) - effect / _VAGUE) / (precisions.sum(axis=0) + 1 / _VAGUE), -1, 1)
        else:
            level += np.clip(miss.sum(axis=1, keepdims=True) / precisions.sum(axis=1, keepdims=True), -1, 1)
    values, ones = effect + miss / precisions, np.ones_like(level)
    return Linear(values, precisions * (trials > 0), ones, 0 * ones, 1 / (1 - is_binomial * overall))


def _of_means(data: Statistics) -> Linear:
    """Each variance is a segment's times an arm's, since a small cell's own rises and falls with its mean."""
    n, _, mean, squares = data
    by_segment = squares.sum(axis=1, keepdims=True) / np.maximum(n - 1, 0).sum(axis=1, keepdims=True)
    by_arm = (squares / by_segment).sum(axis=0) / np.maximum(n - 1, 0).sum(axis=0)
    precisions, shares = n / (by_segment * by_arm), n / n.sum(axis=1, keepdims=True)
    level, noise = (shares * mean).sum(axis=1, keepdims=True), by_segment / n.sum(axis=1, keepdims=True)
    # Lifts are fractions of a segment's level. One that is lost in its noise leans on the overall size of the means,
    # and so do all if the levels lie on both sides of 0.
    overall = np.sqrt(np.mean(((n * mean).sum(axis=0) / n.sum(axis=0)) ** 2) + 1 / precisions.sum())
    signs = np.sign(level[level**2 > 9 * noise])
    if len(set(signs)) > 1:
        unit, noise = np.full_like(level, max(overall, np.abs(level).mean())), 0 * noise
    else:
        trust = level**2 / (level**2 + 4 * noise)
        unit, noise = trust * np.abs(level) + (1 - trust) * overall, noise + ((1 - trust) * overall) ** 2
    centred = mean - level
    return Linear(centred / unit, precisions * unit**2, unit, noise, 1.0)


def _from_the_others(linear: Linear, prior: LiftPrior | None) -> Floats:
    """Weights, variances and offsets, each with axes (spread, segment, arm)."""
    values, precisions, unit, unit_variance, lift = linear
    telling = (precisions > 1e-6) & ((precisions > 1e-6).sum(axis=1, keepdims=True) > 1)
    typical = float(np.median(1 / precisions[telling])) if telling.any() else 1.0
    if telling.any():  # those that say the most count for the most
        typical = min(typical, float(np.median(1 / precisions[telling & (precisions >= precisions.mean() / 10)])))
    spreads = typical * _SPREADS[:, np.newaxis, np.newaxis] ** 2
    weights = telling * precisions / (1 + precisions * spreads)

    effect = np.zeros((len(_SPREADS), 1, values.shape[1]))
    for _ in range(8):
        gaps = values - _mean(values - effect, weights, axis=2)
        effect = _mean(gaps, weights, axis=1)
    gaps = gaps - effect

    def others(terms: Floats) -> Floats:
        before = np.cumsum(terms, axis=1)[:, :-1]  # and not the total less its own, which one segment may swamp
        after = np.cumsum(terms[:, ::-1], axis=1)[:, -2::-1]
        return np.pad(before, [(0, 0), (1, 0), (0, 0)]) + np.pad(after, [(0, 0), (0, 1), (0, 0)])

    precision = others(weights) + 1e-9
    shift = others(weights * gaps) / precision
    log_chance = others(_log_density(gaps, weights)) - _log_density(shift, precision)
    chances, deviations = (np.ones(1), np.sqrt([2 * _VAGUE])) if prior is None else prior.components()
    variances = deviations**2 / 2 * (1 if prior is None else lift**2)
    evidence, mean, variance = _shrink(effect + shift, precision, chances, variances)
    log_chance += evidence + np.log(_CHANCES)[:, np.newaxis, np.newaxis]
    chance = np.exp(log_chance - log_chance.max(axis=0))
    chance /= chance.sum(axis=0)

    wide = typical * _EXCEPTIONS[:, np.newaxis, np.newaxis] ** 2 + (chance * (variance + spreads)).sum(axis=0)
    wide[-1] += 100 / np.maximum(precisions, 1e-9)
    rare = np.broadcast_to(_EXCEPTION_CHANCES[:, np.newaxis, np.newaxis], (len(wide), *chance.shape[1:]))
    offsets = np.concatenate([mean, np.broadcast_to((chance * mean).sum(axis=0), wide.shape)])
    variances = np.concatenate([variance + spreads, wide]) * unit**2 + offsets**2 * unit_variance
    chance = np.concatenate([chance * (1 - _EXCEPTION_CHANCES.sum()), rare])
    return np.array(np.broadcast_arrays(chance, variances, offsets * unit))


def _mean(values: Floats, weights: Floats, axis: int) -> Floats:
    mean: Floats = (weights * values).sum(axis, keepdims=True) / (weights.sum(axis, keepdims=True) + 1e-300)
    return mean


def _log_density(gaps: Floats, precisions: Floats) -> Floats:
    """Of the arms' gaps from a level that has been integrated out. The gaps are already measured from it."""
    terms = np.log(np.where(precisions > 0, precisions, 1)) - precisions * gaps**2
    total = precisions.sum(axis=-1, keepdims=True)
    density: Floats = (terms.sum(axis=-1, keepdims=True) - np.log(np.where(total > 0, total, 1))) / 2
    return density


def _shrink(effect: Floats, precision: Floats, chances: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
    """The log evidence, mean and variance of measured effects, under a mixture of normal priors."""
    variances, chances = variances.reshape(-1, 1, 1, 1), chances.reshape(-1, 1, 1, 1)
    weights = precision / (1 + precision * variances)
    gaps, kept = effect - _mean(effect, weights, axis=-1), weights * variances
    logs = np.log(chances) + _log_density(gaps, weights)
    shares = np.exp(logs - logs.max(axis=0))
    total = shares.sum(axis=0)
    of_level = (kept - kept.max(axis=-1, keepdims=True)) ** 2 / weights.sum(axis=-1, keepdims=True)
    mean = (shares * kept * gaps).sum(axis=0) / total
    variance = (shares * (kept / precision + of_level + (kept * gaps - mean) ** 2)).sum(axis=0) / total
    return logs.max(axis=0) + np.log(total), mean, variance
