"""Off-policy evaluation: what another policy would have earned, from a log of choices and their probabilities.

Give each row the *weight* w = target / logged: the target policy's probability of the logged choice, over the
probability that it had. Weights average 1, and weighting turns a mean over the log into one over the target's choices.
With r for the rewards, the three estimates of the target's value are:

    inverse propensity   mean(w r)
    self-normalised      sum(w r) / sum(w)
    doubly robust        mean(w (r - predicted) + expected), where `expected` is the model's reward for the target

A row's *share* is its weight over the estimate's denominator. Its *error* is its term in the estimate's deviation from
the value, and the squared errors add up to the variance. `sampling/off_policy.pyx` sums both in one pass.

The standard error is too small just when the heavy rows happened to earn nothing. So each side of the interval takes
the widest of the normal margin, a Wilson-type margin, and with units, a margin for skew. It then grows with the share
of the target's choices that the log lacks.
"""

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
    Margins,
    Units,
    UnitSums,
    effective_number,
    margins_if_skewed,
    norm,
    read_units,
    score_margins,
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
# There is a warning if the effective number of rows or units is below this, or that of those which carry the value.
_MIN_ESS, _MIN_REWARDED = 25, 5
# There is one if the mean weight misses 1 by more than this, and by more than this many standard errors.
_MEAN_WEIGHT_TOLERANCE, _MEAN_WEIGHT_ERRORS = 0.1, 4
# There is one if a row or unit has more than this share of the weight, and Pareto k is above the usual threshold.
_MAX_WEIGHT_SHARE, _MAX_PARETO_K = 0.05, 0.7
# A sum of squares that falls to this share of itself on being centred has lost digits, and is summed again.
_CANCELLATION = 1e-3
# Choices that the log lacks are taken to pay within this many standard deviations of the mean reward.
_UNSEEN_DEVIATIONS = 2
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
    """One policy's value, and its diagnostics. Where rows share units, the last four numbers are of units."""

    value: float
    std_error: float
    policy: Policy  # It has been centred and scaled, and so gives each row's share and error.
    sums: Sums  # These were taken before that scaling, so their shares are the weights.
    mean_weight: float
    mean_weight_error: float  # its standard error
    ess: float
    pareto_k: float
    largest_share: float  # of the total weight
    rewarded: float  # the effective number of rows whose rewards carry the value
    by_unit: UnitSums | None = None

    @property
    def unseen(self) -> float:
        """The share of the policy's choices that the log lacks, which is what the mean weight falls short by."""
        return max(1 - self.mean_weight, 0)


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
    estimates = [_estimate(log, name, policy, method) for name, policy in policies.items()]
    if units is not None:
        estimates = [_allow_for_units(log, units, estimate, method) for estimate in estimates]
    values = []
    for name, estimate in zip(policies, estimates, strict=True):
        values.append(_value(log, estimate, method, level))
        _warn_if_unreliable(name, log.rows, estimate)
    if baseline is None:
        return values[0]
    return replace(_difference(log, estimates, method, level), policies=tuple(values))


def _estimate(log: Log, name: str, given: ArrayLike, method: Method) -> _Estimate:
    """One pass, with the errors taken about a guess at the value, usually gives both the value and its error."""
    policy = log.read_policy(name, given)
    rows = log.rows
    is_normalised = method == "self_normalised"
    if is_normalised:
        policy.centre = log.residuals.typical
    else:
        policy.offset = log.rewards.mean
    largest = pareto.Largest(rows)
    sums, _ = log.add_up(policy, largest=largest)
    if not sums.shares:
        raise ValueError(f"the {name} policy would have made none of the logged choices, so the log says nothing of it")

    # Correct the guess so that the errors add up to 0, and their sum of squares to match.
    if is_normalised:
        correction = sums.errors / sums.shares
        squares = sums.squared_errors - correction * (2 * sums.errors_by_shares - correction * sums.squared_shares)
        policy.centre += correction
        value = policy.centre
    else:
        squares = sums.squared_errors - sums.errors * sums.errors / rows
        policy.offset += sums.errors / rows
        value = policy.offset
    if squares < _CANCELLATION * sums.squared_errors:
        centred_sums, _ = log.add_up(policy)
        squares = centred_sums.squared_errors
    policy.scale = 1 / sums.shares if is_normalised else 1 / rows

    ess = sums.shares / sums.squared_shares * sums.shares if sums.squared_shares else 1.0
    largest_weights = largest.in_order()
    mean_weight = sums.shares / rows
    return _Estimate(
        value=value,
        std_error=policy.scale * math.sqrt(squares if is_normalised else squares * rows / (rows - 1)),
        policy=policy,
        sums=sums,
        mean_weight=mean_weight,
        mean_weight_error=mean_weight * math.sqrt(max(1 / ess - 1 / rows, 0)),
        ess=ess,
        pareto_k=_pareto_k(largest_weights),
        largest_share=float(largest_weights[-1]) / sums.shares,
        rewarded=sums.influence**2 / sums.squared_influence if sums.squared_influence else 0,
    )


