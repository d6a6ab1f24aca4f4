"""A metric's posteriors, in one batch for each family and number of arms; and the columns that comparing them gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.comparison import compare, difference
from tossup.comparison.arms import COLUMNS
from tossup.distributions import LiftPrior, Pooled, StudentT
from tossup.distributions.lift_prior import centred_on_zero, with_lift_prior
from tossup.distributions.pooled import Spreads
from tossup.tables.estimate import segments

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

Columns = dict[str, "NDArray[Any]"]  # with an entry for each of the layout's rows


class Batch(NamedTuple):
    """Arrays have axes (look, arm)."""

    rows: Indices  # the layout's
    has_control: bool  # which is then the first arm
    unpooled: Integrable
    pooling: LiftPrior | Spreads | None
    own_df: Floats
    trial_worth: Floats  # as for a `Prior`

    def posterior(self) -> Any:
        if isinstance(self.pooling, Spreads):
            return Pooled(self.unpooled, self.pooling, segments.DESCRIPTION)
        return with_lift_prior(self.unpooled, self.pooling)

    def for_evidence(self) -> Batch:
        """A stopping rule finds a comparison's degrees of freedom itself, from those of its two arms."""
        arms = self.unpooled
        if not isinstance(arms, StudentT):
            return self
        parameters = np.array([np.clip(self.own_df, 1, arms.df), arms.loc, arms.scale, arms.n])
        return self._replace(unpooled=arms.from_parameters(parameters, arms.prior))

    def take(self, looks: Indices) -> Batch:
        pooling = self.pooling
        if isinstance(pooling, Spreads):
            pooling = Spreads(pooling.weights[looks], pooling.variances[looks], pooling.offsets[looks])
        per_arm = self.own_df[looks], self.trial_worth[looks]
        return Batch(self.rows[looks], self.has_control, self.unpooled[looks], pooling, *per_arm)


def batches(
    fit: Fit, is_valid: Mask, layout: Layout, control: int | None, pooling: LiftPrior | Spreads | None
) -> list[Batch]:
    """Of the valid rows. `Spreads` come with axes (row, spread)."""
    is_control, found = is_valid & (layout.variant == control), []
    order = np.argsort(2 * layout.look + ~is_control, kind="stable")
    shapes = (2 * layout.across_arms(is_valid) + layout.across_arms(is_control)).astype(int)
    for family, is_its in fit.families.items():
        chosen = order[(is_valid & is_its)[order]]
        if not len(chosen):
            continue
        worth, their_shapes = fit.trial_worth(family), shapes[chosen]
        for shape in np.flatnonzero(np.bincount(their_shapes)).tolist():
            arms, has_control = divmod(shape, 2)
            rows, own = chosen[their_shapes == shape].reshape(-1, arms), pooling if arms > 1 else None
            if isinstance(own, Spreads):
                variances, offsets = (np.ascontiguousarray(part[rows].swapaxes(1, 2)) for part in own[1:3])
                own = Spreads(own.weights[rows[:, 0]], variances, offsets)
            elif isinstance(own, LiftPrior) and not has_control:
                own = centred_on_zero(own)
            posterior = fit.posterior(family, rows)
            found.append(Batch(rows, bool(has_control), posterior, own, fit.estimates.own_df[rows], worth[rows]))
    return found


def compared(found: list[Batch], fit: Fit, level: float, workers: int, *, minimize: bool) -> Columns:
    quantiles = np.array([0.5, (1 - level) / 2, (1 + level) / 2]).reshape(3, 1, 1)
    columns = {name: np.full(len(fit.level), np.nan) for name in (*COLUMNS, *DIFFERENCES)}
    for batch in found:
        rows, posterior = batch.rows, batch.posterior()
        summary = compare(posterior, None, 0 if batch.has_control else None, level, minimize=minimize, workers=workers)
        for name in COLUMNS:
            columns[name][rows] = getattr(summary, name)
        if batch.has_control and rows.shape[1] > 1:
            gaps = difference(posterior[:, 1:], posterior[:, :1], workers=workers).ppf(quantiles)
            for name, values in zip(DIFFERENCES, gaps, strict=True):
                columns[name][rows[:, 1:]] = values
        if isinstance(posterior, StudentT):  # an arm's own interval rests on its own units alone
            own_df = np.clip(fit.estimates.units[rows] - 1, np.clip(batch.own_df, 1, posterior.df), posterior.df)
            columns["mean_low"][rows], columns["mean_high"][rows] = StudentT(
                own_df, posterior.loc, posterior.scale
            ).interval(level)
        if fit.adjustment is not None and fit.adjustment.slopes[rows].any():
            _add_shared_error(columns, rows, fit.adjustment.shared_variance[rows], level)
    return columns


def _add_shared_error(columns: Columns, rows: Indices, variance: Floats, level: float) -> None:
    """Covariates take out an error that cancels between arms. It is still in each mean, and so in a lift's divisor."""
    from scipy import special

    reach = special.ndtri((1 + level) / 2) * np.sqrt(variance)
    of_lift = np.nan_to_num(reach * columns["lift"][rows] / columns["mean"][rows[:, :1]])
    for name, extra in {"mean": reach, "lift": of_lift}.items():
        centre = columns[name][rows]
        for end, side in {f"{name}_low": -1, f"{name}_high": 1}.items():
            widened = centre + side * np.hypot(columns[end][rows] - centre, extra)
            columns[end][rows] = np.where(np.isfinite(widened), widened, columns[end][rows])
