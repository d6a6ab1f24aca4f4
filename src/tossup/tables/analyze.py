"""`analyze`: every metric, segment and day of a table, in a few batched calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from tossup._checks import listing
from tossup._parallel import thread_count
from tossup.comparison.arms import check_level
from tossup.distributions import Beta, LiftPrior
from tossup.distributions.lift_prior import with_lift_prior
from tossup.planning import Design
from tossup.tables.analysis import Analysis
from tossup.tables.assembly import OWN_COLUMNS, Findings, assemble, native_table
from tossup.tables.fits import size_of
from tossup.tables.layout import Layout, as_list
from tossup.tables.metrics import Conversion, Metric, Quantile, is_covariate
from tossup.tables.reduce import count_rows, reduce
from tossup.tables.results import MetricResults, Settings
from tossup.tables.sample_ratio import SampleRatio, Split, planned_split
from tossup.tables.sketch import sketch
from tossup.tables.source import Columns, Missing, Source

_MOST_REPLAYS = 400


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
    cumulative: bool | None = None,
    split: Split | None = None,
    missing: Missing = "flag",
    lift_prior: LiftPrior | Mapping[str, LiftPrior] | None = None,
    design: Design | None = None,
    level: float = 0.95,
    workers: int = 1,
) -> Analysis:
    """Compare the variants in a table, on each metric.

    Parameters
    ----------
    frame : DataFrame
        From pandas, Polars or PyArrow; or a lazy one from Polars, DuckDB, Dask or PySpark, which is never
        loaded whole. A row is one user, unless `unit` is given or a metric says that rows are aggregated.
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
        prove alike, and the overall result is added.
    time : str, optional
        A column of dates, timestamps or day numbers. The result then holds the cumulative analysis at the
        end of each day. To stop on a day that looks good, use `design` or `Analysis.decide`.
    cumulative : bool, optional
        Whether aggregated rows are running totals over `time`. If they look so, it must be given.
    split : mapping, optional
        Each variant's intended share of users, for the sample-ratio check; or such a mapping for each value of `by`.
        By default it is even.
    missing : {"flag", "drop", "zero"}
        What to do about missing values in a metric's columns. By default the arm gets no estimate, and its
        note says why, since dropping them and counting them as 0 give different answers.
    lift_prior : LiftPrior or mapping, optional
        How large true lifts tend to be: on every metric, or on those named. Without one, a winner's lift is overstated.
    design : Design, optional
        The plan, with `time`. The table then gives its rule's verdict at the end of each day.
    level : float
        The probability that each interval holds.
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
    by, segments = _names(by), _names(segments)
    columns = Columns(variant, (*by, *segments), time, unit)
    if isinstance(variants, str | Mapping):
        raise TypeError(f"variants must be a list of labels, not {variants!r}")
    chosen = None if variants is None else [name.item() if isinstance(name, np.generic) else name for name in variants]
    if not isinstance(split, Mapping | None):
        raise TypeError(f"split must map each variant to its share, such as {{'A': 9, 'B': 1}}, not {split!r}")
    if split and chosen:
        split = _among(split, chosen)
    _check_options(columns, named, missing, cumulative)
    priors = _lift_priors(lift_prior, named)
    _check_plan(design, named, time)
    if segments and "overall" in (*columns.by, time):
        raise ValueError("with segments, the result already has a column for 'overall'; rename it")
    options = cumulative, missing == "flag", unit is not None, check_level(level), thread_count(workers)
    whole = Settings(control, *options, [*map(priors.get, named)], design)
    passes = [(columns._replace(by=by), whole), (columns, whole._replace(parents=len(by)))][: 1 + bool(segments)]
    sources = [
        Source(frame, keys, [*named.values()], chosen, missing, cumulative=bool(cumulative)) for keys, _ in passes
    ]

    # Sums can be added from day to day, but a unit's values and a quantile cannot.
    replayed = time is not None and (unit is not None or any(isinstance(metric, Quantile) for metric in named.values()))
    with np.errstate(all="ignore"):  # a faulty arm's arithmetic is set aside
        parts: list[Findings] = []
        within = None
        for source, (_, settings) in reversed([*zip(sources, passes, strict=True)]):
            found, within = (
                (_day_by_day(source, split, settings), None) if replayed else _find(source, split, settings, within)
            )
            parts.insert(0, found)
    flat = [name for name, share in (split or {}).items() if not isinstance(share, Mapping) and share != 0]
    for name in () if chosen else flat:
        found.layout.variant_index(name, "the split's")
    for name in chosen or ():
        found.layout.variant_index(name, "the chosen variant")
    if control is not None:
        found.layout.variant_index(control, "the control")
    assembled = assemble(parts, list(named))
    table = native_table(sources[0].original, assembled, by, segments, time)
    given = named, by, segments, time, unit, found.mixed_units, control, whole.level, priors, design
    return Analysis(table, *given, found.across_segments, *assembled)


