"""`analyze`: every metric, segment and day of a table, in a few batched calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tossup._checks import listing
from tossup._parallel import thread_count
from tossup.comparison.arms import check_level
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning import Design, Ramp
from tossup.planning.stop import GroupSequential
from tossup.tables.aggregate.combining import JoinedAggregator
from tossup.tables.aggregate.joins import join_events
from tossup.tables.aggregate.passes import Aggregator
from tossup.tables.aggregate.source import KeyColumns, Source
from tossup.tables.analysis import Analysis
from tossup.tables.estimate.cumulative import daily_parts, refuse_running_totals
from tossup.tables.estimate.groupings import Estimator, Settings
from tossup.tables.looks import Looks
from tossup.tables.metrics import Metric, check_missing
from tossup.tables.needs import Impossible, Missing, Needs
from tossup.tables.render.assembly import RESULT_COLUMNS, assemble, native_table
from tossup.tables.render.result_table import ResultTable
from tossup.tables.splits import Split, SplitPlan, read_split, split_of_design

if TYPE_CHECKING:
    from tossup.tables.aggregate.cells import Cells
    from tossup.tables.aggregate.histograms import Cap, GroupValues
    from tossup.tables.events import Events


def analyze(
    frame: Any,
    variant: str,
    metrics: Mapping[str, Metric] | Sequence[Metric] | Metric,
    *,
    control: Any = None,
    variants: Sequence[Any] | None = None,
    unit: str | None = None,
    by: str | Sequence[str] = (),
    segments: str | Sequence[str] = (),
    time: str | None = None,
    as_of: Any = None,
    cumulative: bool | None = None,
    split: Split | None = None,
    missing: Missing = "flag",
    impossible: Impossible = "flag",
    lift_prior: LiftPrior | Mapping[str, LiftPrior] | None = None,
    design: Design | None = None,
    level: float = 0.95,
    workers: int = 1,
) -> Analysis:
    """Compare the variants in a table, on each metric.

    Parameters
    ----------
    frame : DataFrame
        From pandas, Polars or PyArrow; or a lazy one from Polars, DuckDB, Dask, PySpark or Ibis, which is never
        loaded whole. A row is one user, unless `unit` is given or a metric says that rows are aggregated. If any metric
        has `Events`, a row is an exposure of a unit to a variant.
    variant : str
        The column that names each row's arm.
    metrics : mapping of str to Metric
        `Conversion`, `Count`, `Mean`, `Ratio` or `Quantile`. In a list, each is named after its first column.
    control : optional
        The variant that lifts are measured against. Without one, those columns are left out.
    variants : list, optional
        The variants to compare. Rows with any other label are left out.
    unit : str, optional
        The column that names what was randomised, such as the user, where rows are that unit's events. Units that
        are in several variants are counted and left out.
    by : str or list of str
        Columns whose every combination is analysed as a separate experiment.
    segments : str or list of str
        Columns whose every combination is a part of one experiment. The parts' lifts are pooled, by as much as they
        prove alike, and the overall result is added. So is one for each value of each column, if there are several.
    time : str, optional
        A column of dates, timestamps or day numbers. The result then holds the cumulative analysis at the
        end of each day. To stop on a day that looks good, use `design` or `Analysis.decide`.
    as_of : datetime, date, str or float, optional
        Where metrics have `Events`: the moment up to which the data are complete. By default it is their latest time.
    cumulative : bool, optional
        Whether aggregated rows are running totals over `time`. If they look so, it must be given.
    split : mapping or Ramp, optional
        Each variant's intended share of users, for the sample-ratio check. By default it is even. It may instead map
        each value of `by` to such shares, or each value of `segments`, which are then strata that the overall result
        combines by their sizes. A `Ramp` gives a split that changes by day.
    missing : {"flag", "drop", "zero"}
        What to do about missing values in a metric's columns, unless the metric says. By default the arm gets no
        estimate, and its note says why, since dropping them and counting them as 0 give different answers.
    impossible : {"flag", "drop"}
        What to do about rows that cannot be, such as more successes than trials. The note names one either way.
    lift_prior : LiftPrior or mapping, optional
        How large true lifts tend to be: on every metric, or on those named. Without one, a winner's lift is overstated.
    design : Design, optional
        The plan, with `time`. The table then gives its rule's verdict at the end of each day.
    level : float
        The probability that each interval holds. The rest is the error rate of findings and of decisions.
    workers : int
        Threads for the comparisons, or -1 for one per CPU.

    Returns
    -------
    Analysis
        Its `table` has a row for each segment, day, metric and variant.

    Examples
    --------
    >>> import pandas as pd
    >>> frame = pd.DataFrame({"page": ["old", "new"], "views": [500, 200], "sales": [197, 93]})
    >>> result = ts.analyze(frame, "page", {"sold": ts.Conversion("sales", trials="views")}, control="old")
    >>> result.table[["variant", "prob_best", "lift"]].round(3)
      variant  prob_best   lift
    0     new      0.956  0.178
    1     old      0.044    NaN
    """
    named = _named(metrics)
    columns = KeyColumns(variant=variant, by=_names(by), segments=_names(segments), time=time, unit=unit)
    chosen = _chosen_variants(variants)
    if not isinstance(split, Mapping | Ramp | None):
        raise TypeError(f"split must map each variant to its share, such as {{'A': 9, 'B': 1}}, not {split!r}")
    _check_options(columns, named, missing, impossible, cumulative)
    _check_design(design, named, time, control)
    events = {name: metric.events for name, metric in named.items() if metric.events is not None}
    _check_events(events, columns, as_of)
    named = {name: _without_frame(metric) for name, metric in named.items()}
    needs = {name: _needs(metric, missing, is_joined=bool(events)) for name, metric in named.items()}
    settings = Settings(
        columns=columns,
        metrics=named,
        needs=list(needs.values()),
        control=control,
        is_cumulative=bool(cumulative),
        drops_impossible=impossible == "drop",
        level=check_level(level),
        workers=thread_count(workers),
        lift_priors=_lift_priors(lift_prior, named, control),
        design=design,
    )
    with np.errstate(all="ignore"):  # An arm with faulty data gives NaN here, and a note says why.
        aggregator: Aggregator | JoinedAggregator
        if events:
            joined = join_events(frame, columns, needs, events, chosen, impossible, as_of)
            source, join, aggregator = joined.units, joined.join, JoinedAggregator.of(joined)
        else:
            source = Source.read(frame, columns, settings.needs, chosen, impossible, is_cumulative=bool(cumulative))
            join, aggregator = None, Aggregator.of(source)
        estimators = _estimators(aggregator, settings, split, chosen, may_be_cumulative=cumulative is None)
        by_grouping = [estimator.results() for estimator in estimators]
        looks = Looks(by_grouping[0], settings)
        if design is not None:
            for name, result in looks.results.items():
                result.columns.update(looks.design_columns(name, design))
    whole = estimators[0]
    results = ResultTable(
        assembled=assemble(by_grouping, list(named), columns, settings.level),
        settings=settings,
        split_plan=whole.plan,
        mixed_units=whole.aggregates.cells.mixed_units,
        join=join,
        caps={name: _by_experiment(caps) for name, caps in zip(named, aggregator.caps, strict=True) if caps},
        p_value_across_groups=by_grouping[0].p_value_across_groups,
    )
    return Analysis(
        table=native_table(source.engine, results.assembled, list(named), has_segments=bool(columns.segments)),
        metrics=named,
        by=columns.by,
        segments=columns.segments,
        time=time,
        unit=unit,
        mixed_units=results.mixed_units,
        impossible_rows=_impossible_rows(whole.aggregates.cells, named),
        join=join,
        control=control,
        level=settings.level,
        lift_priors=settings.lift_priors,
        design=design,
        caps=results.caps,
        _results=results,
        _aggregates=whole.aggregates,
        _looks=looks,
    )


def _estimators(
    aggregator: Aggregator | JoinedAggregator,
    settings: Settings,
    split: Split | None,
    chosen: list[Any] | None,
    *,
    may_be_cumulative: bool,
) -> list[Estimator]:
    """An estimator for each grouping: whole experiments, each segment column alone, and all of those together."""
    columns = settings.columns
    finest = aggregator.aggregate([*columns.by_keys, *columns.segment_keys])
    variants = [name for name in finest.cells.keys.variant.values if name is not None]
    _check_variants(variants, settings.control, chosen, split)
    if settings.is_cumulative:
        finest = finest._replace(cells=daily_parts(finest.cells, settings.needs))
    elif may_be_cumulative and columns.time is not None and columns.unit is None:
        refuse_running_totals(finest.cells, settings.needs)
    is_from_design = split is None
    if split is None and settings.design is not None and not isinstance(settings.design.allocation, str):
        split = split_of_design(settings.design.allocation, variants, settings.control)

    def plan_of(cells: Cells) -> SplitPlan | None:
        return None if split is None else read_split(split, cells.keys, columns, chosen, from_first_day=is_from_design)

    plan = plan_of(finest.cells)

    groupings: list[tuple[str, ...]] = [()]
    if len(columns.segments) > 1:
        groupings += [(key,) for key in columns.segment_keys]
    if columns.segments:
        groupings.append(columns.segment_keys)
    estimators = []
    for segments in groupings:
        aggregates, own_plan = finest, plan
        kept = [key for key in columns.segment_keys if key in segments or (plan is not None and key in plan.strata)]
        # A unit may be in several segments, unless they are those of its first exposure.
        if isinstance(aggregator, Aggregator) and columns.unit is not None and len(kept) < len(columns.segments):
            aggregates = aggregator.aggregate([*columns.by_keys, *kept])
            own_plan = plan_of(aggregates.cells)
        estimators.append(Estimator(aggregates, own_plan, settings, segments))
    return estimators


def _needs(metric: Metric, missing: Missing, *, is_joined: bool) -> Needs:
    """The metric's needs, with the fields that depend on the whole analysis filled in."""
    window = None if metric.events is None else metric.events.span
    is_known_at_once = is_joined and (window is None or window.is_closed)
    return replace(
        metric.needs, missing=metric.needs.missing or missing, window=window, is_known_at_once=is_known_at_once
    )


