"""Pictures of distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tossup._display import chance
from tossup.comparison import Contrast
from tossup.comparison.arms import arm_names, chosen_names
from tossup.comparison.dispatch import DRAWS, Posterior
from tossup.comparison.draws import Draws, as_draws
from tossup.comparison.sampled import SampledContrast
from tossup.distributions import Beta, Discrete, Distribution
from tossup.plot import _style as style

if TYPE_CHECKING:
    from collections.abc import Iterable

    from matplotlib.axes import Axes

    from tossup._checks import Floats
    from tossup.random import Seed

_ENDS = np.array([0.001, 0.999])  # A density is drawn between these quantiles.
_POINTS = 300  # This many points, or bins, make a curve look smooth.
_NORMAL_IQR = 1.34  # A normal's interquartile range is this many deviations.
_SILVERMAN = 0.9  # Silverman's bandwidth is this times the deviation times n ** -0.2.
_TALLEST_SPIKE = 3  # The axis reaches at most this multiple of the density at the median.
_LONGEST_TAIL = 5  # A tail is cut this many interquartile ranges out, so that it cannot squeeze the body out of sight.


def _grid(low: Floats, high: Floats) -> Floats:
    """Points across all of the ranges, and close enough within each to show a narrow arm."""
    low, high = np.atleast_1d(low, high)
    across_all = np.linspace(low.min(), high.max(), _POINTS)
    within_each = np.linspace(low, high, _POINTS)
    # A narrow arm's tails get points too, for one more of its widths on each side.
    around_each = np.clip(np.linspace(2 * low - high, 2 * high - low, _POINTS), low.min(), high.max())
    return np.unique([across_all, *within_each.T, *around_each.T])


def _smoothed(draws: Draws, column: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """A density from weighted draws: a fine histogram, blurred by Silverman's rule."""
    from scipy import ndimage

    if not low < high:
        raise ValueError("nearly all of the draws are tied, so they have no density to draw")
    mass, edges = np.histogram(column, _POINTS, (low, high), weights=draws.weights.relative() / draws.weights.total)
    spread = np.ptp(draws.weights.quantiles(column, np.array([0.25, 0.75]))) / _NORMAL_IQR
    bandwidth_in_bins = max(_SILVERMAN * spread * draws.weights.ess**-0.2 / (edges[1] - edges[0]), 0.5)
    return (edges[1:] + edges[:-1]) / 2, ndimage.gaussian_filter1d(mass / np.diff(edges), bandwidth_in_bins)


def _height(x: Floats, density: Floats) -> float:
    """A curve's peak, or for a spike at a bound, a height that shows its body."""
    mass = np.cumsum(np.nan_to_num(density[1:], posinf=0) * np.diff(x))
    return float(min(density.max(), _TALLEST_SPIKE * density[1 + np.searchsorted(mass, mass[-1] / 2)]))


def _finish(ax: Axes, *, is_rate: bool) -> Axes:
    ax.set_ylim(bottom=0)
    ax.set_yticks([])
    if is_rate:
        style.percent(ax.xaxis)
    return ax


