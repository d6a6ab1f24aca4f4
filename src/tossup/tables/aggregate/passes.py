"""`Aggregator`: the passes over the user's rows, in order.

1.  Find the units that are in several variants, unless the group-by can do that itself.
2.  Find each cap, from a histogram.
3.  Make a histogram for each quantile.
4.  Run the group-by, and run it again if some values lie far from 0 compared with their spread.
5.  Fetch examples of any impossible rows.

Most analyses need only the group-by. The number of passes never depends on the number of days or groups.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np

from tossup.tables.aggregate.cells import Cells, add_up
from tossup.tables.aggregate.engines import with_arrays
from tossup.tables.aggregate.histograms import Cap, GroupValues, Sketch, by_group, find_caps, sketch
from tossup.tables.aggregate.keys import value_rows
from tossup.tables.aggregate.unit_values import Thresholds, given_values

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.tables.aggregate.source import Source

_NO_CAP = 1e300  # for an experiment that has no values to cap
_MOST_EXAMPLES = 1000  # This many impossible rows are fetched, so that most arms that have one can name one.


class BadRow(NamedTuple):
    """An impossible row, to show in a note."""

    keys: dict[str, Any]  # its groups and its variant, by our names
    values: tuple[tuple[str, Any], ...]  # by the user's
    position: int | None  # from 0, in a frame that is in memory


class Aggregates(NamedTuple):
    """All that the second stage is given. The lists have an entry for each metric."""

    cells: Cells
    sketches: list[Sketch | None]
    bad_rows: list[list[BadRow]]


@dataclass(frozen=True)
class Aggregator:
    """A source that is ready to be added up by any of its groups."""

    given: Source
    source: Source  # without the units that are in several variants, unless one pass can both find and leave them out
    mixed_units: int
    caps: list[list[dict[GroupValues, Cap]]]  # for each metric, each capped column and each experiment
    thresholds: list[Thresholds]

    @classmethod
    def of(cls, given: Source) -> Self:
        """Run the passes that all groupings share."""
        source, mixed_units = given, 0
        needs_histograms = any(needs.cap or needs.quantile for needs in given.needs)
        if given.may_have_mixed_units and (given.has_days or given.columns.segments or needs_histograms):
            source, mixed_units = source.without_mixed_units()
        if given.has_units and given.has_days:
            source = source.with_ordered_days()

        caps: list[list[dict[GroupValues, Cap]]] = [[] for _ in source.needs]
        for metric, needs in enumerate(source.needs):
            if needs.cap is not None:
                caps[metric].append(find_caps(source, metric, of_denominator=False))
                if needs.denominator is not None:
                    caps[metric].append(find_caps(source, metric, of_denominator=True))
        tables = {
            f"{metric} {i}": {label: cap.value for label, cap in found.items()}
            for metric, own in enumerate(caps)
            for i, found in enumerate(own)
        }
        source, found = source.with_constants(source.columns.by_keys, tables, default=_NO_CAP)
        thresholds = [
            Thresholds(cap=found.get(f"{metric} 0"), denominator_cap=found.get(f"{metric} 1"))
            for metric in range(len(caps))
        ]
        return cls(given, source, mixed_units, caps, thresholds)

    def aggregate(self, groups: Sequence[str]) -> Aggregates:
        """Run the other passes, with cells that are split by these of the source's keys."""
        source, thresholds = self.source, list(self.thresholds)
        sketches = [None if n.quantile is None else sketch(source, i, groups) for i, n in enumerate(source.needs)]
        for metric, (needs, found) in enumerate(zip(source.needs, sketches, strict=True)):
            if found is not None and needs.quantile and source.has_units and needs.per_event:
                # How alike a unit's events are is measured by whether each lies below the quantile.
                histograms = by_group([found.keys.groups[name] for name in groups], found.bins)
                table = {label: float(histogram.quantile(needs.quantile)) for label, histogram in histograms.items()}
                source, constants = source.with_constants(groups, {"quantile": table}, default=0)
                thresholds[metric] = Thresholds(quantile=constants["quantile"])
        cells = add_up(source, groups, thresholds)
        bad_rows = [
            self._bad_rows(i) if own.cell_counts.impossible.any() else [] for i, own in enumerate(cells.metrics)
        ]
        return Aggregates(cells._replace(mixed_units=cells.mixed_units + self.mixed_units), sketches, bad_rows)

    def _bad_rows(self, metric: int) -> list[BadRow]:
        source, needs, frame = self.given, self.given.needs[metric], self.given.frame
        _, _, is_impossible = given_values(source, needs)
        assert is_impossible is not None
        keys = [*source.columns.by_keys, *source.columns.segment_keys, "variant"]
        names = [source.values[column].name for column in needs.required]
        is_numbered = source.engine.is_in_memory and needs.window is None and source.units is None
        if is_numbered:
            table = frame.collect()
            frame = with_arrays(table, {"position": np.arange(len(table))}).lazy()
        if source.has_other_rows:
            is_impossible &= nw.col("is_event") > 0
        table = source.engine.collect(frame.filter(is_impossible).head(_MOST_EXAMPLES))
        positions = table["position"].to_list() if is_numbered else [None] * len(table)
        rows = zip(value_rows(table, keys), value_rows(table, names), positions, strict=True)
        return [
            BadRow(dict(zip(keys, own, strict=True)), tuple(zip(needs.required, values, strict=True)), position)
            for own, values, position in rows
        ]
