"""From estimates and their errors to posteriors, for rates, means and quantiles.

A posterior departs from the normal in two ways. Few events, or a few large values, skew it. Few independent units
leave its variance in doubt, and so thicken both tails. Each look takes the family for whichever is the scarcer: a
Beta, Gamma or inverse Gamma for the first, and Student's t for the second. The first three are widened to Student's
interval, so that a result hardly jumps where the family changes.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tossup._core.models.blocks import Variation
from tossup.comparison.exact import in_range
from tossup.distributions import Beta, Gamma, Integrable, InverseGamma, Prior, Statistics, StudentT
from tossup.distributions.prior import auto_prior
from tossup.distributions.skew import is_skewed_and_positive, with_unseen_tail
from tossup.tables.estimate.quantiles import LEAST_ERROR, TIED
from tossup.tables.moments import DENOMINATOR, OUTCOME, Indices, Mask
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.tables.estimate.covariates import Adjustment
    from tossup.tables.estimate.observed import Observed
    from tossup.tables.estimate.uncertainty import Estimates

_Z = 1.959963984540054  # the end of a normal's 95% interval
_MANY_DF = 30  # from which a normal that is widened to a t's 95% interval is also near its 99.9% point
_NORMAL_DF = 1e12  # from which a t's quantile is the normal's, to rounding
_NOTABLE = 0.01  # the p-value under which overdispersion gets a note. The intervals do not depend on it
_SHOWN = 0.05  # and that under which a planned test allows for it. This costs about a point of its power
_DOMINANT = 0.7  # of an arm's variance. One value that holds this much has a cube to match
_MANY_UNITS = 100  # among which such a value is an outlier


@dataclass(frozen=True, eq=False)
class Fit:
    """Each row's posterior. A row with a fault among the notes has none, whatever these hold."""

    families: dict[type[Integrable], Mask]  # the rows that have each. All of a look's have the same
    level: Floats
    variance: Floats
    estimates: Estimates
    df: Floats
    visitors: Floats  # what `value_of_information` counts further trials in
    notes: list[Note]
    counts: Statistics | None = None  # for a Beta or a Gamma: the events and trials that the data are worth
    prior: Prior | None = None  # on those; None for "auto"
    adjustment: Adjustment | None = None
    is_exact: Mask | None = field(default=None)  # where the level is known

    def posterior(self, family: type[Integrable], rows: Indices) -> Integrable:
        """`rows` has axes (look, arm)."""
        if self.counts is not None and family in (Beta, Gamma):
            counts = self.counts.take(rows)
            return family.from_statistics(counts, self.prior or auto_prior(family.family, counts))
        return family.from_parameters(self._parameters(family)[:, rows], family.flat_prior)  # type: ignore[attr-defined]

    def _parameters(self, family: type[Integrable]) -> Floats:
        if family is StudentT:
            return np.array([self.df, self.level, np.sqrt(self.variance), self.estimates.units])
        if self.counts is not None and family in (Beta, Gamma):
            return (self.prior or auto_prior(family.family, self.counts, axis=())).update(self.counts)
        shape = self.level**2 / self.variance
        return np.array([shape, shape * self.level, self.visitors])

    def is_in_range(self) -> Mask:
        """Whether each row's posterior can be integrated."""
        found = np.zeros(len(self.level), bool)
        for family, rows in self.families.items():
            if rows.any():
                found |= rows & in_range(family, self._parameters(family))
        return found

    def trial_worth(self, family: type[Integrable]) -> Floats:
        """As for a `Prior`."""
        if family is StudentT:
            return (self.df + 1) / self.visitors
        if self.counts is not None and family in (Beta, Gamma):
            return self.counts.trials / self.visitors  # type: ignore[no-any-return]
        return np.ones(len(self.level))


