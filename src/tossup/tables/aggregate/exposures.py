"""From a table of exposures to a row for each unit, at its first."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import narwhals.stable.v2 as nw

from tossup.tables.aggregate.engines import float_literal, with_experiment_key
from tossup.tables.aggregate.source import PLACED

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
        units = engine.cached(source.roll_up(rows.select(*keys, *times), source.columns.by_keys, [], times))
    else:
        units = rows.with_columns(count=float_literal(1), placement=float_literal(PLACED))

    is_placed = nw.col("placement") == PLACED
    is_kept = is_placed if source.chosen is None else is_placed & source.chosen
    conditions = {"repeated": nw.col("count") > 1, **conditions}
    counts = engine.totals(
        units,
        units=engine.indicator(is_kept).sum(),
        mixed=(engine.indicator(~is_placed) / nw.col("placement").clip(1)).sum(),  # such a unit has that many rows
        **{name: engine.indicator(is_kept & condition).sum() for name, condition in conditions.items()},
    )
    if may_repeat or source.chosen is not None:
        units = units.filter(is_kept)
    others = [name for name in names if name not in (*keys, *times)]
    if may_repeat and others:
        # Fetch the other columns from each unit's first row. Among equally early rows the least values are taken, so
        # that all passes agree.
        rows, units, experiment = with_experiment_key(rows, units, source.columns.by_keys)
        on = ["unit", *times, *experiment]
        units = engine.group(rows.join(units.select(on), on=on), [*keys, *times], [], others)
    frame = engine.cached(units.select(names))
    source = replace(source, frame=frame, chosen=None, keys_may_be_null=False, may_have_mixed_units=False)
    return FirstExposures(source, {name: round(count) for name, count in counts.items()})
