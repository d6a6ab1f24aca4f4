"""From point estimates and their errors to posteriors: `fit_rate`, `fit_mean` and `fit_quantile`.

A posterior departs from the normal in two ways. Few events, or a few large values, skew it. Few independent units leave
its variance in doubt, which thickens both tails. Each look takes the family that models the larger departure: a Beta,
Gamma or inverse Gamma for skew, and Student's t for thick tails. The skewed families are widened to match Student's 95%
interval, so that a result hardly jumps where the family changes.

Rates use quasi-likelihood. The dispersion is the observed variance over the binomial or Poisson variance. Dividing both
the events and the exposure by it keeps the rate, and gives the posterior the observed variance.

Every array has an entry for each row of the layout, so one call fits all groups, days and arms. "df" stands for degrees
of freedom.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.blocks import VarianceFunction
from tossup.comparison.exact import in_range
from tossup.distributions import Beta, Gamma, Integrable, InverseGamma, Prior, Statistics, StudentT
from tossup.distributions.prior import auto_prior
from tossup.distributions.skew import is_skewed_and_positive, with_unseen_tail
from tossup.tables.estimate.quantiles import LEAST_ERROR, TIED_RELATIVE_ERROR
from tossup.tables.moments import DENOMINATOR, OUTCOME, Indices, Mask
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.covariates import Adjustment
    from tossup.tables.estimate.observed import Observed
    from tossup.tables.estimate.uncertainty import Estimates

_NORMAL_95 = 1.959963984540054  # the standard errors from the centre of a normal's 95% interval to its end
# From this many df, a normal that is widened to a t's 95% interval is also close to the t's 99.9% point.
_MANY_DF = 30
# From this many df, a t's quantile equals the normal's to rounding.
_NORMAL_DF = 1e12
# Overdispersion gets a note under this p-value. The intervals do not depend on it.
_NOTED_P_VALUE = 0.01
# A planned test allows for overdispersion only under this p-value, which costs it about one point of power.
_PLANNED_P_VALUE = 0.05
# Above this dispersion, more of a count's variance comes from differences between users than from Poisson noise.
_MOSTLY_BETWEEN_USERS = 2
# Covariates are taken to leave at least this share of a rate's variance, so that its effective trials stay finite.
_LEAST_VARIANCE_LEFT = 1e-6
# A value is called an outlier if it holds this share of its arm's variance, among more than this many units.
_DOMINANT_SHARE = 0.7
_MANY_UNITS = 100
# A quantile counts as tied if its error is within this factor of the floor, which linking the arms may have scaled.
_TIED_FACTOR = 10


@dataclass(frozen=True, eq=False)
class Fit:
    """Each row's posterior. A row with a fault among the notes has none, whatever these hold."""

    families: dict[type[Integrable], Mask]  # the rows that have each family. All rows of a look have the same one
    point: Floats
    variance: Floats
    estimates: Estimates
    df: Floats
    visitors: Floats  # what `value_of_information` counts further trials in
    notes: list[Note]
    counts: Statistics | None = None  # for a Beta or a Gamma: the events and trials that the data are worth
    prior: Prior | None = None  # on those counts; None for "auto"
    adjustment: Adjustment | None = None
    is_exact: Mask | None = None  # the rows whose point estimate has no error

    def posterior(self, family: type[Integrable], rows: Indices) -> Integrable:
        """`rows` has axes (look, arm)."""
        if self.counts is not None and family in (Beta, Gamma):
            counts = self.counts.take(rows)
            return family.from_statistics(counts, self.prior or auto_prior(family.family, counts))
        return family.from_parameters(self._parameters(family)[:, rows], family.flat_prior)  # type: ignore[attr-defined]

    def _parameters(self, family: type[Integrable]) -> Floats:
        if family is StudentT:
            return np.array([self.df, self.point, np.sqrt(self.variance), self.estimates.units])
        if self.counts is not None and family in (Beta, Gamma):
            return (self.prior or auto_prior(family.family, self.counts, axis=())).update(self.counts)
        return np.array([*_inverse_gamma_parameters(self.point, self.variance), self.visitors])

    def is_in_range(self) -> Mask:
        """Whether each row's posterior can be integrated."""
        found = np.zeros(len(self.point), bool)
        for family, rows in self.families.items():
            if rows.any():
                found |= rows & in_range(family, self._parameters(family))
        return found

    def trial_worth(self, family: type[Integrable]) -> Floats:
        """How many of the posterior's trials one more visitor would add, as in `Prior.trial_worth`."""
        if family is StudentT:
            return (self.df + 1) / self.visitors
        if self.counts is not None and family in (Beta, Gamma):
            return self.counts.trials / self.visitors  # type: ignore[no-any-return]
        return np.ones(len(self.point))


