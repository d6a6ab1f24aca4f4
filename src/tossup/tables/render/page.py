"""An analysis as one page, for a reader who has not seen the data. Whatever comes from the data is escaped."""

from __future__ import annotations

import math
from html import escape
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import chance, legible_range, number
from tossup.tables.aggregate.days import day_number, read_days
from tossup.tables.notes import Severity
from tossup.tables.render import charts
from tossup.tables.render.assembly import plain
from tossup.tables.render.report import LISTED

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from numpy.typing import NDArray

    from tossup.tables.render.report import Caution, Row, Tabulation
    from tossup.tables.shipping import Recommendation

_MOST_LINES, _MOST_CHARTS = 200, 12
_ENDS = ("lift_low", "lift", "lift_high")


def document(body: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>Experiment report</title></head><body style="margin:0">{body}</body></html>\n'
    )


def experiment(analysis: Tabulation, chosen: NDArray[np.bool_], decision: Recommendation | None) -> str:
    """The page for the one experiment that has these rows."""
    columns = analysis._columns
    whole, parts = (
        analysis._rows(np.flatnonzero(chosen & columns["is_latest"] & (columns["overall"] == o))) for o in (1, 0)
    )
    metrics = sorted(analysis.metrics, key=lambda name: decision is not None and name != decision.metric)
    sections = [_banner(analysis, whole, decision), "<h2>Metrics</h2>", _key(analysis)]
    sections += [_metric(analysis, [row for row in whole if row["metric"] == name], decision) for name in metrics]
    if analysis.time is not None and analysis.control is not None:
        sections.append(_days(analysis, analysis._rows(np.flatnonzero(chosen & columns["overall"])), metrics))
    if parts:
        sections += ["<h2>Segments</h2>", *_groups(analysis, parts, metrics, analysis.segments)]
    return _framed([*sections, _health(analysis, whole, analysis._cautions(chosen))], analysis)


def listing(analysis: Tabulation) -> str:
    """The page for many experiments."""
    ends = np.flatnonzero(analysis._ends())
    rows = analysis._rows(ends[: _MOST_LINES * len(analysis.metrics) + 1])
    count = len(np.unique(analysis._columns["look"][ends]))
    sections = [f'<div class="banner plain"><h1>{count:,} separate groups</h1>{_paragraphs(analysis._summary())}</div>']
    sections += ["<h2>Metrics</h2>", _key(analysis), *_groups(analysis, rows, list(analysis.metrics), analysis.by)]
    sections.append(_paragraphs(["Only the first groups are shown."] * (len(rows) < len(ends)), "soft"))
    p = analysis._columns["srm_p_value"][ends]
    return _framed(
        [*sections, _health(analysis, [{"srm_p_value": value} for value in p], analysis._cautions())], analysis
    )


def _framed(sections: Iterable[str], analysis: Tabulation) -> str:
    style = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    basis = f"<h2>What this rests on</h2>{_paragraphs(analysis._basis(), 'soft')}"
    # The further classes stop Jupyter from reading a name such as "$5 or $10" as mathematics.
    return f'<div class="tossup tex2jax_ignore mathjax_ignore"><style>{style}</style>{"".join(sections)}{basis}</div>'


def _paragraphs(texts: Iterable[str], kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts)


def _banner(analysis: Tabulation, rows: Sequence[Row], decision: Recommendation | None) -> str:
    context = [f"{name}: {plain(rows[0][name])}" for name in analysis.by]
    context += [] if analysis.time is None else [f"Data up to {_day(rows[0][analysis.time])}"]
    tone, title, texts = "plain", "Results", ["No control was named, so there are no lifts, and no decision."]
    if decision is not None:
        title, texts = decision.headline, [f"Why: {decision.reason.removeprefix(f'{decision.headline}: ')}"]
        tone = {"ship": "good", "keep": "plain", "continue": "bad" if "not ship" in title else "wait"}[decision.verdict]
    notes = _paragraphs([". ".join(context)], "soft")
    return f'<div class="banner {tone}"><h1>{escape(title)}</h1>{_paragraphs(texts)}{notes}</div>'


