"""The searches behind a `Design`'s answers: for a threshold, a length, and a lift."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from tossup._checks import fraction, whole_number
from tossup.planning.classical import Classical, classical_test, guardrail_powers
from tossup.planning.results import Design, Plan, Simulation
from tossup.planning.runs import run
from tossup.planning.sequential import MOST_LOOKS, shipping_rule
from tossup.planning.stop import AlwaysValid, FixedHorizon, GroupSequential
from tossup.planning.table import Table
from tossup.planning.traffic import information, steps_of
from tossup.planning.truth import Truth

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.outcomes import Outcome
    from tossup.random import Generator, Seed

_HORIZONS = 400  # the lengths at which a rule's threshold is calibrated
_POWER, _FALSE_WINNER_RATE = 0.8, 0.05  # the customary targets
# At daily looks, spending in proportion to the cube of the sample needs at most about 1.11 times the classical sample,
# and on average 0.74 times with the lift and 0.58 without. Other powers trade the first of those against the others.
_CUBIC, _USUAL_INFLATION = 3.0, 1.11
_MOST_TRIALS = 20  # of a lift
_NORMAL = NormalDist()


def check_error_rate(rate: float, runs: int) -> float:
    rate = fraction(rate, "false_winner_rate")
    if rate * whole_number(runs, "runs", 2) < 10:
        raise ValueError(f"a false_winner_rate of {rate:g} takes at least {math.ceil(10 / rate):,} runs to measure")
    return rate


def calibrated(design: Design, truth: Truth, target: float, runs: int, rng: Seed, workers: int) -> Design:
    table = Table(design, truth, np.array([design.max_days]), runs, rng, workers)
    return _with_limit(design, table.limits, table.loosest(target)[0], target)


def _with_limit(design: Design, limits: Floats, index: int, target: float) -> Design:
    if index == len(limits):
        raise ValueError(
            f"no threshold holds false winners to {target:.3g}, not even {design.stop._with_limit(limits[-1])}. "
            "Shorten the experiment, calibrate against a gap between the rates, or use the default rule"
        )
    return replace(design, stop=design.stop._with_limit(limits[index]))


def read_targets(design: Design, power: float | None, error_rate: float | None, runs: int) -> tuple[float, float]:
    """Those that are left out are a shipping rule's own, or else the customary ones."""
    usual_power, usual_rate = _POWER, _FALSE_WINNER_RATE
    if isinstance(design.stop, GroupSequential):
        usual_power, usual_rate = design.stop.power, 2 * design.stop.alpha
    elif isinstance(design.stop, AlwaysValid):
        usual_rate = 1 / design.stop.threshold
    power = fraction(usual_power if power is None else power, "power")
    return power, check_error_rate(usual_rate if error_rate is None else error_rate, runs)


def _probit(chance: float) -> float:
    """Of a share of the runs, which may be none or all of them."""
    return _NORMAL.inv_cdf(min(max(chance, 1e-3), 1 - 1e-4))


