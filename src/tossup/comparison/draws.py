"""Weighted draws, from any posterior that is not integrated."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup._checks import Floats, real_array, require, whole_number
from tossup.comparison.arms import count_arms
from tossup.distributions import Composite, Parametric, Pooled
from tossup.particles import Particles, Weights
from tossup.particles.values import draws_first

if TYPE_CHECKING:
    from tossup.random import Seed

MOST_DRAWS = 1_000_000_000
_LARGEST_DRAW = 1e150  # its square is still a float
_SHORTEST_CHAIN = 100  # fewer draws are too few to split into batches, and are taken as independent

# A short array is taken to have its draws on the wrong axis if another axis is both this long and this many times as
# long as the first.
_SUSPECT_LENGTH = 50
_SUSPECT_RATIO = 4


class Draws(NamedTuple):
    """Values with a first axis of draws, and their weights."""

    values: Floats
    weights: Weights
    names: list[str] | None = None

    def columns(self) -> Floats:
        """The values, with a row for each entry of the batch."""
        return self.values.reshape(len(self.values), -1).T

    def quantiles(self, q: Floats) -> tuple[Floats, Floats]:
        """Quantiles and their standard errors, with axes (*q.shape, *batch)."""
        if self.values.ndim == 1:
            return self.weights.quantiles_and_errors(self.values, q)
        found = np.array([self.weights.quantiles_and_errors(column, q) for column in self.columns()])
        found = found.reshape(len(found), 2 * q.size).T.reshape(2, *q.shape, *self.values.shape[1:])
        return found[0], found[1]

    def means(self) -> tuple[Floats, Floats]:
        """Means and their standard errors."""
        found = np.array([self.weights.moments(column)[:2] for column in self.columns()])
        found = found.T.reshape(2, *self.values.shape[1:])
        return found[0], found[1]


def draw_count(draws: int, name: str = "draws", least: int = 2) -> int:
    """Check a number of draws that a user has asked for."""
    if (count := whole_number(draws, name, least)) > MOST_DRAWS:
        raise ValueError(f"{name} must be at most {MOST_DRAWS:,}, not {count:,}")
    return count


def as_draws(posterior: Any, draws: int, rng: Seed, *, arms: bool = True) -> Draws:
    """Draws from anything that is not integrated. With `arms`, their last axis must be the arms."""
    names = None
    if isinstance(posterior, Mapping):
        raise TypeError(
            "a dict is not a posterior. Build all arms in one call, as in Beta.from_counts({'a': 1, 'b': 3}, 10), "
            "or pass named draws as Particles(draws)"
        )
    if isinstance(posterior, Composite | Pooled):
        values = posterior.sample(draw_count(draws), rng)
        weights = Weights.equal(len(values))
    elif isinstance(posterior, Particles):
        if arms:
            names, values = posterior.arms()
        else:
            values = np.asarray(posterior.evaluate(), float)
        weights = posterior.weighting
        if not weights.is_equal:  # a particle of no weight may hold anything
            has_weight = (weights.log > -np.inf).reshape((-1,) + (1,) * (values.ndim - 1))
            values = np.where(has_weight, values, 0)
    else:
        values = _array_of_draws(posterior, arms=arms)
        names = list(map(str, getattr(posterior, "columns", ()))) or None
        # The draws may be a Markov chain, so errors come from the means of consecutive batches of them.
        batches = math.isqrt(len(values)) if len(values) >= _SHORTEST_CHAIN else 1
        weights = Weights.equal(len(values), batches)
    if arms:
        count_arms(values.shape[1:])
    if values.size and not -_LARGEST_DRAW < values.min() <= values.max() < _LARGEST_DRAW:
        for extreme in (values.max(axis=0), values.min(axis=0)):
            require(np.abs(extreme) < _LARGEST_DRAW, "has a draw of {}; draws must be finite, and under 1e150", extreme)
    return Draws(values if values.flags.aligned else values.copy(), weights, names)


def _looks_transposed(values: Floats) -> bool:
    """Whether the first axis is more likely to be chains or arms than draws."""
    return len(values) < _SHORTEST_CHAIN and max(values.shape) >= max(_SUSPECT_RATIO * len(values), _SUSPECT_LENGTH)


def _array_of_draws(posterior: Any, *, arms: bool) -> Floats:
    """An array or a frame of draws as floats, with the draws on the first axis."""
    if isinstance(posterior, Parametric) or (
        isinstance(posterior, list | tuple) and any(isinstance(arm, Parametric) for arm in posterior)
    ):
        raise TypeError(
            "the posterior must be one Beta, Gamma, Normal, StudentT, Hurdle or Dirichlet that holds all of the "
            f"arms, as in Beta([1, 2], [3, 4]); or Particles; or an array of draws. It is {posterior!r}"
        )
    values = real_array(posterior, "the posterior's draws")
    by_name = draws_first(posterior, values)
    if by_name is not None:
        values = by_name
    least_axes = 2 if arms else 1
    if values.ndim < least_axes or len(values) < 2 or (by_name is None and _looks_transposed(values)):
        raise ValueError(
            f"draws must have shape (draws{', ..., arms' if arms else ', ...'}), not {values.shape}; "
            "put the draws first, with all chains on that one axis"
        )
    return values
