"""Pictures of comparisons and decisions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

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
    rows: list[tuple[Any, ...]]
    if isinstance(result, Comparison):
        if result.mean.ndim > 1:
            raise ValueError("intervals draws one experiment; index the comparison first")
        values = np.transpose([getattr(result, end) for end in ends]).tolist()
        rows = [(name, *values[i], result.minimize) for i, name in enumerate(result.names) if i != result.control]
        control, is_rate = None if result.control is None else result.names[result.control], result.is_rate
    else:
        if result.control is None and len(result.metrics) > 1:
            raise ValueError("metrics share an axis only as lifts; pass control= to analyze")
        keys = [*result.by, *result.segments, *["metric"] * (len(result.metrics) > 1), "variant"]
        rows = [
            (
                style.row_label(row, keys, result.segments),
                *(row[end] for end in ends),
                result.metrics[row["metric"]].minimize,
            )
            for row in result.rows(latest=True)
            if row["variant"] != result.control
        ]
        control, is_rate = result.control, next(iter(result.metrics.values())).is_percentage
    if len(rows) > _MOST_ROWS:
        raise ValueError(f"{len(rows):,} intervals are too many to read; analyse fewer segments, up to {_MOST_ROWS}")

    subject = "Estimate" if control is None else f"Lift over {control}"
    ax = style.axes(
        ax,
        f"{subject}, with {100 * result.level:g}% interval",
        "",
        max(2, 1 + min(0.3, 0.17 + 2 / (len(rows) + 1)) * len(rows)),
    )
    limits = legible_range([(low, centre, high) for _, centre, low, high, _ in rows], of_lifts=control is not None)
    height = ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi * 72 / max(len(rows), 1)  # in points
    size = min(max(0.85 * height, 4), 10)
    for position, (_, centre, low, high, minimize) in enumerate(rows):
        if math.isnan(centre):
            place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "va": "center", "size": size}
            ax.annotate("no estimate", (0.02, position), color=style.GREY, **place)
            continue
        clear = control is not None and (low > 0 or high < 0)
        worse = clear and (low > 0) == minimize
        colour = style.RED if worse else style.GREEN if clear else style.GREY
        marks: dict[str, Any] = {"color": colour, "markersize": 0.6 * size}
        ax.plot(np.clip([low, high], *limits), [position] * 2, color=colour, linewidth=size / 5)
        if limits[0] <= centre <= limits[1]:
            ax.plot(centre, position, "s" if worse else "o", markerfacecolor=colour if clear else "white", **marks)
        for limit, arrow, is_cut in zip(limits, "<>", (low < limits[0], high > limits[1]), strict=True):
            if is_cut:
                ax.plot(limit, position, arrow, clip_on=False, **marks)
    ax.set_xlim(limits)
    ax.set_yticks(range(len(rows)), [style.text(style.shortened(row[0])) for row in rows], size=size)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    if control is not None:
        ax.axvline(0, color=style.GREY, linewidth=1, zorder=0)
    if control is not None or is_rate:
        style.percent(ax.xaxis, signed=control is not None)
    return ax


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
    ax = style.axes(ax, "Expected loss", "Action", max(2.2, 1.2 + 0.5 * len(loss)))
    best, gaps = loss.argmin(), loss - loss.min()
    ax.barh(positions, loss, 0.6, color=[style.BLUE if i == best else style.SKY for i in positions])
    ax.barh(positions, gaps, 0.6, left=loss.min(), fill=False, hatch="///", edgecolor=style.ORANGE, linewidth=0)
    if decision.std_error.any():
        ax.errorbar(loss, positions, xerr=2 * decision.std_error, fmt="none", color="black")
    for i in positions:
        label = f"{number(loss[i])}: the best" if i == best else f"{number(loss[i])}: switching saves {number(gaps[i])}"
        ax.annotate(label, (max(loss[i], loss.min(), 0), i), (5, 0), textcoords="offset points", va="center")
    low, high = min(loss.min(), 0), max(loss.max(), 0)
    ax.set_xlim(low, high + 0.75 * (high - low or 1))
    ax.set_yticks(positions, [style.text(action) for action in (decision.actions if names is None else names)])
    ax.set_ylim(len(loss) - 0.5, -0.5)
    return ax
