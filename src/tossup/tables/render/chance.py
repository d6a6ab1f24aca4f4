"""How many of an analysis's experiments would show a winner if no arm differed from any other."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.comparison import prob_best
from tossup.distributions import LiftPrior, Normal, StudentT
from tossup.distributions.skew import without_skew
from tossup.tables.estimate.quantiles import TIED

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup.tables.estimate.batches import Batch

_ARMS = 12_000  # simulated in all


def winners_by_chance(batches: Sequence[Batch], level: float) -> float:
    """Equal arms are simulated with the errors that the real ones have, always from the same seed."""
    contests = [(without_skew(batch.unpooled), batch.pooling) for batch in batches if batch.rows.shape[1] > 1]
    rng, total, found = np.random.default_rng(0), sum(np.prod(arms.batch_shape) for arms, _ in contests), 0.0
    for arms, pooling in contests:
        lift_prior = pooling if isinstance(pooling, LiftPrior) else None
        centre, errors = (arms.loc, arms.scale) if isinstance(arms, StudentT) else (arms.mean(), arms.std())
        picks = np.resize(rng.permutation(len(arms)), max(round(_ARMS * len(arms) / total), 1))
        level_of_all = centre[picks].mean(axis=1, keepdims=True)
        own = np.maximum(errors[picks], TIED * np.abs(level_of_all))  # a quantile that is known to be 0 has no error
        null = Normal(rng.normal(level_of_all, own), own)
        found += len(arms) * np.mean(prob_best(null, lift_prior=lift_prior).max(axis=1) >= level)
    return found
