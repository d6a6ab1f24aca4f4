"""The sentences that go with an analysis's numbers, in print and on its page.

There are three kinds: `cautions`, a `summary`, and the `assumptions` that the numbers rest on. A remark that several
metrics or variants share is made once, and names them all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import listing
from tossup._display import joined, number
from tossup.planning.sequential import shipping_rule
from tossup.tables.aggregate.engines import as_list
from tossup.tables.estimate.multiplicity import winners_by_chance
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE
from tossup.tables.needs import EACH_EVENT
from tossup.tables.notes import Severity
from tossup.tables.render import joins
from tossup.tables.render.assembly import json_value
from tossup.tables.render.note_texts import text_of

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import NDArray

    from tossup.tables.aggregate.histograms import Cap, GroupValues
    from tossup.tables.metrics import Metric
    from tossup.tables.render.result_table import ResultTable

_MOST_NOTES = 40  # Any further notes are only counted.
_MOST_NAMED = 40  # One remark names at most this many metrics.
_FEW_METRICS = 5  # A reader can take in this many at a glance, and needs no summary of them.
_LEAST_P_VALUE = 1e-300  # A smaller one has underflowed, and is not worth printing.

_ADVICE_IF_UNEVEN = "If the split was meant to be uneven, say so with split."
_ADVICE_IF_STRATIFIED = "If the split was meant to differ between segments, give split the shares for each (--stratum)."
_ADVICE_IF_RAMPED = (
    "The split changed over the days. If that was planned, declare each step's first day and its split, in the form "
    "split=Ramp({1: {'A': 9, 'B': 1}, 4: {'A': 1, 'B': 1}}) (--ramp)."
)
_ADVICE_IF_DECLARED = "Check the split that was given; a ramp's step that began during a day needs its time too."


class Caution(NamedTuple):
    """A sentence or two that a reader of the results should see."""

    severity: Severity
    text: str


def day_name(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(json_value(value))
    return f"day {text}" if isinstance(value, int | float) or text.isdigit() else text


def _group_metrics_by_value(results: ResultTable, by_metric: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """For each distinct value, words that name the metrics that have it, and the value."""
    metrics: dict[Any, list[str]] = {}
    for name, value in by_metric.items():
        metrics.setdefault(value, []).append(name)
    words = {value: _metric_names(results, names) for value, names in metrics.items()}
    commonest = max(metrics, key=lambda value: len(metrics[value]), default=None)
    if len(metrics) > 1 and len(by_metric) == len(results.metrics) and len(metrics[commonest]) > _FEW_METRICS:
        del words[commonest]  # so that it comes last
        words[commonest] = "every other metric"
    return [(names, value) for value, names in words.items()]


def _metric_names(results: ResultTable, names: Sequence[str]) -> str:
    return "every metric" if len(names) == len(results.metrics) > 1 else joined(names, _MOST_NAMED)


def cautions(results: ResultTable, rows: NDArray[np.bool_] | None = None) -> list[Caution]:
    """The warnings on all experiments, or on the one that has these rows."""
    latest, has_many_experiments = results.columns["is_latest"], bool(results.by) and rows is None
    if rows is not None:
        latest = latest & rows
    found = [Caution(Severity.BIAS, text) for text in _mismatch_texts(results, latest, has_many_experiments)]
    if results.p_value_across_groups < MISMATCH_P_VALUE and rows is None:
        text = (
            f"Sample-ratio mismatch across groups (p < {MISMATCH_P_VALUE}): their sizes lean the same way, though too "
            "little to show in any one, so the comparisons may be biased."
        )
        found.append(Caution(Severity.BIAS, text))
    if results.mixed_units:
        text = f"Left out: {results.mixed_units:,} values of {results.unit!r} that are in several variants."
        found.append(Caution(Severity.WARNING, text))
    if results.join is not None:
        found += [Caution(Severity.WARNING, text) for text in joins.warnings(results.join)]
    notes = sorted(_notes(results, latest, has_many_experiments), key=lambda caution: -caution.severity)
    if len(notes) > _MOST_NOTES:
        rest = f"The table's note column has {len(notes) - _MOST_NOTES:,} further notes."
        notes[_MOST_NOTES:] = [Caution(notes[_MOST_NOTES].severity, rest)]
    return found + notes


def _notes(results: ResultTable, latest: NDArray[np.bool_], has_many_experiments: bool) -> list[Caution]:
    """The notes as sentences. For one whole experiment they name the variants, and otherwise they count the rows."""
    columns, variant = results.columns, results.assembled.variant
    is_named = columns["overall"] & (not has_many_experiments)
    names, everyone = as_list(variant.column), set(variant.codes[latest & is_named].tolist())
    named: dict[Caution, dict[str, set[int]]] = {}
    counted: dict[Caution, dict[str, int]] = {}
    for note in results.assembled.notes:
        rows = note.rows[latest[note.rows]]
        if not len(rows):
            continue
        key, metric, is_own = Caution(note.code.severity, text_of(note)), columns["metric"][rows[0]], is_named[rows]
        if is_own.all():
            named.setdefault(key, {}).setdefault(metric, set()).update(variant.codes[rows].tolist())
        else:
            counts = counted.setdefault(key, {})
            counts[metric] = counts.get(metric, 0) + len(rows)

    found = []
    for (severity, text), by_metric in named.items():
        for metrics, codes in _group_metrics_by_value(
            results, {name: frozenset(codes) for name, codes in by_metric.items()}
        ):
            variants = (
                "every variant" if codes == everyone and len(codes) > 1 else joined([names[c] for c in sorted(codes)])
            )
            found.append(Caution(severity, f"On {metrics}, for {variants}: {text}."))
    for (severity, text), counts in counted.items():
        count, kind = sum(counts.values()), "of groups" if has_many_experiments else "of segments"
        rows_text = "one row" if count == 1 else f"{count:,} rows"
        # A mismatch in one group of many may be chance, and is judged apart with their number allowed for.
        text = f"On {_metric_names(results, list(counts))}, in {rows_text} {kind}: {text}."
        found.append(Caution(min(severity, Severity.FAULT), text))
    return found


def _mismatch_texts(results: ResultTable, latest: NDArray[np.bool_], has_many_experiments: bool) -> list[str]:
    columns, texts = results.columns, []
    whole, parts = results.mismatches(latest)
    has_changed = columns["has_unplanned_change"]
    if broken := len(np.unique(columns["look"][whole])):
        where = f" in {broken:,} of {results.count_experiments():,} groups" if has_many_experiments else ""
        p = columns["srm_p_value"][whole].min()
        least = f"p = {p:.1g}" if p > _LEAST_P_VALUE and not has_many_experiments else f"p < {MISMATCH_P_VALUE}"
        advice = _ADVICE_IF_UNEVEN if results.split_plan is None else _ADVICE_IF_DECLARED
        texts.append(
            f"Sample-ratio mismatch{where} ({least}): the variants' sizes do not fit the intended split, so the "
            f"comparison may be biased. {_ADVICE_IF_RAMPED if has_changed[whole].any() else advice}"
        )
    if parts.any():
        names = dict.fromkeys(results.label(row) for row in results.rows(np.flatnonzero(parts)))
        advice = "" if has_changed[parts].any() else f" {_ADVICE_IF_STRATIFIED}"
        texts.append(f"Sample-ratio mismatch within {listing(names, 5)}, so the comparison may be biased.{advice}")
    return texts


def summary(results: ResultTable) -> list[str]:
    """For many experiments, how many have a winner; for one with a design, its verdict."""
    columns, count, design = results.columns, results.count_experiments(), results.design
    if count == 1:
        if results.has_mismatch(columns["is_latest"]):
            return []
        if design is None:
            return _findings(results)
        verdicts = {name: _verdict(results, name) for name in results.metrics if name not in design.guardrails}
        planned = [
            f"On {metrics}, the planned rule {verdict}."
            for metrics, verdict in _group_metrics_by_value(results, verdicts)
        ]
        return _findings(results) + planned
    sentences, is_clear = [], results.is_final_overall() & (columns["prob_best"] >= results.level)
    for name in results.metrics:
        clear = len(np.unique(columns["look"][is_clear & (columns["metric"] == name)]))
        luck = winners_by_chance(results.assembled.latest[name][0].batches, results.level)
        sentences.append(
            f"On {name}, {clear:,} of {count:,} groups have a variant with at least a {100 * results.level:g}% "
            f"chance of being best. About {luck:,.{0 if luck >= 10 else 1}f} would by chance alone."
        )
    return sentences


def _verdict(results: ResultTable, metric: str) -> str:
    columns = results.columns
    rows = columns["overall"] & (columns["metric"] == metric)
    days, stops = columns["days_run"], rows & columns["stop"]
    if not stops.any():
        return f"says to go on after day {days[rows].max():.0f}"
    day = days[stops].min()
    then, now = (_winner(results, rows & when) for when in (days == day, columns["is_latest"]))
    if then == now or shipping_rule(results.design.stop) is None:  # type: ignore[union-attr]
        return f"stopped on day {day:.0f}, with {then}"
    return f"stopped on day {day:.0f}, with {then}, but all of the data give {now}"


def _winner(results: ResultTable, rows: NDArray[np.bool_]) -> str:
    winners = results.rows(np.flatnonzero(rows & results.columns["winner"]))
    return f"{winners[0]['variant']} as the winner" if winners else "no winner"


def _findings(results: ResultTable) -> list[str]:
    """A sentence on each variant's findings, if there are too many metrics to see them at a glance."""
    if results.control is None or len(results.metrics) <= _FEW_METRICS:
        return []
    columns = results.columns
    by_variant: dict[Any, dict[str, list[str]]] = {}
    for row in results.rows(
        np.flatnonzero(results.is_final_overall() & np.isin(columns["finding"], ["better", "worse"]))
    ):
        by_variant.setdefault(row["variant"], {}).setdefault(row["finding"], []).append(row["metric"])
    sentences = []
    for variant, found in by_variant.items():
        parts = [f"{word} on {joined(found[word], 2 * _FEW_METRICS)}" for word in ("better", "worse") if word in found]
        sentences.append(f"{variant} is {', and '.join(parts)}.")
    return sentences or ["No lift stands out from chance."]


