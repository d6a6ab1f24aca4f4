"""Put each metric's columns, for the whole and for its segments, into one table of the caller's library."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tossup._display import json_number
from tossup.comparison.arms import COLUMNS
from tossup.tables.batches import DIFFERENCES, VERDICTS
from tossup.tables.days import TEXT

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.tables.batches import Batch, Results
    from tossup.tables.layout import Layout

OWN_COLUMNS = ("metric", "variant", "n", *COLUMNS, *DIFFERENCES, *VERDICTS, "srm_p_value", "note")


class Latest(NamedTuple):
    """One metric's posteriors at the end. Arrays have an entry for each of the rows that its batches point to."""

    batches: list[Batch]
    places: NDArray[np.intp]  # the row of the findings that each became
    trial_worth: Floats  # as for a `Prior`


class Findings(NamedTuple):
    layout: Layout
    results: list[Results]  # for each metric
    latest: list[Latest]
    across_segments: float  # the p-value of that sample-ratio check
    mixed_units: int


class Assembled(NamedTuple):
    keys: nw.DataFrame[Any]  # as `Cells.keys`, with a row for each of the table's
    columns: dict[str, NDArray[Any]]  # the table's other columns, "overall", "experiment", "is_latest" and "days_run"
    latest: dict[str, list[Latest]]  # by metric, with their places in the table


def assemble(parts: Sequence[Findings], metrics: Sequence[str]) -> Assembled:
    """The first part is of whole experiments, and any second of their segments."""
    keys, columns, latest = [], [], {metric: [] for metric in metrics}  # type: ignore[var-annotated]
    start = experiments = 0
    for layout, results, ends, *_ in parts:
        order = np.argsort(np.tile(layout.experiment, len(metrics)), kind="stable")
        metric, row = np.divmod(order, len(layout.experiment))
        blank, names = np.full(len(layout.slot), np.nan), {name: None for found in results for name in found}
        own = {name: np.concatenate([found.get(name, blank) for found in results])[order] for name in names}
        own |= {"metric": np.array(metrics, dtype=object)[metric], "overall": np.full(len(row), not start)}
        columns.append(own | {"experiment": experiments + layout.experiment[row], "is_latest": layout.is_latest[row]})
        keys.append(_keys(layout, row))
        for name, end, places in zip(metrics, ends, start + np.argsort(order).reshape(len(metrics), -1), strict=True):
            latest[name].append(end._replace(places=places[end.places]))
        start, experiments = start + len(row), experiments + layout.experiment[-1] + 1

    if len(parts) > 1:  # until it is hidden, an overall row borrows a segment, and so keeps the columns' types
        borrowed = nw.maybe_reset_index(keys[1][np.zeros(len(keys[0]), np.intp)])
        keys = [nw.maybe_reset_index(nw.concat([borrowed.with_columns(*keys[0].iter_columns()), keys[1]]))]
        columns[1] |= {name: np.zeros(len(columns[1]["n"]), bool) for name in columns[0].keys() - columns[1].keys()}
    merged = {name: np.concatenate([part[name] for part in columns]) for name in columns[0]}
    return Assembled(keys[0], merged | {name: merged[name] == 1 for name in merged.keys() & VERDICTS}, latest)


def _keys(layout: Layout, row: NDArray[np.intp]) -> nw.DataFrame[Any]:
    cells = layout.cells.keys
    groups = [name for name in cells.columns if name.startswith("by")]
    keys = nw.maybe_reset_index(cells.select(*groups, "variant")[layout.cell[row]])
    if not layout.has_days:
        return keys
    if cells.schema["day"] in TEXT:
        days = np.array([str(plain(day)) for day in layout.days], dtype=object)
        return keys.with_columns(_series("day", days[layout.day[row]], cells.implementation))
    first_cells = np.unique(layout.cell_day, return_index=True)[1]
    return keys.with_columns(nw.maybe_reset_index(cells[first_cells[layout.day[row]]])["day"])


def native_table(
    original: nw.DataFrame[Any] | nw.LazyFrame[Any],
    found: Assembled,
    by: Sequence[str],
    segments: Sequence[str],
    time: str | None,
) -> Any:
    keys, backend = found.keys, found.keys.implementation
    shown = [*["overall"] * bool(segments), *(name for name in OWN_COLUMNS if name in {*found.columns, "variant"})]
    table = keys.with_columns(*(_series(name, found.columns[name], backend) for name in shown if name != "variant"))
    renamed = {f"by{i}": name for i, name in enumerate([*by, *segments])}
    if segments:
        hidden = list(renamed)[len(by) :]
        table = table.with_columns(**{key: nw.when(~nw.col("overall")).then(nw.col(key)) for key in hidden})
    renamed |= {} if time is None else {"day": time}
    table = table.select(*renamed, *shown).rename(renamed)
    if original.implementation == backend:
        return table.to_native()
    session = {"session": original.to_native().sparkSession} if original.implementation.is_spark_like() else {}
    return table.lazy(original.implementation, **session).to_native()


def _series(name: str, values: NDArray[Any], backend: Any) -> nw.Series[Any]:
    if values.dtype == object:
        dtype = None if backend.is_pandas_like() else nw.String
        return nw.new_series(name, [text or None for text in values], dtype, backend=backend)
    if name == "n" and (values % 1 == 0).all():
        values = values.astype(np.int64)
    series = nw.new_series(name, values, backend=backend)
    return series.fill_nan(None) if values.dtype == float and not backend.is_pandas() else series


def plain(value: Any) -> Any:
    """As JSON would have it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return json_number(value)
    if isinstance(value, datetime.date):
        return value.isoformat().removesuffix("T00:00:00")
    return value if isinstance(value, str | int | None) else str(value)
