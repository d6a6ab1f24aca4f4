"""A metric's posteriors in batches, and the columns that come from comparing them.

`compare` is fastest when it is given many experiments at once, but they must have the same family and the same number
of arms. So the looks are sorted into a `Batch` for each family, number of arms, and presence of the control.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison import compare, difference
from tossup.comparison.arms import COLUMNS
from tossup.distributions import LiftPrior, Pooled, StudentT
from tossup.distributions.lift_prior import centred_on_zero, with_lift_prior
from tossup.distributions.pooled import Spreads
from tossup.tables.estimate.pooling import DESCRIPTION

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.distributions import Integrable
    from tossup.tables.estimate.fits import Fit
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Indices, Mask

DIFFERENCES = ("difference", "difference_low", "difference_high")
LIFTS = ("lift_low", "lift", "lift_high")
VERDICTS = ("stop", "winner")
# These are also kept as they would be without the lift prior, as "own_lift" and so on, which are not in the table.
WITHOUT_PRIOR = (*LIFTS, "prob_beats_control")

ResultColumns = dict[str, "NDArray[Any]"]  # with an entry for each of the layout's rows


class Batch(NamedTuple):
    """The posteriors of some looks. Arrays have axes (look, arm)."""

    rows: Indices  # the layout's
    has_control: bool  # which is then the first arm
    unpooled: Integrable
    pooling: LiftPrior | Spreads | None
    own_df: Floats
    trial_worth: Floats  # as for a `Prior`

    def posterior(self) -> Integrable | Pooled:
        if isinstance(self.pooling, Spreads):
            return Pooled(self.unpooled, self.pooling, DESCRIPTION)
        posterior: Integrable | Pooled = with_lift_prior(self.unpooled, self.pooling)
        return posterior

    def for_evidence(self) -> Batch:
        """The same batch, with each arm's own degrees of freedom. A stopping rule combines those itself."""
        arms = self.unpooled
        if not isinstance(arms, StudentT):
            return self
        parameters = np.array([np.clip(self.own_df, 1, arms.df), arms.loc, arms.scale, arms.n])
        return self._replace(unpooled=arms.from_parameters(parameters, arms.prior))

    def take(self, looks: Indices) -> Batch:
        pooling = self.pooling
        if isinstance(pooling, Spreads):
            pooling = Spreads(pooling.weights[looks], pooling.variances[looks], pooling.offsets[looks])
        return Batch(
            rows=self.rows[looks],
            has_control=self.has_control,
            unpooled=self.unpooled[looks],
            pooling=pooling,
            own_df=self.own_df[looks],
            trial_worth=self.trial_worth[looks],
        )


def batches(
    fit: Fit, is_valid: Mask, layout: Layout, control: int | None, pooling: LiftPrior | Spreads | None
) -> list[Batch]:
    """Sort the valid rows into batches. If `pooling` is `Spreads`, its arrays have axes (row, spread)."""
    is_control = is_valid & (layout.variant == control)
    order = np.argsort(2 * layout.look + ~is_control, kind="stable")  # by look, with the control first in each
    # One number codes both of a look's traits: twice its number of valid arms, plus 1 if the control is among them.
    shapes = (2 * layout.across_arms(is_valid) + layout.across_arms(is_control)).astype(int)
    found = []
    for family, has_family in fit.families.items():
        chosen = order[(is_valid & has_family)[order]]
        if not len(chosen):
            continue
        trial_worth = fit.trial_worth(family)
        chosen_shapes = shapes[chosen]
        for shape in np.flatnonzero(np.bincount(chosen_shapes)).tolist():
            arms, has_control = divmod(shape, 2)
            rows = chosen[chosen_shapes == shape].reshape(-1, arms)
            batch = Batch(
                rows=rows,
                has_control=bool(has_control),
                unpooled=fit.posterior(family, rows),
                pooling=_pooling_of(rows, pooling, has_control=bool(has_control)),
                own_df=fit.estimates.own_df[rows],
                trial_worth=trial_worth[rows],
            )
            found.append(batch)
    return found


def _pooling_of(rows: Indices, pooling: LiftPrior | Spreads | None, *, has_control: bool) -> LiftPrior | Spreads | None:
    """The part of the pooling that applies to one batch, whose rows have axes (look, arm)."""
    if rows.shape[1] == 1:
        return None
    if isinstance(pooling, Spreads):
        return Spreads(
            weights=pooling.weights[rows[:, 0]],
            variances=np.ascontiguousarray(pooling.variances[rows].swapaxes(1, 2)),
            offsets=np.ascontiguousarray(pooling.offsets[rows].swapaxes(1, 2)),
        )
    if isinstance(pooling, LiftPrior) and not has_control:  # The prior's mean is of lifts over the control.
        return centred_on_zero(pooling)
    return pooling


def compare_batches(found: list[Batch], fit: Fit, level: float, workers: int, *, minimize: bool) -> ResultColumns:
    """The table's columns of estimates, chances, risks, lifts and differences. Rows in no batch get NaN."""
    quantiles = np.array([0.5, (1 - level) / 2, (1 + level) / 2]).reshape(3, 1, 1)
    columns = {name: np.full(len(fit.point), np.nan) for name in (*COLUMNS, *DIFFERENCES)}
    for batch in found:
        rows, posterior = batch.rows, batch.posterior()
        summary = compare(
            posterior, control=0 if batch.has_control else None, level=level, minimize=minimize, workers=workers
        )
        for name in COLUMNS:
            columns[name][rows] = getattr(summary, name)
        if batch.has_control and rows.shape[1] > 1:
            gaps = difference(posterior[:, 1:], posterior[:, :1], workers=workers).ppf(quantiles)
            for name, values in zip(DIFFERENCES, gaps, strict=True):
                columns[name][rows[:, 1:]] = values
        if isinstance(posterior, StudentT):  # an arm's own interval rests on its own units alone
            own_df = np.clip(fit.estimates.units[rows] - 1, np.clip(batch.own_df, 1, posterior.df), posterior.df)
            own = StudentT(own_df, posterior.loc, posterior.scale)
            columns["mean_low"][rows], columns["mean_high"][rows] = own.interval(level)
        if fit.adjustment is not None and fit.adjustment.slopes[rows].any():
            _add_shared_error(columns, rows, fit.adjustment.shared_variance[rows], level)
    return columns


def _add_shared_error(columns: ResultColumns, rows: Indices, variance: Floats, level: float) -> None:
    """Widen the intervals of means and lifts by the error that the covariates took out.

    That error is the same in all arms, so it cancels in a difference. But it is still in each mean, and so also in the
    divisor of a lift.
    """
    from scipy import special

    half_width = special.ndtri((1 + level) / 2) * np.sqrt(variance)
    of_lift = np.nan_to_num(half_width * columns["lift"][rows] / columns["mean"][rows[:, :1]])
    for name, extra in {"mean": half_width, "lift": of_lift}.items():
        centre = columns[name][rows]
        for end, side in {f"{name}_low": -1, f"{name}_high": 1}.items():
            widened = centre + side * np.hypot(columns[end][rows] - centre, extra)
            columns[end][rows] = np.where(np.isfinite(widened), widened, columns[end][rows])
