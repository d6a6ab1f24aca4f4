"""The one group-by. It runs in the engine that holds the data, and only its sums come back."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tossup._checks import real_array

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from tossup.tables.metrics import Metric, Sums

Missing = Literal["flag", "drop", "zero"]


class Cells(NamedTuple):
    """A row for each combination of segment, variant and day."""

    keys: nw.DataFrame[Any]  # with the columns "by0", "by1", ..., "variant" and perhaps "day"
    rows: np.ndarray[Any, Any]
    sums: list[Sums]  # for each metric


def listing(values: Iterable[Any], most: int = 40) -> str:
    shown = list(map(repr, values))
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


class Source:
    """The columns that an analysis needs, under names of our own, which are safe in every engine."""

    def __init__(
        self,
        native: Any,
        variant: str,
        by: Sequence[str],
        time: str | None,
        metrics: Sequence[Metric],
        missing: Missing,
    ) -> None:
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            kinds = "pandas, Polars, PyArrow, DuckDB, Dask or PySpark"
            raise TypeError(f"the data must be a frame from {kinds}, not {type(native).__name__}")
        self.original, self._metrics, self._missing = frame, metrics, missing

        self._arm_keys = {f"by{i}": name for i, name in enumerate(by)} | {"variant": variant}
        keys = self._arm_keys | ({} if time is None else {"day": time})
        self._keys = list(keys)
        wanted = dict.fromkeys(column for metric in metrics for column in metric.columns)
        self._alias = {column: f"value{i}" for i, column in enumerate(wanted)}
        present = frame.collect_schema().names() if isinstance(frame, nw.LazyFrame) else frame.columns
        for name in [*keys.values(), *wanted]:
            if name not in present:
                raise ValueError(f"there is no column {name!r}; the columns are {listing(present)}")

        sources = keys | {alias: column for column, alias in self._alias.items()}
        frame = _select(frame.lazy(), sources, present)
        self._schema = schema = frame.collect_schema()
        for column, alias in self._alias.items():
            if not (schema[alias].is_numeric() or schema[alias] in (nw.Boolean, nw.Object, nw.Unknown)):
                raise TypeError(f"column {column!r} holds {schema[alias]} values; a metric needs numbers or booleans")
            if schema[alias] == nw.Object and isinstance(self.original, nw.DataFrame):
                real_array(self.original.get_column(column).drop_nulls().to_numpy(), f"column {column!r}")
        changes = {alias: self._number(alias) for alias in self._alias.values()}
        if time is not None:
            changes["day"] = _day(time, schema["day"])
        self._frame = frame.with_columns(**changes)

    def _number(self, alias: str) -> nw.Expr:
        values = nw.col(alias).cast(nw.Float64)  # in their own type, small integers would overflow
        if self._missing == "flag":  # a NaN shows in the sum, so there is no need to look for it
            return values
        values = values.fill_nan(None)
        return values.fill_null(0.0) if self._missing == "zero" else values

    def reduce(self, *, centred: bool) -> Cells:
        """Add up every metric's terms. If `centred`, a first pass finds each arm's means to subtract."""
        frame, aliases = self._frame, list(self._alias.values())
        if centred:
            # Null keys would not match in a join.
            arms = {f"{key} text": nw.col(key).cast(nw.String).fill_null("") for key in self._arm_keys}
            frame = frame.with_columns(**arms)
            means = frame.group_by(*arms).agg(nw.col(a).mean().alias(f"{a} centre") for a in aliases)
            frame = frame.join(means, on=list(arms), how="left")
            frame = frame.with_columns(nw.col(f"{a} centre").fill_null(0.0) for a in aliases)

        columns: dict[str, nw.Expr] = {}
        totals = [nw.len().alias("rows")]
        for index, metric in enumerate(self._metrics):
            for name, (expression, how) in self._terms(metric, centred=centred).items():
                columns[f"{index} {name}"] = expression
                totals.append(getattr(nw.col(f"{index} {name}"), how)())
        # Left to itself, Polars may read a lazy frame whole.
        streaming = isinstance(self.original, nw.LazyFrame) and self.original.implementation.is_polars()
        options: dict[str, Any] = {"engine": "streaming"} if streaming else {}
        cells = frame.select(*self._keys, **columns).group_by(*self._keys).agg(*totals).collect(**options)

        def numbers(name: str) -> np.ndarray[Any, Any]:
            return np.asarray(cells[name].cast(nw.Float64).to_numpy(), dtype=float)

        sums: list[Sums] = [{} for _ in self._metrics]
        for name in columns:
            index_text, _, term = name.partition(" ")
            sums[int(index_text)][term] = numbers(name)
        for found in sums:  # some engines give null for a sum over no values
            for term, values in found.items():
                found[term] = np.where(np.isnan(values) & (found["rows"] == 0), 0, values)
        return Cells(cells.select(self._keys), numbers("rows"), sums)

    def _terms(self, metric: Metric, *, centred: bool) -> Mapping[str, tuple[nw.Expr, str]]:
        """Each expression that a metric needs, and how to aggregate it. "rows" counts the complete rows."""
        aliases = {role: self._alias[column] for role, column in metric._roles().items()}
        values = {role: nw.col(alias) for role, alias in aliases.items()}
        if "variance" in values:  # one value has no variance, and needs none
            values["variance"] = nw.when(values["n"] == 1).then(0.0).otherwise(values["variance"])
        complete = functools.reduce(operator.add, values.values())  # null if any of them is
        if self._missing == "drop" and len(values) > 1:
            values = {role: nw.when(~complete.is_null()).then(value) for role, value in values.items()}

        terms = {"rows": (complete, "count")}
        invalid = metric._invalid(values, boolean=self._schema[aliases["x"]] == nw.Boolean)
        if invalid is not None:
            terms["invalid"] = (invalid.fill_null(False).cast(nw.Int32), "sum")
        for role in values.keys() & metric._centred if centred else ():
            terms[f"{role} centre"] = (nw.col(f"{aliases[role]} centre"), "max")
            values[role] = values[role] - terms[f"{role} centre"][0]
        return terms | {name: (term, "sum") for name, term in metric._terms(values).items()}


def _select(frame: nw.LazyFrame[Any], sources: Mapping[str, str], present: Sequence[str]) -> nw.LazyFrame[Any]:
    """Pick columns by name, in engines that would read a dot, a quote or a star in one as syntax."""
    if frame.implementation.is_duckdb():
        picks = ", ".join(f"#{present.index(name) + 1} AS {alias}" for alias, name in sources.items())
        return nw.from_native(frame.to_native().select(picks))  # type: ignore[no-any-return]
    if frame.implementation.is_spark_like():
        frame = nw.from_native(frame.to_native().toDF(*(f"column{i}" for i in range(len(present)))))
    return frame.select(**{alias: nw.nth(present.index(name)) for alias, name in sources.items()})


def _day(column: str, dtype: nw.dtypes.DType) -> nw.Expr:
    day = nw.col("day")
    if isinstance(dtype, nw.Datetime):  # by the wall clock, since some days have no midnight in their zone
        return (day.dt.replace_time_zone(None) if dtype.time_zone else day).dt.truncate("1d")
    if dtype in (nw.String, nw.Categorical, nw.Enum):  # `layout` checks that the text is an ISO date or a number
        return day.cast(nw.String).str.slice(0, 10)
    if dtype in (nw.Date, nw.Object) or dtype.is_numeric():
        return day
    raise TypeError(f"the time column {column!r} holds {dtype} values; it needs dates, timestamps or day numbers")
