"""A design's rule at the looks of one experiment: which days count, their boundaries, and the verdict on each."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.planning.boundaries import Schedule
from tossup.planning.look import Look
from tossup.planning.rule import winner_at
from tossup.planning.sequential import (
    NO_BOUNDARIES,
    AlwaysValid,
    Boundaries,
    GroupSequential,
    ShippingRule,
    always_valid_boundaries,
    group_sequential_boundaries,
    standing,
)
from tossup.planning.traffic import fixed_arms, information, steps_of
from tossup.planning.verdicts import NO_WINNER, Requirement, Verdicts, verdicts

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.planning.design import Design

WHOLE_SAMPLE = 1 - 1e-9  # A share of the planned sample this large is all of it, apart from rounding.


class Checkpoints(NamedTuple):
    """The boundaries at each look, and whether the test is over by then."""

    boundaries: Boundaries
    is_over: NDArray[np.bool_]  # The test has ended by then, with a verdict or without.


def requirements(design: Design) -> list[Requirement]:
    """What the metric to improve must show, and then what each guardrail must."""
    found = [Requirement(least_gain=design.min_lift)]
    for guardrail in design.guardrails.values():
        found.append(Requirement(least_gain=-guardrail.margin, guardrails=len(design.guardrails)))
    return found


def planned_information(design: Design, arms: int) -> Floats:
    """The information that is planned by the end of each day. A design with weights has its own number of arms."""
    shares = steps_of(design.allocation, fixed_arms(design.allocation) or arms).daily_shares(design.max_days)
    return np.cumsum(information(design.visitors_per_day * shares))


def single_look_boundaries(rule: ShippingRule, requirement: Requirement, variants: Any) -> Boundaries:
    """The boundaries for a look with no plan behind it. A group-sequential test takes it to be the only one."""
    if isinstance(rule, AlwaysValid):
        return always_valid_boundaries(rule, requirement, variants)
    assert isinstance(rule, GroupSequential)
    only = Schedule((1.0,), is_complete=True)
    passing, failing, futile = group_sequential_boundaries(rule, requirement, variants, schedule=only, planned=only)
    return Boundaries(passing[0], failing[0], futile[0])


def checkpoints(
    design: Design,
    requirement: Requirement,
    variants: Any,
    days: NDArray[Any],
    seen: Floats | None = None,
    *,
    is_final: bool = False,
) -> Checkpoints:
    """Find the boundaries for one metric at looks on these `days`.

    `seen` is the information that is in by each look; by default, what was planned. With `is_final`, the last look ends
    the test if none has before. For a group-sequential test, the looks must be those of one experiment, in order, with
    one number of `variants`.
    """
    rule = design.stop
    is_open = days >= design.min_days  # A verdict may be given on these days.
    is_over = days >= design.max_days
    if is_final:
        is_open[-1] = is_over[-1] = True
    if isinstance(rule, GroupSequential):
        planned = planned_information(design, variants + 1)
        shares = (planned[days - 1] if seen is None else seen) / planned[-1]
        is_over |= is_open & (shares >= WHOLE_SAMPLE)
        is_open &= (shares > 0) & (np.cumsum(is_over) <= 1)  # The look that ends the test is its last.
        found = NO_BOUNDARIES
        if is_open.any():
            schedule = Schedule(tuple(shares[is_open].tolist()), is_complete=bool(is_over[is_open][-1]))
            daily_shares = planned[design.min_days - 1 :] / planned[-1]
            daily = Schedule(tuple(daily_shares.tolist()), is_complete=True)
            found = group_sequential_boundaries(rule, requirement, variants, schedule=schedule, planned=daily)
    else:
        assert isinstance(rule, ShippingRule)
        found = single_look_boundaries(rule, requirement, np.broadcast_to(variants, days.shape)[is_open])
    boundaries = Boundaries(*(np.full(len(days), closed) for closed in NO_BOUNDARIES))
    for by_look, values in zip(boundaries, found, strict=True):
        by_look[is_open] = values
    return Checkpoints(boundaries, is_over)


def judge_looks(design: Design, looks: Sequence[Look], boundaries: Sequence[Boundaries]) -> Verdicts:
    """Apply the rule for shipping to a look at the metric to improve, followed by a look at each guardrail."""
    assert isinstance(design.stop, ShippingRule)
    variants = looks[0].arms.shape[-1] - 1
    gain, *guardrails = (
        standing(design.stop, look, requirement, own_boundaries, variants)
        for look, requirement, own_boundaries in zip(looks, requirements(design), boundaries, strict=True)
    )
    return verdicts(gain, guardrails, merits=lambda which: looks[0].ask(Look.merits, which))


def best_arm_winner(design: Design, look: Look, days: int | NDArray[Any]) -> NDArray[np.intp]:
    """The winner under a rule that has no control. There is none before the design's first look."""
    return np.where(days >= design.min_days, winner_at(design.stop, look), NO_WINNER)
