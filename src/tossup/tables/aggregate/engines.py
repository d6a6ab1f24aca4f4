"""The operations that narwhals does not offer alike in every engine, or offers too slowly.

A `Frame` is lazy, and may be too large for memory. A `Table` is in memory. "Native" means the engine's own type,
without narwhals' wrapper. Each special case here says which engine it is for, and why.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import narwhals.stable.v2 as nw
import numpy as np

from tossup._checks import listing
from tossup._core.models.accumulation import totals_before
from tossup.tables.moments import sum_by_code

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from tossup._checks import Floats
    from tossup.tables.moments import Indices

Frame: TypeAlias = "nw.LazyFrame[Any]"
Table: TypeAlias = "nw.DataFrame[Any]"
Series: TypeAlias = "nw.Series[Any]"
FrameT = TypeVar("FrameT", "nw.LazyFrame[Any]", "nw.DataFrame[Any]")

TEXT = (nw.String, nw.Categorical, nw.Enum)

# `join_key` uses these ASCII control characters, which labels are not expected to hold.
_NULL_MARK = "\x1e"
_SEPARATOR = "\x1f"
# Integer keys under this many times the number of rows are numbered by a table, which is quicker than hashing.
_DENSE_RANGE = 4


class Engine:
    """The library that holds the user's frame."""

    def __init__(self, native: Any, subject: str = "the data") -> None:
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            kinds = "pandas, Polars, PyArrow, DuckDB, Dask, PySpark or Ibis"
            raise TypeError(f"{subject} must be a frame from {kinds}, not {type(native).__name__}")
        self.original, self.kind = frame, frame.implementation
        self.is_in_memory = isinstance(frame, nw.DataFrame)
        self.is_dask = type(native).__module__.startswith("dask")
        self.library = "dask" if self.is_dask else str(self.kind)

    def select(self, sources: Mapping[str, str]) -> Any:
        """Pick columns under new names, in engines that would read a dot, a quote or a star in one as syntax."""
        frame, native = self.original, self.original.to_native()
        present = frame.columns if isinstance(frame, nw.DataFrame) else frame.collect_schema().names()
        for name in sources.values():
            if name not in present:
                raise ValueError(f"there is no column {name!r}; the columns are {listing(present)}")
        places = {alias: present.index(name) for alias, name in sources.items()}
        if self.kind.is_duckdb():
            native = native.select(", ".join(f"#{place + 1} AS {alias}" for alias, place in places.items()))
        elif self.kind.is_pyarrow():
            native = native.from_pydict(
                {alias: _decoded_arrow(native.column(place)) for alias, place in places.items()}
            )
        elif self.kind.is_pandas():
            native = pandas_frame({alias: native.iloc[:, place].array for alias, place in places.items()})
        else:
            if self.kind.is_spark_like():
                frame = nw.from_native(native.toDF(*(f"column{i}" for i in range(len(present)))))
            return frame.select(**{alias: nw.nth(place) for alias, place in places.items()})
        return nw.from_native(native)

    def as_floats(self, frame: Any, names: Sequence[str]) -> Any:
        """Cast these columns to floats. In their own types, small integers would overflow when they are multiplied.

        Arrow will not round a large integer unless it is told to.
        """
        if not names:
            return frame
        if self.kind.is_pyarrow():
            native = frame.to_native()
            for name in names:
                column = native[name].cast("float64", safe=False)
                native = native.set_column(native.column_names.index(name), name, column)
            return nw.from_native(native)
        if self.kind.is_pandas():
            native = frame.to_native()
            for name in names:  # the frame is our own, from `select`
                native[name] = native[name].to_numpy(float, na_value=np.nan)
            return nw.from_native(native)
        schema = frame.collect_schema() if self.kind.is_ibis() else {}
        floats = []
        for name in names:
            is_ibis_boolean = schema.get(name) == nw.Boolean
            floats.append(self.indicator(nw.col(name)) if is_ibis_boolean else _as_float(nw.col(name)))
        return frame.with_columns(floats)

    def indicator(self, condition: nw.Expr) -> nw.Expr:
        """1.0 where the condition holds, and 0.0 where it does not. PostgreSQL casts a boolean only to an integer."""
        return _as_float(condition.cast(nw.Int32) if self.kind.is_ibis() else condition)

    def with_days(self, frame: Any, dtype: nw.Datetime) -> Any:
        """Cut the timestamps in "day" to their days, by the wall clock of their zone or of the engine's session."""
        day = nw.col("day")
        if self.kind.is_spark_like() or self.kind.is_ibis():
            return frame.with_columns(day.cast(nw.Date))
        if dtype.time_zone is None:
            return frame.with_columns(day.dt.truncate("1d"))
        if self.kind.is_pandas():  # pandas 2 takes the zone off an Arrow timestamp by moving it to UTC
            frame = nw.from_native(frame.to_native().astype({"day": f"datetime64[us, {dtype.time_zone}]"}))
        return frame.with_columns(day.dt.replace_time_zone(None).dt.truncate("1d"))  # some days have no midnight

    def with_timestamps(self, frame: Frame, name: str) -> Frame:
        """Convert a column of dates, or of ISO text with no zone, to timestamps."""
        column = nw.col(name)
        if self.kind.is_pandas() or self.is_dask:
            library = importlib.import_module("dask.dataframe" if self.is_dask else "pandas")
            native = frame.to_native()
            return nw.from_native(native.assign(**{name: library.to_datetime(native[name], format="ISO8601")})).lazy()  # type: ignore[no-any-return]
        if self.kind.is_polars() and frame.collect_schema()[name] in TEXT:
            return frame.with_columns(column.cast(nw.String).str.to_datetime())
        return frame.with_columns(column.cast(nw.Datetime("us")))

    @property
    def result_backend(self) -> Any:
        """The library of the tables that `collect` gives."""
        if self.is_dask:
            return nw.Implementation.PANDAS
        return self.kind if self.is_in_memory or self.kind.is_polars() else nw.Implementation.PYARROW

    def cached(self, frame: Frame) -> Frame:
        """Work a frame out once, if it is in memory, because several passes will read it. A lazy one stays lazy."""
        return frame.collect().lazy() if self.is_in_memory else frame

    def totals(self, frame: Frame, **terms: nw.Expr) -> dict[str, float]:
        """The values of some aggregations of a whole frame."""
        if self.kind.is_ibis():  # PostgreSQL may give a decimal where Ibis expects a float
            terms = {name: term * float_literal(1) for name, term in terms.items()}
        table = self.collect(frame.select(**terms))
        return {name: float(float_array(table, name)[0]) for name in terms}

    def collect(self, frame: Frame) -> Table:
        """Run a query. Polars is told to stream, since it might otherwise read a lazy frame whole."""
        options: dict[str, Any] = {"engine": "streaming"} if self.kind.is_polars() and not self.is_in_memory else {}
        return frame.collect(**options)

    def group(self, frame: Frame, keys: Sequence[str], sums: Sequence[str], least: Sequence[str]) -> Frame:
        """For each combination of the keys, the "count" of its rows, and some columns' sums and least values."""
        if not self.kind.is_pandas():
            totals = *(nw.col(name).sum() for name in sums), *(nw.col(name).min() for name in least)
            return frame.group_by(keys).agg(nw.len().alias("count"), *totals)
        table = frame.collect()
        native, (codes, representatives) = table.to_native(), number_rows(table, keys)
        columns = {key: native[key].array.take(representatives) for key in keys} | _pandas_sums(native, sums, codes)
        for name in least:
            if native[name].dtype == float:
                columns[name] = np.full(len(representatives), np.nan)
                np.fmin.at(columns[name], codes, native[name].to_numpy())
                continue
            ranks, values = native[name].factorize(sort=True)
            lowest = np.full(len(representatives), len(values))
            np.minimum.at(lowest, codes, np.where(ranks < 0, len(values), ranks))
            columns[name] = values.array.take(np.where(lowest < len(values), lowest, -1), allow_fill=True)
        return nw.from_native(pandas_frame(columns)).lazy()  # type: ignore[no-any-return]

    def summed_over(self, frame: Frame, name: str, keys: Sequence[str]) -> Frame:
        """Replace a column of whole numbers by its sum over the rows with the same keys."""
        if not (self.kind.is_pandas() or self.kind.is_pyarrow()):
            return frame.with_columns(nw.col(name).sum().over(keys))
        table = frame.collect()
        codes, _ = number_rows(table, keys)
        return with_arrays(table, {name: sum_by_code(codes, float_array(table, name)).astype(np.int32)[codes]}).lazy()

    def sum_by(
        self, frame: Frame, keys: Sequence[str], terms: Mapping[str, nw.Expr]
    ) -> tuple[Table, dict[str, Floats]]:
        """The distinct keys; and for each, the sum of each term and the "count" of its rows."""
        if not self.kind.is_pandas():
            table = self.collect(self.group(frame.select(*keys, **terms), keys, [*terms], []))
            return table.select(keys), {name: float_array(table, name) for name in (*terms, "count")}
        table = frame.collect()
        codes, representatives = number_rows(table, keys)
        sums = _pandas_sums(table.select(**terms).to_native(), [*terms], codes)
        return nw.from_native(table.to_native().take(representatives)), sums

    def as_users_frame(self, table: Table) -> Any:
        """A result, as a native frame of the user's own kind."""
        if self.kind == table.implementation:
            return table.to_native()
        session = {"session": self.original.to_native().sparkSession} if self.kind.is_spark_like() else {}
        return table.lazy(self.kind, **session).to_native()

    def with_constants(self, frame: Frame, keys: Sequence[str], find: Callable[[Table], Mapping[str, Floats]]) -> Frame:
        """Add columns that depend only on these keys. `find` gives them for a table of the keys' distinct values."""
        if self.is_in_memory:
            table = frame.collect()
            codes, representatives = number_rows(table, keys)
            found = find(table.select(keys)[representatives])
            return with_arrays(table, {name: values[codes] for name, values in found.items()}).lazy()
        labelled = frame.with_columns(label=join_key(keys))
        distinct = self.collect(distinct_rows(labelled, [*keys, "label"]))
        columns = {name: values.tolist() for name, values in find(distinct.select(keys)).items()}
        labels = distinct["label"].to_list()
        if self.is_dask:  # which maps each partition, and so has nothing to shuffle
            native = labelled.to_native()
            tables = {name: dict(zip(labels, values, strict=True)) for name, values in columns.items()}
            found = {name: native["label"].map(table, meta=(name, float)) for name, table in tables.items()}
            return nw.from_native(native.assign(**found)).drop("label")  # type: ignore[no-any-return]
        return labelled.join(self._uploaded({"label": labels, **columns}, frame), on="label", how="left").drop("label")

    def _uploaded(self, columns: Mapping[str, list[Any]], beside: Frame) -> Any:
        """A small table, in the same engine and connection as the frame that it will be joined to."""
        if self.kind.is_duckdb():  # relations join only on their own connection
            from duckdb import ConstantExpression, FunctionExpression

            lists = (FunctionExpression("unnest", ConstantExpression(v)).alias(name) for name, v in columns.items())
            return nw.from_native(beside.to_native().limit(0).aggregate("count(*)").select(*lists))
        backend: Any = "polars" if self.kind.is_polars() else "pyarrow"
        return nw.from_native(self.as_users_frame(nw.from_dict(columns, backend=backend))).lazy()

    @property
    def has_windows(self) -> bool:
        """Whether `with_running_totals` leaves the work to the engine. If not, it needs the days numbered from 0."""
        return not (self.is_in_memory or self.is_dask)

    def with_running_totals(
        self, frame: Frame, keys: Sequence[str], names: Sequence[str], texts: Sequence[str]
    ) -> Frame:
        """Add "cohort", the first "day" with the same keys; and each column's totals `before` each row and `after` it.

        Each of the `texts` becomes its least value among the rows with the same keys.
        Rows of one day may come in any order, since only the changes over a whole day are used.
        """
        if self.is_in_memory:
            return _with_running_totals(frame.collect(), keys, names, texts).lazy()
        if self.is_dask:

            def of_partition(partition: Any) -> Any:
                return _with_running_totals(
                    nw.from_native(partition.reset_index(drop=True)), keys, names, texts
                ).to_native()

            shuffled = frame.to_native().shuffle(on="unit", ignore_index=True)
            return nw.from_native(shuffled.map_partitions(of_partition))  # type: ignore[no-any-return]
        totals = {after(name): nw.col(name).cum_sum().over(keys, order_by="day") for name in names}
        frame = _with_least(frame, keys, texts)
        frame = frame.with_columns(cohort=nw.col("day").cum_min().over(keys, order_by="day"), **totals)
        return frame.with_columns(**{before(name): nw.col(after(name)) - nw.col(name) for name in names})


