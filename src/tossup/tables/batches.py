"""A metric's posteriors, in one batch for each number of arms; and the columns that come of comparing them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison import compare, difference
from tossup.comparison.arms import COLUMNS
from tossup.distributions import Beta, Pooled
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.pooled import Spreads
from tossup.distributions.prior import auto_prior, is_auto
from tossup.tables import segments
from tossup.tables.days import day_number

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import Integrable, LiftPrior
    from tossup.planning import Design
    from tossup.tables.fits import Fit
    from tossup.tables.layout import Layout

DIFFERENCES = ("difference", "difference_low", "difference_high")
VERDICTS = ("stop", "winner")
OWN_LIFTS = ("own_lift_low", "own_lift", "own_lift_high")  # without the lift prior. They are not in the table

Results = dict[str, "NDArray[Any]"]  # by column, with an entry for each of the layout's rows


class Batch(NamedTuple):
    rows: NDArray[np.intp]  # the layout's, with axes (experiment, arm)
    has_control: bool  # which is then the first arm
    unpooled: Integrable
    pooling: LiftPrior | Spreads | None

    def posterior(self) -> Any:
        if isinstance(self.pooling, Spreads):
            return Pooled(self.unpooled, self.pooling, segments.DESCRIPTION)
        return with_lift_prior(self.unpooled, self.pooling)

    def take(self, which: NDArray[np.intp]) -> Batch:
        pooling = self.pooling
        if isinstance(pooling, Spreads):
            pooling = Spreads(pooling.weights[which], pooling.variances[which], pooling.offsets[which])
        return Batch(self.rows[which], self.has_control, self.unpooled[which], pooling)


def batches(
    fit: Fit, valid: NDArray[np.bool_], layout: Layout, control: int | None, pooling: LiftPrior | Spreads | None
) -> list[Batch]:
    """Of the valid arms. `Spreads` come with axes (row, spread)."""
    first, found = valid & (layout.variant == control), []
    order = np.flatnonzero(valid)[np.lexsort((~first[valid], layout.experiment[valid]))]
    kinds = (2 * layout.across_arms(valid) + layout.across_arms(first)).astype(int)[order]
    for kind in np.unique(kinds).tolist():
        rows, own = order[kinds == kind].reshape(-1, kind // 2), None if kind < 4 else pooling
        data = fit.data.take(rows)
        prior = auto_prior(fit.family.family, data) if fit.prior is None else fit.prior.take(valid.shape, rows)
        if isinstance(own, Spreads):
            variances, offsets = (np.ascontiguousarray(part[rows].swapaxes(1, 2)) for part in own[1:3])
            own = Spreads(own.weights[rows[:, 0]], variances, offsets)
        found.append(Batch(rows, bool(kind % 2), fit.family.from_statistics(data, prior), own))
    return found


def compared(found: list[Batch], size: int, level: float, workers: int, *, minimize: bool) -> Results:
    quantiles = np.array([0.5, (1 - level) / 2, (1 + level) / 2]).reshape(3, 1, 1)
    result = {column: np.full(size, np.nan) for column in (*COLUMNS, *DIFFERENCES)}
    for batch in found:
        rows, posterior = batch.rows, batch.posterior()
        summary = compare(posterior, None, 0 if batch.has_control else None, level, minimize=minimize, workers=workers)
        for column in COLUMNS:
            result[column][rows] = getattr(summary, column)
        if batch.has_control and rows.shape[1] > 1:
            gaps = difference(posterior[:, 1:], posterior[:, :1], workers=workers).ppf(quantiles)
            for column, values in zip(DIFFERENCES, gaps, strict=True):
                result[column][rows[:, 1:]] = values
    return result


def add_shared_error(result: Results, variance: Floats, baseline: Floats, level: float) -> None:
    """Covariates take out an error that cancels between arms. It is still in each mean, and so in a lift's divisor."""
    from scipy import special

    reach = special.ndtri((1 + level) / 2) * np.sqrt(variance)
    for column, extra in {"mean": reach, "lift": np.nan_to_num(reach * result["lift"] / baseline)}.items():
        for end, side in {f"{column}_low": -1, f"{column}_high": 1}.items():
            widened = result[column] + side * np.hypot(result[end] - result[column], extra)
            result[end] = np.where(np.isfinite(widened), widened, result[end])


def judged(found: list[Batch], fit: Fit, layout: Layout, design: Design, *, minimize: bool) -> Results:
    """What the design says at the end of each day. While an arm has no estimate, nobody wins."""
    design, day = replace(design, minimize=minimize), _days_run(layout)
    stop, winner = day >= design.max_days, np.zeros(len(day), bool)
    for rows, _, posterior, _ in found:
        if rows.shape[1] > 1:
            if fit.family is Beta and not is_auto(design.prior):
                posterior = Beta.from_counts(*fit.data.take(rows)[:2], design.prior)
            chosen = np.array(design.judge(posterior, day=day[rows[:, 0]]).winner)
            chosen[layout.arms[rows[:, 0]] > rows.shape[1]] = -1
            winner[rows] = np.arange(rows.shape[1]) == chosen[:, np.newaxis]
    return {"stop": stop | (layout.across_arms(winner) > 0), "winner": winner, "days_run": day}


def _days_run(layout: Layout) -> Floats:
    """By the calendar, with each experiment's first day as 1."""
    numbers = np.floor([day_number(day) for day in layout.days])
    days: Floats = numbers[layout.day] - numbers[layout.day[np.searchsorted(layout.segment, layout.segment)]] + 1
    return days