def updating(prior: Distribution, posterior: Distribution, *, ax: Axes | None = None) -> Axes:
    """One arm's prior, its posterior, and the likelihood between them, scaled to the posterior's height.

    Parameters
    ----------
    prior, posterior : Distribution
        Single distributions, such as ``posterior[0]``.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if not all(isinstance(d, Distribution) and not d.batch_shape for d in (prior, posterior)):
        raise ValueError("updating takes one arm's prior and posterior; index them, as in posterior[0]")
    is_rate = isinstance(posterior, Beta)
    ax = style.axes(ax, "Rate" if is_rate else "Value", "Density")
    # The likelihood lies beyond the posterior, on the side away from the prior.
    lows, highs = np.transpose([prior.ppf([0.01, 0.99]), posterior.ppf(_ENDS), posterior.ppf([1e-7, 1 - 1e-7])])
    x = _grid(lows, highs)
    x = x[np.isfinite(prior.logpdf(x)) & np.isfinite(posterior.logpdf(x))]
    log_likelihood, density = posterior.logpdf(x) - prior.logpdf(x), posterior.pdf(x)
    likelihood = np.exp(log_likelihood - log_likelihood.max()) * _height(x, density)
    lines = [
        *ax.plot(x, prior.pdf(x), color=style.GREY, linestyle=":"),
        *ax.plot(x, likelihood, color=style.ORANGE, linestyle="--"),
        *ax.plot(x, density, color=style.BLUE),
    ]
    ax.fill_between(x, density, color=style.BLUE, alpha=0.15, linewidth=0)
    ax.set_ylim(top=1.25 * max(_height(x, density), float(prior.pdf(prior.median()))))
    style.legend(ax, lines, ["Prior", "Likelihood (scaled)", "Posterior"], loc="upper center", ncols=3)
    return _finish(ax, is_rate=is_rate)


def posteriors(
    posterior: Posterior, names: Iterable[object] | None = None, *, ax: Axes | None = None, rng: Seed = None
) -> Axes:
    """The arms' posteriors, overlaid.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        Whatever `compare` takes, for one experiment.
    names : list, optional
        One for each arm. By default the draws' own, or A, B, C and so on.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    rng : seed or Generator, optional
        For a posterior that has to be sampled.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if isinstance(posterior, Distribution) and not isinstance(posterior, Discrete):
        arms = posterior if posterior.batch_shape else posterior[np.newaxis]
        _require_one_experiment(arms.batch_shape)
        names, picks = chosen_names(names, arms.names)
        arms = arms if picks is None else arms[picks]
        x = _grid(*arms.ppf(_ENDS[:, np.newaxis]))
        curves = [(x, arm.pdf(x)) for arm in arms]
    else:
        draws = as_draws(posterior, DRAWS, rng)
        _require_one_experiment(draws.values.shape[1:])
        curves = [_smoothed(draws, c, *draws.weights.quantiles(c, _ENDS)) for c in draws.columns()]
        names = (getattr(posterior, "names", None) or draws.names) if names is None else names
    is_rate = isinstance(getattr(posterior, "unpooled", posterior), Beta)
    labels, lines = arm_names(names, len(curves)), []
    ax = style.axes(ax, "Rate" if is_rate else "Value", "Posterior density")
    for index, (x, density) in enumerate(curves):
        lines += ax.plot(x, density, **style.line(index))
        ax.fill_between(x, density, color=style.line(index)["color"], alpha=0.15, linewidth=0)
    ax.set_ylim(top=1.05 * max(_height(*curve) for curve in curves))
    style.legend(ax, lines, labels)
    return _finish(ax, is_rate=is_rate)


def contrast(distribution: Contrast, margin: float = 0.0, *, minimize: bool = False, ax: Axes | None = None) -> Axes:
    """A `difference` or a `lift`, with the area in which the treatment wins by more than `margin` shaded.

    Parameters
    ----------
    distribution : Contrast
        For one pair of arms.
    margin : float
        The value of the contrast beyond which the treatment wins.
    minimize : bool
        Whether it wins below the margin, rather than above.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if not isinstance(distribution, Contrast):
        raise TypeError(f"contrast takes the result of difference or lift, not {distribution!r}")
    if np.ndim(distribution.median()):
        raise ValueError("contrast draws one pair of arms; index them, as in lift(posterior[1], posterior[0])")
    low, quarter, three_quarters, high = distribution.ppf([0.001, 0.25, 0.75, 0.999]).tolist()
    reach = _LONGEST_TAIL * (three_quarters - quarter)
    low, high = max(low, quarter - reach), min(high, three_quarters + reach)
    if isinstance(distribution, SampledContrast):
        x, density = _smoothed(distribution.draws, distribution.draws.values, low, high)
    else:
        x = np.linspace(low, high, 400)
        density = distribution.pdf(x)

    is_lift = distribution.kind == "lift"
    ax = style.axes(ax, "Lift over the control" if is_lift else "Treatment less control", "Posterior density")
    fine = np.sort(np.append(x, np.clip(margin, x[0], x[-1])))
    winning = fine <= margin if minimize else fine >= margin
    ax.plot(x, density, color=style.BLUE)
    area = ax.fill_between(
        fine, np.interp(fine, x, density), where=winning.tolist(), color=style.BLUE, alpha=0.3, linewidth=0
    )
    ax.axvline(margin, color=style.GREY, linewidth=1)
    ax.set_ylim(top=1.2 * density[np.isfinite(density)].max())
    chance_to_win = distribution.cdf(margin) if minimize else distribution.sf(margin)
    style.legend(ax, [area], [f"Treatment wins: {chance(float(chance_to_win))}"], loc="upper right")
    if is_lift or distribution.is_rate:
        style.percent(ax.xaxis, signed=True)
    return _finish(ax, is_rate=False)


def _require_one_experiment(shape: tuple[int, ...]) -> None:
    if len(shape) != 1:
        raise ValueError(f"posteriors draws one experiment, but the arms have shape {shape}; index it first")