def _names(columns: Any) -> tuple[Any, ...]:
    return () if columns is None else (columns,) if isinstance(columns, str | int) else tuple(columns)


def _lift_priors(given: Any, metrics: Mapping[str, Metric]) -> dict[str, LiftPrior]:
    priors = dict(given) if isinstance(given, Mapping) else dict.fromkeys(metrics, given)
    for name, prior in priors.items():
        if name not in metrics:
            raise ValueError(f"lift_prior names {name!r}, but the metrics are {listing(metrics)}")
        with_lift_prior(Beta(1, 1), prior)
    return {name: prior for name, prior in priors.items() if prior is not None}


def _check_plan(design: Any, metrics: Mapping[str, Metric], time: str | None) -> None:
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


def _among(split: Mapping[Any, Any], chosen: Sequence[Any]) -> dict[Any, Any]:
    nested = {key: _among(shares, chosen) for key, shares in split.items() if isinstance(shares, Mapping)}
    return nested or {name: share for name, share in split.items() if name in chosen}


def _check_options(columns: Columns, metrics: Mapping[str, Metric], missing: str, cumulative: bool | None) -> None:
    if missing not in get_args(Missing):
        raise ValueError(f"missing must be one of {listing(get_args(Missing))}, not {missing!r}")
    keys = [*columns.by, *([] if columns.time is None else [columns.time])]
    for key in keys:
        if key in (columns.variant, *OWN_COLUMNS) or keys.count(key) > 1:
            raise ValueError(
                f"the result already has a column for {key!r}; leave it out of by, segments and time, or rename it"
            )
    if cumulative and (columns.time is None or columns.unit is not None):
        raise ValueError("cumulative needs a time column, and rows that are totals for a variant and not for a unit")
    if columns.unit is not None and columns.unit in (columns.variant, *keys):
        raise ValueError(f"{columns.unit!r} cannot be the unit and also the variant, a segment or the time")
    for name, metric in metrics.items() if columns.unit is not None else ():
        if "n" in metric._roles() and not isinstance(metric, Conversion):
            raise ValueError(f"with unit, rows are one unit's events, so the metric {name!r} cannot have n")


def _named(metrics: Any) -> dict[str, Metric]:
    items = list(
        metrics.values()
        if isinstance(metrics, Mapping)
        else metrics
        if isinstance(metrics, list | tuple)
        else [metrics]
    )
    if not items or not all(isinstance(metric, Metric) for metric in items):
        raise TypeError(f'metrics must be such as {{"bought": Conversion("column")}}, not {metrics!r}')
    names = list(map(str, metrics)) if isinstance(metrics, Mapping) else [str(metric.columns[0]) for metric in items]
    if len(set(names)) < len(names):
        raise ValueError(f"metrics need different names, but they are {listing(names)}; pass a dict to name them")
    return dict(zip(names, items, strict=True))


