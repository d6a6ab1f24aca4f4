"""Regression on values from before the experiment, known as CUPED (Deng, Xu, Kohavi and Walker, 2013).

Part of a user's outcome can be predicted from what was known beforehand. Randomisation gives every arm the same
covariates on average, so that part is only noise in a comparison, and can be taken out:

    adjusted outcome = outcome - slopes . (covariates - centres).

The slopes are the least-squares ones within arms, and the centres are the covariates' means over all arms. For a ratio,
what is regressed is the delta method's residual, outcome - ratio * denominator. This module finds the slopes, and the
kernel `blocks` applies them.

In the subscripts of `einsum`, r is a row, l is a look, and i and j are variables.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.accumulation import sum_rows_by_code
from tossup.tables.moments import COVARIATES, DENOMINATOR, OUTCOME
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Mask, Moments

# Under this p-value, the treatment is taken to have moved a covariate. Adjusting for it would then hide the effect.
_UNBALANCED_P_VALUE = 0.001
# A covariate counts as constant if its squared deviations are under this share of its squares, as rounding may be.
_ROUNDING = 1e-12
# Eigenvalues of the covariates' correlations that are under this share of the largest are rounding, and are dropped.
_COLLINEAR = 1e-10
_TINY = 1e-200  # This keeps 0 / 0 from giving NaN.


class Adjustment(NamedTuple):
    """The fit, for each row. All of a look's arms share the slopes, so that those cannot cause a difference."""

    slopes: Floats  # (row, variable), which are 0 but for the covariates
    centres: Floats  # (row, variable): each variable's mean in all the arms
    share_left: Floats  # the share of the outcome's variance that is not explained
    share_of_df: Floats  # the share of the degrees of freedom that fitting the slopes leaves
    inflation: Floats  # the factor by which the slopes' own error raises the variance of a difference
    shared_variance: Floats  # of the error that all arms' estimates now have in common
    notes: list[Note]


def adjust(moments: Moments, columns: Sequence[str], is_usable: Mask, layout: Layout) -> Adjustment:
    """Fit the slopes to each row's moments so far. `columns` names the user's column behind each covariate."""

    def by_look(values: Floats) -> Floats:
        """The sum over each look's usable rows."""
        flat = np.where(is_usable[:, np.newaxis], values.reshape(layout.size, -1), 0)
        return sum_rows_by_code(flat, layout.look, len(layout.look_starts)).reshape(-1, *values.shape[1:])

    look = layout.look
    n = moments.units[:, np.newaxis]
    size, arms = by_look(n), by_look(np.ones_like(n))
    comoments, means = moments.comoments(), moments.means()
    centres = np.nan_to_num(by_look(n * means) / size)
    gaps = (means - centres[look])[:, COVARIATES:]

    # The normal equations are `within @ slopes = crossed`.
    residual_weights = np.zeros_like(means)
    residual_weights[:, OUTCOME] = 1
    residual_weights[:, DENOMINATOR] = -means[:, OUTCOME] / means[:, DENOMINATOR]
    with_residual = np.einsum("rij,rj->ri", comoments, residual_weights)
    own = comoments[:, COVARIATES:, COVARIATES:]
    within = by_look(own)
    crossed = by_look(with_residual[:, COVARIATES:])

    # Leave out the covariates that are constant, and all those of any column that differs between the arms.
    squares = np.diagonal(within, axis1=1, axis2=2)
    noise = _ROUNDING * by_look(np.diagonal(moments.products, axis1=1, axis2=2)[:, COVARIATES:])
    is_used = squares > noise
    variances = np.maximum(np.diagonal(own, axis1=1, axis2=2) / n, (np.maximum(squares, noise) / size)[look])
    p_values = _analysis_of_variance(by_look(n * gaps**2 / np.maximum(variances, _TINY)), size, arms)
    notes = []
    for column in dict.fromkeys(columns):
        of_column = np.array([name == column for name in columns])
        is_unbalanced = (p_values[:, of_column] * of_column.sum() < _UNBALANCED_P_VALUE).any(axis=1)  # Bonferroni
        is_used[:, of_column] &= ~is_unbalanced[:, np.newaxis]
        notes.append(note(Code.COVARIATE_UNBALANCED, is_unbalanced[look], column))

    # Solve on the scale of correlations, so that the covariates' units do not decide which of them are collinear.
    scales = np.where(is_used, squares**-0.5, 0)
    outer = scales[:, :, np.newaxis] * scales[:, np.newaxis]
    inverse = outer * np.linalg.pinv(within * outer, _COLLINEAR, hermitian=True)
    slopes = np.zeros_like(centres)
    slopes[:, COVARIATES:] = np.einsum("lij,lj->li", inverse, crossed)

    explained = (slopes[:, COVARIATES:] * crossed).sum(axis=1)
    total = by_look((with_residual * residual_weights).sum(axis=1))
    rank = np.rint(np.einsum("lij,lji->l", inverse, within))
    share_of_df = np.nan_to_num(1 - rank / (size - arms)[:, 0], nan=1)
    # The slopes' own error enters a difference by how far apart the arms' covariates are, as in least squares.
    distances = np.einsum("ri,rij,rj->r", gaps, inverse[look], gaps)
    imbalance = by_look(n * distances[:, np.newaxis]) / np.fmax(arms - 1, 1)
    return Adjustment(
        slopes=slopes[look],
        centres=centres[look],
        share_left=np.nan_to_num(1 - explained / total, nan=1)[look],
        share_of_df=share_of_df[look],
        inflation=((1 + imbalance[:, 0]) / share_of_df)[look],
        shared_variance=(explained / by_look(moments.total(DENOMINATOR)) ** 2)[look],
        notes=notes,
    )


def _analysis_of_variance(between: Floats, size: Floats, arms: Floats) -> Floats:
    """The p-value of the arms' differences in each covariate."""
    from scipy import special

    return np.asarray(special.fdtrc(arms - 1, size - arms, between / (arms - 1) * (1 - arms / size)), float)
