"""`Estimator`: every metric's results in one grouping of the cells, with the checks that are made beside them.

A grouping says which cells are analysed together. There is always one for whole experiments. With segments there is one
for all the segment columns together, and if there are several, one for each column alone.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._days import day_number
from tossup.tables.aggregate.keys import combine_codes
from tossup.tables.aggregate.passes import Aggregates
from tossup.tables.estimate.cumulative import sizes_of
from tossup.tables.estimate.layout import Layout
from tossup.tables.estimate.observed import Grouping, Observed
from tossup.tables.estimate.results import MetricResult, Options, estimate_metric
from tossup.tables.estimate.sample_ratio import MISMATCH_P_VALUE, SampleRatio, has_split_changed
from tossup.tables.estimate.trend import trends
from tossup.tables.moments import least_by_code
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from tossup._checks import Floats
    from tossup.distributions import LiftPrior
    from tossup.planning import Design
    from tossup.tables.aggregate.keys import Keys
    from tossup.tables.aggregate.passes import BadRow
    from tossup.tables.aggregate.source import KeyColumns
    from tossup.tables.metrics import Metric
    from tossup.tables.moments import Indices, Mask
    from tossup.tables.needs import Needs
    from tossup.tables.splits import SplitPlan


@dataclass(frozen=True)
class Settings:
    """What `analyze` was asked for."""

    columns: KeyColumns
    metrics: Mapping[str, Metric]
    needs: Sequence[Needs]  # for each, with `missing` filled in
    control: Any
    is_cumulative: bool
    drops_impossible: bool
    level: float
    workers: int
    lift_priors: Mapping[str, LiftPrior]
    design: Design | None


class GroupingResult(NamedTuple):
    """Every metric's results in one grouping."""

    segments: tuple[str, ...]  # the keys that it is split by, beyond those of `by`
    keys: Keys  # of its cells
    layout: Layout
    results: list[MetricResult]  # for each metric
    p_value_across_groups: float  # from `SampleRatio.p_value_across_groups`
    has_unplanned_change: Mask  # whether the split changed by that row's day, with no ramp declared


class SplitChecks(NamedTuple):
    """What the sample-ratio checks found, for each row."""

    p_values: Floats
    notes: list[Note]
    p_value_across_groups: float
    has_changed: Mask


