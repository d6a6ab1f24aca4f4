"""Empirical Bayes for a Beta prior: the Beta(a, b) from which the rates of past arms most likely came.

With k successes in n trials, an arm's likelihood is rising(a, k) rising(b, n - k) / rising(a + b, n), where rising(x,
k) is the rising factorial Gamma(x + k) / Gamma(x). The prior is written as its *weight* a + b, and the *logit* of its
mean, log(a / b). Newton's method finds the best logit for each weight, which gives the profile likelihood. That is then
maximised over the weight.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup._core.models.fitting import rising

if TYPE_CHECKING:
    from tossup._checks import Floats

_MOST_TRIALS = 1e15  # With many more in an arm, floats cannot tell its failures from its trials.
_LEAST_WEIGHT = 1e-3  # A prior this light has nearly all of its mass at rates of 0 and 1.
_SCANNED_WEIGHTS = 25  # That is one or two for each factor of e, from the least weight up to all the trials.
_MOST_STEPS = 100  # Each of Newton's steps moves the logit by at most 1, and no logit of counts is that far away.
_SCAN_STEP = 0.05  # Once a step is under this, a parabola gives the peak's height well enough for the scan.
_LAST_STEP = 1e-7  # The error that is left is about the square of this.


class _ProfileLikelihood:
    """The likelihood at each weight, maximised over the logit. Each search starts where the last one ended."""

    def __init__(self, successes: Floats, trials: Floats, rate: float) -> None:
        self._successes = successes
        self._failures = trials - successes
        self._trials = trials
        self._logit = math.log(rate / (1 - rate))

    def shapes(self, log_weight: float) -> tuple[float, float]:
        """The shapes a and b at this weight, and at the latest logit."""
        weight = math.exp(log_weight)
        return weight / (1 + math.exp(-self._logit)), weight / (1 + math.exp(self._logit))

    def maximise(self, log_weight: float, last_step: float = _LAST_STEP) -> tuple[float, float]:
        """Move to the best logit. Gives the log likelihood there, and its slope in the log of the weight."""
        weight = math.exp(log_weight)
        weight_term, weight_slope, _ = rising(weight, self._trials)
        for _ in range(_MOST_STEPS):
            a, b = self.shapes(log_weight)
            a_term, a_slope, a_curvature = rising(a, self._successes)
            b_term, b_slope, b_curvature = rising(b, self._failures)
            a_per_logit = a * b / weight  # b falls as fast as a rises.
            step = (b_slope - a_slope) / (a_per_logit * (a_curvature + b_curvature))
            self._logit += min(max(step, -1), 1)
            if abs(step) < last_step:
                break
        # The terms are from before the last step, so both results are corrected for it.
        height = a_term + b_term - weight_term + a_per_logit * (a_slope - b_slope) * step / 2
        slope_correction = a_per_logit * step * (a * a_curvature - b * b_curvature)
        return height, a * a_slope + b * b_slope - weight * weight_slope + slope_correction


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
    if rate in (0, 1):  # The likelihood has no peak, so pool the arms under Jeffreys' prior.
        return rate * total + 0.5, (1 - rate) * total + 0.5
    if not ((successes > 0) & (successes < trials)).any():
        raise ValueError("no arm has both successes and failures, so the spread of their rates cannot be learnt")

    # The profile can have two peaks, and flattens out without overdispersion, so scan before refining.
    profile = _ProfileLikelihood(successes, trials, rate)
    grid = np.linspace(math.log(total), math.log(_LEAST_WEIGHT), _SCANNED_WEIGHTS)  # from the heaviest down
    heights = [profile.maximise(log_weight, _SCAN_STEP)[0] for log_weight in grid.tolist()]
    best = int(np.argmax(heights))

    def slope(log_weight: float) -> float:
        return profile.maximise(log_weight)[1]

    # Walk uphill along the grid until the slope changes its sign, and then find where it is 0.
    log_weight = grid[best]
    is_rising = slope(log_weight) > 0
    uphill = grid[:best][::-1] if is_rising else grid[best + 1 :]
    for further in uphill:
        if (slope(further) > 0) != is_rising:
            log_weight = optimize.brentq(slope, log_weight, further, xtol=_LAST_STEP)
            break
        log_weight = further
    profile.maximise(log_weight)
    return profile.shapes(log_weight)
