"""Ship a variant, keep the control, or go on testing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tossup._checks import listing, real_number
from tossup._display import Report, Result, chance, interval, number
from tossup.comparison.sequential import evidence
from tossup.tables.render.assembly import plain
from tossup.tables.render.joins import moment_text

if TYPE_CHECKING:
    from tossup.tables.render.report import Row, Tabulation

Verdict = Literal["ship", "keep", "continue"]
Status = Literal["passes", "fails", "unclear"]


class Check(NamedTuple):
    """How one variant stands on one metric."""

    variant: Any
    metric: str
    status: Status
    finding: str


@dataclass(frozen=True, repr=False, eq=False)
class Recommendation(Result):
    """What `Analysis.decide` says to do.

    Attributes
    ----------
    action : object
        The variant to ship, the control to keep it, or None to go on testing.
    verdict : {"ship", "keep", "continue"}
        Which of those it is.
    headline, reason : str
        That in a few words, such as "Ship B"; and a sentence that goes on to say why.
    metric : str
        The one that a variant must improve.
    guardrails : mapping of str to float
        The relative worsening that each other metric may suffer.
    checks : tuple of Check
        For each variant and each of those metrics, its ``status`` ("passes", "fails" or "unclear") and a ``finding``.
    where : mapping
        What picked the experiment, if there were several.
    """

    action: Any
    verdict: Verdict
    headline: str
    reason: str
    metric: str
    guardrails: Mapping[str, float]
    checks: tuple[Check, ...]
    where: Mapping[str, Any]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types.

        Returns
        -------
        dict
            The attributes by name.
        """
        checks = [check._replace(variant=plain(check.variant))._asdict() for check in self.checks]
        mappings = {"guardrails": dict(self.guardrails), "where": {key: plain(v) for key, v in self.where.items()}}
        return vars(self) | {"action": plain(self.action), "checks": checks, **mappings}

    def _report(self) -> Report:
        rows = [[str(variant), metric, status, finding] for variant, metric, status, finding in self.checks]
        return Report(["Variant", "Metric", "Status", "Finding"], rows, [self.reason], labels=4)


def read_guardrails(guardrails: Mapping[str, float] | None, primary: str, analysis: Tabulation) -> dict[str, float]:
    if not isinstance(guardrails, Mapping | None):
        raise TypeError(f"guardrails must map metrics to margins, such as {{'errors': 0.02}}, not {guardrails!r}")
    margins = {analysis._metric(name): real_number(size, "a margin") for name, size in (guardrails or {}).items()}
    if primary in margins:
        raise ValueError(f"{primary!r} is the metric to improve, so it cannot also be a guardrail")
    for name, margin in margins.items():
        if not 0 <= margin < 1:
            raise ValueError(f"the margin for {name!r} must be a fraction from 0 to 1, not {margin:g}; 2% is 0.02")
    return margins


