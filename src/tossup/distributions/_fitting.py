"""Empirical Bayes for a Beta prior.

The likelihood is maximised over the logit of the prior's mean for each weight a + b, and then over the weight.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._core.models.fitting import rising

if TYPE_CHECKING:
    from tossup._checks import Floats

_MOST_TRIALS = 1e15  # in an arm. Soon after, floats cannot tell its failures from its trials
_LEAST_WEIGHT = 1e-3
_SCANNED = 25  # weights
_MOST_STEPS = 100  # of Newton's method on the logit, each of at most 1
_SCAN_STEP = 0.05  # once a step is under this, a parabola gives the peak's height well enough for the scan
_LAST_STEP = 1e-7


class _Profile:
    """The peak over the logit at a given weight. Each search starts where the last one ended."""

    def __init__(self, successes: Floats, trials: Floats, rate: float) -> None:
        self._successes, self._failures, self._trials = successes, trials - successes, trials
        self._logit = math.log(rate / (1 - rate))

    def shapes(self, log_weight: float) -> tuple[float, float]:
        weight = math.exp(log_weight)
        return weight / (1 + math.exp(-self._logit)), weight / (1 + math.exp(self._logit))

    def climb(self, log_weight: float, last_step: float = _LAST_STEP) -> tuple[float, float]:
        """The log likelihood there, and its slope in the log of the weight."""
        weight = math.exp(log_weight)
        both, both_slope, _ = rising(weight, self._trials)
        for _ in range(_MOST_STEPS):
            a, b = self.shapes(log_weight)
            first, first_slope, first_curvature = rising(a, self._successes)
            second, second_slope, second_curvature = rising(b, self._failures)
            rate = a * b / weight  # at which a rises with the logit, and b falls
            step = (second_slope - first_slope) / (rate * (first_curvature + second_curvature))
            self._logit += min(max(step, -1), 1)
            if abs(step) < last_step:
                break
        height = first + second - both + rate * (first_slope - second_slope) * step / 2
        moved = rate * step * (a * first_curvature - b * second_curvature)  # what that last step does to the slope
        return height, a * first_slope + b * second_slope - weight * both_slope + moved


def fit_beta(successes: Floats, trials: Floats) -> tuple[float, float]:
    """The shapes that maximise the Beta-binomial likelihood, with a weight of at most all the trials."""
    from scipy import optimize

    successes, trials = successes[trials > 0], trials[trials > 0]
    if len(trials) < 2:
        raise ValueError(f"fitting a prior takes at least two arms with trials, not {len(trials)}")
    if (successes != np.floor(successes)).any() or (trials != np.floor(trials)).any():
        raise ValueError("fitting a prior takes whole counts")
    if trials.max() > _MOST_TRIALS:
        raise ValueError(f"fitting a prior takes up to {_MOST_TRIALS:g} trials in an arm, not {trials.max():g}")
    total = float(trials.sum())
    rate = float(successes.sum()) / total
    if rate in (0, 1):  # the likelihood has no peak; pool the arms under Jeffreys' prior
        return rate * total + 0.5, (1 - rate) * total + 0.5
    if not ((successes > 0) & (successes < trials)).any():
        raise ValueError("no arm has both successes and failures, so the spread of their rates cannot be learnt")

    # The profile can have two peaks, and flattens out without overdispersion, so scan before refining.
    profile, grid = _Profile(successes, trials, rate), np.linspace(math.log(total), math.log(_LEAST_WEIGHT), _SCANNED)
    best = int(np.argmax([profile.climb(log_weight, _SCAN_STEP)[0] for log_weight in grid.tolist()]))
    is_rising = profile.climb(grid[best])[1] > 0
    log_weight = grid[best]
    for further in grid[:best][::-1] if is_rising else grid[best + 1 :]:
        if (profile.climb(further)[1] > 0) != is_rising:
            log_weight = optimize.brentq(lambda x: profile.climb(x)[1], log_weight, further, xtol=_LAST_STEP)
            break
        log_weight = further
    profile.climb(log_weight)
    return profile.shapes(log_weight)
