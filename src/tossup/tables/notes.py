"""What an analysis has to say of a row, as codes.

To add a note, give it a `Code` here and its words in `render.note_texts`. A code whose severity is FAULT also takes
away the row's estimate.
"""

from __future__ import annotations

from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from tossup.tables.moments import Indices, Mask


class Severity(IntEnum):
    NONE = 0
    INFORMATION = 1  # of how the numbers were found
    WARNING = 2  # they need care, or some are missing
    FAULT = 3  # the variant has no estimate
    BIAS = 4  # the comparison cannot be trusted


class Code(Enum):
    MISSING = auto(), Severity.FAULT
    NOT_FINITE = auto(), Severity.FAULT
    IMPOSSIBLE = auto(), Severity.FAULT
    NO_COMPLETE_ROWS = auto(), Severity.FAULT
    ALL_WAITING = auto(), Severity.FAULT
    NO_EXPOSURE = auto(), Severity.FAULT
    DENOMINATOR_NEAR_ZERO = auto(), Severity.FAULT
    NOTHING_IN_COMMON = auto(), Severity.FAULT
    TOO_FEW_ROWS = auto(), Severity.FAULT
    TOO_FEW_UNITS = auto(), Severity.FAULT
    TOO_FEW_BEYOND_QUANTILE = auto(), Severity.FAULT
    NO_VARIANCE = auto(), Severity.FAULT
    NO_PRIOR_FROM_ZERO = auto(), Severity.FAULT
    OUT_OF_RANGE = auto(), Severity.FAULT

    RIVAL_HAS_NO_ESTIMATE = auto(), Severity.WARNING
    ONLY_VARIANT = auto(), Severity.WARNING
    CONTROL_ABSENT = auto(), Severity.WARNING
    CONTROL_HAS_NO_ESTIMATE = auto(), Severity.WARNING
    OVERRULED = auto(), Severity.WARNING
    INFINITE_RISK = auto(), Severity.WARNING
    INFINITE_LIFT = auto(), Severity.WARNING
    NO_LIFT_FROM_ZERO = auto(), Severity.WARNING
    DOMINANT_ROWS = auto(), Severity.WARNING
    DOMINANT_ROWS_UNDER_CAP = auto(), Severity.WARNING
    COVARIATE_UNBALANCED = auto(), Severity.WARNING
    MISSING_DROPPED = auto(), Severity.WARNING
    MISSING_EVENTS_DROPPED = auto(), Severity.WARNING
    IMPOSSIBLE_DROPPED = auto(), Severity.WARNING
    UNPLACED = auto(), Severity.WARNING
    LIFT_FADES = auto(), Severity.WARNING
    LIFT_GROWS = auto(), Severity.WARNING
    LIFT_FALLS = auto(), Severity.WARNING
    LIFT_RISES = auto(), Severity.WARNING
    UNSIZED = auto(), Severity.WARNING
    SPLIT_LACKS_AN_ARM = auto(), Severity.WARNING

    OVERDISPERSED = auto(), Severity.INFORMATION
    SPLIT_CHANGED = auto(), Severity.INFORMATION
    FEWER_DAYS = auto(), Severity.INFORMATION
    TIED_QUANTILE = auto(), Severity.INFORMATION

    MISMATCH_ON_A_DAY = auto(), Severity.BIAS
    MISMATCH_AMONG_KEPT = auto(), Severity.BIAS

    @property
    def severity(self) -> Severity:
        return self.value[1]


class Note(NamedTuple):
    code: Code
    rows: Indices  # of the layout, that it is about
    details: tuple[Any, ...] = ()  # for its text, such as the names of columns


def note(code: Code, is_about: Mask, *details: Any) -> Note:
    """A note on the layout's rows for which `is_about` is true."""
    return Note(code, is_about.nonzero()[0], details)
