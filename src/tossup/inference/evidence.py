"""The evidence, by bridge sampling between the posterior's draws and a mixture fitted to it (Meng and Wong, 1996)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup.inference import geometry
from tossup.inference.moves import BLOCK, Mover
from tossup.particles import Weights
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup._checks import Floats

_LEAST_OVERLAP = 20  # draws, on each side, that could as well have come from the other


class Evidence(NamedTuple):
    log: float
    variance: float
    doubt: str | None = None


def _expit(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def bridge(mover: Mover, trace: Floats, by_tempering: Floats) -> Evidence:
    """`trace` is from `Mover.run`, whose mixture was fitted before it. The islands' estimates are the fallback."""
    reference, chains = mover.reference or geometry.combine([mover.shape]), trace.shape[1]
    wanted = int(np.clip(2e6 / len(trace), 1000, chains * trace.shape[2] / 4))
    points = np.ascontiguousarray(trace[:, :, :: max(chains * trace.shape[2] // wanted, 1)]).reshape(len(trace), -1)
    size = points.shape[1]
    proposals = reference.sample(-(-size // BLOCK) * BLOCK, stream_key(mover.rng))
    ours = points[-1] - reference.log_density(points[:-1])
    theirs = (mover.log_density(proposals) - reference.log_density(proposals))[:size]

    # The estimate is the offset at which each side gives away as many of its draws as it gains.
    low, high = min(ours.min(), theirs.max()) - 50, max(ours.max(), theirs.max()) + 50
    log_evidence = float(np.median(ours))
    for _ in range(60 if math.isfinite(low) else 0):
        given, gained = _expit(log_evidence - ours), _expit(theirs - log_evidence)
        surplus, slope = gained.sum() - given.sum(), given @ (1 - given) + gained @ (1 - gained)
        if abs(surplus) < 1e-6 * slope:
            if given.sum() < _LEAST_OVERLAP:
                break
            sides = Weights.equal(size, chains).moments(given), Weights.equal(size).moments(gained)
            return Evidence(log_evidence, sum((error / mean) ** 2 for mean, error, _ in sides))
        low, high = (log_evidence, high) if surplus > 0 else (low, log_evidence)
        newton = log_evidence + surplus / (slope + 1e-300)
        log_evidence = newton if low < newton < high else (low + high) / 2

    return Evidence(
        float(np.logaddexp.reduce(by_tempering) - math.log(len(by_tempering))),
        float(by_tempering.var(ddof=1)),
        "the posterior is too unlike any fitted mixture for bridge sampling, so the evidence is the tempering's own, "
        "and may be off by more than its standard error. Sum latents out where you can, as BetaBinomial does.",
    )
