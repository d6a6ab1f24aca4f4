"""The rows of an `Analysis`, and how they read as text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import listing
from tossup._display import Report, Result, number
from tossup.comparison import cells as shown
from tossup.tables.aggregate.engines import as_list
from tossup.tables.estimate.sample_ratio import MISMATCH
from tossup.tables.needs import EACH_EVENT
from tossup.tables.notes import Severity
from tossup.tables.render import joins
from tossup.tables.render.assembly import ALL, plain, shown_columns
from tossup.tables.render.chance import winners_by_chance

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.aggregate.histograms import Cap, Label
    from tossup.tables.aggregate.joins import Join
    from tossup.tables.aggregate.keys import Coded
    from tossup.tables.estimate.groupings import Inputs
    from tossup.tables.metrics import Metric
    from tossup.tables.render.assembly import Assembled

Row = dict[str, Any]

LISTED = 40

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


@dataclass(frozen=True, repr=False, eq=False)
class Tabulation(Result):
    """All of an `Analysis` that its reports need. `Analysis` describes the fields."""

    table: Any
    metrics: Mapping[str, Metric]
    by: tuple[str, ...]
    segments: tuple[str, ...]
    time: str | None
    unit: str | None
    mixed_units: int
    impossible_rows: Mapping[str, int]
    join: Join | None
    control: Any
    level: float
    lift_priors: Mapping[str, LiftPrior]
    design: Design | None
    caps: Mapping[str, Mapping[Label, tuple[Cap, ...]]]
    _across_groups: float  # the p-value of that sample-ratio check
    _assembled: Assembled
    _inputs: Inputs
    source_notes: tuple[str, ...] = ()

    @property
    def as_of(self) -> Any:
        """The moment up to which events counted, if any metric has them."""
        return None if self.join is None else self.join.as_of

    @property
    def waiting(self) -> Mapping[str, int]:
        """For each metric with a window, how many units do not count yet."""
        return {} if self.join is None else self.join.waiting

    @property
    def _columns(self) -> Mapping[str, NDArray[Any]]:
        return self._assembled.columns

    def rows(self, *, latest: bool = False) -> list[dict[str, Any]]:
        """The table as plain Python values, whichever library it came from.

        Parameters
        ----------
        latest : bool
            Whether to give only each segment's last day.

        Returns
        -------
        list of dict
            Each row by column name, with NaN for a missing number.
        """
        return self._rows(np.flatnonzero(self._columns["is_latest"] | (not latest)))

    def _rows(self, which: NDArray[np.intp], *more: str) -> list[Row]:
        """`more` names columns that are not in the table."""
        assembled = self._assembled
        found = {name: _values(column, which) for name, column in assembled.keys.items()}
        found["variant"] = _values(assembled.variant, which)
        for name in (*shown_columns(assembled, has_segments=bool(self.segments)), *more):
            if name in self._columns:
                found[name] = self._columns[name][which].tolist()
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]

    def _is_about(self, row: Row, name: str) -> bool:
        """Whether the row is about one value of this key, and not all of them."""
        if name not in self.segments:
            return True
        return not row["overall"] and row.get("split_by") in (None, str(name), ", ".join(map(str, self.segments)))

    def _metric(self, name: str | None) -> str:
        if name not in self.metrics and (name is not None or len(self.metrics) > 1):
            raise ValueError(f"choose a metric from {listing(self.metrics)}" + f", not {name!r}" * (name is not None))
        return next(iter(self.metrics)) if name is None else name

    def _ends(self) -> NDArray[np.bool_]:
        """The rows of whole experiments on their last days."""
        ends: NDArray[np.bool_] = self._columns["is_latest"] & self._columns["overall"]
        return ends

    def _mismatches(self, rows: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Among the latest rows: those of whole experiments, and those of segments, allowing for how many there are."""
        p, whole = self._columns["srm_p_value"], self._columns["overall"]
        rows = rows & self._columns["is_latest"]
        segments = max(len(np.unique(self._columns["look"][rows & ~whole])), 1)
        return rows & whole & (p < MISMATCH), rows & ~whole & (p < MISMATCH / segments)

    def _has_mismatch(self, rows: NDArray[np.bool_]) -> bool:
        return bool(np.any(self._mismatches(rows)))

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are missing or infinite become None.

        Returns
        -------
        dict
            With the keys "control", "level", "priors", "lift_priors", "caps", "join", "summary", "warnings",
            "source_notes" and "rows".
        """
        return {
            "control": plain(self.control),
            "level": self.level,
            "priors": {name: metric.prior_text for name, metric in self.metrics.items()},
            "lift_priors": {name: prior.to_dict() for name, prior in self.lift_priors.items()},
            "caps": [
                {"metric": name, "where": dict(zip(self.by, map(plain, label), strict=True)), **cap._asdict()}
                for name, by_experiment in self.caps.items()
                for label, caps in by_experiment.items()
                for cap in caps
            ],
            "join": None if self.join is None else joins.as_plain(self.join),
            "summary": self._summary(),
            "warnings": [caution.text for caution in self._cautions()],
            "source_notes": list(self.source_notes),
            "rows": [
                {name: plain(v) for name, v in row.items()} | {"note": row["note"] or None} for row in self.rows()
            ],
        }

    def _cautions(self, rows: NDArray[np.bool_] | None = None) -> list[Caution]:
        """On all experiments, or on the one that has these rows."""
        columns = self._columns
        latest, is_many = columns["is_latest"] & (rows is None or rows), bool(self.by) and rows is None
        cautions = [Caution(Severity.BIAS, text) for text in self._mismatch_texts(latest, is_many)]
        if self._across_groups < MISMATCH and rows is None:
            text = (
                f"Sample-ratio mismatch across groups (p < {MISMATCH}): their sizes lean the same way, though too "
                "little to show in any one, so the comparisons may be biased."
            )
            cautions.append(Caution(Severity.BIAS, text))
        if self.mixed_units:
            text = f"Left out: {self.mixed_units:,} values of {self.unit!r} that are in several variants."
            cautions.append(Caution(Severity.WARNING, text))
        if self.join is not None:
            cautions += [Caution(Severity.WARNING, text) for text in joins.warnings(self.join)]
        noted = np.flatnonzero(latest & (columns["severity"] > Severity.NONE))
        grouped = noted[is_many | ~columns["overall"][noted]]
        for row in self._rows(np.setdiff1d(noted, grouped)[:LISTED], "severity"):
            cautions.append(Caution(Severity(row["severity"]), f"{row['metric']}, {row['variant']}: {row['note']}."))
        # A mismatch in one group of many may be chance, and is judged above with their number allowed for.
        counts = Counter(zip(*(columns[name][grouped] for name in ("metric", "note", "severity")), strict=True))
        for (metric, note, severity), count in counts.most_common(LISTED):
            text = f"{metric}, in {count:,} row{'' if count == 1 else 's'}: {note}."
            cautions.append(Caution(min(Severity(severity), Severity.FAULT), text))
        return cautions

    def _mismatch_texts(self, latest: NDArray[np.bool_], is_many: bool) -> list[str]:
        columns, texts = self._columns, []
        whole, parts = self._mismatches(latest)
        has_changed = columns["has_unplanned_change"]
        if broken := len(np.unique(columns["look"][whole])):
            where = f" in {broken:,} of {len(np.unique(columns['look'][self._ends()])):,} groups" if is_many else ""
            p = columns["srm_p_value"][whole].min()
            least = f"p = {p:.1g}" if p > 1e-300 and not is_many else f"p < {MISMATCH}"
            advice = _UNEVEN if self._inputs.plan is None else _DECLARED
            texts.append(
                f"Sample-ratio mismatch{where} ({least}): the variants' sizes do not fit the intended split, so the "
                f"comparison may be biased. {_RAMP if has_changed[whole].any() else advice}"
            )
        if parts.any():
            names = dict.fromkeys(self._label(row) for row in self._rows(np.flatnonzero(parts)))
            advice = "" if has_changed[parts].any() else f" {_BY_STRATUM}"
            texts.append(f"Sample-ratio mismatch within {listing(names, 5)}, so the comparison may be biased.{advice}")
        return texts

    def _label(self, row: Row) -> str:
        return ", ".join(str(plain(row[name])) for name in (*self.by, *self.segments) if self._is_about(row, name))

    def _key(self, row: Row, name: str) -> str:
        return str(plain(row[name])) if self._is_about(row, name) else "(all)"

    def _summary(self) -> list[str]:
        """For many experiments, how many have a winner; for one with a design, its verdict."""
        columns, ends, sentences = self._columns, self._ends(), []
        count = len(np.unique(columns["look"][ends]))
        for name in self.metrics:
            own = columns["metric"] == name
            if count > 1:
                clear = len(np.unique(columns["look"][ends & own & (columns["prob_best"] >= self.level)]))
                luck = winners_by_chance(
                    self._assembled.latest[name][0].batches, self.level, self.lift_priors.get(name)
                )
                sentences.append(
                    f"On {name}, {clear:,} of {count:,} groups have a variant with at least a {100 * self.level:g}% "
                    f"chance of being best. About {luck:,.{0 if luck >= 10 else 1}f} would by chance alone."
                )
            elif self.design is not None:
                sentences.append(f"On {name}, the planned rule {self._verdict(own & columns['overall'])}.")
        return sentences

    def _verdict(self, rows: NDArray[np.bool_]) -> str:
        days, stops = self._columns["days_run"], rows & self._columns["stop"]
        if not stops.any():
            return f"says to go on after day {days[rows].max():.0f}"
        first = self._rows(np.flatnonzero(stops & (days == days[stops].min())))
        winner = next((f"{row['variant']} as the winner" for row in first if row["winner"]), "no winner")
        return f"stopped on day {days[stops].min():.0f}, with {winner}"

    def _report(self) -> Report:
        latest = np.flatnonzero(self._columns["is_latest"])
        keys = [*self.by, *self.segments, *([] if self.time is None else [self.time])]
        header = [*keys, "Metric", "Variant", "n", *shown.header(self.level, self.control)]
        rows = [
            [*(self._key(row, key) for key in keys), *self._cells(row, index)][: len(header)]
            for index, row in zip(latest[:LISTED], self._rows(latest[:LISTED]), strict=True)
        ]
        notes = [caution.text for caution in self._cautions()] + self._summary()
        if len(latest) > LISTED:
            notes.append(f"The first {LISTED} of {len(latest):,} rows are shown.")
        if self.time is not None:
            notes.append("Only the last day is shown." + " To stop on a good day, ask decide." * (not self.design))
        notes += self._basis()
        notes.append(shown.risk_note("variant", [metric.is_percentage for metric in self.metrics.values()]))
        return Report(header, rows, notes, labels=len(keys) + 2)

    def _basis(self) -> list[str]:
        """What the numbers rest on."""
        notes = []
        if self.segments:
            notes.append("Each segment's lifts are pooled with the others', by as much as they prove alike.")
        if (plan := self._inputs.plan) is not None and plan.strata:
            notes.append("Variants are compared within each stratum of the split, and the strata count by their sizes.")
        if plan is not None and plan.is_ramp:
            notes.append("The split follows a planned ramp, and variants are compared within each day.")
        if self.unit is not None:
            is_joined = self.join is not None
            kinds = (
                f"{name} is {_per(metric, self.unit, is_joined=is_joined)}" for name, metric in self.metrics.items()
            )
            notes.append(f"n counts each {self.unit} once; {'; '.join(kinds)}.")
        if self.join is not None:
            notes += joins.basis(self.join, self.metrics)
        for name, metric in self.metrics.items():
            if metric.needs.cap is not None:
                notes.append(_cap_note(name, metric.needs.cap, self.caps.get(name, {})))
            notes.append(shown.prior_note(metric.prior_text, name, minimize=metric.minimize))
        notes += [f"Prior on the lifts of {name}: {prior}." for name, prior in self.lift_priors.items()]
        return [*self.source_notes, *notes]

    def _cells(self, row: dict[str, Any], index: int) -> list[str]:
        is_rate, columns = self.metrics[row["metric"]].is_percentage, self._columns
        rivals = np.flatnonzero(columns["look"] == columns["look"][index])
        largest_loss = columns["expected_loss"][rivals[columns["metric"][rivals] == row["metric"]]].max()
        risk = shown.risk(row["expected_loss"], largest_loss, is_rate=is_rate)
        size = f"{row['n']:,.0f}" + "!" * (row["srm_p_value"] < MISMATCH)
        return [row["metric"], str(row["variant"]), size, *shown.row(row, risk, is_rate=is_rate)]


def _values(column: Coded, which: NDArray[np.intp]) -> list[Any]:
    values = as_list(column.column)
    return [None if code == ALL else values[code] for code in column.codes[which].tolist()]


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
