"""Ship a variant, keep the control, or go on testing: the verdict on one experiment, and the reasons for it.

`DecisionProblem` has already judged each variant on each metric. `recommend` makes a `Check` of each of those, picks
the verdict, and puts it in words. Most functions here return one clause of the final sentence.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import chance, interval, joined, number
from tossup.planning.sequential import shipping_rule
from tossup.tables.looks import PlannedStanding
from tossup.tables.recommendation import Check, Recommendation, Status, VariantStatus, Verdict
from tossup.tables.render.joins import moment_text

if TYPE_CHECKING:
    from tossup.tables.problem import DecisionProblem

_MOST_NAMED = 3  # One clause names at most this many metrics, segments or variants.


def recommend(problem: DecisionProblem) -> Recommendation:
    control = problem.results.control
    checks = {
        variant: [
            _check_main_metric(problem, variant),
            *(_check_guardrail(problem, variant, name) for name in problem.margins),
        ]
        for variant in problem.row_of
        if variant != control
    }
    obstacle = _obstacle(problem, checks)
    verdict: Verdict
    if obstacle:
        verdict, leader, why = "continue", None, obstacle
    else:
        verdict, leader, why = _choose(problem, checks)
    if verdict == "ship":
        action, headline = leader, f"Ship {leader}"
    elif verdict == "keep":
        action, headline = control, f"Keep {control}"
    else:
        action, headline = None, "Do not ship" if problem.has_mismatch else "Go on testing"
    return Recommendation(
        action=action,
        verdict=verdict,
        headline=headline,
        reason=f"{headline}: {why}.",
        metric=problem.metric,
        guardrails=problem.margins,
        checks=tuple(check for own in checks.values() for check in own),
        where=problem.where,
        min_lift=problem.min_lift,
        variants=tuple(_status(problem, own, verdict, leader, is_blocked=bool(obstacle)) for own in checks.values()),
        has_mismatch=problem.has_mismatch,
    )


def _choose(problem: DecisionProblem, checks: dict[Any, list[Check]]) -> tuple[Verdict, Any, str]:
    """The verdict, the variant that it is about, and why."""
    control, is_over = problem.results.control, problem.judgement.is_over
    # The end of the test is dealt with below, so here the ruling is asked only whether the evidence settles it.
    never = np.zeros(len(problem.rows), bool)
    planned = [PlannedStanding(each, is_over=never) for each in problem.judgement.standings.values()]
    is_winner, is_settled = problem.looks.ruling(problem.metric, planned, problem.now)
    for variant in checks:
        if is_winner[problem.row_of[variant]]:
            return "ship", variant, _why_ship(problem, checks[variant])

    ranking_scores = problem.looks.ranking_scores(problem.metric)
    leader = max(
        checks, key=lambda variant: (not _why_out(problem, checks[variant]), ranking_scores[problem.row_of[variant]])
    )
    is_ruled_out = is_winner.any()  # the winner is the control
    if is_ruled_out or (is_settled.any() and not is_over):
        which = f"with {leader}," if len(checks) == 1 else f"no variant is left; with {leader}, which led,"
        return "keep", leader, f"{which} {_why_out(problem, checks[leader])}{_planned_rule_clause(problem, control)}"
    gain, *guards = checks[leader]
    open_question = f"with {leader}, {gain.finding}"
    if gain.status == "passes":
        open_question = f"{leader} passes on {problem.metric}, but {_first_unpassed(guards)}"
    if is_over and (waiting := _awaited_metric(problem, checks[leader])):
        count = problem.results.waiting[waiting]
        return (
            "continue",
            leader,
            f"{open_question}; {count:,} units are still waiting for the window of {waiting} to pass",
        )
    if is_over:
        return (
            "keep",
            leader,
            f"the test is over{_sample_size_clause(problem)}; {open_question}{_planned_rule_clause(problem, control)}",
        )
    return "continue", leader, f"{open_question}{_planned_rule_clause(problem, None)}"


def _obstacle(problem: DecisionProblem, checks: dict[Any, list[Check]]) -> str:
    """Why nothing can be decided, whatever the numbers say."""
    if problem.has_mismatch:
        return (
            "the variants' sizes do not fit the intended split (a sample-ratio mismatch), so any lift may be bias; "
            "find the cause, and test again"
        )
    if not checks:
        return f"there is no variant to compare with {problem.results.control}"
    join = problem.results.join
    for table in () if join is None or join.is_as_of_given else join.tables:
        needed = [name for name in table.metrics if name in problem.requirements]
        if needed and table.silent_after is not None:
            return (
                f"the events of {needed[0]} seem to end at {moment_text(table.silent_after)}, before the other "
                "data do; pass as_of with the time up to which all of the tables are complete"
            )
    return ""


def _awaited_metric(problem: DecisionProblem, checks: list[Check]) -> str | None:
    """A metric that is unclear, and whose window has passed for fewer of the units than the test was to have."""
    waiting = problem.results.waiting
    planned = (
        0 if problem.final else waiting.get(problem.metric, 0)
    )  # a design counts its days by that metric's windows
    return next((c.metric for c in checks if c.status == "unclear" and waiting.get(c.metric, 0) > planned), None)


def _lift_text(problem: DecisionProblem, metric: str, variant: Any) -> str:
    lift, style = problem.lift(metric, variant), {"percent": True, "signed": True}
    if math.isnan(lift.low):
        return f"{metric} has no estimate of its lift ({problem.latest[metric, variant]['note']})"
    span = interval(lift.low, lift.high, **style) + (", without the lift prior" if lift.ignores_lift_prior else "")
    return f"{metric} changes by {number(lift.median, **style)} ({span})"


def _check_main_metric(problem: DecisionProblem, variant: Any) -> Check:
    """How a variant stands on the metric to improve."""
    row = problem.latest[problem.metric, variant]
    passes, fails, is_futile = problem.stands(problem.metric, variant)
    _, gain, best = problem.lift(problem.metric, variant).gains
    words = _lift_text(problem, problem.metric, variant)
    size = f"{abs(100 * problem.min_lift):g}%"
    short = f"short of the {size} that is worth shipping"
    if passes:
        within = f", and is shown to be at most {size} worse" if problem.min_lift < 0 else ""
        return Check(variant, problem.metric, "passes", words + within)
    if fails:
        how = "worse"
        if problem.min_lift < 0:
            how = f"worse by more than the {size} that is allowed"
        elif problem.min_lift > 0 and best >= 0:
            how = short
        return Check(variant, problem.metric, "fails", f"{words}, which is {how}")
    if math.isnan(gain):
        why = ""
    elif is_futile and not problem.judgement.is_over:
        why = ", which leaves it no real chance to pass within the planned sample"
    elif 0 < gain < problem.min_lift:
        why = f", which is probably {short}"
    elif problem.min_lift < 0:
        why = f", and showing that it loses at most {size} takes more evidence"
    else:
        chance_to_beat = row["prob_beats_control"]
        shortfall = _why_not_enough(problem, chance_to_beat)
        why = f", and its {chance(chance_to_beat)} chance to beat {problem.results.control} {shortfall}"
    return Check(variant, problem.metric, "unclear", words + why)


def _why_not_enough(problem: DecisionProblem, chance_to_beat: float) -> str:
    """Why a chance to beat the control is not yet enough."""
    design, history = problem.design, problem.judgement.history
    if chance_to_beat < problem.results.level:
        return "is not enough"
    if problem.final and problem.metric in problem.results.lift_priors:
        return "is not enough, since the data must also show it without the lift prior"
    if design is None or history is None:
        return "is not enough" if problem.final else "is not enough yet for a test that may be checked any day"
    if problem.days_run(problem.now) < design.min_days and not problem.final:
        return f"must wait for the plan's first look, on day {design.min_days}"
    if shipping_rule(design.stop) is None and len(problem.row_of) > 2 and not history.stop.any():
        return "does not yet set it apart from the other variants, as the planned rule asks"
    return "has not met the planned rule"


def _check_guardrail(problem: DecisionProblem, variant: Any, metric: str) -> Check:
    worst, _, best = problem.lift(metric, variant).gains
    words, margin = _lift_text(problem, metric, variant), problem.margins[metric]
    passes, fails, _ = problem.stands(metric, variant)
    limit = f"its {100 * margin:g}% margin"
    status: Status = "unclear"
    if passes:
        status = "passes"
    elif fails:
        status = "fails"
    if math.isnan(worst) and status == "unclear":
        return Check(variant, metric, status, words)
    if passes or fails:
        where = f"within {limit}" if passes else f"past {limit}"
    elif worst >= -margin:
        where = f"which is probably within {limit}, though showing that takes more evidence"
    else:
        where = f"which is probably past {limit}" if best < -margin else f"which may be past {limit}"
    return Check(variant, metric, status, f"{words}, {where}; {_direction(problem, metric)}")


def _direction(problem: DecisionProblem, metric: str) -> str:
    return f"a {'rise' if problem.results.metrics[metric].minimize else 'fall'} counts as worse"


def _why_out(problem: DecisionProblem, checks: list[Check]) -> str:
    """What has ended a variant's chance, or an empty text if nothing has."""
    failures = [check.finding for check in checks if check.status == "fails"]
    if not (failures or problem.judgement.is_over) and problem.stands(problem.metric, checks[0].variant).is_futile:
        return checks[0].finding
    return "; and ".join(failures)


