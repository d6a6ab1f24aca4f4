"""The evidence, or marginal likelihood, by bridge sampling (Meng and Wong, 1996).

Take n draws from the posterior, and n from a mixture that was fitted to it. At each, let r be the log of the
unnormalised posterior density over the mixture's. If the log evidence is Z, a point came from the posterior with
probability expit(r - Z). The optimal estimate is the Z at which the two samples are mistaken for each other equally:

    the sum of expit(Z - r) over the posterior's draws = the sum of expit(r - Z) over the mixture's draws.

That common sum is their *overlap*. If it is too small to trust, tempering gives the estimate instead, with a warning.

Where a parameter can be out of range, the prior is cut off. The evidence is then divided by the share that is left.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from tossup.inference import tempering
from tossup.inference.adaptation import Adaptation
from tossup.inference.kernel import Kernel, round_up_to_block
from tossup.particles import Weights
from tossup.particles.weights import Evidence
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.sampling.student_mixture import StudentMixture

# The bridge uses this share of the draws, or fewer if they would hold more than this many numbers, but at least this
# many draws.
_BRIDGED_SHARE, _MAX_BRIDGED_NUMBERS, _MIN_BRIDGED_DRAWS = 0.25, 2e6, 1000
# An overlap of fewer draws than this is too small to trust.
_MIN_OVERLAP = 20
# The root lies within this margin of the log ratios, since expit(-50) is negligible. It is found to this tolerance.
_BRACKET_MARGIN, _TOLERANCE, _MAX_NEWTON_STEPS = 50, 1e-6, 60

# The share of the prior that is in range is estimated from between this many draws, within this many operations.
_MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS, _MAX_PRIOR_WORK = 1024, 1 << 17, 2e8
# With fewer of them in range than this, the share is known only to about a third, and the evidence has a warning.
_MIN_IN_RANGE = 10


def thinned(trace: Floats) -> Floats:
    """A copy of as much of a trace as the bridge needs."""
    size = trace[0].size
    wanted = int(max(min(_MAX_BRIDGED_NUMBERS / len(trace), size * _BRIDGED_SHARE), _MIN_BRIDGED_DRAWS))
    return np.array(trace[:, :, :: max(size // wanted, 1)], order="C")


def estimate(adaptation: Adaptation, trace: Floats) -> Evidence:
    """The adaptation's mixture must have been fitted before this trace was drawn, or the estimate would be biased."""
    kernel = adaptation.kernel
    in_range = _estimate_share_in_range(kernel)
    integral = _by_bridge_sampling(kernel, adaptation.approximation(), trace) or _by_tempering(kernel)
    variance = (integral.variance or 0) + (in_range.variance or 0)
    return Evidence(integral.log - in_range.log, variance, integral.warning or in_range.warning)


def share_in_range(in_range: int, drawn: int) -> Evidence:
    """The log of the share of the prior's draws that were in range, and the variance of that log."""
    return Evidence(math.log(in_range / drawn), 1 / in_range - 1 / drawn)


def _estimate_share_in_range(kernel: Kernel) -> Evidence:
    program = kernel.program
    if not program.may_be_cut_off:
        return Evidence()

    def count_in_range(size: int) -> int:
        return int(program.prior_draws(size, kernel.rng).is_in_range.sum())

    max_draws = int(np.clip(_MAX_PRIOR_WORK / program.density_cost, _MIN_PRIOR_DRAWS, _MAX_PRIOR_DRAWS))
    drawn = _MIN_PRIOR_DRAWS
    in_range = count_in_range(drawn)
    while in_range < drawn < max_draws:  # If the first draws are all in range, that is enough.
        in_range += count_in_range(drawn)
        drawn *= 2
    share = share_in_range(max(in_range, 1), drawn)
    if in_range >= _MIN_IN_RANGE:
        return share
    return share._replace(
        warning=f"only {in_range} of {drawn:,} draws from the prior were in range and in order, "
        "too few to normalise it."
    )


def _expit(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -x))


def _by_bridge_sampling(kernel: Kernel, mixture: StudentMixture, trace: Floats) -> Evidence | None:
    """None if the mixture and the posterior overlap too little."""
    chains = trace.shape[1]
    draws = trace.reshape(len(trace), -1)
    size = draws.shape[1]
    padded_size = round_up_to_block(size)
    proposals = mixture.sample(padded_size, stream_key(kernel.rng))
    padded_points = np.ascontiguousarray(draws[:-1, np.arange(padded_size) % size])
    posterior_ratios = draws[-1] - mixture.log_density(padded_points)[:size]
    mixture_ratios = (kernel.log_density(proposals) - mixture.log_density(proposals))[:size]

    # Solve by Newton's method, and bisect whenever that would leave the bracket.
    low = min(posterior_ratios.min(), mixture_ratios.max()) - _BRACKET_MARGIN
    high = max(posterior_ratios.max(), mixture_ratios.max()) + _BRACKET_MARGIN
    if not math.isfinite(low):
        return None
    log_evidence = float(np.median(posterior_ratios))
    for _ in range(_MAX_NEWTON_STEPS):
        posterior_terms = _expit(log_evidence - posterior_ratios)
        mixture_terms = _expit(mixture_ratios - log_evidence)
        imbalance = mixture_terms.sum() - posterior_terms.sum()
        slope = posterior_terms @ (1 - posterior_terms) + mixture_terms @ (1 - mixture_terms)
        if abs(imbalance) < _TOLERANCE * slope:
            if posterior_terms.sum() < _MIN_OVERLAP:
                return None
            # The variance of the log is the sum of the two means' squared relative errors.
            sides = Weights.equal(size, chains).moments(posterior_terms), Weights.equal(size).moments(mixture_terms)
            return Evidence(float(log_evidence), sum((error / mean) ** 2 for mean, error, _ in sides))
        if imbalance > 0:
            low = log_evidence
        else:
            high = log_evidence
        newton = log_evidence + imbalance / (slope + 1e-300)
        log_evidence = newton if low < newton < high else (low + high) / 2
    return None


def _by_tempering(kernel: Kernel) -> Evidence:
    kernel.program.reset_pseudo_data()
    islands = tempering.temper(Adaptation(kernel), tempering.particle_count(kernel.program)).log_evidence
    return Evidence(
        float(np.logaddexp.reduce(islands) - math.log(len(islands))),
        float(islands.var(ddof=1)),
        "the posterior is too unlike any fitted mixture for bridge sampling, so the evidence is from tempering, "
        "and may be off by more than its standard error. Sum latents out where you can, as BetaBinomial does.",
    )
