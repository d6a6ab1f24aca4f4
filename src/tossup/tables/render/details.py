"""The lower part of a page: each metric's estimates, its risks, its days and its segments."""

from __future__ import annotations

import math
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._days import day_number
from tossup._display import chance, legible_range, number
from tossup.tables.aggregate.days import read_days
from tossup.tables.render import charts
from tossup.tables.render.assembly import json_value
from tossup.tables.render.remarks import day_name

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from tossup.tables.metrics import Metric
    from tossup.tables.recommendation import Recommendation
    from tossup.tables.render.result_table import ResultTable, Row

# These limits keep a page small enough to open and to send.
MOST_LINES = 200
_MOST_CHARTS = 12
# The CSS class for each finding.
TONES = {"better": "good", "worse": "bad", "unclear": "plain", None: "plain"}
_ENDS = ("lift_low", "lift", "lift_high")
# A risk under this share of the largest is described as none.
_NEGLIGIBLE = 1e-3
# With more arms than this, a risk is stated only for the control, the choice, and arms with this chance of being best.
_FEW_ARMS = 3
_LIKELY_BEST = 0.25


def paragraphs(texts: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts)


def role(results: ResultTable, metric: str, decision: Recommendation | None) -> str:
    """Words for the part that a metric plays in the decision."""
    is_lowered = results.metrics[metric].minimize
    if decision is not None and metric in decision.guardrails:
        margin = f"{100 * decision.guardrails[metric]:g}%"
        return f"a guardrail, which may worsen by {margin} (a {'rise' if is_lowered else 'fall'})"
    if decision is None or metric != decision.metric:
        return "the aim is lower" if is_lowered else ""
    if decision.min_lift < 0:
        return f"the main metric, which may {'rise' if is_lowered else 'fall'} by {-100 * decision.min_lift:g}%"
    least = f" by {100 * decision.min_lift:g}% or more" if decision.min_lift else ""
    return f"the main metric, to be {'lowered' if is_lowered else 'raised'}{least}"


def estimate(results: ResultTable, row: Row) -> str:
    if math.isnan(row["mean"]):
        return "no estimate"
    is_percentage = results.metrics[row["metric"]].is_percentage
    return _figure(row["mean"], row["mean_high"] - row["mean_low"], percent=is_percentage)


def lift_and_range(row: Row) -> tuple[str, str]:
    low, centre, high = (row[end] for end in _ENDS)
    return _lift(centre, high - low), " to ".join(_lift(end, high - low) for end in (low, high))


def metric_section(results: ResultTable, rows: Sequence[Row], decision: Recommendation | None, *, is_open: bool) -> str:
    name = rows[0]["metric"]
    notes = []
    if decision is not None and name in decision.guardrails:
        notes = [f"With {c.variant}, {c.finding}." for c in decision.checks[:MOST_LINES] if c.metric == name]
    elif decision is None or (name == decision.metric and not decision.has_mismatch):
        notes = _risks(results, rows, decision)
    return (
        f"<details{' open' if is_open else ''}><summary>{escape(name)} <small>{role(results, name, decision)}</small>"
        f"</summary>{_lines(results, rows, lambda row: str(row['variant']))}{paragraphs(notes, 'soft')}</details>"
    )


def group_sections(results: ResultTable, rows: Sequence[Row], metrics: Sequence[str], keys: Sequence[str]) -> list[str]:
    """A section for each metric, with a line for each segment or for each separate experiment."""
    variants, sections = {row["variant"] for row in rows} - {results.control}, []

    def label(row: Row) -> str:
        shown = (key for key in keys if results.is_about(row, key))
        names = ", ".join("(missing)" if row[key] is None else str(json_value(row[key])) for key in shown)
        if row.get("split_by") in keys:
            names += " (all)"
        return f"{names}: {row['variant']}" if len(variants) > 1 else names

    for name in metrics:
        own = [row for row in rows if row["metric"] == name and row["variant"] != results.control]
        state = " open" if name == metrics[0] else ""
        sections.append(f"<details{state}><summary>{escape(name)}</summary>{_lines(results, own, label)}</details>")
    return sections


def _lines(results: ResultTable, rows: Sequence[Row], label: Callable[[Row], str]) -> str:
    shown = rows[:MOST_LINES]
    ends = [[row.get(end, math.nan) for end in _ENDS] for row in shown]
    limits, lines = legible_range(ends, of_lifts=True), []
    for row, (low, centre, high) in zip(shown, ends, strict=True):
        track = ""
        if not math.isnan(centre):
            (lift, span), track = lift_and_range(row), charts.track(low, centre, high, limits)
            odds = f"{chance(row['prob_beats_control'])} chance to beat {results.control}"
            result = f"<strong>{lift}</strong>, {row['finding']}<small>{span}; {escape(odds)}</small>"
        elif row["variant"] == results.control:
            result = '<span class="soft">the control</span>'
        else:
            best = "" if math.isnan(row["prob_best"]) else f"{chance(row['prob_best'])} chance to be best"
            result = f'<span class="soft">{escape(row["note"] or best)}</span>'
        source = f"{estimate(results, row)}, in a sample of {row['n']:,.0f}"
        lines.append(
            f'<div class="line {TONES[row.get("finding")]}"><div>{escape(label(row))}<small>{source}</small></div>'
            f"<div>{result}</div>{track}</div>"
        )
    rest = [f"{len(rows) - len(shown):,} more are not shown."] if len(rows) > len(shown) else []
    return "".join(lines) + paragraphs(rest, "soft")


