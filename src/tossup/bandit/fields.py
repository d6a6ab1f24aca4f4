"""Checks on the numbers in a stored document."""

from __future__ import annotations

from typing import Any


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
