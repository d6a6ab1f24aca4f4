"""`analyze`: every metric, segment and day of a table, in a few batched calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from tossup._checks import Floats, real_array
from tossup._parallel import thread_count
from tossup.comparison import compare
from tossup.comparison.arms import COLUMNS, MAX_ARMS, check_level
from tossup.comparison.cells import unbounded
from tossup.comparison.exact import in_range
from tossup.tables.layout import Layout
from tossup.tables.metrics import Fit, Metric, Sums, summarise
from tossup.tables.reduce import Cells, Missing, Source, listing
from tossup.tables.report import CONTRASTS, OWN_COLUMNS, Analysis

if TYPE_CHECKING:
    from numpy.typing import NDArray


def analyze(
    frame: Any,
    variant: str,
    metrics: Mapping[str, Metric] | Sequence[Metric] | Metric,
    *,
    control: Any = None,
    by: str | Sequence[str] = (),
    time: str | None = None,
    split: Mapping[Any, float] | None = None,
    missing: Missing = "flag",
    level: float = 0.95,
    workers: int = 1,
) -> Analysis:
    """Compare the variants in a table, on each metric.

    Parameters
    ----------
    frame : DataFrame
        From pandas, Polars or PyArrow; or a lazy one from Polars, DuckDB, Dask or PySpark, which is never
        loaded whole. A row is one user, unless a metric says that rows are aggregated.
    variant : str
        The column that names each row's arm.
    metrics : mapping of str to Metric
        `Conversion`, `Count`, `Mean` or `Ratio`. In a list, each is named after its first column.
    control : optional
        The variant that lifts are measured against. Without one, those columns are left out.
    by : str or list of str
        Columns whose every combination is analysed as a separate experiment.
    time : str, optional
        A column of dates, timestamps or day numbers. The result then holds the cumulative analysis at the
        end of each day. Stopping on the first day that looks good names false winners far more often than
        the threshold suggests: `Design.calibrate` finds one that does not.
    split : mapping, optional
        Each variant's intended share of users, for the sample-ratio check. By default it is even.
    missing : {"flag", "drop", "zero"}
        What to do about missing values in a metric's columns. By default the arm gets no estimate, and its
        note says why, since dropping them and counting them as 0 give different answers.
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
      variant  prob_best  lift
    0     new      0.957  0.18
    1     old      0.043   NaN
    """
    named, level, workers = _named(metrics), check_level(level), thread_count(workers)
    segments = [] if by is None else [by] if isinstance(by, str | int) else list(by)
    keys = [*segments, *([] if time is None else [time])]
    if missing not in get_args(Missing):
        raise ValueError(f"missing must be one of {listing(get_args(Missing))}, not {missing!r}")
    for key in keys:
        if key in (variant, *OWN_COLUMNS) or keys.count(key) > 1:
            raise ValueError(f"the result already has a column for {key!r}; leave it out of by and time, or rename it")

    source = Source(frame, variant, segments, time, list(named.values()), missing)
    with np.errstate(all="ignore"):  # a faulty arm's arithmetic is set aside below
        for centred in (False, True):
            cells = source.reduce(centred=centred)
            layout = Layout(cells)
            sums = [_arm_sums(layout, cells, index) for index in range(len(named))]
            if not any(map(_loses_digits, named.values(), sums)):
                break
        is_control, shares = _control_rows(layout, control), _shares(layout, split)
        results = [
            _analyse_metric(metric, totals, layout, is_control, shares, missing, level, workers)
            for metric, totals in zip(named.values(), sums, strict=True)
        ]
    return Analysis._assemble(source.original, cells, layout, named, results, segments, time, control, level)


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


def _arm_sums(layout: Layout, cells: Cells, metric: int) -> Sums:
    sums: Sums = {"x centre": np.zeros(1), "y centre": np.zeros(1), "all rows": layout.total(cells.rows)}
    for term, values in cells.sums[metric].items():
        sums[term] = values[layout.cell] if term.endswith("centre") else layout.total(values)
    return sums


def _loses_digits(metric: Metric, sums: Sums) -> bool:
    """Whether some arm's values lie so far from 0 that their sum of squares hides their variance."""
    roles = [role for role in metric._centred if role in sums]
    several = sums.get("n", sums["rows"]) > 1
    return any((several & (summarise(sums, role).squares < 1e-4 * sums[role + role])).any() for role in roles)


def _variant_index(layout: Layout, name: Any, role: str) -> int:
    if name not in layout.variants:
        raise ValueError(f"{role} {name!r} is not among the variants, which are {listing(layout.variants)}")
    return layout.variants.index(name)


def _control_rows(layout: Layout, control: Any) -> NDArray[np.bool_] | None:
    return None if control is None else layout.variant == _variant_index(layout, control, "the control")


class Shares(NamedTuple):
    intended: Floats  # each row's share among the arms that its experiment has
    incomplete: NDArray[np.bool_]  # whether that lacks an arm that the split names


def _shares(layout: Layout, split: Mapping[Any, float] | None) -> Shares:
    arms = layout.across_arms(np.ones(len(layout.variant)))
    if split is None:
        return Shares(1 / arms, np.zeros(len(arms), bool))
    if not isinstance(split, Mapping):
        raise TypeError(f"split must map each variant to its share, such as {{'A': 9, 'B': 1}}, not {split!r}")
    weights = np.zeros(len(layout.variants))
    weights[[_variant_index(layout, name, "the split's") for name in split]] = real_array([*split.values()], "split")
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"split needs a positive share for each of {listing(layout.variants)}, but is {split!r}")
    shares: Floats = weights[layout.variant]
    return Shares(shares / layout.across_arms(shares), arms < len(split))


