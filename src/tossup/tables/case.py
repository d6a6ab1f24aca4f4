"""How one experiment's variants stand on each metric that a decision asks about, given all of its looks so far."""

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
    from tossup.tables.looks import Looks
    from tossup.tables.moments import Mask
    from tossup.tables.render.rows import Row, Tabulation


class Judgement(NamedTuple):
    """Arrays have an entry for each of the layout's rows."""

    standings: dict[str, Standing]  # by metric. Only the latest look's rows count
    is_over: bool
    history: Ruling | None  # of the design's rule, from each look's own evidence
    last_day: int | None = None  # of the plan, if that has come


class Lift(NamedTuple):
    """One variant's on one metric, with its interval. All are NaN if it has no estimate."""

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
class Case:
    """One experiment's rows, and what is asked of them."""

    analysis: Tabulation
    looks: Looks
    rows: Mask  # the layout's, at all of the experiment's looks
    latest: dict[tuple[str, Any], Row]  # the table's overall ones, by metric and variant
    parts: list[Row]  # the metric's latest in each segment
    metric: str
    margins: dict[str, float]
    min_lift: float
    final: bool
    has_mismatch: bool
    where: dict[str, Any]

    @cached_property
    def now(self) -> Mask:
        now: Mask = self.rows & self.looks.layout.is_latest
        return now

    @cached_property
    def row_of(self) -> dict[Any, int]:
        """Each variant's latest in the layout. The table has them in the same order."""
        variants = [variant for metric, variant in self.latest if metric == self.metric]
        return dict(zip(variants, np.flatnonzero(self.now).tolist(), strict=True))

    @cached_property
    def requirements(self) -> dict[str, Requirement]:
        return requirements(self.metric, self.margins, self.min_lift)

    @cached_property
    def design(self) -> Design | None:
        """A rule that looks for the best arm cannot say whether one is not much worse."""
        design = self.analysis.design
        if design is not None and self.min_lift < 0 and shipping_rule(design.stop) is None:
            return replace(design, stop=AlwaysValid(1 / (1 - self.analysis.level)))
        return design

    @cached_property
    def judgement(self) -> Judgement:
        design, error = self.design, 1 - self.analysis.level
        if design is not None and shipping_rule(design.stop) is not None:
            return self._by_shipping_design(design)
        rule = AlwaysValid(1 / error)
        if design is None and self.final:
            rule = GroupSequential(error / 2, power=1 - error / 4, futility=False)  # type: ignore[assignment]
        standings = {name: self.looks.by_rule(name, each, rule, self.now) for name, each in self.requirements.items()}
        return Judgement(standings, self.final, None) if design is None else self._by_best_arm(design, standings)

    def _by_shipping_design(self, design: Design) -> Judgement:
        standings, is_over, _, afresh = self.looks.history(self.requirements, design, self.rows, is_final=self.final)
        if is_over[self.now].any():
            return Judgement(standings, True, afresh, self.days_run(is_over))
        return Judgement(standings, False, afresh)

    def _by_best_arm(self, design: Design, unplanned: dict[str, Standing]) -> Judgement:
        """Nothing ships until the rule stops. Then its winner does, or a variant that would with no design."""
        layout, (passes, fails, is_futile) = self.looks.layout, unplanned[self.metric]
        history = self.looks.best_arms(self.metric, design, self.rows)
        if history.stop.any():
            is_named = history.is_winner & (layout.look == layout.look[history.stop].min())
            passes, fails = passes | self._carried(is_named), fails | (is_named & self.looks.is_control).any()
        elif not self.final:
            passes = np.zeros(layout.size, bool)
        gain = Standing(passes, fails, is_futile)
        standings = unplanned | {self.metric: self.looks.unless_reversed(self.metric, Requirement(self.min_lift), gain)}
        return Judgement(standings, self.final or self.days_run(self.now) >= design.max_days, history)

    def _carried(self, rows: Mask) -> Mask:
        """All of the rows of the arms that have one of these."""
        arm = self.looks.layout.arm
        return np.isin(arm, arm[rows])

    def stands(self, metric: str, variant: Any) -> Standing:
        return Standing(*(each[self.row_of[variant]] for each in self.judgement.standings[metric]))

    def days_run(self, rows: Mask) -> int:
        """By the first of these rows."""
        return int(self.looks.results[self.metric].columns["days_run"][rows][0])

    def lift(self, metric: str, variant: Any) -> Lift:
        """A prior that large lifts are rare must not excuse a harm, so it is heeded only on the metric to improve."""
        row, is_own = self.latest[metric, variant], metric != self.metric and metric in self.analysis.lift_priors
        low, median, high = (row[f"own_{end}" if is_own else end] for end in ("lift_low", "lift", "lift_high"))
        return Lift(low, without_rounding(median, low, high), high, self.analysis.metrics[metric].minimize, is_own)
