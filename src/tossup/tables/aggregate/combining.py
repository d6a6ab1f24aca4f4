"""The cells of several joins as one set, in which each metric has its own units on each day."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from tossup.tables.aggregate.cells import CellCounts, Cells, MetricCells, add_up
from tossup.tables.aggregate.keys import CodedColumn, Keys, combine_codes, representatives
from tossup.tables.aggregate.passes import Aggregates, Aggregator
from tossup.tables.moments import COVARIATES, Moments, sum_by_code

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.tables.aggregate.histograms import Cap, GroupValues, Sketch
    from tossup.tables.aggregate.joins import JoinedSources
    from tossup.tables.aggregate.passes import BadRow
    from tossup.tables.moments import Indices


@dataclass(frozen=True)
class JoinedAggregator:
    """As an `Aggregator`. The cells' `rows` count each unit on the day of its exposure, even if it is waiting."""

    joined: JoinedSources
    parts: list[tuple[list[int], Aggregator]]  # for each of its sources
    caps: list[list[dict[GroupValues, Cap]]]

    @classmethod
    def of(cls, joined: JoinedSources) -> Self:
        parts = [(places, Aggregator.of(source)) for places, source in joined.sources]
        caps: list[list[dict[GroupValues, Cap]]] = [[] for _ in range(joined.metrics)]
        for places, aggregator in parts:
            for place, own in zip(places, aggregator.caps, strict=True):
                caps[place] = own
        return cls(joined, parts, caps)

    def aggregate(self, groups: Sequence[str]) -> Aggregates:
        units = add_up(self.joined.units, groups, [])
        found = [aggregator.aggregate(groups) for _, aggregator in self.parts]
        keys = _stacked([units.keys, *(part.cells.keys for part in found)])
        places = combine_codes(keys.group_codes(groups), keys.variant.codes, keys.day_codes, keys.cohort)
        keys = keys.take(representatives(places))
        arm, size = combine_codes(keys.group_codes(groups), keys.variant.codes), len(keys.cohort)
        lengths = [len(units.rows), *(len(part.cells.rows) for part in found)]
        unit_places, *part_places = np.split(places, np.cumsum(lengths)[:-1])

        # A metric whose units are all waiting has no part, and keeps these empty moments.
        nothing = Moments(np.zeros((size, COVARIATES)), np.zeros((size, COVARIATES, COVARIATES)), np.zeros(size))
        metrics = [MetricCells(nothing, CellCounts(*np.zeros((len(CellCounts._fields), size))), ()) for _ in self.caps]
        sketches: list[Sketch | None] = [None for _ in metrics]
        bad_rows: list[list[BadRow]] = [[] for _ in metrics]
        for (positions, _), part, cells in zip(self.parts, found, part_places, strict=True):
            for own, metric in enumerate(positions):
                metrics[metric] = _placed(part.cells.metrics[own], cells, arm)
                sketches[metric], bad_rows[metric] = part.sketches[own], part.bad_rows[own]
        rows = sum_by_code(unit_places, units.rows, size)
        return Aggregates(Cells(keys, rows, metrics, units.unplaced, self.joined.mixed_units), sketches, bad_rows)


def _stacked(keys: Sequence[Keys]) -> Keys:
    """All of these keys, end to end. The first has every value that the others do, and they all share their days."""

    def stacked(columns: Sequence[CodedColumn]) -> CodedColumn:
        return columns[0]._replace(codes=np.concatenate([column.codes_among(columns[0]) for column in columns]))

    return Keys(
        groups={name: stacked([own.groups[name] for own in keys]) for name in keys[0].groups},
        variant=stacked([own.variant for own in keys]),
        day=None if keys[0].day is None else stacked([own.day for own in keys if own.day is not None]),
        cohort=np.concatenate([own.cohort for own in keys]),
    )


def _placed(metric_cells: MetricCells, places: Indices, arm: Indices) -> MetricCells:
    """Move one source's cells to their `places` among all the cells. `arm` has the arm of each of those."""
    origins = metric_cells.moments.shared_origins(arm[places], arm.max() + 1)[arm]
    cell_counts = CellCounts(*(sum_by_code(places, counts, len(arm)) for counts in metric_cells.cell_counts))
    return MetricCells(metric_cells.moments.merged(places, origins), cell_counts, metric_cells.covariates)
