"""The sentences that go with an analysis's numbers, in print and on its page. What is shared is said once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import listing
from tossup._display import joined, number
from tossup.planning.sequential import shipping_rule
from tossup.tables.aggregate.engines import as_list
from tossup.tables.estimate.sample_ratio import MISMATCH
from tossup.tables.needs import EACH_EVENT
from tossup.tables.notes import Severity
from tossup.tables.render import joins
from tossup.tables.render.assembly import plain
from tossup.tables.render.chance import winners_by_chance
from tossup.tables.render.texts import text_of

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import NDArray

    from tossup.tables.aggregate.histograms import Cap, Label
    from tossup.tables.metrics import Metric
    from tossup.tables.render.rows import Tabulation

_MOST_NOTES = 40
_MOST_NAMED = 40  # metrics that share a remark
_FEW = 5  # metrics, which a reader can take in at a glance

_UNEVEN = "If the split was meant to be uneven, say so with split."
_BY_STRATUM = "If the split was meant to differ between segments, give split the shares for each (--stratum)."
_RAMP = (
    "The split changed over the days. If that was planned, declare each step's first day and its split, in the form "
    "split=Ramp({1: {'A': 9, 'B': 1}, 4: {'A': 1, 'B': 1}}) (--ramp)."
)
_DECLARED = "Check the split that was given; a ramp's step that began during a day needs its time too."


class Caution(NamedTuple):
    """A sentence or two that a reader of the results should see."""

    severity: Severity
    text: str


def day_name(value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(plain(value))
    return f"day {text}" if isinstance(value, int | float) or text.isdigit() else text


def _shared(analysis: Tabulation, by_metric: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each distinct value, after the words for the metrics that have it."""
    metrics: dict[Any, list[str]] = {}
    for name, value in by_metric.items():
        metrics.setdefault(value, []).append(name)
    words = {value: _metrics(analysis, names) for value, names in metrics.items()}
    commonest = max(metrics, key=lambda value: len(metrics[value]), default=None)
    if len(metrics) > 1 and len(by_metric) == len(analysis.metrics) and len(metrics[commonest]) > _FEW:
        del words[commonest]  # so that it comes last
        words[commonest] = "every other metric"
    return [(names, value) for value, names in words.items()]


def _metrics(analysis: Tabulation, names: Sequence[str]) -> str:
    return "every metric" if len(names) == len(analysis.metrics) > 1 else joined(names, _MOST_NAMED)


def cautions(analysis: Tabulation, rows: NDArray[np.bool_] | None = None) -> list[Caution]:
    """On all experiments, or on the one that has these rows."""
    latest, is_many = analysis._columns["is_latest"], bool(analysis.by) and rows is None
    if rows is not None:
        latest = latest & rows
    found = [Caution(Severity.BIAS, text) for text in _mismatch_texts(analysis, latest, is_many)]
    if analysis._across_groups < MISMATCH and rows is None:
        text = (
            f"Sample-ratio mismatch across groups (p < {MISMATCH}): their sizes lean the same way, though too little "
            "to show in any one, so the comparisons may be biased."
        )
        found.append(Caution(Severity.BIAS, text))
    if analysis.mixed_units:
        text = f"Left out: {analysis.mixed_units:,} values of {analysis.unit!r} that are in several variants."
        found.append(Caution(Severity.WARNING, text))
    if analysis.join is not None:
        found += [Caution(Severity.WARNING, text) for text in joins.warnings(analysis.join)]
    notes = sorted(_notes(analysis, latest, is_many), key=lambda caution: -caution.severity)
    if len(notes) > _MOST_NOTES:
        rest = f"The table's note column has {len(notes) - _MOST_NOTES:,} further notes."
        notes[_MOST_NOTES:] = [Caution(notes[_MOST_NOTES].severity, rest)]
    return found + notes


