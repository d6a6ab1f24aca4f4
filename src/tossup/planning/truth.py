"""What the visitors of a simulation are really like, and so which winners would be right."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup.distributions import Beta
from tossup.planning.outcomes import Deviation, Outcome, outcome_model
from tossup.planning.sequential import shipping_rule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.planning.setup import Setup

_MOST_ARMS = 1000
_ROUNDING = 1e-12  # a true gain this near to what is asked is exactly that


class Truth(NamedTuple):
    """Of the metric to improve, and of any guardrails whose arms are not all at their baseline."""

    means: Floats | Beta  # by arm, or by run and arm
    outcome: Outcome
    guardrails: Mapping[str, ArrayLike] | None = None


def read_truth(rates: ArrayLike | Beta, sd: Deviation, sample: ArrayLike | None, correlation: float) -> Truth:
    means = rates if isinstance(rates, Beta) else np.array(real_array(rates, "rates"))
    values = means.mean() if isinstance(means, Beta) else means
    if not 2 <= (values.shape or [0])[-1] <= _MOST_ARMS or values.ndim > 2 - isinstance(means, Beta) or not values.size:
        raise ValueError(
            f"rates must give 2 to {_MOST_ARMS:,} arms, as a list, a row for each run, or a Beta with an entry "
            f"for each arm, such as Beta([2, 2], 50); its shape is {values.shape}"
        )
    outcome = outcome_model(float(np.nan_to_num(values[..., 0].mean())), sd, sample, correlation)
    outcome.check(values)
    return Truth(means, outcome)


def guardrail_means(design: Setup, truth: Truth, arms: int) -> list[Floats]:
    """By arm, for each of the design's guardrails."""
    given = {} if truth.guardrails is None else truth.guardrails
    if not isinstance(given, Mapping):
        raise TypeError(f"guardrails must map each name to the arms' true rates or means, not {given!r}")
    check_guardrail_names(design, given)
    found = []
    for name, guardrail in design.guardrails.items():
        means = real_array(given.get(name, [guardrail.baseline] * arms), name)
        if means.shape != (arms,):
            raise ValueError(f"the guardrail {name!r} needs a true value for each of {arms} arms, not {given[name]!r}")
        guardrail._outcome().check(means)
        found.append(means)
    return found


def check_guardrail_names(design: Setup, names: Any) -> None:
    for name in names:
        if name not in design.guardrails:
            raise ValueError(f"the design has no guardrail {name!r}; it has {listing(design.guardrails) or 'none'}")


def right_winners(design: Setup, rates: Floats, guardrails: list[Floats]) -> NDArray[np.bool_]:
    """Whether it would be right to name each arm of each run: whether what the rule would claim of it is true."""
    if shipping_rule(design.stop) is None:
        merits = -rates if design.minimize else rates
        is_best: NDArray[np.bool_] = merits == merits.max(axis=1, keepdims=True)
        is_best &= merits > merits.min(axis=1, keepdims=True)
        return is_best

    deserves = _side_of(min(design.min_lift, 0), rates, minimize=design.minimize) > 0
    falls_short = _side_of(design.min_lift, rates, minimize=design.minimize) < 0
    for guardrail, means in zip(design.guardrails.values(), guardrails, strict=True):
        side = _side_of(-guardrail.margin, means, minimize=guardrail.minimize)
        deserves, falls_short = deserves & (side > 0), falls_short | (side < 0)
    return np.column_stack([falls_short.all(axis=1), deserves])


def _side_of(gain: float, means: Floats, *, minimize: bool) -> Floats:
    """1 where a variant's true gain is above this one, -1 where it is below, and otherwise 0."""
    control, gaps = means[..., :1], means[..., 1:] - means[..., :1]
    excess = (-gaps if minimize else gaps) - gain * np.abs(control)
    return np.where(np.abs(excess) > _ROUNDING * np.abs(gain * control), np.sign(excess), 0)
