"""`DecisionProblem`: one experiment, what `decide` was asked about it, and how its variants stand given all its looks.

Which rule judges it depends on the call.

no design, final=False    an always-valid test, which may be checked on any day
no design, final=True     a fixed-sample test, which needs less evidence
a design that ships       the design's own rule, at each of its looks
a design for a best arm   the design's rule for when to stop, and an always-valid test for the guardrails
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison.cells import without_rounding
from tossup.planning.sequential import shipping_rule
from tossup.planning.stop import AlwaysValid, GroupSequential
from tossup.planning.verdicts import Requirement, Standing
from tossup.tables.looks import Ruling, requirements

if TYPE_CHECKING:
    from tossup.planning import Design
    from tossup.planning.sequential import ShippingRule
    from tossup.tables.looks import Looks
    from tossup.tables.moments import Mask
    from tossup.tables.render.result_table import ResultTable, Row


class Judgement(NamedTuple):
    """What the rule found. Arrays have an entry for each of the layout's rows."""

    standings: dict[str, Standing]  # by metric. Only the latest look's rows count
    is_over: bool
    history: Ruling | None  # of the design's rule, from each look's own evidence
    last_day: int | None = None  # of the plan, if that has come


class Lift(NamedTuple):
    """One variant's lift on one metric, with its interval. All three are NaN if it has no estimate."""

    low: float
    median: float
    high: float
    minimize: bool
    ignores_lift_prior: bool

    @property
    def gains(self) -> tuple[float, float, float]:
        """The worst, the median and the best, with improvements positive."""
        return (-self.high, -self.median, -self.low) if self.minimize else (self.low, self.median, self.high)


@dataclass(frozen=True, eq=False)
class DecisionProblem:
    """One experiment's rows, and what is asked of them."""

    results: ResultTable
    looks: Looks
    rows: Mask  # the layout's rows, at all of the experiment's looks
    latest: dict[tuple[str, Any], Row]  # the table's latest overall rows, by metric and variant
    segment_rows: list[Row]  # the table's latest rows of the metric to improve, in each segment
    metric: str  # the one to improve
    margins: dict[str, float]  # of the guardrails
    min_lift: float
    final: bool
    has_mismatch: bool
    where: dict[str, Any]

    @cached_property
    def now(self) -> Mask:
        """The layout's rows at the experiment's latest look."""
        now: Mask = self.rows & self.looks.layout.is_latest
        return now

    @cached_property
    def row_of(self) -> dict[Any, int]:
        """Each variant's latest row in the layout. The table has the variants in the same order."""
        variants = [variant for metric, variant in self.latest if metric == self.metric]
        return dict(zip(variants, np.flatnonzero(self.now).tolist(), strict=True))

    @cached_property
    def requirements(self) -> dict[str, Requirement]:
        return requirements(self.metric, self.margins, self.min_lift)

    @cached_property
    def design(self) -> Design | None:
        """The design to judge by.

        A rule that looks for the best arm cannot say whether a variant is only a little worse. So for a negative
        `min_lift`, an always-valid test takes its place.
        """
        design = self.results.design
        if design is not None and self.min_lift < 0 and shipping_rule(design.stop) is None:
            return replace(design, stop=AlwaysValid(1 / (1 - self.results.level)))
        return design

    @cached_property
    def judgement(self) -> Judgement:
        design, error = self.design, 1 - self.results.level
        if design is not None and shipping_rule(design.stop) is not None:
            return self._by_shipping_design(design)
        rule: ShippingRule
        if design is None and self.final:
            # With one look, this is the usual two-sided test. A variant that does not pass is given up anyway.
            rule = GroupSequential(error / 2, power=1 - error / 4, futility=False)
        else:
            rule = AlwaysValid(1 / error)
        standings = {name: self.looks.by_rule(name, each, rule, self.now) for name, each in self.requirements.items()}
        if design is None:
            return Judgement(standings, is_over=self.final, history=None)
        return self._by_best_arm(design, standings)

    def _by_shipping_design(self, design: Design) -> Judgement:
        history = self.looks.history(self.requirements, design, self.rows, is_final=self.final)
        is_over = bool(history.is_over[self.now].any())
        return Judgement(
            history.standings,
            is_over=is_over,
            history=history.from_own_evidence,
            last_day=self.days_run(history.is_over) if is_over else None,
        )

    def _by_best_arm(self, design: Design, unplanned: dict[str, Standing]) -> Judgement:
        """Nothing ships until the rule stops. Then its winner does, or a variant that would with no design."""
        layout = self.looks.layout
        passes, fails, is_futile = unplanned[self.metric]
        history = self.looks.best_arms(self.metric, design, self.rows)
        if history.stop.any():
            is_named = history.is_winner & (layout.look == layout.look[history.stop].min())
            control_won = (is_named & self.looks.is_control).any()
            passes = passes | self._rows_of_same_arms(is_named)
            fails = fails | control_won
        elif not self.final:
            passes = np.zeros(layout.size, bool)
        gain = Standing(passes, fails, is_futile)
        standings = unplanned | {self.metric: self.looks.unless_reversed(self.metric, Requirement(self.min_lift), gain)}
        return Judgement(standings, self.final or self.days_run(self.now) >= design.max_days, history)

    def _rows_of_same_arms(self, rows: Mask) -> Mask:
        """All of the rows of the arms that have one of these."""
        arm = self.looks.layout.arm
        return np.isin(arm, arm[rows])

    def stands(self, metric: str, variant: Any) -> Standing:
        """One variant's latest standing on one metric."""
        return Standing(*(each[self.row_of[variant]] for each in self.judgement.standings[metric]))

    def days_run(self, rows: Mask) -> int:
        """How many days the test had run by the first of these rows."""
        return int(self.looks.results[self.metric].columns["days_run"][rows][0])

    def lift(self, metric: str, variant: Any) -> Lift:
        """The lift that the rule saw. A guardrail's leaves out any lift prior, which must not excuse a harm."""
        row = self.latest[metric, variant]
        ignores_lift_prior = metric != self.metric and metric in self.results.lift_priors
        prefix = "own_" if ignores_lift_prior else ""
        low, median, high = row[f"{prefix}lift_low"], row[f"{prefix}lift"], row[f"{prefix}lift_high"]
        return Lift(
            low, without_rounding(median, low, high), high, self.results.metrics[metric].minimize, ignores_lift_prior
        )
