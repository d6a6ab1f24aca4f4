"""The rows of an `Analysis`, as its reports and its decision read them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing
from tossup._display import Result
from tossup.tables.aggregate.engines import as_list
from tossup.tables.estimate.sample_ratio import MISMATCH
from tossup.tables.render.assembly import ALL, plain, shown_columns

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.aggregate.histograms import Cap, Label
    from tossup.tables.aggregate.joins import Join
    from tossup.tables.aggregate.keys import Coded
    from tossup.tables.estimate.groupings import Inputs
    from tossup.tables.looks import Looks
    from tossup.tables.metrics import Metric
    from tossup.tables.render.assembly import Assembled

Row = dict[str, Any]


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
    _looks: Looks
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

    def _control_first(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """In the table's order of looks and metrics."""
        variant = self._assembled.variant
        is_variant = np.array([name != self.control for name in as_list(variant.column)])[variant.codes[rows]]
        return rows[np.lexsort((is_variant, self._columns["metric_code"][rows], self._columns["look"][rows]))]

    def _count_experiments(self) -> int:
        return len(np.unique(self._columns["look"][self._ends()]))

    def _mismatches(self, rows: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Among the latest rows: those of whole experiments, and those of segments, allowing for how many there are."""
        p, whole = self._columns["srm_p_value"], self._columns["overall"]
        rows = rows & self._columns["is_latest"]
        segments = max(len(np.unique(self._columns["look"][rows & ~whole])), 1)
        return rows & whole & (p < MISMATCH), rows & ~whole & (p < MISMATCH / segments)

    def _has_mismatch(self, rows: NDArray[np.bool_]) -> bool:
        return bool(np.any(self._mismatches(rows)))

    def _label(self, row: Row) -> str:
        return ", ".join(str(plain(row[name])) for name in (*self.by, *self.segments) if self._is_about(row, name))


def _values(column: Coded, which: NDArray[np.intp]) -> list[Any]:
    values = as_list(column.column)
    return [None if code == ALL else values[code] for code in column.codes[which].tolist()]