def _inverse_gamma_parameters(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The shape and the scale of the `InverseGamma` for a sample mean that has this variance."""
    shape = mean**2 / variance
    return shape, shape * mean


def t_widening(df: Floats) -> Floats:
    """How many times wider Student's 95% interval is than the normal's."""
    widening, is_finite = np.ones(len(df)), df < _NORMAL_DF
    if is_finite.any():
        widening[is_finite] = StudentT(np.maximum(df[is_finite], 1)).ppf(0.975) / _NORMAL_95
    return widening


def _has_few_units(observed: Observed, df: Floats, events: Floats) -> Mask:
    """Whether a look needs Student's t, because thick tails matter more there than skew.

    `events` measures the skew: it is the number of Poisson events that would be as skewed.
    """
    layout = observed.layout
    fewest_events = layout.least_across_arms(np.where(observed.is_usable, events, np.nan))
    return layout.any_arm(observed.is_usable & (df < _MANY_DF) & (df < fewest_events))


def _raised_towards_pooled(observed: Observed, own: Floats, weights: Floats, skewness: Floats, units: Floats) -> Floats:
    """Each arm's variance or dispersion, raised towards that of all arms as far as skew may have hidden it."""
    layout = observed.layout
    pooled = layout.across_arms(own * weights) / layout.across_arms(np.where(np.isfinite(own), weights, 0))
    return with_unseen_tail(np.where(np.isfinite(own), own, 0), pooled, skewness, units)


class _Dispersion(NamedTuple):
    factor: Floats  # how many times more the events vary than the family allows
    df: Floats
    p_value: Floats  # of the test that the factor is 1


def _dispersion(observed: Observed, estimates: Estimates, variance_function: VarianceFunction) -> _Dispersion:
    """Estimate the dispersion by Pearson's statistic (McCullagh and Nelder, 1989).

    The arms share one, of at least 1, but each arm's stays within its own 95% interval.
    """
    layout, rate = observed.layout, estimates.point
    if not (estimates.own_df > 0).any():
        return _Dispersion(factor=np.ones(layout.size), df=np.full(layout.size, np.inf), p_value=np.ones(layout.size))
    family_variance = rate * (1 - rate) if variance_function == VarianceFunction.BINOMIAL else rate
    own = estimates.variance * estimates.exposure / family_variance
    own_df = np.where(np.isfinite(own), estimates.own_df, 0)
    chi_squared = layout.across_arms(own * own_df)
    df = layout.across_arms(own_df)

    # An arm's own estimate, over the truth, is a chi-squared variable over its df. That gives its 95% interval.
    half_df = np.maximum(own_df, 1) / 2
    low_ratio, high_ratio = Gamma(half_df, half_df).interval()
    least = own / high_ratio
    most = np.fmax(own / low_ratio, _raised_towards_pooled(observed, own, own_df, observed.skewness, estimates.units))
    factor = np.fmax(np.fmax(np.fmin(chi_squared / df, most), least), 1)

    df = np.maximum(df, 1)
    p_value = Gamma(df / 2, 0.5).sf(chi_squared)
    has_no_events = ~layout.any_arm(rate > 0)  # Such a look shows no spread, so it keeps the family's own.
    df = np.where(has_no_events, np.maximum(layout.across_arms(estimates.own_df), 1), df)
    if not observed.grouping.has_units:
        # Rows that are not declared as units hold independent users, so only the excess over 1 is in doubt.
        df = df * (factor / (factor - 1)) ** 2
    return _Dispersion(factor, df, p_value)


def _too_few_units(observed: Observed, estimates: Estimates) -> Note:
    is_unknown = observed.grouping.has_units & observed.is_usable & ~observed.layout.any_arm(estimates.own_df > 0)
    return note(Code.TOO_FEW_UNITS, is_unknown)


def _overdispersion(
    observed: Observed, estimates: Estimates, variance_function: VarianceFunction
) -> tuple[Floats, Floats, list[Note]]:
    """The dispersion that a rate's posterior allows for, its df, and the notes on it."""
    grouping, is_binomial = observed.grouping, variance_function == VarianceFunction.BINOMIAL
    # The dispersion is measured without covariates. Aggregated rows of different segments are meant to differ, so it
    # is also measured within segments.
    by_segment = observed.has_aggregated_rows
    if observed.adjustment is not None or (by_segment and grouping.blocking_by_segment is not grouping.blocking):
        estimates = observed.estimates(variance_function, adjusted=False, by_segment=by_segment)
    dispersion, df, p_value = _dispersion(observed, estimates, variance_function)
    if observed.is_planned and is_binomial and not grouping.has_units:
        # Allowing for an excess that is only noise would take the test's power below what was planned.
        is_significant = p_value < _PLANNED_P_VALUE
        dispersion = np.where(is_significant, dispersion, 1)
        df = np.where(is_significant, df, np.inf)
    notes = [
        _too_few_units(observed, estimates),
        note(Code.OVERDISPERSED, p_value < _NOTED_P_VALUE, "binomial" if is_binomial else "Poisson"),
    ]
    return dispersion, df, notes


def fit_rate(observed: Observed, family: type[Beta | Gamma], prior: Prior | None) -> Fit:
    """The posterior of a share of successes (Beta), or of events per exposure (Gamma). A prior of None is "auto"."""
    needs, grouping, layout = observed.needs, observed.grouping, observed.layout
    is_share = family is Beta
    variance_function = VarianceFunction.BINOMIAL if is_share else VarianceFunction.POISSON
    # Chance decides which segments an arm's users come from. The Poisson variance of aggregated rows would leave that
    # out, so those are compared within segments.
    estimates = observed.estimates(variance_function, by_segment=observed.has_aggregated_rows and not is_share)
    notes = [note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common)]
    if not is_share:
        notes.append(note(Code.NO_EXPOSURE, observed.so_far.total(DENOMINATOR) == 0))

    is_one_trial_per_unit = needs.is_binary and not (grouping.has_units and needs.per_event)
    if is_one_trial_per_unit:  # A single yes or no cannot be overdispersed.
        dispersion, df = np.ones(layout.size), np.full(layout.size, np.inf)
    else:
        dispersion, df, dispersion_notes = _overdispersion(observed, estimates, variance_function)
        notes += dispersion_notes
    if (adjustment := observed.adjustment) is not None:
        dispersion = dispersion * np.clip(adjustment.share_left * adjustment.inflation, _LEAST_VARIANCE_LEFT, None)
        notes += adjustment.notes

    exposure = np.where(observed.is_usable, estimates.exposure, 0) / dispersion
    rate = np.clip(np.where(exposure > 0, estimates.point, 0), 0, 1 if is_share else np.inf)
    variance = (rate * (1 - rate) if is_share else rate) / exposure

    is_t = np.zeros(layout.size, bool)
    if not grouping.is_pooled and (df < _MANY_DF).any():  # Segments are pooled on their family's own scale.
        rarer_rate = np.minimum(rate, 1 - rate) if is_share else rate
        is_t = _has_few_units(observed, df, events=rarer_rate * exposure)

    # A count whose variance comes mostly from its users' differences behaves as a skewed mean does.
    is_skewed = np.zeros(layout.size, bool)
    if not is_share and prior is None and needs.size is None and (dispersion > _MOSTLY_BETWEEN_USERS).any():
        is_skewed, skewed_variance = _skewed(observed, rate, variance, estimates.units, df)
        is_like_a_mean = (dispersion > _MOSTLY_BETWEEN_USERS) & (rate > 0)
        is_skewed &= ~is_t & ~layout.any_arm(observed.is_usable & ~is_like_a_mean)
        variance = np.where(is_skewed, skewed_variance, variance)

    trials = exposure / t_widening(df) ** 2
    return Fit(
        families={family: ~is_t & ~is_skewed, StudentT: is_t, InverseGamma: is_skewed},
        point=rate,
        variance=variance,
        estimates=estimates._replace(own_df=np.where(grouping.has_units, estimates.own_df, df / 2)),
        df=np.minimum(df, np.maximum(exposure, _MANY_DF)),
        visitors=observed.users if is_share else observed.so_far.total(DENOMINATOR),
        notes=notes,
        counts=Statistics.of_counts(rate * trials, trials),
        prior=prior,
        adjustment=adjustment,
    )