def _notes(analysis: Tabulation, latest: NDArray[np.bool_], is_many: bool) -> list[Caution]:
    """Those of one whole experiment name their variants. Those of segments, or of many experiments, count rows."""
    columns, variant = analysis._columns, analysis._assembled.variant
    is_named = columns["overall"] & (not is_many)
    names, everyone = as_list(variant.column), set(variant.codes[latest & is_named].tolist())
    named: dict[Caution, dict[str, set[int]]] = {}
    counted: dict[Caution, dict[str, int]] = {}
    for note in analysis._assembled.notes:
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
        for metrics, codes in _shared(analysis, {name: frozenset(codes) for name, codes in by_metric.items()}):
            variants = (
                "every variant" if codes == everyone and len(codes) > 1 else joined([names[c] for c in sorted(codes)])
            )
            found.append(Caution(severity, f"On {metrics}, for {variants}: {text}."))
    for (severity, text), counts in counted.items():
        count, kind = sum(counts.values()), "of groups" if is_many else "of segments"
        rows_text = "one row" if count == 1 else f"{count:,} rows"
        # A mismatch in one group of many may be chance, and is judged apart with their number allowed for.
        text = f"On {_metrics(analysis, list(counts))}, in {rows_text} {kind}: {text}."
        found.append(Caution(min(severity, Severity.FAULT), text))
    return found


def _mismatch_texts(analysis: Tabulation, latest: NDArray[np.bool_], is_many: bool) -> list[str]:
    columns, texts = analysis._columns, []
    whole, parts = analysis._mismatches(latest)
    has_changed = columns["has_unplanned_change"]
    if broken := len(np.unique(columns["look"][whole])):
        where = f" in {broken:,} of {analysis._count_experiments():,} groups" if is_many else ""
        p = columns["srm_p_value"][whole].min()
        least = f"p = {p:.1g}" if p > 1e-300 and not is_many else f"p < {MISMATCH}"
        advice = _UNEVEN if analysis._inputs.plan is None else _DECLARED
        texts.append(
            f"Sample-ratio mismatch{where} ({least}): the variants' sizes do not fit the intended split, so the "
            f"comparison may be biased. {_RAMP if has_changed[whole].any() else advice}"
        )
    if parts.any():
        names = dict.fromkeys(analysis._label(row) for row in analysis._rows(np.flatnonzero(parts)))
        advice = "" if has_changed[parts].any() else f" {_BY_STRATUM}"
        texts.append(f"Sample-ratio mismatch within {listing(names, 5)}, so the comparison may be biased.{advice}")
    return texts


def summary(analysis: Tabulation) -> list[str]:
    """For many experiments, how many have a winner; for one with a design, its verdict."""
    columns, count, design = analysis._columns, analysis._count_experiments(), analysis.design
    if count == 1:
        if analysis._has_mismatch(columns["is_latest"]):
            return []
        if design is None:
            return _findings(analysis)
        verdicts = {name: _verdict(analysis, name) for name in analysis.metrics if name not in design.guardrails}
        planned = [f"On {metrics}, the planned rule {verdict}." for metrics, verdict in _shared(analysis, verdicts)]
        return _findings(analysis) + planned
    sentences, is_clear = [], analysis._ends() & (columns["prob_best"] >= analysis.level)
    for name in analysis.metrics:
        clear = len(np.unique(columns["look"][is_clear & (columns["metric"] == name)]))
        luck = winners_by_chance(analysis._assembled.latest[name][0].batches, analysis.level)
        sentences.append(
            f"On {name}, {clear:,} of {count:,} groups have a variant with at least a {100 * analysis.level:g}% "
            f"chance of being best. About {luck:,.{0 if luck >= 10 else 1}f} would by chance alone."
        )
    return sentences


def _verdict(analysis: Tabulation, metric: str) -> str:
    columns = analysis._columns
    rows = columns["overall"] & (columns["metric"] == metric)
    days, stops = columns["days_run"], rows & columns["stop"]
    if not stops.any():
        return f"says to go on after day {days[rows].max():.0f}"
    day = days[stops].min()
    then, now = (_winner(analysis, rows & when) for when in (days == day, columns["is_latest"]))
    if then == now or shipping_rule(analysis.design.stop) is None:  # type: ignore[union-attr]
        return f"stopped on day {day:.0f}, with {then}"
    return f"stopped on day {day:.0f}, with {then}, but all of the data give {now}"


