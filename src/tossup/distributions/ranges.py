"""The ranges that parameters must lie in."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tossup._checks import Floats, real_array, require
from tossup._core.models.arrays import Range, seal

_MOST = sys.float_info.max


REAL = Range(-_MOST, _MOST, False, "finite")
POSITIVE = Range(1e-300, 1e300, False, "positive, from 1e-300 to 1e300")
RATE = Range(0.0, _MOST, False, "finite and not negative")
PROBABILITY = Range(0.0, 1.0, False, "from 0 to 1")
COUNT = Range(0.0, 2.0**53, True, "a whole number that is not negative")

# Set while a model function runs, to what gives a distribution's log density there.
model_density: ContextVar[Callable[[Any, Any], Any] | None] = ContextVar("model_density", default=None)


class Symbol:
    """A stand-in for an array that has no values yet, as a model's latents are while it is traced."""


def in_model(values: Any, name: str) -> tuple[Any, bool]:
    """The values as floats, and whether they differ by particle. If so, one out of range costs only its own weight."""
    if isinstance(values, Symbol):
        return np.multiply(values, 1.0), True  # type: ignore[call-overload]
    array = real_array(values, name)
    return array, array.ndim >= 2 and model_density.get() is not None


def enforce(allowed: Range, name: str, family: str, values: Floats) -> Floats:
    """A read-only copy of `values`, which must lie in the range."""
    copy = np.array([values], order="C")
    if not seal(copy, (allowed,)):
        valid = (values >= allowed.least) & (values <= allowed.most)
        valid &= (values == np.floor(values)) | (not allowed.whole)
        require(valid, f"has {name} = {{}}; {family}'s {name} must be {allowed.text}", values)
    return copy[0, ...]
