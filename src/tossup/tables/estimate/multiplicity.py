"""Allowing for the number of comparisons. Among many, some stand out by luck.

Within one experiment, `finding_codes` marks a lift as better or worse only if it passes Benjamini and Hochberg's (1995)
procedure. That holds the false discovery rate, which is the expected share of the findings that are false. Across
separate experiments, `winners_by_chance` says how many would show a winner if no arm differed from any other.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.comparison import prob_best
from tossup.distributions import LiftPrior, Normal, StudentT
from tossup.distributions.skew import without_skew
from tossup.tables.estimate.quantiles import TIED_RELATIVE_ERROR

if TYPE_CHECKING:
    from collections.abc import Sequence

    from tossup._checks import Floats
    from tossup.tables.estimate.batches import Batch
    from tossup.tables.moments import Indices, Mask

# A finding's code is its position here. The control has no finding, and nor has a row with no estimate.
FINDINGS = (None, "unclear", "better", "worse")
# `winners_by_chance` simulates this many arms in all. With two arms, its answer is then good to about 4%.
_SIMULATED_ARMS = 12_000


def finding_codes(chance: Floats, own_chance: Floats, family: Indices, is_overall: Mask, rate: float) -> Indices:
    """From each row's chance to beat the control, with any lift prior and without. A finding needs both.

    A `family` is one look at one experiment. Its overall rows are judged among themselves, so that adding segments
    does not change them, and its segments' rows among all of its rows.
    """
    own_chance = np.where(np.isnan(own_chance), chance, own_chance)
    # A two-sided p-value, from whichever of the two chances is the less extreme.
    p_values = 2 * np.minimum(np.maximum(chance, own_chance), 1 - np.minimum(chance, own_chance))
    is_found = _benjamini_hochberg(np.where(is_overall, p_values, np.nan), family, rate)
    if not is_overall.all():
        is_found |= ~is_overall & _benjamini_hochberg(p_values, family, rate)
    better, worse = FINDINGS.index("better"), FINDINGS.index("worse")
    otherwise = np.where(np.isnan(chance), FINDINGS.index(None), FINDINGS.index("unclear"))
    return np.where(is_found, np.where(chance > 0.5, better, worse), otherwise)


def _benjamini_hochberg(p_values: Floats, family: Indices, rate: float) -> Mask:
    """Which tests are discoveries, in each family. A p-value of NaN is no test.

    With a family's m p-values in order, they are all those up to the last whose rank k has p <= rate * k / m.
    """
    is_found, candidates = np.zeros(len(p_values), bool), np.flatnonzero(p_values <= rate)
    if len(candidates):
        tests = np.bincount(family, ~np.isnan(p_values))
        candidates = candidates[np.lexsort((p_values[candidates], family[candidates]))]
        own = family[candidates]
        rank = np.arange(len(own)) - np.searchsorted(own, own) + 1
        last_rank = np.zeros(len(tests), np.intp)
        np.maximum.at(last_rank, own, np.where(p_values[candidates] <= rate * rank / tests[own], rank, 0))
        is_found[candidates] = rank <= last_rank[own]
    return is_found


def winners_by_chance(batches: Sequence[Batch], level: float) -> float:
    """How many of these experiments would have an arm whose chance of being best reaches `level`, by luck alone.

    Equal arms are simulated with the errors that the real ones have, always from the same seed.
    """
    contests = [(without_skew(batch.unpooled), batch.pooling) for batch in batches if batch.rows.shape[1] > 1]
    rng = np.random.default_rng(0)
    total_arms = sum(np.prod(arms.batch_shape) for arms, _ in contests)
    winners = 0.0
    for arms, pooling in contests:
        lift_prior = pooling if isinstance(pooling, LiftPrior) else None
        centres, errors = (arms.loc, arms.scale) if isinstance(arms, StudentT) else (arms.mean(), arms.std())
        simulations = max(round(_SIMULATED_ARMS * len(arms) / total_arms), 1)
        picks = np.resize(rng.permutation(len(arms)), simulations)
        truth = centres[picks].mean(axis=1, keepdims=True)
        errors = np.maximum(errors[picks], TIED_RELATIVE_ERROR * np.abs(truth))  # A tied quantile may have no error.
        null = Normal(rng.normal(truth, errors), errors)
        winners += len(arms) * np.mean(prob_best(null, lift_prior=lift_prior).max(axis=1) >= level)
    return winners
