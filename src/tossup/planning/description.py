"""Describe a design: in sentences for a report, and as plain types for JSON."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.distributions.prior import is_auto
from tossup.planning.outcomes import Outcome, Values, rate_prior
from tossup.planning.ramp import Ramp
from tossup.planning.rule import is_custom

if TYPE_CHECKING:
    from tossup.planning.design import Design
    from tossup.planning.traffic import Split


def describe(design: Design, outcome: Outcome | None = None) -> str:
    """The design in sentences. The prior on rates is left out for an `outcome` that does not use it."""
    if isinstance(design.allocation, Ramp):
        steps = (f"{dict(split)} from day {day}" for day, split in design.allocation.steps)
        split = f"split {', then '.join(steps)}"
    elif isinstance(design.allocation, str):
        split = "split evenly" if design.allocation == "even" else f"Thompson sampling refreshed each {design.refresh}"
    else:
        split = f"split {list(design.allocation)}"
    days = f"from day {design.min_days} to day {design.max_days}"
    sentences = [f"Design: {design.visitors_per_day:,} visitors a day, {split}; {design.stop} {days}."]
    if design.lift_prior or not isinstance(outcome, Values):
        sentences.append(f"Prior: {design.lift_prior or rate_prior(design.prior).describe_prior()}.")
    if design.minimize:
        sentences.append("Lower is better.")
    if design.min_lift > 0:
        sentences.append(f"A variant's estimate must gain {100 * design.min_lift:g}%.")
    elif design.min_lift < 0:
        sentences.append(f"A variant may be up to {-100 * design.min_lift:g}% worse.")
    for name, guardrail in design.guardrails.items():
        way = "rise" if guardrail.minimize else "fall"
        sentences.append(f"The guardrail {name} may {way} by {100 * guardrail.margin:g}%.")
    return " ".join(sentences)


def as_dict(design: Design) -> dict[str, Any]:
    """The design's fields as JSON types. `storage` saves this, so its keys are part of the stored format."""
    rule: dict[str, Any] = {"rule": type(design.stop).__name__}
    if not is_custom(design.stop):
        rule |= vars(design.stop)
    return {
        "visitors_per_day": design.visitors_per_day,
        "allocation": _allocation_as_json(design.allocation),
        "refresh": design.refresh,
        "stop": rule,
        "min_days": design.min_days,
        "max_days": design.max_days,
        "prior": "auto" if is_auto(design.prior) else np.asarray(rate_prior(design.prior).parameters).tolist(),
        "minimize": design.minimize,
        "lift_prior": None if design.lift_prior is None else design.lift_prior.to_dict(),
        "min_lift": design.min_lift,
        "guardrails": {name: dict(vars(guardrail)) for name, guardrail in design.guardrails.items()},
        "description": describe(design),
    }


def _allocation_as_json(allocation: Split) -> object:
    if isinstance(allocation, str):
        return allocation
    if not isinstance(allocation, Ramp):
        return list(allocation)
    steps = []
    for day, split in allocation.steps:
        # These are pairs and not an object, since JSON would turn a name such as 1 into text.
        pairs = [[_python_scalar(name), _python_scalar(share)] for name, share in split.items()]
        steps.append([int(day), pairs])
    return {"ramp": steps}


def _python_scalar(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value
