"""Learn a Beta prior from past experiments, by maximising the Beta-binomial likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup.distributions.discrete import BetaBinomial

if TYPE_CHECKING:
    from tossup._checks import Floats


def fit_beta(successes: Floats, trials: Floats) -> tuple[float, float]:
    """The best shapes, with their sum held to at most the number of trials in all of the data."""
    from scipy import optimize, special

    pairs, repeats = np.unique(np.column_stack([successes, trials])[trials > 0], axis=0, return_counts=True)
    if repeats.sum() < 2:
        raise ValueError(f"fitting a prior takes at least two arms with trials, not {repeats.sum()}")
    if (pairs != np.floor(pairs)).any():
        raise ValueError("fitting a prior takes whole counts")
    successes, trials = pairs.T
    total, rate = trials @ repeats, (successes @ repeats) / (trials @ repeats)
    if rate in (0, 1):  # the likelihood has no peak; pool the arms under Jeffreys' prior
        return rate * total + 0.5, (1 - rate) * total + 0.5
    if not ((successes > 0) & (successes < trials)).any():
        raise ValueError("no arm has both successes and failures, so the spread of their rates cannot be learnt")

    def shapes(logit: float, log_weight: float) -> tuple[float, float]:
        return float(np.exp(log_weight) * special.expit(logit)), float(np.exp(log_weight) * special.expit(-logit))

    def profile(log_weight: float) -> Any:
        return optimize.minimize_scalar(
            lambda logit: -float(BetaBinomial(trials, *shapes(logit, log_weight)).logpmf(successes) @ repeats),
            bounds=(-30, 30),
            method="bounded",
            options={"xatol": 1e-9},
        )

    # The profile can have two peaks, and flattens out without overdispersion, so scan before refining.
    grid = np.linspace(np.log(1e-3), np.log(total), 25)
    best = int(np.argmin([profile(log_weight).fun for log_weight in grid]))
    log_weight = optimize.minimize_scalar(
        lambda log_weight: profile(log_weight).fun,
        bounds=(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]),
        method="bounded",
        options={"xatol": 1e-7},
    ).x
    return shapes(profile(log_weight).x, log_weight)
