"""A scenario: the true rates or means that a simulation assumes, and which winners they would make right."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup.distributions import Beta
from tossup.planning.guardrail import guardrail_outcome
from tossup.planning.outcomes import Deviation, Outcome, outcome_model
from tossup.planning.sequential import shipping_rule

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from tossup.planning.design import Design

MOST_ARMS = 1000
_ROUNDING = 1e-12  # A true gain that is relatively this near to the required one is taken to equal it.


class Scenario(NamedTuple):
    """The true means of the metric to improve, and of any guardrails whose arms are not all at their baseline."""

    means: Floats | Beta  # The axes are (arm,) or (run, arm). From a Beta, each run draws its own.
    outcome: Outcome
    guardrails: Mapping[str, ArrayLike] | None = None


def read_scenario(rates: ArrayLike | Beta, sd: Deviation, sample: ArrayLike | None, correlation: float) -> Scenario:
    means = rates if isinstance(rates, Beta) else np.array(real_array(rates, "rates"))
    values = means.mean() if isinstance(means, Beta) else means
    arms = values.shape[-1] if values.ndim else 0
    most_axes = 1 if isinstance(means, Beta) else 2
    if not 2 <= arms <= MOST_ARMS or values.ndim > most_axes or not values.size:
        raise ValueError(
            f"rates must give 2 to {MOST_ARMS:,} arms, as a list, a row for each run, or a Beta with an entry "
            f"for each arm, such as Beta([2, 2], 50); its shape is {values.shape}"
        )
    typical = float(np.nan_to_num(values[..., 0].mean()))
    outcome = outcome_model(typical, sd, sample, correlation)
    outcome.check(values)
    return Scenario(means, outcome)


def guardrail_means(design: Design, scenario: Scenario, arms: int) -> list[Floats]:
    """Each arm's true mean, for each of the design's guardrails."""
    given = {} if scenario.guardrails is None else scenario.guardrails
    if not isinstance(given, Mapping):
        raise TypeError(f"guardrails must map each name to the arms' true rates or means, not {given!r}")
    check_guardrail_names(design, given)
    found = []
    for name, guardrail in design.guardrails.items():
        means = real_array(given.get(name, [guardrail.baseline] * arms), name)
        if means.shape != (arms,):
            raise ValueError(f"the guardrail {name!r} needs a true value for each of {arms} arms, not {given[name]!r}")
        guardrail_outcome(guardrail).check(means)
        found.append(means)
    return found


def check_guardrail_names(design: Design, names: Iterable[str]) -> None:
    for name in names:
        if name not in design.guardrails:
            raise ValueError(f"the design has no guardrail {name!r}; it has {listing(design.guardrails) or 'none'}")


def right_winners(design: Design, rates: Floats, guardrails: list[Floats]) -> NDArray[np.bool_]:
    """Whether it would be right to name each arm as the winner, with axes (run, arm).

    Under a shipping rule, a variant is right if it truly meets every requirement, and the control is right if every
    variant falls short. Under any other rule a best arm is right, unless all of the arms are equal.
    """
    if shipping_rule(design.stop) is None:
        merits = -rates if design.minimize else rates
        is_best: NDArray[np.bool_] = merits == merits.max(axis=1, keepdims=True)
        is_best &= merits > merits.min(axis=1, keepdims=True)
        return is_best

    deserves = _side_of(min(design.min_lift, 0), rates, minimize=design.minimize) > 0
    falls_short = _side_of(design.min_lift, rates, minimize=design.minimize) < 0
    for guardrail, means in zip(design.guardrails.values(), guardrails, strict=True):
        side = _side_of(-guardrail.margin, means, minimize=guardrail.minimize)
        deserves = deserves & (side > 0)
        falls_short = falls_short | (side < 0)
    return np.column_stack([falls_short.all(axis=1), deserves])


def _side_of(gain: float, means: Floats, *, minimize: bool) -> Floats:
    """1 where a variant's true gain is above this one, -1 where it is below, and otherwise 0."""
    control, gaps = means[..., :1], means[..., 1:] - means[..., :1]
    excess = (-gaps if minimize else gaps) - gain * np.abs(control)
    return np.where(np.abs(excess) > _ROUNDING * np.abs(gain * control), np.sign(excess), 0)
