"""Pictures of comparisons and decisions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._display import legible_range, number
from tossup.comparison import Comparison
from tossup.plot import _style as style

if TYPE_CHECKING:
    from collections.abc import Iterable

    from matplotlib.axes import Axes

    from tossup.decision import Decision
    from tossup.tables import Analysis

_MOST_ROWS = 200
_POINTS_PER_INCH = 72
_SMALLEST_FONT, _LARGEST_FONT = 4, 10  # These are in points.


class _Interval(NamedTuple):
    label: str
    centre: float
    low: float
    high: float
    minimize: bool


def intervals(result: Analysis | Comparison, *, ax: Axes | None = None) -> Axes:
    """Each variant's lift and its interval, across metrics and segments.

    Intervals that exclude no change are green if the change is for the better, and red with a square if for
    the worse. Without a control, it draws the variants' own estimates, which must be of one metric. An arrow
    marks a bound that is too far off to show.

    Parameters
    ----------
    result : Analysis or Comparison
        With up to 200 intervals. A comparison must be of one experiment.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    column = "mean" if result.control is None else "lift"
    ends = (column, f"{column}_low", f"{column}_high")
    if isinstance(result, Comparison):
        rows = _comparison_intervals(result, ends)
        control = None if result.control is None else result.names[result.control]
        is_rate = result.is_rate
    else:
        rows = _analysis_intervals(result, ends)
        control = result.control
        is_rate = next(iter(result.metrics.values())).is_percentage
    if len(rows) > _MOST_ROWS:
        raise ValueError(f"{len(rows):,} intervals are too many to read; analyse fewer segments, up to {_MOST_ROWS}")

    subject = "Estimate" if control is None else f"Lift over {control}"
    inches_per_row = min(0.3, 0.17 + 2 / (len(rows) + 1))  # Rows are packed closer as their number grows.
    height = max(2, 1 + inches_per_row * len(rows))
    ax = style.axes(ax, f"{subject}, with {100 * result.level:g}% interval", "", height=height)
    limits = legible_range([(row.low, row.centre, row.high) for row in rows], of_lifts=control is not None)
    inches = ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi
    points_per_row = inches * _POINTS_PER_INCH / max(len(rows), 1)
    size = min(max(0.85 * points_per_row, _SMALLEST_FONT), _LARGEST_FONT)
    for position, row in enumerate(rows):
        _draw_interval(ax, row, position, limits, size, is_lift=control is not None)
    ax.set_xlim(limits)
    ax.set_yticks(range(len(rows)), [style.text(style.shortened(row.label)) for row in rows], size=size)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    if control is not None:
        ax.axvline(0, color=style.GREY, linewidth=1, zorder=0)
    if control is not None or is_rate:
        style.percent(ax.xaxis, signed=control is not None)
    return ax


def _comparison_intervals(comparison: Comparison, ends: tuple[str, str, str]) -> list[_Interval]:
    """`ends` names the fields with the centre, the lower bound and the upper bound."""
    if comparison.mean.ndim > 1:
        raise ValueError("intervals draws one experiment; index the comparison first")
    centres, lows, highs = (getattr(comparison, end).tolist() for end in ends)
    return [
        _Interval(name, centres[arm], lows[arm], highs[arm], comparison.minimize)
        for arm, name in enumerate(comparison.names)
        if arm != comparison.control
    ]


def _analysis_intervals(analysis: Analysis, ends: tuple[str, str, str]) -> list[_Interval]:
    if analysis.control is None and len(analysis.metrics) > 1:
        raise ValueError("metrics share an axis only as lifts; pass control= to analyze")
    keys = [*analysis.by, *analysis.segments]
    if len(analysis.metrics) > 1:
        keys.append("metric")
    keys.append("variant")
    found = []
    for row in analysis.rows(latest=True):
        if row["variant"] != analysis.control:
            centre, low, high = (row[end] for end in ends)
            label = style.row_label(row, keys, analysis.segments)
            found.append(_Interval(label, centre, low, high, analysis.metrics[row["metric"]].minimize))
    return found


def _draw_interval(
    ax: Axes, row: _Interval, position: int, limits: tuple[float, float], size: float, *, is_lift: bool
) -> None:
    """Draw one row, with marks that suit a font of this `size`."""
    if math.isnan(row.centre):
        ax.annotate(
            "no estimate",
            (0.02, position),
            xycoords=("axes fraction", "data"),
            va="center",
            size=size,
            color=style.GREY,
        )
        return
    if not (is_lift and (row.low > 0 or row.high < 0)):
        colour, marker, fill = style.GREY, "o", "white"
    elif (row.low > 0) == row.minimize:  # The change is for the worse.
        colour, marker, fill = style.RED, "s", style.RED
    else:
        colour, marker, fill = style.GREEN, "o", style.GREEN
    left, right = limits
    marks: dict[str, Any] = {"color": colour, "markersize": 0.6 * size}
    ax.plot(np.clip([row.low, row.high], left, right), [position, position], color=colour, linewidth=size / 5)
    if left <= row.centre <= right:
        ax.plot(row.centre, position, marker, markerfacecolor=fill, **marks)
    if row.low < left:
        ax.plot(left, position, "<", clip_on=False, **marks)
    if row.high > right:
        ax.plot(right, position, ">", clip_on=False, **marks)


def losses(decision: Decision, names: Iterable[object] | None = None, *, ax: Axes | None = None) -> Axes:
    """Each action's expected loss, and the saving from switching to the best.

    Parameters
    ----------
    decision : Decision
        One decision, not a batch.
    names : list, optional
        Labels to show in place of the actions.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if decision.expected_loss.ndim > 1:
        raise ValueError("losses draws one decision, not a batch")
    loss, positions = decision.expected_loss, np.arange(len(decision.actions))
    ax = style.axes(ax, "Expected loss", "Action", height=max(2.2, 1.2 + 0.5 * len(loss)))
    best, gaps = loss.argmin(), loss - loss.min()
    ax.barh(positions, loss, height=0.6, color=[style.BLUE if i == best else style.SKY for i in positions])
    ax.barh(positions, gaps, height=0.6, left=loss.min(), fill=False, hatch="///", edgecolor=style.ORANGE, linewidth=0)
    if decision.std_error.any():
        ax.errorbar(loss, positions, xerr=2 * decision.std_error, fmt="none", color="black")
    for i in positions:
        label = f"{number(loss[i])}: the best" if i == best else f"{number(loss[i])}: switching saves {number(gaps[i])}"
        ax.annotate(label, (max(loss[i], loss.min(), 0), i), (5, 0), textcoords="offset points", va="center")
    low, high = min(loss.min(), 0), max(loss.max(), 0)
    ax.set_xlim(low, high + 0.75 * (high - low or 1))  # Leave room for the labels.
    ax.set_yticks(positions, [style.text(action) for action in (decision.actions if names is None else names)])
    ax.set_ylim(len(loss) - 0.5, -0.5)
    return ax
