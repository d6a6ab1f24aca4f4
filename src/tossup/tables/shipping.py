"""Ship a variant, keep the control, or go on testing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tossup._checks import real_number
from tossup._display import Report, Result, chance, interval, number
from tossup.comparison.sequential import evidence
from tossup.tables.assembly import plain

if TYPE_CHECKING:
    from tossup.tables.report import Row, Tabulation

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
    """One experiment's overall rows, and what is asked of them."""

    analysis: Tabulation
    history: list[Row]  # the metric's on every day, if there is a design
    latest: dict[tuple[str, Any], Row]  # by metric and variant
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
        proven, ended, planned = self._proven(variants, posterior)
        checks = {
            variant: [self._gain(variant, variant in proven), *(self._guard(variant, name) for name in self.margins)]
            for variant in variants
        }
        verdict, leader, why = self._choose(checks, ended, planned)
        action, headline = {
            "ship": (leader, f"Ship {leader}"),
            "keep": (control, f"Keep {control}"),
            "continue": (None, "Do not ship" if self.has_mismatch else "Go on testing"),
        }[verdict]
        found = tuple(check for own in checks.values() for check in own)
        return Recommendation(
            action, verdict, headline, f"{headline}: {why}.", self.metric, self.margins, found, self.where
        )

    def _proven(self, variants: list[Any], posterior: Any) -> tuple[list[Any], bool, Row | None]:
        """The variants that are shown to beat the control; whether no more data will come; and the planned winner."""
        error = (1 - self.analysis.level) / max(len(variants), 1)  # of each, so that their sum is held
        odds = {variant: self.latest[self.metric, variant]["prob_beats_control"] for variant in variants}
        design, ended = self.analysis.design, self.final
        if design is not None:
            days = [row for row in self.history if row["stop"]]
            winner = next((row for row in days if row["winner"] and row["days_run"] == days[0]["days_run"]), None)
            ended |= any(row["days_run"] >= design.max_days for row in days)
            if winner is not None:
                return [winner["variant"]] * (odds.get(winner["variant"], 0) > 0.5), ended, winner
            if not ended:
                return [], False, None
        elif self.final:
            return [variant for variant in variants if odds[variant] >= 1 - error / 2], True, None
        if posterior is None:
            return [], ended, None
        factors = evidence(posterior, 0, minimize=self.analysis.metrics[self.metric].minimize).against_pivot
        strong = {name for name, factor in zip(posterior.names, factors, strict=True) if factor >= 1 / (2 * error)}
        return [variant for variant in variants if str(variant) in strong and odds[variant] >= 1 - error], ended, None

    def _ends(self, variant: Any, metric: str) -> tuple[float, float, str]:
        """The worst and best of the lift's interval, with gains positive, and the lift in words."""
        row = self.latest[metric, variant]
        low, high = row["lift_low"], row["lift_high"]
        if math.isnan(low):
            return low, high, f"{metric} has no estimate ({row['note']})"
        style = {"percent": True, "signed": True}
        words = f"{metric} changes by {number(row['lift'], **style)} ({interval(low, high, **style)})"
        return (-high, -low, words) if self.analysis.metrics[metric].minimize else (low, high, words)

    def _gain(self, variant: Any, is_proven: bool) -> Check:
        _, best, words = self._ends(variant, self.metric)
        if best < self.min_lift:
            why = "worse" if best < 0 else f"short of the {100 * self.min_lift:g}% that is worth shipping"
            return Check(variant, self.metric, "fails", f"{words}, which is {why}")
        return Check(variant, self.metric, "passes" if is_proven else "unclear", words)

    def _guard(self, variant: Any, metric: str) -> Check:
        (worst, best, words), margin = self._ends(variant, metric), self.margins[metric]
        status: Status = "passes" if worst >= -margin else "fails" if best < -margin else "unclear"
        where = {"passes": "within", "fails": "past", "unclear": "which may be past"}[status]
        return Check(variant, metric, status, f"{words}, {where} its {100 * margin:g}% margin")

    def _choose(self, checks: dict[Any, list[Check]], ended: bool, planned: Row | None) -> tuple[Verdict, Any, str]:
        """The verdict, the variant that it is about, and why."""
        control, sign = self.analysis.control, -1 if self.analysis.metrics[self.metric].minimize else 1
        if self.has_mismatch:
            why = "the variants' sizes do not fit the intended split (a sample-ratio mismatch), so any lift may be bias"
            return "continue", None, f"{why}; find the cause, and test again"
        if not checks:
            return "continue", None, f"there is no variant to compare with {control}"

        def standing(variant: Any) -> tuple[bool, bool, float]:
            statuses = [check.status for check in checks[variant]]
            mean = sign * self.latest[self.metric, variant]["mean"]
            return set(statuses) == {"passes"}, "fails" not in statuses, -math.inf if math.isnan(mean) else mean

        leader = max(checks, key=standing)
        (passes, is_open, _), (gain, *guards) = standing(leader), checks[leader]
        if passes:
            safe = ", and every guardrail is within its margin" * bool(guards)
            return "ship", leader, f"{gain.finding} against {control}{safe}{self._side_effects(leader)}"
        if planned is not None and planned["variant"] == control:
            return "keep", leader, f"the planned rule named it the winner on {self.metric}"
        if not is_open:
            failure = next(check.finding for check in checks[leader] if check.status == "fails")
            which = f"with {leader}," if len(checks) == 1 else f"every variant is ruled out; with {leader}, the best,"
            return "keep", leader, f"{which} {failure}"
        if gain.status == "passes":
            doubt = f"{leader} improves {self.metric}, but {next(c.finding for c in guards if c.status != 'passes')}"
        else:
            odds = self.latest[self.metric, leader]["prob_beats_control"]
            doubt = f"with {leader}, {gain.finding}"
            doubt += f", and its {chance(odds)} chance to beat {control} {self._standard(ended)}" * (odds == odds)
        return ("keep", leader, f"the test is over; {doubt}") if ended else ("continue", leader, doubt)

    def _standard(self, ended: bool) -> str:
        if self.analysis.design is not None:
            return "has not met the planned rule"
        return "is not enough" + " yet for a test that may be checked any day" * (not ended)

    def _side_effects(self, variant: Any) -> str:
        others = (name for name in self.analysis.metrics if name not in (self.metric, *self.margins))
        worse = [name for name in others if self._ends(variant, name)[1] < 0]
        return f"; but it is probably worse on {' and '.join(worse)}, which has no guardrail" * bool(worse)
