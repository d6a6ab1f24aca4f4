"""Partial pooling of segments: what an experiment's other segments say of each segment's lifts.

Some segment always stands out by luck. A hierarchical model corrects for that. On the link scale (the logit of a share,
the log of a count, or the relative change of a mean), arm i in segment s has the value

    baseline[s] + effect[i] + deviation[s, i],    deviation ~ Normal(0, spread**2).

The spread is unknown. If it is small, all segments have nearly the same lifts. If it is large, each stands alone. Where
segments cross several columns, each value of each column adds a main effect, with a spread for each column.

The steps are:

1.  `_measurements` approximates each arm in each segment by a normal measurement on that scale.
2.  `_from_the_others` leaves each segment out in turn. For each spread on a grid, it finds how probable the other
    segments make that spread, and what they predict for the segment that was left out.
3.  That mixture is returned as `Spreads`. It is the segment's prior, which `Pooled` updates with the segment's exact
    likelihood. So no data are used twice, and a small segment's own data are never taken as normal.

Arrays have axes (day, segment, arm), after any axis of spreads. A precision is the reciprocal of a variance.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.distributions import Beta
from tossup.distributions.lift_prior import prior_offsets
from tossup.distributions.pooled import Spreads
from tossup.tables.aggregate.keys import positions_by_code, representatives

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

# The grid of spreads, as multiples of a typical segment's standard error. It is finest near 1, where the amount of
# pooling changes fastest.
_SPREADS = np.array([1 / 32, 1 / 16, 1 / 8, 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 8, 16, 32, 128])
# Under the log-logistic prior of DuMouchel (1994), a spread exceeds s with probability 1 / (1 + s). Each point of the
# grid takes the probability between its geometric midpoints with its neighbours.
_MIDPOINTS = np.sqrt(_SPREADS[1:] * _SPREADS[:-1])
_CHANCES = -np.diff(1 / (1 + _MIDPOINTS), prepend=1, append=0)
# However alike the other segments are, a segment has a 2% chance of being an exception, with one of these spreads.
_EXCEPTIONS = np.array([3.0, 10.0, 100.0])
_EXCEPTION_CHANCES = np.array([0.01, 0.007, 0.003])
# The widest exception also gets this many times the segment's own variance, so that its data can always prevail.
_OWN_VARIANCES = 100
# With no lift prior, an arm's overall effect has this prior variance, which allows a factor of e**2 either way.
_VAGUE_VARIANCE = 4.0
# A segment's baseline has a clear sign if it is this many standard errors from 0.
_CLEAR_ERRORS = 3
# At this many standard errors from 0, a segment's scale comes half from its baseline and half from all the means.
_HALF_TRUSTED_ERRORS = 2
# The typical variance leaves out measurements whose precision is under the mean precision divided by this.
_WEAK_FACTOR = 10

_LEAST_PRECISION = 1e-6  # A measurement with less says nothing.
_PRECISION_FLOOR = 1e-9  # This keeps a variance finite where there are no data.
_TINY = 1e-300  # This keeps 0 / 0 from giving NaN.

_TWO_WAY_ROUNDS = 8  # of fitting segments and arms in turn
_NEWTON_ROUNDS = 20  # the same for rates, whose fit may start far off
_BACKFITTING_ROUNDS = 2  # over the segment columns
_MOST_LOOKS = 1_000_000  # This bounds the memory of the result.
_CHUNK = 10_000  # This many days times segments times arms are pooled at once, so that they stay in the cache.


class WorkingValues(NamedTuple):
    """The data as normal measurements. One that is absent has no precision."""

    values: Floats
    precisions: Floats
    scale: Floats  # what a value of 1 stands for in each segment, in the metric's own terms
    scale_variance: Floats
    lift: Floats  # how far a lift of 1 moves a value


def segment_spreads(
    fit: Fit, is_valid: Mask, grouping: Grouping, main_effects: Sequence[Indices], prior: LiftPrior | None
) -> Spreads:
    """Each row's prior from the other segments, with axes (row, spread). Each day uses the data up to it.

    `main_effects` has each row's code in each segment column, if several columns cross.
    """
    layout, experiment = grouping.layout, grouping.experiment
    assert experiment is not None
    if (count := layout.look[-1] + 1) > _MOST_LOOKS:
        raise ValueError(f"segments times days come to {count:,}, but at most {_MOST_LOOKS:,} can be pooled")
    found = np.zeros((3, layout.size, len(_SPREADS) + len(_EXCEPTIONS)))
    for rows in positions_by_code(experiment):
        day, segment, arm = (
            np.unique(codes[rows], return_inverse=True)[1] for codes in (layout.day, layout.group, layout.variant)
        )
        is_control = layout.variant[rows[representatives(arm)]] == grouping.control
        expected = 0.0 if prior is None else prior_offsets(prior.mean, is_control)
        row_of = np.full((day.max() + 1, segment.max() + 1, arm.max() + 1), -1)
        row_of[day, segment, arm] = rows
        row_of = np.maximum.accumulate(row_of)  # A segment's last row stands until its next.
        factors = [np.unique(codes[rows[representatives(segment)]], return_inverse=True)[1] for codes in main_effects]
        # A segment's final row is pooled on the experiment's last day, even if the segment itself ended sooner.
        pooled_on = np.where(layout.is_latest[rows], day.max(), day)
        step = max(_CHUNK // row_of[0].size, 1)
        for start in range(0, len(row_of), step):
            chunk = row_of[start : start + step]
            measurements = _measurements(fit, chunk, is_present=(chunk >= 0) & is_valid[chunk])
            priors = _from_the_others(measurements, factors, prior, expected)
            own = (start <= pooled_on) & (pooled_on < start + step)
            found[:, rows[own]] = priors[:, :, pooled_on[own] - start, segment[own], arm[own]].swapaxes(1, 2)
    return Spreads(*found)


def _sum(values: NDArray[Any], *axes: int) -> Floats:
    total: Floats = values.sum(axes, keepdims=True)
    return total


def _mean(values: Floats, weights: Floats | Mask, axis: int) -> Floats:
    return _sum(weights * values, axis) / (_sum(weights, axis) + _TINY)


def _on_spread_axis(values: Floats) -> Floats:
    return values.reshape(-1, 1, 1, 1)


def _measurements(fit: Fit, rows: Indices, is_present: Mask) -> WorkingValues:
    if fit.counts is not None:
        events, trials = (np.where(is_present, counts[rows], 0) for counts in fit.counts[:2])
        return _of_rates(events, trials, is_binomial=Beta in fit.families)
    return _of_means(
        n=np.where(is_present, fit.estimates.units[rows], 0),
        mean=np.where(is_present, fit.point[rows], 0),
        variance=np.where(is_present, fit.variance[rows], 0),
    )


def _of_rates(events: Floats, trials: Floats, is_binomial: bool) -> WorkingValues:
    """The working values of a logistic or Poisson regression on segment and arm, fitted by Newton's method.

    `is_binomial` enters the formulas as 1 or 0, which turns those of the logit into those of the logarithm.
    """
    overall = (_sum(events, _SEGMENT, _ARM) + 0.5) / (_sum(trials, _SEGMENT, _ARM) + is_binomial + _TINY)
    baseline = np.log(overall / (1 - is_binomial * overall)) + 0 * _sum(events, _ARM)
    effect = np.zeros_like(_sum(events, _SEGMENT))

    def residuals() -> tuple[Floats, Floats]:
        rate = 1 / (np.exp(-baseline - effect) + is_binomial)
        return events - trials * rate, trials * rate * (1 - is_binomial * rate) + _TINY

    # Each step is limited to 1 on the link scale, so that a start far from the fit cannot overshoot.
    for _ in range(_NEWTON_ROUNDS):
        residual, precisions = residuals()
        baseline += np.clip(_sum(residual, _ARM) / _sum(precisions, _ARM), -1, 1)
        residual, precisions = residuals()
        effect += np.clip(
            (_sum(residual, _SEGMENT) - effect / _VAGUE_VARIANCE) / (_sum(precisions, _SEGMENT) + 1 / _VAGUE_VARIANCE),
            -1,
            1,
        )
    residual, precisions = residuals()
    return WorkingValues(
        values=effect + residual / precisions,
        precisions=precisions * (trials > 0),
        scale=np.ones_like(baseline),
        scale_variance=np.zeros_like(baseline),
        lift=1 / (1 - is_binomial * overall),
    )


def _of_means(n: Floats, mean: Floats, variance: Floats) -> WorkingValues:
    """Means as relative differences from their segment's baseline.

    A unit's variance is modelled as a factor for the segment times a factor for the arm. A small cell's own variance
    would rise and fall with its mean, and so bias the weights.
    """
    of_unit, df = variance * n, np.where(n > 0, np.maximum(n - 1, 1), 0)
    by_segment = _mean(of_unit, df, _ARM) + _TINY
    precisions = np.where(n > 0, n / (by_segment * _mean(of_unit / by_segment, df, _SEGMENT)), 0)
    baseline, noise = _mean(mean, n, _ARM), by_segment / (_sum(n, _ARM) + _TINY)
    # Lifts are fractions of a segment's baseline. One that is lost in its noise leans on the overall size of the means,
    # and so do all if the baselines lie on both sides of 0.
    has_arm, has_segment = _sum(n, _SEGMENT) > 0, _sum(n, _ARM) > 0
    overall = _mean(_mean(mean, n, _SEGMENT) ** 2, has_arm, _ARM) + 1 / (_sum(precisions, _SEGMENT, _ARM) + _TINY)
    overall, is_clear = np.sqrt(overall), baseline**2 > _CLEAR_ERRORS**2 * noise
    has_both_signs = (_sum(is_clear & (baseline > 0), _SEGMENT) > 0) & (_sum(is_clear & (baseline < 0), _SEGMENT) > 0)
    trust = baseline**2 / (baseline**2 + _HALF_TRUSTED_ERRORS**2 * noise)
    common = np.maximum(overall, _mean(np.abs(baseline), has_segment, _SEGMENT))
    scale = np.where(has_both_signs, common, trust * np.abs(baseline) + (1 - trust) * overall)
    scale_variance = np.where(has_both_signs, 0, noise + ((1 - trust) * overall) ** 2)
    return WorkingValues(
        values=(mean - baseline) / scale,
        precisions=precisions * scale**2,
        scale=scale,
        scale_variance=scale_variance,
        lift=np.ones_like(overall),
    )


def _informative(precisions: Floats) -> tuple[Floats, Floats]:
    """The precisions, with 0 for any measurement that has no other arm beside it; and each day's typical variance."""
    is_informative = precisions > _LEAST_PRECISION
    is_informative &= _sum(is_informative, _ARM) > 1
    mean = _sum(precisions, _SEGMENT, _ARM) / np.maximum(_sum(precisions > 0, _SEGMENT, _ARM), 1)
    is_strong = is_informative & (precisions >= mean / _WEAK_FACTOR)
    return precisions * is_informative, np.fmin(
        _median(1 / precisions, is_strong), _median(1 / precisions, is_informative)
    )


