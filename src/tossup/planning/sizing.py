"""The searches behind a `Design`'s answers: for a threshold, a length and a lift.

A threshold is read off the rule's operating characteristics. Lengths and lifts are found by simulating a guess, and
correcting it as the classical test would. There, the power is Phi(z - critical_z), where the expected z value grows in
proportion to the lift and to the square root of the days. Every guess uses the same random draws, so that the simulated
power changes smoothly from one guess to the next.
"""

from __future__ import annotations

import math
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tossup._checks import fraction
from tossup.planning.characteristics import OperatingCharacteristics, operating_characteristics
from tossup.planning.classical import Classical, classical_test, critical_z, guardrail_powers
from tossup.planning.outcomes import check_size, read_baseline
from tossup.planning.results import Plan, Simulation, simulation_of
from tossup.planning.rule import with_limit
from tossup.planning.runs import run
from tossup.planning.scenario import MOST_ARMS, Scenario
from tossup.planning.sequential import MOST_LOOKS, shipping_rule
from tossup.planning.stop import AlwaysValid, FixedHorizon, GroupSequential
from tossup.planning.traffic import fixed_arms, information, read_count, steps_of
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.planning.design import Design
    from tossup.planning.outcomes import Deviation
    from tossup.random import Seed

_Design = TypeVar("_Design", bound="Design")

_CUSTOMARY_POWER, _CUSTOMARY_ERROR_RATE = 0.8, 0.05
_LEAST_FALSE_WINNERS = 10  # The runs must be expected to have this many, for their rate to be measured.
# At daily looks, spending in proportion to the cube of the sample needs at most about 1.11 times the classical sample,
# and on average 0.74 times with the lift and 0.58 without. Other powers trade the first of those against the others.
_CUBIC_SPENDING, _USUAL_INFLATION = 3.0, 1.11
_HOPELESS_RATIO = 2  # No search is made if the classical test needs this many times max_days.
# A calibrated rule is tried up to these multiples of the classical length, which are cheaper than max_days and usually
# enough. Each try calibrates the threshold at up to _HORIZONS lengths.
_TRIED_MULTIPLES, _HORIZONS = (1.6, 2.5), 400
_LEAST_Z = 0.5  # An expected z value is raised to this, so that a power near 0 cannot make a huge correction.
_MOST_GUESSES = 20  # The search for a lift usually needs only a few.
_POWER_TOLERANCE = 0.3  # Over the square root of the runs, this is a little under the standard error of a power of 0.8.
_LARGEST_LIFT = 1e6  # This bounds the search where the metric has no bound of its own.
_NORMAL = NormalDist()


def check_error_rate(rate: float, runs: int) -> float:
    rate = fraction(rate, "false_winner_rate")
    if rate * read_count(runs, "runs", 2) < _LEAST_FALSE_WINNERS:
        needed = np.ceil(_LEAST_FALSE_WINNERS / rate)
        raise ValueError(f"a false_winner_rate of {rate:g} takes at least {needed:,.0f} runs to measure")
    return rate


def calibrated(design: _Design, scenario: Scenario, target: float, runs: int, rng: Seed, workers: int) -> _Design:
    """The design with the loosest threshold that holds wrong winners to the `target` rate."""
    found = operating_characteristics(design, scenario, np.array([design.max_days]), runs, rng, workers)
    return _with_chosen_limit(design, found.limits, found.loosest(target)[0], target)


def _with_chosen_limit(design: _Design, limits: Floats, index: int, target: float) -> _Design:
    if index == len(limits):
        raise ValueError(
            f"no threshold holds false winners to {target:.3g}, not even {with_limit(design.stop, limits[-1])}. "
            "Shorten the experiment, calibrate against a gap between the rates, or use the default rule"
        )
    return replace(design, stop=with_limit(design.stop, limits[index]))


def _default_targets(design: Design) -> tuple[float, float]:
    """The power and the two-sided error rate: a shipping rule's own, or else the customary ones."""
    if isinstance(design.stop, GroupSequential):
        return design.stop.power, 2 * design.stop.alpha
    if isinstance(design.stop, AlwaysValid):
        return _CUSTOMARY_POWER, 1 / design.stop.threshold
    return _CUSTOMARY_POWER, _CUSTOMARY_ERROR_RATE


