"""The one display layer: numbers for people, and a report as text or HTML."""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy import ndarray

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import ArrayLike

_Value = TypeVar("_Value")

_MOST_DIGITS = 16  # A float holds no more.
_SMALL_MAGNITUDE, _LARGE_MAGNITUDE = -6, 15  # From these powers of ten outwards, a number is shown with an exponent.

# These choose an axis for intervals, by eye. An interval's *reach* is the distance from its centre to its nearer end.
_TYPICAL_QUANTILE = 0.75  # This quantile of the reaches is the typical one.
_OUTLIER_REACH = 8  # An interval with more than this many typical reaches does not affect the axis,
_ORDINARY_LIFT = 0.5  # unless it is of a lift, and its reach is at most this.
_LONGEST_SIDE = 4  # A skewed interval's far side is cut at this many of its own reaches, or of typical ones,
_SHORTEST_SIDE = 1.5  # but at no fewer than this many of its own.


def number(value: float, spread: float | None = None, *, percent: bool = False, signed: bool = False) -> str:
    """Show `value` to three digits, or to enough that two digits of `spread` show if that is more.

    A value that is not zero never shows as zero.
    """
    if not math.isfinite(value):
        if math.isnan(value):
            return "undefined"
        return f"{value:+}" if signed else str(value)
    scale, unit = (100, "%") if percent else (1, "")
    sign = "+" if signed else ""
    if value == 0:
        return f"0{unit}"
    magnitude = math.floor(math.log10(abs(value)) + math.log10(scale))
    digits = 3
    if spread is not None and 0 < spread < math.inf:
        spread_magnitude = math.floor(math.log10(spread) + math.log10(scale))
        digits = min(max(digits, magnitude - spread_magnitude + 2), _MOST_DIGITS)
    if _SMALL_MAGNITUDE < magnitude < _LARGE_MAGNITUDE:
        return f"{value * scale:{sign},.{max(digits - magnitude - 1, 0)}f}{unit}"
    return f"{value * scale:{sign}.{digits - 1}e}{unit}"


def interval(low: float, high: float, *, percent: bool = False, signed: bool = False) -> str:
    return " to ".join(number(end, high - low, percent=percent, signed=signed) for end in (low, high))


def chance(probability: float) -> str:
    """A probability as a percentage that never claims certainty."""
    if probability < 0.001:
        return "<0.1%"
    return ">99.9%" if probability > 0.999 else f"{probability:.1%}"


def joined(names: Sequence[object], most: int = 6) -> str:
    """Join names as in "a, b and c". Those past the first `most` are replaced by their count."""
    texts = [str(name) for name in names]
    if len(texts) > most + 1:
        texts = [*texts[:most], f"{len(texts) - most:,} more"]
    return " and ".join([", ".join(texts[:-1]), texts[-1]]) if len(texts) > 1 else "".join(texts)


def legible_range(intervals: ArrayLike, *, of_lifts: bool) -> tuple[float, float]:
    """Limits for an axis that shows these (low, centre, high), less any huge bounds that would crush the rest."""
    low, centre, high = np.reshape(intervals, (-1, 3)).T
    with np.errstate(invalid="ignore"):
        reach = np.minimum(centre - low, high - centre)
    kept = np.isfinite(reach)
    if not kept.any():
        return -1.0, 1.0
    typical = np.quantile(reach[kept], _TYPICAL_QUANTILE, method="lower")
    kept &= reach <= max(_OUTLIER_REACH * typical, _ORDINARY_LIFT if of_lifts else 0.0)
    longest = np.minimum(_LONGEST_SIDE * reach, np.maximum(_LONGEST_SIDE * typical, _SHORTEST_SIDE * reach))
    ends = [*np.maximum(low, centre - longest)[kept], *np.minimum(high, centre + longest)[kept]]
    if of_lifts:
        ends.append(0)  # An axis of lifts always shows "no change".
    margin = (max(ends) - min(ends)) / 20 or 0.01
    return float(min(ends) - margin), float(max(ends) + margin)


def json_number(value: float) -> float | None:
    """The value as a float, or None for NaN and infinity, which JSON lacks."""
    return float(value) if math.isfinite(value) else None


class Report(NamedTuple):
    """A table whose first `labels` columns are text and the rest numbers, with sentences below it."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]
    labels: int = 1

    def text(self) -> str:
        table = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if i < self.labels else cell.rjust(width)
                for i, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in table
        ]
        return "\n".join([*lines, "", *map(printable, self.notes)]).strip("\n")

    def html(self) -> str:
        from html import escape

        def line(tag: str, row: Sequence[str]) -> str:
            cells = (
                f'<{tag} style="text-align:{"left" if i < self.labels else "right"}">{escape(cell)}</{tag}>'
                for i, cell in enumerate(row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        table = f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
        # The classes stop Jupyter from reading a name such as "$5 or $10" as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def printable(text: str) -> str:
    """Escape what would move a terminal's cursor or break a row."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


class Printable:
    """A result that shows itself as its report, in a terminal and in Jupyter."""

    __slots__ = ()

    def _report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()


@overload
def frozen(value: Mapping[str, _Value]) -> Mapping[str, _Value]: ...
@overload
def frozen(value: _Value) -> _Value: ...
def frozen(value: Any) -> Any:
    """An array or a dict that cannot be changed, and nor can the arrays in it. Anything else is left as it is."""
    if isinstance(value, ndarray):
        value.setflags(write=False)
        frozen(getattr(value, "std_error", None))
    elif isinstance(value, dict):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    return value


def _thawed(value: Any) -> Any:
    """Undo `frozen` for mappings, at any depth, since pickle refuses a read-only one."""
    return {key: _thawed(item) for key, item in value.items()} if isinstance(value, MappingProxyType) else value


class Result(Printable):
    """A frozen dataclass whose arrays and mappings are frozen too, also in a copy or a pickle."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, value in fields.items():
            # An array is the usual case. This is on a request's path, where a keyword would double the call's cost.
            if type(value) is ndarray:
                value.setflags(False)  # type: ignore[call-arg]
            elif isinstance(value, _CONTAINERS):
                fields[name] = frozen(value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: _thawed(value) for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


_CONTAINERS = (ndarray, dict)
