"""How a design's visitors are shared among its arms over the days, and how much they tell."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, listing, real_array
from tossup.planning.ramp import Ramp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Steps(NamedTuple):
    """A split that never changes has one."""

    first_days: NDArray[np.intp]  # from 1
    shares: Floats  # (step, arm)

    def of_day(self, day: ArrayLike) -> Any:
        return np.searchsorted(self.first_days, day, "right") - 1

    def daily_shares(self, days: int) -> Floats:
        """With axes (day, arm)."""
        shares: Floats = self.shares[self.of_day(np.arange(1, days + 1))]
        return shares


def information(visitors: Floats) -> Floats:
    """What these visitors, with the control's first on the last axis, tell of a variant's lift, on average.

    It is the precision of a difference of two means, in units of that of one visitor's value.
    """
    control, variants = visitors[..., :1], visitors[..., 1:]
    return np.mean(control * variants / np.maximum(control + variants, 1e-300), axis=-1)  # type: ignore[no-any-return]


def read_allocation(allocation: Any) -> Any:
    """A design's, checked, with weights as a tuple."""
    if isinstance(allocation, str):
        if allocation not in ("even", "thompson"):
            raise ValueError(f"allocation must be 'even', 'thompson', a list of weights or a Ramp, not {allocation!r}")
        return allocation
    if not isinstance(allocation, Ramp):
        return tuple(_weights(allocation).tolist())
    days, names = [day for day, _ in allocation.steps], arm_names(allocation)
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


def _weights(given: Any) -> Floats:
    weights = real_array(given, "allocation")
    if weights.ndim != 1 or not weights.size or not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"allocation's weights must be a list of positive numbers, not {given!r}")
    return weights


def arm_names(ramp: Ramp) -> list[Any]:
    """Those of a design's ramp. The first is the control."""
    return list(ramp.steps[0][1])


def fixed_arms(allocation: Any) -> int | None:
    """How many arms it has weights for, if it has any."""
    if isinstance(allocation, str):
        return None
    return len(arm_names(allocation) if isinstance(allocation, Ramp) else allocation)


def steps_of(allocation: Any, arms: int) -> Steps:
    """Thompson sampling begins with an even split."""
    if fixed_arms(allocation) not in (None, arms):
        raise ValueError(f"there are {arms} arms, but the allocation has {fixed_arms(allocation)} weights")
    days, weights = [1], np.ones((1, arms))
    if isinstance(allocation, Ramp):
        days = [int(day) for day, _ in allocation.steps]
        weights = np.array([[split[name] for name in arm_names(allocation)] for _, split in allocation.steps], float)
    elif not isinstance(allocation, str):
        weights = np.array([allocation])
    weights = weights / weights.max(axis=1, keepdims=True)  # so that their sum cannot overflow
    return Steps(np.array(days), weights / weights.sum(axis=1, keepdims=True))
