"""An analysis as one page, for a reader who has not seen the data. Whatever comes from the data is escaped.

Its colours, and its words "better" and "worse", come only from the table's findings and from the decision.
"""

from __future__ import annotations

import math
from html import escape
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._display import chance, joined
from tossup.tables.notes import Severity
from tossup.tables.render import details, remarks
from tossup.tables.render.assembly import json_value
from tossup.tables.render.details import MOST_LINES, TONES, paragraphs

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from numpy.typing import NDArray

    from tossup.tables.recommendation import Check, Recommendation
    from tossup.tables.render.result_table import ResultTable, Row

_MOST_VARIANTS = 24  # The banner and the grid show at most this many.
_MOST_OPEN = 3  # With up to this many metrics, the details of each start open.
# A tone is a CSS class of `page.css`, which sets a colour.
_VERDICT_TONES = {"ship": "good", "keep": "plain", "continue": "wait"}
_CHECKS = {"passes": ("good", "passes"), "fails": ("bad", "fails"), "unclear": ("wait", "not passed")}
_STATUS_TONES = {
    "ships": "good",
    "runner-up": "plain",
    "ruled out": "bad",
    "given up": "plain",
    "undecided": "wait",
    "not shown": "plain",
}


class Page(NamedTuple):
    title: str
    body: str


def document(page: Page) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(page.title)}</title></head><body style="margin:0">{page.body}</body></html>\n'
    )


def experiment(
    results: ResultTable, chosen: NDArray[np.bool_], decision: Recommendation | None, title: str | None
) -> Page:
    """The page for the one experiment that has these rows."""
    is_latest, is_overall = chosen & results.columns["is_latest"], results.columns["overall"]
    whole = results.rows(results.control_first(np.flatnonzero(is_latest & is_overall)))
    decisive = [] if decision is None else [decision.metric, *decision.guardrails]
    by_metric: dict[str, list[Row]] = {name: [] for name in (*decisive, *results.metrics)}
    for row in whole:
        by_metric[row["metric"]].append(row)
    metrics, cautions = list(by_metric), remarks.cautions(results, chosen)

    sections = [paragraphs([_extent(results, by_metric[metrics[0]])], "soft"), _banner(decision, cautions)]
    sections += ["<h2>Results</h2>", _grid(results, by_metric, decision), _legend(results, whole), "<h2>Details</h2>"]
    if results.control is not None:
        sections.append(paragraphs(["Each bar is a lift's range, and the upright line is no change."], "soft"))
    for name, rows in by_metric.items():
        is_open = name == metrics[0] or len(metrics) <= _MOST_OPEN
        sections.append(details.metric_section(results, rows, decision, is_open=is_open))
    if results.time is not None and results.control is not None:
        sections.append(details.days_section(results, results.rows(np.flatnonzero(chosen & is_overall)), metrics))
    if parts := results.rows(np.flatnonzero(is_latest & ~is_overall)):
        sections += ["<h2>Segments</h2>", *details.group_sections(results, parts, metrics, results.segments)]
    sections.append(_health([row["srm_p_value"] for row in whole], cautions))
    return _framed(_title(results, by_metric[metrics[0]]) if title is None else str(title), sections, results)


def listing(results: ResultTable, title: str | None) -> Page:
    """The page for many experiments."""
    ends = np.flatnonzero(results.is_final_overall())
    rows = results.rows(ends[: MOST_LINES * len(results.metrics) + 1])
    sections = [f'<div class="banner plain">{paragraphs(remarks.summary(results))}</div>', "<h2>Results</h2>"]
    sections += [_legend(results, ()), *details.group_sections(results, rows, list(results.metrics), results.by)]
    if len(rows) < len(ends):
        sections.append(paragraphs(["Only the first groups are shown."], "soft"))
    sections.append(_health(results.columns["srm_p_value"][ends], remarks.cautions(results)))
    usual = f"Experiment report: {results.count_experiments():,} separate groups"
    return _framed(usual if title is None else str(title), sections, results)


def _framed(title: str, sections: Iterable[str], results: ResultTable) -> Page:
    style = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    assumptions = f"<h2>What this rests on</h2>{paragraphs(remarks.assumptions(results), 'soft')}"
    content = f"<style>{style}</style><h1>{escape(title)}</h1>{''.join(sections)}{assumptions}"
    # The further classes stop Jupyter from reading a name such as "$5 or $10" as mathematics.
    return Page(title, f'<div class="tossup tex2jax_ignore mathjax_ignore">{content}</div>')


def _title(results: ResultTable, rows: Sequence[Row]) -> str:
    """The default title, from one metric's rows."""
    variants = joined([row["variant"] for row in rows if row["variant"] != results.control], 4) or "no variant"
    name = ", ".join(f"{key} {json_value(rows[0][key])}" for key in results.by) or "Experiment report"
    return f"{name}: {variants}" if results.control is None else f"{name}: {variants} against {results.control}"


