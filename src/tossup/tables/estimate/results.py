"""One metric's columns of the table in one grouping, and the notes on them. `estimate_metric` is the entry."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.tables.estimate.batches import (
    DIFFERENCES,
    LIFTS,
    WITHOUT_PRIOR,
    Batch,
    ResultColumns,
    batches,
    compare_batches,
)
from tossup.tables.estimate.pooling import segment_spreads
from tossup.tables.notes import Code, Note, Severity, note

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.distributions import LiftPrior, Statistics
    from tossup.distributions.pooled import Spreads
    from tossup.tables.estimate.fits import Fit
    from tossup.tables.estimate.observed import Observed
    from tossup.tables.metrics import Metric
    from tossup.tables.moments import Indices, Mask

CONTRASTS = ("prob_beats_control", *LIFTS, *DIFFERENCES)
RANKINGS = ("prob_best", "expected_loss")
_HEAD_TO_HEAD_ROUNDS = 2  # Each fits the metric again, and pairwise wins may run in a circle, so there is a limit.


class Options(NamedTuple):
    """How to compare one metric's arms."""

    names_a_control: bool
    level: float
    workers: int
    lift_prior: LiftPrior | None
    days_run: Floats | None  # for each row, if there is a design
    main_effects: list[Indices]  # where the groups are crossed segments, each row's code in each of their columns


class MetricResult(NamedTuple):
    """One metric in one grouping. Columns and masks have an entry for each of the layout's rows."""

    columns: ResultColumns
    notes: list[Note]
    is_valid: Mask  # whether the row has an estimate
    latest: list[Batch]  # of each group's last look
    judged: list[Batch]  # those that a rule may be asked about: of every look if there is a design
    counts: Statistics | None  # the fit's, from which a design's own prior makes other posteriors


class _Comparison(NamedTuple):
    fit: Fit
    is_valid: Mask
    notes: list[Note]
    found: list[Batch]
    columns: ResultColumns


def _compare(metric: Metric, observed: Observed, options: Options) -> _Comparison:
    """Fit the metric, set aside the rows that have faults, pool the rest if that was asked for, and compare them."""
    layout, grouping, fit = observed.layout, observed.grouping, metric.fit(observed)
    notes = [*observed.faults, *fit.notes, note(Code.OUT_OF_RANGE, ~fit.is_in_range())]
    if fit.is_exact is not None and grouping.is_pooled and options.lift_prior is not None:
        notes.append(note(Code.NO_PRIOR_FROM_ZERO, fit.is_exact & (fit.point == 0)))
    is_valid, notes = _first_faults(notes, layout.size)
    pooling: LiftPrior | Spreads | None = options.lift_prior
    if grouping.is_pooled:
        pooling = segment_spreads(fit, is_valid, grouping, options.main_effects, options.lift_prior)
    found = batches(fit, is_valid, layout, grouping.control, pooling)
    columns = compare_batches(found, fit, options.level, options.workers, minimize=metric.minimize)
    return _Comparison(fit, is_valid, notes, found, columns)


def _rank_head_to_head(columns: ResultColumns, metric: Metric, observed: Observed, options: Options) -> None:
    """Where arms ran on different days, rank each by how it did against the leader on the days that they shared.

    Their lifts over the control are of different days, so a novelty that wears off would favour an arm that was
    stopped early. If the first round unseats the leader, a second starts from the new one.
    """
    layout = observed.layout
    is_staggered = layout.any_arm(observed.has_fewer_days) & (layout.arms > 2)
    for _ in range(_HEAD_TO_HEAD_ROUNDS):
        if not is_staggered.any():
            return
        against_leader = replace(observed, leader_score=np.nan_to_num(columns["prob_best"]))
        again = _compare(metric, against_leader, options)
        is_staggered &= ~layout.any_arm(~again.is_valid)
        for name in RANKINGS:
            columns[name][is_staggered] = again.columns[name][is_staggered]
        is_staggered &= columns["prob_best"][against_leader.reference] < layout.most_across_arms(columns["prob_best"])


