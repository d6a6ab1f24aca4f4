"""What more data are worth: the fall in expected loss that they would bring, before they are seen."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, real_array, require
from tossup._estimate import estimate
from tossup.comparison.arms import count_arms
from tossup.comparison.dispatch import DRAWS, Posterior, as_arms
from tossup.comparison.draws import draw_count
from tossup.comparison.exact import check_range
from tossup.decision.regret import Regret, own_names
from tossup.distributions import Beta, Gamma, Integrable, LiftPrior, Pooled, StudentT
from tossup.distributions.labels import align
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.skew import without_skew

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Seed

_MOST_OUTCOMES = 20_000_000  # of one arm's further trials, times the number of arms
_LEAST_FLOAT = math.ulp(0)
_NEGLIGIBLE = 1e-20
_FUTURES = 25  # draws for each simulated future of pooled arms, which costs about that many


def value_of_information(
    posterior: Posterior,
    loss: Regret,
    trials: ArrayLike | None = None,
    *,
    lift_prior: LiftPrior | None = None,
    workers: int = 1,
    draws: int = DRAWS,
    rng: Seed = None,
) -> Any:
    """What it is worth, in the loss's money, to see more data before choosing an arm.

    Keep testing while this exceeds what the further trials would cost.

    Parameters
    ----------
    posterior : distribution, Particles or array of draws
        As for `prob_best`.
    loss : Regret
        What the metric is worth, and what each arm costs.
    trials : array_like, optional
        Further trials for each arm: visitors for `Beta` and `StudentT`, and exposure for `Gamma`. All
        three are exact, for any number of arms. By default the result is the value of perfect
        information, which bounds that of any test, and which every posterior has.
    lift_prior : LiftPrior, optional
        How large true lifts tend to be. The further trials of pooled arms are simulated.
    workers, draws : int
        As for `prob_best`.
    rng : seed or Generator, optional
        As for `prob_best`.

    Returns
    -------
    float or ndarray
        One value for each experiment. If it came from draws, it has a ``std_error``.

    Examples
    --------
    >>> posterior = ts.Beta.from_counts([197, 93], [500, 200])
    >>> loss = ts.Regret(value=50, cost=[0, 2])
    >>> [round(float(ts.value_of_information(posterior, loss, n)), 3) for n in (100, 1000, None)]
    [0.039, 0.202, 0.27]
    """
    if not isinstance(loss, Regret):
        raise TypeError(f"loss must be a Regret, not {loss!r}")
    posterior = with_lift_prior(posterior, lift_prior)
    if trials is None or (np.isscalar(trials) and trials == math.inf):
        return _perfect(posterior, loss, workers, draws, rng)
    pooled = posterior if isinstance(posterior, Pooled) and posterior.is_whole else None
    posterior = without_skew(posterior) if pooled is None else pooled.unpooled
    if not isinstance(posterior, Beta | Gamma | StudentT):
        raise TypeError(
            f"the value of further trials needs a Beta, Gamma or StudentT posterior, not {type(posterior).__name__}; "
            "leave trials out for the value of perfect information"
        )
    count_arms(posterior.batch_shape)
    check_range(posterior)
    (_, plain), labels = align([posterior, trials])
    if labels.names != posterior.names:
        raise ValueError(f"trials are labelled {labels.names}, but the posterior's arms have no names")
    more = real_array(plain, "trials")
    try:
        more = np.broadcast_to(more, posterior.batch_shape)
    except ValueError:
        raise ValueError(f"trials has shape {more.shape}, but the arms have {posterior.batch_shape}") from None
    require(np.isfinite(more) & (more >= 0), "has {} further trials; they must be finite and not negative", more)
    if isinstance(posterior, Beta) and (more % 1).any():
        raise ValueError(f"trials must be whole numbers for Beta arms, not {more[more % 1 > 0][0]:g}")
    more = more * (1 if posterior.prior is None else posterior.prior.trial_worth)
    more = more.round() if isinstance(posterior, Beta) else more
    if pooled is not None:
        return _simulated(pooled, loss, more, max(draw_count(draws) // _FUTURES, 2), rng)
    if isinstance(posterior, StudentT):
        # The next posterior mean is itself Student's t; the floor keeps an untested arm a narrow one.
        shrink = np.sqrt(more / (posterior.df + 1 + more))
        scale = np.maximum(posterior.scale * np.maximum(shrink, 1e-15), 1e-17 * np.abs(posterior.loc))
        plain = Regret(loss.value, loss._terms(posterior.batch_shape, posterior.names)[1], minimize=loss.minimize)
        return _perfect(StudentT(posterior.df, posterior.loc, scale), plain, workers, draws, rng)

    value, cost = (np.broadcast_to(term, more.shape) for term in loss._terms(more.shape, posterior.names))
    sign = -1 if loss.minimize else 1
    worth = np.empty(posterior.batch_shape[:-1])
    lows, highs = posterior.ppf(_NEGLIGIBLE), posterior.isf(_NEGLIGIBLE)
    columns = np.stack([*posterior.parameters, lows, highs, more], axis=-1)
    for index in np.ndindex(worth.shape):
        arms = [_next_means(_Arm(*arm), isinstance(posterior, Beta), more.shape[-1]) for arm in columns[index].tolist()]
        payoffs = [
            ((sign * value[index][0] * means - price)[::sign], chances[::sign])
            for (means, chances), price in zip(arms, cost[index], strict=True)
        ]
        worth[index] = _gain_from_choosing_later(payoffs)
    return worth[()]


def _perfect(posterior: Posterior, loss: Regret, workers: int, draws: int, rng: Seed) -> Any:
    """The least expected loss among the arms, once each is handicapped by its cost."""
    arms = as_arms(posterior, workers, draws, rng)
    count_arms(arms.shape)
    value, cost = loss._terms(arms.shape, own_names(posterior))
    cost = np.broadcast_to(cost, arms.shape)
    losses = arms.handicapped_loss((cost - cost.min(axis=-1, keepdims=True)) / value, loss.minimize)
    best = np.asarray(losses).argmin(axis=-1, keepdims=True)

    def worth(values: Floats) -> Any:
        return np.take_along_axis(value * values, best, -1)[..., 0][()]

    return estimate(worth(losses), worth(losses.std_error)) if hasattr(losses, "std_error") else worth(losses)


def _simulated(pooled: Pooled, loss: Regret, more: Floats, futures: int, rng: Seed) -> Any:
    """Draw the truth and then the data, pool again, and see what choosing then would gain."""
    from tossup.random import default_rng

    generator, arms = default_rng(rng), pooled.unpooled
    truth = pooled.sample(futures, generator)
    if isinstance(arms, StudentT):  # the values' variance is taken as known
        seen = arms.df + 1
        total = more * truth + np.sqrt(more * seen) * arms.scale * generator.standard_normal(truth.shape)
        scale = arms.scale * np.sqrt(seen / (seen + more))
        later: Integrable = StudentT(arms.df + more, (seen * arms.loc + total) / (seen + more), scale)
    else:
        is_rate = isinstance(arms, Beta)
        events = generator.binomial(more.astype(np.int64), truth) if is_rate else generator.poisson(more * truth)
        later = arms.from_parameters(np.asarray(arms.update(events, more).parameters), arms.prior)  # type: ignore[attr-defined]
    means = replace(pooled, unpooled=later, spreads=pooled.spreads.repeated(futures)).mean()
    value, cost = loss._terms(more.shape, pooled.names)
    now, then = ((-value if loss.minimize else value) * mean - cost for mean in (pooled.mean(), means))
    gains = then.max(axis=-1) - np.take_along_axis(then, now.argmax(axis=-1, keepdims=True)[np.newaxis], -1)[..., 0]
    return estimate(gains.mean(axis=0), gains.std(axis=0, ddof=1) / math.sqrt(futures))


class _Arm(NamedTuple):
    """A Beta or a Gamma posterior, and its further trials."""

    shape: float
    second: float  # its other parameter
    low: float  # the ends of its plausible rates
    high: float
    trials: float


def _next_means(arm: _Arm, is_beta: bool, arms: int) -> tuple[Floats, Floats]:
    """The posterior means that further trials could leave, in rising order, and their chances."""
    shape, second, low, high, trials = arm
    weight, most = (shape + second, trials) if is_beta else (second, math.inf)
    first = max(math.floor(trials * low - 10 * math.sqrt(trials * low) - 50), 0)
    last = min(math.ceil(trials * high + 10 * math.sqrt(trials * high) + 50), most)
    if (last - first) * arms > _MOST_OUTCOMES:
        raise ValueError(
            f"{trials:g} trials have too many outcomes to add up (the limit is {_MOST_OUTCOMES:,} over all arms); "
            "leave trials out for the value of perfect information, which bounds theirs"
        )
    counts = np.arange(first, last + 1.0)
    before = counts[:-1]  # each count's chance is the one before it, times a ratio
    if is_beta:
        ratios = (shape + before) / (before + 1) * ((trials - before) / (second + (trials - before - 1)))
    else:
        ratios = (shape + before) / (before + 1) * (trials / (weight + trials))
    logs = np.zeros(len(counts))
    np.log(np.maximum(ratios, _LEAST_FLOAT)).cumsum(out=logs[1:])
    chances = np.exp(logs - logs.max())
    return (shape + counts) / (weight + trials), chances / chances.sum()


def _gain_from_choosing_later(payoffs: list[tuple[Floats, Floats]]) -> float:
    """E[max] - max E for independent discrete payoffs: the area where a rival is above the leader."""
    means = [float(values @ chances) for values, chances in payoffs]
    leader = means.index(max(means))
    values, chances = (np.concatenate(part) for part in zip(*payoffs, strict=True))
    below = np.concatenate([chances.cumsum() for _, chances in payoffs])
    is_leader = np.concatenate([np.full(len(part), arm == leader) for arm, (part, _) in enumerate(payoffs)])
    # At each of its values, a rival's log CDF rises by this much. Summed from the top, they give the log of the
    # product.
    with np.errstate(divide="ignore"):
        rises = np.where(is_leader, 0, -np.log1p(-chances / np.maximum(below, _LEAST_FLOAT)))
    order = values.argsort(kind="stable")
    beaten, values = -np.expm1(-rises[order][:0:-1].cumsum()[::-1]), values[order]
    return float(((chances * is_leader)[order][:-1].cumsum() * beaten) @ (values[1:] - values[:-1]))
