"""The rows that an analysis is about: the user's columns under names of our own, and events rolled up to units."""

from __future__ import annotations

import copy
import functools
import numbers
import operator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import narwhals.stable.v2 as nw

from tossup._checks import listing, real_array
from tossup.tables.days import TEXT, day_key
from tossup.tables.metrics import Conversion, is_covariate

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from tossup.tables.metrics import Metric

Missing = Literal["flag", "drop", "zero"]
Values = dict[str, nw.Expr]  # a metric's columns, by their roles; and any of the tallies

TALLIES = ("invalid", "partial")  # of impossible rows, and of units that have lost some events

_YES, _NO = ["1", "true", "t", "yes", "y"], ["0", "false", "f", "no", "n"]


class Columns(NamedTuple):
    """The names that say where a row belongs."""

    variant: str
    by: tuple[str, ...]
    time: str | None
    unit: str | None


class Source:
    """`frame` has the keys "by0", "by1", ..., "variant" and perhaps "day", and a column for each value."""

    def __init__(
        self,
        native: Any,
        columns: Columns,
        metrics: Sequence[Metric],
        variants: Sequence[Any] | None,
        missing: Missing,
        *,
        cumulative: bool,
    ) -> None:
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            kinds = "pandas, Polars, PyArrow, DuckDB, Dask or PySpark"
            raise TypeError(f"the data must be a frame from {kinds}, not {type(native).__name__}")
        self.original, self.metrics, self.missing, self.cumulative = frame, metrics, missing, cumulative
        self.by, self.has_units = [f"by{i}" for i in range(len(columns.by))], columns.unit is not None

        keys = dict(zip(self.by, columns.by, strict=True)) | {"variant": columns.variant}
        keys |= {} if columns.time is None else {"day": columns.time}
        self.keys = list(keys)
        keys |= {} if columns.unit is None else {"unit": columns.unit}
        wanted = dict.fromkeys(column for metric in metrics for column in metric.columns)
        self._alias = {column: f"value{i}" for i, column in enumerate(wanted)}
        frame = _select(frame, keys | {alias: column for column, alias in self._alias.items()})
        self._schema = frame.collect_schema()

        changes = {alias: self._number(column, alias) for column, alias in self._alias.items()}
        if columns.time is not None:
            changes["day"] = day_key(columns.time, self._schema["day"], exact=cumulative)
        if (self.has_units and columns.time is not None) or any(metric._fraction for metric in metrics):
            changes |= {"segment": as_text(self.by), "arm": as_text(["variant"])}
            self.keys += ["segment", "arm"]
        self.frame = frame.with_columns(**changes)
        self._chosen = None if variants is None else _among(variants, self._schema["variant"])

    def _number(self, column: str, alias: str) -> nw.Expr:
        dtype, values = self._schema[alias], nw.col(alias)
        users = [metric for metric in self.metrics if column in metric.columns]
        if dtype in TEXT and all(isinstance(metric, Conversion) and metric._is_outcome(column) for metric in users):
            text = values.cast(nw.String).str.strip_chars().str.to_lowercase()
            yes, no = (text.is_in(words).fill_null(False).cast(nw.Float64) for words in (_YES, _NO))
            return nw.when(text.fill_null("") != "").then(2 * yes + no - 1)  # any other word is -1, which is impossible
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown)):
            raise TypeError(f"column {column!r} holds {dtype} values; a metric needs numbers or booleans")
        if dtype == nw.Object and isinstance(self.original, nw.DataFrame):
            real_array(self.original.get_column(column).drop_nulls().to_numpy(), f"column {column!r}")
        return values.cast(nw.Float64)  # in their own type, small integers would overflow

    def until(self, days: list[Any]) -> Self:
        """The rows whose keys are these days, which are in order."""
        earlier, day = copy.copy(self), nw.col("day")
        kept = day.is_in(days) if self._schema["day"] in (*TEXT, nw.Object) else day <= days[-1]
        earlier.frame = self.frame.filter(kept | day.is_null())
        return earlier

    def chosen(self, frame: nw.LazyFrame[Any]) -> nw.LazyFrame[Any]:
        return frame if self._chosen is None else frame.filter(self._chosen)

    def collect(self, frame: nw.LazyFrame[Any]) -> nw.DataFrame[Any]:
        """Left to itself, Polars may read a lazy frame whole."""
        streaming = isinstance(self.original, nw.LazyFrame) and self.original.implementation.is_polars()
        options: dict[str, Any] = {"engine": "streaming"} if streaming else {}
        return frame.collect(**options)

    def event_values(self, metric: Metric, threshold: nw.Expr | None = None) -> Values:
        roles, values = metric._roles(), {}
        for role, column in roles.items():
            value = nw.col(self._alias[column])
            # A NaN that is to be flagged shows in the sum, so there is no need to look for it.
            if self.missing != "flag" or self.has_units or is_covariate(role) or metric._fraction:
                value = value.fill_nan(None) if self._schema[self._alias[column]] != nw.Boolean else value
            values[role] = value.fill_null(0.0) if self.missing == "zero" and not is_covariate(role) else value
        if "variance" in values:  # one value has no variance, and needs none
            values["variance"] = nw.when(values["n"] == 1).then(0.0).otherwise(values["variance"])
        if self.missing == "drop" and len(values) > 1:
            values = {role: nw.when(~completed(values).is_null()).then(value) for role, value in values.items()}
        invalid = metric._invalid(values, boolean=self._schema[self._alias[roles["x"]]] == nw.Boolean)
        if threshold is not None:
            values["x"] = metric._against(values["x"], threshold)
        return values if invalid is None else values | {"invalid": invalid.fill_null(False).cast(nw.Int32)}

    def rows(self, thresholds: Sequence[nw.Expr | None]) -> tuple[nw.LazyFrame[Any], list[Values]]:
        """A row for each unit, or as given, and each metric's values in it. Each may have a cap or other threshold."""
        pairs = list(zip(self.metrics, thresholds, strict=True))
        if not self.has_units:
            return self.chosen(self.frame), [self.event_values(*pair) for pair in pairs]
        events = [self.event_values(metric, limit if metric._per_event else None) for metric, limit in pairs]
        columns = {f"{i} {role}": value for i, values in enumerate(events) for role, value in values.items()}
        columns |= {f"{i} complete": completed(values) for i, values in enumerate(events)}
        totals = [getattr(nw.col(name), _how(name.partition(" ")[2]))() for name in columns]
        units = self._units(columns, totals)

        rolled = []
        for i, ((metric, limit), values) in enumerate(zip(pairs, events, strict=True)):
            count = nw.col(f"{i} complete")
            usable = count == nw.col("events") if self.missing == "flag" else count > 0
            totals_by_role = {role: nw.col(f"{i} {role}") for role in values if role != "invalid"}
            own: Values = {
                role: nw.when(usable).then(v) for role, v in metric._of_unit(totals_by_role, count * 1.0).items()
            }
            if limit is not None and not metric._per_event:
                own["x"] = metric._against(own["x"], limit)
            if self.missing == "drop":
                own["partial"] = (count < nw.col("events")).cast(nw.Int32)
            rolled.append(own | {role: nw.col(f"{i} {role}") for role in values.keys() & {"invalid"}})
        return (units if self._chosen is None else units.filter(self._chosen | (nw.col("variants") > 1))), rolled

    def _units(self, columns: Mapping[str, nw.Expr], totals: Sequence[nw.Expr]) -> nw.LazyFrame[Any]:
        """A row for each unit in each of its variants. "variants" counts those, and "day" is its first."""
        keys, days = [*self.by, "variant", "unit"], [nw.col("day").min()] * ("day" in self.keys)
        frame = self.frame.select(*keys, *["day"] * len(days), **columns)
        units = frame.group_by(*keys).agg(nw.len().alias("events"), *days, *totals)
        known = (~nw.col("variant").is_null() & ~nw.col("unit").is_null()).cast(nw.Int32)
        texts = {"segment": as_text(self.by), "arm": as_text(["variant"])} if self.by or "arm" in self.keys else {}
        units = units.with_columns(variants=known, **texts)
        return units.with_columns(nw.col("variants").sum().over("unit", *["segment"] * bool(self.by)).fill_null(0))

    def events(self) -> nw.LazyFrame[Any]:
        """The rows as given, less those of units that are in several variants."""
        if not self.has_units:
            return self.chosen(self.frame)
        sound = self._units({}, []).filter(nw.col("variants") == 1).select("segment", "unit")
        return self.chosen(self.frame.join(sound, on=["segment", "unit"], how="semi"))


