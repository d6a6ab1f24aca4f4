"""Warn of a fit that cannot be trusted, with what went wrong and what to try."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.inference import mcmc
from tossup.inference.factors import BELOW_ONE, TINY
from tossup.inference.interpreter import with_nan_rows
from tossup.inference.kernel import BLOCK
from tossup.inference.runs import Undefined
from tossup.particles.weights import warn_unreliable
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup.inference.interpreter import Outputs
    from tossup.inference.program import Layout
    from tossup.particles import Weights

# A posterior's standard deviation must span at least this many floats, or rounding shows in its draws.
_MIN_FLOATS = 100
# To explain trajectories that fail, this many points are drawn near the posterior. Of those with a NaN density, at
# least the second number must be found, and at most the third are examined.
_NEARBY_POINTS, _MIN_SUSPECTS, _MAX_SUSPECTS = 4 * BLOCK, 3, 8
# At most this share of the posterior may have false ties, going by about this many particles.
_MAX_TIED_SHARE, _PARTICLES_FOR_TIES = 0.01, 500
# A funnel is looked for only among at least this many continuous coordinates, from the gradients at this many points.
_MIN_FUNNEL_DIMENSIONS, _POINTS_FOR_FUNNEL = 8, 8 * BLOCK
# It is reported from this rise in the log of the gradients' size over one standard deviation, and this skewness. From
# there on, in normal hierarchies of 30 and 100 groups, the neck held enough mass to change the standard deviation of
# the log scale by 5%.
_MIN_NARROWING, _MIN_SKEWNESS = 0.08, 0.1


def check_chains(kept: mcmc.Draws) -> None:
    """Give one warning at most. A numerical problem comes first, since it would explain any other."""
    problem = _numerical_problem(kept) or _mixing_problem(kept)
    if problem:
        warn_unreliable(problem)


def _numerical_problem(kept: mcmc.Draws) -> str | None:
    """The posterior may be finer than floats can show, or be cut off where a parameter overflows."""
    adaptation, rates = kept.adaptation, kept.round.rates
    kernel, gaussian = adaptation.kernel, adaptation.gaussian
    layout = kernel.program.layout
    is_coarse = (gaussian.scales < _MIN_FLOATS * np.spacing(np.abs(gaussian.centre))) & ~layout.is_discrete
    if is_coarse.any():
        name = layout.latent_at(int(is_coarse.argmax()))
        return f"the posterior of {name!r} is only a few floats wide. Subtract a constant from the data."
    if rates.out_of_support + rates.divergences > mcmc.MAX_DIVERGENCE_RATE:
        nearby = adaptation.approximation().sample(_NEARBY_POINTS, stream_key(kernel.rng))
        evaluated = kernel.evaluate(nearby, gradient=False)
        # Points that the data merely rule out have a log density of -inf, and must not outvote the others.
        is_nan = np.isnan(evaluated.log_prior) | np.isnan(evaluated.log_likelihood)
        suspects = nearby[:, is_nan][:, :_MAX_SUSPECTS]
        if suspects.shape[1] >= _MIN_SUSPECTS and (undefined := kernel.program.find_undefined(suspects)):
            return f"the posterior is cut off where {undefined}. If that is an overflow, work in logs."
    return None


def _mixing_problem(kept: mcmc.Draws) -> str | None:
    worst, drift, divergences = kept.worst_latent, kept.round.drift, kept.round.rates.divergences
    advice = "Tighten vague priors, sum out discrete latents, or order those that can swap places."
    if not kept.has_mixed:
        return f"the chains have not mixed: R-hat is {worst.r_hat:.3f} for {worst.name!r}. {advice}"
    if drift > mcmc.MAX_DRIFT:
        return f"the chains have not settled: their mean log density moved by {drift:.0f} standard errors. {advice}"
    if divergences > mcmc.MAX_DIVERGENCE_RATE:
        return (
            f"{divergences:.1%} of the trajectories diverged, so the chains may have missed a narrow "
            "part of the posterior. Look for a scale that can come near 0, or a vague prior that ends at a cliff, and "
            "tighten it."
        )
    if name := _find_funnel(kept):
        return (
            f"the posterior narrows as {name!r} goes out into its longer tail, so the chains may have cut that tail "
            "short. If it is the scale of other latents, give their prior to simulate, and not to factor."
        )
    return None


def _find_funnel(kept: mcmc.Draws) -> str | None:
    """The latent along which the posterior is a funnel, if there is one. Chains can miss its neck and never diverge.

    Gradients are steep where a posterior is narrow. In a funnel their size follows one coordinate, which is skewed
    towards the steep side. The scale of a regression's errors is skewed the other way.
    """
    kernel = kept.adaptation.kernel
    layout = kernel.program.layout
    rows = np.flatnonzero(~layout.is_discrete)
    if not layout.may_hide_hierarchy or len(rows) < _MIN_FUNNEL_DIMENSIONS:
        return None
    draws = kept.round.trace[:-1].reshape(kernel.program.dimensions, -1)
    points = draws[:, np.linspace(0, draws.shape[1] - 1, _POINTS_FOR_FUNNEL).astype(int)]
    with np.errstate(all="ignore"):
        gradients = kernel.evaluate(points).gradient[rows] * kept.adaptation.gaussian.scales[rows, np.newaxis]
        log_steepness = np.nan_to_num(np.log(np.median(np.abs(gradients), axis=0)), neginf=0, posinf=0)

        # Regress the log steepness on each standardised coordinate, and take the one with the largest slope.
        means = draws[rows].mean(axis=1, keepdims=True)
        deviations = draws[rows].std(axis=1, keepdims=True)
        standardised = np.nan_to_num((points[rows] - means) / deviations)
        slopes = standardised @ (log_steepness - log_steepness.mean()) / len(log_steepness)
        suspect = np.abs(slopes).argmax()
        skewness = np.mean(((draws[rows[suspect]] - means[suspect]) / deviations[suspect]) ** 3)
    if abs(slopes[suspect]) >= _MIN_NARROWING and skewness * np.sign(slopes[suspect]) > _MIN_SKEWNESS:
        return layout.latent_at(int(rows[suspect]))
    return None


def check_ties(layout: Layout, values: Outputs, weights: Weights) -> None:
    """Warn if several latents are often clipped to a bound together, which makes them equal when they are not."""
    rows = slice(None, None, max(weights.size // _PARTICLES_FOR_TIES, 1))
    latents = [x[rows] for name, x in values.items() if name not in layout.derived and x.dtype == float]
    at_bounds = [((x == BELOW_ONE) | (x == TINY)).reshape(len(x), -1) for x in latents]
    if sum(map(np.count_nonzero, at_bounds)) < 2:
        return
    is_tied = np.hstack(at_bounds).sum(axis=1) > 1
    share = np.average(is_tied, weights=weights.relative()[rows] + 1e-300)
    if share > _MAX_TIED_SHARE:
        warn_unreliable(
            f"in {share:.0%} of the posterior, several latents are nearer a bound than floats can tell apart, so "
            "comparing them gives false ties. Use a prior with less mass there, such as Beta(1, 1)."
        )


def named_values(outputs: Outputs, weights: Weights) -> Outputs:
    """The latents and derived quantities. A forward latent is NaN, with a warning, where it is undefined."""
    values = {name: column for name, column in outputs.items() if isinstance(name, str)}
    for key, cut_off in outputs.items():
        if not isinstance(key, Undefined):
            continue
        is_undefined = (cut_off != 0) & (weights.log > -np.inf)
        if is_undefined.any():
            values[key.name] = with_nan_rows(values[key.name], is_undefined)
            share, _, _ = weights.moments(is_undefined)
            warn_unreliable(
                f"the parameters of {key.name!r} are out of range in {share:.2%} of the posterior. Its draws there are "
                "NaN, and what is computed from them means nothing. The fit is not affected."
            )
    return values
