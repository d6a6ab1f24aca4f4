"""The result of `analyze`, and how it reads."""

from __future__ import annotations

import datetime
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup._display import Report, Result, json_number
from tossup.comparison import cells as shown
from tossup.comparison.arms import COLUMNS
from tossup.tables.metrics import Conversion, Metric

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup.tables.layout import Layout
    from tossup.tables.reduce import Cells

CONTRASTS = ("prob_beats_control", "lift", "lift_low", "lift_high")
OWN_COLUMNS = ("metric", "variant", "n", *COLUMNS, "srm_p_value", "note")
MISMATCH = 0.001  # the sample-ratio p-value under which a split is reported as broken

_LISTED = 40


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """What `analyze` found.

    Attributes
    ----------
    table : DataFrame
        From the caller's library, with a row for each segment, day, metric and variant. After the `by`
        and `time` columns come ``metric``, ``variant``, ``n``, the arrays of a `Comparison`,
        ``srm_p_value`` and ``note``. Where a number is missing, other than the control's own lift, the
        note says why.
    metrics : mapping of str to Metric
        By their names in the table.
    by : tuple of str
        The columns that define the segments.
    time : str or None
        The column of days, if there is one.
    control : object
        The variant that lifts are measured against, or None.
    level : float
        The probability that each interval holds.
    """

    table: Any
    metrics: Mapping[str, Metric]
    by: tuple[str, ...]
    time: str | None
    control: Any
    level: float
    _keys: nw.DataFrame[Any]  # as `Cells.keys`, with a row for each of the table's
    _columns: Mapping[str, NDArray[Any]]  # the table's other columns, then "experiment" and "is_latest"

    @classmethod
    def _assemble(
        cls,
        original: nw.DataFrame[Any] | nw.LazyFrame[Any],
        cells: Cells,
        layout: Layout,
        metrics: dict[str, Metric],
        results: list[dict[str, NDArray[Any]]],
        by: list[str],
        time: str | None,
        control: Any,
        level: float,
    ) -> Self:
        order = np.argsort(np.tile(layout.experiment, len(metrics)), kind="stable")
        metric, row = np.divmod(order, len(layout.experiment))
        columns = {"metric": np.array(list(metrics), dtype=object)[metric]}
        columns |= {
            name: np.concatenate([r[name] for r in results])[order] for name in OWN_COLUMNS if name in results[0]
        }

        backend = cells.keys.implementation
        keys = nw.maybe_reset_index(cells.keys[layout.cell[row]])
        if time is not None:
            keys = keys.with_columns(nw.maybe_reset_index(cells.keys[layout.day_cell[row]])["day"])
        table = keys.with_columns(*(_series(name, values, backend) for name, values in columns.items()))
        renamed = {f"by{i}": name for i, name in enumerate(by)} | ({} if time is None else {"day": time})
        table = table.select(*renamed, *(name for name in OWN_COLUMNS if name in table.columns)).rename(renamed)

        native = table.to_native()
        if original.implementation != backend:
            session = {"session": original.to_native().sparkSession} if original.implementation.is_spark_like() else {}
            native = table.lazy(original.implementation, **session).to_native()
        columns |= {"experiment": layout.experiment[row], "is_latest": layout.is_latest[row]}
        return cls(native, metrics, tuple(by), time, control, level, keys, columns)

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

    def _rows(self, which: NDArray[np.intp]) -> list[dict[str, Any]]:
        keys = self._keys[which]
        names = [*self.by, "variant", *([] if self.time is None else [self.time])]
        found = {
            name: [None if null else value for value, null in zip(key.to_list(), key.is_null().to_list(), strict=True)]
            for name, key in zip(names, keys.iter_columns(), strict=True)
        }
        found |= {name: self._columns[name][which].tolist() for name in OWN_COLUMNS if name in self._columns}
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON types. Numbers that are missing or infinite become None.

        Returns
        -------
        dict
            With the keys "control", "level", "priors", "warnings" and "rows".
        """
        return {
            "control": _plain(self.control),
            "level": self.level,
            "priors": {name: str(metric._prior()) for name, metric in self.metrics.items()},
            "warnings": self._warnings(),
            "rows": [
                {name: _plain(v) for name, v in row.items()} | {"note": row["note"] or None} for row in self.rows()
            ],
        }

    def _warnings(self) -> list[str]:
        latest = self._columns["is_latest"]
        p, experiment = self._columns["srm_p_value"][latest], self._columns["experiment"][latest]
        warnings = []
        if broken := len(np.unique(experiment[p < MISMATCH])):
            where = f" in {broken:,} of {len(np.unique(experiment)):,} groups" if self.by else ""
            least = f"p = {np.nanmin(p):.1g}" if np.nanmin(p) > 1e-300 and not self.by else f"p < {MISMATCH}"
            warnings.append(
                f"Sample-ratio mismatch{where} ({least}): the variants' sizes do not fit the intended split, so the "
                "comparison may be biased. If the split was meant to be uneven, say so with split."
            )
        noted = np.flatnonzero(latest & (self._columns["note"] != ""))
        if self.by:
            counts = Counter(zip(self._columns["metric"][noted], self._columns["note"][noted], strict=True))
            return warnings + [f"{metric}, in {count:,} rows: {note}." for (metric, note), count in counts.items()]
        return warnings + [f"{row['metric']}, {row['variant']}: {row['note']}." for row in self._rows(noted[:_LISTED])]

    def _report(self) -> Report:
        latest = np.flatnonzero(self._columns["is_latest"])
        keys = [*self.by, *([] if self.time is None else [self.time])]
        header = [*keys, "Metric", "Variant", "n", *shown.header(self.level, self.control)]
        rows = [
            [*(str(_plain(row[key])) for key in keys), *self._cells(row, index)][: len(header)]
            for index, row in zip(latest[:_LISTED], self._rows(latest[:_LISTED]), strict=True)
        ]

        notes = self._warnings()
        if len(latest) > _LISTED:
            notes.append(f"The first {_LISTED} of {len(latest):,} rows are shown.")
        if self.time is not None:
            notes.append("Only the last day is shown. Deciding on the first good day needs a calibrated stopping rule.")
        for name, metric in self.metrics.items():
            notes.append(shown.prior_note(str(metric._prior()), name, minimize=metric.minimize))
        notes.append(shown.risk_note("variant", [isinstance(metric, Conversion) for metric in self.metrics.values()]))
        return Report(header, rows, notes, labels=len(keys) + 2)

    def _cells(self, row: dict[str, Any], index: int) -> list[str]:
        is_rate, columns = isinstance(self.metrics[row["metric"]], Conversion), self._columns
        rivals = np.flatnonzero(columns["experiment"] == columns["experiment"][index])
        largest_loss = columns["expected_loss"][rivals[columns["metric"][rivals] == row["metric"]]].max()
        risk = shown.risk(row["expected_loss"], largest_loss, is_rate=is_rate)
        size = f"{row['n']:,.0f}" + "!" * (row["srm_p_value"] < MISMATCH)
        return [row["metric"], str(row["variant"]), size, *shown.row(row, risk, is_rate=is_rate)]


def _series(name: str, values: NDArray[Any], backend: Any) -> nw.Series[Any]:
    if values.dtype == object:
        return nw.new_series(
            name,
            [text or None for text in values],
            nw.String if not backend.is_pandas_like() else None,
            backend=backend,
        )
    if name == "n" and (values % 1 == 0).all():
        return nw.new_series(name, values.astype(np.int64), backend=backend)
    return nw.new_series(name, values, backend=backend).fill_nan(None)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return json_number(value)
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return value if isinstance(value, str | int | None) else str(value)
