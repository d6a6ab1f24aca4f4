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


def number(value: float, spread: float | None = None, *, percent: bool = False, signed: bool = False) -> str:
    """Show `value` to three digits, or to enough that two digits of `spread` show if that is more.

    A value that is not zero never shows as zero.
    """
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else f"{value:+}" if signed else str(value)
    scale, unit = (100, "%") if percent else (1, "")
    sign = "+" if signed else ""
    if value == 0:
        return f"0{unit}"
    magnitude = math.floor(math.log10(abs(value)) + math.log10(scale))
    digits = 3
    if spread is not None and 0 < spread < math.inf:
        digits = min(max(digits, magnitude - math.floor(math.log10(spread) + math.log10(scale)) + 2), 16)
    if -6 < magnitude < 15:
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
    """As in "a, b and c", with a count in place of those past the `most`."""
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
    typical = np.quantile(reach[kept], 0.75, method="lower")
    kept &= reach <= max(8 * typical, 0.5 * of_lifts)
    longest = np.minimum(4 * reach, np.maximum(4 * typical, 1.5 * reach))
    ends = [*np.maximum(low, centre - longest)[kept], *np.minimum(high, centre + longest)[kept], *[0] * of_lifts]
    margin = (max(ends) - min(ends)) / 20 or 0.01
    return float(min(ends) - margin), float(max(ends) + margin)


def json_number(value: float) -> float | None:
    """JSON has neither NaN nor infinity."""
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
    """Pickle refuses a read-only mapping, at any depth."""
    return {key: _thawed(item) for key, item in value.items()} if isinstance(value, MappingProxyType) else value


class Result(Printable):
    """A frozen dataclass whose arrays and mappings are frozen too, also in a copy or a pickle."""

    def __post_init__(self) -> None:
        fields = vars(self)
        for name, value in fields.items():
            if type(value) is ndarray:  # the usual case, on a request's path, where a keyword would double the cost
                value.setflags(False)  # type: ignore[call-arg]
            elif isinstance(value, _CONTAINERS):
                fields[name] = frozen(value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: _thawed(value) for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


_CONTAINERS = (ndarray, dict)
