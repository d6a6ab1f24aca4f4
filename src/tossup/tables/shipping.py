"""Ship a variant, keep the control, or go on testing: the rule's verdict on one experiment, and the reasons for it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import chance, interval, joined, number
from tossup.planning.sequential import shipping_rule
from tossup.tables.looks import Planned
from tossup.tables.recommendation import Check, Recommendation, Status, VariantStatus, Verdict
from tossup.tables.render.joins import moment_text

if TYPE_CHECKING:
    from tossup.tables.case import Case

_MOST_NAMED = 3  # metrics, segments or variants in one clause


def recommend(case: Case) -> Recommendation:
    control = case.analysis.control
    checks = {
        variant: [_gain(case, variant), *(_guard(case, variant, name) for name in case.margins)]
        for variant in case.row_of
        if variant != control
    }
    obstacle = _obstacle(case, checks)
    verdict: Verdict
    verdict, leader, why = ("continue", None, obstacle) if obstacle else _choose(case, checks)
    action, headline = {
        "ship": (leader, f"Ship {leader}"),
        "keep": (control, f"Keep {control}"),
        "continue": (None, "Do not ship" if case.has_mismatch else "Go on testing"),
    }[verdict]
    return Recommendation(
        action=action,
        verdict=verdict,
        headline=headline,
        reason=f"{headline}: {why}.",
        metric=case.metric,
        guardrails=case.margins,
        checks=tuple(check for own in checks.values() for check in own),
        where=case.where,
        min_lift=case.min_lift,
        variants=tuple(_status(case, own, verdict, leader, is_held=bool(obstacle)) for own in checks.values()),
        has_mismatch=case.has_mismatch,
    )


def _choose(case: Case, checks: dict[Any, list[Check]]) -> tuple[Verdict, Any, str]:
    """The verdict, the variant that it is about, and why."""
    control, is_over, never = case.analysis.control, case.judgement.is_over, np.zeros(len(case.rows), bool)
    planned = [Planned(each, never) for each in case.judgement.standings.values()]
    is_winner, is_settled = case.looks.ruling(case.metric, planned, case.now)
    for variant in checks:
        if is_winner[case.row_of[variant]]:
            return "ship", variant, _why_ship(case, checks[variant])

    merits = case.looks.merits(case.metric)
    leader = max(checks, key=lambda variant: (not _setback(case, checks[variant]), merits[case.row_of[variant]]))
    is_ruled_out = is_winner.any()  # the winner is the control
    if is_ruled_out or (is_settled.any() and not is_over):
        which = f"with {leader}," if len(checks) == 1 else f"no variant is left; with {leader}, which led,"
        return "keep", leader, f"{which} {_setback(case, checks[leader])}{_plan(case, control)}"
    gain, *guards = checks[leader]
    doubt = f"with {leader}, {gain.finding}"
    if gain.status == "passes":
        doubt = f"{leader} passes on {case.metric}, but {_doubt(guards)}"
    if is_over and (waiting := _awaited(case, checks[leader])):
        count = case.analysis.waiting[waiting]
        return "continue", leader, f"{doubt}; {count:,} units are still waiting for the window of {waiting} to pass"
    if is_over:
        return "keep", leader, f"the test is over{_extent(case)}; {doubt}{_plan(case, control)}"
    return "continue", leader, f"{doubt}{_plan(case, None)}"


def _obstacle(case: Case, checks: dict[Any, list[Check]]) -> str:
    """Why nothing can be decided, whatever the numbers say."""
    if case.has_mismatch:
        return (
            "the variants' sizes do not fit the intended split (a sample-ratio mismatch), so any lift may be bias; "
            "find the cause, and test again"
        )
    if not checks:
        return f"there is no variant to compare with {case.analysis.control}"
    join = case.analysis.join
    for table in () if join is None or join.is_as_of_given else join.tables:
        needed = [name for name in table.metrics if name in case.requirements]
        if needed and table.silent_after is not None:
            return (
                f"the events of {needed[0]} seem to end at {moment_text(table.silent_after)}, before the other "
                "data do; pass as_of with the time up to which all of the tables are complete"
            )
    return ""


def _awaited(case: Case, checks: list[Check]) -> str | None:
    """A metric that is unclear, and whose window has passed for fewer of the units than the test was to have."""
    waiting = case.analysis.waiting
    planned = 0 if case.final else waiting.get(case.metric, 0)  # a design counts its days by that metric's windows
    return next((c.metric for c in checks if c.status == "unclear" and waiting.get(c.metric, 0) > planned), None)


def _change(case: Case, metric: str, variant: Any) -> str:
    lift, style = case.lift(metric, variant), {"percent": True, "signed": True}
    if math.isnan(lift.low):
        return f"{metric} has no estimate of its lift ({case.latest[metric, variant]['note']})"
    span = interval(lift.low, lift.high, **style) + (", without the lift prior" if lift.ignores_lift_prior else "")
    return f"{metric} changes by {number(lift.median, **style)} ({span})"


def _gain(case: Case, variant: Any) -> Check:
    row, (passes, fails, is_futile) = case.latest[case.metric, variant], case.stands(case.metric, variant)
    (_, gain, best), words = case.lift(case.metric, variant).gains, _change(case, case.metric, variant)
    size = f"{abs(100 * case.min_lift):g}%"
    short = f"short of the {size} that is worth shipping"
    if passes:
        within = f", and is shown to be at most {size} worse" if case.min_lift < 0 else ""
        return Check(variant, case.metric, "passes", words + within)
    if fails:
        how = "worse"
        if case.min_lift < 0:
            how = f"worse by more than the {size} that is allowed"
        elif case.min_lift > 0 and best >= 0:
            how = short
        return Check(variant, case.metric, "fails", f"{words}, which is {how}")
    if math.isnan(gain):
        why = ""
    elif is_futile and not case.judgement.is_over:
        why = ", which leaves it no real chance to pass within the planned sample"
    elif 0 < gain < case.min_lift:
        why = f", which is probably {short}"
    elif case.min_lift < 0:
        why = f", and showing that it loses at most {size} takes more evidence"
    else:
        chance_to_beat = row["prob_beats_control"]
        why = f", and its {chance(chance_to_beat)} chance to beat {case.analysis.control} {_lack(case, chance_to_beat)}"
    return Check(variant, case.metric, "unclear", words + why)


def _lack(case: Case, chance_to_beat: float) -> str:
    """Why a chance to beat the control is not yet enough."""
    design, history = case.design, case.judgement.history
    if chance_to_beat < case.analysis.level:
        return "is not enough"
    if case.final and case.metric in case.analysis.lift_priors:
        return "is not enough, since the data must also show it without the lift prior"
    if design is None or history is None:
        return "is not enough" if case.final else "is not enough yet for a test that may be checked any day"
    if case.days_run(case.now) < design.min_days and not case.final:
        return f"must wait for the plan's first look, on day {design.min_days}"
    if shipping_rule(design.stop) is None and len(case.row_of) > 2 and not history.stop.any():
        return "does not yet set it apart from the other variants, as the planned rule asks"
    return "has not met the planned rule"


def _guard(case: Case, variant: Any, metric: str) -> Check:
    worst, _, best = case.lift(metric, variant).gains
    words, margin = _change(case, metric, variant), case.margins[metric]
    (passes, fails, _), limit = case.stands(metric, variant), f"its {100 * margin:g}% margin"
    status: Status = "passes" if passes else "fails" if fails else "unclear"
    if math.isnan(worst) and status == "unclear":
        return Check(variant, metric, status, words)
    if passes or fails:
        where = f"within {limit}" if passes else f"past {limit}"
    elif worst >= -margin:
        where = f"which is probably within {limit}, though showing that takes more evidence"
    else:
        where = f"which is probably past {limit}" if best < -margin else f"which may be past {limit}"
    return Check(variant, metric, status, f"{words}, {where}; {_direction(case, metric)}")


def _direction(case: Case, metric: str) -> str:
    return f"a {'rise' if case.analysis.metrics[metric].minimize else 'fall'} counts as worse"


def _setback(case: Case, checks: list[Check]) -> str:
    """What has ended a variant's chance, if anything has."""
    failures = [check.finding for check in checks if check.status == "fails"]
    if not (failures or case.judgement.is_over) and case.stands(case.metric, checks[0].variant).is_futile:
        return checks[0].finding
    return "; and ".join(failures)


