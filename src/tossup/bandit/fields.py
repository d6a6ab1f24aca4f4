"""Checks on a bandit's arguments, and on the same values in a stored document."""

from __future__ import annotations

import numbers
from typing import Any

from tossup._checks import real_number


def bounded(value: Any, name: str, least: float, most: float) -> float:
    if type(value) not in (float, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def pair(value: Any, name: str, least: float, most: float) -> tuple[float, float]:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"{name} must be two numbers, not {value!r}")
    return bounded(value[0], name, least, most), bounded(value[1], name, least, most)


def stamp(value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**63:
        raise ValueError(f"{value!r} is not a stamp")
    return value


def plain_name(arm: object) -> str | int:
    if isinstance(arm, str):
        return "".join(arm) if type(arm) is not str else arm  # the plain text, even of an enum member or a NumPy string
    if isinstance(arm, numbers.Integral) and not isinstance(arm, bool):
        return int(arm)
    raise TypeError(f"a name must be a string or an integer, so that JSON can hold it, not {arm!r}")


def optional_number(value: float | None, name: str) -> float | None:
    return None if value is None else real_number(value, name)


def check_floor(min_share: float, arms: int) -> float:
    floor = bounded(min_share if type(min_share) is float else real_number(min_share, "min_share"), "min_share", 0, 1)
    if arms * floor > 1 + 1e-12:
        raise ValueError(f"{arms} arms cannot each have a min_share of {floor:g}")
    return floor
