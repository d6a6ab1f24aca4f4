"""Reduce raw observations to the statistics that posteriors are built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tossup._checks import ArmError, Floats, real_array

Samples = ArrayLike | Iterable[ArrayLike]


def reduce_samples(
    samples: Samples, allowed: Callable[[Floats], ArrayLike], rule: str, reduce: Callable[[Floats], list[float]]
) -> Floats:
    """Check and reduce each arm's values, giving an array with axes (statistic, arm).

    A flat sequence of numbers is a single arm, and gives an array with no axis of arms.
    """
    if isinstance(samples, Mapping) or hasattr(samples, "columns") or not isinstance(samples, Iterable):
        raise TypeError(f"samples must be a list with an array for each arm, not {type(samples).__name__}")
    arms: Any = samples
    flat = hasattr(arms, "__array__") and np.ndim(arms) == 1 and np.asarray(arms).dtype.kind != "O"
    if not flat:
        arms = list(arms)
        flat = not arms or np.ndim(arms[0]) == 0
    statistics = []
    for arm, sample in enumerate([arms] if flat else arms):
        index = () if flat else (arm,)
        values = real_array(sample, "samples" if flat else f"arm {arm}'s samples")
        if values.ndim != 1:
            raise ArmError(index, f"has samples of shape {values.shape}; each arm needs a flat array")
        valid = np.asarray(allowed(values))
        if not valid.all():
            position = np.argmin(valid)
            raise ArmError(index, f"has the value {values[position]:.15g} at position {position}; {rule}")
        statistics.append(reduce(values))
    return np.array(statistics[0] if flat else statistics).T


def count_and_sum(values: Floats) -> list[float]:
    return [len(values), float(values.sum())]


def moments(values: Floats) -> list[float]:
    """The count, the mean, and the variance with n - 1 in its denominator (0 for under two values)."""
    if len(values) < 2:
        return [len(values), float(values.sum()), 0.0]
    # Measured from a value of their own, data near 1e9 keep their digits and constant data stay constant.
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = values - values[0]
        return [len(values), float(values[0] + offsets.mean()), float(offsets.var(ddof=1))]