def _pareto_k(tail: Floats) -> float:
    """From the largest weights, in ascending order."""
    return pareto.fit((tail - tail[0]) / tail[-1])[0]


def _allow_for_units(log: Log, units: Units, estimate: _Estimate, method: Method) -> _Estimate:
    """The same value, with the error and the diagnostics found from each unit's sums."""
    by_unit = units.add_up(log, estimate.policy, is_normalised=method == "self_normalised")
    normalised = by_unit.shares / by_unit.shares.sum()
    weights = by_unit.shares / estimate.policy.scale  # This is the scale of `estimate.sums`.
    return estimate._replace(
        std_error=norm(by_unit.errors),
        sums=with_correlation(estimate.sums, weights, by_unit.correlation),
        mean_weight_error=estimate.mean_weight * norm(normalised - by_unit.rows / log.rows),
        ess=effective_number(normalised),
        pareto_k=_pareto_k(upper_tail(normalised)),
        largest_share=float(normalised.max()),
        rewarded=effective_number(by_unit.influence),
        by_unit=by_unit,
    )


def _critical_value(level: float, estimates: list[_Estimate]) -> float:
    """How many standard errors an interval reaches: the normal's quantile for rows, and Student's for units."""
    probability = (1 + level) / 2
    if estimates[0].by_unit is None:
        return _NORMAL.inv_cdf(probability)
    degrees_of_freedom = max(min(estimate.ess for estimate in estimates) - 1, 1)
    return float(StudentT(degrees_of_freedom).ppf(probability))


def _value(log: Log, estimate: _Estimate, method: Method, level: float) -> PolicyValue:
    """One policy's result."""
    z = _critical_value(level, [estimate])
    unit_errors = None if estimate.by_unit is None else estimate.by_unit.errors
    margins = _wilson_margins(log.residuals, estimate.sums, z, scale=estimate.policy.scale)
    margins = margins.widest(_error_margins(estimate.std_error, unit_errors, z))
    margins = _allow_for_unseen(log, margins, method, unseen=estimate.unseen, net_unseen=estimate.unseen)

    value = estimate.value
    low, high = value - margins.below, value + margins.above
    # The interval stops where the rewards must, unless the estimate itself is beyond that.
    if log.rewards.least >= 0:
        low = max(low, min(0.0, value))
    if log.rewards.is_binary:
        high = min(high, max(1.0, value))
    return PolicyValue(
        value=value,
        std_error=estimate.std_error,
        interval=(low, high),
        level=level,
        ess=estimate.ess,
        pareto_k=estimate.pareto_k,
        rows=log.rows,
        method=method,
        units=None if unit_errors is None else len(unit_errors),
    )


def _difference(log: Log, estimates: list[_Estimate], method: Method, level: float) -> PolicyValue:
    """The target's value less the baseline's. Gains are the rows that the target weights more, and losses the rest."""
    target, baseline = estimates
    gains, losses = log.add_up(target.policy, baseline.policy)
    if target.by_unit is None or baseline.by_unit is None:
        unit_errors = None
        bessel_correction = 1 if method == "self_normalised" else log.rows / (log.rows - 1)
        std_error = math.sqrt(gains.squared_errors * bessel_correction)  # Either side's errors are of all the rows.
    else:
        unit_errors = target.by_unit.errors - baseline.by_unit.errors
        std_error = norm(unit_errors)
        # What a unit's rows have in common cancels between its gains and its losses, so only its net share counts.
        net_shares = target.by_unit.shares - baseline.by_unit.shares
        gains = with_correlation(gains, net_shares.clip(min=0), target.by_unit.correlation)
        losses = with_correlation(losses, net_shares.clip(max=0), target.by_unit.correlation)

    # The two sides' margins combine as in Newcombe's interval for a difference of proportions.
    z = _critical_value(level, estimates)
    of_gains = _wilson_margins(log.residuals, gains, z)
    of_losses = _wilson_margins(log.residuals, losses, z)
    margins = Margins(
        below=math.hypot(of_gains.below, of_losses.above), above=math.hypot(of_gains.above, of_losses.below)
    )
    margins = margins.widest(_error_margins(std_error, unit_errors, z))
    unseen = math.hypot(target.unseen, baseline.unseen)
    margins = _allow_for_unseen(log, margins, method, unseen=unseen, net_unseen=target.unseen - baseline.unseen)

    value = target.value - baseline.value
    return PolicyValue(
        value=value,
        std_error=std_error,
        interval=(value - margins.below, value + margins.above),
        level=level,
        ess=min(target.ess, baseline.ess),
        pareto_k=max(target.pareto_k, baseline.pareto_k),
        rows=log.rows,
        method=method,
        units=None if unit_errors is None else len(unit_errors),
    )


