"""Evidence that stays valid however often it is looked at.

It is the Bayes factor for a lift from a mixture of normals, against no lift. Between equal arms that is a martingale,
so its chance of ever reaching 20 is at most 1 in 20 (Ville, 1939; Robbins, 1970).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._core.integrating.evidence import bayes_factors
from tossup.comparison.dispatch import DRAWS
from tossup.comparison.draws import as_draws
from tossup.distributions import Composite, Integrable, LiftPrior, Normal, Pooled
from tossup.distributions.skew import without_skew

if TYPE_CHECKING:
    from tossup._checks import Floats

_USUAL = np.array([[1 / 3] * 3, [0.02, 0.1, 0.5]])  # weights and deviations: each serves a factor of 5 in the lift


class Factors(NamedTuple):
    pivot: Any
    against_pivot: Floats  # that each arm is better than it; or the negative of that it is worse
    weakest: Any  # the least that the pivot has over another arm


def evidence(posterior: Any, pivot: int | None, *, minimize: bool, null_lift: float = 0.0) -> Factors:
    """Against each arm's having `null_lift` over the pivot, which by default is the arm with the best estimate."""
    prior, pivots = None, np.array(-1 if pivot is None else pivot)
    posterior = without_skew(posterior)
    if isinstance(posterior, Pooled):  # the prior belongs in the alternative, and the data must come without it
        prior = posterior.description if isinstance(posterior.description, LiftPrior) else None
        posterior = posterior.apart()
    elif isinstance(posterior, Composite):
        posterior = Normal(posterior.mean(), posterior.std() + 1e-15 * np.abs(posterior.mean()) + 1e-100)
    elif not isinstance(posterior, Integrable):
        draws = as_draws(posterior, DRAWS, 0)
        means = draws.means()[0]
        pivots = np.asarray((-means if minimize else means).argmax(axis=-1)) if pivot is None else pivots
        place = np.broadcast_to(pivots, means.shape[:-1])[np.newaxis, ..., np.newaxis]
        gaps = draws.values - means - np.take_along_axis(draws.values - means, place, -1)
        errors = np.sqrt(draws._replace(values=gaps**2).means()[0])
        posterior = Normal(means, errors + 1e-15 * (errors.max() + np.abs(means)) + 1e-100)

    shape, parameters = posterior.batch_shape, np.ascontiguousarray(posterior.parameters)
    parameters = parameters.reshape(len(parameters), -1, shape[-1])
    lifts = _USUAL
    if prior is not None:  # the alternative stays symmetric, and is widened to reach the prior's centre
        weights, deviations = prior.components()
        lifts = np.array([weights, np.hypot(deviations, prior.mean)])
    places, factors, weakest = np.empty(shape[:-1], np.intp), np.empty(shape), np.empty(shape[:-1])
    places[...] = pivots
    outputs = places.reshape(-1), factors.reshape(-1, shape[-1]), weakest.reshape(-1)
    bayes_factors(posterior.family, parameters, lifts, prior is not None, null_lift, minimize, *outputs)
    return Factors(places[()], factors, weakest[()])