def _without_frame(metric: Any) -> Any:
    """The metric without its frame of events, so that a result does not hold on to that or pickle it."""
    return metric if metric.events is None else replace(metric, events=replace(metric.events, frame=None))


def _check_events(events: Mapping[str, Events], columns: KeyColumns, as_of: Any) -> None:
    if events and columns.unit is None:
        raise ValueError(
            f"the events of {next(iter(events))!r} are joined to the exposures on a column; name it as unit="
        )
    if as_of is not None and not (events and columns.time is not None):
        raise ValueError("as_of is for metrics that have events=, with time=; filter other rows before passing them")


def _impossible_rows(cells: Cells, metrics: Mapping[str, Metric]) -> dict[str, int]:
    counts = (round(metric_cells.cell_counts.impossible.sum()) for metric_cells in cells.metrics)
    return {name: count for name, count in zip(metrics, counts, strict=True) if count}


def _by_experiment(by_column: list[dict[GroupValues, Cap]]) -> dict[GroupValues, tuple[Cap, ...]]:
    labels = dict.fromkeys(label for caps in by_column for label in caps)
    return {label: tuple(caps[label] for caps in by_column if label in caps) for label in labels}


def _check_variants(variants: list[Any], control: Any, chosen: list[Any] | None, split: Split | None) -> None:
    wanted = [("the chosen variant", name) for name in chosen or ()]
    if control is not None:
        wanted.append(("the control", control))
    if isinstance(split, Mapping) and not chosen:
        wanted += [
            ("the split's", name) for name, share in split.items() if not isinstance(share, Mapping | Ramp) and share
        ]
    for role, name in wanted:
        if name not in variants:
            raise ValueError(f"{role} {name!r} is not among the variants, which are {listing(variants)}")