def _error_margins(std_error: float, unit_errors: Floats | None, z: float) -> Margins:
    """The usual z standard errors, or more on a side towards which the units' errors are skewed."""
    margins = Margins(z * std_error, z * std_error)
    return margins if unit_errors is None else margins.widest(margins_if_skewed(unit_errors, z))


def _wilson_margins(rewards: Column, sums: Sums, z: float, *, scale: float = 1) -> Margins:
    """The margins if any row might have earned any of the rewards, and not only the one that it did.

    The variance grows with the mean, as in Wilson's interval. `scale` turns the sums' shares into those of the value.
    """
    total = sums.shares * scale
    squares = sums.squared_shares * scale * scale
    if not total:
        return Margins(0, 0)
    weighted_mean = rewards.typical + sums.residuals / sums.shares
    # Find one reward's variance at that mean, and the slope at which the variance changes with the mean.
    if rewards.is_binary:
        rate = min(max(weighted_mean, 0), 1)
        denominator = 1 + z * z * squares / total / total  # This is Wilson's 1 + z**2 / n, at the effective size.
        variance = rate * (1 - rate) / denominator
        slope = (1 - 2 * rate) / denominator
    else:
        slope = rewards.third_moment / rewards.variance if rewards.variance else 0
        variance = max(rewards.variance + slope * (weighted_mean - rewards.mean), 0)
    return score_margins(z * z * variance * squares, shift=z * z / 2 * slope * squares / total)


def _allow_for_unseen(log: Log, margins: Margins, method: Method, *, unseen: float, net_unseen: float) -> Margins:
    """Widen the margins, because choices that were too rare to be logged may have paid unlike the rest.

    `unseen` is the share of such choices. For a difference, the two policies' shares add in quadrature there, and
    `net_unseen` is the target's less the baseline's.
    """
    rewards = log.rewards
    plausible_gap = min(
        rewards.mean - rewards.least, rewards.most - rewards.mean, _UNSEEN_DEVIATIONS * math.sqrt(rewards.variance)
    )
    below = math.hypot(margins.below, plausible_gap * unseen)
    above = math.hypot(margins.above, plausible_gap * unseen)
    if method != "self_normalised":
        # The other methods take those choices' residuals to be 0, which is a bias in a known direction.
        missing = net_unseen * log.residuals.mean
        below += max(-missing, 0)
        above += max(missing, 0)
    return Margins(below, above)


def _warn_if_unreliable(name: str, rows: int, estimate: _Estimate) -> None:
    noun, count = ("row", rows) if estimate.by_unit is None else ("unit", len(estimate.by_unit.rows))
    advice = f"Log more {noun}s, or explore more, as with min_share."
    tolerance = max(_MEAN_WEIGHT_TOLERANCE, _MEAN_WEIGHT_ERRORS * estimate.mean_weight_error)
    if estimate.ess < _MIN_ESS:
        warn_unreliable(f"for the {name} policy, {count:,} {noun}s are worth only {estimate.ess:.1f}. {advice}")
    elif abs(estimate.mean_weight - 1) > tolerance:
        warn_unreliable(
            f"the {name} policy's weights average {estimate.mean_weight:.3g}, and should average 1. Either it makes "
            "choices that the log lacks, or the probabilities are not those of the logged choices."
        )
    elif estimate.rewarded < _MIN_REWARDED:
        warn_unreliable(
            f"the {name} policy's value rests on the rewards of only about {estimate.rewarded:.0f} {noun}s. {advice}"
        )
    elif estimate.largest_share > _MAX_WEIGHT_SHARE and estimate.pareto_k > _MAX_PARETO_K:
        warn_unreliable(
            f"one {noun} has {estimate.largest_share:.0%} of the {name} policy's weight, and the weights' Pareto k is "
            f"{estimate.pareto_k:.2f}, above {_MAX_PARETO_K}. {advice}"
        )