def assumptions(results: ResultTable) -> list[str]:
    """What the numbers rest on."""
    notes, metrics, plan = list(results.source_notes), results.metrics, results.split_plan
    if results.segments:
        notes.append("Each segment's lifts are drawn towards the other segments', by as much as they prove alike.")
    if plan is not None and plan.strata:
        notes.append("Variants are compared within each stratum of the split, and the strata count by their sizes.")
    if plan is not None and plan.is_ramp:
        notes.append("The split follows a planned ramp, and variants are compared within each day.")
    if results.unit is not None:
        kinds = {
            name: _measured_per(metric, results.unit, is_joined=results.join is not None)
            for name, metric in metrics.items()
        }
        measures = (
            f"{names} {'are' if ' and ' in names else 'is'} {kind}"
            for names, kind in _group_metrics_by_value(results, kinds)
        )
        notes.append(f"n counts each {results.unit} once; {'; '.join(measures)}.")
    if results.join is not None:
        notes += joins.assumptions(results.join, metrics)
    for name, metric in metrics.items():
        if metric.needs.cap is not None:
            notes.append(_cap_note(name, metric.needs.cap, results.caps.get(name, {})))
    if lowered := [name for name, metric in metrics.items() if metric.minimize]:
        notes.append(f"The aim is a lower value of {_metric_names(results, lowered)}.")
    priors = _group_metrics_by_value(results, {name: metric.prior_text for name, metric in metrics.items()})
    notes += [f"Prior for {names}: {prior}." for names, prior in priors]
    return notes + [
        f"Prior on the lifts of {names}: {prior}."
        for names, prior in _group_metrics_by_value(results, results.lift_priors)
    ]


