"""Off-policy evaluation: what another policy would have earned, from a log of choices and their probabilities."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Literal, NamedTuple

from tossup._checks import fraction
from tossup._core.sampling import pareto
from tossup._display import Printable, Report, interval, number
from tossup.bandit.log import Column, Log, Sums, require_labels_alike
from tossup.bandit.units import (
    Units,
    UnitSums,
    effective_number,
    norm,
    reach_if_skewed,
    read_units,
    upper_tail,
    with_correlation,
)
from tossup.distributions import StudentT
from tossup.particles.weights import warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats
    from tossup._core.sampling.off_policy import Policy

Method = Literal["self_normalised", "inverse_propensity", "doubly_robust"]

_METHODS = {
    "self_normalised": "Self-normalised",
    "inverse_propensity": "By inverse propensity",
    "doubly_robust": "Doubly robust",
}
_FEW = 25  # effective rows, or units
_FEW_REWARDS = 5
_CANCELLED = 1e-3  # a sum of squares that falls to this share of itself on being centred is found again
_NORMAL = NormalDist()


@dataclass(frozen=True, repr=False)
class PolicyValue(Printable):
    """A policy's mean reward for a row of the log, or the difference of two policies'.

    Attributes
    ----------
    value, std_error : float
        The estimate and its standard error.
    interval : tuple of float
        It also allows for rewards that the heaviest rows happened not to earn, so it can be wider than the error
        suggests.
    level : float
        The interval's.
    ess : float
        How many rows of the policy's own traffic the log is worth; with `unit`, how many units of equal weight.
        For a difference, the smaller of the two.
    pareto_k : float
        The shape of the weights' upper tail, or -inf if they have none. Over 0.7, a few rows or units matter too much.
    rows : int
        In the log.
    method : str
        As given.
    policies : tuple of PolicyValue
        For a difference, the target's value and the baseline's. Otherwise it is empty.
    units : int or None
        In the log, if any of its rows share one.
    """

    value: float
    std_error: float
    interval: tuple[float, float]
    level: float
    ess: float
    pareto_k: float
    rows: int
    method: Method
    policies: tuple[PolicyValue, ...] = ()
    units: int | None = None

    def _report(self) -> Report:
        labels = ["target", "baseline", "difference"] if self.policies else ["target"]
        body = [
            [label, number(v.value, v.std_error), number(v.std_error), interval(*v.interval), f"{v.ess:,.0f}"]
            for label, v in zip(labels, (*self.policies, self), strict=True)
        ]
        source, effective = f"{self.rows:,} rows", "effective rows"
        if self.units is not None:
            source, effective = f"{source} in {self.units:,} units", "effective units"
        header = ["policy", "value", "std error", f"{100 * self.level:g}% interval", effective]
        return Report(header, body, [f"{_METHODS[self.method]}, from {source}."])


class _Estimate(NamedTuple):
    value: float
    std_error: float
    policy: Policy  # which now gives each row's share of the value, and of its error
    sums: Sums  # of its ratios, as shares
    mean_ratio: float  # which is under 1 by the share of the policy's choices that the log lacks
    mean_ratio_error: float  # its standard error
    ess: float  # this and the next three are of units, where rows share them
    pareto_k: float
    heaviest: float  # the largest row's share of the weight
    paying: float  # the effective number of rows whose rewards carry the value
    by_unit: UnitSums | None = None

    @property
    def unseen(self) -> float:
        return max(1 - self.mean_ratio, 0)


def evaluate_policy(
    rewards: ArrayLike,
    logged: ArrayLike,
    target: ArrayLike,
    *,
    chosen: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
    unit: ArrayLike | None = None,
    method: Method = "self_normalised",
    predicted: ArrayLike | None = None,
    level: float = 0.95,
) -> PolicyValue:
    """Estimate the mean reward that a policy would have earned, from another's log.

    Each row is weighted by ``target / logged``. The logging policy may have been learning. The target must not have
    been fitted to these rows, and must not choose what the logging policy never would have.

    Parameters
    ----------
    rewards : array_like
        One for each row.
    logged : array_like
        The probability that each row's choice had when it was made, as from `Bandit.choose_with_probability`.
    target : array_like
        The probability that the policy would make the same choice. With `chosen`, it is every arm's instead, on a last
        axis. Probabilities that are the same for all rows need be given only once.
    chosen : array_like of int, optional
        The position of each row's arm on that axis.
    baseline : array_like, optional
        A second policy, given as `target` is. The result is then the target's value less this one's.
    unit : array_like, optional
        The ID of each row's page or user, such as an integer or a string, in any order. Rows that share one may be
        correlated. The value is still a mean over rows, but its error is cluster-robust, its interval uses Student's t,
        and `ess` counts units. If no two rows share an ID, it changes nothing.
    method : {"self_normalised", "inverse_propensity", "doubly_robust"}
        The first divides by the sum of the weights, which steadies it. The second divides by the number of rows, and is
        unbiased. The third weights only the errors of `predicted`, and needs `chosen`.
    predicted : array_like, optional
        For the doubly robust method, a model's reward for every arm, on a last axis. Fit it to other rows.
    level : float
        Of the interval.

    Returns
    -------
    PolicyValue
        With `value`, `std_error`, `interval`, `ess` and `pareto_k`.

    Warns
    -----
    UnreliableEstimateWarning
        If the estimate rests on a few rows or units, or the weights show that the log does not cover the policy.

    References
    ----------
    Swaminathan and Joachims (2015), "The self-normalized estimator for counterfactual learning". Dudík, Langford and Li
    (2011), "Doubly robust policy evaluation and learning". Bell and McCaffrey (2002), "Bias reduction in standard
    errors for linear regression with multi-stage samples".

    Examples
    --------
    >>> shown = np.arange(1000) % 2  # two arms took turns
    >>> clicks = np.arange(1000) % 10 == 1
    >>> round(ts.evaluate_policy(clicks, logged=0.5, chosen=shown, target=[0, 1]).value, 9)
    0.2
    """
    level = fraction(level, "level")
    if method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}, not {method!r}")
    if (method == "doubly_robust") != (predicted is not None) or (predicted is not None and chosen is None):
        raise ValueError("method='doubly_robust' and predicted= go together, and need chosen=")
    require_labels_alike(
        rewards=rewards, logged=logged, target=target, chosen=chosen, baseline=baseline, predicted=predicted, unit=unit
    )
    log = Log(rewards, logged, chosen, predicted)
    units = None if unit is None else read_units(unit, log.rows)
    policies = {"target": target} if baseline is None else {"target": target, "baseline": baseline}
    estimates, found = [_estimate(log, name, policy, method) for name, policy in policies.items()], []
    if units is not None:
        estimates = [_allow_for_units(log, units, estimate, method) for estimate in estimates]
    for name, estimate in zip(policies, estimates, strict=True):
        z = _critical_value(level, [estimate])
        reach = _reach_if_alike(log.residuals, estimate.sums, estimate.policy.scale, z)
        unit_errors = None if estimate.by_unit is None else estimate.by_unit.errors
        found.append(_summary(log, [estimate], estimate.std_error, unit_errors, reach, z, method, level))
        _warn_if_unreliable(name, log.rows, estimate)
    if baseline is None:
        return found[0]
    return replace(_difference(log, estimates, method, level), policies=tuple(found))


def _estimate(log: Log, name: str, given: ArrayLike, method: Method) -> _Estimate:
    """One pass about a typical value usually gives both the value and its error."""
    policy, largest, rows = log.read(name, given), pareto.Largest(log.rows), log.rows
    is_normalised = method == "self_normalised"
    if is_normalised:
        policy.centre = log.residuals.typical
    else:
        policy.offset = log.rewards.mean
    sums = log.add_up(policy, None, largest)[0]
    if not sums.shares:
        raise ValueError(f"the {name} policy would have made none of the logged choices, so the log says nothing of it")
    if is_normalised:
        step = sums.errors / sums.shares
        squares = sums.squared_errors - step * (2 * sums.errors_by_shares - step * sums.squared_shares)
        value = policy.centre = policy.centre + step
    else:
        squares = sums.squared_errors - sums.errors * sums.errors / rows
        value = policy.offset = policy.offset + sums.errors / rows
    if squares < _CANCELLED * sums.squared_errors:
        squares = log.add_up(policy)[0].squared_errors
    policy.scale = 1 / sums.shares if is_normalised else 1 / rows
    error = policy.scale * math.sqrt(squares if is_normalised else squares * rows / (rows - 1))
    ess = sums.shares / sums.squared_shares * sums.shares if sums.squared_shares else 1.0
    tail, mean_ratio = largest.in_order(), sums.shares / rows
    return _Estimate(
        value=value,
        std_error=error,
        policy=policy,
        sums=sums,
        mean_ratio=mean_ratio,
        mean_ratio_error=mean_ratio * math.sqrt(max(1 / ess - 1 / rows, 0)),
        ess=ess,
        pareto_k=_pareto_k(tail),
        heaviest=float(tail[-1]) / sums.shares,
        paying=sums.parts**2 / sums.squared_parts if sums.squared_parts else 0,
    )


def _pareto_k(tail: Floats) -> float:
    """From the largest weights, in ascending order."""
    return pareto.fit((tail - tail[0]) / tail[-1])[0]


def _allow_for_units(log: Log, units: Units, estimate: _Estimate, method: Method) -> _Estimate:
    """The same value, with the error and the diagnostics found from each unit's sums."""
    by_unit = units.add_up(log, estimate.policy, is_normalised=method == "self_normalised")
    weights = by_unit.shares / by_unit.shares.sum()
    ratios = by_unit.shares / estimate.policy.scale  # which is the scale of `estimate.sums`
    return estimate._replace(
        std_error=norm(by_unit.errors),
        sums=with_correlation(estimate.sums, ratios, by_unit.correlation),
        mean_ratio_error=estimate.mean_ratio * norm(weights - by_unit.rows / log.rows),
        ess=effective_number(weights),
        pareto_k=_pareto_k(upper_tail(weights)),
        heaviest=float(weights.max()),
        paying=effective_number(by_unit.parts),
        by_unit=by_unit,
    )


