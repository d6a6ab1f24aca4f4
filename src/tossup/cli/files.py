"""Open a file of data as a lazy table."""

from __future__ import annotations

import glob
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._checks import listing

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tossup._checks import Floats


@contextmanager
def opened(path: Path, numeric: set[str], time: str | None = None, skip: int | None = None) -> Iterator[Any]:
    """The file is read as the table is used, so its faults are put into words until the block ends."""
    try:
        import duckdb
        import pyarrow  # noqa: F401 (it carries DuckDB's results)
    except ImportError as error:
        raise ValueError(f"reading files needs {error.name}: install tossup with its 'cli' extra") from None
    try:
        yield _read(duckdb.connect(), path, numeric, time, skip)
    except (duckdb.Error, OSError) as error:
        cause = str(error).partition("\nPossible")[0].partition("\nThe search space")[0].strip()
        if "sniffing" in cause:
            cause = "its rows do not all have the same number of fields, the same line ends, and closed quotes"
        raise ValueError(f"cannot read {str(path)!r}: {cause}") from None


def read_column(path: str, column: str) -> Floats:
    with opened(Path(path), {column}) as table:
        if column not in table.columns:
            raise ValueError(f"there is no column {column!r}; the columns are {listing(table.columns)}")
        (values,) = table.select(f"#{table.columns.index(column) + 1}").fetchnumpy().values()
    return np.ma.filled(values, np.nan)


def _read(connection: Any, path: Path, numeric: set[str], time: str | None, skip: int | None) -> Any:
    """The file as a lazy relation: `numeric` columns as numbers, and the rest as text."""
    import duckdb

    if not path.is_file():
        raise ValueError(f"there is no file {str(path)!r}")
    if not path.stat().st_size:
        raise ValueError(f"{str(path)!r} is empty")
    pattern = glob.escape(str(path.resolve()))
    if path.suffix.lower() in (".parquet", ".pq"):
        table = connection.read_parquet(pattern, hive_partitioning=False)
    else:
        # Only the delimiter and a title are guessed. Variants 01 and 1 differ, 01/02/2025 is no date, and an
        # apostrophe or a # must not swallow rows.
        title: dict[str, Any] = {} if skip is None else {"skiprows": skip}
        table = connection.read_csv(
            pattern, header=True, all_varchar=True, quotechar='"', escapechar='"', comment="", hive_partitioning=False,
            **title,
        )  # fmt: skip
        if len(table.columns) == 1 or not numeric & set(table.columns):
            raise ValueError(
                f"the header of {str(path)!r} was read as {table.columns}, which has no {min(numeric)!r}. If that "
                "is not the header: every row needs the same number of fields, so remove any short row or footer, "
                "and pass --skip for a title above it"
            )

    def typed(position: int, column: str) -> str:
        text = f"nullif(trim(#{position}::VARCHAR), '')"
        if column not in numeric:
            return (
                f"#{position}"
                if column == time and table.types[position - 1] != "VARCHAR"
                else f"nfc_normalize({text})"
            )
        name = duckdb.ConstantExpression(f"column {column!r} holds '")
        complaint = f"error({name} || {text} || ''', which is not a plain number')"
        return (
            f"coalesce(try_cast(#{position} AS DOUBLE), try_cast({text} AS BOOLEAN)::DOUBLE, "
            f"CASE WHEN {text} IS NOT NULL THEN {complaint} END)"
        )

    columns = list(enumerate(table.columns, 1))
    table = table.filter(" OR ".join(f"#{position} IS NOT NULL" for position, _ in columns))  # spreadsheets' empty rows
    return table.select(*(duckdb.SQLExpression(typed(*column)).alias(column[1]) for column in columns))
