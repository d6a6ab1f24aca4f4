"""Off-policy evaluation: what another policy would have earned, from a log of choices and their probabilities."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tossup._checks import fraction, real_array
from tossup._display import Printable, Report, interval, number
from tossup.particles.weights import Weights, warn_unreliable

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tossup._checks import Floats

Method = Literal["self_normalised", "inverse_propensity", "doubly_robust"]

_METHODS = {
    "self_normalised": "Self-normalised",
    "inverse_propensity": "By inverse propensity",
    "doubly_robust": "Doubly robust",
}
_FEW = 25  # effective rows
_FEW_REWARDS = 5
_ROUNDING = 1e-9  # by which a probability may pass 1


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
        How many rows of the policy's own traffic the log is worth. For a difference, the smaller of the two.
    pareto_k : float
        The shape of the weights' upper tail, or -inf if they have none. Over 0.7, a few rows matter too much.
    rows : int
        In the log.
    method : str
        As given.
    policies : tuple of PolicyValue
        For a difference, the target's value and the baseline's. Otherwise it is empty.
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

    def _report(self) -> Report:
        labels = ["target", "baseline", "difference"] if self.policies else ["target"]
        body = [
            [label, number(v.value, v.std_error), number(v.std_error), interval(*v.interval), f"{v.ess:,.0f}"]
            for label, v in zip(labels, (*self.policies, self), strict=True)
        ]
        note = f"{_METHODS[self.method]}, from {self.rows:,} rows."
        return Report(
            ["policy", "value", "std error", f"{100 * self.level:g}% interval", "effective rows"], body, [note]
        )


class _Estimate(NamedTuple):
    value: float
    shares: Floats  # each row's reward counts for this much of the value
    errors: Floats  # and adds this much to its error
    unseen: float  # the share of the policy's choices that the log lacks, by which the weights average less than 1
    residuals: Floats  # the rewards, less any that were predicted
    weights: Weights


def evaluate_policy(
    rewards: ArrayLike,
    *,
    logged: ArrayLike,
    target: ArrayLike,
    chosen: ArrayLike | None = None,
    baseline: ArrayLike | None = None,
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
        If the estimate rests on a few rows, or the weights show that the log does not cover the policy.

    References
    ----------
    Swaminathan and Joachims (2015), "The self-normalized estimator for counterfactual learning". Dudík, Langford and Li
    (2011), "Doubly robust policy evaluation and learning".

    Examples
    --------
    >>> shown = np.arange(1000) % 2  # two arms took turns
    >>> clicks = np.arange(1000) % 10 == 1
    >>> round(ts.evaluate_policy(clicks, logged=0.5, chosen=shown, target=[0, 1]).value, 9)
    0.2
    """
    level, values = fraction(level, "level"), real_array(rewards, "rewards")
    if values.ndim != 1 or len(values) < 2:
        raise ValueError(
            f"rewards must be a flat array, with one for each of two or more rows, not shape {values.shape}"
        )
    if method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}, not {method!r}")
    if (method == "doubly_robust") != (predicted is not None) or (predicted is not None and chosen is None):
        raise ValueError("method='doubly_robust' and predicted= go together, and need chosen=")
    _require_labels_alike(rewards, logged=logged, target=target, chosen=chosen, baseline=baseline, predicted=predicted)
    _require_rows(np.abs(values) < 1e100, values, "reward", "it must be finite, and within 1e100")
    propensities = _for_each_row(logged, "logged", len(values))
    _require_rows(
        (propensities > 1e-100) & (propensities <= 1 + _ROUNDING),
        propensities,
        "logged probability",
        "it must be above 0, and at most 1",
    )
    arms = None if chosen is None else _for_each_row(chosen, "chosen", len(values))
    policies = {"target": target} | ({} if baseline is None else {"baseline": baseline})
    estimates = [
        _estimate(values, propensities, name, policy, arms, method, predicted) for name, policy in policies.items()
    ]
    found = tuple(_summary(values, [estimate], method, level) for estimate in estimates)
    for name, estimate in zip(policies, estimates, strict=True):
        _warn_if_unreliable(name, values, estimate)
    return found[0] if baseline is None else _summary(values, estimates, method, level, found)


