"""The two tests that say whether a variant passes a check against the control, however often they are asked.

Each has a test statistic, which is positive where the variant is ahead of what is required of it. For `AlwaysValid` it
is a signed Bayes factor, and for `GroupSequential` a z value. A check passes when the statistic is above one boundary,
and fails when it is below another.

The two tests share out the error rates in the same way (Schultzberg, Ankargren and Frånberg, 2024):

- Shipping needs every check to pass, so each may have the whole error rate. The variants divide it between them.
- Any one check can rule a variant out. The metric to improve has half of that error rate, and the guardrails divide
  the other half. The variants need not divide it, since the control is kept only if all of them are ruled out.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, fraction, real_array, real_number
from tossup.comparison.arms import count_arms
from tossup.comparison.sequential import pivot_bayes_factors
from tossup.distributions import Normal, Pooled
from tossup.planning.boundaries import Schedule, Spending, efficacy, futility, planned_drift
from tossup.planning.rule import TINY, Assessment, BayesFactorRule, Rule, is_custom
from tossup.planning.verdicts import CONTROL, Requirement, Standing, verdicts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.planning.look import Look

MOST_LOOKS = 10_000  # The boundaries of a group-sequential test with this many take about a second.
_HIGHEST_Z = 6.5  # No boundary is higher, since a posterior's tails are right only to about 1e-11.
_SMALLEST_TAIL = 1e-12  # Tails are clipped to this, whose z value is finite and still above _HIGHEST_Z.
_MOST_SPENDING = 20  # At this power, the first half of the sample already spends only a millionth of the error.


class Boundaries(NamedTuple):
    """The values of a test statistic above which a check passes, and below which it fails or is given up.

    Each is a number, or an array with an entry for each look or each experiment.
    """

    passing: Any
    failing: Any
    futile: Any


# These cannot be crossed. They are for a day on which the test is not looked at.
NO_BOUNDARIES = Boundaries(passing=np.inf, failing=-np.inf, futile=-np.inf)


class ShippingRule(Rule):
    """A rule that compares each variant with the control, which is the first arm."""

    @property
    def _alpha(self) -> float:
        """The chance of shipping a variant that should not be."""
        raise NotImplementedError

    def _test_statistic(self, look: Look, null_gain: float) -> Floats:
        """For each variant, the evidence that its gain is above `null_gain`, or if negative, below it."""
        raise NotImplementedError

    def _agreed_statistic(self, look: Look, null_gain: float) -> Floats:
        """The test statistic that is nearest to 0 under several priors, since no verdict may rest on one prior.

        A flat default prior favours an arm with little data. A prior that the arms share draws them together, which
        would count as evidence for being within a margin.
        """
        agreed = self._test_statistic(look, null_gain)
        for other in (look.second_opinion(), look.under_jeffreys() if null_gain else None):
            if other is not None:
                theirs = self._test_statistic(other, null_gain)
                agreed = np.clip(agreed, np.minimum(theirs, 0), np.maximum(theirs, 0))
        return agreed


def shipping_rule(rule: Rule) -> ShippingRule | None:
    """The rule, if it is one of tossup's own that compare variants with a control."""
    return rule if isinstance(rule, ShippingRule) and not is_custom(rule) else None


def standing(
    rule: ShippingRule, look: Look, requirement: Requirement, boundaries: Boundaries, variants: int | NDArray[np.intp]
) -> Standing:
    """Check each variant on one metric. `variants` is their number, in each experiment or in all."""
    passing, failing, futile = (np.asarray(each)[..., np.newaxis] for each in boundaries)
    for_passing = for_failing = rule._agreed_statistic(look, requirement.null_gain)
    passes = for_passing > passing
    if requirement.least_gain > 0:
        # The variant must be shown to gain, and its median must reach the least gain. It fails if shown to fall short.
        for_failing = rule._agreed_statistic(look, requirement.least_gain)
        _require_chance(passes, look, gain=requirement.least_gain, least_chance=0.5)
    if isinstance(look.posterior, Pooled):  # A lift prior may withhold a pass, but only the data can earn one.
        _require_chance(passes, look, gain=requirement.null_gain, least_chance=1 - rule._alpha / np.asarray(variants))
    return Standing(passes=passes, fails=for_failing < failing, is_futile=(for_passing < futile) & ~passes)