def _probit(share: float) -> float:
    """The normal quantile of a share of the runs. It is kept finite when that is none or all of them."""
    return _NORMAL.inv_cdf(min(max(share, 1e-3), 1 - 1e-4))


class Planner:
    """Answers `Design.days_needed` and `Design.detectable_lift`, which describe its arguments.

    In its scenarios the second arm has the lift, and any further arms equal the control. A *gain* is a lift, or where
    lower is better its negative.
    """

    def __init__(
        self,
        design: Design,
        baseline: ArrayLike,
        *,
        sd: Deviation,
        correlation: float,
        arms: int | None,
        power: float | None,
        false_winner_rate: float | None,
        runs: int,
        rng: Seed,
        workers: int,
    ) -> None:
        self.design, self.runs, self.workers = design, runs, workers
        self.baseline, self.outcome = read_baseline(baseline, sd, correlation)
        default_power, default_rate = _default_targets(design)
        self.power = fraction(default_power if power is None else power, "power")
        self.error_rate = check_error_rate(default_rate if false_winner_rate is None else false_winner_rate, runs)
        self.rng = default_rng(rng)
        if arms is None:
            arms = fixed_arms(design.allocation) or 2
        self.arms = read_count(arms, "arms", 2)
        if self.arms > MOST_ARMS:
            raise ValueError(f"arms must be at most {MOST_ARMS:,}, not {self.arms:,}")

        self.sign = -1 if design.minimize else 1  # This turns a lift into a gain, and back.
        self.null_gain = min(design.min_lift, 0.0)
        self.critical_z = critical_z(self.error_rate, self.arms)
        # Otherwise the plan keeps the design's own rule, and calibrates it by simulation.
        self.plans_group_sequential = shipping_rule(design.stop) is not None and design.allocation != "thompson"

    def days_needed(self, lift: float) -> Plan:
        design = self.design
        is_gain = self.sign * lift > self.null_gain
        if design.min_lift and self.sign * lift <= design.min_lift:
            raise ValueError(f"a lift of {lift:+.1%} is not above the design's min_lift, so it should not ship")
        classical = self._classical(lift)
        if isinstance(design.stop, FixedHorizon):
            per_arm = classical.visitors_per_arm
            raise ValueError(f"at a fixed horizon, the classical test's {per_arm:,} visitors an arm is the answer")
        if self.arms > 2 and not is_gain:
            raise ValueError("with over two arms, the lift must be a gain, or no one arm would be the best")

        classical_days = classical.visitors / design.visitors_per_day
        if classical_days > _HOPELESS_RATIO * design.max_days:  # The classical test's power bounds that of any other.
            expected_z = (self.critical_z + _probit(self.power)) * math.sqrt(design.max_days / classical_days)
            found, best_power = None, _NORMAL.cdf(expected_z - self.critical_z)
        elif self.plans_group_sequential:
            found, best_power = self._shortest_group_sequential(lift, classical_days, futility=is_gain)
        else:
            found, best_power = self._shortest_calibrated(lift, math.ceil(classical_days))
        if found is None:
            raise ValueError(
                f"within max_days={design.max_days}, the chance of finding that lift reaches only {best_power:.0%}; "
                f"the classical test needs {classical.visitors:,} visitors, or {math.ceil(classical_days):,} days. "
                "Raise max_days or the traffic"
            )
        return self._plan(found, lift)

    def _shortest_group_sequential(
        self, lift: float, classical_days: float, *, futility: bool
    ) -> tuple[Design | None, float]:
        """The shortest design that has the power, or None if there is none; and the power of the last one tried."""
        design = self.design
        rule = self._group_sequential(futility=futility)
        seed = self._common_seed()
        longest = min(design.max_days, MOST_LOOKS)
        too_few, enough = design.min_days - 1, longest + 1  # The answer is above the first, and at most the second.
        guess, power = _USUAL_INFLATION * classical_days, 0.0
        while enough - too_few > 1:
            days = min(max(math.ceil(guess), too_few + 1), enough - 1)
            power = self._power_of(replace(design, stop=rule, max_days=days), lift, seed)
            if power >= self.power:
                enough = days
            else:
                too_few = days
            guess = days * self._z_growth_needed(power) ** 2
        if enough > longest:
            return None, power
        return replace(design, stop=rule, max_days=enough), power

    def _shortest_calibrated(self, lift: float, classical_days: int) -> tuple[Design | None, float]:
        """Do the same for a rule with a threshold. One set of runs then serves all shorter lengths too."""
        design, best_power = self.design, 0.0
        lengths = {min(design.min_days + round(times * classical_days), design.max_days) for times in _TRIED_MULTIPLES}
        for longest in sorted({*lengths, design.max_days}):
            horizons = np.unique(np.linspace(design.min_days, longest, _HORIZONS).round().astype(int))
            shortened = replace(design, max_days=longest)
            limits, chosen = self._calibrate(shortened, horizons)
            strictest = min(chosen.max(), len(limits) - 1)
            right = self._characteristics(shortened, self._scenario(lift), horizons, strictest=strictest).right
            # A horizon at which no limit is strict enough has the index len(limits), and so gets a power of 0.
            powers = np.pad(right, [(0, 0), (0, 1)])[np.arange(len(horizons)), chosen]
            if (powers >= self.power).any():
                first = int(np.argmax(powers >= self.power))
                rule = with_limit(design.stop, limits[chosen[first]])
                return replace(design, max_days=horizons[first], stop=rule), powers[first]
            best_power = powers.max()
        return None, best_power

    def detectable_lift(self) -> Plan:
        if self.plans_group_sequential:
            design = replace(self.design, stop=self._group_sequential())
        else:
            limits, chosen = self._calibrate(self.design, np.array([self.design.max_days]))
            design = _with_chosen_limit(self.design, limits, chosen[0], self.error_rate)
        powers = guardrail_powers(design, self.error_rate, self.arms)
        seed = self._common_seed()
        most_power = math.prod(powers.values())
        if most_power <= self.power:
            weakest = min(powers, key=lambda name: powers[name])
            raise ValueError(
                f"in {design.max_days:,} days, unharmed guardrails all pass in only {most_power:.0%} of runs, whatever "
                f"the lift. Raise max_days or the traffic, or the margin of {weakest!r}"
            )
        return self._plan(design, self._least_lift(design, seed))

    def _least_lift(self, design: Design, seed: int) -> float:
        """Search for the lift at which the design has the power. An *effect* is a gain less the null gain."""
        largest = self._largest_effect()
        shares = steps_of(design.allocation, self.arms).daily_shares(design.max_days)[:, :2]
        precision = information(design.visitors_per_day * shares).sum()
        std_error = self.outcome.deviation(self.baseline) / math.sqrt(precision)
        effect = min(self._expected_z(self.power) * std_error / abs(self.baseline), largest)
        too_small, enough = 0.0, math.inf
        for _ in range(_MOST_GUESSES):
            lift = self.sign * (effect + self.null_gain)
            power = self._power_of(design, lift, seed)
            if power < self.power:
                too_small = effect
            else:
                enough = effect
            if abs(power - self.power) < _POWER_TOLERANCE / math.sqrt(self.runs):
                break
            if too_small == largest:
                raise self._too_weak(lift, power)
            effect = min(effect * self._z_growth_needed(power), largest)
            if not too_small < effect < enough:  # The correction has left the bracket, so double or bisect.
                effect = min(2 * too_small, largest) if enough == math.inf else (too_small + enough) / 2
        else:
            if enough == math.inf:
                raise self._too_weak(lift, power)
        # Rounding to three digits adds at most 0.5%, which must not take the gain past the largest.
        gain = min(effect, 0.995 * largest) + self.null_gain
        return self.sign * float(f"{gain:.3g}")

    def _largest_effect(self) -> float:
        """The effect that takes the mean almost to the best that this metric can have."""
        if self.outcome.is_rate:
            bound = 0.0 if self.design.minimize else 1.0
        else:
            bound = self.outcome.least if self.design.minimize else self.outcome.most
        return min(0.999 * abs(bound / self.baseline - 1), _LARGEST_LIFT) - self.null_gain

    def _too_weak(self, lift: float, power: float) -> ValueError:
        return ValueError(
            f"in {self.design.max_days:,} days, even a lift of {lift:+.0%} is found in only {power:.0%} of runs. "
            "Raise max_days or the traffic"
        )

    def _expected_z(self, power: float) -> float:
        """The expected z value at which the classical test has this power."""
        return max(self.critical_z + _probit(power), _LEAST_Z)

    def _z_growth_needed(self, power: float) -> float:
        """The factor by which the expected z value must grow, for this power to become the target."""
        return self._expected_z(self.power) / self._expected_z(power)

    def _group_sequential(self, *, futility: bool = True) -> GroupSequential:
        """The plan's rule, which has the planner's targets."""
        rule, alpha = self.design.stop, self.error_rate / 2
        if isinstance(rule, AlwaysValid):
            return GroupSequential(alpha=alpha, power=self.power, spending=_CUBIC_SPENDING, futility=futility)
        assert isinstance(rule, GroupSequential)
        return replace(rule, alpha=alpha, power=self.power, futility=rule.futility and futility)

    def _calibrate(self, design: Design, horizons: NDArray[np.intp]) -> tuple[Floats, NDArray[np.intp]]:
        """The rule's limits, and for each horizon the index of the loosest that holds the error rate.

        Of several equal arms, one seldom beats all the rest. So a rule that looks for the best arm must also hold the
        error rate between two equal arms, as when the rest are far worse.
        """
        all_equal = self._characteristics(design, self._null_scenario(), horizons)
        chosen = all_equal.loosest(self.error_rate)
        if self.arms != 2 and shipping_rule(design.stop) is None:
            if design.allocation != "thompson":  # The two arms get only their own part of the traffic.
                shares = steps_of(design.allocation, self.arms).shares[-1, :2]
                visitors = math.ceil(design.visitors_per_day * shares.sum())
                design = replace(design, visitors_per_day=visitors, allocation=list(shares))
            two_equal = self._characteristics(design, Scenario(np.full(2, self.baseline), self.outcome), horizons)
            chosen = np.maximum(chosen, two_equal.loosest(self.error_rate))
        return all_equal.limits, chosen

    def _lifted_mean(self, lift: float) -> float:
        mean = self.baseline + lift * abs(self.baseline)
        if not self.outcome.least <= mean <= self.outcome.most or (self.outcome.is_rate and not 0 < mean < 1):
            raise ValueError(f"a lift of {lift:+.0%} takes {self.baseline:g} to {mean:g}, which is impossible")
        check_size(mean, "the mean with this lift")
        return mean

    def _scenario(self, lift: float) -> Scenario:
        means = np.full(self.arms, self.baseline)
        means[1] = self._lifted_mean(lift)
        return Scenario(means, self.outcome)

    def _null_scenario(self) -> Scenario:
        """The scenario in which every variant is just short of deserving to ship."""
        means = np.full(self.arms, self.baseline)
        means[1:] = self._lifted_mean(self.sign * self.null_gain)
        return Scenario(means, self.outcome)

    def _classical(self, lift: float) -> Classical:
        means = self.baseline, self._lifted_mean(lift)
        return classical_test(self.design, self.outcome, means, self.arms, self.error_rate, self.power)

    def _common_seed(self) -> int:
        """A seed for all of the guesses of one search."""
        return int(self.rng.integers(2**63))

    def _simulate(self, design: Design, scenario: Scenario, rng: Seed) -> Simulation:
        return simulation_of(design, run(design, scenario, self.runs, rng, self.workers))

    def _power_of(self, design: Design, lift: float, seed: int) -> float:
        return float(self._simulate(design, self._scenario(lift), seed).right_winner_rate)

    def _characteristics(
        self, design: Design, scenario: Scenario, horizons: NDArray[np.intp], *, strictest: int = -1
    ) -> OperatingCharacteristics:
        return operating_characteristics(
            design, scenario, horizons, self.runs, self.rng, self.workers, strictest=strictest
        )

    def _plan(self, design: Design, lift: float) -> Plan:
        """Measure the chosen design on fresh runs, since those of the search have been selected."""
        with_lift = self._simulate(design, self._scenario(lift), self.rng)
        without_lift = self._simulate(design, self._null_scenario(), self.rng)
        classical = self._classical(lift)
        return Plan(
            design=design,
            lift=lift,
            with_lift=with_lift,
            without_lift=without_lift,
            classical_visitors_per_arm=classical.visitors_per_arm,
            classical_visitors=classical.visitors,
            classical_power=classical.power,
            power=self.power,
            false_winner_rate=self.error_rate,
        )
