"""Turn the wanted columns of each batch into values, by the rules for their roles."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tossup.files.cells import Cells
from tossup.files.labels import Labels, Successes
from tossup.files.numbers import Numbers
from tossup.files.request import Role
from tossup.files.sheets import LINE, number_column
from tossup.files.times import Times

if TYPE_CHECKING:
    from tossup.files.request import Request
    from tossup.files.sheets import Header, Sheet


class Columns:
    """What the files have shown so far of how each column is written.

    The last cell may be the one that settles a decimal mark, the order of a date or a zone. So batches are read by the
    best guess so far, and `settle` says whether any guess was wrong. If so, the files are read again.
    """

    def __init__(self, request: Request, zone: str | None) -> None:
        self._request = request
        self.labels: dict[str, Labels] = {}
        self.times: dict[str, Times] = {}
        for name, role in request.columns.items():
            if name in request.successes:
                self.labels[name] = Successes(name, role, request.successes[name])
            elif role is Role.TIME:
                self.times[name] = Times(name, request.date_format, zone)
            elif not role.is_numeric:
                self.labels[name] = Labels(name, role, request.variants)
        # These are kept apart by the files' delimiter too, since such files may come from different countries.
        self._numbers: dict[tuple[str, str], Numbers] = {}
        self._peers: dict[str, list[Numbers]] = defaultdict(list)

    def values(self, name: str, batch: Any, sheet: Sheet, header: Header) -> Any:
        """Read the wanted column `name` of one batch."""
        role, position = self._request.columns[name], header.positions[name][0]
        column = batch[str(position)]
        typed_numbers = None  # A workbook or JSON may hold some cells as numbers, and others as text.
        if pa.types.is_nested(column.type) or (role.is_numeric and pa.types.is_temporal(column.type)):
            raise ValueError(f"column {name!r} of {sheet.title} holds {column.type} values; save it as plain ones")
        if role is Role.TIME and (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
            return self.times[name].typed_values(column, sheet.title)
        if role.is_numeric and name not in self.labels:
            if column.type != pa.string():
                return column.cast(pa.float64(), safe=False)
            if number_column(position) in batch.schema.names:
                typed_numbers = batch[number_column(position)]
                column = pc.if_else(typed_numbers.is_null(), column, "")

        cells = Cells(column, lambda row: sheet.place(batch[LINE][row].as_py()))
        if name in self.labels:
            return cells.in_rows(self.labels[name].values(cells))
        if role is Role.TIME:
            return cells.in_rows(self.times[name].values(cells, header.delimiter))
        key, peers = (name, header.delimiter), self._peers[header.delimiter]
        if key not in self._numbers:
            self._numbers[key] = Numbers(name, role, self._request.decimal, header.delimiter, peers)
        values = cells.in_rows(self._numbers[key].values(cells))
        return values if typed_numbers is None else pc.coalesce(typed_numbers, values.dictionary_decode())

    def settle(self, notes: list[str]) -> bool:
        """Refuse a column that cannot be read in one way throughout. Return whether every guess was right."""
        columns: list[Labels | Numbers | Times] = [*self.labels.values(), *self._numbers.values(), *self.times.values()]
        were_right = [column.settle(notes) for column in columns]  # Every column must be settled.
        return all(were_right)