def _require_chance(passes: NDArray[np.bool_], look: Look, *, gain: float, least_chance: float | Floats) -> None:
    """Take back, in place, the passes of variants whose chance of this gain is under `least_chance`."""
    which = np.asarray(passes.any(axis=-1))
    if which.any():
        chances = look.ask(lambda some: some.chance_of_gain(gain), which)
        passes[which] &= chances >= np.broadcast_to(least_chance, which.shape)[which][:, np.newaxis]


@dataclass(frozen=True)
class AlwaysValid(BayesFactorRule, ShippingRule):
    """Ship a variant once it beats the control, on evidence that holds however long and often you look.

    It needs about three standard errors. It is the default rule, and what `Analysis.decide` applies without a design.

    Parameters
    ----------
    threshold : float
        The one-sided Bayes factor that is needed, for each variant. The chance of shipping one that is no better is at
        most ``1 / threshold``, and so is that of ruling out one that deserves to ship. The default holds them to 5%.

    Examples
    --------
    >>> int(ts.stop.AlwaysValid().winner(ts.Beta.from_counts([500, 640, 650], 10_000)))
    2
    """

    @property
    def _alpha(self) -> float:
        return 1 / self.threshold

    def _test_statistic(self, look: Look, null_gain: float) -> Floats:
        """The Bayes factor for a lift on the side that the data favour, which has half of the two-sided prior."""
        null_lift = -null_gain if look.minimize else null_gain
        factors = pivot_bayes_factors(look.posterior, CONTROL, minimize=look.minimize, null_lift=null_lift)
        return 2 * factors.against_pivot[..., 1:]

    def _winner(self, look: Look) -> NDArray[np.intp]:
        any_gain = Requirement(least_gain=0.0)
        variants = count_arms(look.arms.shape) - 1
        gain = standing(self, look, any_gain, always_valid_boundaries(self, any_gain, variants), variants)
        return verdicts(gain, guardrails=[], merits=lambda which: look.ask(type(look).merits, which)).winner[()]

    def _assess(self, look: Look) -> Assessment:
        """The statistic is the reciprocal of the highest threshold at which there would be a winner."""
        factors = self._test_statistic(look, null_gain=0.0)
        strongest = factors.max(axis=-1)
        # This solves `always_valid_boundaries` for the threshold: the best variant passes, or else all of them fail.
        threshold = np.where(strongest > 0, strongest / factors.shape[-1], -strongest / 2)
        champion = np.where(strongest > 0, 1 + factors.argmax(axis=-1), CONTROL)
        return Assessment(1 / np.maximum(threshold, TINY), champion)


def always_valid_boundaries(
    rule: AlwaysValid, requirement: Requirement, variants: int | NDArray[np.intp]
) -> Boundaries:
    """The boundaries for one metric, which are the same at every look."""
    return Boundaries(
        passing=rule.threshold * variants,
        failing=-2 * rule.threshold * max(requirement.guardrails, 1),
        futile=-np.inf,
    )


