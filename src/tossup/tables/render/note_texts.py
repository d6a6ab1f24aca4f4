"""The words for each note."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._display import number
from tossup.comparison import cells
from tossup.tables.notes import Code, Note

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tossup.tables.aggregate.passes import BadRow


def _either(columns: Sequence[str]) -> str:
    return " or ".join(map(repr, columns))


def _such_as(row: BadRow | None) -> str:
    if row is None:
        return ""
    values = " and ".join(f"{column} = {value:.15g}" for column, value in row.values if value is not None)
    if row.position is not None:
        return f", such as the row at position {row.position:,}" + (f", with {values}" if values else "")
    return f", such as the row with {values}" if values else ""


def _impossible(columns: Sequence[str], rule: str, row: BadRow | None) -> str:
    advice = "correct such rows, or set impossible to 'drop'"
    return f"this variant has impossible values in {_either(columns)}{_such_as(row)}: {rule}; {advice}"


def _unplaced(has_days: bool, has_units: bool) -> str:
    keys = ["variant"]
    if has_days:
        keys.append("time")
    if has_units:
        keys.append("unit")
    return f"rows with no {' or no '.join(keys)} are left out"


def _trend(verb: str) -> Callable[[float, float], str]:
    def text(first: float, last: float) -> str:
        start, end = (f"{100 * lift:+.1f}%" if abs(lift) < 10 else number(lift, percent=True) for lift in (first, last))
        return f"its lift {verb} over the days, from {start} in the first third of them to {end} in the last"

    return text


_TEXTS: dict[Code, str | Callable[..., str]] = {
    Code.MISSING: lambda columns: (
        f"this variant has missing values in {_either(columns)}; fill them, or set missing to 'drop' or 'zero'"
    ),
    Code.NOT_FINITE: lambda columns: f"this variant has infinite or overflowing values in {_either(columns)}",
    Code.IMPOSSIBLE: _impossible,
    Code.NO_COMPLETE_ROWS: "this variant has no complete rows",
    Code.ALL_WAITING: "this variant has no unit whose window has passed",
    Code.NO_EXPOSURE: "this variant has no exposure",
    Code.DENOMINATOR_NEAR_ZERO: "this variant has a denominator too near 0 to divide by",
    Code.NOTHING_IN_COMMON: "this variant shares no day or stratum with the control, or with the largest variant",
    Code.TOO_FEW_ROWS: "this variant has too few rows to estimate a variance",
    Code.TOO_FEW_UNITS: "this variant has too few units to estimate a variance",
    Code.TOO_FEW_BEYOND_QUANTILE: "this variant has too few values beyond its quantile",
    Code.NO_VARIANCE: "this variant has no variance, so the uncertainty of its mean is unknown",
    Code.NO_PRIOR_FROM_ZERO: "this variant's quantile is 0, so it has no lift to pool under a lift prior",
    Code.OUT_OF_RANGE: "this variant is past the range that can be integrated",
    Code.RIVAL_HAS_NO_ESTIMATE: "another variant has no estimate, so none can be called best",
    Code.ONLY_VARIANT: "it is the only variant",
    Code.CONTROL_ABSENT: "the control is absent",
    Code.CONTROL_HAS_NO_ESTIMATE: "the control has no estimate",
    Code.OVERRULED: cells.OVERRULED,
    Code.INFINITE_RISK: cells.INFINITE_RISK,
    Code.INFINITE_LIFT: cells.INFINITE_LIFT,
    Code.NO_LIFT_FROM_ZERO: "there is no lift from 0",
    Code.DOMINANT_ROWS: "one or two rows hold most of its variance; cap= would limit them",
    Code.DOMINANT_ROWS_UNDER_CAP: "one or two rows hold most of its variance; a lower cap would limit them",
    Code.COVARIATE_UNBALANCED: lambda column: (
        f"the covariate {column!r} differs between the variants far beyond chance, so it is not used"
    ),
    Code.MISSING_DROPPED: "rows with missing values are left out",
    Code.MISSING_EVENTS_DROPPED: "events with missing values are left out of their units",
    Code.IMPOSSIBLE_DROPPED: lambda columns, _, row: (
        f"rows with impossible values in {_either(columns)} are left out{_such_as(row)}"
    ),
    Code.UNPLACED: _unplaced,
    Code.LIFT_FADES: _trend("fades"),
    Code.LIFT_GROWS: _trend("grows"),
    Code.LIFT_FALLS: _trend("falls"),
    Code.LIFT_RISES: _trend("rises"),
    Code.UNSIZED: "with one row for each variant, the sample-ratio check needs a column of users as n",
    Code.SPLIT_LACKS_AN_ARM: "a variant in the split has no rows here, which the sample-ratio check leaves out",
    Code.OVERDISPERSED: lambda kind: f"counts vary more than {kind} ones would, so intervals are widened to match",
    Code.SPLIT_CHANGED: "the split changed, so variants are compared within each day",
    Code.FEWER_DAYS: "it ran on only some of the days: its lift is of those, and its estimate is scaled to the others'",
    Code.TIED_QUANTILE: "its quantile lies within a run of equal values",
    Code.MISMATCH_ON_A_DAY: "the variants' sizes do not fit the split on at least one day",
    Code.MISMATCH_AMONG_KEPT: "the variants' sizes do not fit the split among the rows that are left",
}


def text_of(note: Note) -> str:
    text = _TEXTS[note.code]
    return text if isinstance(text, str) else text(*note.details)


def by_row(notes: Sequence[Note], size: int) -> NDArray[Any]:
    """Each row's notes as one text, which may be empty."""
    texts, has_note = np.full(size, "", dtype=object), np.zeros(size, bool)
    for note in notes:
        text, has_others = text_of(note), has_note[note.rows]
        texts[note.rows[has_others]] += f"; {text}"
        texts[note.rows[~has_others]] = text
        has_note[note.rows] = True
    return texts
