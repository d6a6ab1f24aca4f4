"""The verdict on a real experiment, or on a batch of them, from its totals so far."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison.arms import arm_names, count_arms
from tossup.comparison.exact import check_range
from tossup.comparison.summary import control_index
from tossup.distributions import Beta
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning.judging import (
    WHOLE_SAMPLE,
    Checkpoints,
    best_arm_winner,
    checkpoints,
    judge_looks,
    planned_information,
    requirements,
    single_look_boundaries,
)
from tossup.planning.look import Look
from tossup.planning.sequential import Boundaries, GroupSequential, shipping_rule
from tossup.planning.traffic import information, steps_of
from tossup.planning.verdicts import NO_WINNER

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup._checks import Floats
    from tossup.planning.design import Design
    from tossup.planning.verdicts import Requirement

_PACE_DIGITS = 3  # Paces are rounded, so that the experiments of a batch can share their boundaries.


class Verdict(NamedTuple):
    """Whether a live experiment ends today, and the winner's index, or -1 for none; or its name, or None."""

    stop: bool
    winner: int | str | None


def judge_totals(
    design: Design, posterior: Any, days: Floats, control: int | str, guardrails: Mapping[str, Any], *, has_counts: bool
) -> Verdict:
    """Do the work of `Design.judge`. With `has_counts`, the posterior is a Beta whose trials are the visitors."""
    arms, names = count_arms(posterior.batch_shape), posterior.names
    first = 0
    if control != 0:
        first = control_index(control, arm_names(names, arms)) or 0
    # The rules expect the control to come first.
    order = [first, *range(first), *range(first + 1, arms)]
    if first:
        posterior = posterior[..., order]
    look = Look(with_lift_prior(posterior, design.lift_prior), minimize=design.minimize)

    rule = shipping_rule(design.stop)
    if rule is None:
        winner, stop = best_arm_winner(design, look, days), days >= design.max_days
    elif arms < 2:
        raise ValueError("a variant is judged against the control, so there must be two arms or more")
    else:
        looks = [look]
        for name, guardrail in design.guardrails.items():
            looks.append(Look(_aligned(name, guardrails[name], posterior, order), minimize=guardrail.minimize))
        if isinstance(rule, GroupSequential):
            visitors = _trials(posterior) if has_counts else None
            found = [_todays_checkpoints(design, each, arms - 1, days, visitors) for each in requirements(design)]
            boundaries = [each.boundaries for each in found]
            stop = found[0].is_over
        else:
            boundaries = [single_look_boundaries(rule, each, arms - 1) for each in requirements(design)]
            stop = days >= design.max_days
        winner, is_settled = judge_looks(design, looks, boundaries)
        is_open = days >= design.min_days
        winner = np.where(is_open, winner, NO_WINNER)
        stop = stop | (is_settled & is_open)

    # NO_WINNER is -1, so it picks the last label.
    labels = np.array([*order, NO_WINNER] if names is None else [*posterior.names, None])
    return Verdict(stop=(stop | (winner != NO_WINNER)).tolist(), winner=labels[winner, ...].tolist())


def _aligned(name: str, given: Any, posterior: Any, order: list[int]) -> Any:
    """A guardrail's posterior, with its arms in the same order as those of the metric to improve."""
    if not hasattr(given, "batch_shape"):
        if not isinstance(given, tuple) or len(given) != 2:
            raise TypeError(f"the guardrail {name!r} needs a posterior or the pair (successes, trials), not {given!r}")
        given = Beta.from_counts(*given, "auto")
    if given.batch_shape != posterior.batch_shape:
        raise ValueError(f"the guardrail {name!r} has shape {given.batch_shape}, not {posterior.batch_shape}")
    if given.names is None or posterior.names is None:
        return given[..., order]
    if set(given.names) != set(posterior.names):
        raise ValueError(f"the guardrail {name!r} has the arms {list(given.names)}, not {list(posterior.names)}")
    return given[list(posterior.names)]


def _trials(posterior: Beta) -> Floats:
    """Recover each arm's trials, by taking the prior off its posterior."""
    assert posterior.prior is not None
    check_range(posterior)
    trials: Floats = np.maximum(posterior.a + posterior.b - sum(posterior.prior.parameters[:2]), 0)
    return trials


def _todays_checkpoints(
    design: Design, requirement: Requirement, variants: int, days: Floats, visitors: Floats | None
) -> Checkpoints:
    """Today's group-sequential boundaries for each experiment, if its looks were daily and its pace steady."""
    today = np.minimum(days, design.max_days).astype(np.intp)
    pace = np.ones(days.shape)  # This is the information so far, as a multiple of what was planned by today.
    planned = planned_information(design, variants + 1)
    if visitors is not None:
        shares = steps_of(design.allocation, variants + 1).daily_shares(design.max_days)
        expected = information(np.cumsum(design.visitors_per_day * shares, axis=0))
        pace = (information(visitors) / expected[today - 1]).round(_PACE_DIGITS)

    # Boundaries are costly, so they are found once for each distinct pair of a day and a pace.
    pairs = np.stack(np.broadcast_arrays(today, pace), axis=-1)
    cases, case_of = np.unique(pairs.reshape(-1, 2), axis=0, return_inverse=True)
    boundaries, is_over = np.empty((3, len(cases))), np.empty(len(cases), bool)
    for case, (last_day, own_pace) in enumerate(cases):
        so_far = np.arange(1, int(last_day) + 1)
        seen = own_pace * planned[so_far - 1]
        is_look = (seen < WHOLE_SAMPLE * planned[-1]) | (so_far == last_day)  # The test has not ended before today.
        found = checkpoints(design, requirement, variants, so_far[is_look], seen[is_look])
        boundaries[:, case] = [by_look[-1] for by_look in found.boundaries]
        is_over[case] = found.is_over[-1]
    case_of = case_of.reshape(pairs.shape[:-1])
    return Checkpoints(Boundaries(*boundaries[:, case_of]), is_over[case_of])
