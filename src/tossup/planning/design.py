"""`Design`: how an experiment will be run, and the questions that simulating it answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from tossup._checks import listing, real_array, real_number
from tossup._core.integrating.comparison import MAX_SHAPE
from tossup._display import frozen
from tossup.comparison.exact import check_range
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning import storage
from tossup.planning.characteristics import operating_characteristics
from tossup.planning.guardrail import Guardrail, check_min_lift
from tossup.planning.live import Verdict, judge_totals
from tossup.planning.outcomes import rate_prior
from tossup.planning.results import Plan, Simulation, Tradeoff, simulation_of, tradeoff_of
from tossup.planning.runs import run
from tossup.planning.scenario import check_guardrail_names, read_scenario
from tossup.planning.sequential import MOST_LOOKS, shipping_rule
from tossup.planning.sizing import Planner, calibrated, check_error_rate
from tossup.planning.stop import AlwaysValid, FixedHorizon, GroupSequential, Rule
from tossup.planning.traffic import Split, read_allocation, read_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.planning.outcomes import Deviation
    from tossup.random import Seed

RUNS = 10_000  # This many measure an error rate of 5% to within about 0.2 points.
_MOST_DAYS = 100_000


@dataclass(frozen=True)
class Design:
    """An experiment that is checked at the end of each day.

    Parameters
    ----------
    visitors_per_day : int
        Across all arms.
    allocation : "even", "thompson", a list of weights or a Ramp
        How visitors are split: equally, by the chance to be best, in fixed proportions, or in proportions that change
        on given days. The first arm is the control.
    stop : Rule
        One of the rules in `tossup.stop`. The default ships a variant that is no better in at most 5% of tests.
    min_days, max_days : int
        The first day on which the rule is checked, and the day on which the experiment ends without a
        winner if it has not been met. A `FixedHorizon` sets both to its own length.
    prior : "auto", pair or Beta
        On each conversion rate, for the rule and for Thompson sampling. ``"auto"`` follows each day's overall rate.
    refresh : {"day", "visitor"}
        How often Thompson sampling takes in new results.
    minimize : bool
        Whether lower is better.
    lift_prior : LiftPrior, optional
        How large true lifts tend to be, for the rule.
    min_lift : float
        As for `Analysis.decide`. If it is negative, a variant ships once it is shown to be at most that much worse.
    guardrails : mapping of str to Guardrail, optional
        The other metrics that must be shown to be within their margins, by their names in the analysis.

    Examples
    --------
    >>> design = ts.Design(visitors_per_day=1000, max_days=30)
    >>> bool(design.simulate([0.04, 0.04], rng=1).wrong_winner_rate < 0.05)
    True
    """

    visitors_per_day: int
    allocation: Split = "even"
    stop: Rule = AlwaysValid()  # noqa: RUF009 (it is frozen)
    _: KW_ONLY
    min_days: int = 1
    max_days: int = 365
    prior: Beta | tuple[float, float] | Literal["auto"] = "auto"
    refresh: Literal["day", "visitor"] = "day"
    minimize: bool = False
    lift_prior: LiftPrior | None = None
    min_lift: float = 0.0
    guardrails: Mapping[str, Guardrail] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        fields = vars(self)
        if not isinstance(self.stop, Rule):
            raise TypeError(f"stop must be a rule, such as tossup.stop.ProbBest(0.95), not {self.stop!r}")
        for name in ("visitors_per_day", "min_days", "max_days"):
            fields[name] = read_count(fields[name], name, 1)
        if isinstance(self.stop, FixedHorizon):
            fields["min_days"] = fields["max_days"] = self.stop.days
        if not self.min_days <= self.max_days <= _MOST_DAYS:
            raise ValueError(f"max_days must be from min_days ({self.min_days}) to {_MOST_DAYS:,}, not {self.max_days}")
        if self.visitors_per_day * self.max_days > MAX_SHAPE / 2:
            raise ValueError(f"visitors_per_day times max_days must be at most {MAX_SHAPE / 2:g}")

        fields["allocation"] = read_allocation(self.allocation)
        if self.refresh not in ("day", "visitor"):
            raise ValueError(f"refresh must be 'day' or 'visitor', not {self.refresh!r}")
        if self.refresh == "visitor" and self.allocation != "thompson":
            raise ValueError("refresh='visitor' applies only to allocation='thompson'")
        fields["minimize"] = bool(self.minimize)
        check_range(rate_prior(self.prior))
        with_lift_prior(Beta(1, 1), self.lift_prior)  # This checks the lift prior's type.

        guardrails = {} if self.guardrails is None else self.guardrails
        if not (isinstance(guardrails, Mapping) and all(isinstance(each, Guardrail) for each in guardrails.values())):
            example = "{'errors': Guardrail(baseline=0.1, margin=0.02, minimize=True)}"
            raise TypeError(f"a design's guardrails must be such as {example}, not {guardrails!r}")
        fields["guardrails"] = frozen({str(name): guardrail for name, guardrail in guardrails.items()})
        fields["min_lift"] = check_min_lift(self.min_lift)
        self._check_rule()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"guardrails": dict(self.guardrails)}  # Pickle refuses a read-only mapping.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, guardrails=frozen(state["guardrails"]))

    def _check_rule(self) -> None:
        """Check that the rule suits the rest of the design."""
        name = type(self.stop).__name__
        if (self.guardrails or self.min_lift) and shipping_rule(self.stop) is None:
            raise ValueError(f"guardrails and min_lift need a control, but {name} has none; leave stop out")
        if isinstance(self.stop, GroupSequential):
            if self.allocation == "thompson":
                raise ValueError(
                    f"{name} needs a split that is fixed beforehand; for Thompson sampling, leave stop out"
                )
            if self.max_days > MOST_LOOKS:
                raise ValueError(f"{name} takes a max_days of at most {MOST_LOOKS:,}, not {self.max_days:,}")

    def simulate(
        self,
        rates: ArrayLike | Beta,
        runs: int = RUNS,
        *,
        sd: Deviation = None,
        sample: ArrayLike | None = None,
        correlation: float = 0.0,
        guardrails: Mapping[str, ArrayLike] | None = None,
        rng: Seed = None,
        workers: int = 1,
        keep_paths: bool = False,
    ) -> Simulation:
        """Run the whole experiment many times.

        Parameters
        ----------
        rates : array_like or Beta
            The arms' true conversion rates, or their means; or a Beta, with an entry for each arm, from which every run
            draws its own.
        runs : int
            How many experiments to simulate. Standard errors fall with its square root.
        sd : float or "poisson", optional
            For a mean, the standard deviation of one visitor's value. Values are then as skewed as a Gamma's with that
            mean. "poisson" is for counts that vary no more than chance would have them.
        sample : array_like, optional
            In place of `sd`, past visitors' values, zeros included. An arm's values are these, scaled to its mean; or
            shifted to it, if gains and losses cancel half of their size.
        correlation : float
            Of the metric with a covariate that the analysis will adjust for (CUPED).
        guardrails : mapping, optional
            The arms' true rates or means, for any of the design's guardrails that are not at their baseline in all.
            Each varies independently of the other metrics.
        rng : seed or Generator, optional
            Makes the runs repeatable.
        workers : int
            Threads to use, or -1 for one per CPU. The result does not depend on it.
        keep_paths : bool
            Whether to keep each day's allocation and P(best).

        Returns
        -------
        Simulation
            Each run's outcome, and their averages.
        """
        scenario = read_scenario(rates, sd, sample, correlation)._replace(guardrails=guardrails)
        return simulation_of(self, run(self, scenario, runs, rng, workers, keep_paths=keep_paths))

    def sweep(
        self,
        rates: ArrayLike | Beta,
        runs: int = RUNS,
        *,
        sd: Deviation = None,
        sample: ArrayLike | None = None,
        correlation: float = 0.0,
        rng: Seed = None,
        workers: int = 1,
    ) -> Tradeoff:
        """Error rates and duration at every threshold of the stopping rule, from one set of runs.

        Parameters
        ----------
        rates, runs, sd, sample, correlation, rng, workers : various
            As for `simulate`.

        Returns
        -------
        Tradeoff
            From the loosest threshold to the strictest.
        """
        scenario = read_scenario(rates, sd, sample, correlation)
        horizons = np.array([self.max_days])
        return tradeoff_of(self, operating_characteristics(self, scenario, horizons, runs, rng, workers))

    def calibrate(
        self,
        rates: ArrayLike | Beta,
        false_winner_rate: float = 0.05,
        runs: int = RUNS,
        *,
        sd: Deviation = None,
        sample: ArrayLike | None = None,
        correlation: float = 0.0,
        rng: Seed = None,
        workers: int = 1,
    ) -> Self:
        """Find the loosest threshold that holds wrong winners to `false_winner_rate`.

        Raises ValueError if no threshold is strict enough.

        Parameters
        ----------
        rates : array_like or Beta
            As for `simulate`. With equal rates, every winner is a wrong one.
        false_winner_rate : float
            The greatest share of runs that may name a wrong winner.
        runs : int
            How many experiments to simulate: at least ``10 / false_winner_rate``.
        sd, sample, correlation, rng, workers : various
            As for `simulate`.

        Returns
        -------
        Design
            This design, with that threshold in its rule.
        """
        target = check_error_rate(false_winner_rate, runs)
        return calibrated(self, read_scenario(rates, sd, sample, correlation), target, runs, rng, workers)

    def days_needed(
        self,
        baseline: ArrayLike,
        lift: float,
        *,
        sd: Deviation = None,
        correlation: float = 0.0,
        arms: int | None = None,
        power: float | None = None,
        false_winner_rate: float | None = None,
        runs: int = RUNS,
        rng: Seed = None,
        workers: int = 1,
    ) -> Plan:
        """How long the experiment must be allowed to run, to ship a `lift` over the `baseline` with chance `power`.

        Run the plan's own `design`. Its rule is a `GroupSequential`, in place of the default. Under Thompson sampling,
        or with a rule that looks for the best arm, the design's own rule is calibrated to `false_winner_rate`.

        Parameters
        ----------
        baseline : float or array_like
            The control's true conversion rate; with `sd`, its mean; or a sample of past visitors' values.
        lift : float
            Relative to the baseline: 0.25 takes 4% to 5%, and -0.25 to 3%.
        sd, correlation : float
            As for `simulate`.
        arms : int, optional
            By default two, or as many as the allocation has weights. The second has the lift.
        power : float, optional
            The chance of shipping, given that lift and unharmed guardrails. For a lift that is a worsening, it is the
            chance of naming the control. By default 0.8, or that of the design's `GroupSequential` rule.
        false_winner_rate : float, optional
            The chance of naming a winner between equal arms, as in a two-sided test: half of it is the chance of
            shipping. By default 0.05, twice that rule's `alpha`, or one over the threshold of an `AlwaysValid`.
        runs, rng, workers : various
            As for `calibrate`.

        Returns
        -------
        Plan
            The design to run and its length in `days`, beside the classical test's.
        """
        planner = Planner(
            self,
            baseline,
            sd=sd,
            correlation=correlation,
            arms=arms,
            power=power,
            false_winner_rate=false_winner_rate,
            runs=runs,
            rng=rng,
            workers=workers,
        )
        return planner.days_needed(real_number(lift, "lift"))

    def detectable_lift(
        self,
        baseline: ArrayLike,
        *,
        sd: Deviation = None,
        correlation: float = 0.0,
        arms: int | None = None,
        power: float | None = None,
        false_winner_rate: float | None = None,
        runs: int = RUNS,
        rng: Seed = None,
        workers: int = 1,
    ) -> Plan:
        """The smallest gain that is found with chance `power` by `max_days`. It is the inverse of `days_needed`.

        Parameters
        ----------
        baseline, sd, correlation, arms, power, false_winner_rate, runs, rng, workers : various
            As for `days_needed`.

        Returns
        -------
        Plan
            The design to run, and the `lift`, which is negative if lower is better.
        """
        planner = Planner(
            self,
            baseline,
            sd=sd,
            correlation=correlation,
            arms=arms,
            power=power,
            false_winner_rate=false_winner_rate,
            runs=runs,
            rng=rng,
            workers=workers,
        )
        return planner.detectable_lift()

    def judge(
        self,
        successes: Any,
        trials: ArrayLike | None = None,
        day: ArrayLike | None = None,
        *,
        control: int | str = 0,
        guardrails: Mapping[str, Any] | None = None,
    ) -> Verdict:
        """Apply this design to a live experiment, which has not stopped before.

        A `GroupSequential` rule takes the earlier looks to have been daily, and the visitors to have come at a steady
        pace; or for a posterior, as planned. ``analyze(time=..., design=...)`` uses the days as they really were, and
        also checks the variants' sizes against the split.

        Parameters
        ----------
        successes, trials : array_like
            Each arm's total counts so far, with shape ``(..., arms)``. For any other metric, give its posterior in
            their place, as in ``judge(posterior, day=9)``.
        day : int or array_like
            The day that has just ended, counted from 1; or one for each experiment.
        control : int or str
            The control's position, or among labelled counts its name.
        guardrails : mapping, optional
            For each of the design's, its posterior or the pair ``(successes, trials)``, with the same arms.

        Returns
        -------
        Verdict
            The pair ``(stop, winner)``: whether the experiment ends, and the winner's index or -1. For a batch,
            both are lists. Labelled counts give the winner's name, or None. The control wins if every variant has
            failed, and a test that is given up has no winner.
        """
        is_posterior = hasattr(successes, "batch_shape")
        if day is None or is_posterior != (trials is None):
            raise TypeError("write judge(successes, trials, day), or judge(posterior, day=day)")
        days = real_array(day, "day")
        if not ((days >= 1) & (days % 1 == 0)).all():
            raise ValueError(f"day must be a whole number of at least 1, not {day!r}")
        check_guardrail_names(self, guardrails or ())
        if lacking := [name for name in self.guardrails if name not in (guardrails or ())]:
            raise ValueError(f"the design has guardrails; pass the data of {listing(lacking)} as guardrails=")
        posterior = successes if trials is None else Beta.from_counts(successes, trials, self.prior)
        return judge_totals(self, posterior, days, control, guardrails or {}, has_counts=trials is not None)

    def to_json(self) -> str:
        """Save it, to apply when the data come.

        Returns
        -------
        str
            What `from_json` reads.
        """
        return storage.write(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Open a saved design.

        Parameters
        ----------
        text : str or bytes
            From `to_json`.

        Returns
        -------
        Design
            One that gives the same verdicts.

        Raises
        ------
        ValueError
            If the text is not a saved design, or a field is missing or invalid.
        """
        design: Self = storage.read(text, cls)
        return design
