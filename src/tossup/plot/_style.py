"""What every picture shares."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from matplotlib.ticker import FuncFormatter

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# This is Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#555555",
)  # fmt: skip
_DASHES = ("-", "--", "-.", ":")


def line(index: int) -> dict[str, Any]:
    """The style of one of several lines. Dashes take over when the colours run out."""
    turn, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}


def axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 3.6) -> Axes:
    """Label the given axes, or those of a new figure of this height in inches."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6.4, height), layout="constrained")
    ax.set(xlabel=text(xlabel), ylabel=text(ylabel))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(name: object) -> str:
    """A user's name as plain text: matplotlib would read "$5 or $10" as mathematics."""
    return str(name).replace("$", r"\$")


def shortened(name: str, most: int = 44) -> str:
    """Cut the middle out of a long label, which would squeeze the axes. Its ends tell it from its neighbours."""
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def row_label(row: Mapping[str, Any], keys: Sequence[str], segments: Sequence[str]) -> str:
    """Name a row of an analysis by its values in the columns `keys`, some of which may be `segments`."""
    if row.get("split_by") in segments:  # The row is about one value of that column, whatever the other segments are.
        return ", ".join(str(row[key]) for key in keys if key not in segments or key == row["split_by"])
    names = []
    for key in keys:
        if key not in segments or not row["overall"]:
            names.append(str(row[key]))
        elif key == segments[0]:  # One word stands for all of the segments.
            names.append("Overall")
    return ", ".join(names)


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[object], **options: Any) -> None:
    # matplotlib hides labels that begin with an underscore.
    labels = [(" " if str(name).startswith("_") else "") + text(name) for name in names]
    ax.legend(handles, labels, **{"frameon": False, **options})


def percent(axis: Axis, *, signed: bool = False) -> None:
    sign = "+" if signed else ""
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:{sign},.10g}%" if abs(x) > 1e-15 else "0%"))
