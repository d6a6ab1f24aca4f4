"""What more data are worth: the fall in expected loss that they would bring, before they are seen.

Today we would choose the arm whose payoff has the highest posterior mean. After more trials we would choose by the new
means, which are still uncertain. So the trials are worth

    E[the highest of the new means] - the highest of today's means.

This is the expected value of sample information. The new means come from the predictive distribution of the data:

  - For Beta and Gamma arms they are discrete, and all outcomes are added up.
  - For Student's t arms they follow Student's t again, and are integrated.
  - For pooled arms they are simulated.

With perfect information the new means are the true values, and the worth is the least expected loss.
"""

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
from tossup.decision.regret import Regret, own_names, value_and_cost
from tossup.distributions import Beta, Gamma, Integrable, LiftPrior, Pooled, StudentT
from tossup.distributions.labels import align
from tossup.distributions.lift_prior import with_lift_prior
from tossup.distributions.skew import without_skew

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup.random import Seed

_MOST_OUTCOMES = 20_000_000  # of one arm's further trials, times the number of arms
_LEAST_FLOAT = math.ulp(0)
_NEGLIGIBLE = 1e-20  # the tail beyond which an arm's rates are left out
# Outcomes are added up this many Poisson deviations beyond those rates, and this many events more for a small mean.
_SPARE_DEVIATIONS = 10
_SPARE_EVENTS = 50
_DRAWS_PER_FUTURE = 25  # a simulated future of pooled arms costs about as much as this many draws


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
        return _value_of_perfect_information(posterior, loss, workers, draws, rng)
    pooled = posterior if isinstance(posterior, Pooled) and posterior.is_whole else None
    posterior = without_skew(posterior) if pooled is None else pooled.unpooled
    if not isinstance(posterior, Beta | Gamma | StudentT):
        raise TypeError(
            f"the value of further trials needs a Beta, Gamma or StudentT posterior, not {type(posterior).__name__}; "
            "leave trials out for the value of perfect information"
        )
    count_arms(posterior.batch_shape)
    check_range(posterior)
    more = _further_trials(posterior, trials)
    if pooled is not None:
        futures = max(draw_count(draws) // _DRAWS_PER_FUTURE, 2)
        return _value_by_simulation(pooled, loss, more, futures, rng)
    if isinstance(posterior, StudentT):
        _, cost = value_and_cost(loss, posterior.batch_shape, posterior.names)
        unlabelled_loss = Regret(loss.value, cost, minimize=loss.minimize)
        return _value_of_perfect_information(_next_t_means(posterior, more), unlabelled_loss, workers, draws, rng)
    return _value_by_enumeration(posterior, loss, more)


def _further_trials(posterior: Beta | Gamma | StudentT, trials: ArrayLike) -> Floats:
    """Check the user's trials, and give what they are worth to each arm, with the posterior's shape."""
    (_, unlabelled), labels = align([posterior, trials])
    if labels.names != posterior.names:
        raise ValueError(f"trials are labelled {labels.names}, but the posterior's arms have no names")
    more = real_array(unlabelled, "trials")
    try:
        more = np.broadcast_to(more, posterior.batch_shape)
    except ValueError:
        raise ValueError(f"trials has shape {more.shape}, but the arms have {posterior.batch_shape}") from None
    require(np.isfinite(more) & (more >= 0), "has {} further trials; they must be finite and not negative", more)
    if isinstance(posterior, Beta) and (more % 1).any():
        raise ValueError(f"trials must be whole numbers for Beta arms, not {more[more % 1 > 0][0]:g}")
    if posterior.prior is not None:
        more = more * posterior.prior.trial_worth
    return more.round() if isinstance(posterior, Beta) else more


def _next_t_means(posterior: StudentT, more: Floats) -> StudentT:
    """The distribution of the posterior means that further trials could leave."""
    shrink = np.sqrt(more / (posterior.df + 1 + more))
    # An arm with no further trials would have no width. These floors keep it within the integrator's range.
    scale = np.maximum(posterior.scale * np.maximum(shrink, 1e-15), 1e-17 * np.abs(posterior.loc))
    return StudentT(posterior.df, posterior.loc, scale)


def _value_by_enumeration(posterior: Beta | Gamma, loss: Regret, more: Floats) -> Floats:
    """Add up all outcomes of the further trials, one experiment at a time."""
    value, cost = (np.broadcast_to(term, more.shape) for term in value_and_cost(loss, more.shape, posterior.names))
    sign = -1 if loss.minimize else 1
    lows, highs = posterior.ppf(_NEGLIGIBLE), posterior.isf(_NEGLIGIBLE)
    columns = np.stack([*posterior.parameters, lows, highs, more], axis=-1)  # the fields of `_Arm`
    worth = np.empty(posterior.batch_shape[:-1])
    for index in np.ndindex(worth.shape):
        payoffs = []
        for fields, price in zip(columns[index].tolist(), cost[index], strict=True):
            means, chances = _next_means(_Arm(*fields), is_beta=isinstance(posterior, Beta), arms=more.shape[-1])
            payoff = sign * value[index][0] * means - price
            payoffs.append((payoff[::sign], chances[::sign]))  # in rising order of payoff
        worth[index] = _gain_from_choosing_later(payoffs)
    return worth[()]


def _value_of_perfect_information(posterior: Posterior, loss: Regret, workers: int, draws: int, rng: Seed) -> Any:
    """The least expected loss among the arms, once each is handicapped by its cost."""
    arms = as_arms(posterior, workers, draws, rng)
    count_arms(arms.shape)
    value, cost = value_and_cost(loss, arms.shape, own_names(posterior))
    cost = np.broadcast_to(cost, arms.shape)
    losses = arms.handicapped_loss((cost - cost.min(axis=-1, keepdims=True)) / value, loss.minimize)
    best = np.asarray(losses).argmin(axis=-1, keepdims=True)

    def worth(values: Floats) -> Any:
        return np.take_along_axis(value * values, best, -1)[..., 0][()]

    return estimate(worth(losses), worth(losses.std_error)) if hasattr(losses, "std_error") else worth(losses)


def _value_by_simulation(pooled: Pooled, loss: Regret, more: Floats, futures: int, rng: Seed) -> Any:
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
    value, cost = value_and_cost(loss, more.shape, pooled.names)
    signed_value = -value if loss.minimize else value
    payoffs_now = signed_value * pooled.mean() - cost
    payoffs_later = signed_value * means - cost
    choice_now = payoffs_now.argmax(axis=-1, keepdims=True)[np.newaxis]
    gains = payoffs_later.max(axis=-1) - np.take_along_axis(payoffs_later, choice_now, -1)[..., 0]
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
    fewest_expected, most_expected = trials * low, trials * high
    first = max(math.floor(fewest_expected - _SPARE_DEVIATIONS * math.sqrt(fewest_expected) - _SPARE_EVENTS), 0)
    last = min(math.ceil(most_expected + _SPARE_DEVIATIONS * math.sqrt(most_expected) + _SPARE_EVENTS), most)
    if (last - first) * arms > _MOST_OUTCOMES:
        raise ValueError(
            f"{trials:g} trials have too many outcomes to add up (the limit is {_MOST_OUTCOMES:,} over all arms); "
            "leave trials out for the value of perfect information, which bounds theirs"
        )
    counts = np.arange(first, last + 1.0)
    # The counts are Beta-binomial or negative binomial. Either way, a count's chance is the last one's times a ratio.
    before = counts[:-1]
    if is_beta:
        ratios = (shape + before) / (before + 1) * ((trials - before) / (second + (trials - before - 1)))
    else:
        ratios = (shape + before) / (before + 1) * (trials / (weight + trials))
    logs = np.zeros(len(counts))
    np.log(np.maximum(ratios, _LEAST_FLOAT)).cumsum(out=logs[1:])
    chances = np.exp(logs - logs.max())
    return (shape + counts) / (weight + trials), chances / chances.sum()


def _gain_from_choosing_later(payoffs: list[tuple[Floats, Floats]]) -> float:
    """E[max] - max E, for independent discrete payoffs. Each is its values in rising order, and their chances.

    That is the integral over y of P(the leader is at most y) P(some rival is above y), in which nothing cancels.
    """
    means = [float(values @ chances) for values, chances in payoffs]
    leader = means.index(max(means))
    values, chances = (np.concatenate(part) for part in zip(*payoffs, strict=True))
    below = np.concatenate([chances.cumsum() for _, chances in payoffs])
    is_leader = np.concatenate([np.full(len(part), arm == leader) for arm, (part, _) in enumerate(payoffs)])
    # At each of its values, a rival's log CDF rises by this much. The rises above y add up to -log P(no rival above).
    with np.errstate(divide="ignore"):
        rises = np.where(is_leader, 0, -np.log1p(-chances / np.maximum(below, _LEAST_FLOAT)))

    # Both chances are constant between one value and the next.
    order = values.argsort(kind="stable")
    values = values[order]
    rises_above = rises[order][:0:-1].cumsum()[::-1]
    rival_above = -np.expm1(-rises_above)
    leader_below = (chances * is_leader)[order][:-1].cumsum()
    return float((leader_below * rival_above) @ (values[1:] - values[:-1]))