def _key(analysis: Tabulation) -> str:
    if analysis.control is None:
        return ""
    text = (
        f"Lifts are against {analysis.control}. Each range has a {100 * analysis.level:g}% chance of holding the true "
        "lift, and the upright line is no change. A risk is what a choice gives up against the best, on average."
    )
    return _paragraphs([text], "soft")


def _metric(analysis: Tabulation, rows: Sequence[Row], decision: Recommendation | None) -> str:
    name, roles = rows[0]["metric"], []
    if decision is not None:
        margin = decision.guardrails.get(name)
        roles = ["to improve"] * (name == decision.metric)
        roles += [] if margin is None else [f"a guardrail, which may worsen by {100 * margin:g}%"]
    roles += ["lower is better"] * analysis.metrics[name].minimize
    rows = sorted(rows, key=lambda row: row["variant"] != analysis.control)
    chosen = None if decision is None or decision.action is None else decision.action
    risks = [
        row for row in rows if len(rows) <= 3 or row["variant"] in (analysis.control, chosen) or row["prob_best"] > 0.25
    ]
    return (
        f"<h3>{escape(name)} <small>{'; '.join(roles)}</small></h3>"
        + _lines(analysis, rows, lambda row: str(row["variant"]))
        + _paragraphs(_risks(analysis, risks), "soft")
    )


def _groups(analysis: Tabulation, rows: Sequence[Row], metrics: Sequence[str], keys: Sequence[str]) -> list[str]:
    variants, sections = {row["variant"] for row in rows} - {analysis.control}, []

    def label(row: Row) -> str:
        shown = (key for key in keys if analysis._is_about(row, key))
        names = ", ".join("(missing)" if row[key] is None else str(plain(row[key])) for key in shown)
        if row.get("split_by") in keys:
            names += " (all)"
        return names + f": {row['variant']}" * (len(variants) > 1)

    for name in metrics:
        own = [row for row in rows if row["metric"] == name and row["variant"] != analysis.control]
        state = " open" * (name == metrics[0])
        sections.append(f"<details{state}><summary>{escape(name)}</summary>{_lines(analysis, own, label)}</details>")
    return sections


def _lines(analysis: Tabulation, rows: Sequence[Row], label: Callable[[Row], str]) -> str:
    shown = rows[:_MOST_LINES]
    ends = [[row.get(end, math.nan) for end in _ENDS] for row in shown]
    limits, lines = legible_range(ends, of_lifts=True), []
    for row, (low, centre, high) in zip(shown, ends, strict=True):
        metric = analysis.metrics[row["metric"]]
        style, tone = {"percent": metric.is_percentage}, "plain"
        estimate = (
            "no estimate"
            if math.isnan(row["mean"])
            else _figure(row["mean"], row["mean_high"] - row["mean_low"], **style)
        )
        if not math.isnan(centre):
            tone = "plain" if low <= 0 <= high else "bad" if (low > 0) == metric.minimize else "good"
            word = {"plain": "unclear", "bad": "worse", "good": "better"}[tone]
            span, odds = " to ".join(_lift(end, high - low) for end in (low, high)), chance(row["prob_beats_control"])
            finding = f"<strong>{_lift(centre, high - low)}</strong>, {word}"
            finding += f"<small>{span}; {escape(odds)} chance to be better</small>"
        elif row["variant"] == analysis.control:
            finding = '<span class="soft">the control</span>'
        else:
            best = "" if math.isnan(row["prob_best"]) else f"{chance(row['prob_best'])} chance to be best"
            finding = f'<span class="soft">{escape(row["note"] or best)}</span>'
        lines.append(
            f'<div class="line {tone}"><div>{escape(label(row))}<small>{estimate}, from {row["n"]:,.0f} '
            f"{escape(_counted(analysis, row))}</small></div>"
            f"<div>{finding}</div>{charts.track(low, centre, high, limits) if centre == centre else ''}</div>"
        )
    return "".join(lines) + _paragraphs([f"And {len(rows) - len(shown):,} more."] * (len(rows) > len(shown)), "soft")


def _figure(value: float, spread: float | None = None, **style: bool) -> str:
    """Never in powers of ten."""
    text = number(value, spread, **style)
    if "e" not in text:
        return text
    digits = np.format_float_positional(value * (100 if style.get("percent") else 1), 3, fractional=False, trim="-")
    return digits + "%" * style.get("percent", False)


