"""The two ways to run a model function: on NumPy arrays, or on a trace."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tossup.inference.tracing import PARTICLES, Graph, Node, Traced
from tossup.inference.tracing.squares import weighted_total
from tossup.inference.tracing.symbolic import aligned
from tossup.inference.tracing.ufuncs import evaluate
from tossup.random import stream_key

if TYPE_CHECKING:
    from tossup._checks import Floats
    from tossup._core.models.operations import Op
    from tossup.inference.factors import Terms
    from tossup.random import Generator

SHAPES = (
    "Each particle is a row, so keep anything that depends on a latent two-dimensional: "
    "write x[:, [0]] for an entry, and x.sum(axis=1, keepdims=True) for a total"
)


class Site(NamedTuple):
    """One call to `simulate`, and its rows among the coordinates."""

    name: str
    start: int
    entries: int
    is_discrete: bool
    is_rescaled: bool

    @property
    def rows(self) -> slice:
        return slice(self.start, self.start + self.entries)


class Backend:
    """`draws` says that latents come from their priors, and not from coordinates."""

    size: int
    draws: bool
    observes = True
    audits = False  # whether to look for parameters that are NaN

    def coordinates(self, site: Site) -> Any:
        raise NotImplementedError

    def pseudo_data(self, site: Site) -> tuple[Any, Any]:
        """The precision of the normal observation that stands for a site's data, and that times its value."""
        raise NotImplementedError

    def random(self, op: Op, entries: int, *operands: Any) -> Any:
        raise NotImplementedError

    def total(self, terms: Terms, entries: int) -> Any:
        """Each particle's sum of weight * value, when both are broadcast to this many entries."""
        raise NotImplementedError


class Arrays(Backend):
    """`position` has a row for each coordinate, and `pseudo_data` two rows with a column for each."""

    def __init__(self, size: int, position: Floats | None, pseudo_data: Floats | None, rng: Generator | None = None):
        self.size, self.draws = size, position is None
        self._position, self._pseudo_data, self._rng = position, pseudo_data, rng

    def coordinates(self, site: Site) -> Floats:
        assert self._position is not None
        if site.rows.stop > len(self._position):
            raise ValueError(f"the model must simulate the same latents on every run, but {site.name!r} grew. {SHAPES}")
        return np.array(self._position[site.rows].T, order="C")

    def pseudo_data(self, site: Site) -> tuple[Any, Any]:
        return (0.0, 0.0) if self._pseudo_data is None else tuple(self._pseudo_data[:, site.rows])

    def random(self, op: Op, entries: int, *operands: Any) -> Any:
        assert self._rng is not None
        return evaluate(op, operands, (self.size, entries), stream_key(self._rng))

    def total(self, terms: Terms, entries: int) -> Floats:
        total = np.zeros(self.size)
        for term in terms:
            weight, value = (np.asarray(part) for part in term)
            if not weight.any():
                continue
            product = np.atleast_2d(weight * value if weight.all() else np.where(weight != 0, weight * value, 0))
            total += product.sum(axis=1) * (entries / product.shape[1])
        return total


class Trace(Backend):
    """Coordinates are the workspace's rows from `first_row`. Without `pseudo_data`, latents are drawn instead."""

    size = PARTICLES

    def __init__(self, first_row: int, pseudo_data: Floats | None) -> None:
        self.graph, self.draws = Graph(), pseudo_data is None
        self.inputs: list[Node] = []
        self._first_row, self._pseudo_data = first_row, pseudo_data

    def _array(self, node: Node, entries: int) -> Traced:
        return Traced(self.graph, node, (PARTICLES, entries))

    def nodes(self, entries: int, *operands: Any) -> list[Node]:
        return aligned([self._array(self.graph.zero, entries), *operands])[1][1:]

    def coordinates(self, site: Site) -> Traced:
        self.inputs.append(self.graph.input(self._first_row + site.start, site.entries))
        return self._array(self.inputs[-1], site.entries)

    def pseudo_data(self, site: Site) -> tuple[Any, Any]:
        if self._pseudo_data is None:
            return 0.0, 0.0
        precision, pull = (
            self._array(self.graph.setting(row), site.entries) for row in self._pseudo_data[:, site.rows]
        )
        return precision, pull

    def random(self, op: Op, entries: int, *operands: Any) -> Traced:
        return self._array(self.graph.random(op, entries, *self.nodes(entries, *operands)), entries)

    def total(self, terms: Terms, entries: int) -> Traced:
        total = self._array(self.graph.zero, 1)
        merged: dict[int, tuple[Any, Any]] = {}  # a Beta's density and its Jacobian weigh the same two logs
        for weight, value in terms:
            if isinstance(weight, Traced) or np.any(weight):
                merged[id(value)] = weight + merged[id(value)][0] if id(value) in merged else weight, value
        for weight, value in merged.values():
            weights, x = self.nodes(entries, weight, value)
            total = total + total.like(weighted_total(self.graph, weights, x, entries))
        return total