@dataclass(frozen=True)
class GroupSequential(ShippingRule):
    """Spend the error rate over a sample that was planned, and give up early on variants that cannot win.

    The planned sample is the design's `visitors_per_day` times its `max_days`. The test ends when that sample is in,
    or on that day, and its boundaries follow the looks that really happen. `Design.days_needed` returns one.

    Parameters
    ----------
    alpha : float
        The chance of shipping a variant that is no better, shared among the variants. The default is that of the
        classical two-sided test at 5%. The chance of wrongly ruling one out is at most twice this.
    power : float
        The chance of finding the planned lift. Giving up early spends a part of the rest.
    spending : "obrien-fleming" or float
        How the error is spent: by Lan and DeMets' function of O'Brien and Fleming's type, or in proportion to this
        power of the share of the sample. A power of 3 stops sooner on average.
    futility : bool
        Whether to give up early. Going on regardless does not raise `alpha`.
    """

    alpha: float = 0.025
    power: float = 0.8
    spending: Spending = "obrien-fleming"
    futility: bool = True

    def __post_init__(self) -> None:
        fields = vars(self)
        fields.update(alpha=fraction(self.alpha, "alpha"), power=fraction(self.power, "power"))
        fields["futility"] = bool(self.futility)
        if not self.alpha < min(self.power, 0.5):
            raise ValueError(f"alpha must be under 0.5 and under the power, such as 0.025, not {self.alpha:g}")
        if isinstance(self.spending, str):
            is_valid = self.spending == "obrien-fleming"
        else:
            fields["spending"] = real_number(self.spending, "spending")
            is_valid = 0 < self.spending <= _MOST_SPENDING
        if not is_valid:
            raise ValueError(
                f"spending must be 'obrien-fleming', or a power from 0 to {_MOST_SPENDING}, not {self.spending!r}"
            )

    def boundaries(self, shares: ArrayLike) -> Floats:
        """The z values above which one variant ships, at each look.

        Parameters
        ----------
        shares : array_like
            The share of the planned sample that is in at each look. They rise, and only the last may reach 1.

        Returns
        -------
        ndarray
            One for each look. It is infinite where the error to be spent is too small for a float.

        Examples
        --------
        >>> ts.stop.GroupSequential().boundaries([0.2, 0.4, 0.6, 0.8, 1.0]).round(4)
        array([4.8769, 3.357 , 2.6803, 2.2898, 2.031 ])
        """
        return efficacy(_read_schedule(shares), self.alpha, self.spending).copy()

    def futility_boundaries(self, shares: ArrayLike) -> Floats:
        """The z values under which one variant is given up, if these are the looks that were planned.

        Parameters
        ----------
        shares : array_like
            As for `boundaries`. The last is 1.

        Returns
        -------
        ndarray
            One for each look. At the last they meet the `boundaries`.

        Examples
        --------
        >>> ts.stop.GroupSequential(spending=3).futility_boundaries([0.25, 0.5, 0.75, 1.0]).round(2)
        array([-1.3 ,  0.05,  1.08,  2.03])
        """
        schedule = _read_schedule(shares)
        if schedule.shares[-1] != 1:
            raise ValueError(f"the last of the planned looks must be at a share of 1, not {schedule.shares[-1]:g}")
        return self._futile(schedule, schedule, self.alpha).copy()

    def _futile(self, schedule: Schedule, planned: Schedule, alpha: float) -> Floats:
        if not self.futility:
            return np.full(len(schedule.shares), -np.inf)
        drift = planned_drift(planned, alpha, 1 - self.power, self.spending)
        return futility(schedule, alpha, 1 - self.power, self.spending, drift)

    @property
    def _alpha(self) -> float:
        return self.alpha

    def _test_statistic(self, look: Look, null_gain: float) -> Floats:
        """The z value that has the posterior's own tail, so that skew and few units count as in its intervals."""
        chances = look.without_pooling().chance_of_gain(null_gain)
        return Normal(0, 1).ppf(np.clip(chances, _SMALLEST_TAIL, 1 - _SMALLEST_TAIL))

    def _assess(self, look: Look) -> Assessment:
        raise TypeError("a GroupSequential rule must know how far the test has got, so ask its Design to judge")


def group_sequential_boundaries(
    rule: GroupSequential, requirement: Requirement, variants: int, *, schedule: Schedule, planned: Schedule
) -> Boundaries:
    """The boundaries for one metric at each look of the `schedule`, in a test that was to have the `planned` looks."""
    passing = efficacy(schedule, rule.alpha / variants, rule.spending)
    failing = efficacy(schedule, rule.alpha / max(requirement.guardrails, 1), rule.spending)
    futile = np.full(len(passing), -np.inf)
    # A guardrail is never given up as futile, since the plan may not have allowed for it.
    if not requirement.guardrails and len(planned.shares) > 1:
        futile = rule._futile(schedule, planned, rule.alpha / variants)
    return Boundaries(passing=np.minimum(passing, _HIGHEST_Z), failing=-np.minimum(failing, _HIGHEST_Z), futile=futile)


def _read_schedule(shares: ArrayLike) -> Schedule:
    given = real_array(shares, "shares")
    if given.ndim != 1 or not 1 <= len(given) <= MOST_LOOKS:
        raise ValueError(f"shares must list 1 to {MOST_LOOKS:,} looks, such as [0.5, 1]; their shape is {given.shape}")
    if not ((np.diff(given, prepend=0) > 0).all() and (given[:-1] < 1).all() and np.isfinite(given[-1])):
        raise ValueError(f"shares must rise from above 0, and only the last may reach 1; they are {given}")
    return Schedule(tuple(given.tolist()), is_complete=False)