@dataclass(frozen=True, eq=False)
class Estimator:
    """The cells of one aggregation, to be grouped by experiment and by some of their `segments`."""

    aggregates: Aggregates
    plan: SplitPlan | None
    settings: Settings
    segments: tuple[str, ...] = ()
    periods: Indices | None = None  # each cell's, if those are to be analysed apart and not day by day

    @property
    def keys(self) -> Keys:
        return self.aggregates.cells.keys

    @cached_property
    def layout(self) -> Layout:
        keys = self.keys
        group = keys.group_codes([*self.settings.columns.by_keys, *self.segments])
        if self.periods is None:
            return Layout.of(group, keys.variant.codes, keys.day_codes)
        return Layout.of(combine_codes(group, self.periods), keys.variant.codes, np.zeros_like(group))

    @cached_property
    def grouping(self) -> Grouping:
        keys, settings, variants = self.keys, self.settings, self.keys.variant.values
        has_control = settings.control is not None and settings.control in variants
        return Grouping(
            keys=keys,
            layout=self.layout,
            stratum=keys.group_codes(() if self.plan is None else self.plan.strata),
            share=np.ones(len(keys.cohort)) if self.plan is None else self.plan.usual_share,
            control=variants.index(settings.control) if has_control else None,
            has_units=settings.columns.unit is not None,
            experiment=keys.group_codes(settings.columns.by_keys)[self.layout.cell] if self.segments else None,
        )

    @cached_property
    def _sample_ratio(self) -> SampleRatio:
        design = self.settings.design
        adapts = design is not None and isinstance(design.allocation, str) and design.allocation == "thompson"
        return SampleRatio(self.layout, self.plan, adapts=adapts)

    @cached_property
    def _days(self) -> Floats:
        """The calendar number of each row's day."""
        assert self.keys.day is not None
        return np.array([day_number(day) for day in self.keys.day.values if day is not None])[self.layout.day]

    @property
    def _is_daily(self) -> bool:
        return self.keys.day is not None and self.periods is None

    def results(self) -> GroupingResult:
        sizes = [self._split_checks(metric) for metric in range(len(self.settings.needs))]
        results = [self._result(metric, name, sizes[metric]) for metric, name in enumerate(self.settings.metrics)]
        has_changed = sizes[0].has_changed & (self.plan is None or not self.plan.is_ramp)
        p_value_across_groups = min(own.p_value_across_groups for own in sizes)
        return GroupingResult(
            segments=self.segments,
            keys=self.keys,
            layout=self.layout,
            results=results,
            p_value_across_groups=p_value_across_groups,
            has_unplanned_change=has_changed,
        )

    def _result(self, metric: int, name: str, sizes: SplitChecks) -> MetricResult:
        settings, layout, needs = self.settings, self.layout, self.settings.needs[metric]
        has_one_split = self.plan is None or not (self.plan.is_ramp or self.plan.strata)
        observed = Observed(
            grouping=self.grouping,
            needs=needs,
            metric_cells=self.aggregates.cells.metrics[metric],
            sketch=self.aggregates.sketches[metric],
            drops_impossible=settings.drops_impossible,
            has_constant_split=(settings.is_cumulative and has_one_split) & ~sizes.has_changed,
            is_planned=settings.design is not None,
        )
        days_run = None
        if settings.design is not None and self._is_daily:
            days = np.floor(self._days)
            counting = days if needs.window is None else np.where(observed.users > 0, days, days.max())
            days_run = days - least_by_code(layout.group, counting)[layout.group] + 1  # a window delays the first day
        options = Options(
            names_a_control=settings.control is not None,
            level=settings.level,
            workers=settings.workers,
            lift_prior=settings.lift_priors.get(name),
            days_run=days_run,
            main_effects=[self.keys.groups[key].codes[layout.cell] for key in self.segments if len(self.segments) > 1],
        )
        result = estimate_metric(settings.metrics[name], observed, options)

        notes = [*result.notes, *self._left_out(observed, result.is_valid), *sizes.notes]
        if self.plan is None or not self.plan.is_ramp:
            notes.append(note(Code.SPLIT_CHANGED, sizes.has_changed & result.is_valid))
        has_daily_lifts = layout.has_history and self.grouping.control is not None and not self.segments
        if has_daily_lifts and settings.metrics[name].has_daily_points:
            # With units, each day's gain mixes their cohorts, in shares that differ by arm if the split has changed.
            is_asked = layout.is_latest & result.is_valid & ~(sizes.has_changed & observed.is_growing)
            is_control = layout.variant == self.grouping.control
            notes += trends(layout, *observed.daily_points(), self._days, is_control, is_asked, len(settings.metrics))
        notes = [each for each in notes if len(each.rows)]
        if bad_rows := self.aggregates.bad_rows[metric]:
            notes = [found for each in notes for found in self._with_examples(each, bad_rows)]
        # A row with no estimate still shows its size, unless its units are only waiting for their windows to pass.
        shows_used = result.is_valid | (needs.window is not None)
        n = np.where(shows_used, observed.users, layout.total(self._all_users(metric)))
        return result._replace(columns=result.columns | {"n": n, "srm_p_value": sizes.p_values}, notes=notes)

    def _left_out(self, observed: Observed, is_valid: Mask) -> list[Note]:
        """Notes on the rows of data that were dropped."""
        notes, cells = [], self.aggregates.cells
        if observed.needs.missing == "drop":
            is_of_exposures = observed.needs.is_known_at_once and observed.needs.window is None
            are_events = self.grouping.has_units and not is_of_exposures
            code = Code.MISSING_EVENTS_DROPPED if are_events else Code.MISSING_DROPPED
            notes.append(note(code, observed.has_missing & is_valid))
        if observed.drops_impossible and observed.needs.constraint is not None:
            details = observed.needs.required, observed.needs.constraint.text, None
            notes.append(note(Code.IMPOSSIBLE_DROPPED, observed.has_impossible, *details))
        if len(cells.unplaced.cohort):
            names = [*self.settings.columns.by_keys, *self.segments]
            affected = set(cells.unplaced.values(names, np.arange(len(cells.unplaced.cohort))))
            is_affected = np.array([group in affected for group in cells.keys.values(names, self.layout.cell)])
            notes.append(note(Code.UNPLACED, is_affected, self.keys.day is not None, self.grouping.has_units))
        return notes

    def _with_examples(self, found: Note, bad_rows: list[BadRow]) -> list[Note]:
        """Name the first impossible row of each arm."""
        if found.code not in (Code.IMPOSSIBLE, Code.IMPOSSIBLE_DROPPED):
            return [found]
        names, layout = [*self.settings.columns.by_keys, *self.segments], self.layout
        first = {tuple(row.keys[name] for name in (*names, "variant")): row for row in reversed(bad_rows)}
        notes = []
        for arm in np.unique(layout.arm[found.rows]):
            rows = found.rows[layout.arm[found.rows] == arm]
            (group,) = self.keys.values(names, layout.cell[rows[:1]])
            variant = self.keys.variant.values[layout.variant[rows[0]]]
            example = first.get((*group, variant))
            notes.append(Note(found.code, rows, details=(*found.details[:-1], example)))
        return notes

    def _all_users(self, metric: int) -> Floats:
        """The users in each cell, whether or not their values are used."""
        cells = self.aggregates.cells
        is_aggregated = self.settings.needs[metric].size is not None and not self.grouping.has_units
        return cells.metrics[metric].cell_counts.users if is_aggregated else cells.rows

    @cached_property
    def _split_checks_of_rows(self) -> SplitChecks:
        return self._check_sizes(self.aggregates.cells.rows, are_rows=True)

    def _split_checks(self, metric: int) -> SplitChecks:
        """One metric's sample-ratio checks. The p-value is that of all users, unless a further check fails."""
        needs, metric_cells = self.settings.needs[metric], self.aggregates.cells.metrics[metric]
        users = self._all_users(metric)
        if users is self.aggregates.cells.rows:
            sizes = self._split_checks_of_rows
        else:
            sizes = self._check_sizes(np.where(self._is_of_unknown_size(metric), 0, users), are_rows=False)
        if self.settings.is_cumulative:
            sizes = sizes._replace(has_changed=has_split_changed(self.layout, sizes_of(needs, metric_cells)))
        if not np.array_equal(metric_cells.cell_counts.users, users):
            sizes = _with_check(
                sizes, self._sample_ratio.p_value(metric_cells.cell_counts.users), Code.MISMATCH_AMONG_KEPT
            )
        return sizes

    def _is_of_unknown_size(self, metric: int) -> Mask:
        """The cells of a day on which an aggregated row was dropped as impossible. The checks pass over them."""
        is_dropped = self.aggregates.cells.metrics[metric].cell_counts.impossible > 0
        if not (self.settings.drops_impossible and self._is_daily and is_dropped.any()):
            return np.zeros(len(is_dropped), bool)
        block = combine_codes(self.keys.group_codes(list(self.keys.groups)), self.keys.cohort)
        return np.isin(block, block[is_dropped])

    def _check_sizes(self, users: Floats, *, are_rows: bool) -> SplitChecks:
        """`are_rows` says that the users were counted as rows, which is wrong if the rows prove to be aggregated."""
        layout, ratio = self.layout, self._sample_ratio
        p_values = ratio.p_value(users)
        notes = [note(Code.SPLIT_LACKS_AN_ARM, ratio.lacks_an_arm)]
        if are_rows:
            # One row for each arm must be a table of totals, whose rows are not users.
            is_unsized = (layout.across_arms(layout.total(users)) == layout.arms) & (layout.arms > 1)
            p_values[is_unsized] = np.nan
            notes.append(note(Code.UNSIZED, is_unsized))
        sizes = SplitChecks(p_values, notes, ratio.p_value_across_groups(users, p_values), np.zeros(layout.size, bool))
        if not self._is_daily:
            return sizes
        sizes = sizes._replace(has_changed=has_split_changed(layout, users))
        return _with_check(sizes, ratio.worst_day(users), Code.MISMATCH_ON_A_DAY)


