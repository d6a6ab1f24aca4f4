"""A design's fields as JSON. Version 2 added guardrails, `min_lift`, ramps and the two shipping rules."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.distributions import LiftPrior
from tossup.distributions.prior import is_auto
from tossup.planning import stop
from tossup.planning.guardrail import Guardrail
from tossup.planning.ramp import Ramp

if TYPE_CHECKING:
    from tossup.planning.setup import Setup

_FORMAT, _VERSIONS = "tossup.Design", (1, 2)
_RULES = {name: getattr(stop, name) for name in stop.__all__}


def as_plain(design: Setup) -> dict[str, Any]:
    rule, allocation = design.stop, design.allocation
    written: Any = allocation
    if isinstance(allocation, Ramp):  # names are not keys, which JSON would turn into text
        steps = [
            [int(day), [[_plain(name), _plain(n)] for name, n in split.items()]] for day, split in allocation.steps
        ]
        written = {"ramp": steps}
    elif not isinstance(allocation, str):
        written = list(allocation)
    return {
        "visitors_per_day": design.visitors_per_day,
        "allocation": written,
        "refresh": design.refresh,
        "stop": {"rule": type(rule).__name__, **({} if rule._is_custom else vars(rule))},
        "min_days": design.min_days,
        "max_days": design.max_days,
        "prior": "auto" if is_auto(design.prior) else np.asarray(design._belief().parameters).tolist(),
        "minimize": design.minimize,
        "lift_prior": design.lift_prior and design.lift_prior.to_dict(),
        "min_lift": design.min_lift,
        "guardrails": {name: dict(vars(guardrail)) for name, guardrail in design.guardrails.items()},
        "description": design._describe(),
    }


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def write(design: Setup) -> str:
    if type(design.stop) not in _RULES.values():
        raise TypeError(f"{type(design.stop).__name__} is not one of tossup's rules, so it cannot be saved")
    return json.dumps({"format": _FORMAT, "version": _VERSIONS[-1], **as_plain(design)}, indent=2)


def read(text: str | bytes) -> dict[str, Any]:
    """The arguments of the design."""
    try:
        fields: dict[str, Any] = json.loads(text)
        is_known = fields.pop("format") == _FORMAT and fields.pop("version") in _VERSIONS
        rule = _RULES[fields["stop"].pop("rule")]
        prior, lift_prior, allocation = fields["prior"], fields["lift_prior"], fields["allocation"]
    except (ValueError, KeyError, AttributeError, TypeError):
        is_known = False
    if not is_known:
        raise ValueError(f"this is not the JSON of a Design, at version {_VERSIONS[-1]} or earlier: {text[:80]!r}")
    fields.pop("description", None)
    if isinstance(allocation, dict):
        allocation = Ramp({day: dict(split) for day, split in allocation["ramp"]})
    return fields | {
        "allocation": allocation,
        "stop": rule(**fields["stop"]),
        "prior": prior if prior == "auto" else tuple(prior),
        "lift_prior": lift_prior and LiftPrior.from_json(json.dumps(lift_prior)),
        "guardrails": {name: Guardrail(**each) for name, each in fields.get("guardrails", {}).items()},
    }
