"""Many Metropolis chains, advanced together by the moves that sequential Monte Carlo uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.inference.smc import temper
from tossup.particles.resampling import ancestors

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._progress import Progress
    from tossup.inference.model import Program
    from tossup.random import Generator

_SCOUTS = 5000


def run_chains(program: Program, chains: int, draws: int, warmup: int, rng: Generator, progress: Progress) -> Floats:
    """The chains' positions, with axes (chain, draw, column).

    A tempered population scouts the posterior first. It shapes the proposals, and it starts chains in
    every mode that it finds, so that R-hat can tell if they fail to cross between them.
    """
    scouts, weights, mover, *_ = temper(program, max(_SCOUTS, 4 * chains), rng, progress)
    mover.fit(scouts.position[rng.permutation(ancestors(weights, weights.size, "systematic", rng))])
    population = scouts.take(rng.choice(weights.size, chains, replace=False))  # from all islands alike
    positions = np.empty((chains, draws, scouts.position.shape[1]))
    for step in range(-warmup, draws):
        progress.show(f"warm-up {warmup + step:,} of {warmup:,}" if step < 0 else f"draw {step:,} of {draws:,}")
        # Steps are tuned on few chains only while that is accurate, and never once draws are kept.
        population = mover.sweep(population, 1.0, tune=step < 0 and chains >= 32)
        if step >= 0:
            positions[:, step] = population.position
    return positions