def _require_labels_alike(rewards: object, **columns: object) -> None:
    """Columns are read by position, which pandas' users would not expect of two that are in different orders."""
    index: Any = getattr(rewards, "index", None)
    for name, column in columns.items():
        other: Any = getattr(column, "index", None)
        is_labelled = hasattr(index, "equals") and hasattr(other, "equals") and len(other) == len(index)
        if is_labelled and not index.equals(other):
            raise ValueError(f"rewards and {name} have different indexes; put them in one order, or pass arrays")


def _require_rows(valid: ArrayLike, values: Floats, name: str, rule: str) -> None:
    if not np.all(valid):
        place = np.unravel_index(np.argmin(valid), values.shape)
        raise ValueError(f"row {place[0]} has the {name} {values[place]:g}; {rule}")


def _for_each_row(given: ArrayLike, name: str, rows: int, *, by_arm: bool = False) -> Floats:
    values = real_array(given, name)
    if values.ndim == by_arm:
        return np.broadcast_to(values, (rows, *values.shape))
    if values.ndim != 1 + by_arm or len(values) != rows:
        wanted = "a row for each of them, of every arm's value" if by_arm else "one value for each"
        hint = ". For every arm's probability, pass chosen= too" if values.ndim == 2 and not by_arm else ""
        raise ValueError(f"there are {rows:,} rewards, so {name} must have {wanted}, not shape {values.shape}{hint}")
    return values


def _estimate(
    rewards: Floats,
    logged: Floats,
    name: str,
    policy: ArrayLike,
    chosen: Floats | None,
    method: Method,
    predicted: ArrayLike | None,
) -> _Estimate:
    rows = len(rewards)
    chances = table = _for_each_row(policy, name, rows, by_arm=chosen is not None)
    _require_rows((table >= 0) & (table <= 1 + _ROUNDING), table, f"{name} probability", "it must be from 0 to 1")
    expected = np.zeros(rows)
    if chosen is not None:
        arms, totals = table.shape[1], table.sum(axis=1)
        _require_rows(
            np.abs(totals - 1) < 1e-3,
            totals,
            f"total {name} probability",
            "the arms' must add up to 1; with one for each row, leave chosen= out",
        )
        _require_rows(
            np.isin(chosen, np.arange(arms)), chosen, "chosen arm", f"it must be a position from 0 to {arms - 1}"
        )
        places = np.arange(rows), chosen.astype(np.intp)
        chances = table[places]
        unlogged = table.mean(axis=0) * (np.bincount(places[1], minlength=arms) == 0)
        if unlogged.sum() > 0.005:
            warn_unreliable(
                f"{unlogged.sum():.1%} of the {name} policy's choices are of arms that the log lacks, such as arm "
                f"{unlogged.argmax()}, so it cannot say what they earn"
            )
        if predicted is not None:
            model = _for_each_row(predicted, "predicted", rows, by_arm=True)
            if model.shape != table.shape:
                raise ValueError(f"predicted has {model.shape[1]} arms, but {name} has {arms}")
            _require_rows(np.abs(model) < 1e100, model, "predicted reward", "it must be finite, and within 1e100")
            rewards, expected = rewards - model[places], np.einsum("ij,ij->i", table, model)
    if not chances.any():
        raise ValueError(f"the {name} policy would have made none of the logged choices, so the log says nothing of it")
    ratios = chances / logged
    with np.errstate(divide="ignore"):
        weights = Weights(np.log(ratios), checked=True)
    unseen = max(1 - float(ratios.mean()), 0)
    if method == "self_normalised":
        value, shares = weights.moments(rewards)[0], ratios / ratios.sum()
        return _Estimate(value, shares, shares * (rewards - value), unseen, rewards, weights)
    terms = expected + ratios * rewards
    value = float(terms.mean())
    return _Estimate(value, ratios / rows, (terms - value) / math.sqrt(rows * (rows - 1)), unseen, rewards, weights)