def _lift(value: float, spread: float) -> str:
    if abs(value) > 100:
        return f"beyond {math.copysign(10_000, value):+,.0f}%"
    decimals = min(max(1 - math.floor(math.log10(100 * min(spread, 1) + 1e-9)), 1), 6)
    return f"{100 * value:+,.{decimals if abs(value) < 1 else 0}f}%"


def _risks(analysis: Tabulation, rows: Sequence[Row]) -> list[str]:
    """Expected losses, in things that can be counted, and all out of the same number."""
    rows = [row for row in rows if not math.isnan(row["expected_loss"])]
    if not rows:
        return []
    name, largest = rows[0]["metric"], max(row["expected_loss"] for row in rows)
    metric, among, unit = analysis.metrics[name], 1, ""
    if largest == math.inf:
        return ["There are too few data to put a bound on the risk."]
    if metric.adds_up:
        among = 1000 ** max(math.ceil(-math.log10(largest + 1e-30) / 3), metric.is_percentage)
        is_per_event = metric.needs.per_event and analysis.unit is not None
        noun = metric.needs.denominator or ("events" if is_per_event else _counted(analysis, rows[0]))
        unit = f" per {among:,} {noun}" if among > 1 else " per user" if noun == "users" else f" for each of the {noun}"
    way = "more" if metric.minimize else "fewer" if metric.needs.is_count else "less"

    def amount(loss: float) -> str:
        digits = np.format_float_positional(loss * among, 2, fractional=False, trim="-")
        return "next to nothing" if loss <= 1e-3 * largest else f"{digits} {way} “{name}”{unit}"

    return [f"Choosing {row['variant']} risks {amount(row['expected_loss'])}." for row in rows]


def _counted(analysis: Tabulation, row: Row) -> str:
    """What `n` is a count of."""
    return str(analysis.metrics[row["metric"]].needs.size or "users") if analysis.unit is None else "units"


def _day(value: Any) -> str:
    return f"day {value:g}" if isinstance(value, int | float) else str(plain(value))


def _days(analysis: Tabulation, rows: Sequence[Row], metrics: Sequence[str]) -> str:
    series: dict[tuple[str, Any], list[Row]] = {}
    for row in sorted(rows, key=lambda row: metrics.index(row["metric"])):
        if row["variant"] != analysis.control:
            series.setdefault((row["metric"], row["variant"]), []).append(row)
    figures = []
    for (metric, variant), own in list(series.items())[:_MOST_CHARTS]:
        days, title = read_days([row[analysis.time or ""] for row in own], exact=True), f"{metric}: {variant}"
        ends, labels = [[row[end] for end in _ENDS] for row in own], (_day(days[0]), _day(days[-1]))
        chart = charts.timeline([day_number(day) for day in days], labels, ends, f"Lift by day in {title}")
        figures.append(f"<div><h3>{escape(title)}</h3>{chart}</div>")
    notes = ["Each day uses all the data up to it, so the range narrows."]
    notes += [f"The first {_MOST_CHARTS} of {len(series):,} are shown."] * (len(series) > _MOST_CHARTS)
    return f'<h2>Lift by day</h2>{_paragraphs(notes, "soft")}<div class="charts">{"".join(figures)}</div>'


def _health(analysis: Tabulation, rows: Sequence[Row], cautions: Sequence[Caution]) -> str:
    checks = [
        ("bad", "Problem", text) if severity == Severity.BIAS else ("wait", "Note", text) for severity, text in cautions
    ]
    if all(caution.severity < Severity.BIAS for caution in cautions):
        tested = not all(math.isnan(row["srm_p_value"]) for row in rows)
        passed = ("good", "Passed", "The variants' sizes fit the intended split.")
        checks.insert(0, passed if tested else ("wait", "Not checked", "Whether the variants' sizes fit the split."))
    if all(caution.severity < Severity.WARNING for caution in cautions):
        checks.append(("good", "Passed", "No values are missing, impossible or extreme."))
    items = (
        f'<li class="check {tone}"><strong>{word}.</strong> {escape(text)}</li>' for tone, word, text in checks[:LISTED]
    )
    return f"<h2>Health checks</h2><ul>{''.join(items)}</ul>"