def fit_mean(observed: Observed) -> Fit:
    """The posterior of a mean, or of the ratio of two totals."""
    estimates = observed.estimates(VarianceFunction.CONSTANT)
    units, variance, df = estimates.units, estimates.variance, estimates.df
    notes = [_near_zero(observed), note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common)]
    if (adjustment := observed.adjustment) is not None:
        variance = np.where(adjustment.share_of_df > 0, variance * adjustment.inflation, np.nan)
        df = df * adjustment.share_of_df
        notes += adjustment.notes
    df = np.maximum(df, 1)
    notes.append(note(Code.TOO_FEW_UNITS if observed.grouping.has_units else Code.TOO_FEW_ROWS, ~np.isfinite(variance)))

    # Aggregated rows do not show their skewness. Sums of orders resemble a Gamma variable, whose skewness is twice its
    # coefficient of variation.
    skewness = np.where(np.isnan(observed.skewness), 2 * observed.coefficient_of_variation, observed.skewness)
    symmetric_variance = _raised_towards_pooled(observed, variance * units, units, skewness, units) / units
    notes += [note(Code.NO_VARIANCE, ~(symmetric_variance > 0)), _dominant_rows(observed)]
    is_skewed, skewed_variance = _skewed(observed, estimates.point, variance, units, df)
    return Fit(
        families={StudentT: ~is_skewed, InverseGamma: is_skewed},
        point=estimates.point,
        variance=np.where(is_skewed, skewed_variance, symmetric_variance),
        estimates=estimates,
        df=df,
        visitors=observed.users,
        notes=notes,
        adjustment=adjustment,
    )


