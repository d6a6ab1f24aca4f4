"""The sample size of the classical test, which looks once, for comparison with a plan.

With n visitors in each arm, a difference of means is about normal, with the standard error ``deviation / sqrt(n)``. The
test rejects when the difference exceeds ``critical_z`` standard errors, as they would be with no lift. For a true gap,

    power = Phi((gap * sqrt(n) - critical_z * null_deviation) / deviation)

and solving that for n gives the sample size.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._checks import fraction, real_number
from tossup.planning.guardrail import guardrail_outcome
from tossup.planning.outcomes import LARGEST_VALUE, Conversions, Values, check_size
from tossup.planning.traffic import Steps, information, read_count, steps_of

if TYPE_CHECKING:
    from tossup.planning.design import Design
    from tossup.planning.outcomes import Outcome

_NORMAL = NormalDist()


class Classical(NamedTuple):
    """The fixed-horizon test that has a plan's targets."""

    visitors_per_arm: int  # This assumes an even split.
    visitors: int  # This is the total over all arms, at the design's own split.
    power: float  # This is its true power. The formula ignores any change that a lift makes to the spread.


class _ZTest(NamedTuple):
    """A test of one difference of means. The deviations are those of a difference between two single visitors."""

    gap: float
    null_deviation: float
    deviation: float
    critical_z: float

    def power(self, visitors_per_arm: float) -> float:
        reach = self.gap * math.sqrt(visitors_per_arm) - self.critical_z * self.null_deviation
        return _NORMAL.cdf(reach / self.deviation)

    def visitors_per_arm(self, power: float) -> float:
        needed = self.critical_z * self.null_deviation + _NORMAL.inv_cdf(power) * self.deviation
        return (max(needed, 0) / self.gap) ** 2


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
    test = _z_test(*means, sd, fraction(significance, "significance"), read_count(arms, "arms", 2))
    return max(math.ceil(test.visitors_per_arm(fraction(power, "power"))), 1)


def _z_test(control: float, treatment: float, sd: float | None, significance: float, arms: int) -> _ZTest:
    if abs(control - treatment) < 1e-100:
        raise ValueError(f"both rates are {control:g}, so there is no lift to find")
    if sd is None:
        pooled = (control + treatment) / 2
        null, lifted = 2 * pooled * (1 - pooled), control * (1 - control) + treatment * (1 - treatment)
    else:
        check_size(float(sd), "sd")
        if sd / abs(control - treatment) > LARGEST_VALUE:
            raise ValueError(f"sd is too large, at {sd:g}, for any sample to tell {treatment:g} from {control:g}")
        null = lifted = 2 * sd**2
    return _ZTest(
        gap=abs(treatment - control),
        null_deviation=math.sqrt(null),
        deviation=math.sqrt(lifted),
        critical_z=critical_z(significance, arms),
    )


def critical_z(significance: float, arms: int) -> float:
    """The z value at which a two-sided test rejects, when the variants divide the significance between them."""
    return -_NORMAL.inv_cdf(significance / 2 / (arms - 1))


def classical_test(
    design: Design, outcome: Outcome, means: tuple[float, float], arms: int, significance: float, power: float
) -> Classical:
    """Size the classical test of a design, for the control's and the treatment's `means`.

    The treatment ships if it passes the test of the gain and of every guardrail. Those are taken as independent.
    """
    control, treatment = means
    allowed = min(design.min_lift, 0) * abs(control)
    null = control - allowed if design.minimize else control + allowed
    centre = control if isinstance(outcome, Values) and not outcome.is_rate else (control + treatment) / 2
    sd = None if isinstance(outcome, Conversions) else outcome.deviation(centre)
    gain = _z_test(null, treatment, sd, significance, arms)
    guardrails = _guardrail_tests(design, significance, arms)

    size = gain.visitors_per_arm(power)
    if guardrails:
        from scipy.optimize import brentq

        tests = [gain, *guardrails]
        # If every test has this power, their product is above the target, which brackets the root.
        ample_power = power ** (1 / (2 * len(tests)))
        ample_size = max(test.visitors_per_arm(ample_power) for test in tests) + 1
        size = brentq(lambda n: math.prod(test.power(n) for test in tests) - power, 0, ample_size)
    per_arm = max(math.ceil(size), 1)

    steps = steps_of(design.allocation, arms)
    visitors = math.ceil(_visitors_worth(per_arm, steps, design.visitors_per_day) - 1e-6)  # Allow for rounding error.

    # The true power comes from each arm's own variance, weighted as the last day's split weights it.
    last_step = steps.of_day(math.ceil(visitors / design.visitors_per_day))
    variances = np.broadcast_to(outcome.deviation(np.array(means)) ** 2, 2)
    deviation = math.sqrt(2 * np.average(variances, weights=1 / steps.shares[last_step, :2]))
    true_gain = gain._replace(null_deviation=deviation, deviation=deviation)
    true_power = math.prod(test.power(per_arm) for test in (true_gain, *guardrails))
    return Classical(visitors_per_arm=per_arm, visitors=visitors, power=true_power)


def _guardrail_tests(design: Design, significance: float, arms: int) -> list[_ZTest]:
    """For each guardrail, the test that shows it to be within its margin when it is unharmed."""
    tests = []
    for name, guardrail in design.guardrails.items():
        if not guardrail.margin:
            raise ValueError(f"no sample can show that an unharmed {name!r} is within a margin of 0; give it a margin")
        sd = float(guardrail_outcome(guardrail).deviation(guardrail.baseline))
        tests.append(_z_test(0, guardrail.margin * guardrail.baseline, sd, significance, arms))
    return tests


def guardrail_powers(design: Design, significance: float, arms: int) -> dict[str, float]:
    """The chance that each guardrail passes on all of the design's visitors, if it is unharmed."""
    shares = steps_of(design.allocation, arms).daily_shares(design.max_days)[:, :2]
    per_arm = 2 * design.visitors_per_day * information(shares).sum()
    tests = _guardrail_tests(design, significance, arms)
    return {name: test.power(per_arm) for name, test in zip(design.guardrails, tests, strict=True)}


def _visitors_worth(per_arm: int, steps: Steps, visitors_per_day: int) -> float:
    """The total visitors that, under these steps, tell as much about the first variant as `per_arm` in each arm."""
    wanted, visitors = per_arm / 2, 0.0
    lengths = np.diff(steps.first_days, append=np.inf) * visitors_per_day
    for length, per_visitor in zip(lengths, information(steps.shares[:, :2]), strict=True):
        taken = min(length, wanted / per_visitor)
        wanted -= taken * per_visitor
        visitors += taken
    return visitors
