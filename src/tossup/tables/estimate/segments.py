"""What an experiment's other segments say of each one's lifts: the prior that its own data then update.

On the scale of the level, arm i in segment s is ``level[s] + effect[i] + noise``, where the noise has an unknown spread
that the segments share. Where segments cross several columns, each value of each column adds a main effect of its own,
with a spread for each column. The other segments are taken as normal on that scale, about a fit to all of them.

Arrays have axes (day, segment, arm), after any axis of spreads.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import Beta
from tossup.distributions.lift_prior import prior_offsets
from tossup.distributions.pooled import Spreads
from tossup.tables.aggregate.keys import members, positions_by_code

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import LiftPrior
    from tossup.tables.estimate.fits import Fit
    from tossup.tables.estimate.observed import Grouping
    from tossup.tables.moments import Indices, Mask

DESCRIPTION = "each segment's lifts are pooled with the others'"

_SEGMENT, _ARM = -2, -1  # axes

# Spreads are multiples of a typical segment's error, with the log-logistic prior of DuMouchel (1994).
_SPREADS = np.array([1 / 32, 1 / 16, 1 / 8, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 8, 16, 32, 128])
_CHANCES = -np.diff(1 / (1 + np.sqrt(_SPREADS[1:] * _SPREADS[:-1])), prepend=1, append=0)
# A segment may also be an exception, however alike the rest are.
_EXCEPTIONS, _EXCEPTION_CHANCES = np.array([3.0, 10.0, 100.0]), np.array([0.01, 0.007, 0.003])
_VAGUE = 4.0  # the variance of an arm's overall effect, where there is no lift prior
_LEAST_PRECISION = 1e-6  # of a segment that says anything
_MOST_LOOKS = 1_000_000
_CHUNK = 10_000  # days times segments times arms that are pooled at once, so that they stay in the cache
_ROUNDS = 8  # of fitting segments and arms in turn
_MOST_ROUNDS = 20  # the same for rates, whose fit may start far off


class Linear(NamedTuple):
    """The data as normal measurements. One that is absent has no precision."""

    values: Floats
    precisions: Floats
    unit: Floats  # what 1 stands for in each segment
    unit_variance: Floats
    lift: Floats  # how far a lift of 1 moves a value


def segment_spreads(
    fit: Fit, is_valid: Mask, grouping: Grouping, main_effects: Sequence[Indices], prior: LiftPrior | None
) -> Spreads:
    """With an entry for each of the layout's rows, and then for each spread. Each day uses the data up to it."""
    layout, parent = grouping.layout, grouping.parent
    assert parent is not None
    if (count := layout.look[-1] + 1) > _MOST_LOOKS:
        raise ValueError(f"segments times days come to {count:,}, but at most {_MOST_LOOKS:,} can be pooled")
    found = np.zeros((3, layout.size, len(_SPREADS) + len(_EXCEPTIONS)))
    for rows in positions_by_code(parent):
        day, segment, arm = (
            np.unique(codes[rows], return_inverse=True)[1] for codes in (layout.day, layout.group, layout.variant)
        )
        is_control = layout.variant[rows[members(arm)]] == grouping.control
        expected = 0.0 if prior is None else prior_offsets(prior.mean, is_control)
        known = np.full((day.max() + 1, segment.max() + 1, arm.max() + 1), -1)
        known[day, segment, arm] = rows
        known = np.maximum.accumulate(known)  # a segment's last row stands until its next
        factors = [np.unique(codes[rows[members(segment)]], return_inverse=True)[1] for codes in main_effects]
        due, step = np.where(layout.is_latest[rows], day.max(), day), max(_CHUNK // known[0].size, 1)
        for start in range(0, len(known), step):
            part, own = known[start : start + step], (start <= due) & (due < start + step)
            priors = _from_the_others(_measurements(fit, part, (part >= 0) & is_valid[part]), factors, prior, expected)
            found[:, rows[own]] = priors[:, :, due[own] - start, segment[own], arm[own]].swapaxes(1, 2)
    return Spreads(*found)


def _sum(values: NDArray[Any], *axes: int) -> Floats:
    total: Floats = values.sum(axes, keepdims=True)
    return total


def _mean(values: Floats, weights: Floats | Mask, axis: int) -> Floats:
    return _sum(weights * values, axis) / (_sum(weights, axis) + 1e-300)


def _by_spread(values: Floats) -> Floats:
    return values.reshape(-1, 1, 1, 1)


def _measurements(fit: Fit, rows: Indices, is_there: Mask) -> Linear:
    if fit.counts is not None:
        events, trials = (np.where(is_there, counts[rows], 0) for counts in fit.counts[:2])
        return _of_rates(events, trials, Beta in fit.families)
    return _of_means(
        *(np.where(is_there, values[rows], 0) for values in (fit.estimates.units, fit.level, fit.variance))
    )


def _of_rates(events: Floats, trials: Floats, is_binomial: bool) -> Linear:
    """The working values of a logistic or Poisson regression on segment and arm."""
    overall = (_sum(events, _SEGMENT, _ARM) + 0.5) / (_sum(trials, _SEGMENT, _ARM) + is_binomial + 1e-300)
    level = np.log(overall / (1 - is_binomial * overall)) + 0 * _sum(events, _ARM)
    effect = 0 * _sum(events, _SEGMENT)

    def residuals() -> tuple[Floats, Floats]:
        rate = 1 / (np.exp(-level - effect) + is_binomial)
        return events - trials * rate, trials * rate * (1 - is_binomial * rate) + 1e-300

    for _ in range(_MOST_ROUNDS):
        miss, precisions = residuals()
        level += np.clip(_sum(miss, _ARM) / _sum(precisions, _ARM), -1, 1)
        miss, precisions = residuals()
        effect += np.clip((_sum(miss, _SEGMENT) - effect / _VAGUE) / (_sum(precisions, _SEGMENT) + 1 / _VAGUE), -1, 1)
    (miss, precisions), ones = residuals(), np.ones_like(level)
    return Linear(
        effect + miss / precisions, precisions * (trials > 0), ones, 0 * ones, 1 / (1 - is_binomial * overall)
    )


def _of_means(n: Floats, mean: Floats, variance: Floats) -> Linear:
    """Each unit's variance is a segment's times an arm's, since a small cell's own rises and falls with its mean."""
    of_unit, df = variance * n, np.where(n > 0, np.maximum(n - 1, 1), 0)
    by_segment = _mean(of_unit, df, _ARM) + 1e-300
    precisions = np.where(n > 0, n / (by_segment * _mean(of_unit / by_segment, df, _SEGMENT)), 0)
    level, noise = _mean(mean, n, _ARM), by_segment / (_sum(n, _ARM) + 1e-300)
    # Lifts are fractions of a segment's level. One that is lost in its noise leans on the overall size of the means,
    # and so do all if the levels lie on both sides of 0.
    has_arm, has_segment = _sum(n, _SEGMENT) > 0, _sum(n, _ARM) > 0
    overall = _mean(_mean(mean, n, _SEGMENT) ** 2, has_arm, _ARM) + 1 / (_sum(precisions, _SEGMENT, _ARM) + 1e-300)
    overall, is_clear = np.sqrt(overall), level**2 > 9 * noise
    has_both_signs = (_sum(is_clear & (level > 0), _SEGMENT) > 0) & (_sum(is_clear & (level < 0), _SEGMENT) > 0)
    trust = level**2 / (level**2 + 4 * noise)
    common = np.maximum(overall, _mean(np.abs(level), has_segment, _SEGMENT))
    unit = np.where(has_both_signs, common, trust * np.abs(level) + (1 - trust) * overall)
    unit_variance = np.where(has_both_signs, 0, noise + ((1 - trust) * overall) ** 2)
    return Linear((mean - level) / unit, precisions * unit**2, unit, unit_variance, np.ones_like(overall))


def _telling(precisions: Floats) -> tuple[Floats, Floats]:
    """The precisions of the measurements that have a rival; and a typical one's variance, on each day."""
    is_telling = precisions > _LEAST_PRECISION
    is_telling &= _sum(is_telling, _ARM) > 1
    mean = _sum(precisions, _SEGMENT, _ARM) / np.maximum(_sum(precisions > 0, _SEGMENT, _ARM), 1)
    is_strong = is_telling & (precisions >= mean / 10)  # those that say the most count for the most
    return precisions * is_telling, np.fmin(_median(1 / precisions, is_strong), _median(1 / precisions, is_telling))


def _median(values: Floats, is_used: Mask) -> Floats:
    """On each day; or 1 if it has none."""
    ordered = np.sort(np.where(is_used, values, np.inf).reshape(len(values), -1))
    count, days = is_used.sum(axis=(_SEGMENT, _ARM)), np.arange(len(values))
    medians = (ordered[days, (count - 1) // 2] + ordered[days, count // 2]) / 2
    return np.where(count > 0, medians, 1).reshape(-1, 1, 1)


def _two_way_fit(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each arm's effect, and the gaps that are left when each segment's level is taken out too."""
    effect = 0 * _sum(weights, _SEGMENT)
    for _ in range(_ROUNDS):
        gaps = values - _mean(values - effect, weights, _ARM)
        effect = _mean(gaps, weights, _SEGMENT)
    return effect, gaps - effect


def _normalised(logs: Floats) -> Floats:
    chances = np.exp(logs - logs.max(axis=0))
    return chances / chances.sum(axis=0)  # type: ignore[no-any-return]


class _MainEffects(NamedTuple):
    fitted: Floats  # their sum in each segment, from all the data
    predicted: Floats  # the same from the other segments alone
    variance: Floats  # of that prediction


def _main_effects(values: Floats, precisions: Floats, factors: Sequence[Indices]) -> _MainEffects:
    """Each column's effects are shrunk by as much as they prove alike, given the other columns', in turn."""
    gaps = _two_way_fit(values, precisions)[1]
    fitted, predicted, variances = np.zeros((3, len(factors), *values.shape))
    for column, codes in [*enumerate(factors)] * 2:
        indicators = (codes == np.arange(codes.max() + 1)[:, np.newaxis]).astype(float)
        partial = gaps - (fitted.sum(axis=0) - fitted[column])
        totals, weight = indicators @ (precisions * partial), indicators @ precisions  # with axes (day, value, arm)
        spreads = _telling(weight)[1] * _by_spread(_SPREADS**2)
        weights = weight / (1 + weight * spreads)
        effect, own = _two_way_fit(totals / (weight + 1e-300), weights)
        evidence = _sum(_log_density(own, weights), _SEGMENT) - _log_density(0 * effect, _sum(weights, _SEGMENT))
        chances = _normalised(evidence + np.log(_by_spread(_CHANCES)))
        fitted[column] = (chances * spreads * weights * own).sum(axis=0)[:, codes]

        others = np.maximum(weight[:, codes] - precisions, 0)
        unsure = spreads / (1 + others * spreads)
        means = unsure * (totals[:, codes] - precisions * partial - others * effect)
        predicted[column] = (chances * means).sum(axis=0)
        # Spreads are averaged as the segment's own data would see them, since the widest would swamp a plain mean.
        noise = 1 / np.maximum(precisions, _LEAST_PRECISION)
        variances[column] = 1 / (chances / (unsure + (means - predicted[column]) ** 2 + noise)).sum(axis=0) - noise
    return _MainEffects(fitted.sum(axis=0), predicted.sum(axis=0), np.maximum(variances, 0).sum(axis=0))


def _others(terms: Floats) -> Floats:
    """Each segment's sum over the others. It is not the total less its own, which one segment may swamp."""
    found = np.zeros_like(terms)
    found[..., 1:, :] = np.cumsum(terms[..., :-1, :], axis=_SEGMENT)
    found[..., :-1, :] += np.cumsum(terms[..., :0:-1, :], axis=_SEGMENT)[..., ::-1, :]
    return found


def _from_the_others(linear: Linear, factors: Sequence[Indices], prior: LiftPrior | None, expected: Any) -> Floats:
    """Weights, variances and offsets, each with axes (spread, day, segment, arm). The prior has `expected` effects."""
    values, all_precisions, unit, unit_variance, lift = linear
    precisions, typical = _telling(all_precisions)
    main = _main_effects(values, precisions, factors) if factors else _MainEffects(*np.zeros((3, 1)))
    spreads = typical * _by_spread(_SPREADS**2)
    weights = precisions / (1 + precisions * spreads)
    effect, gaps = _two_way_fit(values - main.fitted, weights)

    precision = _others(weights) + 1e-9
    shift = _others(weights * gaps) / precision
    log_chance = _others(_log_density(gaps, weights)) - _log_density(shift, precision)
    chances, deviations = (np.ones(1), np.sqrt([2 * _VAGUE])) if prior is None else prior.components()
    variances = _by_spread(deviations**2 / 2)[..., np.newaxis] * (1 if prior is None else lift**2)
    centre = expected * lift
    evidence, mean, variance = _shrink(
        effect + shift - centre, precision, _by_spread(chances)[..., np.newaxis], variances
    )
    chance = _normalised(log_chance + evidence + np.log(_by_spread(_CHANCES)))
    mean, variance = mean + centre + main.predicted, variance + spreads + main.variance

    wide = typical * _by_spread(_EXCEPTIONS**2) + (chance * variance).sum(axis=0)
    wide[-1] += 100 / np.maximum(all_precisions, 1e-9)
    rare = np.broadcast_to(_by_spread(_EXCEPTION_CHANCES), (len(wide), *chance.shape[1:]))
    offsets = np.concatenate([mean, np.broadcast_to((chance * mean).sum(axis=0), wide.shape)])
    variances = np.concatenate([variance, wide]) * unit**2 + offsets**2 * unit_variance
    chance = np.concatenate([chance * (1 - _EXCEPTION_CHANCES.sum()), rare])
    return np.array(np.broadcast_arrays(chance, variances, offsets * unit))


def _log_density(gaps: Floats, precisions: Floats) -> Floats:
    """Of the arms' gaps from a level that has been integrated out. The gaps are already measured from it."""
    terms = np.log(np.where(precisions > 0, precisions, 1)) - precisions * gaps**2
    total = _sum(precisions, _ARM)
    return (_sum(terms, _ARM) - np.log(np.where(total > 0, total, 1))) / 2


def _shrink(effect: Floats, precision: Floats, chances: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
    """The log evidence, mean and variance of measured effects, under a mixture of normal priors on a new first axis."""
    weights = precision / (1 + precision * variances)
    gaps, kept = effect - _mean(effect, weights, _ARM), weights * variances
    logs = np.log(chances) + _log_density(gaps, weights)
    shares = np.exp(logs - logs.max(axis=0))
    total = shares.sum(axis=0)
    of_level = (kept - kept.max(axis=_ARM, keepdims=True)) ** 2 / _sum(weights, _ARM)
    mean = (shares * kept * gaps).sum(axis=0) / total
    variance = (shares * (kept / precision + of_level + (kept * gaps - mean) ** 2)).sum(axis=0) / total
    return logs.max(axis=0) + np.log(total), mean, variance
