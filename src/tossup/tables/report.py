"""The rows of an `Analysis`, and how they read as text."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing
from tossup._display import Report, Result
from tossup.comparison import cells as shown
from tossup.tables.assembly import OWN_COLUMNS, plain
from tossup.tables.chance import winners_by_chance
from tossup.tables.layout import as_list
from tossup.tables.metrics import Conversion, Metric
from tossup.tables.sample_ratio import MISMATCH

if TYPE_CHECKING:
    from collections.abc import Mapping

    import narwhals.stable.v2 as nw
    from numpy.typing import NDArray

    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.assembly import Latest

Row = dict[str, Any]

LISTED = 40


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
    control: Any
    level: float
    lift_priors: Mapping[str, LiftPrior]
    design: Design | None
    _across_groups: float  # the p-value of that sample-ratio check
    # Those of `Assembled`.
    _keys: nw.DataFrame[Any]
    _columns: Mapping[str, NDArray[Any]]
    _latest: Mapping[str, list[Latest]]
    source_notes: tuple[str, ...] = ()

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
        keys = self._keys[which]
        names = [*self.by, *self.segments, "variant", *([] if self.time is None else [self.time])]
        found = {name: as_list(key) for name, key in zip(names, keys.iter_columns(), strict=True)}
        own = [*["overall"] * bool(self.segments), *OWN_COLUMNS, *more]
        found |= {name: self._columns[name][which].tolist() for name in own if name in self._columns}
        for name in self.segments:
            found[name] = [None if whole else value for value, whole in zip(found[name], found["overall"], strict=True)]
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]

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
        segments = max(len(np.unique(self._columns["experiment"][rows & ~whole])), 1)
        return rows & whole & (p < MISMATCH), rows & ~whole & (p < MISMATCH / segments)

    def _has_mismatch(self, rows: NDArray[np.bool_]) -> bool:
        return bool(np.any(self._mismatches(rows)))

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are missing or infinite become None.

        Returns
        -------
        dict
            With the keys "control", "level", "priors", "lift_priors", "summary", "warnings", "source_notes" and
            "rows".
        """
        return {
            "control": plain(self.control),
            "level": self.level,
            "priors": {name: metric._describe_prior() for name, metric in self.metrics.items()},
            "lift_priors": {name: prior.to_dict() for name, prior in self.lift_priors.items()},
            "summary": self._summary(),
            "warnings": self._warnings(),
            "source_notes": list(self.source_notes),
            "rows": [
                {name: plain(v) for name, v in row.items()} | {"note": row["note"] or None} for row in self.rows()
            ],
        }

    def _warnings(self, rows: NDArray[np.bool_] | None = None) -> list[str]:
        """On all experiments, or on the one that has these rows."""
        latest, is_many = self._columns["is_latest"] & (rows is None or rows), bool(self.by) and rows is None
        p, experiment, warnings = self._columns["srm_p_value"], self._columns["experiment"], []
        whole, parts = self._mismatches(latest)
        if broken := len(np.unique(experiment[whole])):
            where = f" in {broken:,} of {len(np.unique(experiment[self._ends()])):,} groups" * is_many
            least = f"p = {p[whole].min():.1g}" if p[whole].min() > 1e-300 and not is_many else f"p < {MISMATCH}"
            warnings.append(
                f"Sample-ratio mismatch{where} ({least}): the variants' sizes do not fit the intended split, so the "
                "comparison may be biased. If the split was meant to be uneven, say so with split."
            )
        if parts.any():
            names = dict.fromkeys(self._label(row) for row in self._rows(np.flatnonzero(parts)))
            warnings.append(f"Sample-ratio mismatch within {listing(names, 5)}, so the comparison may be biased.")
        if self._across_groups < MISMATCH and rows is None:
            warnings.append(
                f"Sample-ratio mismatch across groups (p < {MISMATCH}): their sizes lean the same way, though too "
                "little to show in any one, so the comparisons may be biased."
            )
        if self.mixed_units:
            warnings.append(f"Left out: {self.mixed_units:,} values of {self.unit!r} that are in several variants.")
        noted = np.flatnonzero(latest & (self._columns["note"] != ""))
        grouped = noted[is_many | ~self._columns["overall"][noted]]
        counts = Counter(zip(self._columns["metric"][grouped], self._columns["note"][grouped], strict=True))
        single = self._rows(np.setdiff1d(noted, grouped)[:LISTED])
        warnings += [f"{row['metric']}, {row['variant']}: {row['note']}." for row in single]
        return warnings + [f"{metric}, in {count:,} rows: {note}." for (metric, note), count in counts.items()]

    def _label(self, row: Row) -> str:
        return ", ".join(self._key(row, name) for name in (*self.by, *self.segments))

    def _key(self, row: Row, name: str) -> str:
        return "(all)" if name in self.segments and row["overall"] else str(plain(row[name]))

    def _summary(self) -> list[str]:
        """For many experiments, how many have a winner; for one with a design, its verdict."""
        columns, ends, sentences = self._columns, self._ends(), []
        count = len(np.unique(columns["experiment"][ends]))
        for name in self.metrics:
            own = columns["metric"] == name
            if count > 1:
                clear = len(np.unique(columns["experiment"][ends & own & (columns["prob_best"] >= self.level)]))
                luck = winners_by_chance(self._latest[name][0].batches, self.level, self.lift_priors.get(name))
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
        notes = self._warnings() + self._summary()
        if len(latest) > LISTED:
            notes.append(f"The first {LISTED} of {len(latest):,} rows are shown.")
        if self.time is not None:
            notes.append("Only the last day is shown." + " To stop on a good day, ask decide." * (not self.design))
        notes += self._basis()
        notes.append(shown.risk_note("variant", [isinstance(metric, Conversion) for metric in self.metrics.values()]))
        return Report(header, rows, notes, labels=len(keys) + 2)

    def _basis(self) -> list[str]:
        """What the numbers rest on."""
        notes = ["Each segment's lifts are pooled with the others', by as much as they prove alike."] * bool(
            self.segments
        )
        if self.unit is not None:
            kinds = (f"{name} is {_per(metric, self.unit)}" for name, metric in self.metrics.items())
            notes.append(f"n counts each {self.unit} once; {'; '.join(kinds)}.")
        for name, metric in self.metrics.items():
            if cap := getattr(metric, "cap", None):
                notes.append(f"{name} is capped at the {cap:g} quantile of all variants together.")
            notes.append(shown.prior_note(metric._describe_prior(), name, minimize=metric.minimize))
        notes += [f"Prior on the lifts of {name}: {prior}." for name, prior in self.lift_priors.items()]
        return [*self.source_notes, *notes]

    def _cells(self, row: dict[str, Any], index: int) -> list[str]:
        is_rate, columns = isinstance(self.metrics[row["metric"]], Conversion), self._columns
        rivals = np.flatnonzero(columns["experiment"] == columns["experiment"][index])
        largest_loss = columns["expected_loss"][rivals[columns["metric"][rivals] == row["metric"]]].max()
        risk = shown.risk(row["expected_loss"], largest_loss, is_rate=is_rate)
        size = f"{row['n']:,.0f}" + "!" * (row["srm_p_value"] < MISMATCH)
        return [row["metric"], str(row["variant"]), size, *shown.row(row, risk, is_rate=is_rate)]


def _per(metric: Metric, unit: str) -> str:
    if divisor := metric._roles().get("y"):
        return f"per {divisor}"
    whole = "whether any event succeeded" if isinstance(metric, Conversion) else "the total of its events"
    return "per event" if metric._per_event else f"per {unit} ({whole})"