def _sample_ratio_p(n: Floats, shares: Floats, layout: Layout) -> Floats:
    """Pearson's test that the arms' sizes follow their shares."""
    from scipy import special

    expected = shares * layout.across_arms(n)
    df = layout.across_arms(np.ones(len(n))) - 1
    return np.where(df > 0, special.chdtrc(df, layout.across_arms((n - expected) ** 2 / expected)), np.nan)


def _analyse_metric(
    metric: Metric,
    sums: Sums,
    layout: Layout,
    is_control: NDArray[np.bool_] | None,
    shares: Shares,
    missing: Missing,
    level: float,
    workers: int,
) -> dict[str, NDArray[Any]]:
    columns = " or ".join(map(repr, metric.columns))
    incomplete = sums["rows"] < sums["all rows"]
    unknown = ~np.isfinite(sum(sums.values()))
    faults = {
        f"has missing values in {columns}; fill them, or set missing to 'drop' or 'zero'": incomplete
        & (missing == "flag"),
        f"has NaN or infinite values in {columns}": unknown,
        f"has impossible values in {columns}: {metric._rule}": sums.get("invalid", np.zeros(1)) > 0,
        "has no complete rows": sums["rows"] == 0,
    }
    usable = ~np.any(np.broadcast_arrays(*faults.values()), axis=0)
    fit = metric._fit({term: np.where(usable, values, np.nan) for term, values in sums.items()}, layout.experiment)
    notes = np.full(len(usable), "", dtype=object)
    faults |= fit.faults
    faults["is past the range that can be integrated"] = ~in_range(fit.family, fit.prior.update(fit.data))
    for fault, rows in reversed(faults.items()):  # the first that applies is the one given
        notes[np.broadcast_to(rows, notes.shape)] = f"this variant {fault}"
    valid = notes == ""

    result = _compare_rows(fit, valid, layout.experiment, is_control, metric.minimize, level, workers)
    arms, valid_arms = layout.across_arms(np.ones(len(valid))), layout.across_arms(valid)
    for column in ("prob_best", "expected_loss"):
        result[column][(valid_arms < arms) | (arms == 1)] = np.nan
    remarks = {
        "another variant has no estimate, so none can be called best": valid & (valid_arms < arms),
        "it is the only variant": arms == 1,
        **unbounded(*(result[column] for column in ("expected_loss", "lift", "lift_low", "lift_high"))),
        "rows with missing values are left out": incomplete & valid,
        "rows with no variant or no time are left out": layout.unplaced > 0,
        **{remark: rows & valid for remark, rows in fit.remarks.items()},
    }
    if is_control is not None:
        remarks["the control is absent"] = layout.across_arms(is_control) == 0
        remarks["the control has no estimate"] = valid & (layout.across_arms(is_control & ~valid) > 0)
    sizes = sums.get("n", sums["all rows"])
    unsized = (layout.across_arms(sizes) == arms) & (arms > 1) & ("n" not in sums)
    remarks["with one row for each variant, the sample-ratio check needs a column of users as n"] = unsized & valid
    remarks["a variant in the split has no rows here, which the sample-ratio check leaves out"] = shares.incomplete
    for remark, rows in remarks.items():
        notes[rows] += np.where(notes[rows] == "", remark, f"; {remark}").astype(object)

    result["n"] = np.where(valid, fit.n, sizes)
    result["srm_p_value"] = np.where(unsized, np.nan, _sample_ratio_p(sizes, shares.intended, layout))
    return {name: values for name, values in result.items() if is_control is not None or name not in CONTRASTS} | {
        "note": notes
    }


def _compare_rows(
    fit: Fit,
    valid: NDArray[np.bool_],
    experiment: NDArray[np.intp],
    is_control: NDArray[np.bool_] | None,
    minimize: bool,
    level: float,
    workers: int,
) -> dict[str, NDArray[Any]]:
    """Compare the valid arms, in one batch for each number of arms, with and without a control."""
    first = valid & (False if is_control is None else is_control)
    order = np.flatnonzero(valid)[np.lexsort((~first[valid], experiment[valid]))]
    sizes = np.bincount(experiment[valid], minlength=experiment[-1] + 1)
    if sizes.max() > MAX_ARMS:
        raise ValueError(f"an experiment has {sizes.max():,} variants, over the limit of {MAX_ARMS:,}")
    kinds = (2 * sizes + np.bincount(experiment, first).astype(int))[experiment[order]]

    result = {column: np.full(len(valid), np.nan) for column in COLUMNS}
    for kind in np.unique(kinds).tolist():
        rows = order[kinds == kind].reshape(-1, kind // 2)
        posterior = fit.family.from_statistics(fit.data.take(rows), fit.prior)
        found = compare(posterior, None, 0 if kind % 2 else None, level, minimize=minimize, workers=workers)
        for column in COLUMNS:
            result[column][rows] = getattr(found, column)
    for end in ("mean_low", "mean_high"):
        result[end] += (result[end] - result["mean"]) * (fit.widening - 1)
    return result
