"""The ranges that parameters must lie in."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

from tossup._checks import Floats, require
from tossup._core.arrays import seal

_MOST = sys.float_info.max


class Rule(NamedTuple):
    least: float
    most: float
    whole: bool
    text: str


REAL = Rule(-_MOST, _MOST, False, "finite")
POSITIVE = Rule(1e-300, 1e300, False, "positive, from 1e-300 to 1e300")
RATE = Rule(0.0, _MOST, False, "finite and not negative")
PROBABILITY = Rule(0.0, 1.0, False, "from 0 to 1")
COUNT = Rule(0.0, 2.0**53, True, "a whole number that is not negative")

# Set while a model runs. Among many particles a few lie so far out that exp(x) is 0 or inf; those
# parameters are then held at the edge of their range, where such a particle gets no weight.
saturating = ContextVar("saturating", default=False)


def enforce(rule: Rule, name: str, family: str, values: Floats) -> Floats:
    """A read-only copy of `values`, which must obey `rule`."""
    copy = np.array([values], order="C")
    if seal(copy, (rule,)):
        return copy[0, ...]
    if saturating.get() and values.ndim == 2 and rule.most >= 1e300 and (values != values.flat[0]).any():
        values = np.clip(values, -1e300, 1e300)
        values = np.where(values >= 0, np.maximum(values, rule.least), values)
    valid = (values >= rule.least) & (values <= rule.most) & ((values == np.floor(values)) | (not rule.whole))
    require(valid, f"has {name} = {{}}; {family}'s {name} must be {rule.text}", values)
    return values
