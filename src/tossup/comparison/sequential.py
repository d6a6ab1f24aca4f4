"""Bayes factors between arms, which stay valid however often they are looked at.

A Bayes factor is the ratio of the data's likelihood under an alternative to that under a null. Here the null is a fixed
lift, usually none, and the alternative is a mixture of normals about it. Under the null that ratio is a martingale, so
its chance of ever reaching 20 is at most 1 in 20 (Ville, 1939; Robbins, 1970).

Each arm is compared with one other, called the pivot.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.integrating.bayes_factors import bayes_factors
from tossup.comparison.dispatch import DRAWS
from tossup.comparison.draws import as_draws
from tossup.distributions import Composite, Integrable, LiftPrior, Normal, Pooled
from tossup.distributions.skew import without_skew

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.comparison.dispatch import Posterior

# The alternative when there is no lift prior, as a row of weights and a row of deviations. Each normal serves a factor
# of 5 in the size of the lift.
_DEFAULT_ALTERNATIVE = np.array([[1 / 3, 1 / 3, 1 / 3], [0.02, 0.1, 0.5]])

_BEST_ARM = -1  # a pivot that the kernel replaces by the arm with the best mean

# A normal that stands for an arm gets at least this much error, so that one with no spread is still valid.
_RELATIVE_FLOOR = 1e-15
_ABSOLUTE_FLOOR = 1e-100


class Factors(NamedTuple):
    """Each experiment's Bayes factors. For one experiment, `pivot` and `weakest` are scalars."""

    pivot: NDArray[np.intp]
    against_pivot: Floats  # each arm's factor for being better than the pivot, or minus its factor for being worse
    weakest: Floats  # the least factor that the pivot has over another arm


def pivot_bayes_factors(posterior: Any, pivot: int | None, *, minimize: bool, null_lift: float = 0.0) -> Factors:
    """The Bayes factors against each arm's having `null_lift` over the pivot.

    If `pivot` is None, it is the arm with the best estimate in each experiment.
    """
    lift_prior = None
    pivots = np.array(_BEST_ARM if pivot is None else pivot)
    posterior = without_skew(posterior)
    if isinstance(posterior, Pooled):  # the prior belongs in the alternative, and the data must come without it
        if isinstance(posterior.description, LiftPrior):
            lift_prior = posterior.description
        posterior = posterior.apart()
    elif isinstance(posterior, Composite):
        errors = posterior.std() + _RELATIVE_FLOOR * np.abs(posterior.mean()) + _ABSOLUTE_FLOOR
        posterior = Normal(posterior.mean(), errors)
    elif not isinstance(posterior, Integrable):
        posterior, pivots = _normals_from_draws(posterior, pivot, minimize=minimize)

    alternative = _DEFAULT_ALTERNATIVE
    if lift_prior is not None:  # the alternative stays symmetric, and is widened to reach the prior's centre
        weights, deviations = lift_prior.components()
        alternative = np.array([weights, np.hypot(deviations, lift_prior.mean)])

    shape = posterior.batch_shape
    experiments, arms = shape[:-1], shape[-1]
    parameters = np.ascontiguousarray(posterior.parameters)
    chosen_pivots = np.empty(experiments, np.intp)
    chosen_pivots[...] = pivots
    factors, weakest = np.empty(shape), np.empty(experiments)
    bayes_factors(
        posterior.family,
        parameters.reshape(len(parameters), -1, arms),
        alternative,
        are_lifts=lift_prior is not None,
        null_lift=null_lift,
        minimize=minimize,
        pivots=chosen_pivots.reshape(-1),
        out=factors.reshape(-1, arms),
        weakest=weakest.reshape(-1),
    )
    return Factors(chosen_pivots[()], factors, weakest[()])


def _normals_from_draws(posterior: Posterior, pivot: int | None, *, minimize: bool) -> tuple[Normal, NDArray[np.intp]]:
    """Independent normals whose gaps from the pivot have the same means and variances as the draws', and the pivots.

    The draws may be correlated across arms. So the pivot is taken as known, and each other arm gets its gap's error.
    """
    draws = as_draws(posterior, DRAWS, rng=0)
    means, _ = draws.means()
    pivots = np.asarray((-means if minimize else means).argmax(axis=-1) if pivot is None else pivot)
    pivot_index = np.broadcast_to(pivots, means.shape[:-1])[np.newaxis, ..., np.newaxis]
    residuals = draws.values - means
    gaps = residuals - np.take_along_axis(residuals, pivot_index, -1)
    variances, _ = draws._replace(values=gaps**2).means()
    errors = np.sqrt(variances)
    return Normal(means, errors + _RELATIVE_FLOOR * (errors.max() + np.abs(means)) + _ABSOLUTE_FLOOR), pivots