def _critical_value(level: float, estimates: list[_Estimate]) -> float:
    """How many standard errors an interval reaches: the normal's quantile for rows, and Student's for units."""
    probability = (1 + level) / 2
    if estimates[0].by_unit is None:
        return _NORMAL.inv_cdf(probability)
    degrees_of_freedom = max(min(estimate.ess for estimate in estimates) - 1, 1)
    return float(StudentT(degrees_of_freedom).ppf(probability))


def _difference(log: Log, estimates: list[_Estimate], method: Method, level: float) -> PolicyValue:
    """The target's value less the baseline's. Gains are the rows that the target weights more, and losses the rest."""
    target, baseline = estimates
    gains, losses = log.add_up(target.policy, baseline.policy)
    if target.by_unit is None or baseline.by_unit is None:
        unit_errors = None
        error = math.sqrt(gains.squared_errors * (1 if method == "self_normalised" else log.rows / (log.rows - 1)))
    else:
        unit_errors = target.by_unit.errors - baseline.by_unit.errors
        error = norm(unit_errors)
        # What a unit's rows have in common cancels between its gains and its losses, so only its net share counts.
        net, correlation = target.by_unit.shares - baseline.by_unit.shares, target.by_unit.correlation
        gains = with_correlation(gains, net.clip(min=0), correlation)
        losses = with_correlation(losses, net.clip(max=0), correlation)
    z = _critical_value(level, estimates)
    gains_down, gains_up = _reach_if_alike(log.residuals, gains, 1, z)
    losses_down, losses_up = _reach_if_alike(log.residuals, losses, 1, z)
    reach = math.hypot(gains_down, losses_up), math.hypot(gains_up, losses_down)  # as in Newcombe's interval
    return _summary(log, estimates, error, unit_errors, reach, z, method, level)


