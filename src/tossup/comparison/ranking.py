"""Each arm's chance to be best, the risk of choosing it, and the value left in the experiment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup.comparison.arms import check_level
from tossup.comparison.dispatch import DRAWS, Posterior, as_arms

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.distributions import LiftPrior
    from tossup.random import Seed


def prob_best(
    posterior: Posterior,
    *,
    minimize: bool = False,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Floats:
    """The probability that each arm is the best.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        The last axis is the arms, and any before it are separate experiments. `Beta`, `Gamma`, `Normal`,
        `StudentT` and `Hurdle` are integrated, to about 1e-11. `Dirichlet` is sampled. An array is
        read as draws, with shape ``(draws, ..., arms)``; tied draws share the win.
    minimize : bool
        Whether the lowest arm is the best.
    lift_prior : LiftPrior, optional
        How large true lifts tend to be. It pools the arms of any family that is integrated but `Hurdle`.
    workers : int
        Threads to share a batch among, or -1 for one per CPU. The result does not depend on it.
    draws : int
        How many draws to make from a sampled posterior.
    rng : seed or Generator, optional
        For those draws.

    Returns
    -------
    ndarray
        With shape ``(..., arms)``. If it came from draws, it also has a ``std_error`` attribute.

    Examples
    --------
    >>> ts.prob_best(ts.Beta.from_counts([197, 93], [500, 200]))
    array([0.04253589, 0.95746411])
    """
    arms = as_arms(posterior, workers, draws, rng, lift_prior)
    prob: Floats = arms.rank(minimize, with_prob=True, with_loss=False)
    return prob


def expected_loss(
    posterior: Posterior,
    *,
    minimize: bool = False,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Floats:
    """The risk of choosing each arm: ``E[max(X) - X[i]]``, in the metric's own unit.

    Raises ValueError for a Student's t with 1 degree of freedom or fewer, where the loss is infinite.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        As for `prob_best`.
    minimize : bool
        Whether the lowest arm is the best, which makes the risk ``E[X[i] - min(X)]``.
    lift_prior : LiftPrior, optional
        As for `prob_best`.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    ndarray
        With shape ``(..., arms)``. If it came from draws, it also has a ``std_error`` attribute.

    Examples
    --------
    >>> ts.expected_loss(ts.Beta.from_counts([197, 93], [500, 200]))
    array([0.07163094, 0.00070672])
    """
    arms = as_arms(posterior, workers, draws, rng, lift_prior)
    loss: Floats = arms.rank(minimize, with_prob=False, with_loss=True)
    return loss


def prob_best_and_loss(
    posterior: Posterior,
    *,
    minimize: bool = False,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> tuple[Floats, Floats]:
    """`prob_best` and `expected_loss` from one pass, which halves the time of a batch or of sampling.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        As for `prob_best`.
    minimize : bool
        Whether lower is better.
    lift_prior : LiftPrior, optional
        As for `prob_best`.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    prob_best, expected_loss : ndarray
        As those two functions give them.
    """
    arms = as_arms(posterior, workers, draws, rng, lift_prior)
    both: tuple[Floats, Floats] = arms.rank(minimize, with_prob=True, with_loss=True)
    return both


def value_remaining(
    posterior: Posterior,
    level: float = 0.95,
    *,
    minimize: bool = False,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Floats:
    """How much better than the champion the best arm could still be, as a fraction of the champion.

    It is the `level` quantile of ``|best - champion| / |champion|``, where the champion is the arm most likely to
    be best (Scott, 2015). It is 0 once that chance reaches `level`.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        As for `prob_best`.
    level : float
        The probability that the true gain is no more than the result.
    minimize : bool
        Whether lower is better.
    lift_prior : LiftPrior, optional
        As for `prob_best`.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    float or ndarray
        One value for each experiment.

    Examples
    --------
    >>> ts.value_remaining(ts.Beta.from_counts([40, 48], 1000)).round(3)
    np.float64(0.174)
    """
    return as_arms(posterior, workers, draws, rng, lift_prior).value_remaining(check_level(level), minimize)
