"""Four ways to turn weights into repeats. They differ only in the points that they give one scan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from tossup._core.sampling import weights as kernels
from tossup.particles.weights import Weights

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tossup._checks import Floats
    from tossup.random import Generator

Method = Literal["systematic", "stratified", "residual", "multinomial"]


def scan(weights: Weights, points: Floats, *, in_strata: bool) -> NDArray[np.intp]:
    indices = np.empty(len(points), dtype=np.intp)
    kernels.resample(weights.log, weights.top, weights.total, points, in_strata, indices)
    return indices


def ancestors(weights: Weights, size: int, method: Method, rng: Generator) -> NDArray[np.intp]:
    """The sorted indices of `size` particles, each chosen in proportion to its weight."""
    if method == "systematic":
        return scan(weights, np.broadcast_to(rng.random(), size), in_strata=True)
    if method == "stratified":
        return scan(weights, rng.random(size), in_strata=True)
    if method == "multinomial":
        arrivals = np.cumsum(rng.standard_gamma(1.0, size + 1))  # sorted uniforms, without a sort
        return scan(weights, arrivals[:-1] / arrivals[-1], in_strata=False)
    if method == "residual":
        expected = weights.relative() * (size / weights.total)
        copies = (expected * (1 + 1e-14)).astype(np.intp)  # 3 must not round down to 2
        if remaining := size - int(copies.sum()):
            with np.errstate(divide="ignore"):
                rest = Weights(np.log(np.maximum(expected - copies, 0)))
            copies += np.bincount(ancestors(rest, remaining, "multinomial", rng), minlength=weights.size)
        return np.repeat(np.arange(weights.size), copies)
    raise ValueError(f"method must be one of {', '.join(get_args(Method))}, not {method!r}")
