"""The one rule for shipping, which simulations, `Design.judge`, the table of an analysis and its decision all apply.

Each variant is checked against the control on the metric to improve, and on each guardrail. A check passes, fails or
is still unclear. A variant ships when all of its checks pass, and of several such the best does. The control is kept
once every variant has failed a check, or has no real chance left.

Arrays have the experiments' axes, and then an axis of variants, which leaves the control out.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from tossup._checks import Floats

CONTROL, NO_WINNER = 0, -1


class Requirement(NamedTuple):
    """What one metric must show. A gain is a lift, or where lower is better its negative."""

    least_gain: float  # This is `min_lift`, or the negative of a guardrail's margin.
    guardrails: int = 0  # For a guardrail, this is how many share the error rate. For the metric to improve it is 0.

    @property
    def null_gain(self) -> float:
        """The gain that a variant must be shown to exceed. Above 0, only its estimate need reach the least gain."""
        return min(self.least_gain, 0.0)


class Standing(NamedTuple):
    """The result of each variant's check on one metric. A check that neither passes nor fails is unclear."""

    passes: NDArray[np.bool_]
    fails: NDArray[np.bool_]
    is_futile: NDArray[np.bool_]  # The variant is too far behind to pass within the planned sample.


class Verdicts(NamedTuple):
    """The verdict on each experiment."""

    winner: NDArray[np.intp]  # This is the variant to ship, CONTROL if all of them failed, or NO_WINNER.
    is_settled: NDArray[np.bool_]  # The experiment has a winner, or has been given up.


def verdicts(gain: Standing, guardrails: Sequence[Standing], merits: Callable[[NDArray[np.bool_]], Floats]) -> Verdicts:
    """Combine the checks on the metric to improve, `gain`, with those on the guardrails.

    `merits` ranks the variants of the experiments in a mask. It is costly, so it is called only where several variants
    may ship.
    """
    may_ship, has_failed = gain.passes, gain.fails
    for guardrail in guardrails:
        may_ship = may_ship & guardrail.passes
        has_failed = has_failed | guardrail.fails

    winner = np.where(has_failed.all(axis=-1), CONTROL, NO_WINNER)
    if may_ship.any():
        candidates = may_ship.sum(axis=-1)
        winner = np.where(candidates > 0, 1 + may_ship.argmax(axis=-1), winner)
        if (is_contested := candidates > 1).any():
            ranks = np.where(may_ship[is_contested], np.nan_to_num(merits(is_contested)), -np.inf)
            winner[is_contested] = 1 + ranks.argmax(axis=-1)
    none_is_left = (has_failed | gain.is_futile).all(axis=-1)
    return Verdicts(winner, is_settled=(winner != NO_WINNER) | none_is_left)