def _doubt(checks: list[Check]) -> str:
    return next(check.finding for check in checks if check.status != "passes")


def _status(case: Case, checks: list[Check], verdict: Verdict, leader: Any, *, is_held: bool) -> VariantStatus:
    gain, *guards = checks
    variant, safe = gain.variant, ", and every guardrail is within its margin" if guards else ""
    if is_held:
        return VariantStatus(variant, "undecided", _change(case, case.metric, variant))
    if all(check.status == "passes" for check in checks):
        if variant == leader:
            return VariantStatus(variant, "ships", gain.finding + safe)
        return VariantStatus(variant, "runner-up", f"{gain.finding}{safe}, but {leader} is ahead of it")
    passed = f"it passes on {case.metric}, but " if gain.status == "passes" else ""
    if setback := _setback(case, checks):
        has_failed = any(check.status == "fails" for check in checks)
        return VariantStatus(variant, "ruled out" if has_failed else "given up", passed + setback)
    is_open = verdict == "continue" or not case.judgement.is_over
    return VariantStatus(variant, "undecided" if is_open else "not shown", passed + _doubt(checks))


def _why_ship(case: Case, checks: list[Check]) -> str:
    variant, why = checks[0].variant, f"against {case.analysis.control}, {checks[0].finding}"
    if case.min_lift >= 0:
        why = f"{checks[0].finding} against {case.analysis.control}"
    if case.margins:
        by_direction: dict[str, list[str]] = {}
        for name in case.margins:
            change = number(case.lift(name, variant).median, percent=True, signed=True)
            by_direction.setdefault(_direction(case, name), []).append(f"{name} {change}")
        changes = (f"{joined(own, _MOST_NAMED)}, where {direction}" for direction, own in by_direction.items())
        why += f", and every guardrail is within its margin ({'; '.join(changes)})"
    return why + _plan(case, variant) + _cautions(case, variant)