def estimate_metric(metric: Metric, observed: Observed, options: Options) -> MetricResult:
    layout, grouping = observed.layout, observed.grouping
    fit, is_valid, notes, found, columns = _compare(metric, observed, options)
    if not grouping.is_pooled:
        notes.append(note(Code.FEWER_DAYS, observed.has_fewer_days & is_valid & (layout.arms > 2)))
        _rank_head_to_head(columns, metric, observed, options)

    if options.lift_prior is not None and not grouping.is_pooled:
        unpooled = [batch._replace(pooling=None) for batch in found]
        own = compare_batches(unpooled, fit, options.level, options.workers, minimize=metric.minimize)
        columns |= {f"own_{name}": own[name] for name in WITHOUT_PRIOR}
        shift_by_prior = np.abs(columns["mean"] - own["mean"])
        notes.append(note(Code.OVERRULED, shift_by_prior > own["mean_high"] - own["mean_low"]))
    is_judged_daily = options.days_run is not None and not grouping.is_pooled
    if options.days_run is not None and is_judged_daily:
        columns["days_run"] = options.days_run

    notes += _blank_for_exact_points(columns, fit, observed) + _blank_incomplete_rankings(columns, is_valid, observed)
    if options.names_a_control:
        is_control = layout.variant == grouping.control
        notes.append(note(Code.CONTROL_ABSENT, ~layout.any_arm(is_control)))
        notes.append(note(Code.CONTROL_HAS_NO_ESTIMATE, is_valid & layout.any_arm(is_control & ~is_valid)))
    else:
        columns = {name: values for name, values in columns.items() if name not in CONTRASTS}
    latest = found
    if layout.has_history:
        latest = [batch.take(np.flatnonzero(layout.is_latest[batch.rows[:, 0]])) for batch in found]
        latest = [batch for batch in latest if len(batch.rows)]
    return MetricResult(
        columns=columns,
        notes=notes,
        is_valid=is_valid,
        latest=latest,
        judged=found if is_judged_daily else latest,
        counts=fit.counts,
    )


def _first_faults(notes: list[Note], size: int) -> tuple[Mask, list[Note]]:
    """Which rows have no fault. A row that has any keeps only its first, and none of the other notes."""
    is_valid, faults, others = np.ones(size, bool), [], []
    for each in notes:
        if not len(each.rows):
            continue
        if each.code.severity == Severity.FAULT:
            faults.append(each._replace(rows=each.rows[is_valid[each.rows]]))
            is_valid[each.rows] = False
        else:
            others.append(each)
    return is_valid, faults + [each._replace(rows=each.rows[is_valid[each.rows]]) for each in others]


def _blank_for_exact_points(columns: ResultColumns, fit: Fit, observed: Observed) -> list[Note]:
    """An estimate with no error has no interval, and a control that is exactly 0 gives no lifts."""
    if fit.is_exact is None:
        return []
    layout = observed.layout
    columns["mean_low"][fit.is_exact] = columns["mean_high"][fit.is_exact] = columns["mean"][fit.is_exact]
    is_from_zero = layout.any_arm((layout.variant == observed.grouping.control) & (columns["mean"] == 0))
    for name in LIFTS:
        columns[name][is_from_zero] = np.nan
    return [note(Code.NO_LIFT_FROM_ZERO, is_from_zero)]


def _blank_incomplete_rankings(columns: ResultColumns, is_valid: Mask, observed: Observed) -> list[Note]:
    """Leave out the chance of being best and the risk, unless all of a look's arms have an estimate."""
    layout = observed.layout
    lacks_a_rival, is_alone = layout.any_arm(~is_valid), layout.arms == 1
    for name in RANKINGS:
        columns[name][lacks_a_rival | is_alone] = np.nan
    return [
        note(Code.RIVAL_HAS_NO_ESTIMATE, is_valid & lacks_a_rival),
        note(Code.ONLY_VARIANT, is_alone),
        note(Code.INFINITE_RISK, np.isinf(columns["expected_loss"])),
        note(Code.INFINITE_LIFT, np.isinf(columns["lift_low"]) | np.isinf(columns["lift_high"])),
    ]
