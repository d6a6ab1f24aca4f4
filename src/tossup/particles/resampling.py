"""Four ways to turn weights into repeats.

Lay the weights end to end, choose points along that line, and copy each particle once for every point that falls on it.
The schemes differ only in their points:

multinomial  independent uniforms
stratified   one uniform in each of `size` equal parts of the line
systematic   the same, with one uniform shared by all the parts
residual     each particle first gets the whole part of its expected copies, and the remainders are multinomial
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tossup._core.sampling import resampling as kernels

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.particles.weights import Weights
    from tossup.random import Generator

Scheme = Literal["systematic", "stratified", "residual", "multinomial"]


def scan(weights: Weights, size: int, points: Floats, span: float = 0) -> NDArray[np.intp]:
    """The particles that the points fall on. Points are sorted up to `span`, or without one are offsets in strata."""
    indices = np.empty(size, dtype=np.intp)
    kernels.resample(weights.log, weights.top, weights.total, points, span, indices)
    return indices


def ancestors(weights: Weights, size: int, method: Scheme, rng: Generator) -> NDArray[np.intp]:
    """The sorted indices of `size` particles, each chosen in proportion to its weight."""
    if method in ("systematic", "stratified"):
        return scan(weights, size, rng.random(size if method == "stratified" else 1))
    if method in ("multinomial", "residual"):
        whole_copies = 0
        if method == "residual":
            whole_copies = kernels.whole_shares(weights.log, weights.top, size / weights.total)
        # The arrival times of a Poisson process, as fractions of the last, are sorted uniforms that need no sort.
        arrivals = rng.standard_gamma(1.0, max(size - whole_copies, 0) + 1)
        kernels.cumulate(arrivals)
        return scan(weights, size, points=arrivals[:-1], span=arrivals[-1])
    raise ValueError(f"method must be one of {', '.join(get_args(Scheme))}, not {method!r}")
