"""Pictures of particles and Markov chains."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import to_rgba_array

from tossup.plot import _style as style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tossup._checks import Floats
    from tossup.inference import Chains
    from tossup.particles import Particles
    from tossup.particles.values import Quantity

_FAINTEST = 1e-3  # A particle with less than this share of the largest weight would be invisible.
# The opacities add up to about that of this many solid points, so that a dense cloud still shows its shape.
_TOTAL_INK, _LEAST_OPACITY = 500, 0.1


def _scalar(sample: Particles, quantity: Quantity) -> Floats:
    values = sample.evaluate(quantity)
    if values.ndim > 1:
        raise ValueError(f"{quantity!r} is a vector; pick an entry with a function, such as lambda v: v['x'][:, 0]")
    return values.astype(float)


def _label(quantity: Quantity) -> str:
    return quantity if isinstance(quantity, str) else "Value"


def particles(sample: Particles, x: Quantity, y: Quantity, *, most: int = 20_000, ax: Axes | None = None) -> Axes:
    """Two quantities against each other, with opacity by weight.

    Parameters
    ----------
    sample : Particles
        Those with under a thousandth of the largest weight are left out.
    x, y : str or callable
        As for `Particles.mean`, with one number for each particle.
    most : int
        The most points to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    ax = style.axes(ax, _label(x), _label(y))
    weights = sample.weighting.relative()
    visible = np.flatnonzero(weights > _FAINTEST)
    stride = math.ceil(len(visible) / most)
    shown = visible[::stride]
    colours = np.repeat(to_rgba_array(style.BLUE), len(shown), axis=0)
    colours[:, 3] = weights[shown] * np.clip(_TOTAL_INK / weights[shown].sum(), _LEAST_OPACITY, 1)
    ax.scatter(_scalar(sample, x)[shown], _scalar(sample, y)[shown], s=10, c=colours, linewidths=0)
    ax.set_title(f"Opacity shows weight; effective size {sample.ess:,.0f}", loc="right", fontsize="small")
    return ax


def traces(chains: Chains, quantity: Quantity = None, *, most: int = 4, ax: Axes | None = None) -> Axes:
    """The path of one quantity in each of the first chains.

    Parameters
    ----------
    chains : Chains
        The result of `infer` with ``method="mcmc"``.
    quantity : str or callable, optional
        As for `Particles.mean`, with one number for each draw.
    most : int
        The most chains to draw. The R-hat in the title is of them all.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    Axes
        The axes drawn on.
    """
    if not hasattr(chains, "traces"):
        raise TypeError('traces takes the result of infer with method="mcmc"')
    from tossup.inference.summary import rank_normalised_r_hat_and_ess

    paths = _scalar(chains, quantity).reshape(chains.chains, -1)
    ax = style.axes(ax, "Draw", _label(quantity))
    for index, path in enumerate(paths[:most]):
        ax.plot(path, linewidth=0.6, alpha=0.8, **style.line(index))
    title = f"{min(most, len(paths))} of {len(paths)} chains; R-hat {rank_normalised_r_hat_and_ess(paths)[0]:.3f}"
    ax.set_title(title, loc="right", fontsize="small")
    return ax
