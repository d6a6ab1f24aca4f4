"""Save a design as JSON, and read it back. Every version that was ever written must still open.

Version 2 added guardrails, `min_lift`, ramps and the two shipping rules. A file may have been edited or cut short, so
reading checks the JSON type of each field. `Design` then checks the values, as it does for any arguments.
"""

from __future__ import annotations

import dataclasses
import json
from types import NoneType
from typing import TYPE_CHECKING, Any

from tossup._checks import listing
from tossup.distributions import LiftPrior
from tossup.planning import stop
from tossup.planning.description import as_dict
from tossup.planning.guardrail import Guardrail
from tossup.planning.ramp import Ramp

if TYPE_CHECKING:
    from collections.abc import Collection

    from tossup.planning.design import Design

_FORMAT = "tossup.Design"
_VERSIONS = (1, 2)
_RULES = {name: getattr(stop, name) for name in stop.__all__ if name != "Rule"}
_MOST_NESTING = 10  # The deepest field, a ramp's share, is within six lists and objects.

_NUMBER = (int, float)
_TYPE_NAMES = {
    int: "a number",
    float: "a number",
    str: "text",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}
# These are the types that a field may have, in the design itself, its rule or a guardrail. Any other is a number.
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "allocation": (str, list, dict),
    "refresh": (str,),
    "stop": (dict,),
    "prior": (str, list),
    "minimize": (bool,),
    "lift_prior": (dict, NoneType),
    "guardrails": (dict,),
    "spending": (str, *_NUMBER),
    "futility": (bool,),
    "sd": (str, *_NUMBER, NoneType),
}
_VERSION_1_FIELDS = (
    "visitors_per_day",
    "allocation",
    "refresh",
    "stop",
    "min_days",
    "max_days",
    "prior",
    "minimize",
    "lift_prior",
)
_FIELDS = {1: _VERSION_1_FIELDS, 2: (*_VERSION_1_FIELDS, "min_lift", "guardrails")}


def write(design: Design) -> str:
    if type(design.stop) not in _RULES.values():
        raise TypeError(f"{type(design.stop).__name__} is not one of tossup's rules, so it cannot be saved")
    return json.dumps({"format": _FORMAT, "version": _VERSIONS[-1], **as_dict(design)}, indent=2)


def read(text: str | bytes, kind: type[Design]) -> Any:
    """Make a design of this class from its JSON. Any fault in the JSON is a ValueError."""
    fields = _parse(text)
    del fields["format"]
    version = fields.pop("version")
    fields.pop("description", None)
    _check_fields(fields, "the saved design", required=_FIELDS[version], allowed=_FIELDS[_VERSIONS[-1]])
    try:
        if isinstance(fields["allocation"], dict):
            fields["allocation"] = _read_ramp(fields["allocation"])
        if isinstance(fields["prior"], list):
            fields["prior"] = tuple(fields["prior"])
        if fields["lift_prior"] is not None:
            fields["lift_prior"] = LiftPrior.from_json(json.dumps(fields["lift_prior"]))
        fields["stop"] = _read_rule(fields["stop"])
        fields["guardrails"] = {
            name: _read_dataclass(Guardrail, saved, f"the saved guardrail {name!r}")
            for name, saved in fields.get("guardrails", {}).items()
        }
        return kind(**fields)
    except TypeError as error:  # The constructors' own messages name the field.
        raise ValueError(f"the saved design has a value of the wrong type: {error}") from None


def _parse(text: str | bytes) -> dict[str, Any]:
    """The JSON's outer object, once it is known to be a design of a version that can be read."""
    too_deep = "this is not the JSON of a Design: its lists or objects are nested too deeply"
    try:
        fields = json.loads(text)
    except RecursionError:
        raise ValueError(too_deep) from None
    except ValueError as error:
        raise ValueError(f"this is not the JSON of a Design ({error}): {text[:80]!r}") from None
    if _is_deeper_than(fields, _MOST_NESTING):
        raise ValueError(too_deep)
    if not (isinstance(fields, dict) and fields.get("format") == _FORMAT and fields.get("version") in _VERSIONS):
        raise ValueError(f"this is not the JSON of a Design, at version {_VERSIONS[-1]} or earlier: {text[:80]!r}")
    return fields


def _is_deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper_than(item, levels - 1) for item in items)


def _check_fields(fields: object, subject: str, *, required: Collection[str], allowed: Collection[str]) -> None:
    if not isinstance(fields, dict):
        raise ValueError(f"{subject} must be an object, not {fields!r:.80}")
    if missing := [name for name in required if name not in fields]:
        raise ValueError(f"{subject} lacks {listing(missing)}")
    for name, value in fields.items():
        if name not in allowed:
            raise ValueError(f"{subject} has the unknown field {name!r:.80}")
        types = _FIELD_TYPES.get(name, _NUMBER)
        if type(value) not in types:
            expected = " or ".join(dict.fromkeys(_TYPE_NAMES[each] for each in types))
            raise ValueError(f"in {subject}, {name} must be {expected}, not {value!r:.80}")


def _read_dataclass(kind: Any, saved: Any, subject: str) -> Any:
    """Make a rule or a guardrail. All of its fields are always saved, so no default stands in for one that is lost."""
    names = [field.name for field in dataclasses.fields(kind)]
    _check_fields(saved, subject, required=names, allowed=names)
    return kind(**saved)


def _read_rule(saved: dict[str, Any]) -> Any:
    name = saved.pop("rule", None)
    if not isinstance(name, str) or name not in _RULES:
        raise ValueError(f"the saved design's stop must name a rule, one of {listing(_RULES)}, not {name!r:.80}")
    return _read_dataclass(_RULES[name], saved, f"the saved rule {name}")


def _read_ramp(saved: dict[str, Any]) -> Ramp:
    try:
        steps = {day: dict(split) for day, split in saved["ramp"]}
    except (KeyError, TypeError, ValueError):
        example = '{"ramp": [[1, [["A", 9], ["B", 1]]]]}'
        raise ValueError(f"the saved design's allocation must be a ramp such as {example}, not {saved!r:.80}") from None
    return Ramp(steps)
