"""`Source`: the rows that an analysis is about, with the metrics' columns as floats.

The user's columns are renamed at once, to "variant", "day", "unit", "by0", "segment0", "value0" and so on. After that
no name can clash with one that we add, or be read by an engine as syntax.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup._checks import real_array
from tossup.tables.aggregate.days import with_day_keys
from tossup.tables.aggregate.engines import (
    TEXT,
    Engine,
    Frame,
    Table,
    distinct_rows,
    float_array,
    units_in_duckdb,
    with_experiment_key,
)
from tossup.tables.aggregate.keys import CodedColumn, value_rows
from tossup.tables.needs import EACH_EVENT

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup._checks import Floats
    from tossup.tables.needs import Impossible, Needs

# The values of the column "placement". A row is unplaced if it lacks a variant, a day or a unit. A value above PLACED
# marks a unit that is in several variants, and is the number of rows that the unit has.
UNPLACED, PLACED = -1, 0

_YES, _NO = ["1", "true", "t", "yes", "y"], ["0", "false", "f", "no", "n"]


class KeyColumns(NamedTuple):
    """The user's names for the columns that say where a row belongs."""

    variant: str
    by: tuple[str, ...]
    segments: tuple[str, ...]
    time: str | None
    unit: str | None

    @property
    def by_keys(self) -> tuple[str, ...]:
        """Our own names for the columns of `by`."""
        return tuple(f"by{i}" for i in range(len(self.by)))

    @property
    def segment_keys(self) -> tuple[str, ...]:
        return tuple(f"segment{i}" for i in range(len(self.segments)))

    def keys(self) -> dict[str, str]:
        """The user's names by our own."""
        keys = dict(zip((*self.by_keys, *self.segment_keys), (*self.by, *self.segments), strict=True))
        named = {"variant": self.variant, "day": self.time, "unit": self.unit}
        return keys | {key: column for key, column in named.items() if column is not None}


class NumericColumn(NamedTuple):
    """One of the frame's columns of floats."""

    name: str
    may_be_null: bool
    may_be_nan: bool  # as well, in an engine that tells the two apart
    is_boolean: bool


