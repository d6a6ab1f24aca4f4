"""From a table of exposures to a row for each unit, at its first."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.engines import label, whole_float
from tossup.tables.aggregate.source import SOUND

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tossup.tables.aggregate.engines import Frame
    from tossup.tables.aggregate.source import Source


class FirstExposures(NamedTuple):
    units: Source  # with the time at which each was "exposed", if there are times
    # Of those "units", the "repeated" ones, the "mixed" ones that are left out, and those that meet each condition.
    counts: dict[str, int]


def first_exposures(
    source: Source, rows: Frame, conditions: Mapping[str, nw.Expr], *, may_repeat: bool
) -> FirstExposures:
    """`rows` are those of the source that have a variant, a unit and any time. A unit's segments are its first row's.

    The units that meet each of the `conditions` are counted too, in the same pass.
    """
    engine, names = source.engine, rows.collect_schema().names()
    keys = [*source.columns.by_keys, "variant", "unit"]
    times = ["exposed"] if "exposed" in names else []
    if may_repeat:
        units = engine.kept(source.roll_up(rows.select(*keys, *times), source.columns.by_keys, [], times))
    else:
        units = rows.with_columns(count=whole_float(1), standing=whole_float(SOUND))

    is_sound = nw.col("standing") == SOUND
    is_kept = is_sound if source.chosen is None else is_sound & source.chosen
    conditions = {"repeated": nw.col("count") > 1, **conditions}
    counts = engine.totals(
        units,
        units=engine.indicator(is_kept).sum(),
        mixed=(engine.indicator(~is_sound) / nw.col("standing").clip(1)).sum(),  # such a unit has that many rows
        **{name: engine.indicator(is_kept & condition).sum() for name, condition in conditions.items()},
    )
    if may_repeat or source.chosen is not None:
        units = units.filter(is_kept)
    others = [name for name in names if name not in (*keys, *times)]
    if may_repeat and others:  # of rows that are equally early, the least values are taken, so that all passes agree
        on = ["unit", *times]
        if by := source.columns.by_keys:
            rows, units = (part.with_columns(experiment=label(by)) for part in (rows, units))
            on.append("experiment")
        units = engine.group(rows.join(units.select(on), on=on), [*keys, *times], [], others)
    frame = engine.kept(units.select(names))
    source = replace(source, frame=frame, chosen=None, keys_may_be_null=False, may_have_mixed_units=False)
    return FirstExposures(source, {name: round(count) for name, count in counts.items()})