def _summary(
    log: Log,
    estimates: list[_Estimate],
    error: float,
    unit_errors: Floats | None,
    reach: tuple[float, float],
    z: float,
    method: Method,
    level: float,
) -> PolicyValue:
    """Of one policy, or of the first less the second."""
    rewards, residuals, value, unseen = log.rewards, log.residuals, estimates[0].value, estimates[0].unseen
    if len(estimates) == 2:
        value, unseen = value - estimates[1].value, unseen - estimates[1].unseen
    down, up = max(z * error, reach[0]), max(z * error, reach[1])
    if unit_errors is not None:
        skewed_down, skewed_up = reach_if_skewed(unit_errors, z)
        down, up = max(down, skewed_down), max(up, skewed_up)

    # Choices that were too rare to be logged may have paid unlike the rest.
    gap = min(rewards.mean - rewards.least, rewards.most - rewards.mean, 2 * math.sqrt(rewards.variance))
    missed = gap * math.hypot(*[estimate.unseen for estimate in estimates])
    down, up = math.hypot(down, missed), math.hypot(up, missed)
    if method != "self_normalised":  # which took them to pay 0
        down, up = down + max(-unseen * residuals.mean, 0), up + max(unseen * residuals.mean, 0)

    low, high = value - down, value + up
    if len(estimates) == 1 and rewards.least >= 0:
        low, high = max(low, min(0.0, value)), min(high, max(1.0, value) if rewards.is_binary else math.inf)
    ess, k = min([each.ess for each in estimates]), max([each.pareto_k for each in estimates])
    units = None if unit_errors is None else len(unit_errors)
    return PolicyValue(value, error, (low, high), level, ess, k, log.rows, method, units=units)


