"""Checks on a sheet's values, once they are read: for rows that would be lost, or counted twice."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

from tossup.files.request import Role

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.files.request import Request
    from tossup.files.sheets import Sheet


class Audit:
    def __init__(self, sheet: Sheet, request: Request, *, may_repeat: bool) -> None:
        self._sheet, self._request, self._may_repeat = sheet, request, may_repeat
        self._roles = list(request.columns.values())
        self._sums = {i: 0.0 for i, role in enumerate(self._roles) if role.is_numeric}
        self._rows = self._paid = self._digest = 0  # the second counts the numbers that are not 0
        self._gaps: dict[str, tuple[int, int]] = {}  # for each key that some rows lack: the first line, and how many
        self._variants: Counter[str] = Counter()
        self._dropped: list[str] = []

    def passed(self, columns: list[list[Any]], lines: Sequence[int], *, is_last: bool) -> list[list[Any]]:
        """The same batch; but less a last row that is the sum of the others."""
        for i in self._sums:
            self._sums[i] += sum(filter(None, columns[i]))
        self._paid += max((sum(map(bool, columns[i])) for i in self._sums), default=0)
        if Role.VARIANT in self._roles and len(self._variants) < 10_000:
            self._variants.update(columns[self._roles.index(Role.VARIANT)])
        if is_last and self._is_sum([column[-1] for column in columns], lines[-1]):
            self._sums = {i: total - (columns[i][-1] or 0) for i, total in self._sums.items()}
            columns = [column[:-1] for column in columns]
        for (name, role), column in zip(self._request.columns.items(), columns, strict=True):
            if role in (Role.VARIANT, Role.TIME) and None in column:
                line, count = self._gaps.get(name, (lines[column.index(None)], 0))
                self._gaps[name] = line, count + column.count(None)
        if self._may_repeat:  # in any order, and with times to the minute in any format
            alike = (
                [time and (time.replace(" ", "T") + "T00:00")[:16] for time in column] if role is Role.TIME else column
                for role, column in zip(self._roles, columns, strict=True)
            )
            self._digest += sum(hash(repr(row)) for row in zip(*alike, strict=True))
        self._rows += len(columns[0])
        return columns

    def _is_sum(self, row: list[Any], line: int) -> bool:
        given = {i: total for i, total in self._sums.items() if row[i] is not None}
        is_sum = any(given.values()) and all(
            math.isclose(2 * row[i], total, rel_tol=1e-6) for i, total in given.items()
        )
        if not is_sum or self._paid < 3 or self._request.totals == "keep":
            return False
        name = row[self._roles.index(Role.VARIANT)] if Role.VARIANT in self._roles else None
        if name is not None and (self._variants[name] > 1 or name in self._request.variants):
            return False
        if self._request.totals is None and (name is not None or self._paid < 10):
            raise ValueError(
                f"{self._sheet.place(line)} is the sum of the rows above it. Pass --totals drop to leave it out, or "
                "--totals keep if it is data"
            )
        self._dropped.append(f"Skipped {self._sheet.place(line)}, which is the sum of the rows above it.")
        return True

    def notes(self) -> list[str]:
        return self._dropped + [
            f"Left out {count:,} of {self._rows:,} rows, which have no {name!r}; the first is "
            f"{self._sheet.place(line)}."
            for name, (line, count) in self._gaps.items()
        ]

    def require_unlike(self, other: Audit) -> None:
        both = f"{self._sheet.title} and {other._sheet.title}"
        if self._digest == other._digest:
            raise ValueError(f"{both} have the same rows, which would count twice")
        few, many = sorted([self._rows, other._rows])
        is_alike = all(math.isclose(total, other._sums[i], rel_tol=1e-6) for i, total in self._sums.items())
        if is_alike and many > 5 * few and max(self._paid, other._paid) >= 10:
            raise ValueError(
                f"{both} have the same totals, so one seems to sum up the other. Give only one, as by --sheet"
            )
