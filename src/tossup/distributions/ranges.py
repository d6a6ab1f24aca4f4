"""The ranges that parameters must lie in, unless they depend on a model's latents."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tossup._checks import Floats, real_array, require
from tossup._core.models.arrays import Range, seal

_LARGEST = sys.float_info.max

REAL = Range(-_LARGEST, _LARGEST, whole=False, text="finite")
# This stops short of the ends of the floats, so that sums and reciprocals are finite.
POSITIVE = Range(1e-300, 1e300, whole=False, text="positive, from 1e-300 to 1e300")
NON_NEGATIVE = Range(0.0, _LARGEST, whole=False, text="finite and not negative")
PROBABILITY = Range(0.0, 1.0, whole=False, text="from 0 to 1")
# Past 2**53, floats skip some whole numbers.
COUNT = Range(0.0, 2.0**53, whole=True, text="a whole number that is not negative")


class ByParticle:
    """Marks an array in a model that depends on a latent, and so has a row for each particle.

    As a parameter it is not checked, since a particle that is out of range costs only its own weight. A distribution's
    densities and tails are then the model's own formulas, which work on a trace as well as on numbers.
    """

    __slots__ = ()

    # It takes a distribution, a method's name and its argument. `tossup.inference` sets it, from the layer above.
    formula: ClassVar[Callable[[Any, str, Any], Any]]


def as_parameter(values: Any, name: str) -> Any:
    """The values as floats. If they differ by particle, they stay marked."""
    if not isinstance(values, ByParticle):
        return real_array(values, name)
    return values if values.dtype == float else values.astype(float)  # type: ignore[attr-defined]


def enforce(allowed: Range, name: str, family: str, values: Floats) -> Floats:
    """A read-only copy of `values`, which must lie in the range."""
    copy = np.array([values], order="C")
    if not seal(copy, (allowed,)):
        valid = (values >= allowed.least) & (values <= allowed.most)
        if allowed.whole:
            valid &= values == np.floor(values)
        require(valid, f"has {name} = {{}}; {family}'s {name} must be {allowed.text}", values)
    return copy[0, ...]