@dataclass(frozen=True)
class Question(Generic[Design]):
    """The second arm has the lift, and any others equal the control."""

    design: Design
    baseline: float
    outcome: Outcome
    arms: int
    power: float
    error_rate: float
    runs: int
    rng: Generator
    workers: int

    def __post_init__(self) -> None:
        vars(self)["arms"] = whole_number(self.arms, "arms", 2)

    @property
    def sign(self) -> int:
        """Of a lift that is a gain."""
        return -1 if self.design.minimize else 1

    @property
    def null_gain(self) -> float:
        return min(self.design.min_lift, 0.0)

    @property
    def critical_z(self) -> float:
        return -_NORMAL.inv_cdf(self.error_rate / 2 / (self.arms - 1))

    @property
    def is_group_sequential(self) -> bool:
        """Whether the plan's rule will be. Any other is calibrated by simulation."""
        return shipping_rule(self.design.stop) is not None and self.design.allocation != "thompson"

    def group_sequential(self, *, futility: bool = True) -> GroupSequential:
        rule = self.design.stop
        if isinstance(rule, AlwaysValid):
            return GroupSequential(self.error_rate / 2, self.power, _CUBIC, futility)
        assert isinstance(rule, GroupSequential)
        return replace(rule, alpha=self.error_rate / 2, power=self.power, futility=rule.futility and futility)

    def lifted(self, lift: float) -> float:
        mean = self.baseline + lift * abs(self.baseline)
        if not self.outcome.least <= mean <= self.outcome.most or (self.outcome.is_rate and not 0 < mean < 1):
            raise ValueError(f"a lift of {lift:+.0%} takes {self.baseline:g} to {mean:g}, which is impossible")
        return mean

    def truth(self, lift: float) -> Truth:
        return Truth(np.array([self.baseline, self.lifted(lift), *[self.baseline] * (self.arms - 2)]), self.outcome)

    def null(self) -> Truth:
        """With every variant just short of deserving to ship."""
        variants = [self.lifted(self.sign * self.null_gain)] * (self.arms - 1)
        return Truth(np.array([self.baseline, *variants]), self.outcome)

    def classical(self, lift: float) -> Classical:
        means = self.baseline, self.lifted(lift)
        return classical_test(self.design, self.outcome, means, self.arms, self.error_rate, self.power)

    def simulate(self, design: Design, truth: Truth, rng: Seed) -> Simulation[Design]:
        return Simulation._of(design, run(design, truth, self.runs, rng, self.workers))

    def plan(self, design: Design, lift: float) -> Plan[Design]:
        found, fooled = self.simulate(design, self.truth(lift), self.rng), self.simulate(design, self.null(), self.rng)
        return Plan(design, lift, found, fooled, *self.classical(lift), self.power, self.error_rate)

    def strictness(self, design: Design, horizons: NDArray[Any]) -> tuple[Floats, NDArray[np.intp]]:
        """The limits on doubt, and for each horizon the loosest that holds the error rate.

        Of several equal arms, one seldom beats all the rest. So a rule that looks for the best must also hold it
        between two, with the rest far worse.
        """
        nulls = [(design, self.null())]
        if self.arms != 2 and shipping_rule(design.stop) is None:
            pair = steps_of(design.allocation, self.arms).shares[-1, :2]
            if design.allocation != "thompson":
                design = replace(
                    design, visitors_per_day=math.ceil(design.visitors_per_day * pair.sum()), allocation=[*pair]
                )
            nulls.append((design, Truth(np.full(2, self.baseline), self.outcome)))
        tables = [Table(*null, horizons, self.runs, self.rng, self.workers) for null in nulls]
        return tables[0].limits, np.max([table.loosest(self.error_rate) for table in tables], axis=0)

    def days_needed(self, lift: float) -> Plan[Design]:
        design, is_gain = self.design, self.sign * lift > self.null_gain
        if design.min_lift and self.sign * lift <= design.min_lift:
            raise ValueError(f"a lift of {lift:+.1%} is not above the design's min_lift, so it should not ship")
        classical = self.classical(lift)
        if isinstance(design.stop, FixedHorizon):
            each = classical.visitors_per_arm
            raise ValueError(f"at a fixed horizon, the classical test's {each:,} visitors an arm is the answer")
        if self.arms > 2 and not is_gain:
            raise ValueError("with over two arms, the lift must be a gain, or no one arm would be the best")

        classical_days = classical.visitors / design.visitors_per_day
        if classical_days > 2 * design.max_days:  # the search is hopeless, and the classical test bounds the power
            expected_z = (self.critical_z + _probit(self.power)) * math.sqrt(design.max_days / classical_days)
            found, best = None, _NORMAL.cdf(expected_z - self.critical_z)
        elif self.is_group_sequential:
            found, best = self._shortest_group_sequential(lift, classical_days, futility=is_gain)
        else:
            found, best = self._shortest_calibrated(lift, math.ceil(classical_days))
        if found is None:
            raise ValueError(
                f"within max_days={design.max_days}, the chance of finding that lift reaches only {best:.0%}; the "
                f"classical test needs {classical.visitors:,} visitors, or {math.ceil(classical_days):,} days. "
                "Raise max_days or the traffic"
            )
        return self.plan(found, lift)

    def _shortest_group_sequential(
        self, lift: float, classical_days: float, *, futility: bool
    ) -> tuple[Design | None, float]:
        """The design, or None and the most power there was. The same draws serve every length that is tried."""
        design, rule, seed = self.design, self.group_sequential(futility=futility), int(self.rng.integers(2**63))
        longest = min(design.max_days, MOST_LOOKS)
        too_few, enough, days, power = design.min_days - 1, longest + 1, _USUAL_INFLATION * classical_days, 0.0
        while enough - too_few > 1:
            tried = min(max(math.ceil(days), too_few + 1), enough - 1)
            simulation = self.simulate(replace(design, stop=rule, max_days=tried), self.truth(lift), seed)
            power = float(simulation.right_winner_rate)
            too_few, enough = (too_few, tried) if power >= self.power else (tried, enough)
            days = tried * self._shortfall(power) ** 2
        return (None if enough > longest else replace(design, stop=rule, max_days=enough)), power

    def _shortfall(self, power: float) -> float:
        """How many times the expected z value must grow, for this power to become the target."""
        return max(self.critical_z + _probit(self.power), 0.5) / max(self.critical_z + _probit(power), 0.5)

    def _shortest_calibrated(self, lift: float, classical_days: int) -> tuple[Design | None, float]:
        """The same for a rule with a threshold, where one set of runs serves all shorter lengths too."""
        design, best = self.design, 0.0
        usual = [min(design.min_days + round(times * classical_days), design.max_days) for times in (1.6, 2.5)]
        for longest in sorted({*usual, design.max_days}):
            horizons = np.unique(np.linspace(design.min_days, longest, _HORIZONS).round().astype(int))
            shortened = replace(design, max_days=longest)
            limits, indices = self.strictness(shortened, horizons)
            strictest = min(indices.max(), len(limits) - 1)
            right = Table(shortened, self.truth(lift), horizons, self.runs, self.rng, self.workers, strictest).right
            powers = np.pad(right, [(0, 0), (0, 1)])[np.arange(len(horizons)), indices]
            if (powers >= self.power).any():
                found = int(np.argmax(powers >= self.power))
                rule = design.stop._with_limit(limits[indices[found]])
                return replace(design, max_days=horizons[found], stop=rule), powers[found]
            best = powers.max()
        return None, best

    def detectable_lift(self) -> Plan[Design]:
        """The power's probit is nearly straight in the lift, and the same draws serve every trial."""
        if self.is_group_sequential:
            design = replace(self.design, stop=self.group_sequential())
        else:
            limits, (index,) = self.strictness(self.design, np.array([self.design.max_days]))
            design = _with_limit(self.design, limits, index, self.error_rate)
        powers, seed = guardrail_powers(design, self.error_rate, self.arms), int(self.rng.integers(2**63))
        if (most_power := math.prod(powers.values())) <= self.power:
            raise ValueError(
                f"in {design.max_days:,} days, unharmed guardrails all pass in only {most_power:.0%} of runs, whatever "
                f"the lift. Raise max_days or the traffic, or the margin of {min(powers, key=powers.__getitem__)!r}"
            )

        # A size is how far the gain is above the null.
        bound = self.outcome.least if design.minimize else self.outcome.most
        if self.outcome.is_rate:
            bound = 0 if design.minimize else 1
        most = min(0.999 * abs(bound / self.baseline - 1), 1e6) - self.null_gain
        shares = steps_of(design.allocation, self.arms).daily_shares(design.max_days)[:, :2]
        error = self.outcome.deviation(self.baseline) / math.sqrt(information(design.visitors_per_day * shares).sum())
        low, high = 0.0, math.inf
        size = min(max(self.critical_z + _probit(self.power), 0.5) * error / abs(self.baseline), most)
        for _ in range(_MOST_TRIALS):
            lift = self.sign * (size + self.null_gain)
            power = float(self.simulate(design, self.truth(lift), seed).right_winner_rate)
            low, high = (size, high) if power < self.power else (low, size)
            if abs(power - self.power) < 0.3 / math.sqrt(self.runs):
                break
            if low == most:
                raise self._too_weak(lift, power)
            size = min(size * self._shortfall(power), most)
            if not low < size < high:
                size = min(2 * low, most) if high == math.inf else (low + high) / 2
        else:
            if high == math.inf:
                raise self._too_weak(lift, power)
        return self.plan(design, self.sign * float(f"{min(size, 0.995 * most) + self.null_gain:.3g}"))

    def _too_weak(self, lift: float, power: float) -> ValueError:
        return ValueError(
            f"in {self.design.max_days:,} days, even a lift of {lift:+.0%} is found in only {power:.0%} of runs. "
            "Raise max_days or the traffic"
        )
