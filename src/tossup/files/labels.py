"""Names that are missing, totals, or one variant spelt two ways."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache
from typing import TYPE_CHECKING

from tossup.files.request import Role

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "null", "(null)", "\\n", "nan", "nat", "none"])

MISSING_NAMES = frozenset(["", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan"])  # None may be an arm
_SUMS = (
    "total|totals|subtotal|sub-total|grand total|total général|sous-total|totale|totaal|summe|gesamt|gesamtergebnis"
    "|合計"
)
# As a cell in any column. A variant or a segment may have other words too, and a last row other names.
TOTALS = frozenset(
    form(word) for word in _SUMS.split("|") for form in (str.lower, str.upper, str.title, str.capitalize)
)
_TOTAL = re.compile(rf"({_SUMS})\b.*|.* ({_SUMS}):?|all days|sum:?", re.IGNORECASE)
_SUMMARY = re.compile(r"(all|overall|average|mean|moyenne|mittelwert):?", re.IGNORECASE)
_INVISIBLE = "\0\ufeff\u200b\u200e\u200f"


def folded(text: object) -> str:
    """What is left of a name without its case, its spacing or its Unicode form."""
    return re.sub(f"[\\s_{_INVISIBLE}]", "", unicodedata.normalize("NFKC", str(text)).casefold())


@lru_cache(maxsize=10_000)
def is_total(cell: object, *, is_last: bool = False) -> bool:
    text = unicodedata.normalize("NFC", str(cell).strip())
    return bool(_TOTAL.fullmatch(text) or (is_last and _SUMMARY.fullmatch(text)))


def label(cell: str | float, role: Role, named: Collection[str]) -> str | None:
    """NA is a place, unless it stands for a variant that the user has not named."""
    if isinstance(cell, float):
        cell = str(int(cell)) if cell.is_integer() else repr(cell)
    text = unicodedata.normalize("NFC", cell.strip().strip(_INVISIBLE).strip())
    is_missing = text in MISSING_NAMES or (text == "NA" and role is Role.VARIANT)
    return None if is_missing and text not in named else text


def spelt_twice(names: Iterable[str], named: Collection[str]) -> tuple[str, str] | None:
    """Two that differ only in case or spacing, unless the user has named both."""
    seen: dict[str, str] = {}
    for name in names:
        other = seen.setdefault(folded(name), name)
        if other != name and not (other in named and name in named):
            return other, name
    return None
