"""Each arm's chance to be best, the risk of choosing it, and the value left in the experiment."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tossup._core import comparison as kernels
from tossup._core.comparison import rank_one
from tossup.comparison import sampled
from tossup.comparison.exact import check_level, integrate, require_means
from tossup.comparison.sampled import DRAWS, Posterior
from tossup.distributions import Integrable, StudentT

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup.random import Seed


def prob_best(
    posterior: Posterior, *, minimize: bool = False, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Floats:
    """The probability that each arm is the best.

    Parameters
    ----------
    posterior : distribution, Particles or array_like
        The last axis is the arms, and any before it are separate experiments. `Beta`, `Gamma`, `Normal`
        and `StudentT` are integrated, to about 1e-11. `Hurdle` and `Dirichlet` are sampled. An array is
        read as draws, with shape ``(draws, ..., arms)``; tied draws share the win.
    minimize : bool
        Whether the lowest arm is the best.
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
    if not isinstance(posterior, Integrable):
        return sampled.rank(posterior, minimize=minimize, draws=draws, rng=rng, workers=workers)[0]
    result = rank_one(posterior._family, posterior._parameters, minimize, True, False) if workers == 1 else None
    if result is None:
        result = integrate(kernels.rank, posterior, 1, minimize, True, False, workers=workers)[0]
    return result


def expected_loss(
    posterior: Posterior, *, minimize: bool = False, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> Floats:
    """The risk of choosing each arm: ``E[max(X) - X[i]]``, in the metric's own unit.

    The parameters are those of `prob_best`. Raises ValueError for a Student's t with 1 degree of freedom
    or fewer, where the loss is infinite.

    Examples
    --------
    >>> ts.expected_loss(ts.Beta.from_counts([197, 93], [500, 200]))
    array([0.07163094, 0.00070672])
    """
    if not isinstance(posterior, Integrable):
        return sampled.rank(posterior, minimize=minimize, draws=draws, rng=rng, workers=workers)[1]
    if isinstance(posterior, StudentT):
        require_means(posterior)
    result = rank_one(posterior._family, posterior._parameters, minimize, False, True) if workers == 1 else None
    if result is None:
        result = integrate(kernels.rank, posterior, 1, minimize, False, True, workers=workers)[0]
    return result


def prob_best_and_loss(
    posterior: Posterior, *, minimize: bool = False, workers: int = 1, draws: int = DRAWS, rng: Seed = None
) -> tuple[Floats, Floats]:
    """`prob_best` and `expected_loss` from one pass, which halves the time of a batch or of sampling."""
    if not isinstance(posterior, Integrable):
        return sampled.rank(posterior, minimize=minimize, draws=draws, rng=rng, workers=workers)
    if isinstance(posterior, StudentT):
        require_means(posterior)
    result = rank_one(posterior._family, posterior._parameters, minimize, True, True) if workers == 1 else None
    if result is None:
        result = integrate(kernels.rank, posterior, 2, minimize, True, True, workers=workers)
    return result[0], result[1]


def value_remaining(
    posterior: Posterior,
    level: float = 0.95,
    *,
    minimize: bool = False,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Floats:
    """How much better than the champion the best arm could still be, as a fraction of the champion.

    It is the `level` quantile of ``|best - champion| / |champion|``, where the champion is the arm most
    likely to be best (Scott, 2015). It is 0 once that chance reaches `level`. There is one value for each
    experiment; the other parameters are those of `prob_best`.

    Examples
    --------
    >>> ts.value_remaining(ts.Beta.from_counts([40, 48], 1000)).round(3)
    np.float64(0.174)
    """
    level = check_level(level)
    if isinstance(posterior, Integrable):
        values = integrate(kernels.value_remaining, posterior, 1, minimize, level, per_arm=False, workers=workers)
        return values[0]  # type: ignore[no-any-return]
    return sampled.value_remaining(sampled.as_draws(posterior, draws, rng), level, minimize=minimize)