def units_in_duckdb(events: Frame, groups: Sequence[str], sums: Sequence[str], least: Sequence[str]) -> Frame:
    """As `Engine.group` by unit, with one of each unit's variants and whether it "has_several".

    A row with no variant belongs to no unit. This is written in SQL because a window over the units would cost DuckDB
    as much again as the group-by. All of the names in it are our own, so none needs quoting.
    """
    keys = ", ".join([*groups, "unit"])
    columns = [keys, "any_value(variant) AS variant", "min(hash(variant)) != max(hash(variant)) AS has_several"]
    columns += ["count(*) AS count", *(f"sum({name}) AS {name}" for name in sums)]
    columns += [f"min({name}) AS {name}" for name in least]
    events = events.with_columns(unit=nw.when(~nw.col("variant").is_null()).then(nw.col("unit")))
    return nw.from_native(events.to_native().aggregate(", ".join(columns), keys))  # type: ignore[no-any-return]


def _pandas_sums(native: Any, names: Sequence[str], codes: Indices) -> dict[str, Floats]:
    """The "count" and each column's sum, by code.

    pandas' own group-by has more overhead than all the rest of a small analysis, and it warns about a wide result.
    """
    found = {"count": sum_by_code(codes)}
    for name in names:
        column = native[name].to_numpy(float, na_value=np.nan)
        found[name] = sum_by_code(codes, column)
        if np.isnan(found[name]).any():
            found[name] = sum_by_code(codes, np.where(np.isnan(column), 0, column))
    return found