def _reach_if_alike(rewards: Column, sums: Sums, scale: float, z: float) -> tuple[float, float]:
    """The interval's reach down and up, if any row might have earned any of the rewards.

    The usual error is too small just when the heavy rows happened to earn nothing. This one is not, and it lets the
    variance grow with the mean, as Wilson's interval does. `scale` turns the sums' shares into those of the value.
    """
    total, squares = sums.shares * scale, sums.squared_shares * scale * scale
    if not total:
        return 0, 0
    weighted_mean = rewards.typical + sums.residuals / sums.shares
    if rewards.is_binary:
        rate = min(max(weighted_mean, 0), 1)
        bend = 1 + z * z * squares / total / total
        variance, growth = rate * (1 - rate) / bend, (1 - 2 * rate) / bend
    else:
        growth = rewards.third / rewards.variance if rewards.variance else 0
        variance = max(rewards.variance + growth * (weighted_mean - rewards.mean), 0)
    shift = z * z / 2 * growth * squares / total
    reach = math.sqrt(shift * shift + z * z * variance * squares)
    return reach - shift, reach + shift


def _warn_if_unreliable(name: str, rows: int, estimate: _Estimate) -> None:
    mean = estimate.mean_ratio
    noun, count = ("row", rows) if estimate.by_unit is None else ("unit", len(estimate.by_unit.rows))
    advice = f"Log more {noun}s, or explore more, as with min_share."
    if estimate.ess < _FEW:
        warn_unreliable(f"for the {name} policy, {count:,} {noun}s are worth only {estimate.ess:.1f}. {advice}")
    elif abs(mean - 1) > max(0.1, 4 * estimate.mean_ratio_error):
        warn_unreliable(
            f"the {name} policy's weights average {mean:.3g}, and should average 1. Either it makes choices that the "
            "log lacks, or the probabilities are not those of the logged choices."
        )
    elif estimate.paying < _FEW_REWARDS:
        warn_unreliable(
            f"the {name} policy's value rests on the rewards of only about {estimate.paying:.0f} {noun}s. {advice}"
        )
    elif estimate.heaviest > 0.05 and estimate.pareto_k > 0.7:
        warn_unreliable(
            f"one {noun} has {estimate.heaviest:.0%} of the {name} policy's weight, and the weights' Pareto k is "
            f"{estimate.pareto_k:.2f}, above 0.7. {advice}"
        )