def _extent(case: Case) -> str:
    if (design := case.design) is None:
        return ""
    seen = sum(row["n"] for (metric, _), row in case.latest.items() if metric == case.metric)
    return (
        f" (day {case.days_run(case.now)} from its first row, with an n of {seen:,.0f} where "
        f"{design.visitors_per_day * design.max_days:,} visitors were planned)"
    )


def _plan(case: Case, choice: Any) -> str:
    """When the design's rule first named this choice; or else what it named."""
    history, arm, last_day = case.judgement.history, case.looks.layout.arm, case.judgement.last_day
    if history is None or not history.is_winner.any():
        return ""
    day = case.days_run(history.is_winner)
    first = next(variant for variant, row in case.row_of.items() if arm[row] == arm[history.is_winner][0])
    if first != choice:
        return f"; the planned rule named {first} on day {day}, but all the data and checks overrule that"
    if case.final and day == case.days_run(case.now):
        return "; this was taken as the test's last look"
    if last_day is not None and last_day < day:
        return f"; the plan ended on day {last_day}, but by day {day} the data were enough without it"
    if history.is_winner[case.row_of[choice]]:
        return f"; the planned rule named {choice} on day {day}"
    return f"; the planned rule named {choice} on day {day}, and later data have weakened that but not reversed it"


def _cautions(case: Case, variant: Any) -> str:
    others = [name for name in case.analysis.metrics if name not in case.requirements]
    worse = [name for name in others if case.latest[name, variant]["finding"] == "worse"]
    hurt = [row for row in case.parts if row["variant"] == variant and row["finding"] == "worse"]
    unjudged = [name for name in case.row_of if math.isnan(case.latest[case.metric, name]["mean"])]
    cautions = []
    if worse:
        has = "have" if len(worse) > 1 else "has"
        cautions.append(f"it is worse on {joined(worse, _MOST_NAMED)}, which {has} no guardrail")
    if hurt:
        labels = joined([repr(case.analysis._label(row)) for row in hurt], _MOST_NAMED)
        cautions.append(f"it is worse in the segment{'s' if len(hurt) > 1 else ''} {labels}")
    if case.latest[case.metric, variant]["fades"]:
        cautions.append("its lift fades over the days")
    if unjudged:
        cautions.append(f"{joined(list(map(repr, unjudged)), _MOST_NAMED)} had no estimate")
    return f"; but {', and '.join(cautions)}" if cautions else ""
