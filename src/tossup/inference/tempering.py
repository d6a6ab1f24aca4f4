"""Sequential Monte Carlo: raise the likelihood's power from 0 to 1, resampling and moving on the way.

This finds the posterior, and `mcmc` then samples it. The particles live on islands that share a schedule but resample
only among themselves, so no one lucky ancestor can take over, and islands that find different answers show it.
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
    from tossup.random import Generator

ISLANDS = 8

_KEPT = 0.5  # the share of the effective sample size that a stage keeps
_SLOWEST = 1.3  # the power grows by at least this factor, or thousands of latents would take thousands of stages
_MIXED = 0.5  # a stage moves its particles until they correlate this little with where they were
_MOST_MOVES = 4  # in a stage
_HOPELESS = -1e250  # a log likelihood that users write for -inf
_MOST_TRIES = 20_000


class Tempered(NamedTuple):
    population: Population
    log_evidence: Floats  # as each island estimates it


def _start(kernel: Kernel, size: int) -> tuple[Population, float]:
    """Particles from the prior that the data allow, and the log of the share that they do."""
    found: list[Floats] = []
    tries = count = 0
    while count < size and tries < _MOST_TRIES + size:
        position = kernel.program.prior_draws(max(size, tries // BLOCK * BLOCK), kernel.rng).position
        found.append(position[:, kernel.log_density(position) > _HOPELESS])
        tries, count = tries + position.shape[1], count + found[-1].shape[1]
    if not count:
        raise kernel.program.interpreter.explain_impossible(tries, kernel.rng)
    position = np.hstack(found)[:, np.arange(size) % count]
    return kernel.evaluate(position, gradient=False), math.log(count / tries)


def temper(adaptation: Adaptation, size: int) -> Tempered:
    """Carry particles from the prior to the posterior."""
    kernel = adaptation.kernel
    population, log_share = _start(kernel, size)
    log_evidence, power, fitted_at = np.full(ISLANDS, log_share), 0.0, 0.0
    while power < 1:
        kernel.progress.show(f"likelihood at power {power:.2g} of 1")
        if power >= 2 * fitted_at:
            adaptation.fit(population.position, power)
            fitted_at = power
        rise = min(max(_next_rise(population.log_likelihood, 1 - power), (_SLOWEST - 1) * power), 1 - power)
        rows, log_means = _resample(rise * population.log_likelihood, kernel.rng)
        population, power = Population(population.position[:, rows]), 1.0 if rise == 1 - power else power + rise
        log_evidence += log_means
        autocorrelation = 1.0
        for _ in range(_MOST_MOVES):
            adaptation.use_quarter_period()
            autocorrelation *= adaptation.move(population, power)
            if autocorrelation < _MIXED:
                break
    return Tempered(population, log_evidence)


def _next_rise(log_likelihood: Floats, room: float) -> float:
    """The largest rise in power, up to `room`, that keeps enough of the effective sample size."""
    top, edges = log_likelihood.max(), np.array([0, len(log_likelihood)], dtype=np.intp)

    def keeps_enough(rise: float) -> bool:
        (total,), (squares,) = weight_sums(log_likelihood, edges, top, rise).tolist()
        return bool(total * total >= _KEPT * len(log_likelihood) * squares)

    if keeps_enough(room):
        return room
    low, high = min(0.5 / (top - log_likelihood.min()), room), room
    while high > 1.1 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if keeps_enough(middle) else (low, middle)
    return float(low)


def _resample(log_weights: Floats, rng: Generator) -> tuple[NDArray[np.intp], Floats]:
    """Each particle's ancestor on its own island, and the log of each island's mean weight.

    With every island's weights scaled to the same total, one systematic pass gives each its own number back.
    """
    islands = log_weights.reshape(ISLANDS, -1)
    islands = islands - (tops := islands.max(axis=1, keepdims=True))
    log_totals = np.log(np.exp(islands).sum(axis=1, keepdims=True))
    rows = ancestors(Weights((islands - log_totals).ravel(), checked=True), len(log_weights), "systematic", rng)
    return rows, (tops + log_totals).ravel() - math.log(islands.shape[1])