def _figure(value: float, spread: float | None = None, **style: bool) -> str:
    """A number as `number` gives it, but never in scientific notation."""
    text = number(value, spread, **style)
    if "e" not in text:
        return text
    digits = np.format_float_positional(value * (100 if style.get("percent") else 1), 3, fractional=False, trim="-")
    return f"{digits}%" if style.get("percent") else digits


def _lift(value: float, spread: float) -> str:
    """A lift as a signed percentage, with enough decimals to show two digits of its interval's width, `spread`."""
    if abs(value) > 100:
        return f"beyond {math.copysign(10_000, value):+,.0f}%"
    decimals = min(max(1 - math.floor(math.log10(100 * min(spread, 1) + 1e-9)), 1), 6)
    text = f"{100 * value:+,.{decimals if abs(value) < 1 else 0}f}%"
    return text if text.strip("+-0.%") else text[1:]  # what rounds to 0 has no sign


def _risks(results: ResultTable, rows: Sequence[Row], decision: Recommendation | None) -> list[str]:
    """Expected losses, in things that can be counted, and all out of the same number.

    They are measured from the best variant on this metric, so they are left out if that may be one that cannot ship.
    """
    name, rows = rows[0]["metric"], [row for row in rows if not math.isnan(row["expected_loss"])]
    if decision is not None:
        barred = {c.variant: c.metric for c in decision.checks if c.metric != name and c.status == "fails"}
        if barred:
            return [f"{variant} cannot ship, because it fails the guardrail {barred[variant]}." for variant in barred]
    if len(rows) > _FEW_ARMS:
        chosen = (results.control, None if decision is None else decision.action)
        rows = [row for row in rows if row["variant"] in chosen or row["prob_best"] > _LIKELY_BEST]
    if not rows:
        return []
    metric, largest = results.metrics[name], max(row["expected_loss"] for row in rows)
    if largest == math.inf:
        return ["There are too few data to say what a wrong choice would cost."]
    among, unit = 1, ""
    if metric.adds_up:
        # Take the least power of 1,000 among which the largest risk is at least 1. A percentage takes at least 1,000.
        power = math.ceil(-math.log10(largest + 1e-30) / 3)
        among = 1000 ** max(power, 1 if metric.is_percentage else 0)
        one, many = _counted_per(results, metric)
        unit = f" per {among:,} {many}" if among > 1 else f" per {one}"

    sentences = []
    for row in rows:
        choice = f"Keeping {row['variant']}" if row["variant"] == results.control else f"Choosing {row['variant']}"
        amount = np.format_float_positional(row["expected_loss"] * among, 2, fractional=False, trim="-") + unit
        effect = f"{'raise' if metric.minimize else 'lower'} {name} by {amount}"
        if row["expected_loss"] <= _NEGLIGIBLE * largest:
            sentences.append(f"On {name} alone, {row['variant']} is the best choice, or as good as that.")
        else:
            sentences.append(f"{choice} is expected to {effect}, compared with the best choice.")
    return sentences


def _counted_per(results: ResultTable, metric: Metric) -> tuple[str, str]:
    """The words for one of the things that the metric is per, and for many."""
    needs = metric.needs
    if needs.denominator not in (None, needs.size):
        return f"unit of “{needs.denominator}”", f"of “{needs.denominator}”"
    if results.unit is None:
        return "user", "users"
    return ("event", "events") if needs.per_event else ("unit", "units")


def days_section(results: ResultTable, rows: Sequence[Row], metrics: Sequence[str]) -> str:
    series: dict[tuple[str, Any], list[Row]] = {}
    for row in sorted(rows, key=lambda row: metrics.index(row["metric"])):
        if row["variant"] != results.control:
            series.setdefault((row["metric"], row["variant"]), []).append(row)
    figures = []
    for (metric, variant), own in list(series.items())[:_MOST_CHARTS]:
        days, title = read_days([row[results.time or ""] for row in own], exact=True), f"{metric}: {variant}"
        ends, labels = [[row[end] for end in _ENDS] for row in own], (day_name(days[0]), day_name(days[-1]))
        chart = charts.timeline([day_number(day) for day in days], labels, ends, f"Lift by day in {title}")
        figures.append(f"<div><h3>{escape(title)}</h3>{chart}</div>")
    notes = ["Each day uses all the data up to it, so the range narrows."]
    if len(series) > _MOST_CHARTS:
        notes.append(f"The first {_MOST_CHARTS} of {len(series):,} charts are shown.")
    return f'<h2>Lift by day</h2>{paragraphs(notes, "soft")}<div class="charts">{"".join(figures)}</div>'
