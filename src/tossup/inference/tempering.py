"""Tempered sequential Monte Carlo (SMC): carry particles from the prior to the posterior.

The particles follow prior * likelihood ** power as the power rises from 0 to 1. Each *stage* raises the power, weights
each particle by its likelihood to that rise, resamples by those weights, and moves the particles with the kernel so
that copies part. The product of the stages' mean weights estimates the evidence.

This only finds the posterior, and `mcmc` then samples it. The particles live on *islands*, which share the schedule of
powers but resample only among themselves. So no one lucky ancestor can take over, and islands that find different
answers show it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.weights import weight_sums
from tossup.inference.kernel import BLOCK, Kernel, Population
from tossup.particles import Weights
from tossup.particles.resampling import ancestors

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.inference.adaptation import Adaptation
    from tossup.inference.program import Program
    from tossup.random import Generator

_ISLANDS = 8
# Each stage keeps this share of the effective sample size, which is the usual choice. Its rise in power is found to
# within this factor.
_ESS_SHARE, _RISE_TOLERANCE = 0.5, 1.1
# The power grows by at least this factor, or thousands of latents would take thousands of stages.
_MIN_POWER_GROWTH = 1.3
# The kernel is adapted again whenever the power has grown by this factor.
_REFIT_GROWTH = 2
# A stage moves its particles until they correlate less than this with where they were, or for this many iterations.
_MAX_AUTOCORRELATION, _MAX_MOVES = 0.5, 4
# A log density below this counts as impossible, since users write such numbers for -inf.
_IMPOSSIBLE = -1e250
# The search for possible starting points gives up after this many more draws than it needs.
_MAX_FAILED_DRAWS = 20_000
# A model with more latents than this gets the fewest particles, if it is costly too.
_MANY_DIMENSIONS = 500


class Tempered(NamedTuple):
    population: Population
    log_evidence: Floats  # as each island estimates it


def particle_count(program: Program) -> int:
    """How many particles to temper. More serve to weigh modes, which tempering cannot do among hundreds of latents."""
    if not program.is_costly:
        return 4 * BLOCK
    return BLOCK if program.dimensions > _MANY_DIMENSIONS else 2 * BLOCK


def temper(adaptation: Adaptation, size: int) -> Tempered:
    """Carry `size` particles from the prior to the posterior."""
    kernel = adaptation.kernel
    population, log_share_possible = _initial_population(kernel, size)
    log_evidence = np.full(_ISLANDS, log_share_possible)
    power = fitted_power = 0.0
    while power < 1:
        kernel.progress.show(f"likelihood at power {power:.2g} of 1")
        if power >= _REFIT_GROWTH * fitted_power:
            adaptation.fit(population.position, power)
            fitted_power = power

        remaining = 1 - power
        rise = _largest_rise(population.log_likelihood, remaining)
        rise = min(max(rise, (_MIN_POWER_GROWTH - 1) * power), remaining)
        power = 1.0 if rise == remaining else power + rise

        survivors, log_mean_weights = _resample(rise * population.log_likelihood, kernel.rng)
        population = Population(population.position[:, survivors])
        log_evidence += log_mean_weights

        autocorrelation = 1.0
        for _ in range(_MAX_MOVES):
            adaptation.use_quarter_period()
            autocorrelation *= adaptation.move(population, power)
            if autocorrelation < _MAX_AUTOCORRELATION:
                break
    return Tempered(population, log_evidence)


def _initial_population(kernel: Kernel, size: int) -> tuple[Population, float]:
    """Draws from the prior that the data allow, repeated if they are too few; and the log of the share allowed."""
    batches: list[Floats] = []
    drawn = possible = 0
    while possible < size and drawn < _MAX_FAILED_DRAWS + size:
        batch_size = max(size, drawn // BLOCK * BLOCK)  # Each batch doubles the total.
        position = kernel.program.prior_draws(batch_size, kernel.rng).position
        batches.append(position[:, kernel.log_density(position) > _IMPOSSIBLE])
        drawn += batch_size
        possible += batches[-1].shape[1]
    if not possible:
        raise kernel.program.interpreter.explain_impossible(drawn, kernel.rng)
    position = np.hstack(batches)[:, np.arange(size) % possible]
    return kernel.evaluate(position, gradient=False), math.log(possible / drawn)


def _largest_rise(log_likelihood: Floats, limit: float) -> float:
    """The largest rise in power, up to the limit, that keeps enough of the effective sample size."""
    top = log_likelihood.max()
    one_group = np.array([0, len(log_likelihood)], dtype=np.intp)

    def keeps_enough(rise: float) -> bool:
        (total,), (squares,) = weight_sums(log_likelihood, one_group, top, rise).tolist()
        return bool(total * total >= _ESS_SHARE * len(log_likelihood) * squares)

    if keeps_enough(limit):
        return limit
    # Bisect in logs. At the lower end the log weights span only 0.5, which always keeps enough.
    low, high = min(0.5 / (top - log_likelihood.min()), limit), limit
    while high > _RISE_TOLERANCE * low:
        middle = math.sqrt(low) * math.sqrt(high)
        if keeps_enough(middle):
            low = middle
        else:
            high = middle
    return float(low)


def _resample(log_weights: Floats, rng: Generator) -> tuple[NDArray[np.intp], Floats]:
    """Each particle's ancestor on its own island, and the log of each island's mean weight.

    With every island's weights scaled to the same total, one systematic pass gives each island its own number back.
    """
    islands = log_weights.reshape(_ISLANDS, -1)
    tops = islands.max(axis=1, keepdims=True)
    islands = islands - tops
    log_totals = np.log(np.exp(islands).sum(axis=1, keepdims=True))
    weights = Weights((islands - log_totals).ravel(), checked=True)
    survivors = ancestors(weights, len(log_weights), "systematic", rng)
    return survivors, (tops + log_totals).ravel() - math.log(islands.shape[1])
