"""The searches behind a `Design`'s answers: for a threshold, a length, and a lift."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from tossup._checks import fraction, real_number, whole_number
from tossup.planning.classical import classical_sample_size
from tossup.planning.outcomes import Conversions, Deviation, Outcome, outcome_model, past_values
from tossup.planning.results import Design, Plan, Simulation
from tossup.planning.runs import Truth, run
from tossup.planning.stop import FixedHorizon
from tossup.planning.table import Table

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup._checks import Floats
    from tossup.random import Generator, Seed

_HORIZONS = 400  # the lengths that `days_needed` tries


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


def read_baseline(baseline: ArrayLike, sd: Deviation, correlation: float) -> tuple[float, Outcome]:
    """The control's mean, or a sample of its past values."""
    sample = past_values(baseline) if np.ndim(baseline) else None
    mean = real_number(baseline, "baseline") if sample is None else float(sample.mean())
    if sample is None and sd is None and not 0 < mean < 1:
        raise ValueError(f"baseline is {mean:g}, but a rate is between 0 and 1: 4% is 0.04. For a mean, pass sd too")
    if mean == 0:
        raise ValueError("the baseline's mean is 0, so there is no lift over it; use simulate with the arms' means")
    outcome = outcome_model(mean, sd, sample, correlation)
    outcome.check(np.asarray(mean))
    return mean, outcome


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
        vars(self).update(
            arms=whole_number(self.arms, "arms", 2),
            power=fraction(self.power, "power"),
            error_rate=check_error_rate(self.error_rate, self.runs),
        )

    def truth(self, lift: float) -> Truth:
        means = np.full(self.arms, self.baseline)
        means[1] += lift * abs(self.baseline)
        if not self.outcome.least <= means[1] <= self.outcome.most or (self.outcome.is_rate and not 0 < means[1] < 1):
            raise ValueError(f"a lift of {lift:+.0%} takes {self.baseline:g} to {means[1]:g}, which is impossible")
        return Truth(means, self.outcome)

    def classical(self, lift: float) -> tuple[int, int]:
        """The classical test's visitors: in each arm at an even split, and in all at the design's."""
        pair = self.baseline, self.baseline + lift * abs(self.baseline)
        centre = self.baseline if self.outcome.statistics == 3 and not self.outcome.is_rate else sum(pair) / 2
        sd = None if isinstance(self.outcome, Conversions) else self.outcome.deviation(centre)
        each = classical_sample_size(*pair, sd=sd, significance=self.error_rate, power=self.power)
        return each, math.ceil(each * (1 / self.design._shares(self.arms)[:2]).mean() - 1e-6)

    def simulate(self, design: Design, lift: float, rng: Seed) -> Simulation[Design]:
        return Simulation._of(design, run(design, self.truth(lift), self.runs, rng, self.workers))

    def plan(self, design: Design, lift: float) -> Plan[Design]:
        found, fooled = self.simulate(design, lift, self.rng), self.simulate(design, 0, self.rng)
        return Plan(design, lift, found, fooled, *self.classical(lift), self.power, self.error_rate)

    def strictness(self, design: Design, horizons: NDArray[Any]) -> tuple[Floats, NDArray[np.intp]]:
        """The limits on doubt, and for each horizon the loosest that holds the error rate.

        Of several equal arms, one seldom beats all the rest. So it must also hold between two, with the rest far worse.
        """
        nulls = [(design, self.truth(0))]
        if self.arms != 2:
            pair = design._shares(self.arms)[:2]
            if design.allocation != "thompson":
                design = replace(
                    design, visitors_per_day=math.ceil(design.visitors_per_day * pair.sum()), allocation=[*pair]
                )
            nulls.append((design, Truth(np.full(2, self.baseline), self.outcome)))
        tables = [Table(*null, horizons, self.runs, self.rng, self.workers) for null in nulls]
        return tables[0].limits, np.max([table.loosest(self.error_rate) for table in tables], axis=0)

    def days_needed(self, lift: float) -> Plan[Design]:
        design, lifted = self.design, self.truth(lift)
        each, visitors = self.classical(lift)
        if isinstance(design.stop, FixedHorizon):
            raise ValueError(f"at a fixed horizon, the classical test's {each:,} visitors an arm is the answer")
        if len(lifted.means) > 2 and (lift < 0) != design.minimize:
            raise ValueError("with over two arms, the lift must be a gain, or no one arm would be the best")
        classical_days, normal = math.ceil(visitors / design.visitors_per_day), NormalDist()
        needed = -normal.inv_cdf(self.error_rate / 2)  # where the search is hopeless, the classical test bounds it
        best = normal.cdf((needed + normal.inv_cdf(self.power)) * math.sqrt(design.max_days / classical_days) - needed)
        usual = [min(design.min_days + round(times * classical_days), design.max_days) for times in (1.6, 2.5)]
        for longest in sorted({*usual, design.max_days}) if classical_days <= 2 * design.max_days else ():
            horizons = np.unique(np.linspace(design.min_days, longest, _HORIZONS).round().astype(int))
            shortened = replace(design, max_days=longest)
            limits, indices = self.strictness(shortened, horizons)
            strictest = min(indices.max(), len(limits) - 1)
            right = Table(shortened, lifted, horizons, self.runs, self.rng, self.workers, strictest).right
            powers = np.pad(right, [(0, 0), (0, 1)])[np.arange(len(horizons)), indices]
            if (powers >= self.power).any():
                found = int(np.argmax(powers >= self.power))
                rule = design.stop._with_limit(limits[indices[found]])
                return self.plan(replace(design, max_days=horizons[found], stop=rule), lift)
            best = powers.max()
        raise ValueError(
            f"within max_days={design.max_days}, the chance of finding that lift reaches only {best:.0%}; the "
            f"classical test needs {visitors:,} visitors, or {classical_days:,} days. Raise max_days or the traffic"
        )

    def detectable_lift(self) -> Plan[Design]:
        """The power's probit is nearly straight in the lift, and the same draws serve every trial."""
        limits, (index,) = self.strictness(self.design, np.array([self.design.max_days]))
        design = _with_limit(self.design, limits, index, self.error_rate)
        sign, seed, probit = -1 if design.minimize else 1, int(self.rng.integers(2**63)), NormalDist().inv_cdf
        bound = self.outcome.least if design.minimize else self.outcome.most
        bound = (0 if design.minimize else 1) if self.outcome.is_rate else bound
        most = min(0.999 * abs(bound / self.baseline - 1), 1e6)
        shares = design._shares(self.arms)[:2] * design.visitors_per_day * design.max_days
        error = self.outcome.deviation(self.baseline) * math.sqrt((1 / shares).sum()) / abs(self.baseline)
        start = 0.4 - probit(self.error_rate / 2)
        low, high, size = 0.0, math.inf, min(max(start + probit(self.power), 0.5) * error, most)
        for _ in range(12):
            power = float(self.simulate(design, sign * size, seed).right_winner_rate)
            low, high = (size, high) if power < self.power else (low, size)
            if abs(power - self.power) < 0.3 / math.sqrt(self.runs):
                break
            if low == most:
                raise ValueError(
                    f"in {design.max_days:,} days, even a lift of {sign * most:+.0%} is found in only {power:.0%} of "
                    "runs. Raise max_days or the traffic"
                )
            reached = max(start + probit(min(max(power, 1e-3), 1 - 1e-4)), 0.5)
            size = min(size * max(start + probit(self.power), 0.5) / reached, most)
            size = size if low < size < high else min(2 * low, most) if high == math.inf else (low + high) / 2
        return self.plan(design, sign * float(f"{min(size, 0.995 * most):.3g}"))
