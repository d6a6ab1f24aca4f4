"""Regression on values from before the experiment, known as CUPED (Deng, Xu, Kohavi and Walker, 2013)."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.models.accumulation import add_by_place
from tossup.tables.moments import COVARIATES, DENOMINATOR, OUTCOME
from tossup.tables.notes import Code, Note, note

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.tables.estimate.layout import Layout
    from tossup.tables.moments import Mask, Moments

_UNBALANCED = 0.001  # the p-value under which the treatment is taken to have moved a covariate
_ROUNDING = 1e-12  # a covariate whose squared deviations are under this share of its squares is constant
_COLLINEAR = 1e-10  # the least eigenvalue of the covariates' correlations that is not rounding


class Adjustment(NamedTuple):
    """For each row. All of a look's arms share the slopes, so that those cannot make a difference between them."""

    slopes: Floats  # (row, variable), which are 0 but for the covariates
    centres: Floats  # the same: each variable's mean in all the arms
    share_left: Floats  # of the outcome's variance
    share_of_df: Floats  # that fitting the slopes leaves
    inflation: Floats  # of the variance about the fit, to that of a difference between arms
    shared_variance: Floats  # of the error that all arms' levels now have in common
    notes: list[Note]


def adjust(moments: Moments, columns: Sequence[str], is_usable: Mask, layout: Layout) -> Adjustment:
    """From each row's moments so far. `columns` names the column behind each covariate."""

    def pooled(values: Floats) -> Floats:
        """By look."""
        flat = np.where(is_usable[:, np.newaxis], values.reshape(layout.size, -1), 0)
        return add_by_place(flat, layout.look, len(layout.look_starts)).reshape(-1, *values.shape[1:])

    n, look = moments.units[:, np.newaxis], layout.look
    comoments, means, size, arms = moments.comoments(), moments.means(), pooled(n), pooled(np.ones_like(n))
    residual = np.zeros_like(means)  # its weights on the variables
    residual[:, OUTCOME], residual[:, DENOMINATOR] = 1, -means[:, OUTCOME] / means[:, DENOMINATOR]
    with_residual = np.einsum("rij,rj->ri", comoments, residual)
    own = comoments[:, COVARIATES:, COVARIATES:]
    within, crossed = pooled(own), pooled(with_residual[:, COVARIATES:])
    centres = np.nan_to_num(pooled(n * means) / size)

    squares = np.diagonal(within, axis1=1, axis2=2)
    noise = _ROUNDING * pooled(np.diagonal(moments.products, axis1=1, axis2=2)[:, COVARIATES:])
    variances = np.maximum(np.diagonal(own, axis1=1, axis2=2) / n, (np.maximum(squares, noise) / size)[look])
    between = pooled(n * (means - centres[look])[:, COVARIATES:] ** 2 / np.maximum(variances, 1e-200))
    p_values, is_used, notes = _analysis_of_variance(between, size, arms), squares > noise, []
    for column in dict.fromkeys(columns):
        is_its = np.array([name == column for name in columns])
        is_unbalanced = (p_values[:, is_its] * is_its.sum() < _UNBALANCED).any(axis=1)
        is_used[:, is_its] &= ~is_unbalanced[:, np.newaxis]
        notes.append(note(Code.COVARIATE_UNBALANCED, is_unbalanced[look], column))

    scales = np.where(is_used, squares**-0.5, 0)
    outer = scales[:, :, np.newaxis] * scales[:, np.newaxis]
    inverse = outer * np.linalg.pinv(within * outer, _COLLINEAR, hermitian=True)
    slopes = np.zeros_like(centres)
    slopes[:, COVARIATES:] = np.einsum("lij,lj->li", inverse, crossed)
    explained = (slopes[:, COVARIATES:] * crossed).sum(axis=1)
    df, fitted = (size - arms)[:, 0], np.rint(np.einsum("lij,lji->l", inverse, within))
    share_of_df = np.nan_to_num(1 - fitted / df, nan=1)
    # The slopes' own error enters a difference by how far apart the arms' covariates are, as in least squares.
    gaps = (means - centres[look])[:, COVARIATES:]
    imbalance = pooled(n * np.einsum("ri,rij,rj->r", gaps, inverse[look], gaps)[:, np.newaxis]) / np.fmax(arms - 1, 1)
    return Adjustment(
        slopes=slopes[look],
        centres=centres[look],
        share_left=np.nan_to_num(1 - explained / pooled((with_residual * residual).sum(axis=1)), nan=1)[look],
        share_of_df=share_of_df[look],
        inflation=((1 + imbalance[:, 0]) / share_of_df)[look],
        shared_variance=(explained / pooled(moments.total(DENOMINATOR)) ** 2)[look],
        notes=notes,
    )


def _analysis_of_variance(between: Floats, size: Floats, arms: Floats) -> Floats:
    """The p-value of the arms' differences in each covariate."""
    from scipy import special

    return np.asarray(special.fdtrc(arms - 1, size - arms, between / (arms - 1) * (1 - arms / size)), float)