def _cap_note(name: str, quantile: float, by_experiment: Mapping[GroupValues, tuple[Cap, ...]]) -> str:
    start = f"{name} is capped at the {quantile:g} quantile of its sizes that are not 0, in all variants together"
    if len(by_experiment) != 1:
        return f"{start}. Each group has its own cap." if by_experiment else f"{start}, but it has none."
    cuts = (
        f"{cap.column} at {number(cap.value)}, which cuts {number(cap.share_of_values, percent=True)} of those values "
        f"and {number(cap.share_of_total, percent=True)} of their total"
        for cap in next(iter(by_experiment.values()))
    )
    return f"{start}: {'; '.join(cuts)}."


def _measured_per(metric: Metric, unit: str, *, is_joined: bool) -> str:
    """Words for what a metric is measured per, where rows are a unit's events."""
    needs = metric.needs
    if needs.denominator is not None:
        return f"per {needs.denominator}"
    if metric.events is None and is_joined:
        return "of its first exposure"
    if needs.outcome == EACH_EVENT and not needs.per_event:
        return f"per {unit} ({'whether it has any event' if needs.is_binary else 'its number of events'})"
    whole = "whether any event succeeded" if needs.is_binary else "the total of its events"
    return "per event" if needs.per_event else f"per {unit} ({whole})"
