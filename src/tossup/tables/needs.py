"""`Needs`: what a metric asks of the rows. It is all that the first stage knows about the kinds of metric."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable

    import narwhals.stable.v2 as nw

Missing = Literal["flag", "drop", "zero"]
Impossible = Literal["flag", "drop"]

DAY = 86_400e6  # microseconds
EACH_EVENT = "(events)"  # in place of a column, for a metric that only counts events


class Window(NamedTuple):
    """When a unit's events count, in microseconds from its exposure."""

    start: float = 0
    end: float = math.inf
    lookback: float = 0  # how long before the exposure they make a covariate

    @property
    def is_closed(self) -> bool:
        return self.end < math.inf


class Values(NamedTuple):
    """One row's values of a metric, as expressions. Each comes from the column that the same field of `Needs` names."""

    outcome: nw.Expr
    denominator: nw.Expr | None = None
    size: nw.Expr | None = None
    variance: nw.Expr | None = None


class Constraint(NamedTuple):
    """A condition that every row must meet. A row that breaks it is called impossible, and `text` says why."""

    is_broken: Callable[[Values], nw.Expr]
    text: str


@dataclass(frozen=True)
class Needs:
    """What a metric asks of the rows. The metric's value is its total outcome over its total denominator."""

    # The user's names for the columns.
    outcome: str
    denominator: str | None = None  # If there is none, each unit counts once.
    size: str | None = None  # the number of users in an aggregated row
    variance: str | None = None  # the variance of those users' values, whose mean is then the outcome
    covariates: tuple[str, ...] = ()

    # How to read them.
    constraint: Constraint | None = None
    missing: Missing | None = None  # in place of the analysis's own setting
    per_event: bool = False  # whether a unit's events count one by one, and not as their total
    is_binary: bool = False  # whether the outcome is yes or no. A unit's is yes if that of any of its events is
    is_count: bool = False  # whether the outcome is a number of events, which needs no origin to keep its digits
    cap: float | None = None  # the quantile at which values are cut
    quantile: float | None = None  # If it is given, the first stage also makes a histogram of the outcome.

    # A metric leaves these alone, and `analyze` fills them in.
    window: Window | None = None  # given if the outcome is in a table of events
    is_known_at_once: bool = False  # whether a unit's value arrives whole, and does not grow from day to day

    @property
    def lookbacks(self) -> tuple[str, ...]:
        """Names for the covariates that the events before the exposure make, of the outcome and any denominator."""
        if self.window is None or not self.window.lookback or self.quantile is not None:
            return ()
        parts = [self.outcome]
        if self.denominator is not None or self.per_event:
            parts.append(self.denominator or "number of events")
        return tuple(f"{part} in the lookback" for part in parts)

    @property
    def required(self) -> tuple[str, ...]:
        """The columns without which a row is incomplete."""
        columns = (self.outcome, self.denominator, self.size, self.variance)
        return tuple(dict.fromkeys(column for column in columns if column is not None))

    @property
    def has_totals(self) -> bool:
        """Whether a row may hold the totals of many users."""
        return self.size is not None or (self.is_count and self.denominator is not None)
