"""Pictures of experiments as they run, and of the rules that stop them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import dates, ticker

from tossup._checks import Floats, real_array
from tossup._display import legible_range
from tossup.comparison.arms import arm_names
from tossup.planning import Simulation, Tradeoff, stop
from tossup.plot import _style as style

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from tossup.tables import Analysis

_MOST_BANDS = 28  # The seven colours and four dashes make this many distinct lines.
_MOST_DOTS = 40  # A line with this many days or more has no dot for each.
_FAR_LIFT = 1e6  # An infinite bound is drawn here, which is off any scale.


def _path(source: Simulation | ArrayLike, field: str, run: int) -> Floats:
    """One run's `field` from a simulation, or the user's own array, with axes (day, arm)."""
    if isinstance(source, Simulation):
        if source.allocation is None:
            raise ValueError("the simulation kept no paths; pass keep_paths=True to simulate")
        path: Floats = getattr(source, field)[run, : source.days[run]]
        return path
    values = real_array(source, field)
    if values.ndim != 2:
        raise ValueError(f"{field} needs a row for each day and a column for each arm, not shape {values.shape}")
    return values


def _series(
    analysis: Analysis, metric: str | None, *columns: str, period: int | None = None
) -> dict[str, tuple[list[Any], list[Any]]]:
    """Each variant's days and values, in the experiment as a whole."""
    if analysis.time is None:
        raise ValueError("the analysis has no days; pass time= to analyze")
    if metric not in analysis.metrics and (metric is not None or len(analysis.metrics) > 1):
        raise ValueError(f"choose a metric from {list(analysis.metrics)}")
    from tossup.tables.aggregate.days import read_days

    series: dict[str, tuple[list[Any], list[Any]]] = {}
    for row in analysis.rows() if period is None else analysis.periods(metric, days=period):
        is_baseline = "lift" in columns and row["variant"] == analysis.control
        if metric in (None, row["metric"]) and row.get("overall", True) and not is_baseline:
            days, values = series.setdefault(style.row_label(row, (*analysis.by, "variant"), ()), ([], []))
            days.extend(read_days([row[analysis.time]], exact=True))
            values.append([row[column] for column in columns])
    return series


