"""Intervals and timelines as markup, with no script and no library."""

from __future__ import annotations

import math
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from tossup._display import legible_range

if TYPE_CHECKING:
    from collections.abc import Sequence

# A timeline's size and its margins, in the units of its SVG. The left and the bottom hold the labels.
_WIDTH, _HEIGHT = 360, 190
_LEFT, _BELOW, _EDGE = 52, 24, 10
# The first of this many parts of the days does not set the scale, since its intervals are so wide.
_PARTS_OF_DAYS = 5


def track(low: float, centre: float, high: float, limits: tuple[float, float]) -> str:
    """An interval beside a mark at 0. An arrow shows where it runs off the scale."""
    if math.isnan(centre):
        return '<div class="track"></div>'
    zero, start, middle, end = np.interp([0, low, centre, high], limits, [0, 100])
    marks = [
        f'<i class="zero" style="left:{zero:.1f}%"></i>',
        f'<i class="span" style="left:{start:.1f}%;width:{end - start:.1f}%"></i>',
    ]
    if limits[0] <= centre <= limits[1]:
        marks.append(f'<i class="dot" style="left:{middle:.1f}%"></i>')
    if low < limits[0]:
        marks.append('<i class="cut" style="left:0">◀</i>')
    if high > limits[1]:
        marks.append('<i class="cut" style="left:100%">▶</i>')
    return f'<div class="track" aria-hidden="true">{"".join(marks)}</div>'


def timeline(days: Sequence[float], labels: tuple[str, str], ends: Sequence[Sequence[float]], title: str) -> str:
    """A lift's (low, centre, high) on each day. Early days' wide intervals run off the scale."""
    known = ~np.isnan(ends).any(axis=1)
    if known.sum() < 2:
        return '<p class="soft">There are not yet two days with an estimate.</p>'
    values = np.array(ends)[known]
    limits = legible_range(values[len(values) // _PARTS_OF_DAYS :], of_lifts=True)
    x = np.interp(np.array(days)[known], [days[0], days[-1]], [_LEFT, _WIDTH - _EDGE])
    low, centre, high = np.interp(values.T, limits, [_HEIGHT - _BELOW, _EDGE])

    def points(across: Sequence[float], down: Sequence[float]) -> str:
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))

    parts = [f'<polygon points="{points([*x, *x[::-1]], [*low, *high[::-1]])}" fill="#0072b2" opacity=".16"/>']
    for tick in _ticks(*limits):
        y, label = np.interp(tick, limits, [_HEIGHT - _BELOW, _EDGE]), f"{100 * tick:+,.6g}%" if tick else "0%"
        parts += [
            f'<path d="M{_LEFT} {y:.1f}H{_WIDTH - _EDGE}" stroke="#1c2330" opacity="{0.12 if tick else 1}"/>',
            f'<text x="{_LEFT - 6}" y="{y + 4:.1f}" text-anchor="end">{label}</text>',
        ]
    parts += [
        f'<polyline points="{points([*x], centre)}" fill="none" stroke="#0072b2" stroke-width="2"/>',
        f'<text x="{_LEFT}" y="{_HEIGHT - 6}">{escape(labels[0])}</text>',
        f'<text x="{_WIDTH - _EDGE}" y="{_HEIGHT - 6}" text-anchor="end">{escape(labels[1])}</text>',
    ]
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> list[float]:
    """Round values in this range, which is cut into at most six steps. A step is 1, 2 or 5 times a power of 10."""
    decade = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(decade * digit for digit in (1, 2, 5, 10) if (high - low) / (decade * digit) <= 6)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