def before(name: str) -> str:
    """The name of the column that holds a running total before each row."""
    return f"{name}_before"


def after(name: str) -> str:
    """The name of the column that holds a running total including each row."""
    return f"{name}_after"


def _with_running_totals(table: Table, keys: Sequence[str], names: Sequence[str], texts: Sequence[str]) -> Table:
    """`Engine.with_running_totals` for a table in memory."""
    owners, representatives = number_rows(table, keys)
    day = float_array(table, "day").astype(np.intp)
    order = np.argsort(day.astype(np.min_scalar_type(day.max(initial=0))), kind="stable")  # a radix sort
    first = np.full(len(representatives), np.iinfo(np.intp).max)
    np.minimum.at(first, owners, day)
    columns: dict[str, Any] = {"cohort": first[owners], "day": day}
    for name in names:
        values = np.ascontiguousarray(float_array(table, name))
        columns[before(name)] = totals_before(values, owners, len(representatives), order)
        columns[after(name)] = columns[before(name)] + values
    return with_arrays(_with_least(table, keys, texts), columns)


def _with_least(frame: FrameT, keys: Sequence[str], names: Sequence[str]) -> FrameT:
    return frame.with_columns(nw.col(name).min().over(keys) for name in names) if names else frame


def float_literal(number: int) -> nw.Expr:
    """A whole number as a float. PostgreSQL would read 1.0 as a decimal, whose sums do not come back as floats."""
    return nw.lit(number, nw.Int32).cast(nw.Float64)


