"""The one choice between integrating, mixing integrals and sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from tossup.comparison.exact import Integrated
from tossup.comparison.mixed import Mixed
from tossup.comparison.sampled import Sampled
from tossup.distributions import Hurdle, Integrable, Pooled
from tossup.distributions.lift_prior import with_lift_prior

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.comparison.arms import Arms
    from tossup.distributions import Composite, LiftPrior
    from tossup.particles import Particles
    from tossup.random import Seed

Posterior: TypeAlias = "Integrable | Pooled | Composite | Particles | ArrayLike"

DRAWS = 100_000  # the default, which gives a chance a standard error of at most 0.0016
_INTEGRATED = (Integrable, Hurdle)


def as_arms(
    posterior: Posterior, workers: int = 1, draws: int = DRAWS, rng: Seed = None, lift_prior: LiftPrior | None = None
) -> Arms:
    """An object that can rank, summarise and contrast the posterior's arms. The options are those of `prob_best`."""
    if lift_prior is not None:
        posterior = with_lift_prior(posterior, lift_prior)
    if isinstance(posterior, _INTEGRATED):
        return Integrated(posterior, workers)
    if isinstance(posterior, Pooled):
        return Mixed(posterior, workers)
    return Sampled(posterior, workers, draws, rng)