def _names(columns: Any) -> tuple[Any, ...]:
    """One column's name, or several, as a tuple. pandas allows names that are not text."""
    if columns is None:
        return ()
    if isinstance(columns, str | int):
        return (columns,)
    return tuple(columns)


def _chosen_variants(variants: Sequence[Any] | None) -> list[Any] | None:
    if variants is None:
        return None
    if isinstance(variants, str | Mapping):
        raise TypeError(f"variants must be a list of labels, not {variants!r}")
    return [name.item() if isinstance(name, np.generic) else name for name in variants]


def _lift_priors(given: Any, metrics: Mapping[str, Metric], control: Any) -> dict[str, LiftPrior]:
    priors = dict(given) if isinstance(given, Mapping) else dict.fromkeys(metrics, given)
    for name, prior in priors.items():
        if name not in metrics:
            raise ValueError(f"lift_prior names {name!r}, but the metrics are {listing(metrics)}")
        with_lift_prior(Beta(1, 1), prior)  # This raises if the prior is not a LiftPrior.
        if prior is not None and prior.mean and control is None:
            raise ValueError(f"the lift prior of {name!r} is centred on a lift over the control; pass control=")
    return {name: prior for name, prior in priors.items() if prior is not None}


def _check_design(design: Any, metrics: Mapping[str, Metric], time: str | None, control: Any) -> None:
    if design is None:
        return
    if not isinstance(design, Design):
        raise TypeError(f"design must be a Design, such as a plan's .design, not {type(design).__name__}")
    if time is None:
        raise ValueError("a design is judged day by day, so it needs a time column")
    if design.minimize and not any(metric.minimize for metric in metrics.values()):
        raise ValueError("the design says that lower is better, but no metric has minimize set")
    if Beta.from_counts(0, 0, design.prior).batch_shape:
        raise ValueError("the design has a prior for each arm, but cannot say which variant each is for")
    is_about_a_control = isinstance(design.stop, GroupSequential) or design.guardrails or design.min_lift
    if control is None and (is_about_a_control or (design.lift_prior is not None and design.lift_prior.mean)):
        raise ValueError("the design compares each variant with the control; name it as control=")
    for name, guardrail in design.guardrails.items():
        if name not in metrics:
            raise ValueError(f"the design has the guardrail {name!r}, but the metrics are {listing(metrics)}")
        if guardrail.minimize != metrics[name].minimize:
            raise ValueError(
                f"the design's guardrail {name!r} has minimize={guardrail.minimize}; give the metric that too"
            )
    if metrics.keys() <= design.guardrails.keys():
        raise ValueError("every metric is one of the design's guardrails; add the one to improve")


