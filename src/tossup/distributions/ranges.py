"""The ranges that parameters must lie in."""

from __future__ import annotations

import sys
from contextvars import ContextVar

import numpy as np

from tossup._checks import Floats, require
from tossup._core.arrays import Range, seal

_MOST = sys.float_info.max


REAL = Range(-_MOST, _MOST, False, "finite")
POSITIVE = Range(1e-300, 1e300, False, "positive, from 1e-300 to 1e300")
RATE = Range(0.0, _MOST, False, "finite and not negative")
PROBABILITY = Range(0.0, 1.0, False, "from 0 to 1")
COUNT = Range(0.0, 2.0**53, True, "a whole number that is not negative")

# Set while a model runs. Among many particles a few lie so far out that exp(x) is 0 or inf; those
# parameters are then held at the edge of their range, where such a particle gets no weight.
saturating = ContextVar("saturating", default=False)


def enforce(allowed: Range, name: str, family: str, values: Floats) -> Floats:
    """A read-only copy of `values`, which must lie in the range."""
    copy = np.array([values], order="C")
    if seal(copy, (allowed,)):
        return copy[0, ...]
    if saturating.get() and values.ndim == 2 and allowed.most >= 1e300 and (values != values.flat[0]).any():
        values = np.clip(values, -1e300, 1e300)
        values = np.where(values >= 0, np.maximum(values, allowed.least), values)
    valid = (values >= allowed.least) & (values <= allowed.most) & ((values == np.floor(values)) | (not allowed.whole))
    require(valid, f"has {name} = {{}}; {family}'s {name} must be {allowed.text}", values)
    return values