def _find(
    source: Source, split: Split | None, settings: Settings, within: Sequence[MetricResults] | None = None
) -> tuple[Findings, list[MetricResults]]:
    """`within` are the results of the experiments' segments."""
    fractions = [metric._fraction for metric in source.metrics]
    sketches = [None if q is None else sketch(source, index, q) for index, q in enumerate(fractions)]
    thresholds = [
        None if found is None or q is None else found.threshold(q) for found, q in zip(sketches, fractions, strict=True)
    ]
    layout = Layout(reduce(source, thresholds, centred=False), exact_times=source.cumulative)
    if _loses_digits(source, layout):
        layout = Layout(reduce(source, thresholds, centred=True), exact_times=source.cumulative)
    if source.cumulative:  # a reading that is missing is not a day with no traffic
        layout = Layout(layout.without_gaps(), exact_times=True)
    allocation = "even" if settings.design is None else settings.design.allocation
    if split is None and not isinstance(allocation, str):
        split = planned_split(allocation, layout.variants, settings.control)
    ratio = SampleRatio(layout, split, source.by[: settings.parents], adapts=allocation == "thompson")
    results = [
        MetricResults(
            metric, sums, own, layout, ratio, settings, settings.lift_priors[index], within[index] if within else None
        )
        for index, (metric, sums, own) in enumerate(zip(source.metrics, layout.cells.sums, sketches, strict=True))
    ]
    mixed = layout.mixed[np.unique(layout.segment, return_index=True)[1]].sum()
    across = min(found.across_segments for found in results)
    return Findings(layout, [r.columns for r in results], [r.latest for r in results], across, int(mixed)), results


def _loses_digits(source: Source, layout: Layout) -> bool:
    """Whether some arm's values lie so far from 0 that their sum of squares hides their variance."""
    for metric, sums in zip(source.metrics, layout.cells.sums, strict=True):
        for role in (role for role in metric._roles().keys() & sums if role in metric._centred or is_covariate(role)):
            terms = size_of(sums), sums[role], sums[f"{role}*{role}"]
            n, total, squares = (layout.total(layout.by_slot(term)) for term in terms)
            if is_covariate(role):
                n -= layout.total(layout.by_slot(sums[f"{role} missing"]))
            if ((n > 1) & (squares - total**2 / n < 1e-4 * squares)).any():
                return True
    return False


def _day_by_day(source: Source, split: Split | None, settings: Settings) -> Findings:
    """Analyse the rows up to each day afresh."""
    layout = Layout(count_rows(source), exact_times=source.cumulative)
    if len(layout.days) > _MOST_REPLAYS:
        raise ValueError(f"with unit or a Quantile, time takes at most {_MOST_REPLAYS} days, not {len(layout.days):,}")
    day_of = dict(zip(as_list(layout.cells.keys["day"]), layout.cell_day, strict=True))
    keys, labels = sorted(day_of, key=day_of.__getitem__), layout.labels("segment", "arm")
    results: list[dict[str, Any]] = [
        {"note": np.full(len(labels), "this variant has no units", object)} for _ in source.metrics
    ]
    for day in np.unique(layout.day):
        found, _ = _find(source.until([key for key in keys if day_of[key] <= day]), split, settings)
        latest = {label: row for row, label in enumerate(found.layout.labels("segment", "arm"))}
        rows = [row for row in np.flatnonzero(layout.day == day) if labels[row] in latest]
        their_rows = [latest[labels[row]] for row in rows]
        for columns, theirs in zip(results, found.results, strict=True):
            for name, values in theirs.items():
                if name not in columns:
                    columns[name] = np.full(len(labels), np.nan)
                columns[name][rows] = values[their_rows]
    ends = {labels[row]: row for row in np.flatnonzero(layout.is_latest)}
    places = np.array([ends.get(label, -1) for label in found.layout.labels("segment", "arm")])
    return found._replace(layout=layout, results=results, latest=[end._replace(places=places) for end in found.latest])