@dataclass(frozen=True)
class Source:
    """The rows, and what is known about them. `frame` has the `KeyColumns` and each column that a metric needs."""

    engine: Engine
    frame: Frame
    columns: KeyColumns
    values: Mapping[str, NumericColumn]  # by the user's names
    covariates: Mapping[str, NumericColumn]  # the same, unless the values come from a table of events
    texts: Mapping[str, str]  # our names for the covariates that hold text
    needs: Sequence[Needs]  # for each metric, with `missing` filled in
    impossible: Impossible
    is_cumulative: bool
    chosen: nw.Expr | None  # whether a row's variant is among those to compare
    keys_may_be_null: bool
    may_have_mixed_units: bool
    days: CodedColumn | None = None  # if "day" holds their codes, in which the last stands for a missing day
    # Where each unit's values are known all at once, a row for each: its keys, its "cohort" and its covariates. `frame`
    # then has only their events, so a unit may have no rows there.
    units: Frame | None = None
    # Whether `frame` also has rows that do not count as events: exposures, or events in a lookback.
    # Their "is_event" is 0.
    has_other_rows: bool = False
    constants: tuple[str, ...] = ()  # added columns that are the same for all of a unit's rows

    @classmethod
    def read(
        cls,
        native: Any,
        columns: KeyColumns,
        needs: Sequence[Needs],
        variants: Sequence[Any] | None,
        impossible: Impossible,
        *,
        is_cumulative: bool,
        others: Mapping[str, str] | None = None,
    ) -> Self:
        """Check and rename the user's columns. `others` maps our names to further columns, which are kept as is."""
        engine, keys = Engine(native), columns.keys()
        required = [metric for metric in needs if metric.window is None]
        covariates = [column for metric in needs for column in metric.covariates]
        frame, values, texts = read_values(engine, {**keys, **(others or {})}, required, covariates, prefix="value")
        schema = frame.collect_schema()
        if columns.time is not None:
            frame = with_day_keys(engine, frame, columns.time, schema["day"], exact=is_cumulative)

        placing = [key for key in ("variant", "day", "unit") if key in keys]
        has_units = columns.unit is not None
        return cls(
            engine=engine,
            frame=frame.lazy(),
            columns=columns,
            values=values,
            covariates=values,
            texts=texts,
            needs=needs,
            impossible=impossible,
            is_cumulative=is_cumulative,
            chosen=None if variants is None else _among(variants, schema["variant"]),
            keys_may_be_null=not (engine.is_in_memory and has_units) or any(frame[k].null_count() for k in placing),
            may_have_mixed_units=has_units,
        )

    @property
    def has_units(self) -> bool:
        return self.columns.unit is not None

    @property
    def has_days(self) -> bool:
        return self.columns.time is not None

    @property
    def has_running_totals(self) -> bool:
        """Whether a unit's values change from day to day."""
        return self.has_units and self.has_days and self.units is None

    def is_placed(self, *, with_day: bool = True) -> nw.Expr:
        """Whether a row has its variant, and its unit and day if there are such columns."""
        is_placed = ~nw.col("variant").is_null()
        if self.has_units:
            is_placed &= ~nw.col("unit").is_null()
        if self.has_days and with_day:
            is_placed &= ~nw.col("day").is_null() if self.days is None else nw.col("day") < self._dated_codes
        return is_placed

    @property
    def _dated_codes(self) -> int:
        assert self.days is not None
        return len(self.days.values) - int(self.days.has_missing)

    def chosen_rows(self) -> Frame:
        return self.frame if self.chosen is None else self.frame.filter(self.chosen)

    def placement(self, *, with_day: bool = True) -> nw.Expr:
        """Each row's PLACED or UNPLACED."""
        return self.is_placed(with_day=with_day).cast(nw.Int32) + UNPLACED

    def roll_up(self, events: Frame, groups: Sequence[str], sums: Sequence[str], least: Sequence[str]) -> Frame:
        """A row for each unit in each of these groups, as from `Engine.group`, with its "variant" and "placement"."""
        placement = self.placement(with_day=False)
        if self.may_have_mixed_units and self.engine.kind.is_duckdb():
            units = units_in_duckdb(events, groups, sums, least)
            is_mixed = ~nw.col("unit").is_null() & nw.col("has_several")
            return units.with_columns(placement=nw.when(is_mixed).then(1).otherwise(placement))
        units = self.engine.group(events, [*groups, "variant", "unit"], sums, least).with_columns(placement=placement)
        if not self.may_have_mixed_units:
            return units
        # Count each unit's placed rows. It has one for each variant that it is in.
        units = units.with_columns(copies=nw.col("placement") - UNPLACED)
        units = self.engine.summed_over(units, "copies", [*groups, "unit"])
        is_mixed = (nw.col("placement") == PLACED) & (nw.col("copies") > 1)
        return units.with_columns(placement=nw.when(is_mixed).then(nw.col("copies")).otherwise(nw.col("placement")))

    def without_mixed_units(self) -> tuple[Self, int]:
        """The source less the units that are in several variants of an experiment, and their number."""
        by = self.columns.by_keys
        units = self.roll_up(self.frame.select(*by, "variant", "unit"), by, [], [])
        mixed = distinct_rows(units.filter(nw.col("placement") > PLACED), [*by, "unit"])
        count = int(float_array(self.engine.collect(mixed.select(nw.len())), "len")[0])
        frame = self.frame
        if count:
            frame, mixed, experiment = with_experiment_key(frame, mixed, by)
            if experiment:
                on = [*experiment, "unit"]
                frame = frame.join(mixed.select(on), on=on, how="anti").drop(experiment)
            else:
                frame = frame.join(mixed, on="unit", how="anti")
        return replace(self, frame=frame, may_have_mixed_units=False), count

    def with_ordered_days(self) -> Self:
        """With days that running totals can follow. Text need not sort as its dates do."""
        if self.days is not None:
            return self
        if self.engine.has_windows and self.frame.collect_schema()["day"] not in (*TEXT, nw.Object):
            return self
        found = []

        def codes(distinct: Table) -> dict[str, Floats]:
            found.append(CodedColumn.of_days(distinct, exact=False))
            return {"code": found[0].codes.astype(float)}

        frame = self.engine.with_constants(self.frame, ["day"], codes).drop("day").rename({"code": "day"})
        return replace(self, frame=frame, days=found[0])

    def with_constants(
        self, keys: Sequence[str], tables: Mapping[str, Mapping[tuple[Any, ...], float]], default: float
    ) -> tuple[Self, dict[str, nw.Expr]]:
        """Look some numbers up by each row's keys. It gives the source that has them, and an expression for each.

        `tables` maps the name of each number to its value for each combination of the keys.
        """
        if not keys or not tables:
            return self, {name: nw.lit(float(table.get((), default)), nw.Float64) for name, table in tables.items()}
        names = {name: f"constant{len(self.constants) + i}" for i, name in enumerate(tables)}

        def look_up(distinct: Table) -> dict[str, Floats]:
            rows = value_rows(distinct, keys)
            return {names[name]: np.array([t.get(row, default) for row in rows], float) for name, t in tables.items()}

        frame = self.frame
        if self.units is None or set(keys) <= set(frame.collect_schema()):  # events have only the keys that they need
            frame = self.engine.with_constants(frame, keys, look_up)
        units = None if self.units is None else self.engine.with_constants(self.units, keys, look_up)
        source = replace(self, frame=frame, units=units, constants=(*self.constants, *names.values()))
        return source, {name: nw.col(column) for name, column in names.items()}