def _skewed(observed: Observed, mean: Floats, variance: Floats, units: Floats, df: Floats) -> tuple[Mask, Floats]:
    """The looks that take an inverse Gamma, and each arm's variance if it does.

    The work is on the relative variance, variance / mean**2, which is also the variance of the mean's logarithm.
    """
    is_skewed = is_skewed_and_positive(observed.skewness, observed.coefficient_of_variation)
    if observed.grouping.is_pooled or not is_skewed.any():  # Segments are pooled as if they were symmetric.
        return np.zeros(len(mean), bool), variance
    moments = observed.so_far
    own = variance / mean**2
    raised = _raised_towards_pooled(observed, own * units, units, observed.skewness, units) / units
    # The jackknife's variance of a log exceeds the delta method's by about the largest value's share of the total.
    largest_share = np.nan_to_num(moments.central_cubes() / moments.squares(OUTCOME) / moments.total(OUTCOME))
    jackknife = own * (1 + np.clip(largest_share, 0, 1))
    relative = np.fmax(raised, jackknife)
    is_skewed &= ~_has_few_units(observed, df, events=1 / relative)

    widened = relative * t_widening(df) ** 2 * mean**2
    can_integrate = (mean > 0) & in_range(InverseGamma, np.array(_inverse_gamma_parameters(mean, widened)))
    is_skewed &= ~observed.layout.any_arm(np.isfinite(variance) & observed.is_usable & ~can_integrate)
    return is_skewed, widened


def _near_zero(observed: Observed) -> Note:
    """Note the ratios that have no bounded interval (Fieller, 1954).

    That happens when a denominator has values of both signs, and the 95% interval of its total includes 0.
    """
    moments, total = observed.so_far, observed.so_far.total(DENOMINATOR)
    is_near = total == 0
    if (negatives := observed.metric_cells.cell_counts.negative_denominators).any():
        variance = moments.units * moments.squares(DENOMINATOR) / (moments.units - 1)
        is_near |= (observed.layout.total(negatives) > 0) & (total * total < _NORMAL_95 * _NORMAL_95 * variance)
    return note(Code.DENOMINATOR_NEAR_ZERO, is_near)


def _dominant_rows(observed: Observed) -> Note:
    """Note the arms whose variance comes mostly from an outlier.

    The rows are not at hand, but a value that holds a share s of the squares puts (s * squares)**1.5 into the cubes.
    """
    moments, squares = observed.so_far, observed.so_far.squares(OUTCOME)
    is_dominated = (squares > 0) & (np.abs(moments.central_cubes()) > (_DOMINANT_SHARE * squares) ** 1.5)
    code = Code.DOMINANT_ROWS if observed.needs.cap is None else Code.DOMINANT_ROWS_UNDER_CAP
    return note(code, is_dominated & (moments.units > _MANY_UNITS))


def fit_quantile(observed: Observed) -> Fit:
    """The posterior of a quantile, from the histogram of its values."""
    size, notes = observed.layout.size, []
    design_effects, cluster_df = np.ones(size), np.full(size, np.inf)
    if observed.grouping.has_units and observed.needs.per_event:
        # Here the moments are of whether each event is below the quantile. Their dispersion is the design effect: the
        # factor by which the likeness of a unit's events raises the variance.
        shares = observed.estimates(VarianceFunction.BINOMIAL)
        design_effects, cluster_df, _ = _dispersion(observed, shares, VarianceFunction.BINOMIAL)
        notes.append(_too_few_units(observed, shares))
    estimates = observed.quantile_estimates(design_effects)
    error_floor = TIED_RELATIVE_ERROR * np.abs(estimates.point) + LEAST_ERROR
    is_tied = np.sqrt(estimates.variance) < _TIED_FACTOR * error_floor
    notes += [
        note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common),
        note(Code.TOO_FEW_BEYOND_QUANTILE, np.isnan(estimates.variance)),
        note(Code.TIED_QUANTILE, is_tied),
    ]
    df = np.minimum(estimates.own_df, cluster_df)
    return Fit(
        families={StudentT: np.ones(size, bool)},
        point=estimates.point,
        variance=estimates.variance,
        estimates=estimates._replace(own_df=df),
        df=df,
        visitors=observed.users,
        notes=notes,
        is_exact=is_tied,
    )