def _check_options(
    columns: KeyColumns, metrics: Mapping[str, Metric], missing: str, impossible: str, cumulative: bool | None
) -> None:
    check_missing(missing)
    if impossible not in get_args(Impossible):
        raise ValueError(f"impossible must be one of {listing(get_args(Impossible))}, not {impossible!r}")
    keys, taken = [*columns.by, *columns.segments], [columns.variant, *RESULT_COLUMNS]
    if columns.time is not None:
        keys.append(columns.time)
    if columns.segments:
        taken += ["overall", "split_by"] if len(columns.segments) > 1 else ["overall"]
    for key in keys:
        if key in taken or keys.count(key) > 1:
            raise ValueError(
                f"the result already has a column for {key!r}; leave it out of by, segments and time, or rename it"
            )
    if cumulative and (columns.time is None or columns.unit is not None):
        raise ValueError("cumulative needs a time column, and rows that are totals for a variant and not for a unit")
    if columns.unit is None:
        return
    if columns.unit in (columns.variant, *keys):
        raise ValueError(f"{columns.unit!r} cannot be the unit and also the variant, a segment or the time")
    for name, metric in metrics.items():
        if metric.needs.variance is not None or (metric.needs.size is not None and not metric.needs.per_event):
            raise ValueError(f"with unit, rows are one unit's events, so the metric {name!r} cannot have n")


def _named(metrics: Any) -> dict[str, Metric]:
    """The metrics by name, from a mapping, a list or a single metric."""
    if isinstance(metrics, Mapping):
        items = list(metrics.values())
    else:
        items = list(metrics) if isinstance(metrics, list | tuple) else [metrics]
    if not items or not all(isinstance(metric, Metric) for metric in items):
        raise TypeError(f'metrics must be such as {{"bought": Conversion("column")}}, not {metrics!r}')
    names = list(map(str, metrics)) if isinstance(metrics, Mapping) else [str(metric.columns[0]) for metric in items]
    if len(set(names)) < len(names):
        raise ValueError(f"metrics need different names, but they are {listing(names)}; pass a dict to name them")
    return dict(zip(names, items, strict=True))