def read_values(
    engine: Engine, keys: Mapping[str, Any], needs: Sequence[Needs], covariates: Sequence[str], *, prefix: str
) -> tuple[Any, dict[str, NumericColumn], dict[str, str]]:
    """A frame of some keys, these metrics' columns and some covariates; then its `values` and its `texts`."""
    required = [column for metric in needs for column in metric.required if column != EACH_EVENT]
    names = {column: f"{prefix}{i}" for i, column in enumerate(dict.fromkeys([*required, *covariates]))}
    frame = engine.select({**keys, **{name: column for column, name in names.items()}})
    schema = frame.collect_schema()

    texts, changes = {}, {}
    for column, name in names.items():
        if schema[name] not in TEXT:
            _require_numbers(frame, name, column, schema[name])
        elif column not in required:
            texts[column], changes[name] = name, nw.col(name).cast(nw.String)
        elif all(metric.is_binary for metric in needs if column in (*metric.required, *metric.covariates)):
            changes[name] = _from_words(engine, nw.col(name))
        else:
            raise TypeError(f"column {column!r} holds {schema[name]} values; a metric needs numbers or booleans")
    if changes:
        frame = frame.with_columns(**changes)
    frame = engine.as_floats(frame, [n for n in names.values() if n not in changes and schema[n] != nw.Float64])
    values = {c: _describe(engine, frame, name, schema[name]) for c, name in names.items() if c not in texts}
    return frame, values, texts


def _require_numbers(frame: Any, name: str, column: str, dtype: nw.dtypes.DType) -> None:
    if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
        raise TypeError(f"column {column!r} holds {dtype} values; a metric needs numbers or booleans")
    if dtype == nw.Object and isinstance(frame, nw.DataFrame):
        real_array(frame.get_column(name).drop_nulls().to_numpy(), f"column {column!r}")


def _from_words(engine: Engine, values: nw.Expr) -> nw.Expr:
    """1 for a yes and 0 for a no. Any other word is -1, which is impossible."""
    text = values.cast(nw.String).str.replace_all(r"^\s+|\s+$", "").str.to_lowercase().fill_null("")
    yes, no = (engine.indicator(text.is_in(words)) for words in (_YES, _NO))
    return nw.when(text != "").then(2 * yes + no - 1)


def _describe(engine: Engine, frame: Any, name: str, dtype: nw.dtypes.DType) -> NumericColumn:
    """Find out what a column may hold. Knowing that one in memory lacks no values saves a test in every sum."""
    may_be_null, may_be_nan = True, not (dtype.is_integer() or dtype == nw.Boolean or dtype in TEXT)
    if engine.kind.is_pandas():
        may_be_null = bool(np.isnan(float_array(frame, name)).any())
        may_be_nan = may_be_null and not isinstance(frame.to_native()[name].dtype, np.dtype)  # where NaN is null
    elif engine.is_in_memory:
        column = frame.get_column(name)
        may_be_null = bool(column.null_count())
        may_be_nan = may_be_nan and bool(column.is_nan().any())
    return NumericColumn(name, may_be_null=may_be_null, may_be_nan=may_be_nan, is_boolean=dtype == nw.Boolean)


def _among(variants: Sequence[Any], dtype: nw.dtypes.DType) -> nw.Expr:
    """Whether a row's variant is one of these."""
    kind: type = object
    if dtype in TEXT:
        kind = str
    elif dtype.is_numeric():
        kind = numbers.Real
    if unexpected := [name for name in variants if not isinstance(name, kind)]:
        raise ValueError(f"variants has {unexpected[0]!r}, but the variant column holds {dtype} values")
    return (nw.col("variant").cast(nw.String) if dtype in TEXT else nw.col("variant")).is_in(variants)