def _mark_days(ax: Axes, example: Any) -> None:
    """Put the x axis's ticks on whole days. `example` shows whether those are numbers or dates."""
    first, last = ax.dataLim.intervalx
    ax.set_xlim(first - 0.5, last + 0.5)
    if isinstance(example, int | float):
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    else:
        locator = dates.DayLocator() if last - first < 7 else ax.xaxis.get_major_locator()  # type: ignore[no-untyped-call]
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def lift_by_day(
    analysis: Analysis, metric: str | None = None, *, period: int | None = None, ax: Axes | None = None
) -> Axes:
    """Each variant's lift over the control and its interval, from the data up to each day or in each period.

    Parameters
    ----------
    analysis : Analysis
        With a time column and a control. The first days' wide intervals may run off the scale.
    metric : str, optional
        Which of its metrics to draw, if it has several.
    period : int, optional
        A number of days, such as 1 or 7. Each such period's own lift is then drawn at its first day, which shows a lift
        that fades or grows.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if analysis.control is None:
        raise ValueError("there are no lifts without a control; pass control= to analyze")
    series = _series(analysis, metric, "lift_low", "lift", "lift_high", period=period)
    if period is not None and all(np.isnan(ends).all() for _, ends in series.values()):
        raise ValueError(
            f"no period of {period} day{'' if period == 1 else 's'} has rows enough for a lift; try longer ones"
        )
    if not 0 < len(series) <= _MOST_BANDS:
        raise ValueError(f"lift_by_day draws 1 to {_MOST_BANDS} variants, not {len(series):,}")
    across = "Day" if period in (None, 1) else f"First of {period} days"
    subject = "Lift" if period is None else "Own lift"
    ax = style.axes(ax, across, f"{subject} over {analysis.control}, with {100 * analysis.level:g}% interval")
    intervals = []
    for _, ends in series.values():
        # A cumulative lift's first intervals are very wide, so the first fifth of the days do not set the scale.
        first = 0 if period else len(ends) // 5
        intervals += ends[first:]
    limits = legible_range(intervals, of_lifts=True)
    lines = []
    for index, (days, ends) in enumerate(series.values()):
        low, centre, high = np.clip(np.transpose(ends), -_FAR_LIFT, _FAR_LIFT)
        lines += ax.plot(days, centre, marker="." if len(days) < _MOST_DOTS else "", **style.line(index))
        ax.fill_between(days, low, high, color=style.line(index)["color"], alpha=0.15, linewidth=0)
    _mark_days(ax, days[0])
    ax.axhline(0, color=style.GREY, linewidth=1, zorder=0)
    ax.set_ylim(limits)
    style.percent(ax.yaxis, signed=True)
    style.legend(ax, lines, list(series), loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def prob_best_by_day(
    source: Analysis | Simulation | ArrayLike,
    names: Iterable[object] | None = None,
    *,
    thresholds: Sequence[float] | float | None = None,
    metric: str | None = None,
    run: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's chance to be best, day by day.

    Parameters
    ----------
    source : Analysis, Simulation or array_like
        An analysis with a time column, a simulation with paths, or an array with shape ``(days, arms)``.
    names : list, optional
        One for each line. By default the source's own, or A, B, C and so on.
    thresholds : float or list of float, optional
        The chances at which to draw lines for stopping. The default is the design's, or 0.95.
    metric : str, optional
        Which of an analysis's metrics to draw, if it has several.
    run : int
        Which of a simulation's runs to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if hasattr(source, "metrics"):
        series = _series(source, metric, "prob_best")  # type: ignore[arg-type]
        labels, curves = arm_names(series if names is None else names, len(series)), list(series.values())
    else:
        path = _path(source, "prob_best", run)
        labels = arm_names(getattr(source, "columns", None) if names is None else names, path.shape[1])
        curves = [(list(range(1, len(path) + 1)), column.tolist()) for column in path.T]
    if thresholds is None:
        rule = source.design.stop if isinstance(source, Simulation) else stop.ProbBest()
        thresholds = [rule.threshold] if isinstance(rule, stop.ProbBest | stop.FixedHorizon) and rule.threshold else []

    ax = style.axes(ax, "Day", "Chance to be best")
    lines = [
        ax.plot(*curve, marker="." if len(curve[0]) < _MOST_DOTS else "", **style.line(i))[0]
        for i, curve in enumerate(curves)
    ]
    for index, threshold in enumerate(np.atleast_1d(thresholds).tolist()):
        lines.append(ax.axhline(threshold, color="black", linewidth=0.8, linestyle=("--", ":", "-.")[index % 3]))
        labels += (f"Stop at {100 * threshold:g}%",)
    first_days, _ = curves[0]
    _mark_days(ax, first_days[0])
    ax.set_ylim(0, 1.03)
    style.percent(ax.yaxis)
    style.legend(ax, lines, labels, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def traffic(
    source: Simulation | ArrayLike,
    names: Iterable[object] | None = None,
    *,
    run: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's share of traffic by day.

    Parameters
    ----------
    source : Simulation or array_like
        A simulation with paths, or a bandit's daily allocations with shape ``(days, arms)``.
    names : list, optional
        One for each arm. By default a frame's columns, or letters, with a simulation's true rates.
    run : int
        Which of a simulation's runs to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    path = _path(source, "allocation", run)
    names = getattr(source, "columns", None) if names is None else names
    if names is None and isinstance(source, Simulation):
        labels = arm_names(None, path.shape[1])
        names = [f"{name} ({100 * rate:.3g}%)" for name, rate in zip(labels, source.rates[run], strict=True)]
    ax = style.axes(ax, "Day", "Share of traffic")
    shares = path / path.sum(axis=1, keepdims=True)
    colours = [style.line(i)["color"] for i in range(path.shape[1])]
    edges = np.arange(len(path) + 1) + 0.5
    bands = ax.stackplot(edges, np.vstack([shares, shares[-1]]).T, colors=colours, step="post", linewidth=0)
    for index, band in enumerate(bands):  # Hatching takes over when the colours run out.
        band.set(hatch=("", "//", "..", "xx")[index // len(style.COLOURS) % 4], edgecolor="white")
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    style.percent(ax.yaxis)
    style.legend(ax, bands[::-1], arm_names(names, path.shape[1])[::-1], loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def tradeoff(sweep: Tradeoff, *, ax: Axes | None = None) -> Axes:
    """How often the winner is right or wrong, and how long runs take, as the stopping rule gets stricter.

    Parameters
    ----------
    sweep : Tradeoff
        From `Design.sweep`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes of the shares. The days are on a twin.
    """
    rule, is_loss = sweep.design.stop, isinstance(sweep.design.stop, stop.ExpectedLoss)
    is_evidence = isinstance(rule, stop.Evidence | stop.AlwaysValid)
    ax = style.axes(ax, "Most expected loss" if is_loss else f"Stopping {rule.tuned}", "Share of runs")
    limits = sweep.thresholds if is_evidence else sweep.limits
    # Leave out the thresholds at either end that change next to nothing.
    days_change = np.abs(np.diff(sweep.mean_days / sweep.mean_days[-1]))
    change = np.cumsum(days_change + np.abs(np.diff(sweep.wrong_winner_rate)))
    first, last = np.searchsorted(change, change[-1] * np.array([0.001, 0.99]))
    shown = slice(first, last + 2) if last > first else slice(None)
    curves = {"Wrong winner": (sweep.wrong_winner_rate, style.RED)}
    if np.any(sweep.right_winner_rate[shown]):  # Between equal arms, no winner is right.
        curves["Right winner"] = (sweep.right_winner_rate, style.BLUE)
    lines = [ax.plot(limits[shown], share[shown], color=colour)[0] for share, colour in curves.values()]
    ax.set(xscale="log", xlim=(limits[shown][0], limits[shown][-1]), ylim=(0, 1.03))
    if not (is_loss or is_evidence):
        ax.xaxis.set_major_formatter(ticker.FuncFormatter(lambda limit, _: f"{100 * (1 - limit):.9g}%"))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        ax.xaxis.set_major_locator(ticker.LogLocator(numticks=7))
    style.percent(ax.yaxis)

    days = ax.twinx()
    lines += days.plot(limits[shown], sweep.mean_days[shown], color=style.GREY, linestyle="--")
    days.set(ylabel="Days, on average", ylim=(0, None))
    days.spines["top"].set_visible(False)
    style.legend(ax, lines, [*curves, "Days"], loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax
