"""Put each metric's columns, for the whole and for its segments, into one table of the caller's library."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tossup._display import json_number
from tossup.comparison.arms import COLUMNS
from tossup.tables.aggregate.engines import gathered, new_table, text_series
from tossup.tables.aggregate.keys import CodedColumn, combine_codes, day_text, representatives
from tossup.tables.estimate.batches import DIFFERENCES, VERDICTS
from tossup.tables.estimate.multiplicity import FINDINGS, finding_codes
from tossup.tables.notes import Code, Note
from tossup.tables.render.note_texts import by_row

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from tossup.tables.aggregate.engines import Engine
    from tossup.tables.aggregate.source import KeyColumns
    from tossup.tables.estimate.batches import Batch
    from tossup.tables.estimate.groupings import GroupingResult
    from tossup.tables.moments import Indices

RESULT_COLUMNS = ("metric", "variant", "n", *COLUMNS, *DIFFERENCES, "finding", *VERDICTS, "srm_p_value", "note")
ALL = -1  # the code of a segment column in a row that is about all of its values


class Latest(NamedTuple):
    """One metric's posteriors at the end, in one grouping."""

    batches: list[Batch]
    table_rows: Indices  # for each row of the grouping's layout, the row of the table that it became


class Assembled(NamedTuple):
    """Arrays have an entry for each row of the table."""

    keys: dict[str, CodedColumn]  # the columns of `by`, `segments` and `time` by the user's names
    variant: CodedColumn
    # The table's other columns, and these, which it does not always show:
    #   overall                whether the row is of a whole experiment
    #   look                   a number that the rows of one group on one day share
    #   is_latest              whether that day is the group's last
    #   fades                  whether a note says that the gain fades
    #   has_unplanned_change   whether the split has changed, with no ramp declared
    #   metric_code, finding_code   the positions of those among the metrics and in `FINDINGS`
    columns: dict[str, NDArray[Any]]
    latest: dict[str, list[Latest]]  # by metric
    notes: list[Note]  # whose rows are the table's


def assemble(parts: Sequence[GroupingResult], metrics: Sequence[str], names: KeyColumns, level: float) -> Assembled:
    """Join the groupings into one table. The first part is of whole experiments, and the last is the finest."""
    finest, pieces = parts[-1].keys, []
    coded = {key: finest.groups[key] for key in (*names.by_keys, *names.segment_keys)} | {"variant": finest.variant}
    if finest.day is not None:
        coded["day"] = finest.day
    codes: dict[str, list[Indices]] = {key: [] for key in coded}
    latest: dict[str, list[Latest]] = {metric: [] for metric in metrics}
    notes: list[Note] = []
    start = looks = 0
    for part in parts:
        layout = part.layout
        # Each metric's rows are listed in turn, and then sorted by look. That gives the order (look, metric, variant).
        order = np.argsort(np.tile(layout.look, len(metrics)), kind="stable")
        metric, row = np.divmod(order, layout.size)
        piece = {name: np.concatenate(values)[order] for name, values in _metric_columns(part).items()}
        piece |= {
            "metric": np.array(metrics, dtype=object)[metric],
            "metric_code": metric,
            "overall": np.full(len(row), not part.segments),
            "look": looks + layout.look[row],
            "is_latest": layout.is_latest[row],
            "has_unplanned_change": part.has_unplanned_change[row],
        }
        if len(names.segments) > 1:
            piece["split_by"] = np.full(len(row), ", ".join(str(names.keys()[key]) for key in part.segments), object)
        pieces.append(piece)

        own = {key: part.keys.groups[key].take(layout.cell[row]) for key in (*names.by_keys, *part.segments)}
        own["variant"] = part.keys.variant._replace(codes=layout.variant[row])
        if part.keys.day is not None:
            own["day"] = part.keys.day._replace(codes=layout.day[row])
        for key, column in coded.items():
            codes[key].append(own[key].codes_among(column) if key in own else np.full(len(row), ALL))

        places_by_metric = representatives(order).reshape(len(metrics), -1)  # the inverse of that order
        for name, result, places in zip(metrics, part.results, places_by_metric, strict=True):
            latest[name].append(Latest(result.latest, start + places))
            notes += [note._replace(rows=start + places[note.rows]) for note in result.notes]
        start, looks = start + len(row), looks + layout.look[-1] + 1

    columns = pieces[0]
    if len(pieces) > 1:  # a design's verdicts, and the lifts without their prior, are of the whole alone
        columns = {
            name: np.concatenate([piece.get(name, np.zeros(len(piece["n"]), bool)) for piece in pieces])
            for name in columns
        }
    keys = {key: column._replace(codes=np.concatenate(codes[key])) for key, column in coded.items()}
    variant = keys.pop("variant")
    columns["note"] = by_row(notes, start)
    if "prob_beats_control" in columns:
        family = columns["look"]
        if len(parts) > 1:  # An experiment's segments on one day are in the same family as its overall rows.
            family = combine_codes(
                np.zeros_like(family), *(keys[key].codes for key in keys if key not in names.segment_keys)
            )
        columns |= _finding_columns(columns, family, level)
    by_users_name = {names.keys()[key]: column for key, column in keys.items()}
    return Assembled(keys=by_users_name, variant=variant, columns=columns, latest=latest, notes=notes)


def _finding_columns(columns: dict[str, NDArray[Any]], family: Indices, level: float) -> dict[str, NDArray[Any]]:
    chance, is_overall = columns["prob_beats_control"], columns["overall"]
    own_chance = np.where(is_overall, columns.get("own_prob_beats_control", chance), chance)
    codes = finding_codes(chance, own_chance, family, is_overall, rate=1 - level)
    return {"finding_code": codes, "finding": np.array(FINDINGS, object)[codes]}


def _metric_columns(part: GroupingResult) -> dict[str, list[NDArray[Any]]]:
    size = part.layout.size
    names = dict.fromkeys(name for result in part.results for name in result.columns)
    blank = np.full(size, np.nan)
    columns = {name: [result.columns.get(name, blank) for result in part.results] for name in names}
    for result in part.results:
        fades = np.zeros(size, bool)
        for note in result.notes:
            fades[note.rows] |= note.code in (Code.LIFT_FADES, Code.LIFT_RISES)  # a gain on a metric to minimise rises
        columns.setdefault("fades", []).append(fades)
    return columns


def shown_columns(found: Assembled, *, has_segments: bool) -> list[str]:
    """The names of the table's columns, after its keys."""
    names = ["overall", "split_by", *RESULT_COLUMNS] if has_segments else RESULT_COLUMNS
    return [name for name in names if name == "variant" or name in found.columns]


def native_table(engine: Engine, found: Assembled, metrics: Sequence[str], *, has_segments: bool) -> Any:
    """The table that the user sees, as a frame of their own library."""
    backend = found.variant.column.implementation
    data = {name: _key_column(key) for name, key in found.keys.items()}
    for name in shown_columns(found, has_segments=has_segments):
        if name == "variant":
            data[name] = gathered(found.variant.column, found.variant.codes)
        elif name == "metric":
            data[name] = gathered(text_series(list(metrics), backend), found.columns["metric_code"])
        elif name == "finding":
            data[name] = gathered(text_series(list(FINDINGS), backend), found.columns["finding_code"])
        elif found.columns[name].dtype == object:
            written = np.flatnonzero(found.columns[name] != "")
            codes = np.zeros(len(found.columns[name]), np.intp)
            codes[written] = np.arange(1, len(written) + 1)
            data[name] = gathered(text_series([None, *found.columns[name][written]], backend), codes)
        else:
            values = found.columns[name]
            data[name] = values.astype(np.int64) if name == "n" and (values == np.floor(values)).all() else values
    return engine.as_users_frame(new_table(data, backend))


def _key_column(key: CodedColumn) -> Any:
    """A column of keys, with null in each row that is about all of its values.

    Such a row first borrows a value and then hides it, so that the column keeps its type.
    """
    values, is_shown = gathered(key.column, np.maximum(key.codes, 0)), key.codes != ALL
    if is_shown.all():
        return values
    table = new_table({"key": values, "is_shown": is_shown}, key.column.implementation)
    return gathered(table.select(nw.when(nw.col("is_shown")).then(nw.col("key")))["key"], np.arange(len(is_shown)))


def json_value(value: Any) -> Any:
    """The value as a JSON type."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return json_number(value)
    if isinstance(value, datetime.date):
        return day_text(value)
    return value if isinstance(value, str | int | None) else str(value)
