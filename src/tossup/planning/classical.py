"""The sample size of the classical test, for comparison."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._checks import fraction, real_number, whole_number
from tossup.planning.outcomes import Conversions
from tossup.planning.traffic import Steps, information, steps_of

if TYPE_CHECKING:
    from tossup.planning.outcomes import Outcome
    from tossup.planning.setup import Setup

_NORMAL = NormalDist()


class Classical(NamedTuple):
    """The fixed-horizon test that has a plan's targets."""

    visitors_per_arm: int  # at an even split
    visitors: int  # in all, at the design's
    power: float  # that it would really have: its formula ignores any change that a lift makes to the spread


class _Test(NamedTuple):
    """Of one difference of means. Deviations are those of a difference between two single visitors."""

    gap: float
    null_deviation: float
    deviation: float
    critical_z: float

    def power(self, visitors_per_arm: float) -> float:
        reach = self.gap * math.sqrt(visitors_per_arm) - self.critical_z * self.null_deviation
        return _NORMAL.cdf(reach / self.deviation)

    def visitors_per_arm(self, power: float) -> float:
        return (max(self.critical_z * self.null_deviation + _NORMAL.inv_cdf(power) * self.deviation, 0) / self.gap) ** 2


def classical_sample_size(
    control: float,
    treatment: float,
    *,
    sd: float | None = None,
    significance: float = 0.05,
    power: float = 0.8,
    arms: int = 2,
) -> int:
    """The visitors in each arm that a two-sided, fixed-horizon test of two proportions, or two means, needs.

    It is the usual normal approximation, without a continuity correction.

    Parameters
    ----------
    control, treatment : float
        The two true conversion rates, or with `sd` the two means, which must differ.
    sd : float, optional
        The standard deviation of one visitor's value.
    significance : float
        The chance of naming a winner between equal arms.
    power : float
        The chance of finding this difference.
    arms : int
        Each variant is tested against the control, and they divide the significance between them (Bonferroni).

    Returns
    -------
    int
        Visitors in each arm, rounded up.

    Examples
    --------
    >>> from tossup.planning import classical_sample_size
    >>> classical_sample_size(0.04, 0.05, power=0.95)
    11166
    """
    read = fraction if sd is None else real_number
    means = read(control, "the control's rate"), read(treatment, "the treatment's rate")
    if sd is not None and not real_number(sd, "sd") > 0:
        raise ValueError(f"sd must be positive, not {sd!r}")
    test = _test_of(*means, sd, fraction(significance, "significance"), whole_number(arms, "arms", 2))
    return max(math.ceil(test.visitors_per_arm(fraction(power, "power"))), 1)


def _test_of(control: float, treatment: float, sd: float | None, significance: float, arms: int) -> _Test:
    if abs(control - treatment) < 1e-100:
        raise ValueError(f"both rates are {control:g}, so there is no lift to find")
    if sd is None:
        pooled = (control + treatment) / 2
        null, lifted = 2 * pooled * (1 - pooled), control * (1 - control) + treatment * (1 - treatment)
    else:
        null = lifted = 2 * sd**2
    critical_z = -_NORMAL.inv_cdf(significance / 2 / (arms - 1))
    return _Test(abs(treatment - control), math.sqrt(null), math.sqrt(lifted), critical_z)


def classical_test(
    design: Setup, outcome: Outcome, means: tuple[float, float], arms: int, significance: float, power: float
) -> Classical:
    """It ships a variant with the second of these `means` if it passes every test, which are taken as independent."""
    control, treatment = means
    allowed = min(design.min_lift, 0) * abs(control)
    null = control - allowed if design.minimize else control + allowed
    centre = control if outcome.statistics == 3 and not outcome.is_rate else (control + treatment) / 2
    sd = None if isinstance(outcome, Conversions) else outcome.deviation(centre)
    gain, guardrails = _test_of(null, treatment, sd, significance, arms), _guardrail_tests(design, significance, arms)

    each = gain.visitors_per_arm(power)
    if guardrails:
        from scipy.optimize import brentq

        tests = [gain, *guardrails]
        enough = max(test.visitors_per_arm(power ** (1 / (2 * len(tests)))) for test in tests) + 1
        each = brentq(lambda size: math.prod(test.power(size) for test in tests) - power, 0, enough)
    each = max(math.ceil(each), 1)

    steps = steps_of(design.allocation, arms)
    visitors = math.ceil(_visitors_worth(each, steps, design.visitors_per_day) - 1e-6)
    pair = steps.shares[steps.of_day(math.ceil(visitors / design.visitors_per_day)), :2]
    deviation = math.sqrt(2 * np.average(outcome.deviation(np.array(means)) ** 2 + np.zeros(2), weights=1 / pair))
    real = gain._replace(null_deviation=deviation, deviation=deviation)
    return Classical(each, visitors, math.prod(test.power(each) for test in (real, *guardrails)))


def _guardrail_tests(design: Setup, significance: float, arms: int) -> list[_Test]:
    """That a guardrail which is unharmed is within its margin."""
    tests = []
    for name, guardrail in design.guardrails.items():
        if not guardrail.margin:
            raise ValueError(f"no sample can show that an unharmed {name!r} is within a margin of 0; give it a margin")
        sd = float(guardrail._outcome().deviation(guardrail.baseline))
        tests.append(_test_of(0, guardrail.margin * guardrail.baseline, sd, significance, arms))
    return tests


def guardrail_powers(design: Setup, significance: float, arms: int) -> dict[str, float]:
    """The chance that each passes on all of the design's visitors, if it is unharmed."""
    shares = steps_of(design.allocation, arms).daily_shares(design.max_days)[:, :2]
    each = 2 * design.visitors_per_day * information(shares).sum()
    tests = _guardrail_tests(design, significance, arms)
    return {name: test.power(each) for name, test in zip(design.guardrails, tests, strict=True)}


def _visitors_worth(each: int, steps: Steps, visitors_per_day: int) -> float:
    """How many in all, under these steps, tell as much of the first variant as this many in each arm."""
    wanted, visitors = each / 2, 0.0
    lengths = np.diff(steps.first_days, append=np.inf) * visitors_per_day
    for length, per_visitor in zip(lengths, information(steps.shares[:, :2]), strict=True):
        taken = min(length, wanted / per_visitor)
        wanted, visitors = wanted - taken * per_visitor, visitors + taken
    return visitors
