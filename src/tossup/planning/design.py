"""`Design`: how an experiment will be run, and the questions that simulating it answers."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup._checks import real_array, real_number
from tossup._estimate import estimate
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning import stop as rules
from tossup.planning.results import Plan, Simulation, Tradeoff, Verdict
from tossup.planning.runs import read_truth, run, winner_by
from tossup.planning.setup import Setup
from tossup.planning.sizing import Question, calibrated, check_error_rate, read_baseline
from tossup.planning.table import Table
from tossup.random import default_rng

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.planning.outcomes import Deviation
    from tossup.random import Seed

RUNS = 10_000

_FORMAT = {"format": "tossup.Design", "version": 1}


class Design(Setup):
    """An experiment that is checked at the end of each day.

    Parameters
    ----------
    visitors_per_day : int
        Across all arms.
    allocation : "even", "thompson" or a list of weights
        How visitors are split: equally, by the chance to be best, or in fixed proportions.
    stop : Rule
        One of the rules in `tossup.stop`. The default holds false winners to 5%.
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

    Examples
    --------
    >>> design = ts.Design(visitors_per_day=1000, max_days=30)
    >>> bool(design.simulate([0.04, 0.04], rng=1).wrong_winner_rate < 0.05)
    True
    """

    def simulate(
        self,
        rates: ArrayLike | Beta,
        runs: int = RUNS,
        *,
        sd: Deviation = None,
        sample: ArrayLike | None = None,
        correlation: float = 0.0,
        rng: Seed = None,
        workers: int = 1,
        keep_paths: bool = False,
    ) -> Simulation[Self]:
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
        truth = read_truth(rates, sd, sample, correlation)
        return Simulation._of(self, run(self, truth, runs, rng, workers, keep_paths=keep_paths))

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
    ) -> Tradeoff[Self]:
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
        table = Table(self, read_truth(rates, sd, sample, correlation), np.array([self.max_days]), runs, rng, workers)
        right, wrong = (estimate(p, np.sqrt(p * (1 - p) / table.runs)) for p in (table.right[0], table.wrong[0]))
        days_error = np.sqrt(np.maximum(table.days_squared - table.days**2, 0) / (table.runs - 1))
        return Tradeoff(self, self.stop._setting(table.limits), right, wrong, estimate(table.days, days_error))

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
        return calibrated(self, read_truth(rates, sd, sample, correlation), target, runs, rng, workers)

    def days_needed(
        self,
        baseline: ArrayLike,
        lift: float,
        *,
        sd: Deviation = None,
        correlation: float = 0.0,
        arms: int | None = None,
        power: float = 0.8,
        false_winner_rate: float = 0.05,
        runs: int = RUNS,
        rng: Seed = None,
        workers: int = 1,
    ) -> Plan[Self]:
        """How long the experiment must be allowed to run, to find a `lift` over the `baseline` with chance `power`.

        For each length, the rule is first calibrated to name a winner between equal arms at `false_winner_rate`,
        which makes the answer comparable with the classical test at that significance. Run the plan's own `design`.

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
        power : float
            The chance of naming the better arm, given that lift.
        false_winner_rate : float
            The chance of naming a winner between equal arms.
        runs, rng, workers : various
            As for `calibrate`.

        Returns
        -------
        Plan
            The calibrated design and its length in `days`, beside the classical test's.
        """
        mean, outcome = read_baseline(baseline, sd, correlation)
        asked = Question(
            self, mean, outcome, self._arms(arms), power, false_winner_rate, runs, default_rng(rng), workers
        )
        return asked.days_needed(real_number(lift, "lift"))

    def detectable_lift(
        self,
        baseline: ArrayLike,
        *,
        sd: Deviation = None,
        correlation: float = 0.0,
        arms: int | None = None,
        power: float = 0.8,
        false_winner_rate: float = 0.05,
        runs: int = RUNS,
        rng: Seed = None,
        workers: int = 1,
    ) -> Plan[Self]:
        """The smallest gain that is found with chance `power` by `max_days`. It is the inverse of `days_needed`.

        Parameters
        ----------
        baseline, sd, correlation, arms, power, false_winner_rate, runs, rng, workers : various
            As for `days_needed`.

        Returns
        -------
        Plan
            The calibrated design, and the `lift`, which is negative if lower is better.
        """
        mean, outcome = read_baseline(baseline, sd, correlation)
        asked = Question(
            self, mean, outcome, self._arms(arms), power, false_winner_rate, runs, default_rng(rng), workers
        )
        return asked.detectable_lift()

    def judge(self, successes: Any, trials: ArrayLike | None = None, day: ArrayLike | None = None) -> Verdict:
        """Apply this design to a live experiment.

        Parameters
        ----------
        successes, trials : array_like
            Each arm's total counts so far, with shape ``(..., arms)``. For any other metric, give its posterior in
            their place, as in ``judge(posterior, day=9)``.
        day : int or array_like
            The day that has just ended, counted from 1; or one for each experiment.

        Returns
        -------
        Verdict
            The pair ``(stop, winner)``: whether the experiment ends, and the winner's index or -1. For a batch,
            both are lists. Labelled counts give the winner's name, or None.
        """
        if day is None or hasattr(successes, "batch_shape") != (trials is None):
            raise TypeError("write judge(successes, trials, day), or judge(posterior, day=day)")
        days = real_array(day, "day")
        if not ((days >= 1) & (days % 1 == 0)).all():
            raise ValueError(f"day must be a whole number of at least 1, not {day!r}")
        posterior = successes if trials is None else Beta.from_counts(successes, trials, self.prior)
        winner = winner_by(self.stop, with_lift_prior(posterior, self.lift_prior), minimize=self.minimize)
        winner = np.where(days >= self.min_days, winner, -1)
        stop = (winner >= 0) | (days >= self.max_days)
        named = winner if posterior.names is None else np.array([*posterior.names, None])[winner, ...]
        return Verdict(stop.tolist(), named.tolist())

    def to_json(self) -> str:
        """Save it, to apply when the data come.

        Returns
        -------
        str
            What `from_json` reads.
        """
        if type(self.stop).__module__ != rules.__name__:
            raise TypeError(f"{type(self.stop).__name__} is not one of tossup's rules, so it cannot be saved")
        return json.dumps(_FORMAT | self._to_dict(), indent=2)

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
        """
        try:
            fields = json.loads(text)
            known = {name: fields.pop(name) for name in _FORMAT} == _FORMAT
            rule = {name: getattr(rules, name) for name in rules.__all__}[fields["stop"].pop("rule")]
            fields.pop("description", None)
            prior, lift_prior = fields["prior"], fields["lift_prior"]
        except (ValueError, KeyError, AttributeError, TypeError):
            known = False
        if not known:
            raise ValueError(f"this is not the JSON of a Design, at version {_FORMAT['version']}: {text[:80]!r}")
        fields["stop"], fields["prior"] = rule(**fields["stop"]), prior if prior == "auto" else tuple(prior)
        return cls(**fields | {"lift_prior": lift_prior and LiftPrior.from_json(json.dumps(lift_prior))})