def by_period(
    aggregates: Aggregates, plan: SplitPlan | None, settings: Settings, name: str, days: int
) -> GroupingResult:
    """One metric in each stretch of so many days alone, unpooled. A row's day is the first of its period."""
    cells, sketches, bad_rows = aggregates
    keys = cells.keys
    metric = list(settings.metrics).index(name)
    needs = settings.needs[metric]
    if needs.quantile is not None and settings.columns.unit is not None:
        raise ValueError("a Quantile with unit= has no result for each period; analyse the periods with by=")
    assert keys.day is not None
    numbers = np.floor([day_number(day) for day in keys.day.values if day is not None])[keys.cohort]
    experiment = keys.group_codes(settings.columns.by_keys)
    first = least_by_code(experiment, numbers)
    apart = Estimator(
        Aggregates(cells._replace(metrics=[cells.metrics[metric]]), [sketches[metric]], [bad_rows[metric]]),
        plan,
        replace(settings, metrics={name: settings.metrics[name]}, needs=[needs], lift_priors={}, design=None),
        periods=((numbers - first[experiment]) // days).astype(np.intp),
    )
    layout = apart.layout
    first_day = least_by_code(layout.group[layout.cell_row], keys.cohort)
    return apart.results()._replace(layout=replace(layout, day=first_day[layout.group]))


def _with_check(sizes: SplitChecks, p_values: Floats, code: Code) -> SplitChecks:
    """Add a further check. Its p-value and its note apply where it fails and the earlier checks passed."""
    fails = (p_values < MISMATCH_P_VALUE) & (sizes.p_values >= MISMATCH_P_VALUE)
    return sizes._replace(p_values=np.where(fails, p_values, sizes.p_values), notes=[*sizes.notes, note(code, fails)])