def t_widening(df: Floats) -> Floats:
    """How many times wider Student's 95% interval is than the normal's."""
    widening, is_finite = np.ones(len(df)), df < _NORMAL_DF
    if is_finite.any():
        widening[is_finite] = StudentT(np.maximum(df[is_finite], 1)).ppf(0.975) / _Z
    return widening


def _has_few_units(observed: Observed, df: Floats, events: Floats) -> Mask:
    """`events` is the number of Poisson events that would be as skewed."""
    layout = observed.layout
    fewest_events = layout.least_across_arms(np.where(observed.is_usable, events, np.nan))
    return layout.any_arm(observed.is_usable & (df < _MANY_DF) & (df < fewest_events))


def _shared_spread(observed: Observed, own: Floats, weights: Floats, skewness: Floats, units: Floats) -> Floats:
    """Each arm's measure of spread, raised towards that of all the arms as far as skew may have hidden it."""
    layout = observed.layout
    pooled = layout.across_arms(own * weights) / layout.across_arms(np.where(np.isfinite(own), weights, 0))
    return with_unseen_tail(np.where(np.isfinite(own), own, 0), pooled, skewness, units)


def _dispersion(observed: Observed, estimates: Estimates, variation: Variation) -> tuple[Floats, Floats, Floats]:
    """How many times more the events vary than the family allows; its degrees of freedom; and the p-value of that.

    The arms share one, of at least 1 (McCullagh and Nelder, 1989), but each stays within its own 95% interval. Rows
    that are not declared as units hold users who are independent, so only the excess over 1 is in doubt there.
    """
    layout, level = observed.layout, estimates.level
    if not (estimates.own_df > 0).any():
        return np.ones(layout.size), np.full(layout.size, np.inf), np.ones(layout.size)
    own = estimates.variance * estimates.exposure / (level * (1 - level) if variation == Variation.BINOMIAL else level)
    own_df = np.where(np.isfinite(own), estimates.own_df, 0)
    chi_squared, df = layout.across_arms(own * own_df), layout.across_arms(own_df)
    least_share, most_share = Gamma(*[np.maximum(own_df, 1) / 2] * 2).interval()  # of the truth that `own` may be
    most = np.fmax(own / least_share, _shared_spread(observed, own, own_df, observed.skewness, estimates.units))
    dispersion = np.fmax(np.fmax(np.fmin(chi_squared / df, most), own / most_share), 1)
    has_no_events = ~layout.any_arm(level > 0)  # which show no spread, and are taken as the family has them
    df = np.maximum(df, 1)
    p_value = Gamma(df / 2, 0.5).sf(chi_squared)
    df = np.where(has_no_events, np.maximum(layout.across_arms(estimates.own_df), 1), df)
    return dispersion, df if observed.grouping.has_units else df * (dispersion / (dispersion - 1)) ** 2, p_value


def _too_few_units(observed: Observed, estimates: Estimates) -> Note:
    is_unknown = observed.grouping.has_units & observed.is_usable & ~observed.layout.any_arm(estimates.own_df > 0)
    return note(Code.TOO_FEW_UNITS, is_unknown)


