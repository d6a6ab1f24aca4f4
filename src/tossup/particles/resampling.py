"""Four ways to turn weights into repeats. They differ only in the points that they give one scan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tossup._core.sampling import resampling as kernels

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.particles.weights import Weights
    from tossup.random import Generator

Method = Literal["systematic", "stratified", "residual", "multinomial"]


def scan(weights: Weights, size: int, points: Floats, span: float = 0) -> NDArray[np.intp]:
    indices = np.empty(size, dtype=np.intp)
    kernels.resample(weights.log, weights.top, weights.total, points, span, indices)
    return indices


def ancestors(weights: Weights, size: int, method: Method, rng: Generator) -> NDArray[np.intp]:
    """The sorted indices of `size` particles, each chosen in proportion to its weight."""
    if method in ("systematic", "stratified"):
        return scan(weights, size, rng.random(size if method == "stratified" else 1))
    if method in ("multinomial", "residual"):
        given = kernels.whole_shares(weights.log, weights.top, size / weights.total) if method == "residual" else 0
        arrivals = rng.standard_gamma(1.0, max(size - given, 0) + 1)
        kernels.cumulate(arrivals)  # sorted uniforms, without a sort
        return scan(weights, size, arrivals[:-1], arrivals[-1])
    raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