def _how(role: str) -> str:
    return "count" if role == "complete" else "mean" if is_covariate(role) else "sum"


def completed(values: Values) -> nw.Expr:
    """Null where any value is that the metric cannot do without."""
    needed = (value for role, value in values.items() if role not in TALLIES and not is_covariate(role))
    return functools.reduce(operator.add, needed)


def as_text(keys: Iterable[str]) -> nw.Expr:
    """One text for each combination of these keys. Null keys would not match in a join."""
    parts = [nw.when(nw.col(key).is_null()).then(nw.lit("\x1e")).otherwise(nw.col(key).cast(nw.String)) for key in keys]
    return nw.concat_str(parts, separator="\x1f") if len(parts) > 1 else parts[0] if parts else nw.lit("")


def _among(variants: Sequence[Any], dtype: nw.dtypes.DType) -> nw.Expr:
    kind = str if dtype in TEXT else numbers.Real if dtype.is_numeric() else object
    if strays := [name for name in variants if not isinstance(name, kind)]:
        raise ValueError(f"variants has {strays[0]!r}, but the variant column holds {dtype} values")
    return (nw.col("variant").cast(nw.String) if dtype in TEXT else nw.col("variant")).is_in(variants)


def _select(frame: nw.DataFrame[Any] | nw.LazyFrame[Any], sources: Mapping[str, str]) -> nw.LazyFrame[Any]:
    """Pick columns by name, in engines that would read a dot, a quote or a star in one as syntax."""
    present = frame.collect_schema().names() if isinstance(frame, nw.LazyFrame) else frame.columns
    for name in sources.values():
        if name not in present:
            raise ValueError(f"there is no column {name!r}; the columns are {listing(present)}")
    places, native = {alias: present.index(name) for alias, name in sources.items()}, frame.to_native()
    if frame.implementation.is_duckdb():
        native = native.select(", ".join(f"#{place + 1} AS {alias}" for alias, place in places.items()))
        return nw.from_native(native)  # type: ignore[no-any-return]
    if frame.implementation.is_pyarrow():
        arrays = {alias: _plain_arrow(native.column(place), alias) for alias, place in places.items()}
        return nw.from_native(native.from_pydict(arrays)).lazy()  # type: ignore[no-any-return]
    if frame.implementation.is_spark_like():
        frame = nw.from_native(native.toDF(*(f"column{i}" for i in range(len(present)))))
    return frame.lazy().select(**{alias: nw.nth(place) for alias, place in places.items()})


def _plain_arrow(column: Any, alias: str) -> Any:
    """Arrow has few kernels for dictionaries and views, and will not round a large integer unless it is told to."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        chunks = [_plain_arrow(chunk.dictionary, alias).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks, None if chunks else column.type.value_type)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return (
        column.cast(pa.float64(), safe=False)
        if alias.startswith("value") and pa.types.is_integer(column.type)
        else column
    )