def fit_rate(observed: Observed, family: type[Beta | Gamma], prior: Prior | None) -> Fit:
    """Events and exposure are both divided by how much more the events vary than the family allows."""
    needs, grouping, layout = observed.needs, observed.grouping, observed.layout
    variation = Variation.BINOMIAL if family is Beta else Variation.POISSON
    # Aggregated rows of different segments are meant to differ. But chance decides which segments an arm's users come
    # from, which Poisson counts would leave out, so those are also compared within segments.
    by_segment = needs.has_totals and not grouping.has_units
    estimates = observed.estimates(variation, by_segment=by_segment and family is Gamma)
    notes = [note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common)]
    if family is Gamma:
        notes.append(note(Code.NO_EXPOSURE, observed.so_far.total(DENOMINATOR) == 0))

    dispersion, df = np.ones(layout.size), np.full(layout.size, np.inf)
    if not needs.is_binary or (grouping.has_units and needs.per_event):  # a yes or a no can only be binomial
        plain = estimates
        if observed.adjustment is not None or (by_segment and grouping.blocking_by_segment is not grouping.blocking):
            plain = observed.estimates(variation, adjusted=False, by_segment=by_segment)
        dispersion, df, p_value = _dispersion(observed, plain, variation)
        if observed.is_planned and family is Beta and not grouping.has_units:
            # Allowing for an excess that is only noise would take the test's power below what was planned.
            is_shown = p_value < _SHOWN
            dispersion, df = np.where(is_shown, dispersion, 1), np.where(is_shown, df, np.inf)
        notes += [
            _too_few_units(observed, plain),
            note(Code.OVERDISPERSED, p_value < _NOTABLE, "binomial" if family is Beta else "Poisson"),
        ]
    if (adjustment := observed.adjustment) is not None:
        dispersion = dispersion * np.clip(adjustment.share_left * adjustment.inflation, 1e-6, None)
        notes += adjustment.notes

    exposure = np.where(observed.is_usable, estimates.exposure, 0) / dispersion
    level = np.clip(np.where(exposure > 0, estimates.level, 0), 0, 1 if family is Beta else np.inf)
    variance = level * (1 - level if family is Beta else 1) / exposure
    is_t = np.zeros(layout.size, bool)
    if grouping.parent is None and (df < _MANY_DF).any():  # segments are pooled on their family's own scale
        is_t = _has_few_units(observed, df, (np.minimum(level, 1 - level) if family is Beta else level) * exposure)
    # A count whose variance comes mostly from its users' differences, and not from Poisson noise, is a skewed mean.
    is_skewed, skewed = np.zeros(layout.size, bool), variance
    if family is Gamma and prior is None and needs.size is None and (dispersion > 2).any():
        is_skewed, skewed = _skewed(observed, level, variance, estimates.units, df)
        is_skewed &= ~is_t & ~layout.any_arm(observed.is_usable & ~((dispersion > 2) & (level > 0)))
    trials = exposure / t_widening(df) ** 2
    return Fit(
        families={family: ~is_t & ~is_skewed, StudentT: is_t, InverseGamma: is_skewed},
        level=level,
        variance=np.where(is_skewed, skewed, variance),
        estimates=estimates._replace(own_df=np.where(grouping.has_units, estimates.own_df, df / 2)),
        df=np.minimum(df, np.maximum(exposure, _MANY_DF)),
        visitors=observed.users if family is Beta else observed.so_far.total(DENOMINATOR),
        notes=notes,
        counts=Statistics.of_counts(level * trials, trials),
        prior=prior,
        adjustment=adjustment,
    )


def fit_mean(observed: Observed) -> Fit:
    """Of a mean, or of the ratio of two totals."""
    estimates = observed.estimates(Variation.CONSTANT)
    level, units, variance, df = estimates.level, estimates.units, estimates.variance, estimates.df
    notes = [_near_zero(observed), note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common)]
    if (adjustment := observed.adjustment) is not None:
        variance = np.where(adjustment.share_of_df > 0, variance * adjustment.inflation, np.nan)
        df = df * adjustment.share_of_df
        notes += adjustment.notes
    is_known, df = np.isfinite(variance), np.maximum(df, 1)
    notes.append(note(Code.TOO_FEW_UNITS if observed.grouping.has_units else Code.TOO_FEW_ROWS, ~is_known))

    # Aggregated rows do not show their skewness, so it is taken as a Gamma's, which sums of orders resemble.
    skewness = np.where(np.isnan(observed.skewness), 2 * observed.variation, observed.skewness)
    symmetric = _shared_spread(observed, variance * units, units, skewness, units) / units
    notes += [note(Code.NO_VARIANCE, ~(symmetric > 0)), _dominant_rows(observed)]
    is_skewed, skewed = _skewed(observed, level, variance, units, df)
    families = {StudentT: ~is_skewed, InverseGamma: is_skewed}
    variance = np.where(is_skewed, skewed, symmetric)
    return Fit(families, level, variance, estimates, df, observed.users, notes, adjustment=adjustment)


