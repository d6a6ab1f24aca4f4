"""Quantiles from a group-by, which every engine can do lazily and alike.

Values fall into bins of equal relative width. Each keeps its count and its two ends, and the ranks between them are
interpolated. That is exact for ties and for sparse tails, and elsewhere it errs by a small part of a standard error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.layout import numbers

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup.tables.source import Source

MOST_SEGMENTS = 200  # each has a threshold of its own, which the engine must test for on every row

_BINS = 1000  # to a factor of e
_CROWDED = 0.01  # the share of the values in one bin that calls for finer ones


class Histogram(NamedTuple):
    counts: Floats  # in the order of the values
    lows: Floats
    highs: Floats

    @property
    def size(self) -> float:
        return float(self.counts.sum())

    def quantile(self, q: ArrayLike) -> Any:
        """As `np.quantile`."""
        ends = np.cumsum(self.counts)
        ranks = np.column_stack([ends - self.counts, ends - 1]).ravel()
        return np.interp(np.multiply(q, ends[-1] - 1), ranks, np.column_stack([self.lows, self.highs]).ravel())

    def is_crowded(self, q: float) -> bool:
        at = np.searchsorted(np.cumsum(self.counts), q * self.size)
        return bool(self.counts[at] > max(_CROWDED * self.size, 2) and self.lows[at] < self.highs[at])


class Sketch(NamedTuple):
    """By the source's "segment" and "arm"."""

    segments: dict[str, Histogram]
    arms: dict[tuple[str, str], Histogram]

    def threshold(self, q: float) -> nw.Expr:
        """For each row, the quantile of its segment's arms together."""
        if len(self.segments) > MOST_SEGMENTS:
            raise ValueError(f"caps and quantiles take at most {MOST_SEGMENTS} segments, not {len(self.segments):,}")
        parts = [
            (nw.col("segment") == name).cast(nw.Float64) * float(found.quantile(q))
            for name, found in self.segments.items()
        ]
        return _added(parts) if parts else nw.lit(0.0)


def _added(parts: list[nw.Expr]) -> nw.Expr:
    """By halves, to keep the expression shallow. Dask cannot combine a horizontal sum with other columns."""
    return parts[0] if len(parts) == 1 else _added(parts[::2]) + _added(parts[1::2])


def sketch(source: Source, index: int, q: float) -> Sketch:
    """Histograms of one metric's finite values, which are fine near the quantile q."""
    metric = source.metrics[index]
    if source.has_units and not metric._per_event:
        frame, every = source.rows([None] * len(source.metrics))
        frame = frame.filter(nw.col("variants") == 1).with_columns(x=every[index]["x"])
    else:
        frame = source.events().with_columns(x=source.event_values(metric)["x"])
    placed = [~nw.col(key).is_null() for key in ("variant", "day") if key in source.keys]
    frame = frame.filter(nw.col("x").is_finite(), *placed)
    found = _count(source, frame, 0.0)
    crowded = [float(whole.quantile(q)) for whole in found.segments.values() if whole.is_crowded(q)]
    return _count(source, frame, crowded[0]) if crowded else found


def _count(source: Source, frame: nw.LazyFrame[Any], centre: float) -> Sketch:
    x = nw.col("x")
    side = 1 - 2 * (x < centre).cast(nw.Float64)
    bins = side * ((((x - centre).abs() + 1e-300).log() + 700) * _BINS).floor()
    totals = nw.len().alias("count"), x.min().alias("low"), x.max().alias("high")
    cells = source.collect(frame.select("segment", "arm", "x", bin=bins).group_by("segment", "arm", "bin").agg(*totals))

    def histogram(part: nw.DataFrame[Any]) -> Histogram:
        merged = part.group_by("bin").agg(nw.col("count").sum(), nw.col("low").min(), nw.col("high").max()).sort("bin")
        return Histogram(*(numbers(merged, name) for name in ("count", "low", "high")))

    segments = {name: histogram(part) for (name,), part in cells.group_by("segment")}
    return Sketch(
        segments, {(segment, arm): histogram(part) for (segment, arm), part in cells.group_by("segment", "arm")}
    )