def _first_unpassed(checks: list[Check]) -> str:
    return next(check.finding for check in checks if check.status != "passes")


def _status(
    problem: DecisionProblem, checks: list[Check], verdict: Verdict, leader: Any, *, is_blocked: bool
) -> VariantStatus:
    gain, *guards = checks
    variant, safe = gain.variant, ", and every guardrail is within its margin" if guards else ""
    if is_blocked:
        return VariantStatus(variant, "undecided", _lift_text(problem, problem.metric, variant))
    if all(check.status == "passes" for check in checks):
        if variant == leader:
            return VariantStatus(variant, "ships", gain.finding + safe)
        return VariantStatus(variant, "runner-up", f"{gain.finding}{safe}, but {leader} is ahead of it")
    passed = f"it passes on {problem.metric}, but " if gain.status == "passes" else ""
    if setback := _why_out(problem, checks):
        has_failed = any(check.status == "fails" for check in checks)
        return VariantStatus(variant, "ruled out" if has_failed else "given up", passed + setback)
    is_open = verdict == "continue" or not problem.judgement.is_over
    return VariantStatus(variant, "undecided" if is_open else "not shown", passed + _first_unpassed(checks))


def _why_ship(problem: DecisionProblem, checks: list[Check]) -> str:
    variant, why = checks[0].variant, f"against {problem.results.control}, {checks[0].finding}"
    if problem.min_lift >= 0:
        why = f"{checks[0].finding} against {problem.results.control}"
    if problem.margins:
        by_direction: dict[str, list[str]] = {}
        for name in problem.margins:
            change = number(problem.lift(name, variant).median, percent=True, signed=True)
            by_direction.setdefault(_direction(problem, name), []).append(f"{name} {change}")
        changes = (f"{joined(own, _MOST_NAMED)}, where {direction}" for direction, own in by_direction.items())
        why += f", and every guardrail is within its margin ({'; '.join(changes)})"
    return why + _planned_rule_clause(problem, variant) + _cautions(problem, variant)