def _median(values: Floats, is_used: Mask) -> Floats:
    """Each day's median of the values that are used, or 1 if it has none."""
    ordered = np.sort(np.where(is_used, values, np.inf).reshape(len(values), -1))
    count, days = is_used.sum(axis=(_SEGMENT, _ARM)), np.arange(len(values))
    medians = (ordered[days, (count - 1) // 2] + ordered[days, count // 2]) / 2
    return np.where(count > 0, medians, 1).reshape(-1, 1, 1)


def _two_way_fit(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A weighted fit of segment and arm. It gives each arm's effect, and the residuals."""
    effect = 0 * _sum(weights, _SEGMENT)
    for _ in range(_TWO_WAY_ROUNDS):
        gaps = values - _mean(values - effect, weights, _ARM)
        effect = _mean(gaps, weights, _SEGMENT)
    return effect, gaps - effect


def _normalised(logs: Floats) -> Floats:
    """Probabilities from unnormalised log probabilities, along the first axis."""
    chances = np.exp(logs - logs.max(axis=0))
    return chances / chances.sum(axis=0)  # type: ignore[no-any-return]


class _MainEffects(NamedTuple):
    fitted: Floats  # their sum in each segment, from all the data
    predicted: Floats  # the same from the other segments alone
    variance: Floats  # of that prediction


def _main_effects(values: Floats, precisions: Floats, factors: Sequence[Indices]) -> _MainEffects:
    """Fit each segment column's effects by backfitting, shrinking them by as much as they prove alike."""
    gaps = _two_way_fit(values, precisions)[1]
    fitted, predicted, variances = np.zeros((3, len(factors), *values.shape))
    for column, codes in list(enumerate(factors)) * _BACKFITTING_ROUNDS:
        indicators = (codes == np.arange(codes.max() + 1)[:, np.newaxis]).astype(float)
        partial = gaps - (fitted.sum(axis=0) - fitted[column])
        totals, weight = indicators @ (precisions * partial), indicators @ precisions  # with axes (day, value, arm)
        spreads = _informative(weight)[1] * _on_spread_axis(_SPREADS**2)
        weights = weight / (1 + weight * spreads)
        effect, own = _two_way_fit(totals / (weight + _TINY), weights)
        evidence = _sum(_log_density(own, weights), _SEGMENT) - _log_density(0 * effect, _sum(weights, _SEGMENT))
        chances = _normalised(evidence + np.log(_on_spread_axis(_CHANCES)))
        fitted[column] = (chances * spreads * weights * own).sum(axis=0)[:, codes]

        # Predict each segment's main effect from the other segments that share its value of this column.
        others = np.maximum(weight[:, codes] - precisions, 0)
        posterior_variances = spreads / (1 + others * spreads)
        means = posterior_variances * (totals[:, codes] - precisions * partial - others * effect)
        predicted[column] = (chances * means).sum(axis=0)
        # Spreads are averaged as the segment's own data would see them, since the widest would swamp a plain mean.
        noise = 1 / np.maximum(precisions, _LEAST_PRECISION)
        variances[column] = (
            1 / (chances / (posterior_variances + (means - predicted[column]) ** 2 + noise)).sum(axis=0) - noise
        )
    return _MainEffects(fitted.sum(axis=0), predicted.sum(axis=0), np.maximum(variances, 0).sum(axis=0))


def _sum_over_others(terms: Floats) -> Floats:
    """Each segment's sum over the other segments.

    Subtracting its own term from the total would lose the others' digits if one segment were much the largest.
    """
    found = np.zeros_like(terms)
    found[..., 1:, :] = np.cumsum(terms[..., :-1, :], axis=_SEGMENT)
    found[..., :-1, :] += np.cumsum(terms[..., :0:-1, :], axis=_SEGMENT)[..., ::-1, :]
    return found


def _from_the_others(
    working: WorkingValues, factors: Sequence[Indices], prior: LiftPrior | None, expected: Floats | float
) -> Floats:
    """Each segment's prior: weights, variances and offsets, each with axes (spread, day, segment, arm).

    `expected` is each arm's effect under the lift prior's mean.
    """
    values, all_precisions, scale, scale_variance, lift = working
    precisions, typical = _informative(all_precisions)
    main = _main_effects(values, precisions, factors) if factors else _MainEffects(*np.zeros((3, 1)))
    spreads = typical * _on_spread_axis(_SPREADS**2)
    weights = precisions / (1 + precisions * spreads)
    effect, gaps = _two_way_fit(values - main.fitted, weights)

    # Leave each segment out. The others' estimate of each arm's effect is `effect + shift`, with this precision.
    precision = _sum_over_others(weights) + _PRECISION_FLOOR
    shift = _sum_over_others(weights * gaps) / precision
    log_chance = _sum_over_others(_log_density(gaps, weights)) - _log_density(shift, precision)

    # The arms' overall effects have a mixture of normal priors. A lift is the difference of two effects, so each effect
    # has half of its variance.
    if prior is None:
        chances, deviations = np.ones(1), np.sqrt([2 * _VAGUE_VARIANCE])
    else:
        chances, deviations = prior.components()
    variances = _on_spread_axis(deviations**2 / 2)[..., np.newaxis] * (1 if prior is None else lift**2)
    centre = expected * lift
    evidence, mean, variance = _shrink(
        effect + shift - centre, precision, _on_spread_axis(chances)[..., np.newaxis], variances
    )
    chance = _normalised(log_chance + evidence + np.log(_on_spread_axis(_CHANCES)))
    mean, variance = mean + centre + main.predicted, variance + spreads + main.variance

    # Append the components for a segment that is an exception, and go back to the metric's own scale.
    wide = typical * _on_spread_axis(_EXCEPTIONS**2) + (chance * variance).sum(axis=0)
    wide[-1] += _OWN_VARIANCES / np.maximum(all_precisions, _PRECISION_FLOOR)
    rare = np.broadcast_to(_on_spread_axis(_EXCEPTION_CHANCES), (len(wide), *chance.shape[1:]))
    offsets = np.concatenate([mean, np.broadcast_to((chance * mean).sum(axis=0), wide.shape)])
    variances = np.concatenate([variance, wide]) * scale**2 + offsets**2 * scale_variance
    chance = np.concatenate([chance * (1 - _EXCEPTION_CHANCES.sum()), rare])
    return np.array(np.broadcast_arrays(chance, variances, offsets * scale))


def _log_density(gaps: Floats, precisions: Floats) -> Floats:
    """The log likelihood of the arms' residuals, up to a constant, with their shared baseline integrated out."""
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
