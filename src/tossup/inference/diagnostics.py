"""Warn of a fit that cannot be trusted, with what went wrong and what to try."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup.inference import geometry, mcmc
from tossup.inference.factors import BELOW_ONE, LEAST
from tossup.inference.kernel import BLOCK
from tossup.inference.runs import Undefined
from tossup.particles.weights import warn_unreliable
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup.inference.interpreter import Outputs
    from tossup.inference.program import Layout
    from tossup.particles import Weights

_FEWEST_FLOATS = 100  # in a posterior's deviation
_TIED = 0.01  # the share of the posterior that may have false ties
# The rise in the log of the gradients' size over one deviation, and the skewness, from which a neck held enough of a
# normal hierarchy's posterior to change the deviation of its log scale by 5%. Those had 30 and 100 groups.
_FEWEST_IN_A_FUNNEL, _NARROWING, _SKEWED = 8, 0.08, 0.1
_EXAMINED = 500  # particles, for those


def check_chains(found: mcmc.Draws) -> None:
    if not _check_floats(found):
        _check_mixing(found)


def _check_floats(found: mcmc.Draws) -> bool:
    """Warn, and return True, if the posterior is finer than floats, or is cut off where a parameter overflows."""
    adaptation, rates = found.adaptation, found.sample.rates
    kernel, layout, (centre, scales, *_) = adaptation.kernel, adaptation.kernel.program.layout, adaptation.shape
    coarse = (scales < _FEWEST_FLOATS * np.spacing(np.abs(centre))) & ~layout.is_discrete
    if coarse.any():
        name = next(name for name, rows in layout.rows.items() if coarse[rows].any())
        warn_unreliable(f"the posterior of {name!r} is only a few floats wide. Subtract a constant from the data.")
        return True
    if rates.out_of_support + rates.divergences > mcmc.DIVERGENT:
        nearby = (adaptation.mixture or geometry.combine([adaptation.shape])).sample(4 * BLOCK, stream_key(kernel.rng))
        outside = nearby[:, kernel.log_density(nearby) == -np.inf][:, :8]
        if outside.shape[1] > 2 and (undefined := kernel.program.find_undefined(outside)):
            warn_unreliable(f"the posterior is cut off where {undefined}. If that is an overflow, work in logs.")
            return True
    return False


def _check_mixing(found: mcmc.Draws) -> None:
    sample, advice = (
        found.sample,
        "Tighten vague priors, sum out discrete latents, or order those that can swap places.",
    )
    if not found.has_mixed:
        warn_unreliable(f"the chains have not mixed: R-hat is {found.r_hat:.3f} for {found.worst!r}. {advice}")
    elif sample.drift > mcmc.DRIFTING:
        warn_unreliable(
            f"the chains have not settled: their mean log density moved by {sample.drift:.0f} standard errors. {advice}"
        )
    elif sample.rates.divergences > mcmc.DIVERGENT:
        warn_unreliable(
            f"{sample.rates.divergences:.1%} of the trajectories diverged, so the chains may have missed a narrow "
            "part of the posterior. Look for a scale that can come near 0, or a vague prior that ends at a cliff, and "
            "tighten it."
        )
    elif name := _neck(found):
        warn_unreliable(
            f"the posterior narrows as {name!r} goes out into its longer tail, so the chains may have cut that tail "
            "short. If it is the scale of other latents, give their prior to simulate, and not to factor."
        )


def _neck(found: mcmc.Draws) -> str | None:
    """The latent along which the posterior is a funnel, if one is. Chains can miss its neck and never diverge.

    Gradients are steep where a posterior is narrow. In a funnel their size follows one coordinate, which is skewed
    towards the steep side. The scale of a regression's errors is skewed the other way.
    """
    kernel, layout, trace = found.adaptation.kernel, found.adaptation.kernel.program.layout, found.sample.trace[:-1]
    rows = np.flatnonzero(~layout.is_discrete)
    if not layout.has_free_terms or len(rows) < _FEWEST_IN_A_FUNNEL:
        return None
    draws = trace.reshape(len(trace), -1)
    points = draws[:, np.linspace(0, draws.shape[1] - 1, 8 * BLOCK).astype(int)]
    with np.errstate(all="ignore"):
        slopes = kernel.evaluate(points).gradient[rows] * found.adaptation.shape.scales[rows, np.newaxis]
        steepness = np.nan_to_num(np.log(np.median(np.abs(slopes), axis=0)), neginf=0, posinf=0)
        centre, spread = draws[rows].mean(axis=1, keepdims=True), draws[rows].std(axis=1, keepdims=True)
        rises = np.nan_to_num((points[rows] - centre) / spread) @ (steepness - steepness.mean()) / len(steepness)
        steepest = np.abs(rises).argmax()
        skewness = np.mean(((draws[rows[steepest]] - centre[steepest]) / spread[steepest]) ** 3)
    if abs(rises[steepest]) < _NARROWING or not skewness * np.sign(rises[steepest]) > _SKEWED:
        return None
    return next(name for name, own in layout.rows.items() if own.start <= rows[steepest] < own.stop)


def check_ties(layout: Layout, values: Outputs, weights: Weights) -> None:
    rows = slice(None, None, max(weights.size // _EXAMINED, 1))
    latents = [x[rows] for name, x in values.items() if name not in layout.derived and x.dtype == float]
    at_bounds = [((x == BELOW_ONE) | (x == LEAST)).reshape(len(x), -1) for x in latents]
    if sum(map(np.count_nonzero, at_bounds)) < 2:
        return
    tied = np.hstack(at_bounds).sum(axis=1) > 1
    if (share := np.average(tied, weights=weights.relative()[rows] + 1e-300)) > _TIED:
        warn_unreliable(
            f"in {share:.0%} of the posterior, several latents are nearer a bound than floats can tell apart, so "
            "comparing them gives false ties. Use a prior with less mass there, such as Beta(1, 1)."
        )


def named_values(outputs: Outputs, weights: Weights) -> Outputs:
    """The latents and derived quantities. A forward latent is NaN, with a warning, where it is undefined."""
    values = {name: column for name, column in outputs.items() if isinstance(name, str)}
    for key, cut_off in outputs.items():
        if isinstance(key, Undefined) and (is_undefined := (cut_off != 0) & (weights.log > -np.inf)).any():
            column = values[key.name]
            values[key.name] = np.where(is_undefined.reshape(-1, *[1] * (column.ndim - 1)), np.nan, column)
            warn_unreliable(
                f"the parameters of {key.name!r} are out of range in {weights.moments(is_undefined)[0]:.2%} of the "
                "posterior. Its draws there are NaN, and what is computed from them means nothing. The fit is not "
                "affected."
            )
    return values