def _sample_size_clause(problem: DecisionProblem) -> str:
    if (design := problem.design) is None:
        return ""
    seen = sum(row["n"] for (metric, _), row in problem.latest.items() if metric == problem.metric)
    return (
        f" (day {problem.days_run(problem.now)} from its first row, with an n of {seen:,.0f} where "
        f"{design.visitors_per_day * design.max_days:,} visitors were planned)"
    )


def _planned_rule_clause(problem: DecisionProblem, choice: Any) -> str:
    """A clause on when the design's rule first named this choice, or on what it named instead."""
    history, arm, last_day = problem.judgement.history, problem.looks.layout.arm, problem.judgement.last_day
    if history is None or not history.is_winner.any():
        return ""
    day = problem.days_run(history.is_winner)
    first = next(variant for variant, row in problem.row_of.items() if arm[row] == arm[history.is_winner][0])
    if first != choice:
        return f"; the planned rule named {first} on day {day}, but all the data and checks overrule that"
    if problem.final and day == problem.days_run(problem.now):
        return "; this was taken as the test's last look"
    if last_day is not None and last_day < day:
        return f"; the plan ended on day {last_day}, but by day {day} the data were enough without it"
    if history.is_winner[problem.row_of[choice]]:
        return f"; the planned rule named {choice} on day {day}"
    return f"; the planned rule named {choice} on day {day}, and later data have weakened that but not reversed it"


def _cautions(problem: DecisionProblem, variant: Any) -> str:
    """A clause on what may count against shipping the variant, although it has passed."""
    others = [name for name in problem.results.metrics if name not in problem.requirements]
    worse = [name for name in others if problem.latest[name, variant]["finding"] == "worse"]
    hurt = [row for row in problem.segment_rows if row["variant"] == variant and row["finding"] == "worse"]
    unjudged = [name for name in problem.row_of if math.isnan(problem.latest[problem.metric, name]["mean"])]
    cautions = []
    if worse:
        has = "have" if len(worse) > 1 else "has"
        cautions.append(f"it is worse on {joined(worse, _MOST_NAMED)}, which {has} no guardrail")
    if hurt:
        labels = joined([repr(problem.results.label(row)) for row in hurt], _MOST_NAMED)
        cautions.append(f"it is worse in the segment{'s' if len(hurt) > 1 else ''} {labels}")
    if problem.latest[problem.metric, variant]["fades"]:
        cautions.append("its lift fades over the days")
    if unjudged:
        cautions.append(f"{joined(list(map(repr, unjudged)), _MOST_NAMED)} had no estimate")
    return f"; but {', and '.join(cautions)}" if cautions else ""
