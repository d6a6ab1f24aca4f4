"""Joins of events to units, on the column "unit".

An engine that is in memory would hash the keys again for each join and group-by. So there they are numbered once, and
the rest is done by position.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.aggregate.engines import float_array, with_arrays, with_experiment_key
from tossup.tables.moments import sum_by_code

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.tables.aggregate.engines import Engine, Frame

_UNKNOWN = -1  # the number of a unit that has no exposure


def with_numbered_units(engine: Engine, exposures: Frame, tables: Sequence[Frame]) -> list[Frame]:
    """The exposures and then the tables, with "unit" replaced by its number if they are in memory.

    The other functions here need that. The exposures' "unit" must never be missing.
    """
    if not engine.is_in_memory:
        return [exposures, *tables]
    frames = [frame.collect() for frame in (exposures, *tables)]
    keys = [frame["unit"].to_native() for frame in frames]
    codes: list[Any]
    if engine.kind.is_pandas():
        own, units = keys[0].factorize()
        codes = [own, *map(units.get_indexer, keys[1:])]
    elif engine.kind.is_polars():
        units = keys[0].unique()
        if len(units) == len(keys[0]):
            codes = [np.arange(len(units)), *(_places_in_polars(own, keys[0]) for own in keys[1:])]
        else:
            codes = [_places_in_polars(own, units) for own in keys]
    else:
        import pyarrow.compute as pc

        units = pc.unique(keys[0])
        codes = [pc.index_in(own, units).cast("int64").fill_null(_UNKNOWN).to_numpy() for own in keys]
    return [with_arrays(frame, {"unit": own}).lazy() for frame, own in zip(frames, codes, strict=True)]


def _places_in_polars(keys: Any, units: Any) -> Any:
    numbered = units.to_frame().lazy().with_row_index()
    joined = keys.to_frame().lazy().join(numbered, on="unit", how="left", maintain_order="left")
    return joined.collect(engine="streaming")["index"].cast(int).fill_null(_UNKNOWN).to_numpy()


def count_known(engine: Engine, events: Frame, exposures: Frame) -> int:
    """How many events are of a unit that has an exposure."""
    if engine.is_in_memory:
        known = events.select("unit").filter(nw.col("unit") != _UNKNOWN)
    else:
        known = events.select("unit").drop_nulls().join(exposures.select("unit"), on="unit", how="semi")
    return round(engine.totals(known, count=nw.len())["count"])


def with_their_units(engine: Engine, events: Frame, units: Frame, by: Sequence[str]) -> Frame:
    """Each event, with the columns of its unit in each experiment that has it."""
    if by or not engine.is_in_memory:
        return events.join(units, on="unit")
    table, theirs = events.collect(), units.collect()
    wanted, present = table["unit"].to_numpy(), theirs["unit"].to_numpy()
    row_of = np.full(max(wanted.max(initial=0), present.max(initial=0)) + 2, -1)  # the last is for _UNKNOWN
    row_of[present] = np.arange(len(present))
    rows = row_of[wanted]
    if (rows < 0).any():
        table, rows = table.filter(nw.new_series("kept", rows >= 0, backend=engine.kind)), rows[rows >= 0]
    if theirs.columns == ["unit"]:
        return table.lazy()
    parts = [nw.maybe_reset_index(part) for part in (table, theirs.drop("unit")[rows])]
    return nw.concat(parts, how="horizontal").lazy()


def with_sums(engine: Engine, units: Frame, events: Frame, by: Sequence[str], names: Sequence[str]) -> Frame:
    """Each unit, with the "count" of its events and the sums of some of their columns, none of which is missing."""
    if engine.is_in_memory and not by:
        table, rows = units.collect(), events.collect()
        wanted, codes = table["unit"].to_numpy(), rows["unit"].to_numpy()
        weights = {"count": None} | {name: float_array(rows, name) for name in names}
        sums = {name: sum_by_code(codes, own, wanted.max(initial=0) + 1)[wanted] for name, own in weights.items()}
        return with_arrays(table, sums).lazy()
    events, units, experiment = with_experiment_key(events, units, by)
    keys = ["unit", *experiment]
    joined = units.join(engine.group(events, keys, names, []), on=keys, how="left")
    return joined.with_columns(nw.col("count", *names).fill_null(0))
