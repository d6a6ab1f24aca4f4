"""What is wanted of some files."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence


class Role(Enum):
    VARIANT = "variant"
    SEGMENT = "segment"
    LABEL = "label"  # of an experiment or a category
    UNIT = "unit"
    TIME = "time"
    OUTCOME = "outcome"  # 0 or 1, or a word for either
    WHOLE = "whole"
    NUMBER = "number"

    @property
    def is_numeric(self) -> bool:
        return self in (Role.OUTCOME, Role.WHOLE, Role.NUMBER)


@dataclass(frozen=True)
class Request:
    columns: Mapping[str, Role]  # by the names that they are to have
    origin: str | None = None  # a further column, for the name of each row's file or sheet
    variants: Collection[str] = ()  # that the user has named, which are names whatever they look like
    is_choosy: bool = False  # whether other variants are left out
    successes: Mapping[str, Collection[str]] = field(default_factory=dict)  # for some outcomes, what counts as 1
    sheets: Sequence[str] = ()
    skip: int = 0
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    totals: str | None = None  # "drop" or "keep"

    @property
    def variant(self) -> str | None:
        """The column that names each row's arm, if the files have one."""
        return next((name for name, role in self.columns.items() if role is Role.VARIANT), None)