def _as_float(values: nw.Expr) -> nw.Expr:
    return values.cast(nw.Float64)


def pandas_frame(columns: Mapping[Any, Any]) -> Any:
    import pandas as pd

    return pd.DataFrame(columns, copy=False)


def _decoded_arrow(column: Any) -> Any:
    """An Arrow column without dictionaries or string views, for which Arrow has few kernels."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        chunks = [_decoded_arrow(chunk.dictionary).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks, None if chunks else column.type.value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def distinct_rows(frame: Frame, keys: Sequence[str]) -> Frame:
    """The distinct combinations of these keys. In Dask, `unique` would leave an index that later steps fail on."""
    return frame.select(keys).group_by(keys).agg(nw.len()).select(keys)


def join_key(keys: Iterable[str]) -> nw.Expr:
    """One text for each combination of these keys, to join on. A join on the keys themselves would not match nulls."""
    parts = [
        nw.when(nw.col(key).is_null()).then(nw.lit(_NULL_MARK)).otherwise(nw.col(key).cast(nw.String)) for key in keys
    ]
    return nw.concat_str(parts, separator=_SEPARATOR) if len(parts) > 1 else parts[0]


def with_experiment_key(left: Frame, right: Frame, by: Sequence[str]) -> tuple[Frame, Frame, list[str]]:
    """Prepare two frames to be joined within each experiment. It also gives the columns to add to the join's keys."""
    if not by:
        return left, right, []
    return left.with_columns(experiment=join_key(by)), right.with_columns(experiment=join_key(by)), ["experiment"]