def _winner(analysis: Tabulation, rows: NDArray[np.bool_]) -> str:
    winners = analysis._rows(np.flatnonzero(rows & analysis._columns["winner"]))
    return f"{winners[0]['variant']} as the winner" if winners else "no winner"


def _findings(analysis: Tabulation) -> list[str]:
    """Each variant's, where there are too many metrics to see them at a glance."""
    if analysis.control is None or len(analysis.metrics) <= _FEW:
        return []
    columns, by_variant = analysis._columns, dict[Any, dict[str, list[str]]]()
    for row in analysis._rows(np.flatnonzero(analysis._ends() & np.isin(columns["finding"], ["better", "worse"]))):
        by_variant.setdefault(row["variant"], {}).setdefault(row["finding"], []).append(row["metric"])
    sentences = []
    for variant, found in by_variant.items():
        parts = [f"{word} on {joined(found[word], 2 * _FEW)}" for word in ("better", "worse") if word in found]
        sentences.append(f"{variant} is {', and '.join(parts)}.")
    return sentences or ["No lift stands out from chance."]


def basis(analysis: Tabulation) -> list[str]:
    """What the numbers rest on."""
    notes, metrics, plan = list(analysis.source_notes), analysis.metrics, analysis._inputs.plan
    if analysis.segments:
        notes.append("Each segment's lifts are drawn towards the other segments', by as much as they prove alike.")
    if plan is not None and plan.strata:
        notes.append("Variants are compared within each stratum of the split, and the strata count by their sizes.")
    if plan is not None and plan.is_ramp:
        notes.append("The split follows a planned ramp, and variants are compared within each day.")
    if analysis.unit is not None:
        kinds = {
            name: _per(metric, analysis.unit, is_joined=analysis.join is not None) for name, metric in metrics.items()
        }
        measures = (f"{names} {'are' if ' and ' in names else 'is'} {kind}" for names, kind in _shared(analysis, kinds))
        notes.append(f"n counts each {analysis.unit} once; {'; '.join(measures)}.")
    if analysis.join is not None:
        notes += joins.basis(analysis.join, metrics)
    for name, metric in metrics.items():
        if metric.needs.cap is not None:
            notes.append(_cap_note(name, metric.needs.cap, analysis.caps.get(name, {})))
    if lowered := [name for name, metric in metrics.items() if metric.minimize]:
        notes.append(f"The aim is a lower value of {_metrics(analysis, lowered)}.")
    priors = _shared(analysis, {name: metric.prior_text for name, metric in metrics.items()})
    notes += [f"Prior for {names}: {prior}." for names, prior in priors]
    return notes + [
        f"Prior on the lifts of {names}: {prior}." for names, prior in _shared(analysis, analysis.lift_priors)
    ]


def _cap_note(name: str, quantile: float, by_experiment: Mapping[Label, tuple[Cap, ...]]) -> str:
    start = f"{name} is capped at the {quantile:g} quantile of its sizes that are not 0, in all variants together"
    if len(by_experiment) != 1:
        return f"{start}. Each group has its own cap." if by_experiment else f"{start}, but it has none."
    cuts = (
        f"{cap.column} at {number(cap.value)}, which cuts {number(cap.share_of_values, percent=True)} of those values "
        f"and {number(cap.share_of_total, percent=True)} of their total"
        for cap in next(iter(by_experiment.values()))
    )
    return f"{start}: {'; '.join(cuts)}."


def _per(metric: Metric, unit: str, *, is_joined: bool) -> str:
    needs = metric.needs
    if needs.denominator is not None:
        return f"per {needs.denominator}"
    if metric.events is None and is_joined:
        return "of its first exposure"
    if needs.outcome == EACH_EVENT and not needs.per_event:
        return f"per {unit} ({'whether it has any event' if needs.is_binary else 'its number of events'})"
    whole = "whether any event succeeded" if needs.is_binary else "the total of its events"
    return "per event" if needs.per_event else f"per {unit} ({whole})"
