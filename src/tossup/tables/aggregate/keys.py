"""The keys of a group-by's result, as codes.

A code is a whole number that stands for a value, like a pandas category. Codes run from 0 in the order of the values.
With them, NumPy can group by counting and indexing, whatever type the user's labels have.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.aggregate.days import read_days
from tossup.tables.aggregate.engines import TEXT, Series, Table, as_list, number_rows, without_gaps

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from tossup.tables.moments import Indices, Mask

_FEW_ROWS = 200  # Up to this many, Python numbers the values sooner than an engine does.
_DENSE_RANGE = 8  # Codes under this many times their number are renumbered by a table, which is quicker than sorting.


class CodedColumn(NamedTuple):
    """A column of keys, as codes and the values that they stand for."""

    codes: Indices  # of each row
    values: list[Any]  # for each code, in order. None is last, if any row has it
    column: Series  # a series of those values in their own type

    @classmethod
    def of(cls, table: Table, key: str, read: Callable[[list[Any]], list[Any]] = list) -> Self:
        """`read` turns the distinct keys into their values, of which several may be equal."""
        column = table.get_column(key)
        if len(table) > _FEW_ROWS:
            hashed, rows = number_rows(table, [key])
            found = read(as_list(column[rows]))
        else:
            hashed = rows = np.arange(len(table))
            found = read(as_list(column))
        distinct: set[Any] = set(found) - {None}
        values = sorted(distinct) if len(set(map(type, distinct))) < 2 else sorted(distinct, key=str)
        if None in found:
            values.append(None)
        code_of = {value: code for code, value in enumerate(values)}
        codes = np.fromiter(map(code_of.__getitem__, found), np.intp, len(found))
        examples = np.empty(len(values), np.intp)
        examples[codes] = rows
        return cls(codes[hashed], values, column[examples])

    @classmethod
    def of_days(cls, table: Table, *, exact: bool) -> Self:
        days = cls.of(table, "day", lambda keys: read_days(keys, exact=exact))
        if days.column.dtype not in TEXT:
            return days
        texts = [None if day is None else day_text(day) for day in days.values]
        return days._replace(column=nw.new_series("day", texts, nw.String, backend=table.implementation))

    @property
    def has_missing(self) -> bool:
        return bool(self.values) and self.values[-1] is None

    @property
    def is_missing(self) -> Mask:
        is_last: Mask = self.codes == len(self.values) - 1
        return is_last & self.has_missing

    def take(self, rows: Indices) -> Self:
        return self._replace(codes=self.codes[rows])

    def codes_among(self, other: CodedColumn) -> Indices:
        """Each row's code in another column of the same keys, or -1."""
        if other.values is self.values:
            return self.codes
        code_of = {value: code for code, value in enumerate(other.values)}
        return np.array([code_of.get(value, -1) for value in self.values], np.intp)[self.codes]


class Keys(NamedTuple):
    """The keys of each cell. Without a time column, `day` is None and every cohort is 0."""

    groups: dict[str, CodedColumn]  # the columns of `by` and then of `segments`, by the source's names for them
    variant: CodedColumn
    day: CodedColumn | None
    cohort: Indices  # the code of the day on which its units were first seen

    @property
    def day_codes(self) -> Indices:
        return self.cohort if self.day is None else self.day.codes

    def take(self, cells: Indices) -> Keys:
        groups = {name: column.take(cells) for name, column in self.groups.items()}
        return Keys(groups, self.variant.take(cells), self.day and self.day.take(cells), self.cohort[cells])

    def group_codes(self, names: Sequence[str]) -> Indices:
        """Each cell's code for its combination of these columns. With no columns, all are 0."""
        return combine_codes(np.zeros(len(self.cohort), np.intp), *(self.groups[name].codes for name in names))

    def values(self, names: Sequence[str], cells: Indices) -> list[tuple[Any, ...]]:
        """Some cells' values of some of the groups."""
        columns = [[self.groups[name].values[code] for code in self.groups[name].codes[cells]] for name in names]
        return list(zip(*columns, strict=True)) if names else [()] * len(cells)


def day_text(day: Any) -> str:
    return day.isoformat().removesuffix("T00:00:00") if hasattr(day, "isoformat") else str(day)


def combine_codes(first: Indices, *others: Indices) -> Indices:
    """Number the distinct combinations of some codes in their order, from 0 and without gaps."""
    codes = first
    for other in others:
        codes = codes * (other.max(initial=0) + 1) + other
        if codes.max(initial=0) < _DENSE_RANGE * len(codes):
            codes = without_gaps(codes)
        else:
            codes = np.unique(codes, return_inverse=True)[1]
    return codes


def representatives(codes: Indices) -> Indices:
    """For codes without gaps, a position that has each."""
    found = np.empty(codes.max(initial=-1) + 1, np.intp)
    found[codes] = np.arange(len(codes))
    return found


def positions_by_code(codes: Indices) -> list[Indices]:
    """For codes without gaps, all the positions that have each, in order."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]) if len(codes) else []


def value_rows(table: Table, keys: Sequence[str]) -> list[tuple[Any, ...]]:
    return list(zip(*(as_list(table.get_column(key)) for key in keys), strict=True)) if keys else [()] * len(table)
