"""Sequential Monte Carlo: raise the likelihood's power from 0 to 1, resampling and moving on the way.

The particles live on islands that share a schedule but resample only among themselves. Each island
carries its own estimate of the evidence as its weight. The islands are so as good as independent runs,
and their disagreement is a standard error that allows for resampling.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._core.sampling.weights import weight_sums
from tossup.inference.model import Model, Program
from tossup.inference.moves import Mover, Population
from tossup.particles.resampling import ancestors
from tossup.particles.weights import Weights, warn_unreliable

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._progress import Progress
    from tossup.random import Generator

_ISLANDS = (25, 64)  # the fewest that give a steady standard error, and the most that are worth it
_KEPT = 0.5  # the share of the effective sample size that a stage keeps
_MIXED = 0.25  # moves go on until positions correlate this little with those before them
_MOST_STAGES = 2000
_SETTLING = 10  # sweeps at full power, over which the mean log likelihood must stay where it is


class Tempered(NamedTuple):
    population: Population
    weights: Weights
    mover: Mover
    stuck: bool  # whether the last stage's moves left nearly every particle where it was
    drift: float  # of the mean log likelihood over the settling sweeps, in standard errors


def temper(program: Program, size: int, rng: Generator, progress: Progress) -> Tempered:
    """Carry particles from the prior to the posterior."""
    first = Model(size, rng)._run(program)._require_possible()
    population, mover = Population.of(first), Mover(program, first._sites, rng)
    weights, power = Weights.equal(size, int(np.clip(size // 250, *_ISLANDS))), 0.0
    for stage in range(1, _MOST_STAGES + 1):
        rise = _next_rise(population.log_likelihood, 1 - power)
        power = 1.0 if rise == 1 - power else power + rise
        population, weights = _resample(population, weights, rise, rng)
        mover.fit(population.position)
        start = population.position
        for sweep in range(min(20 + 2 * start.shape[1], 200)):
            progress.show(f"stage {stage}, move {sweep + 1}, likelihood at power {power:.2g} of 1")
            population = mover.sweep(population, power, tune=True)
            memory = _correlation(start, population.position)
            if memory < _MIXED and (power < 1 or sweep):
                break
        if power == 1:
            stuck = (start == population.position).all(axis=1).mean() > 0.9 and memory > _MIXED
            before = population.log_likelihood
            for _ in range(_SETTLING):
                population = mover.sweep(population, power, tune=True)
            change = population.log_likelihood - before
            drift = abs(change.mean()) * math.sqrt(size) / (change.std() or 1)
            return Tempered(population, weights, mover, stuck, drift)
    raise ValueError(f"tempering did not reach the posterior in {_MOST_STAGES:,} stages; try a narrower prior")


def _next_rise(log_likelihood: Floats, room: float) -> float:
    """The largest rise in power, up to `room`, that keeps enough of the effective sample size."""
    top, target = log_likelihood.max(), _KEPT * np.count_nonzero(log_likelihood > -np.inf)

    def keeps_enough(rise: float) -> bool:
        total, squares = weight_sums(log_likelihood, top, rise)
        return bool(total * total >= target * squares)

    if keeps_enough(room):
        return room
    low, high = 1e-305, room
    while high > 1.02 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (middle, high) if keeps_enough(middle) else (low, middle)
    return low


def _resample(population: Population, weights: Weights, rise: float, rng: Generator) -> tuple[Population, Weights]:
    log_weights = weights.log + rise * population.log_likelihood
    rows = np.empty(weights.size, dtype=np.intp)
    survivors = np.flatnonzero(log_weights > -np.inf)
    for start, stop in pairwise(weights.edges):
        if log_weights[start:stop].max() == -np.inf:  # an extinct island keeps no weight, but needs valid rows
            rows[start:stop] = rng.choice(survivors, stop - start)
            continue
        island = Weights(log_weights[start:stop], checked=True)
        rows[start:stop] = start + ancestors(island, island.size, "systematic", rng)
        log_weights[start:stop] = island.log_mean
    return population.take(rows), Weights(log_weights, weights.groups, checked=True)


def _correlation(before: Floats, after: Floats) -> float:
    """The largest correlation between a coordinate and its old self, among those that vary."""
    before, after = (np.ascontiguousarray(points.T) for points in (before, after))
    before, after = before - before.mean(axis=1, keepdims=True), after - after.mean(axis=1, keepdims=True)
    cross, *squares = (np.einsum("ij,ij->i", x, y) for x, y in [(before, after), (before, before), (after, after)])
    scale = np.sqrt(squares[0]) * np.sqrt(squares[1])
    return float(np.max(cross[scale > 0] / scale[scale > 0], initial=0))


def check_islands(tempered: Tempered) -> None:
    weights = tempered.weights
    advice = "Use more particles, fewer latents (sum them out, as BetaBinomial does), or a narrower prior."
    islands = weights.total**2 / (weights.sums[0] @ weights.sums[0])
    if islands < weights.groups / 4 + 0.5:
        warn_unreliable(
            f"the weights have collapsed: {weights.groups} independent islands of particles disagree so much "
            f"that they are worth only {islands:.1f}. {advice}"
        )
    elif tempered.drift > 5:
        warn_unreliable(
            f"the particles lag behind the posterior: further moves shifted their mean log likelihood by "
            f"{tempered.drift:.0f} standard errors. {advice}"
        )
    elif tempered.stuck:
        warn_unreliable(f"the particles hardly moved in the last stage, so they have not mixed. {advice}")
