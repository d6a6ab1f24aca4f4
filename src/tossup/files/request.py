"""What the caller wants to read from some files."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence


class Role(Enum):
    """What a column is for, which decides how its cells are read."""

    VARIANT = "variant"
    SEGMENT = "segment"
    LABEL = "label"  # It names an experiment or a category.
    UNIT = "unit"
    TIME = "time"
    OUTCOME = "outcome"  # It is 0 or 1, or a word for either.
    WHOLE = "whole"
    NUMBER = "number"

    @property
    def is_numeric(self) -> bool:
        return self in (Role.OUTCOME, Role.WHOLE, Role.NUMBER)


@dataclass(frozen=True)
class Request:
    """The wanted columns, and how to read them. The fields from `sheets` on are options of the command."""

    columns: Mapping[str, Role]  # The result's columns have these names, however the files spell them.
    source_column: str | None = None  # A column of this name is added, with the name of each row's file or sheet.
    variants: Collection[str] = ()  # The user has named these, so none is taken for a missing value or a total.
    keeps_only_named: bool = False  # The analysis will leave all other variants out.
    successes: Mapping[str, Collection[str]] = field(default_factory=dict)  # These values of an outcome count as 1.
    sheets: Sequence[str] = ()
    skip: int = 0
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    totals: Literal["drop", "keep"] | None = None

    @property
    def variant(self) -> str | None:
        """The column that names each row's arm, if the files have one."""
        return next((name for name, role in self.columns.items() if role is Role.VARIANT), None)
