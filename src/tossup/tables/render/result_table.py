"""`ResultTable`: the finished results, with the ways to pick rows that the reports and the decision share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import listing
from tossup.tables.aggregate.engines import as_list
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE
from tossup.tables.render.assembly import ALL, json_value, shown_columns

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import NDArray

    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.aggregate.histograms import Cap, GroupValues
    from tossup.tables.aggregate.joins import Join
    from tossup.tables.aggregate.keys import CodedColumn
    from tossup.tables.estimate.groupings import Settings
    from tossup.tables.metrics import Metric
    from tossup.tables.moments import Indices, Mask
    from tossup.tables.render.assembly import Assembled
    from tossup.tables.splits import SplitPlan

Row = dict[str, Any]


class ResultTable(NamedTuple):
    """The assembled columns, with what was asked for and what was left out. `Analysis` describes most fields."""

    assembled: Assembled
    settings: Settings
    split_plan: SplitPlan | None
    mixed_units: int
    join: Join | None
    caps: Mapping[str, Mapping[GroupValues, tuple[Cap, ...]]]
    p_value_across_groups: float  # from `SampleRatio.p_value_across_groups`
    source_notes: tuple[str, ...] = ()

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return self.settings.metrics

    @property
    def control(self) -> Any:
        return self.settings.control

    @property
    def level(self) -> float:
        return self.settings.level

    @property
    def lift_priors(self) -> Mapping[str, LiftPrior]:
        return self.settings.lift_priors

    @property
    def design(self) -> Design | None:
        return self.settings.design

    @property
    def by(self) -> tuple[str, ...]:
        return self.settings.columns.by

    @property
    def segments(self) -> tuple[str, ...]:
        return self.settings.columns.segments

    @property
    def time(self) -> str | None:
        return self.settings.columns.time

    @property
    def unit(self) -> str | None:
        return self.settings.columns.unit

    @property
    def waiting(self) -> Mapping[str, int]:
        return {} if self.join is None else self.join.waiting

    @property
    def columns(self) -> Mapping[str, NDArray[Any]]:
        return self.assembled.columns

    def rows(self, which: Indices, *hidden: str) -> list[Row]:
        """Some rows as dicts. `hidden` names further columns to include, which the user's table does not show."""
        assembled = self.assembled
        found = {name: _values(column, which) for name, column in assembled.keys.items()}
        found["variant"] = _values(assembled.variant, which)
        for name in (*shown_columns(assembled, has_segments=bool(self.segments)), *hidden):
            if name in self.columns:
                found[name] = self.columns[name][which].tolist()
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]

    def metric_named(self, name: str | None) -> str:
        """Check a metric's name. None stands for the only metric, if there is only one."""
        if name is None and len(self.metrics) == 1:
            return next(iter(self.metrics))
        if name is None:
            raise ValueError(f"choose a metric from {listing(self.metrics)}")
        if name not in self.metrics:
            raise ValueError(f"choose a metric from {listing(self.metrics)}, not {name!r}")
        return name

    def select_experiment(self, where: Mapping[str, Any] | None) -> Mask:
        """All the rows of the experiment that `where` picks, including those of its segments."""
        where = dict(where or {})
        if unexpected := where.keys() - set(self.by):
            raise ValueError(
                f"where names {unexpected.pop()!r}, but here it picks an experiment, by the columns of by="
            )
        return self._narrowed(np.ones(len(self.columns["n"]), bool), self.by, where)

    def select_group(self, where: Mapping[str, Any] | None) -> Mask:
        """The rows of the segment that `where` picks, or the experiment's overall rows if it names no segment."""
        where = dict(where or {})
        segments = [name for name in self.segments if name in where]
        if unexpected := where.keys() - {*self.by, *segments}:
            raise ValueError(f"where names {unexpected.pop()!r}, but here it takes the columns of by= and segments=")
        if len(segments) > 1:  # The table has rows for each column alone and for all together, but for no other subset.
            segments = list(self.segments)
        chosen = np.ones(len(self.columns["n"]), bool)
        for name in self.segments:
            is_split_by_it = self.assembled.keys[name].codes != ALL
            chosen &= is_split_by_it == (name in segments)
        return self._narrowed(chosen, (*self.by, *segments), where)

    def _narrowed(self, chosen: Mask, names: Sequence[str], where: Mapping[str, Any]) -> Mask:
        """Keep the rows that have `where`'s value of each column. It may omit a column that has only one value."""
        for name in names:
            key = self.assembled.keys[name]
            values = as_list(key.column)
            present = {values[code]: code for code in np.unique(key.codes[chosen]).tolist()}
            wanted = where.get(name, next(iter(present)))
            if (name not in where and len(present) > 1) or wanted not in list(present):
                raise ValueError(f"pick a value of {name!r} with where={{{name!r}: ...}}, from {listing(present, 10)}")
            chosen &= key.codes == present[wanted]
        return chosen

    def is_about(self, row: Row, name: str) -> bool:
        """Whether the row is about one value of this column, as opposed to all of its values together."""
        if name not in self.segments:
            return True
        return not row["overall"] and row.get("split_by") in (None, str(name), ", ".join(map(str, self.segments)))

    def is_final_overall(self) -> Mask:
        """The rows of whole experiments on their last days."""
        ends: Mask = self.columns["is_latest"] & self.columns["overall"]
        return ends

    def control_first(self, rows: Indices) -> Indices:
        """Sort these rows by look and then by metric, with the control first in each."""
        variant = self.assembled.variant
        is_variant = np.array([name != self.control for name in as_list(variant.column)])[variant.codes[rows]]
        return rows[np.lexsort((is_variant, self.columns["metric_code"][rows], self.columns["look"][rows]))]

    def count_experiments(self) -> int:
        return len(np.unique(self.columns["look"][self.is_final_overall()]))

    def mismatches(self, rows: Mask) -> tuple[Mask, Mask]:
        """Find the sample-ratio mismatches among the latest of these rows.

        The first mask is for whole experiments. The second is for segments, with a Bonferroni correction for their
        number.
        """
        p, whole = self.columns["srm_p_value"], self.columns["overall"]
        rows = rows & self.columns["is_latest"]
        segments = max(len(np.unique(self.columns["look"][rows & ~whole])), 1)
        return rows & whole & (p < MISMATCH_P_VALUE), rows & ~whole & (p < MISMATCH_P_VALUE / segments)

    def has_mismatch(self, rows: Mask) -> bool:
        return bool(np.any(self.mismatches(rows)))

    def label(self, row: Row) -> str:
        """The row's experiment and segment, as text."""
        return ", ".join(str(json_value(row[name])) for name in (*self.by, *self.segments) if self.is_about(row, name))


def _values(column: CodedColumn, which: Indices) -> list[Any]:
    values = as_list(column.column)
    return [None if code == ALL else values[code] for code in column.codes[which].tolist()]