@dataclass(frozen=True)
class Case:
    """One experiment's rows, and what is asked of them."""

    analysis: Tabulation
    history: list[Row]  # the metric's overall ones on every day, if there is a design
    latest: dict[tuple[str, Any], Row]  # the overall ones, by metric and variant
    parts: list[Row]  # the metric's latest in each segment
    metric: str
    margins: dict[str, float]
    min_lift: float
    final: bool
    has_mismatch: bool
    where: dict[str, Any]

    def recommend(self, posterior: Any) -> Recommendation:
        """`posterior` is of the variants that have an estimate, with the control first; or None."""
        control = self.analysis.control
        variants = [variant for metric, variant in self.latest if metric == self.metric and variant != control]
        clear = self._clear(variants, posterior)
        proven = clear if self.analysis.design is None or self._stop or self.final else []
        if self._winner in variants and self.latest[self.metric, self._winner]["prob_beats_control"] > 0.5:
            proven = [*proven, self._winner]
        checks = {
            variant: [self._gain(variant, variant in proven), *(self._guard(variant, name) for name in self.margins)]
            for variant in variants
        }
        verdict, leader, why = self._choose(checks, clear)
        action, headline = {
            "ship": (leader, f"Ship {leader}"),
            "keep": (control, f"Keep {control}"),
            "continue": (None, "Do not ship" if self.has_mismatch else "Go on testing"),
        }[verdict]
        found = tuple(check for own in checks.values() for check in own)
        reason = f"{headline}: {why}."
        return Recommendation(action, verdict, headline, reason, self.metric, self.margins, found, self.where)

    @cached_property
    def _stop(self) -> list[Row]:
        """The rows of the first day on which the design stopped."""
        days = [row for row in self.history if row["stop"]]
        return [row for row in days if row["days_run"] == days[0]["days_run"]]

    @property
    def _winner(self) -> Any:
        return next((row["variant"] for row in self._stop if row["winner"]), None)

    @property
    def _is_over(self) -> bool:
        design = self.analysis.design
        return self.final or (design is not None and self.history[-1]["days_run"] >= design.max_days)

    def _clear(self, variants: list[Any], posterior: Any) -> list[Any]:
        """Those that beat the control, with no help from a design."""
        error = (1 - self.analysis.level) / max(len(variants), 1)  # of each, so that their sum is held
        odds = {variant: self.latest[self.metric, variant]["prob_beats_control"] for variant in variants}
        if self.final and self.analysis.design is None:
            return [variant for variant in variants if odds[variant] >= 1 - error / 2]
        if posterior is None:
            return []
        factors = evidence(posterior, 0, minimize=self.analysis.metrics[self.metric].minimize).against_pivot
        strong = {name for name, factor in zip(posterior.names, factors, strict=True) if factor >= 1 / (2 * error)}
        return [variant for variant in variants if str(variant) in strong and odds[variant] >= 1 - error]

    def _gains(self, row: Row) -> tuple[float, float, float, str]:
        """The worst, median and best lift, with gains positive; and the lift in words.

        A prior that large lifts are rare must not excuse a harm, so it is heeded only on the metric to improve.
        """
        metric, style = row["metric"], {"percent": True, "signed": True}
        is_own = metric != self.metric and metric in self.analysis.lift_priors
        low, lift, high = (row["own_" * is_own + end] for end in ("lift_low", "lift", "lift_high"))
        if math.isnan(low):
            return low, lift, high, f"{metric} has no estimate ({row['note']})"
        span = interval(low, high, **style) + ", without the lift prior" * is_own
        words = f"{metric} changes by {number(lift, **style)} ({span})"
        return (-high, -lift, -low, words) if self.analysis.metrics[metric].minimize else (low, lift, high, words)

    def _gain(self, variant: Any, is_proven: bool) -> Check:
        _, gain, best, words = self._gains(self.latest[self.metric, variant])
        short = f"short of the {100 * self.min_lift:g}% that is worth shipping"
        if best < self.min_lift:
            return Check(variant, self.metric, "fails", f"{words}, which is {'worse' if best < 0 else short}")
        if is_proven and self.min_lift and gain < self.min_lift:
            return Check(variant, self.metric, "unclear", f"{words}, which is probably {short}")
        return Check(variant, self.metric, "passes" if is_proven else "unclear", words)

    def _guard(self, variant: Any, metric: str) -> Check:
        (worst, _, best, words), margin = self._gains(self.latest[metric, variant]), self.margins[metric]
        status: Status = "passes" if worst >= -margin else "fails" if best < -margin else "unclear"
        where = {"passes": "within", "fails": "past", "unclear": "which may be past"}[status]
        return Check(variant, metric, status, f"{words}, {where} its {100 * margin:g}% margin")

    def _choose(self, checks: dict[Any, list[Check]], clear: list[Any]) -> tuple[Verdict, Any, str]:
        """The verdict, the variant that it is about, and why."""
        control = self.analysis.control
        if self.has_mismatch:
            why = "the variants' sizes do not fit the intended split (a sample-ratio mismatch), so any lift may be bias"
            return "continue", None, f"{why}; find the cause, and test again"
        if not checks:
            return "continue", None, f"there is no variant to compare with {control}"
        if why := self._incomplete_events():
            return "continue", None, why

        def standing(variant: Any) -> tuple[bool, bool, list[float]]:
            """Risk comes before lift, since two variants' lifts may be of different days."""
            statuses, row = {c.status for c in checks[variant]}, self.latest[self.metric, variant]
            merits = [-math.inf if math.isnan(m) else m for m in (-row["expected_loss"], self._gains(row)[1])]
            return statuses == {"passes"}, "fails" not in statuses, merits

        leader = max(checks, key=standing)
        (passes, is_open, _), (gain, *guards) = standing(leader), checks[leader]
        if passes:
            safe = ", and every guardrail is within its margin" * bool(guards)
            return "ship", leader, f"{gain.finding} against {control}{safe}{self._plan(leader)}{self._cautions(leader)}"
        if not is_open:
            failure = next(check.finding for check in checks[leader] if check.status == "fails")
            which = f"with {leader}," if len(checks) == 1 else f"every variant is ruled out; with {leader}, the best,"
            return "keep", leader, f"{which} {failure}{self._plan(control)}"
        if gain.status == "passes":
            doubt = f"{leader} improves {self.metric}, but {next(c.finding for c in guards if c.status != 'passes')}"
        else:
            doubt = f"with {leader}, {gain.finding}{self._shortfall(leader, clear)}"
        if self._is_over and (waiting := self._awaited(checks[leader])):
            count = self.analysis.waiting[waiting]
            return "continue", leader, f"{doubt}; {count:,} units are still waiting for the window of {waiting} to pass"
        if self._is_over:
            return "keep", leader, f"the test is over{self._extent()}; {doubt}{self._plan(control)}"
        if self._stop and self._winner == control and self.latest[self.metric, leader]["prob_beats_control"] < 0.5:
            return "keep", leader, f"{doubt}{self._plan(control)}"
        return "continue", leader, f"{doubt}{self._plan(leader)}"

    def _incomplete_events(self) -> str:
        """If a table that the decision needs seems to lack its last days, and no `as_of` says otherwise."""
        join = self.analysis.join
        for table in () if join is None or join.is_as_of_given else join.tables:
            needed = [name for name in table.metrics if name == self.metric or name in self.margins]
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

    def _shortfall(self, leader: Any, clear: list[Any]) -> str:
        """Why its gain is not yet enough."""
        design, row = self.analysis.design, self.latest[self.metric, leader]
        if math.isnan(row["lift"]) or 0 < self._gains(row)[1] < self.min_lift:
            return ""
        if design is None or self._stop:
            why = "is not enough" + " yet for a test that may be checked any day" * (not self._is_over)
        elif self.history[-1]["days_run"] < design.min_days:
            why = f"must wait for the plan's first look, on day {design.min_days}"
        elif leader in clear and len(self.latest) > 2 * len(self.analysis.metrics):
            why = "does not yet set it apart from the other variants, as the planned rule asks"
        else:
            why = "has not met the planned rule"
        return f", and its {chance(row['prob_beats_control'])} chance to beat {self.analysis.control} {why}"

    def _extent(self) -> str:
        if (design := self.analysis.design) is None:
            return ""
        seen = sum(row["n"] for (metric, _), row in self.latest.items() if metric == self.metric)
        return (
            f" (day {self.history[-1]['days_run']:.0f} from its first row, with {seen:,.0f} visitors where "
            f"{design.visitors_per_day * design.max_days:,} were planned)"
        )

    def _plan(self, choice: Any) -> str:
        if self._winner is None:
            return ""
        named = f"the planned rule named {self._winner} on day {self._stop[0]['days_run']:.0f}"
        return f"; {named}" if self._winner == choice else f"; {named}, but all the data and checks overrule that"

    def _cautions(self, variant: Any) -> str:
        others = (name for name in self.analysis.metrics if name not in (self.metric, *self.margins))
        worse = [name for name in others if self._gains(self.latest[name, variant])[2] < 0]
        hurt = [
            self.analysis._label(row) for row in self.parts if row["variant"] == variant and self._gains(row)[2] < 0
        ]
        fading = self.latest[self.metric, variant]["fades"]
        unjudged = [v for (metric, v), row in self.latest.items() if metric == self.metric and math.isnan(row["mean"])]
        cautions = [
            *[f"it is probably worse on {' and '.join(worse)}, which has no guardrail"] * bool(worse),
            *[f"it is probably worse in the segment{'s' * (len(hurt) > 1)} {listing(hurt, 3)}"] * bool(hurt),
            *["its lift fades over the days"] * fading,
            *[f"{listing(unjudged, 3)} had no estimate"] * bool(unjudged),
        ]
        return f"; but {', and '.join(cautions)}" * bool(cautions)
