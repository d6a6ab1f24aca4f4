"""The evidence, by bridge sampling between the posterior's draws and a mixture fitted to it (Meng and Wong, 1996).

Where a parameter can be out of range, the prior is cut off there, and so is divided by the share of it that is left.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup.inference import geometry
from tossup.inference.adaptation import Adaptation
from tossup.inference.kernel import BLOCK, Kernel
from tossup.inference.mcmc import tempered_count
from tossup.inference.tempering import temper
from tossup.particles import Weights
from tossup.particles.weights import Evidence
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.sampling.student_mixture import StudentMixture

_LEAST_OVERLAP = 20  # draws, on each side, that could as well have come from the other
_FEWEST_POINTS, _MOST_NUMBERS = 1000, 2e6  # that are bridged
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWING_WORK = 1024, 1 << 17, 2e8  # from the prior, to see how much of it is cut off
_FEWEST_KEPT = 10  # of those


def _expit(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def thinned(trace: Floats) -> Floats:
    """As much of a trace as the bridge needs, with the chains laid end to end."""
    size = trace[0].size
    wanted = int(np.clip(_MOST_NUMBERS / len(trace), _FEWEST_POINTS, max(size / 4, _FEWEST_POINTS)))
    return np.array(trace[:, :, :: max(size // wanted, 1)], order="C")


def estimate(adaptation: Adaptation, trace: Floats) -> Evidence:
    """`trace` is from `Kernel.run`, and the adaptation's mixture was fitted before it."""
    kernel = adaptation.kernel
    in_range = _share_in_range(kernel)
    found = _bridge(kernel, adaptation.mixture or geometry.combine([adaptation.shape]), trace) or _by_tempering(kernel)
    return Evidence(
        found.log - in_range.log, (found.variance or 0) + (in_range.variance or 0), found.doubt or in_range.doubt
    )


def share_in_range(kept: int, drawn: int) -> Evidence:
    return Evidence(math.log(kept / drawn), 1 / kept - 1 / drawn)


def _share_in_range(kernel: Kernel) -> Evidence:
    program = kernel.program
    if not program.may_be_cut_off:
        return Evidence()
    most = int(np.clip(_DRAWING_WORK / program.density_cost, _FEWEST_DRAWS, _MOST_DRAWS))
    drawn, kept = _FEWEST_DRAWS, int(program.prior_draws(_FEWEST_DRAWS, kernel.rng).is_in_range.sum())
    while kept < drawn < most:
        drawn, kept = 2 * drawn, kept + int(program.prior_draws(drawn, kernel.rng).is_in_range.sum())
    doubt = f"only {kept} of {drawn:,} draws from the prior were in range and in order, too few to normalise it."
    return share_in_range(max(kept, 1), drawn)._replace(doubt=doubt if kept < _FEWEST_KEPT else None)


def _bridge(kernel: Kernel, mixture: StudentMixture, trace: Floats) -> Evidence | None:
    chains, points = trace.shape[1], trace.reshape(len(trace), -1)
    size = points.shape[1]
    padded = -(-size // BLOCK) * BLOCK
    proposals = mixture.sample(padded, stream_key(kernel.rng))
    ours = points[-1] - mixture.log_density(np.ascontiguousarray(points[:-1, np.arange(padded) % size]))[:size]
    theirs = (kernel.log_density(proposals) - mixture.log_density(proposals))[:size]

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
            return Evidence(float(log_evidence), sum((error / mean) ** 2 for mean, error, _ in sides))
        low, high = (log_evidence, high) if surplus > 0 else (low, log_evidence)
        newton = log_evidence + surplus / (slope + 1e-300)
        log_evidence = newton if low < newton < high else (low + high) / 2
    return None


def _by_tempering(kernel: Kernel) -> Evidence:
    kernel.program.pseudo_data[...] = 0
    islands = temper(Adaptation(kernel), tempered_count(kernel)).log_evidence
    return Evidence(
        float(np.logaddexp.reduce(islands) - math.log(len(islands))),
        float(islands.var(ddof=1)),
        "the posterior is too unlike any fitted mixture for bridge sampling, so the evidence is from tempering, "
        "and may be off by more than its standard error. Sum latents out where you can, as BetaBinomial does.",
    )