def _skewed(observed: Observed, level: Floats, variance: Floats, units: Floats, df: Floats) -> tuple[Mask, Floats]:
    """The looks that take an inverse Gamma, and each arm's variance for it."""
    is_skewed = is_skewed_and_positive(observed.skewness, observed.variation)
    if observed.grouping.parent is not None or not is_skewed.any():  # segments are pooled as symmetric
        return np.zeros(len(level), bool), variance
    moments, own = observed.so_far, variance / level**2
    # The jackknife's variance of a log exceeds the delta method's by about the largest value's share of the total.
    largest_share = np.nan_to_num(moments.central_cubes() / moments.squares(OUTCOME) / moments.total(OUTCOME))
    shared = _shared_spread(observed, own * units, units, observed.skewness, units) / units
    relative = np.fmax(shared, own * (1 + np.clip(largest_share, 0, 1)))
    is_skewed &= ~_has_few_units(observed, df, 1 / relative)
    relative = relative * t_widening(df) ** 2
    fits = (level > 0) & in_range(InverseGamma, np.array([1 / relative, level / relative]))
    return is_skewed & ~observed.layout.any_arm(np.isfinite(variance) & observed.is_usable & ~fits), relative * level**2


def _near_zero(observed: Observed) -> Note:
    """Within two standard errors of 0, a denominator of either sign leaves no bounded interval (Fieller, 1954)."""
    moments, total = observed.so_far, observed.so_far.total(DENOMINATOR)
    is_near = total == 0
    if (negatives := observed.measured.tallies.negative_denominators).any():
        variance = moments.units * moments.squares(DENOMINATOR) / (moments.units - 1)
        is_near |= (observed.layout.total(negatives) > 0) & (total * total < _Z * _Z * variance)
    return note(Code.DENOMINATOR_NEAR_ZERO, is_near)


def _dominant_rows(observed: Observed) -> Note:
    moments, squares = observed.so_far, observed.so_far.squares(OUTCOME)
    is_dominated = (squares > 0) & (np.abs(moments.central_cubes()) > (_DOMINANT * squares) ** 1.5)
    code = Code.DOMINANT_ROWS if observed.needs.cap is None else Code.DOMINANT_ROWS_UNDER_CAP
    return note(code, is_dominated & (moments.units > _MANY_UNITS))


def fit_quantile(observed: Observed) -> Fit:
    """Where a unit has many values, the moments are of whether each is below the quantile."""
    size, notes = observed.layout.size, []
    design_effects, cluster_df = np.ones(size), np.full(size, np.inf)
    if observed.grouping.has_units and observed.needs.per_event:
        shares = observed.estimates(Variation.BINOMIAL)
        design_effects, cluster_df, _ = _dispersion(observed, shares, Variation.BINOMIAL)
        notes.append(_too_few_units(observed, shares))
    estimates = observed.quantile_estimates(design_effects)
    level, variance = estimates.level, estimates.variance
    is_tied = np.sqrt(variance) < 10 * (TIED * np.abs(level) + LEAST_ERROR)
    notes += [
        note(Code.NOTHING_IN_COMMON, estimates.has_nothing_in_common),
        note(Code.TOO_FEW_BEYOND_QUANTILE, np.isnan(variance)),
        note(Code.TIED_QUANTILE, is_tied),
    ]
    df = np.minimum(estimates.own_df, cluster_df)
    families: dict[type[Integrable], Mask] = {StudentT: np.ones(size, bool)}
    return Fit(families, level, variance, estimates._replace(own_df=df), df, observed.users, notes, is_exact=is_tied)
