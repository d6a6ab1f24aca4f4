"""The one choice between integrating and sampling."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from tossup.comparison.exact import Integrated
from tossup.comparison.sampled import Sampled
from tossup.distributions import Integrable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.comparison.arms import Arms
    from tossup.distributions import Composite
    from tossup.particles import Particles
    from tossup.random import Seed

Posterior: TypeAlias = "Integrable | Composite | Particles | ArrayLike"

DRAWS = 100_000


def as_arms(posterior: Posterior, workers: int = 1, draws: int = DRAWS, rng: Seed = None) -> Arms:
    """An object that can rank, summarise and contrast the posterior's arms. The options are those of `prob_best`."""
    if isinstance(posterior, Integrable):
        return Integrated(posterior, workers)
    return Sampled(posterior, workers, draws, rng)