def float_array(table: Table, name: str) -> Floats:
    """A column as floats, with NaN for null."""
    column = table.get_column(name)
    values = column.to_numpy()
    return np.asarray(column.cast(nw.Float64).to_numpy() if values.dtype == object else values, dtype=float)


def as_list(column: Series) -> list[Any]:
    """A column's values, with None for every kind of missing value."""
    if (column.dtype.is_integer() or column.dtype == nw.String) and not column.null_count():
        return list(column.to_list())
    pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
    return [None if null or value != value else value for value, null in pairs]


def text_series(values: list[str | None], backend: Any) -> Series:
    """A series of text. In pandas it has the type that pandas gives to text by default."""
    return nw.new_series("text", values, None if backend.is_pandas_like() else nw.String, backend=backend)


def gathered(column: Series, rows: Indices) -> Any:
    """Some of a series' values, for `new_table`."""
    return column.to_native().array.take(rows) if column.implementation.is_pandas() else column[rows]


def new_table(columns: Mapping[str, Any], backend: Any) -> Table:
    """A table of these columns, with the backend's own kind of missing value for each NaN."""
    if backend.is_pandas():
        copies = {name: values.copy() if isinstance(values, np.ndarray) else values for name, values in columns.items()}
        return nw.from_native(pandas_frame(copies))  # type: ignore[no-any-return]
    floats = {name for name, values in columns.items() if isinstance(values, np.ndarray) and values.dtype == float}
    with_nulls = {name: nw.new_series(name, columns[name], backend=backend).fill_nan(None) for name in floats}
    return nw.from_dict({**columns, **with_nulls}, backend=backend)


def with_arrays(table: Table, arrays: Mapping[str, Any]) -> Table:
    table = nw.maybe_reset_index(table)
    return table.with_columns(nw.new_series(name, v, backend=table.implementation) for name, v in arrays.items())


def number_rows(table: Table, keys: Sequence[str]) -> tuple[Indices, Indices]:
    """Number the distinct combinations of these keys from 0, by hashing; and give a row that has each."""
    codes = np.zeros(len(table), np.intp)
    for position, key in enumerate(keys):
        own = _codes_by_hashing(table.get_column(key))
        if position == 0:
            codes = own
            continue
        codes = codes * (own.max(initial=0) + 1) + own
        if codes.max(initial=0) < len(codes):  # counting is quicker than hashing
            codes = without_gaps(codes)
        else:
            codes = _codes_by_hashing(nw.new_series(key, codes, backend=table.implementation))
    representatives = np.empty(codes.max(initial=-1) + 1, np.intp)
    representatives[codes] = np.arange(len(codes))
    return codes, representatives


def without_gaps(codes: Indices) -> Indices:
    """The same codes in the same order, numbered from 0."""
    is_used = np.zeros(codes.max() + 1, bool)
    is_used[codes] = True
    return np.asarray(np.cumsum(is_used) - 1, np.intp)[codes]


def _codes_by_hashing(column: Series) -> Indices:
    native = column.to_native()
    if column.implementation.is_pyarrow():
        return np.asarray(_decoded_arrow(native).combine_chunks().dictionary_encode("encode").indices, np.intp)
    if column.implementation.is_polars():
        import polars as pl

        rows = native.to_frame("key").with_row_index("row")
        first = rows.select(pl.col("row").min().over("key")).to_series().to_numpy()
        return np.asarray((np.cumsum(first == np.arange(len(first))) - 1)[first], np.intp)
    if native.dtype == np.intp and len(native) and 0 <= native.min() <= native.max() < _DENSE_RANGE * len(native):
        return without_gaps(native.to_numpy())
    return np.asarray(native.factorize(use_na_sentinel=False)[0], np.intp)
