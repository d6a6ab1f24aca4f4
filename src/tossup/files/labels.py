"""Read columns of names, and outcomes that are written as names."""

from __future__ import annotations

import re
import unicodedata
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tossup._checks import listing
from tossup.files.cells import as_mask, folded, raw_bytes
from tossup.files.request import Role

if TYPE_CHECKING:
    from collections.abc import Collection

    from tossup.files.cells import Cells

# Fewer words count as missing than for numbers, since "None" may be an arm, and "NA" a region.
_MISSING_NAMES = frozenset(["", "--", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N", "NaN", "nan"])
_MOST_NAMES = 20_000  # Only this many are remembered. A column with more does not hold variants.


def _spelling(name: str) -> str:
    """A key that is the same for names that differ only in case or spacing, and for 1 and 1.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", folded(name))


class Labels:
    """Names of variants, segments, experiments or units. Those that the user has `named` are never missing."""

    def __init__(self, column: str, role: Role, named: Collection[str]) -> None:
        self._column, self._role, self._named = column, role, named
        missing = _MISSING_NAMES | {"NA"} if role in (Role.VARIANT, Role.OUTCOME) else _MISSING_NAMES
        self._missing = pa.array(missing - set(named), pa.string())
        self.first_seen: dict[str, str] = {}  # This is the place of each variant's first cell.

    def values(self, cells: Cells) -> Any:
        names, content = cells.texts, raw_bytes(cells.texts)
        if not content.isascii():
            names = pa.array([unicodedata.normalize("NFC", name) for name in names.to_pylist()])
        if self._role in (Role.LABEL, Role.UNIT) and b"E+" in content:
            is_rounded = as_mask(pc.match_substring_regex(names, r"^\d[.,]\d+E\+\d\d$"))
            if is_rounded.any():
                raise ValueError(
                    f"column {self._column!r} holds {cells.first(is_rounded)}, which a spreadsheet has rounded. Export "
                    "it again, with that column as text"
                )
        if self._role is Role.UNIT and b".0" in content:  # pandas writes whole numbers so, once one is missing.
            names = pc.replace_substring_regex(names, r"^(\d+)\.0$", r"\1")
        names = pc.if_else(pc.is_in(names, self._missing), None, names)
        if self._role in (Role.VARIANT, Role.OUTCOME):
            for index, name in enumerate(names[: _MOST_NAMES - len(self.first_seen)].to_pylist()):
                if name is not None and name not in self.first_seen:
                    self.first_seen[name] = cells.place(index)
        return names

    def settle(self, notes: list[str]) -> bool:
        """Refuse two variants that are spelt almost alike, unless the user has named both."""
        spellings: dict[str, str] = {}
        for name, place in self.first_seen.items():
            other = spellings.setdefault(_spelling(name), name)
            if other != name and not (other in self._named and name in self._named):
                raise ValueError(
                    f"column {self._column!r} holds both {other!r} on {self.first_seen[other]} and {name!r} on "
                    f"{place}. Spell them alike; or if they are different variants, name both with --variants"
                )
        return True


class Successes(Labels):
    """An outcome that is 1 for the values that the user has named, and 0 for any other that is not missing."""

    def _is_success(self, name: str) -> bool:
        return _spelling(name) in map(_spelling, self._named)

    def values(self, cells: Cells) -> Any:
        names = super().values(cells).to_pylist()
        return pa.array([None if name is None else float(self._is_success(name)) for name in names], pa.float64())

    def settle(self, notes: list[str]) -> bool:
        successes = [name for name in self.first_seen if self._is_success(name)]
        if not successes:
            raise ValueError(
                f"column {self._column!r} never holds {listing(self._named)}, but only {listing(self.first_seen)}. "
                "To name a success for one column alone, write --success COL=VALUE"
            )
        failures = listing(name for name in self.first_seen if name not in successes) or "nothing"
        notes.append(f"In column {self._column!r}, counted {listing(successes)} as success, and {failures} as failure.")
        return True
