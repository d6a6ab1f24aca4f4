"""The result of `analyze`, and how it reads."""

from __future__ import annotations

import datetime
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup._display import Report, Result, json_number
from tossup.comparison import cells as shown
from tossup.comparison.arms import COLUMNS
from tossup.tables.days import TEXT
from tossup.tables.layout import as_list
from tossup.tables.metrics import Conversion, Metric
from tossup.tables.results import DIFFERENCES, Results
from tossup.tables.sample_ratio import MISMATCH

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from tossup.tables.layout import Layout
    from tossup.tables.source import Columns

OWN_COLUMNS = ("metric", "variant", "n", *COLUMNS, *DIFFERENCES, "srm_p_value", "note")

_LISTED = 40


class Findings(NamedTuple):
    layout: Layout
    results: list[Results]  # for each metric
    across_segments: float  # the p-value of that sample-ratio check
    mixed_units: int


@dataclass(frozen=True, repr=False, eq=False)
class Analysis(Result):
    """What `analyze` found.

    Attributes
    ----------
    table : DataFrame
        From the caller's library, with a row for each segment, day, metric and variant. After the `by`
        and `time` columns come ``metric``, ``variant``, ``n``, the arrays of a `Comparison`, the ``difference``
        from the control with its interval, ``srm_p_value`` and ``note``. Where a number is missing,
        other than the control's own contrasts, the note says why.
    metrics : mapping of str to Metric
        By their names in the table.
    by : tuple of str
        The columns that define the segments.
    time : str or None
        The column of days, if there is one.
    unit : str or None
        The column of units, if rows were their events.
    mixed_units : int
        How many of those were in several variants, and left out.
    control : object
        The variant that lifts are measured against, or None.
    level : float
        The probability that each interval holds.
    """

    table: Any
    metrics: Mapping[str, Metric]
    by: tuple[str, ...]
    time: str | None
    unit: str | None
    mixed_units: int
    control: Any
    level: float
    _across_segments: float
    _keys: nw.DataFrame[Any]  # as `Cells.keys`, with a row for each of the table's
    _columns: Mapping[str, NDArray[Any]]  # the table's other columns, then "experiment" and "is_latest"

    @classmethod
    def _assemble(
        cls,
        original: nw.DataFrame[Any] | nw.LazyFrame[Any],
        found: Findings,
        metrics: dict[str, Metric],
        names: Columns,
        control: Any,
        level: float,
    ) -> Self:
        (layout, results, across_segments, mixed), (_, by, time, unit) = found, names
        order = np.argsort(np.tile(layout.experiment, len(metrics)), kind="stable")
        metric, row = np.divmod(order, len(layout.experiment))
        columns = {"metric": np.array(list(metrics), dtype=object)[metric]}
        columns |= {
            name: np.concatenate([r[name] for r in results])[order] for name in OWN_COLUMNS if name in results[0]
        }

        cells, backend = layout.cells.keys, layout.cells.keys.implementation
        keys = nw.maybe_reset_index(cells.select(*(f"by{i}" for i in range(len(by))), "variant")[layout.cell[row]])
        if time is not None and cells.schema["day"] in TEXT:
            days = np.array([str(_plain(day)) for day in layout.days], dtype=object)
            keys = keys.with_columns(_series("day", days[layout.day[row]], backend))
        elif time is not None:
            first_cells = np.unique(layout.cell_day, return_index=True)[1]
            keys = keys.with_columns(nw.maybe_reset_index(cells[first_cells[layout.day[row]]])["day"])
        table = keys.with_columns(*(_series(name, values, backend) for name, values in columns.items()))
        renamed = {f"by{i}": name for i, name in enumerate(by)} | ({} if time is None else {"day": time})
        table = table.select(*renamed, *(name for name in OWN_COLUMNS if name in table.columns)).rename(renamed)

        native = table.to_native()
        if original.implementation != backend:
            session = {"session": original.to_native().sparkSession} if original.implementation.is_spark_like() else {}
            native = table.lazy(original.implementation, **session).to_native()
        columns |= {"experiment": layout.experiment[row], "is_latest": layout.is_latest[row]}
        return cls(native, metrics, by, time, unit, mixed, control, level, across_segments, keys, columns)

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
        found = {name: as_list(key) for name, key in zip(names, keys.iter_columns(), strict=True)}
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
            "priors": {name: metric._describe_prior() for name, metric in self.metrics.items()},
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
        if self._across_segments < MISMATCH:
            warnings.append(
                f"Sample-ratio mismatch across groups (p < {MISMATCH}): their sizes lean the same way, though too "
                "little to show in any one, so the comparisons may be biased."
            )
        if self.mixed_units:
            warnings.append(f"Left out: {self.mixed_units:,} values of {self.unit!r} that are in several variants.")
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
        if self.unit is not None:
            kinds = (f"{name} is {_per(metric, self.unit)}" for name, metric in self.metrics.items())
            notes.append(f"n counts each {self.unit} once; {'; '.join(kinds)}.")
        for name, metric in self.metrics.items():
            if cap := getattr(metric, "cap", None):
                notes.append(f"{name} is capped at the {cap:g} quantile of all variants together.")
            notes.append(shown.prior_note(metric._describe_prior(), name, minimize=metric.minimize))
        notes.append(shown.risk_note("variant", [isinstance(metric, Conversion) for metric in self.metrics.values()]))
        return Report(header, rows, notes, labels=len(keys) + 2)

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
