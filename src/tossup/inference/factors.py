"""A distribution as a model sees it. Rows are particles, and columns are the entries of a vector."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tossup._core.models.densities import add_log_density
from tossup.distributions import Discrete, Distribution
from tossup.distributions.base import unbroadcast

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tossup._checks import Floats
    from tossup.random import Generator


class Factor:
    """One of tossup's distributions."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self.shape: tuple[int, ...] = distribution.batch_shape
        self.discrete = self.whole = isinstance(distribution, Discrete)

    def bounds(self) -> tuple[Any, Any]:
        low, high = self._distribution.bounds()
        return low, high

    def draw(self, rng: Generator, shape: tuple[int, int]) -> Floats:
        draws: Floats = self._distribution.draw(rng, shape)
        return draws

    def log_density(self, x: Floats) -> Floats:
        densities: Floats = self._distribution.logpdf(x)
        return densities

    def row_log_density(self, x: Floats, shape: tuple[int, int]) -> Floats:
        """The sum along each row, when `x` and the parameters are broadcast to `shape`."""
        operands = [np.atleast_2d(v) for v in (x, *self._distribution.kernel_parameters())]
        operands, counts = _merge_repeats([unbroadcast(v) for v in operands], shape[1])
        operands = [np.broadcast_to(np.require(v, float, "A"), (shape[0], len(counts))) for v in operands]
        total = np.zeros(shape[0])
        for rows in _row_blocks(shape[0], len(counts), 4_000_000):  # Ctrl-C takes effect between blocks
            add_log_density(self._distribution.family, [v[rows] for v in operands], counts, total[rows])
        return total


class ScipyFactor(Factor):
    """A frozen distribution from `scipy.stats`."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self.shape = np.broadcast_shapes(*map(np.shape, (*distribution.args, *distribution.kwds.values())))
        self.discrete = hasattr(distribution.dist, "logpmf")
        self.whole = (
            self.discrete
            and not hasattr(distribution.dist, "xk")
            and bool(np.all(np.nan_to_num(self.bounds()[0]) % 1 == 0))
        )
        self._function = distribution.dist.logpmf if self.discrete else distribution.dist.logpdf
        if np.isnan(self.bounds()[0]).any():
            raise ValueError(f"scipy.stats.{distribution.dist.name} was given parameters outside their range")

    def bounds(self) -> tuple[Any, Any]:
        low, high = self._distribution.support()
        return low, high

    def draw(self, rng: Generator, shape: tuple[int, int]) -> Floats:
        return np.asarray(self._distribution.rvs(size=shape, random_state=rng), dtype=float)

    def log_density(self, x: Floats, rows: slice = slice(None)) -> Floats:
        def cut(values: Any) -> Any:
            return values[rows] if np.ndim(values) == 2 and len(values) > 1 else values

        frozen = self._distribution
        return np.asarray(self._function(cut(x), *map(cut, frozen.args), **{k: cut(v) for k, v in frozen.kwds.items()}))

    def row_log_density(self, x: Floats, shape: tuple[int, int]) -> Floats:
        total = np.empty(shape[0])
        for rows in _row_blocks(*shape, 250_000):
            total[rows] = np.broadcast_to(self.log_density(x, rows), (len(total[rows]), shape[1])).sum(axis=1)
        return total


def as_factor(distribution: Any) -> Factor:
    if isinstance(distribution, Distribution):
        return Factor(distribution)
    if all(hasattr(distribution, name) for name in ("dist", "args", "kwds", "rvs")):
        return ScipyFactor(distribution)
    raise TypeError(
        "expected a distribution with a density, such as tossup.Beta(1, 1) or scipy.stats.beta(1, 1), "
        f"not {distribution!r}"
    )


def _row_blocks(rows: int, columns: int, terms: int) -> Iterator[slice]:
    step = max(terms // max(columns, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def _merge_repeats(operands: list[Floats], columns: int) -> tuple[list[Floats], Floats]:
    """Count identical observations once each: a million coin flips are two columns."""
    wide = [i for i, values in enumerate(operands) if values.shape[1] > 1]
    if columns < 16 or not wide or any(len(operands[i]) > 1 for i in wide):
        return operands, np.ones(columns)
    table = np.concatenate([operands[i] for i in wide])
    table = table[:, np.lexsort(table)]
    firsts = np.flatnonzero(np.append(True, (table[:, 1:] != table[:, :-1]).any(axis=0)))
    merged = dict(zip(wide, table[:, np.newaxis, firsts], strict=True))
    return [merged.get(i, values) for i, values in enumerate(operands)], np.diff(firsts, append=float(columns))
