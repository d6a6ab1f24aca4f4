"""The cells of several joins as one set, in which each metric has its own units on each day."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tossup.tables.aggregate.cells import Cells, Measured, Tallies, add_up
from tossup.tables.aggregate.keys import Coded, Keys, combined, members
from tossup.tables.aggregate.passes import Aggregates, Aggregator
from tossup.tables.moments import COVARIATES, Moments, sum_by_code

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.tables.aggregate.histograms import Cap, Label
    from tossup.tables.aggregate.joins import Joined
    from tossup.tables.moments import Indices


@dataclass(frozen=True)
class JoinedAggregator:
    """As an `Aggregator`. The cells' `rows` count each unit on the day of its exposure, even if it is waiting."""

    joined: Joined
    parts: list[tuple[list[int], Aggregator]]  # for each of its sources
    caps: list[list[dict[Label, Cap]]]

    @classmethod
    def of(cls, joined: Joined) -> Self:
        parts = [(places, Aggregator.of(source)) for places, source in joined.sources]
        caps: list[Any] = [[] for _ in range(joined.metrics)]
        for places, aggregator in parts:
            for place, own in zip(places, aggregator.caps, strict=True):
                caps[place] = own
        return cls(joined, parts, caps)

    def aggregate(self, groups: Sequence[str]) -> Aggregates:
        units = add_up(self.joined.units, groups, [])
        found = [aggregator.aggregate(groups) for _, aggregator in self.parts]
        keys = _stacked([units.keys, *(part.cells.keys for part in found)])
        places = combined(keys.group_codes(groups), keys.variant.codes, keys.day_codes, keys.cohort)
        keys = keys.take(members(places))
        arm, size = combined(keys.group_codes(groups), keys.variant.codes), len(keys.cohort)
        own_places = np.split(
            places, np.cumsum([len(cells.rows) for cells in (units, *(part.cells for part in found))])
        )

        nothing = Moments(np.zeros((size, COVARIATES)), np.zeros((size, COVARIATES, COVARIATES)), np.zeros(size))
        metrics = [Measured(nothing, Tallies(*np.zeros((len(Tallies._fields), size))), ()) for _ in self.caps]
        sketches: list[Any] = [None for _ in metrics]
        bad_rows: list[Any] = [[] for _ in metrics]
        for (positions, _), part, cells in zip(self.parts, found, own_places[1:], strict=False):
            for own, metric in enumerate(positions):
                metrics[metric] = _placed(part.cells.metrics[own], cells, arm)
                sketches[metric], bad_rows[metric] = part.sketches[own], part.bad_rows[own]
        rows = sum_by_code(own_places[0], units.rows, size)
        return Aggregates(Cells(keys, rows, metrics, units.unplaced, self.joined.mixed_units), sketches, bad_rows)


def _stacked(keys: Sequence[Keys]) -> Keys:
    """The first has every value that the others do, and they all share their days."""

    def stacked(columns: Sequence[Any]) -> Coded:
        return columns[0]._replace(codes=np.concatenate([column.codes_among(columns[0]) for column in columns]))  # type: ignore[no-any-return]

    return Keys(
        groups={name: stacked([own.groups[name] for own in keys]) for name in keys[0].groups},
        variant=stacked([own.variant for own in keys]),
        day=None if keys[0].day is None else stacked([own.day for own in keys]),
        cohort=np.concatenate([own.cohort for own in keys]),
    )


def _placed(measured: Measured, places: Indices, arm: Indices) -> Measured:
    """Among all of the cells, of which `arm` has each one's."""
    origins = measured.moments.shared_origins(arm[places], arm.max() + 1)[arm]
    tallies = Tallies(*(sum_by_code(places, counts, len(arm)) for counts in measured.tallies))
    return Measured(measured.moments.merged(places, origins), tallies, measured.covariates)