def _extent(results: ResultTable, rows: Sequence[Row]) -> str:
    size = f"The sample is {np.nansum([row['n'] for row in rows]):,.0f} in all"
    return f"{size}." if results.time is None else f"{size}, up to {remarks.day_name(rows[0][results.time])}."


def _banner(decision: Recommendation | None, cautions: Sequence[remarks.Caution]) -> str:
    if decision is None:
        text = "No control was named, so there are no lifts, and no decision."
        return f'<div class="banner plain">{paragraphs([text])}</div>'
    why = paragraphs([f"Why: {decision.reason.removeprefix(f'{decision.headline}: ')}"])
    shown = sorted(decision.variants, key=lambda each: each.status != "ships")[:_MOST_VARIANTS]
    statuses = "".join(
        f'<li class="{_STATUS_TONES[status]}"><span><b>{escape(str(variant))}</b> <strong>{status}</strong></span> '
        f"<span>{escape(reason)}.</span></li>"
        for variant, status, reason in shown
    )
    notes = []
    if len(shown) < len(decision.variants):
        notes.append(f"{len(decision.variants) - len(shown):,} more variants are in the details below.")
    if any(caution.severity >= Severity.WARNING for caution in cautions):
        notes.append("Read the health checks at the foot of the page too.")
    tone = "bad" if decision.has_mismatch else _VERDICT_TONES[decision.verdict]
    return (
        f'<div class="banner {tone}"><h2>{escape(decision.headline)}</h2>{why}<ul class="statuses">{statuses}</ul>'
        f"{paragraphs(notes, 'soft')}</div>"
    )


def _grid(results: ResultTable, by_metric: Mapping[str, Sequence[Row]], decision: Recommendation | None) -> str:
    """The scorecard: a line for each metric, and a column for each variant with the control first."""
    checks = {}
    if decision is not None and not decision.has_mismatch:
        for check in decision.checks:
            if check.status != "unclear" or check.metric in decision.guardrails:
                checks[check.metric, check.variant] = check
    lines, head = [], ""
    for name, rows in by_metric.items():
        shown = rows[: _MOST_VARIANTS + 1]
        head = "".join(_heading(results, row["variant"]) for row in shown)
        cells = "".join(_cell(results, row, checks.get((name, row["variant"]))) for row in shown)
        role = details.role(results, name, decision)
        lines.append(f'<tr><th scope="row">{escape(name)}<small>{role}</small></th>{cells}</tr>')
    table = f"<table><thead><tr><th>Metric</th>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    return f'<div class="grid">{table}</div>'


def _heading(results: ResultTable, variant: object) -> str:
    if variant == results.control:
        return f'<th scope="col" class="control">{escape(str(variant))}<small>the control</small></th>'
    return f'<th scope="col">{escape(str(variant))}</th>'


def _cell(results: ResultTable, row: Row, check: Check | None) -> str:
    if row["variant"] == results.control:
        return f'<td class="soft control">{details.estimate(results, row)}</td>'
    if math.isnan(row.get("lift", math.nan)):
        is_ranked = results.control is None and not math.isnan(row["prob_best"])
        best = f"<small>{escape(chance(row['prob_best']))} to be best</small>" if is_ranked else ""
        return f'<td class="soft">{details.estimate(results, row)}{best}</td>'
    lift, span = details.lift_and_range(row)
    tone, word = TONES[row["finding"]], "" if row["finding"] == "unclear" else row["finding"]
    if check is not None:
        tone, word = _CHECKS[check.status]
    verdict = f" <em>{word}</em>" if word else ""
    return f'<td class="{tone}"><strong>{lift}</strong>{verdict}<small class="range">{span}</small></td>'


def _legend(results: ResultTable, rows: Sequence[Row]) -> str:
    if results.control is None:
        return ""
    text = (
        f"A lift is a variant's change from {results.control}, and its range has a {100 * results.level:g}% chance "
        "of holding the true one."
    )
    if (count := sum(row["finding"] is not None for row in rows)) != 1:
        among = f"{count:,} comparisons" if count else "many comparisons"
        text += f" Among {among}, a range may miss 0 by luck, so a lift is marked only if it stands out from that."
    return paragraphs([text], "soft")


def _health(p_values: Iterable[float], cautions: Sequence[remarks.Caution]) -> str:
    checks = [
        ("bad", "Problem", text) if severity == Severity.BIAS else ("wait", "Note", text) for severity, text in cautions
    ]
    if all(caution.severity < Severity.BIAS for caution in cautions):
        if all(map(math.isnan, p_values)):
            checks.insert(0, ("wait", "Not checked", "The data do not show whether the variants' sizes fit the split."))
        else:
            checks.insert(0, ("good", "Passed", "The variants' sizes fit the intended split."))
    if all(caution.severity < Severity.WARNING for caution in cautions):
        checks.append(("good", "Passed", "No values are missing, impossible or extreme."))
    items = (f'<li class="check {tone}"><strong>{word}.</strong> {escape(text)}</li>' for tone, word, text in checks)
    return f"<h2>Health checks</h2><ul>{''.join(items)}</ul>"
