"""The distribution of the difference, or the lift, between two arms."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup.comparison.dispatch import DRAWS, Posterior, as_arms
from tossup.distributions import Parametric
from tossup.distributions.labels import align

if TYPE_CHECKING:
    from tossup.comparison.arms import Contrast, Kind
    from tossup.random import Seed


def _contrast(kind: Kind, treatment: Posterior, control: Posterior, workers: int, draws: int, rng: Seed) -> Contrast:
    if isinstance(treatment, Parametric) and isinstance(control, Parametric) and len(control.names or ()) > 1:
        (treatment, control), _ = align([treatment, control])
    treatment_arms = as_arms(treatment, workers, draws, rng)
    control_arms = as_arms(control, workers, draws, rng)
    if type(treatment_arms) is not type(control_arms):
        kinds = f"{type(treatment).__name__} and {type(control).__name__}"
        raise TypeError(
            f"treatment and control must be of one kind, not {kinds}; against a number, use the arm's own sf"
        )
    return treatment_arms.contrast(kind, control_arms)


def difference(
    treatment: Posterior, control: Posterior, *, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Contrast:
    """The distribution of ``treatment - control``.

    Parameters
    ----------
    treatment, control : distribution, Particles or array_like
        Of one kind. Distributions are taken as independent, and broadcast against each other. Arrays of draws, and
        values from one set of particles, are taken as paired.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    Contrast
        In the metric's own unit.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([197, 93], [500, 200])
    >>> ts.difference(posterior[1], posterior[0]).sf(0.04).round(3)
    np.float64(0.773)
    """
    return _contrast("difference", treatment, control, workers, draws, rng)


def lift(
    treatment: Posterior, control: Posterior, *, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Contrast:
    """The distribution of ``(treatment - control) / abs(control)``.

    Its mean may be infinite, so summarise it by its median. A quantile beyond 1e250 is given as inf.

    Parameters
    ----------
    treatment, control : distribution, Particles or array_like
        As for `difference`.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    Contrast
        As a fraction of the control: 0.05 is 5%.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([0, 8], 200)
    >>> np.round(ts.lift(posterior[1], posterior[0]).interval(0.95), 3)
    array([  0.997, 352.273])
    """
    return _contrast("lift", treatment, control, workers, draws, rng)
