"""The two tests that say whether a variant passes a check against the control, however often they are asked.

Each has a statistic, which is positive where the variant is ahead of what is asked of it, and boundaries for that.
They share out the error rates in the same way (Schultzberg, Ankargren and Frånberg, 2024):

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
from tossup.comparison.sequential import evidence
from tossup.distributions import Normal, Pooled
from tossup.planning.boundaries import Schedule, Spending, efficacy, futility, planned_drift
from tossup.planning.rule import BayesFactorRule, Rule
from tossup.planning.verdicts import CONTROL, Requirement, Standing, verdicts

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.planning.look import Look

MOST_LOOKS = 10_000  # of a group-sequential test, whose boundaries then take about a second
_STRICTEST = 6.5  # the highest z value that is asked for: a posterior's tails are right to about 1e-11
_FARTHEST_TAIL = 1e-12  # which is past that
_MOST_SPENDING = 20


class Boundaries(NamedTuple):
    """For a test's statistic. Each is a number, or an array with an entry for each look or each experiment."""

    passing: Any
    failing: Any
    futile: Any


NO_BOUNDARIES = Boundaries(np.inf, -np.inf, -np.inf)  # of a day on which the test is not looked at


class ShippingRule(Rule):
    """A rule that compares each variant with the control, which is the first arm."""

    @property
    def _alpha(self) -> float:
        """The chance of shipping a variant that should not be."""
        raise NotImplementedError

    def _statistic(self, look: Look, null_gain: float) -> Floats:
        raise NotImplementedError

    def _agreed_statistic(self, look: Look, null_gain: float) -> Floats:
        """The weakest among the priors that must agree, since no verdict may rest on a prior.

        A flat default favours an arm with little data. One that the arms share is evidence for a small lift, and so
        for being within a margin.
        """
        agreed = self._statistic(look, null_gain)
        for other in (look.second_opinion(), look.under_jeffreys() if null_gain else None):
            if other is not None:
                theirs = self._statistic(other, null_gain)
                agreed = np.clip(agreed, np.minimum(theirs, 0), np.maximum(theirs, 0))
        return agreed


def shipping_rule(rule: Rule) -> ShippingRule | None:
    """The rule, if it is one of tossup's own that compare variants with a control."""
    return rule if isinstance(rule, ShippingRule) and not rule._is_custom else None


def standing(
    rule: ShippingRule, look: Look, requirement: Requirement, boundaries: Boundaries, variants: Any
) -> Standing:
    """How each variant stands on one metric. `variants` is their number, in each experiment or in all."""
    passing, failing, futile = (np.asarray(each)[..., np.newaxis] for each in boundaries)
    ahead = behind = rule._agreed_statistic(look, requirement.null_gain)
    passes = ahead > passing
    if requirement.least_gain > 0:
        behind = rule._agreed_statistic(look, requirement.least_gain)
        _require_chance(passes, look, requirement.least_gain, 0.5)
    if isinstance(look.posterior, Pooled):  # a lift prior may withhold a pass, but only the data can earn one
        _require_chance(passes, look, requirement.null_gain, 1 - rule._alpha / np.asarray(variants))
    return Standing(passes, behind < failing, (ahead < futile) & ~passes)


def _require_chance(passes: Any, look: Look, gain: float, least: Any) -> None:
    """Take back the passes of the variants that are less likely than that to have this gain."""
    which = passes.any(axis=-1)
    if which.any():
        chances = look.ask(lambda some: some.chance_of_gain(gain), which)
        passes[which] &= chances >= np.broadcast_to(least, which.shape)[which][:, np.newaxis]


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

    def _statistic(self, look: Look, null_gain: float) -> Floats:
        """The Bayes factor for a lift on the side that the data favour, which has half of the two-sided prior."""
        null_lift = -null_gain if look.minimize else null_gain
        return 2 * evidence(look.posterior, CONTROL, minimize=look.minimize, null_lift=null_lift).against_pivot[..., 1:]

    def _boundaries(self, requirement: Requirement, variants: Any) -> Boundaries:
        return Boundaries(self.threshold * variants, -2 * self.threshold * max(requirement.guardrails, 1), -np.inf)

    def _winner(self, look: Look) -> Any:
        any_gain, variants = Requirement(0.0), count_arms(look.arms.shape) - 1
        gain = standing(self, look, any_gain, self._boundaries(any_gain, variants), variants)
        return verdicts(gain, [], lambda which: look.ask(type(look).merits, which)).winner[()]

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        """The reciprocal of the highest threshold at which there is a winner, and that winner."""
        factors = self._statistic(look, 0.0)
        strongest = factors.max(axis=-1)
        threshold = np.where(strongest > 0, strongest / factors.shape[-1], -strongest / 2)
        return 1 / np.maximum(threshold, 1e-300), np.where(strongest > 0, 1 + factors.argmax(axis=-1), CONTROL)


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
        if not isinstance(self.spending, str):
            fields["spending"] = real_number(self.spending, "spending")
        if self.spending != "obrien-fleming" and (
            isinstance(self.spending, str) or not 0 < self.spending <= _MOST_SPENDING
        ):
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

    def _statistic(self, look: Look, null_gain: float) -> Floats:
        """The z value that has the posterior's own tail, so that skew and few units count as in its intervals."""
        chances = look.without_pooling().chance_of_gain(null_gain)
        return Normal(0, 1).ppf(np.clip(chances, _FARTHEST_TAIL, 1 - _FARTHEST_TAIL))

    def _boundaries(self, requirement: Requirement, variants: int, schedule: Schedule, planned: Schedule) -> Boundaries:
        """A guardrail is never futile, since the plan may not have allowed for it."""
        passing, failing = (
            np.minimum(efficacy(schedule, self.alpha / shared_by, self.spending), _STRICTEST)
            for shared_by in (variants, max(requirement.guardrails, 1))
        )
        futile = np.full(len(passing), -np.inf)
        if not requirement.guardrails and len(planned.shares) > 1:
            futile = self._futile(schedule, planned, self.alpha / variants)
        return Boundaries(passing, -failing, futile)

    def _doubt(self, look: Look) -> tuple[Any, Any]:
        raise TypeError("a GroupSequential rule must know how far the test has got, so ask its Design to judge")


def _read_schedule(shares: ArrayLike) -> Schedule:
    given = real_array(shares, "shares")
    if given.ndim != 1 or not 1 <= len(given) <= MOST_LOOKS:
        raise ValueError(f"shares must list 1 to {MOST_LOOKS:,} looks, such as [0.5, 1]; their shape is {given.shape}")
    if not ((np.diff(given, prepend=0) > 0).all() and (given[:-1] < 1).all() and np.isfinite(given[-1])):
        raise ValueError(f"shares must rise from above 0, and only the last may reach 1; they are {given}")
    return Schedule(tuple(given.tolist()), is_complete=False)
