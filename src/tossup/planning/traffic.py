"""A design's traffic: how its visitors are shared among the arms over the days, and the information that they give."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from tossup._checks import Floats, listing, real_array, whole_number
from tossup.planning.ramp import Ramp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Split: TypeAlias = Literal["even", "thompson"] | Sequence[float] | Ramp  # This is a design's `allocation`.

_LARGEST_COUNT = 2**63 - 1  # NumPy's integers hold no more.


def read_count(value: object, name: str, least: int) -> int:
    """Check a number of visitors, days, arms or runs."""
    if isinstance(value, int | float) and _LARGEST_COUNT < abs(value) < np.inf:
        raise ValueError(f"{name} is far too large in size; it must be from {least} to {_LARGEST_COUNT:.1e}")
    return whole_number(value, name, least)


class Steps(NamedTuple):
    """The periods in which the split is constant. A split that never changes has one step."""

    first_days: NDArray[np.intp]  # Days are counted from 1.
    shares: Floats  # The axes are (step, arm).

    def of_day(self, day: ArrayLike) -> Any:
        """The index of the step that each day is in."""
        return np.searchsorted(self.first_days, day, "right") - 1

    def daily_shares(self, days: int) -> Floats:
        """Each arm's share on each of the first `days`, with axes (day, arm)."""
        shares: Floats = self.shares[self.of_day(np.arange(1, days + 1))]
        return shares


def information(visitors: Floats) -> Floats:
    """The information that these numbers of visitors give about a lift, averaged over the variants.

    The arms are on the last axis, with the control first. Information is the precision of a difference of two means, 1
    / (1 / n1 + 1 / n2), for outcomes whose variance is 1.
    """
    control, variants = visitors[..., :1], visitors[..., 1:]
    precisions = control * variants / np.maximum(control + variants, 1e-300)
    average: Floats = np.mean(precisions, axis=-1)
    return average


def read_allocation(allocation: Split) -> Split:
    """Check a design's allocation. A list of weights becomes a tuple."""
    if isinstance(allocation, str):
        if allocation not in ("even", "thompson"):
            raise ValueError(f"allocation must be 'even', 'thompson', a list of weights or a Ramp, not {allocation!r}")
        return allocation
    if not isinstance(allocation, Ramp):
        return tuple(_weights(allocation).tolist())
    days, names = [day for day, _ in allocation.steps], ramp_arm_names(allocation)
    if days[0] != 1 or not all(isinstance(day, numbers.Real) and day % 1 == 0 for day in days):
        raise ValueError(f"a design's Ramp counts whole days from 1, but its steps begin on {listing(days)}")
    for day, split in allocation.steps:
        if set(split) != set(names) or 0 in split.values():
            raise ValueError(
                f"a design's Ramp needs a share above 0 for each of {listing(names)}, and no others, but on day {day} "
                f"it has {split!r}. Plan a variant that starts late as a test of its own"
            )
        _weights([*split.values()])
    return allocation


def _weights(given: ArrayLike) -> Floats:
    weights = real_array(given, "allocation")
    if weights.ndim != 1 or not weights.size or not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"allocation's weights must be a list of positive numbers, not {given!r}")
    return weights


def ramp_arm_names(ramp: Ramp) -> list[Any]:
    """The names of the arms in a design's ramp. The first is the control."""
    return list(ramp.steps[0][1])


def fixed_arms(allocation: Split) -> int | None:
    """The number of arms that the allocation has weights for, or None if it suits any number."""
    if isinstance(allocation, str):
        return None
    return len(ramp_arm_names(allocation) if isinstance(allocation, Ramp) else allocation)


def steps_of(allocation: Split, arms: int) -> Steps:
    """The allocation as steps. Thompson sampling counts as an even split, which is how it begins."""
    if fixed_arms(allocation) not in (None, arms):
        raise ValueError(f"there are {arms} arms, but the allocation has {fixed_arms(allocation)} weights")
    days, weights = [1], np.ones((1, arms))
    if isinstance(allocation, Ramp):
        days = [int(day) for day, _ in allocation.steps]
        weights = np.array(
            [[split[name] for name in ramp_arm_names(allocation)] for _, split in allocation.steps], float
        )
    elif not isinstance(allocation, str):
        weights = np.array([allocation])
    weights = weights / weights.max(axis=1, keepdims=True)  # Their sum now cannot overflow.
    return Steps(np.array(days), weights / weights.sum(axis=1, keepdims=True))
