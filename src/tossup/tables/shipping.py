"""Ship a variant, keep the control, or go on testing: the rule's verdict on one experiment, and the reasons for it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._display import chance, interval, joined, number
from tossup.comparison.cells import without_rounding
from tossup.planning.sequential import shipping_rule
from tossup.planning.stop import AlwaysValid, GroupSequential
from tossup.planning.verdicts import Standing
from tossup.tables.looks import Planned, Ruling, requirements
from tossup.tables.recommendation import Check, Recommendation, Status, VariantStatus, Verdict
from tossup.tables.render.joins import moment_text

if TYPE_CHECKING:
    from tossup.planning import Design
    from tossup.planning.verdicts import Requirement
    from tossup.tables.looks import Looks
    from tossup.tables.moments import Mask
    from tossup.tables.render.rows import Row, Tabulation

_MOST_NAMED = 3  # metrics, segments or variants in one clause


class Judgement(NamedTuple):
    """Arrays have an entry for each of the layout's rows."""

    standings: dict[str, Standing]  # by metric. Only the latest look's rows count
    is_over: bool
    history: Ruling | None  # of the design's rule, at each look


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

    def recommend(self) -> Recommendation:
        control = self.analysis.control
        checks = {
            variant: [self._gain(variant), *(self._guard(variant, name) for name in self.margins)]
            for variant in self._row_of
            if variant != control
        }
        obstacle = self._obstacle(checks)
        verdict: Verdict
        verdict, leader, why = ("continue", None, obstacle) if obstacle else self._choose(checks)
        action, headline = {
            "ship": (leader, f"Ship {leader}"),
            "keep": (control, f"Keep {control}"),
            "continue": (None, "Do not ship" if self.has_mismatch else "Go on testing"),
        }[verdict]
        return Recommendation(
            action=action,
            verdict=verdict,
            headline=headline,
            reason=f"{headline}: {why}.",
            metric=self.metric,
            guardrails=self.margins,
            checks=tuple(check for own in checks.values() for check in own),
            where=self.where,
            min_lift=self.min_lift,
            variants=tuple(self._status(own, verdict, leader, is_held=bool(obstacle)) for own in checks.values()),
            has_mismatch=self.has_mismatch,
        )

    # What the rule says

    @cached_property
    def _now(self) -> Mask:
        now: Mask = self.rows & self.looks.layout.is_latest
        return now

    @cached_property
    def _row_of(self) -> dict[Any, int]:
        """Each variant's latest in the layout. The table has them in the same order."""
        variants = [variant for metric, variant in self.latest if metric == self.metric]
        return dict(zip(variants, np.flatnonzero(self._now).tolist(), strict=True))

    @cached_property
    def _requirements(self) -> dict[str, Requirement]:
        return requirements(self.metric, self.margins, self.min_lift)

    @cached_property
    def _design(self) -> Design | None:
        """A rule that looks for the best arm cannot say whether one is not much worse."""
        design = self.analysis.design
        if design is not None and self.min_lift < 0 and shipping_rule(design.stop) is None:
            return replace(design, stop=AlwaysValid(1 / (1 - self.analysis.level)))
        return design

    @cached_property
    def _judgement(self) -> Judgement:
        design, error = self._design, 1 - self.analysis.level
        if design is not None and shipping_rule(design.stop) is not None:
            return self._by_shipping_design(design)
        rule = AlwaysValid(1 / error)
        if design is None and self.final:
            rule = GroupSequential(error / 2, power=1 - error / 4, futility=False)  # type: ignore[assignment]
        standings = {name: self.looks.by_rule(name, each, rule, self._now) for name, each in self._requirements.items()}
        return Judgement(standings, self.final, None) if design is None else self._by_best_arm(design, standings)

    def _by_shipping_design(self, design: Design) -> Judgement:
        """The rule's latest winner stands on later looks that name none."""
        layout = self.looks.layout
        planned = {
            name: self.looks.by_design(name, each, design, self.rows, is_final=self.final)
            for name, each in self._requirements.items()
        }
        history = self.looks.ruling(self.metric, list(planned.values()), self.rows)
        standings = {name: each.standing for name, each in planned.items()}
        if history.is_winner.any():
            then = layout.look == layout.look[history.is_winner].max()
            shipped = self._carried(then & np.all([each.passes for each in standings.values()], axis=0))
            was_kept = (history.is_winner & then & self.looks.is_control).any()
            for name, (passes, fails, is_futile) in standings.items():
                failed = self._carried(then & fails & was_kept)
                standings[name] = Standing(
                    (passes | shipped) & ~fails, (fails | failed) & ~passes, is_futile & ~shipped
                )
        return Judgement(self._unless_reversed(standings), bool(planned[self.metric].is_over[self._now].any()), history)

    def _by_best_arm(self, design: Design, unplanned: dict[str, Standing]) -> Judgement:
        """Nothing ships until the rule stops. Then its winner does, or a variant that would with no design."""
        layout, (passes, fails, is_futile) = self.looks.layout, unplanned[self.metric]
        history = self.looks.best_arms(self.metric, design, self.rows)
        if history.stop.any():
            is_named = history.is_winner & (layout.look == layout.look[history.stop].min())
            passes, fails = passes | self._carried(is_named), fails | (is_named & self.looks.is_control).any()
        elif not self.final:
            passes = np.zeros(layout.size, bool)
        standings = self._unless_reversed(unplanned | {self.metric: Standing(passes, fails, is_futile)})
        return Judgement(standings, self.final or self._days_run(self._now) >= design.max_days, history)

    def _carried(self, rows: Mask) -> Mask:
        """All of the rows of the arms that have one of these."""
        arm = self.looks.layout.arm
        return np.isin(arm, arm[rows])

    def _unless_reversed(self, standings: dict[str, Standing]) -> dict[str, Standing]:
        """A pass or a failure from an earlier day lapses if the estimate from all the data is on the other side."""
        found = {}
        for name, (passes, fails, is_futile) in standings.items():
            excess = np.full(len(passes), np.nan)
            for variant, row in self._row_of.items():
                excess[row] = self._gains(self.latest[name, variant])[1] - self._requirements[name].least_gain
            found[name] = Standing(passes & ~(excess < 0), fails & ~(excess > 0), is_futile)
        return found

    def _stands(self, metric: str, variant: Any) -> Standing:
        return Standing(*(each[self._row_of[variant]] for each in self._judgement.standings[metric]))

    def _days_run(self, rows: Mask) -> int:
        """By the first of these rows."""
        return int(self.looks.results[self.metric].columns["days_run"][rows][0])

    def _choose(self, checks: dict[Any, list[Check]]) -> tuple[Verdict, Any, str]:
        """The verdict, the variant that it is about, and why."""
        control, is_over, never = self.analysis.control, self._judgement.is_over, np.zeros(len(self.rows), bool)
        planned = [Planned(each, never) for each in self._judgement.standings.values()]
        is_winner, is_settled = self.looks.ruling(self.metric, planned, self._now)
        for variant in checks:
            if is_winner[self._row_of[variant]]:
                return "ship", variant, self._why_ship(checks[variant])

        merits = self.looks.merits(self.metric)
        leader = max(checks, key=lambda variant: (not self._setback(checks[variant]), merits[self._row_of[variant]]))
        is_ruled_out = is_winner.any()  # the winner is the control
        if is_ruled_out or (is_settled.any() and not is_over):
            which = f"with {leader}," if len(checks) == 1 else f"no variant is left; with {leader}, which led,"
            return "keep", leader, f"{which} {self._setback(checks[leader])}{self._plan(control)}"
        gain, *guards = checks[leader]
        doubt = f"with {leader}, {gain.finding}"
        if gain.status == "passes":
            doubt = f"{leader} passes on {self.metric}, but {self._doubt(guards)}"
        if is_over and (waiting := self._awaited(checks[leader])):
            count = self.analysis.waiting[waiting]
            return "continue", leader, f"{doubt}; {count:,} units are still waiting for the window of {waiting} to pass"
        if is_over:
            return "keep", leader, f"the test is over{self._extent()}; {doubt}{self._plan(control)}"
        return "continue", leader, f"{doubt}{self._plan(leader)}"

    def _obstacle(self, checks: dict[Any, list[Check]]) -> str:
        """Why nothing can be decided, whatever the numbers say."""
        if self.has_mismatch:
            return (
                "the variants' sizes do not fit the intended split (a sample-ratio mismatch), so any lift may be bias; "
                "find the cause, and test again"
            )
        if not checks:
            return f"there is no variant to compare with {self.analysis.control}"
        join = self.analysis.join
        for table in () if join is None or join.is_as_of_given else join.tables:
            needed = [name for name in table.metrics if name in self._requirements]
            if needed and table.silent_after is not None:
                return (
                    f"the events of {needed[0]} seem to end at {moment_text(table.silent_after)}, before the other "
                    "data do; pass as_of with the time up to which all of the tables are complete"
                )
        return ""

    def _awaited(self, checks: list[Check]) -> str | None:
        """A metric that is unclear, and whose window has passed for fewer of the units than the test was to have."""
        waiting = self.analysis.waiting
        planned = 0 if self.final else waiting.get(self.metric, 0)  # a design counts its days by that metric's windows
        return next((c.metric for c in checks if c.status == "unclear" and waiting.get(c.metric, 0) > planned), None)

    # How that reads

    def _gains(self, row: Row) -> tuple[float, float, float, str]:
        """The worst, median and best lift, with gains positive; and the lift in words.

        A prior that large lifts are rare must not excuse a harm, so it is heeded only on the metric to improve.
        """
        metric, style = row["metric"], {"percent": True, "signed": True}
        is_own = metric != self.metric and metric in self.analysis.lift_priors
        low, lift, high = (row[f"own_{end}" if is_own else end] for end in ("lift_low", "lift", "lift_high"))
        if math.isnan(low):
            return low, lift, high, f"{metric} has no estimate of its lift ({row['note']})"
        lift = without_rounding(lift, low, high)
        span = interval(low, high, **style) + (", without the lift prior" if is_own else "")
        words = f"{metric} changes by {number(lift, **style)} ({span})"
        return (-high, -lift, -low, words) if self.analysis.metrics[metric].minimize else (low, lift, high, words)

    def _gain(self, variant: Any) -> Check:
        row, (passes, fails, is_futile) = self.latest[self.metric, variant], self._stands(self.metric, variant)
        _, gain, best, words = self._gains(row)
        size = f"{abs(100 * self.min_lift):g}%"
        short = f"short of the {size} that is worth shipping"
        if passes:
            within = f", and is shown to be at most {size} worse" if self.min_lift < 0 else ""
            return Check(variant, self.metric, "passes", words + within)
        if fails:
            how = "worse"
            if self.min_lift < 0:
                how = f"worse by more than the {size} that is allowed"
            elif self.min_lift > 0 and best >= 0:
                how = short
            return Check(variant, self.metric, "fails", f"{words}, which is {how}")
        if math.isnan(gain):
            why = ""
        elif is_futile and not self._judgement.is_over:
            why = ", which leaves it no real chance to pass within the planned sample"
        elif 0 < gain < self.min_lift:
            why = f", which is probably {short}"
        elif self.min_lift < 0:
            why = f", and showing that it loses at most {size} takes more evidence"
        else:
            why = f", and its {chance(row['prob_beats_control'])} chance to beat {self.analysis.control} {self._lack()}"
        return Check(variant, self.metric, "unclear", words + why)

    def _lack(self) -> str:
        """Why a chance to beat the control is not yet enough."""
        design, (_, is_over, history) = self._design, self._judgement
        if design is None or history is None:
            return "is not enough" if is_over else "is not enough yet for a test that may be checked any day"
        if self._days_run(self._now) < design.min_days:
            return f"must wait for the plan's first look, on day {design.min_days}"
        if shipping_rule(design.stop) is None and len(self._row_of) > 2 and not history.stop.any():
            return "does not yet set it apart from the other variants, as the planned rule asks"
        return "has not met the planned rule"

    def _guard(self, variant: Any, metric: str) -> Check:
        (worst, _, best, words), margin = self._gains(self.latest[metric, variant]), self.margins[metric]
        (passes, fails, _), limit = self._stands(metric, variant), f"its {100 * margin:g}% margin"
        status: Status = "passes" if passes else "fails" if fails else "unclear"
        if math.isnan(worst) and status == "unclear":
            return Check(variant, metric, status, words)
        if passes or fails:
            where = f"within {limit}" if passes else f"past {limit}"
        elif worst >= -margin:
            where = f"which is probably within {limit}, though showing that takes more evidence"
        else:
            where = f"which is probably past {limit}" if best < -margin else f"which may be past {limit}"
        return Check(variant, metric, status, f"{words}, {where}; {self._direction(metric)}")

    def _direction(self, metric: str) -> str:
        return f"a {'rise' if self.analysis.metrics[metric].minimize else 'fall'} counts as worse"

    def _setback(self, checks: list[Check]) -> str:
        """What has ended a variant's chance, if anything has."""
        failures = [check.finding for check in checks if check.status == "fails"]
        if not (failures or self._judgement.is_over) and self._stands(self.metric, checks[0].variant).is_futile:
            return checks[0].finding
        return "; and ".join(failures)

    def _doubt(self, checks: list[Check]) -> str:
        return next(check.finding for check in checks if check.status != "passes")

    def _status(self, checks: list[Check], verdict: Verdict, leader: Any, *, is_held: bool) -> VariantStatus:
        gain, *guards = checks
        variant, safe = gain.variant, ", and every guardrail is within its margin" if guards else ""
        if is_held:
            return VariantStatus(variant, "undecided", self._gains(self.latest[self.metric, variant])[3])
        if all(check.status == "passes" for check in checks):
            if variant == leader:
                return VariantStatus(variant, "ships", gain.finding + safe)
            return VariantStatus(variant, "runner-up", f"{gain.finding}{safe}, but {leader} is ahead of it")
        passed = f"it passes on {self.metric}, but " if gain.status == "passes" else ""
        if setback := self._setback(checks):
            has_failed = any(check.status == "fails" for check in checks)
            return VariantStatus(variant, "ruled out" if has_failed else "given up", passed + setback)
        is_open = verdict == "continue" or not self._judgement.is_over
        return VariantStatus(variant, "undecided" if is_open else "not shown", passed + self._doubt(checks))

    def _why_ship(self, checks: list[Check]) -> str:
        variant, why = checks[0].variant, f"against {self.analysis.control}, {checks[0].finding}"
        if self.min_lift >= 0:
            why = f"{checks[0].finding} against {self.analysis.control}"
        if self.margins:
            changes = []
            for name in self.margins:
                gain = self._gains(self.latest[name, variant])[1]
                lift = -gain if self.analysis.metrics[name].minimize else gain
                changes.append(
                    f"{name} changes by {number(lift, percent=True, signed=True)}, where {self._direction(name)}"
                )
            why += f", and every guardrail is within its margin ({'; '.join(changes)})"
        return why + self._plan(variant) + self._cautions(variant)

    def _extent(self) -> str:
        if (design := self._design) is None:
            return ""
        seen = sum(row["n"] for (metric, _), row in self.latest.items() if metric == self.metric)
        return (
            f" (day {self._days_run(self._now)} from its first row, with {seen:,.0f} visitors where "
            f"{design.visitors_per_day * design.max_days:,} were planned)"
        )

    def _plan(self, choice: Any) -> str:
        """When the design's rule first named this choice; or else what it named."""
        history, arm = self._judgement.history, self.looks.layout.arm
        if history is None or not history.is_winner.any():
            return ""
        named = history.is_winner & (arm == arm[self._row_of.get(choice, 0)]) & (choice in self._row_of)
        if named.any() and self._days_run(named) == self._days_run(history.is_winner):
            return f"; the planned rule named {choice} on day {self._days_run(named)}"
        first = next(variant for variant, row in self._row_of.items() if arm[row] == arm[history.is_winner][0])
        day = self._days_run(history.is_winner)
        return f"; the planned rule named {first} on day {day}, but all the data and checks overrule that"

    def _cautions(self, variant: Any) -> str:
        others = [name for name in self.analysis.metrics if name not in self._requirements]
        worse = [name for name in others if self.latest[name, variant]["finding"] == "worse"]
        hurt = [row for row in self.parts if row["variant"] == variant and row["finding"] == "worse"]
        unjudged = [name for name in self._row_of if math.isnan(self.latest[self.metric, name]["mean"])]
        cautions = []
        if worse:
            has = "have" if len(worse) > 1 else "has"
            cautions.append(f"it is worse on {joined(worse, _MOST_NAMED)}, which {has} no guardrail")
        if hurt:
            labels = joined([repr(self.analysis._label(row)) for row in hurt], _MOST_NAMED)
            cautions.append(f"it is worse in the segment{'s' if len(hurt) > 1 else ''} {labels}")
        if self.latest[self.metric, variant]["fades"]:
            cautions.append("its lift fades over the days")
        if unjudged:
            cautions.append(f"{joined(list(map(repr, unjudged)), _MOST_NAMED)} had no estimate")
        return f"; but {', and '.join(cautions)}" if cautions else ""
