"""A design's rule at the looks of one experiment: which days count, their boundaries, and the verdict on each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.planning.boundaries import Schedule
from tossup.planning.look import Look
from tossup.planning.sequential import NO_BOUNDARIES, AlwaysValid, Boundaries, GroupSequential, ShippingRule, standing
from tossup.planning.traffic import fixed_arms, information, steps_of
from tossup.planning.verdicts import NO_WINNER, Requirement, Verdicts, verdicts

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.setup import Setup

WHOLE = 1 - 1e-9  # a share of the sample that is all of it, but for rounding


class Checkpoints(NamedTuple):
    """Arrays have an entry for each look."""

    boundaries: Boundaries
    is_over: NDArray[np.bool_]  # whether the test has ended by then, with a verdict or without


def requirements(design: Setup) -> list[Requirement]:
    """Of the metric to improve, and then of each guardrail."""
    count = len(design.guardrails)
    return [Requirement(design.min_lift), *(Requirement(-each.margin, count) for each in design.guardrails.values())]


def planned_information(design: Setup, arms: int) -> Floats:
    """By the end of each day. A design with weights has its own number of arms."""
    shares = steps_of(design.allocation, fixed_arms(design.allocation) or arms).daily_shares(design.max_days)
    return np.cumsum(information(design.visitors_per_day * shares))


def one_look(rule: ShippingRule, requirement: Requirement, variants: Any) -> Boundaries:
    """For a look with no plan behind it. To a group-sequential test it is the only one."""
    if isinstance(rule, AlwaysValid):
        return rule._boundaries(requirement, variants)
    assert isinstance(rule, GroupSequential)
    only = Schedule((1.0,), is_complete=True)
    return Boundaries(*(each[0] for each in rule._boundaries(requirement, variants, only, only)))


def checkpoints(
    design: Setup,
    requirement: Requirement,
    variants: Any,
    days: NDArray[Any],
    seen: Floats | None = None,
    *,
    is_final: bool = False,
) -> Checkpoints:
    """For one experiment's looks, in order, on these days and with this much information; by default, as planned.

    Only a group-sequential test needs them to be of one experiment, with one number of `variants`.
    With `is_final`, the last of them ends the test if none has before.
    """
    rule, is_open, is_over = design.stop, days >= design.min_days, days >= design.max_days
    if is_final:
        is_open[-1] = is_over[-1] = True
    if isinstance(rule, GroupSequential):
        planned = planned_information(design, variants + 1)
        shares = (planned[days - 1] if seen is None else seen) / planned[-1]
        is_over |= is_open & (shares >= WHOLE)
        is_open &= (shares > 0) & (np.cumsum(is_over) <= 1)
        found = NO_BOUNDARIES
        if is_open.any():
            schedule = Schedule(tuple(shares[is_open].tolist()), is_complete=bool(is_over[is_open][-1]))
            daily = Schedule(tuple((planned[design.min_days - 1 :] / planned[-1]).tolist()), is_complete=True)
            found = rule._boundaries(requirement, variants, schedule, daily)
    else:
        assert isinstance(rule, ShippingRule)
        found = one_look(rule, requirement, np.broadcast_to(variants, days.shape)[is_open])
    boundaries = Boundaries(*(np.full(len(days), closed) for closed in NO_BOUNDARIES))
    for by_look, values in zip(boundaries, found, strict=True):
        by_look[is_open] = values
    return Checkpoints(boundaries, is_over)


def judge_looks(design: Setup, looks: Sequence[Look], boundaries: Sequence[Boundaries]) -> Verdicts:
    """From a look at the metric to improve, and at each of the design's guardrails."""
    assert isinstance(design.stop, ShippingRule)
    variants = looks[0].arms.shape[-1] - 1
    gain, *guardrails = (
        standing(design.stop, *each, variants) for each in zip(looks, requirements(design), boundaries, strict=True)
    )
    return verdicts(gain, guardrails, lambda which: looks[0].ask(Look.merits, which))


def best_arm(design: Setup, look: Look, days: Any) -> Any:
    """The winner by a rule that is not a shipping rule. One of the user's own need not know of `minimize`."""
    rule = design.stop
    if not rule._is_custom:
        winner = rule._winner(look)
    else:
        winner = rule.winner(look.posterior, minimize=True) if look.minimize else rule.winner(look.posterior)
    return np.where(days >= design.min_days, winner, NO_WINNER)