def _summary(
    rewards: Floats, estimates: list[_Estimate], method: Method, level: float, policies: tuple[PolicyValue, ...] = ()
) -> PolicyValue:
    """Of one policy, or of the first less the second."""
    first = estimates[0]
    parts: Any = [estimate[:4] for estimate in estimates]
    value, shares, errors, unseen = map(np.subtract, *parts) if len(parts) == 2 else parts[0]
    error, z = math.sqrt(errors @ errors), NormalDist().inv_cdf((1 + level) / 2)
    gains, losses = (_reach_if_alike(first.residuals, np.maximum(side * shares, 0), z) for side in (1, -1))
    reach = np.maximum(z * error, np.hypot(gains, losses[::-1]))  # as in Newcombe's interval for a difference

    # Choices that were too rare to be logged may have paid unlike the rest. Unless it normalises, it took them to pay
    # 0.
    mean = rewards.mean()
    gap = min(mean - rewards.min(), rewards.max() - mean, 2 * rewards.std())
    reach = np.hypot(reach, gap * math.hypot(*(estimate.unseen for estimate in estimates)))
    if method != "self_normalised":
        reach += np.maximum(unseen * first.residuals.mean() * np.array([-1, 1]), 0)

    ends = value + reach * [-1, 1]
    if len(estimates) == 1 and rewards.min() >= 0:
        ends = ends.clip(min(0, first.value), max(1, first.value) if _are_binary(rewards) else math.inf)
    ess, k = min(each.weights.ess for each in estimates), max(each.weights.pareto_k for each in estimates)
    return PolicyValue(float(value), error, tuple(ends.tolist()), level, ess, k, len(rewards), method, policies)


def _are_binary(rewards: Floats) -> bool:
    return bool(((rewards == 0) | (rewards == 1)).all())


def _reach_if_alike(rewards: Floats, shares: Floats, z: float) -> tuple[float, float]:
    """The interval's reach down and up, if any row might have earned any of the rewards.

    The usual error is too small just when the heavy rows happened to earn nothing. This one is not, and it lets the
    variance grow with the mean, as Wilson's interval does.
    """
    total, deviations = shares.sum(), rewards - rewards.mean()
    if not total:
        return 0, 0
    if _are_binary(rewards):
        rate = min(shares @ rewards / total, 1)
        bend = 1 + z * z * (shares @ shares) / total**2
        variance, growth = rate * (1 - rate) / bend, (1 - 2 * rate) / bend
    else:
        variance = deviations @ deviations / len(rewards)
        growth = np.mean(deviations * deviations * deviations) / variance if variance else 0
        variance = max(variance + growth * (shares @ deviations) / total, 0)
    shift = float(z * z / 2 * growth * (shares @ shares) / total)
    reach = math.sqrt(shift * shift + z * z * variance * (shares @ shares))
    return reach - shift, reach + shift


def _warn_if_unreliable(name: str, rewards: Floats, estimate: _Estimate) -> None:
    weights, advice = estimate.weights, "Log more rows, or explore more, as with min_share."
    mean = math.exp(weights.log_mean)
    # Each row's part in the value, above what most rows earn.
    parts = estimate.shares * np.abs(rewards - np.median(rewards))
    paid = parts.sum() ** 2 / (parts @ parts) if parts.any() else 0
    if weights.ess < _FEW:
        warn_unreliable(f"for the {name} policy, {weights.size:,} rows are worth only {weights.ess:.1f}. {advice}")
    elif abs(mean - 1) > max(0.1, 4 * mean * math.sqrt(weights.log_mean_variance or 0)):
        warn_unreliable(
            f"the {name} policy's weights average {mean:.3g}, and should average 1. Either it makes choices that the "
            "log lacks, or the probabilities are not those of the logged choices."
        )
    elif paid < _FEW_REWARDS:
        warn_unreliable(f"the {name} policy's value rests on the rewards of only about {paid:.0f} rows. {advice}")
    elif 1 / weights.total > 0.05 and weights.pareto_k > 0.7:
        warn_unreliable(
            f"one row has {1 / weights.total:.0%} of the {name} policy's weight, and the weights' Pareto k is "
            f"{weights.pareto_k:.2f}, above 0.7. {advice}"
        )
